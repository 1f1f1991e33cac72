//! How many nodes are Ready, and whether that is enough to go on scaling.

use std::time::Duration;

use jiff::Timestamp;
use tonnage_state::NodeRecord;

use super::accelerators::Accelerators;
use crate::settings::groups::GroupRules;
use crate::time;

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
pub struct NodeCounts {
    /// By [`Readiness`].
    registered: [usize; 5],
    pub unregistered: usize,
    pub long_unregistered: usize,
}

pub fn age(node: &NodeRecord, now: Timestamp) -> Duration {
    node.created.map_or(Duration::ZERO, |created| time::since(created, now))
}

/// A node that has had its time to start, and shows no sign of the promised accelerators, is taken as it is.
pub fn readiness(node: &NodeRecord, accelerators: Accelerators, is_young: bool, rules: &GroupRules) -> Readiness {
    let is_up = node.is_ready == Some(true) && !node.parsed_taints.iter().any(|taint| rules.is_startup_taint(taint));
    match (is_up, accelerators) {
        _ if node.has_removal_taint() => Readiness::BeingDeleted,
        (true, Accelerators::Reported) => Readiness::Ready,
        _ if is_young => Readiness::NotStarted,
        (true, Accelerators::Unreported) => Readiness::Ready,
        (true, Accelerators::Faulty) => Readiness::ResourceUnready,
        (false, _) => Readiness::Unready,
    }
}

impl NodeCounts {
    pub fn add(&mut self, readiness: Readiness) {
        self.registered[readiness as usize] += 1;
    }

    pub fn add_all(&mut self, other: &Self) {
        for (sum, count) in self.registered.iter_mut().zip(other.registered) {
            *sum += count;
        }
        self.unregistered += other.unregistered;
        self.long_unregistered += other.long_unregistered;
    }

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
