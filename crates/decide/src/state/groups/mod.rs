//! What is known of the node groups.
//!
//! Each machine of a group has a claim that exists only in memory. The group's target size is their record, and a new
//! leader makes them anew from it.

pub mod accelerators;
pub mod backoff;
pub mod group;
pub mod health;
pub mod template;

use std::collections::BTreeMap;

use jiff::Timestamp;
use rustc_hash::FxHashMap;
use tonnage_model::Name;
use tonnage_state::{ClaimRecord, ClusterState, Controller};

use self::accelerators::Accelerators;
use self::group::NodeGroupState;
use self::health::NodeCounts;
use crate::settings::groups::GroupRules;
use crate::time;

#[derive(Default)]
pub struct NodeGroups {
    pub by_id: BTreeMap<Name, NodeGroupState>,
    /// When a scan last ended, and when one last succeeded.
    pub scanned: Option<Timestamp>,
    pub listed: Option<Timestamp>,
    pub leads_since: Option<Timestamp>,
    /// Why the last scan failed.
    pub scan_error: Option<String>,
    /// Whether any group has a real price.
    pub is_priced: bool,
    /// By claim: since when its node has not been needed.
    pub unneeded: BTreeMap<Name, Timestamp>,
    /// How many nodes stay, by the metric's label.
    pub unremovable: BTreeMap<&'static str, usize>,
    /// The replicas of the controllers of pods on little-used nodes. `None` if the controller is missing.
    pub controllers: FxHashMap<Controller, Option<i64>>,
}

impl NodeGroups {
    pub fn of(&self, claim: &ClaimRecord) -> Option<&NodeGroupState> {
        self.by_id.get(claim.group()?)
    }

    /// Over every node, in a group or not.
    pub fn counts(&self, cluster: &ClusterState, rules: &GroupRules) -> NodeCounts {
        let mut all = NodeCounts::default();
        for group in self.by_id.values() {
            all.add_all(&group.counts(cluster, rules));
        }
        for node in cluster.nodes().values() {
            if cluster.claim_of(node).is_none_or(|claim| claim.group().is_none()) {
                let is_young = health::age(node, cluster.now()) < rules.max_node_startup_time;
                all.add(health::readiness(node, Accelerators::Reported, is_young, rules));
            }
        }
        all
    }

    /// Whether a `--scale-down-delay-*` holds: for one group, or with `None` for any.
    pub fn is_cooling_down(&self, group: Option<&NodeGroupState>, rules: &GroupRules, now: Timestamp) -> bool {
        match group.filter(|_| rules.scale_down_delay_type_local) {
            Some(group) => group.history.delays_scale_down(rules, now),
            None => self.by_id.values().any(|group| group.history.delays_scale_down(rules, now)),
        }
    }

    /// Why the leader should be restarted, if it should.
    pub fn failed_health_check(&self, rules: &GroupRules, now: Timestamp) -> Option<&'static str> {
        let is_older =
            |last: Option<Timestamp>, most| last.or(self.leads_since).is_some_and(|last| time::since(last, now) > most);
        if is_older(self.scanned, rules.max_inactivity) {
            Some("no scan has ended within --max-inactivity")
        } else if is_older(self.listed, rules.max_failing_time) {
            Some("no scan has succeeded within --max-failing-time")
        } else {
            None
        }
    }

    /// Whether its provider has not been asked for its machine, so that forgetting the claim is the end of it.
    pub fn can_cancel(&self, claim: &ClaimRecord) -> bool {
        let pending = self.of(claim).map(|group| &group.pending);
        pending.is_some_and(|pending| pending.planned.contains(&claim.name) || pending.ordered.contains(&claim.name))
    }

    /// Whether its provider is yet to grant its machine.
    pub fn is_unsent(&self, claim: &ClaimRecord) -> bool {
        self.can_cancel(claim) || self.of(claim).is_some_and(|group| group.pending.sending.contains(&claim.name))
    }
}
