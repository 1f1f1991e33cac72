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

fn leases(settings: &Settings, has_nodes: bool) -> Vec<(String, Waits<'_>)> {
    let of_pools = settings
        .pool_lease
        .iter()
        .map(|lease| (lease.name.clone(), lease.namespace.as_deref().map_or(Waits::Anywhere, Waits::In)));
    let of_groups = settings.group_lease.iter().map(|lease| (lease.name.clone(), Waits::In(lease.namespace_or_home())));
    let is_ignored = |name: &&str| has_nodes && settings.leases().all(|lease| lease.name != *name);
    let ignored =
        [KARPENTER_LEASE, GROUP_LEASE].into_iter().filter(is_ignored).map(|name| (name.into(), Waits::Nowhere));
    let (namespace, parts) = settings.vertical.leases();
    let waits = if settings.vertical.is_elected { Waits::In(namespace) } else { Waits::Nowhere };
    of_pools.chain(of_groups).chain(ignored).chain(parts.into_iter().map(|name| (name, waits))).collect()
}

pub async fn check(client: &Client, settings: &Settings, has_nodes: bool) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (name, waits) in leases(settings, has_nodes) {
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
