//! Finds other autoscalers by their Leases.

use k8s_openapi::api::coordination::v1::Lease;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use tonnage_controller::{GROUP_LEASE, KARPENTER_LEASE, Settings};

use super::Finding;
use crate::cluster::living_holder;

/// Where Tonnage would contend for a Lease, and so wait for its holder.
#[derive(Clone, Copy)]
enum Waits<'w> {
    Nowhere,
    In(&'w str),
    Anywhere,
}

fn leases<'s>(settings: &'s Settings, has_nodes: bool, has_groups: bool) -> Vec<(String, Waits<'s>)> {
    let (usual, other) = if has_groups { (GROUP_LEASE, KARPENTER_LEASE) } else { (KARPENTER_LEASE, GROUP_LEASE) };
    let our_lease = settings.lease.as_ref().map(|lease| {
        let namespace = lease.namespace.as_deref().or(has_groups.then_some(&lease.home));
        (lease.name.clone(), namespace.map_or(Waits::Anywhere, Waits::In))
    });
    let ignored =
        [usual, other].into_iter().filter(|name| has_nodes && our_lease.as_ref().is_none_or(|lease| lease.0 != *name));
    let ignored: Vec<_> = ignored.map(|name| (name.into(), Waits::Nowhere)).collect();
    let (namespace, parts) = settings.vertical.leases();
    let waits = if settings.vertical.is_elected { Waits::In(namespace) } else { Waits::Nowhere };
    our_lease.into_iter().chain(ignored).chain(parts.into_iter().map(|name| (name, waits))).collect()
}

pub async fn check(client: &Client, settings: &Settings, has_nodes: bool, has_groups: bool) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (name, waits) in leases(settings, has_nodes, has_groups) {
        let only_it = ListParams::default().fields(&format!("metadata.name={name}"));
        let Ok(found) = Api::<Lease>::all(client.clone()).list(&only_it).await else {
            let fix = "Run this once as a user who may list Leases.";
            findings.push(Finding::Doubt(format!("A rival with the Lease {name} cannot be ruled out"), fix.into()));
            continue;
        };
        for (lease, holder) in found.iter().filter_map(|lease| Some((lease, living_holder(lease)?))) {
            let namespace = lease.namespace().unwrap_or_default();
            let what = format!("{holder} has the Lease {namespace}/{name}");
            findings.push(match waits {
                Waits::Nowhere => Finding::Fault(what, "Both would act on the same pods. Stop it first.".into()),
                Waits::In(theirs) if theirs != namespace => Finding::Fault(
                    what,
                    format!(
                        "Tonnage would take one in {theirs}, and act beside it. Stop it first, or use its namespace."
                    ),
                ),
                _ => Finding::Doubt(
                    what,
                    "Tonnage waits for it. Unless that is Tonnage itself, stop it to hand over.".into(),
                ),
            });
        }
    }
    if findings.is_empty() {
        findings.push(Finding::Fine("No other autoscaler has a Lease".into()));
    }
    findings
}
