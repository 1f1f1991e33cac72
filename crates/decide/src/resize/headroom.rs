//! What the changes that are under way leave for another: of a node's room, of a disruption budget and of a quota.

use rustc_hash::FxHashMap;
use tonnage_model::Name;
use tonnage_state::vertical::{Pair, RESOURCES};
use tonnage_state::{ClusterState, Key, PodRecord};

/// Room that a change is about to fill.
#[derive(Clone)]
pub struct Growth {
    pub node: Name,
    /// Of the pod whose present size it takes the place of.
    pub uid: Name,
    pub total: Pair,
    pub is_for_successor: bool,
}

#[derive(Default)]
pub struct Headroom {
    /// By node.
    growth: FxHashMap<Name, Vec<Growth>>,
    /// By budget, the restarts that its status does not show yet.
    restarts: FxHashMap<Key, i32>,
    /// By namespace, the share of its quotas' free room that their status does not show yet.
    quota_shares: FxHashMap<Name, f64>,
}

impl Headroom {
    pub fn take_room(&mut self, growth: Option<Growth>) {
        if let Some(growth) = growth {
            self.growth.entry(growth.node.clone()).or_default().push(growth);
        }
    }

    pub fn take_budget(&mut self, budget: Option<Key>) {
        if let Some(budget) = budget {
            *self.restarts.entry(budget).or_default() += 1;
        }
    }

    pub fn take_quota(&mut self, namespace: &Name, share: f64) {
        *self.quota_shares.entry(namespace.clone()).or_default() += share;
    }

    /// Each change was sized as if it had that room to itself.
    pub fn has_quota(&self, namespace: &Name, share: f64) -> bool {
        share == 0.0 || self.quota_shares.get(namespace).is_none_or(|taken| *taken == 0.0 || taken + share <= 1.0)
    }

    pub fn may_restart(&self, cluster: &ClusterState, pod: &PodRecord) -> bool {
        cluster.allowance(pod).is_none_or(|(budget, allowed)| allowed > self.restarts.get(budget).copied().unwrap_or(0))
    }

    /// A resize may be left to its kubelet, unless it would take the room that is kept for an evicted pod.
    pub fn has_room(&self, cluster: &ClusterState, wanted: &Growth) -> bool {
        let others = self.growth.get(&wanted.node).map_or(&[][..], Vec::as_slice);
        let all = || others.iter().filter(|other| other.uid != wanted.uid).chain([wanted]);
        let fits = |at: usize| {
            let staying = cluster.pods_on(&wanted.node).filter(|(_, pod)| all().all(|growth| growth.uid != pod.uid));
            let used = staying.map(|(_, pod)| pod.shape().requests.get(RESOURCES[at]));
            let used = used.chain(all().map(|growth| growth.total[at])).fold(0, i64::saturating_add);
            cluster.nodes().get(&wanted.node).is_some_and(|node| used <= node.allocatable.get(RESOURCES[at]))
        };
        all().all(|growth| !growth.is_for_successor) || (0..RESOURCES.len()).all(fits)
    }

    /// Whether room on the node is about to come free, or is counted twice for the moment.
    pub fn is_unsettled(&self, cluster: &ClusterState, wanted: &Growth) -> bool {
        let is_going = |pod: &PodRecord| pod.uid != wanted.uid && (pod.is_outgrowing || pod.deleted.is_some());
        self.growth.contains_key(&wanted.node) || cluster.pods_on(&wanted.node).any(|(_, pod)| is_going(pod))
    }
}
