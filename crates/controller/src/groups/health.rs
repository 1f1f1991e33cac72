//! How many nodes are Ready, in a group and in the cluster, and whether that is enough to go on scaling.

use std::time::Duration;

use jiff::Timestamp;
use tonnage_state::{ClusterState, NodeRecord};

use super::accelerators::Accelerators;
use super::account::Account;
use super::{GroupRules, Ledger};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Readiness {
    Ready,
    NotStarted,
    Unready,
    /// Ready, but without the devices that it should have.
    ResourceUnready,
    BeingDeleted,
}

#[derive(Clone, Copy, Default)]
pub struct Counts {
    /// By [`Readiness`].
    registered: [usize; 5],
    pub unregistered: usize,
    pub long_unregistered: usize,
}

pub fn age(node: &NodeRecord) -> Duration {
    node.created.and_then(|created| Timestamp::now().duration_since(created).try_into().ok()).unwrap_or_default()
}

/// A node that has had its time to start, and shows no sign of the accelerators that were promised, is taken as it is.
pub fn readiness(
    node: &NodeRecord,
    accelerators: Accelerators,
    startup_time: Duration,
    rules: &GroupRules,
) -> Readiness {
    let is_up = node.is_ready == Some(true) && !node.parsed_taints.iter().any(|taint| rules.is_startup_taint(taint));
    match (is_up, accelerators) {
        _ if node.has_removal_taint() => Readiness::BeingDeleted,
        (true, Accelerators::Reported) => Readiness::Ready,
        _ if age(node) < startup_time => Readiness::NotStarted,
        (true, Accelerators::Unreported) => Readiness::Ready,
        (true, Accelerators::Faulty) => Readiness::ResourceUnready,
        (false, _) => Readiness::Unready,
    }
}

impl Counts {
    pub fn of(&self, readiness: Readiness) -> usize {
        self.registered[readiness as usize]
    }

    pub fn registered(&self) -> usize {
        self.registered.iter().sum()
    }

    pub fn unready(&self) -> usize {
        self.of(Readiness::Unready) + self.of(Readiness::ResourceUnready)
    }

    /// When many nodes fail at once, the fault is unlikely to be one that more or fewer machines would cure.
    pub fn is_healthy(&self, rules: &GroupRules) -> bool {
        self.unready() <= rules.ok_total_unready_count
            || self.unready() as f64 <= rules.max_total_unready_percentage / 100.0 * self.registered() as f64
    }
}

impl Account {
    pub fn readiness(&self, node: &NodeRecord, rules: &GroupRules) -> Readiness {
        readiness(node, self.learned.accelerators(node), self.startup_time(rules), rules)
    }

    pub fn counts(&self, inventory: &ClusterState, rules: &GroupRules) -> Counts {
        let long_unregistered =
            self.unregistered.values().filter(|own| own.since.elapsed() >= self.provision_time(rules)).count();
        let mut counts = Counts {
            unregistered: self.unregistered.len() - long_unregistered,
            long_unregistered,
            ..Counts::default()
        };
        self.nodes(inventory).for_each(|(_, node)| counts.registered[self.readiness(node, rules) as usize] += 1);
        counts
    }
}

impl Ledger {
    /// Over every node, in a group or not.
    pub fn counts(&self, inventory: &ClusterState, rules: &GroupRules) -> Counts {
        let mut all = Counts::default();
        for own in self.accounts.values().map(|account| account.counts(inventory, rules)) {
            all.registered.iter_mut().zip(own.registered).for_each(|(sum, count)| *sum += count);
            all.unregistered += own.unregistered;
            all.long_unregistered += own.long_unregistered;
        }
        for node in inventory
            .nodes()
            .values()
            .filter(|node| inventory.claim_of(node).is_none_or(|claim| claim.group().is_none()))
        {
            all.registered[readiness(node, Accelerators::Reported, rules.max_node_startup_time, rules) as usize] += 1;
        }
        all
    }
}
