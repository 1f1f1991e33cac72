//! What a controller would make in the place of an evicted pod, and whether the API server would admit it.

mod controller;
mod next_pod;
mod quota;
mod refusal;
mod scheduling_rules;
mod sized;
mod stored;
mod template;
mod usage;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

pub use controller::Owner;
use rustc_hash::{FxHashMap, FxHashSet};
pub use sized::{NewPod, Successor};
use tonnage_model::Name;

use super::pods::SharedPodSpec;
use super::{ClusterState, Key};
use crate::resources::PodResources;
use crate::vertical::Link;

#[derive(Default)]
pub(super) struct Replacement {
    quotas: BTreeMap<Key, Vec<quota::QuotaLimit>>,
    terminating_namespaces: FxHashSet<Name>,
    /// The kinds that a cluster has shown, so that an object of one which is not known does not exist.
    listed_kinds: FxHashSet<Name>,
    pub(super) service_accounts: BTreeMap<Key, ()>,
    /// By namespace, and by address of the shared spec: how many pods have it.
    specs: FxHashMap<Name, FxHashMap<usize, (Arc<SharedPodSpec>, u32)>>,
    /// One copy of each, for pods and templates alike.
    shared: FxHashSet<Arc<PodResources>>,
    shared_after_sweep: usize,
    /// By address of the shared spec.
    next_pods: RefCell<FxHashMap<usize, next_pod::Cached>>,
    /// By namespace, for those with a quota. Kept until one of its pods, controllers or quotas changes.
    usage: RefCell<FxHashMap<Name, Arc<usage::QuotaUsage>>>,
    /// By namespace, oldest first.
    in_flight: RefCell<FxHashMap<Name, Vec<usage::InFlight>>>,
}

impl Replacement {
    fn share(&mut self, resources: Arc<PodResources>) -> Arc<PodResources> {
        if let Some(known) = self.shared.get(&resources) {
            return known.clone();
        }
        if self.shared.len() > self.shared_after_sweep * 9 / 8 + 64 {
            self.shared.retain(|copy| Arc::strong_count(copy) > 1);
            self.shared_after_sweep = self.shared.len();
        }
        self.shared.insert(resources.clone());
        resources
    }

    /// For a pod that enters the cluster state, or with -1 leaves it.
    pub(super) fn count_pod(&mut self, shared: &Arc<SharedPodSpec>, change: i32) {
        let (namespace, address) = (&shared.shape.namespace, Arc::as_ptr(shared).addr());
        let all = self.specs.entry(namespace.clone()).or_default();
        let (_, count) = all.entry(address).or_insert_with(|| (shared.clone(), 0));
        *count = count.saturating_add_signed(change);
        if *count == 0 && all.remove(&address).is_some() && all.is_empty() {
            self.specs.remove(namespace);
        }
        self.usage_changed(namespace);
    }

    pub(super) fn usage_changed(&mut self, namespace: &Name) {
        self.usage.get_mut().remove(namespace);
    }

    pub(super) fn forget_next_pods(&mut self) {
        self.next_pods.get_mut().clear();
        self.usage.get_mut().clear();
    }

    fn specs_in(&self, namespace: &Name) -> impl Iterator<Item = &(Arc<SharedPodSpec>, u32)> {
        self.specs.get(namespace).into_iter().flat_map(FxHashMap::values)
    }
}

impl SharedPodSpec {
    /// The controller that would replace such a pod.
    pub(super) fn controller(&self) -> Option<Link> {
        let (kind, name) = self.owner.as_ref().filter(|_| self.is_controlled)?;
        Some(Link { group: self.admitted.controller_group.clone(), kind: kind.clone(), name: name.clone() })
    }

    fn is_of_daemon_set(&self) -> bool {
        self.owner.as_ref().is_some_and(|(kind, _)| kind == "DaemonSet")
    }

    /// The Deployment or Rollout that its ReplicaSet's name points to.
    fn likely_parent(&self) -> Option<Link> {
        let rollout = || {
            let (hash, (_, set)) = self.shape.labels.get("rollouts-pod-template-hash").zip(self.owner.as_ref())?;
            Some(Link::new("argoproj.io/v1alpha1", "Rollout", set.strip_suffix(&**hash)?.strip_suffix('-')?))
        };
        let deployment = self.workload.strip_prefix("Deployment/").and_then(|rest| rest.split_once('/'));
        deployment.map(|(_, name)| Link::new("", "Deployment", name)).or_else(rollout)
    }
}

impl ClusterState {
    /// For a kind of which every object has been stored, even if there is none.
    pub fn note_listed(&mut self, kind: &str) {
        if self.replacement.listed_kinds.insert(kind.into()) {
            self.sizes_changed();
        }
    }

    pub(super) fn are_listed(&self, kind: &str) -> bool {
        self.replacement.listed_kinds.contains(kind)
    }

    /// For a pod that is about to be stored.
    pub(super) fn note_stored(&mut self, shared: &mut SharedPodSpec, is_new: bool) {
        shared.admitted.resources = self.replacement.share(shared.admitted.resources.clone());
        if let Some(sizing) = shared.sizing.as_mut().and_then(Arc::get_mut) {
            sizing.resources = shared.admitted.resources.clone();
        }
        if is_new {
            self.replacement.note_created(shared);
        }
    }
}
