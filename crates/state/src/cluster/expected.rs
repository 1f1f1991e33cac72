//! Unbound pods for which the scheduler has chosen a node: by preemption, or for a volume that is being made.
//! They take their room there, and need no other.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use tonnage_model::Name;

use super::index::unlist;
use super::{ClusterState, Key, Mount, PodRecord};

#[derive(Default)]
pub(super) struct Expected {
    by_node: FxHashMap<Name, BTreeSet<Key>>,
    /// The unbound pods that mount each claim.
    by_claim: FxHashMap<Key, BTreeSet<Key>>,
}

fn claims<'p>(key: &'p Key, pod: &'p PodRecord) -> impl Iterator<Item = Key> {
    pod.mounts.iter().filter_map(Mount::claim_name).map(|name| Key { name: name.clone(), ..key.clone() })
}

impl Expected {
    fn insert(&mut self, key: &Key, pod: &PodRecord) {
        for claim in claims(key, pod) {
            self.by_claim.entry(claim).or_default().insert(key.clone());
        }
        if let Some(node) = pod.expected_node() {
            self.by_node.entry(node.clone()).or_default().insert(key.clone());
        }
    }

    fn remove(&mut self, key: &Key, pod: &PodRecord) {
        for claim in claims(key, pod) {
            unlist(&mut self.by_claim, &claim, key);
        }
        if let Some(node) = pod.expected_node() {
            unlist(&mut self.by_node, node, key);
        }
    }
}

impl PodRecord {
    /// The node that the scheduler has chosen for it, and has yet to bind it to.
    pub fn expected_node(&self) -> Option<&Name> {
        let unbound = self.unbound.as_ref().filter(|_| self.deleted.is_none() && !self.is_fixture())?;
        unbound.selected_node.as_ref().or(unbound.nominated_node.as_ref())
    }
}

impl ClusterState {
    /// For an unbound pod that is about to be stored.
    pub(super) fn list_expected(&mut self, key: &Key, pod: &mut PodRecord) {
        if let Some(unbound) = &mut pod.unbound {
            unbound.selected_node = self.storage.selected_node(&key.namespace, &pod.mounts);
        }
        self.expected.insert(key, pod);
        if let Some(node) = pod.expected_node() {
            self.touch_node(node);
            pod.nominated = None;
        }
    }

    pub(super) fn unlist_expected(&mut self, key: &Key, pod: &PodRecord) {
        self.expected.remove(key, pod);
        if let Some(node) = pod.expected_node() {
            self.touch_node(node);
        }
    }

    pub(super) fn follow_selected_node(&mut self, claim: &Key) {
        for key in self.expected.by_claim.get(claim).cloned().unwrap_or_default() {
            if let Some(pod) = self.take_pod(&key) {
                self.put_pod(key, pod);
            }
        }
    }

    pub fn expected_on(&self, node: &str) -> impl Iterator<Item = (&Key, &PodRecord)> + Clone {
        self.expected.by_node.get(node).into_iter().flatten().filter_map(|key| self.pods.all.get_key_value(key))
    }

    /// Whether the node that the scheduler has chosen is there, and stays.
    pub fn is_expected(&self, pod: &PodRecord) -> bool {
        pod.expected_node().is_some_and(|node| self.nodes.contains_key(node) && !self.is_departing(&self.host_of(node)))
    }

    /// For such a pod, if it will not fit even once preemption has done its work.
    pub(super) fn why_not_on_expected_node(&self, key: &Key, pod: &PodRecord) -> Option<String> {
        let node = self.nodes.get(pod.expected_node()?)?;
        // Of those that are expected there, the higher priority and then the older pod gets the room.
        let rank = |waiting: &PodRecord| (std::cmp::Reverse(waiting.shape().priority), waiting.created);
        let before =
            self.expected_on(&node.name).filter(|(other_key, other)| (rank(other), *other_key) < (rank(pod), key));
        let staying = self.pods_on(&node.name).chain(before).map(|(_, other)| other);
        let staying = staying.filter(|other| other.deleted.is_none() && other.shape().priority >= pod.shape().priority);
        let used = |name| staying.clone().map(|other| other.shape().requests.get(name)).fold(0, i64::saturating_add);
        let mut requests = pod.shape().requests.iter();
        let (name, _) =
            requests.find(|(name, asked)| *asked > node.allocatable.get(name).saturating_sub(used(name)))?;
        Some(format!(
            "The scheduler has chosen {} for it, which has too little {name}; make room on that node.",
            node.name
        ))
    }
}
