//! What the steps that are under way leave for another: of a node's room, of a disruption budget and of a quota.

use rustc_hash::FxHashMap;
use tonnage_model::Name;
use tonnage_state::vertical::{Pair, RESOURCES};
use tonnage_state::{ClusterState, Key, PodRecord};

/// Room that a step is about to fill.
#[derive(Clone)]
pub struct Promise {
    pub node: Name,
    /// Of the pod whose present size it takes the place of.
    pub uid: Name,
    pub total: Pair,
    pub is_for_successor: bool,
}

#[derive(Default)]
pub struct Leeway {
    promises: FxHashMap<Name, Vec<Promise>>,
    /// By budget, the restarts that its status does not show yet.
    restarts: FxHashMap<Key, i32>,
    /// By namespace, the share of its quotas' free room that their status does not show yet.
    quota_shares: FxHashMap<Name, f64>,
}

impl Leeway {
    pub fn note(&mut self, promise: Option<Promise>, budget: Option<Key>) {
        promise.into_iter().for_each(|promise| self.promises.entry(promise.node.clone()).or_default().push(promise));
        budget.into_iter().for_each(|budget| *self.restarts.entry(budget).or_default() += 1);
    }

    pub fn note_quota(&mut self, namespace: &Name, share: f64) {
        *self.quota_shares.entry(namespace.clone()).or_default() += share;
    }

    /// Each step was sized as if it had that room to itself.
    pub fn has_quota(&self, namespace: &Name, share: f64) -> bool {
        share == 0.0 || self.quota_shares.get(namespace).is_none_or(|taken| *taken == 0.0 || taken + share <= 1.0)
    }

    pub fn may_restart(&self, inventory: &ClusterState, pod: &PodRecord) -> bool {
        let allowance = inventory.allowance(pod);
        allowance.is_none_or(|(budget, allowed)| allowed > self.restarts.get(budget).copied().unwrap_or(0))
    }

    /// A resize may be left to its kubelet, unless it would take what an evicted pod has been promised.
    pub fn allows(&self, inventory: &ClusterState, wanted: &Promise) -> bool {
        let others = self.promises.get(&wanted.node).map_or(&[][..], Vec::as_slice);
        let all = others.iter().filter(|other| other.uid != wanted.uid).chain([wanted]);
        let staying = || inventory.pods_on(&wanted.node).filter(|(_, pod)| all.clone().all(|own| own.uid != pod.uid));
        let fits = |at: usize| {
            let used = staying().map(|(_, pod)| pod.shape().requests.get(RESOURCES[at]));
            let used = used.chain(all.clone().map(|own| own.total[at])).fold(0, i64::saturating_add);
            inventory.nodes().get(&wanted.node).is_some_and(|node| used <= node.allocatable.get(RESOURCES[at]))
        };
        all.clone().all(|own| !own.is_for_successor) || (0..2).all(fits)
    }

    /// Whether room on the node is about to come free, or is counted twice for the moment.
    pub fn is_unsettled(&self, inventory: &ClusterState, wanted: &Promise) -> bool {
        let is_going = |pod: &PodRecord| pod.uid != wanted.uid && (pod.is_outgrowing || pod.deleted.is_some());
        self.promises.contains_key(&wanted.node) || inventory.pods_on(&wanted.node).any(|(_, pod)| is_going(pod))
    }
}
