//! All pods, by ID, name, node and owner.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;
use std::rc::Rc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use tonnage_model::{Name, Resources};
use tonnage_state::Key;

use super::error::Refusal;
use super::log::{Change, Log};
use super::owner::OwnerId;
use super::pod::{Pod, PodId};

/// Each list is in the order of creation.
type Index<K> = FxHashMap<K, BTreeMap<PodId, Rc<Pod>>>;

#[derive(Default)]
pub struct Pods {
    by_id: FxHashMap<PodId, Rc<Pod>>,
    by_key: FxHashMap<Key, PodId>,
    by_node: Index<Name>,
    by_owner: Index<OwnerId>,
}

fn unlist<K: Eq + Hash>(index: &mut Index<K>, key: &K, id: PodId) {
    if let Some(pods) = index.get_mut(key) {
        pods.remove(&id);
        if pods.is_empty() {
            index.remove(key);
        }
    }
}

impl Pods {
    pub fn get(&self, id: PodId) -> Option<&Rc<Pod>> {
        self.by_id.get(&id)
    }

    pub fn named(&self, key: &Key) -> Option<&Rc<Pod>> {
        self.get(*self.by_key.get(key)?)
    }

    /// Oldest first, as are the next two.
    pub fn all(&self) -> impl Iterator<Item = &Rc<Pod>> {
        let ids: BTreeSet<_> = self.by_id.keys().collect();
        ids.into_iter().map(|id| &self.by_id[id])
    }

    pub fn on_node(&self, node: &str) -> impl Iterator<Item = &Rc<Pod>> + use<'_> {
        self.by_node.get(node).into_iter().flat_map(BTreeMap::values)
    }

    pub fn of_owner(&self, owner: OwnerId) -> impl Iterator<Item = &Rc<Pod>> + use<'_> {
        self.by_owner.get(&owner).into_iter().flat_map(BTreeMap::values)
    }

    /// What the kubelet has set aside, or would, for those of the node's pods that pass the test.
    pub fn allocated_on(&self, node: &str, counts: impl Fn(&Pod) -> bool) -> Resources {
        let mut total = Resources::default();
        for pod in self.on_node(node).filter(|pod| counts(pod)) {
            total.add_all(pod.allocated(), 1);
        }
        total
    }

    pub fn create(&mut self, log: &mut Log, mut pod: Pod) {
        pod.id = PodId(log.next_version());
        self.by_key.insert(pod.key.clone(), pod.id);
        self.put(log, pod);
    }

    /// Does nothing to a pod that is gone, as with the next two.
    pub fn update(&mut self, log: &mut Log, id: PodId, edit: impl FnOnce(&mut Pod)) {
        if let Some(stored) = self.get(id) {
            let mut pod = Pod::clone(stored);
            edit(&mut pod);
            self.put(log, pod);
        }
    }

    /// A pod that has a node stays until its kubelet has stopped it.
    pub fn delete(&mut self, log: &mut Log, id: PodId, grace_period: Option<Duration>) {
        let Some(pod) = self.get(id) else { return };
        let grace_period = grace_period.unwrap_or(pod.template.grace_period);
        let deadline = log.now + grace_period;
        if pod.node.is_none() || grace_period.is_zero() {
            self.remove(log, id);
        } else if pod.deadline.is_none_or(|earlier| deadline < earlier) {
            self.update(log, id, |pod| pod.deadline = Some(deadline));
        }
    }

    /// For a pod that has stopped or finished too, since the watch leaves those out.
    pub fn remove(&mut self, log: &mut Log, id: PodId) {
        let Some(pod) = self.by_id.remove(&id) else { return };
        self.by_key.remove(&pod.key);
        unlist(&mut self.by_owner, &pod.owner, id);
        if let Some(node) = &pod.node {
            unlist(&mut self.by_node, node, id);
        }
        log.changes.push(Change::Pod { before: Some(pod), after: None });
    }

    /// Like the API server, it does not look at the node.
    pub fn bind(&mut self, log: &mut Log, id: PodId, node: &Name) -> Result<(), Refusal> {
        let pod = self.get(id).ok_or(Refusal::NotFound)?;
        if pod.node.is_some() || pod.is_terminating() {
            return Err(Refusal::NotBindable);
        }
        let now = log.now;
        self.update(log, id, |pod| (pod.node, pod.bound, pod.unschedulable) = (Some(node.clone()), Some(now), None));
        Ok(())
    }

    fn put(&mut self, log: &mut Log, mut pod: Pod) {
        pod.version = log.next_version();
        let pod = Rc::new(pod);
        self.by_owner.entry(pod.owner).or_default().insert(pod.id, pod.clone());
        if let Some(node) = &pod.node {
            self.by_node.entry(node.clone()).or_default().insert(pod.id, pod.clone());
        }
        let before = self.by_id.insert(pod.id, pod.clone());
        log.changes.push(Change::Pod { before, after: Some(pod) });
    }
}
