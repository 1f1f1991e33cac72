//! Corrects a group's template by what its real nodes report.

use std::collections::BTreeSet;

use itertools::Itertools;
use jiff::Timestamp;
use tonnage_api::marks;
use tonnage_model::{Labels, Name, Taint, keys};
use tonnage_state::{ClusterState, Host, NodeRecord, Role, Template};

use super::GroupRules;
use super::accelerators::{Accelerators, accelerator_of, accelerators};
use super::account::Account;
use super::health::{self, Readiness};

/// The newest nodes are compared, so that what somebody has added to one is not taken for the group's.
const SAMPLES: usize = 8;

#[derive(Default)]
pub struct Learned {
    /// The best guess at a new node. It has no zone if the group spans several.
    pub template: Option<Template>,
    pub zones: BTreeSet<Name>,
    /// What the provider last said, less its zone, and since when if that has ever changed.
    stated: Option<Template>,
    stated_since: Option<Timestamp>,
    /// It outlasts the group's last node.
    seen: Option<Template>,
    /// The keys of the labels and taints that NodePools have given its nodes, and so are not the group's.
    added: BTreeSet<Name>,
}

impl Learned {
    pub fn accelerators(&self, node: &NodeRecord) -> Accelerators {
        promised_by(self.template.as_ref(), self.seen.is_some(), node)
    }
}

fn promised_by(template: Option<&Template>, is_seen: bool, node: &NodeRecord) -> Accelerators {
    template.map_or(Accelerators::Reported, |own| accelerators(&own.allocatable, is_seen, &node.allocatable))
}

pub fn is_zonal(key: &str) -> bool {
    key.ends_with("/zone") || key.ends_with("/zone-id")
}

fn without(labels: &Labels, drops: impl Fn(&str) -> bool) -> Labels {
    labels.iter().filter(|(key, _)| !drops(key)).collect()
}

/// Whether a taint tells of one node's state, as opposed to its group.
fn is_passing(taint: &Taint, rules: &GroupRules) -> bool {
    [marks::HOLD, marks::TO_BE_DELETED, marks::DELETION_CANDIDATE, marks::DISRUPTED].contains(&taint.key.as_str())
        || ["node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "node.cluster.x-k8s.io/"]
            .iter()
            .any(|prefix| taint.key.starts_with(prefix))
        || marks::is_ephemeral(taint)
        || rules.is_startup_taint(taint)
        || rules.is_status_taint(taint)
}

fn sampled(
    inventory: &ClusterState,
    samples: &[&NodeRecord],
    stated: &Template,
    added: &BTreeSet<Name>,
) -> Option<Template> {
    let newest = samples.first()?;
    let is_shared = |(key, value): &(&Name, &Name)| {
        stated.labels.get(key) == Some(value)
            || (!added.contains(*key) && samples.iter().all(|node| node.labels.get(key) == Some(value)))
    };
    let is_own = |key: &str| keys::is_restricted(key) || key == keys::NODE_POOL || key.starts_with("tonnage.dev/");
    let taints = newest.parsed_taints.iter().filter(|taint| {
        stated.taints.contains(taint)
            || (!added.contains(&taint.key) && samples.iter().all(|node| node.parsed_taints.contains(taint)))
    });
    // No DaemonSet tells of the pods that a kubelet runs from files.
    let mut allocatable = newest.allocatable.clone();
    let mirrors = inventory.pods_on(&newest.name).filter(|(_, pod)| pod.role == Role::Static);
    mirrors.for_each(|(_, pod)| allocatable.add_all(&pod.shape().requests, -1));
    let attach_limits = Some(inventory.attach_limits_of(&newest.name)).filter(|limits| !limits.is_empty());
    Some(Template {
        labels: newest.labels.iter().filter(is_shared).filter(|(key, _)| !is_own(key)).collect(),
        taints: taints.cloned().collect(),
        capacity: newest.capacity.clone(),
        allocatable,
        attach_limits: attach_limits.unwrap_or_else(|| stated.attach_limits.clone()),
    })
}

pub fn learn(account: &mut Account, inventory: &ClusterState, rules: &GroupRules) {
    let given = account.group.template.clone();
    // A server may draw its template's zone by lot.
    let stated = given.clone().map(|own| Template { labels: without(&own.labels, is_zonal), ..own });
    if stated.is_some() && stated != account.learned.stated {
        let learned = &mut account.learned;
        if std::mem::replace(&mut learned.stated, stated).is_some() {
            (learned.stated_since, learned.seen) = (Some(Timestamp::now()), None);
        }
    }
    if let Some(template) =
        account.pool.as_ref().and_then(|name| inventory.pools().get(name)).map(|pool| &pool.spec.template)
    {
        let keys = template.metadata.labels.keys().chain(template.spec.taints.iter().map(|taint| &taint.key));
        account.learned.added.extend(keys.map(Name::from));
    }
    let nodes = account.nodes(inventory).filter(|(claim, node)| {
        let host = Host::Claim(claim.name.clone());
        let accelerators = promised_by(account.learned.stated.as_ref(), false, node);
        inventory.is_initialized(&host)
            && (!node.is_cordoned || node.is_held_by_cordon)
            && node.created >= account.learned.stated_since
            && health::readiness(node, accelerators, account.startup_time(rules), rules) == Readiness::Ready
    });
    // One node whose driver has failed must not speak for those that work.
    let nodes = nodes.map(|(_, node)| node).max_set_by_key(|node| accelerator_of(&node.allocatable).is_some());
    let samples = nodes.into_iter().k_largest_by_key(SAMPLES, |node| node.created).collect_vec();
    let seen = sampled(inventory, &samples, given.as_ref().unwrap_or(&Template::default()), &account.learned.added);

    let labels = account.nodes(inventory).map(|(_, node)| &node.labels).chain(given.iter().map(|own| &own.labels));
    let zones = labels.filter_map(|labels| labels.get(keys::ZONE)).cloned().collect_vec();
    let learned = &mut account.learned;
    match &account.group.zones[..] {
        [] => learned.zones.extend(zones),
        known => learned.zones = known.iter().cloned().collect(),
    }
    // Otherwise a group whose last node had no working driver would never be asked for a GPU again.
    let has_accelerator = |template: &Template| accelerator_of(&template.allocatable).is_some();
    let earlier = learned.seen.take().filter(|own| has_accelerator(own) || !given.iter().any(has_accelerator));
    learned.seen = seen.or(earlier);
    learned.template = learned.seen.clone().or(given).map(|mut template| {
        template.taints.retain(|taint| !is_passing(taint, rules));
        Template { labels: without(&template.labels, |key| learned.zones.len() > 1 && is_zonal(key)), ..template }
    });
}
