//! Which workload of the input answers for a pod or for another workload, so that nothing counts twice.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use tonnage_model::{Labels, Name};
use tonnage_state::{ClusterState, Key, PodRecord};

use super::desired::PodSet;
use super::{Entry, Id};

const DEPLOYMENT_HASH: &str = "pod-template-hash";
const ROLLOUT_HASH: &str = "rollouts-pod-template-hash";
/// Owner references can form a cycle.
const MOST_GENERATIONS: usize = 8;

/// The label that tells the revisions of a workload's template apart.
pub fn revision_key(kind: &str) -> Option<&'static str> {
    match kind {
        "Deployment" => Some(DEPLOYMENT_HASH),
        "Rollout" => Some(ROLLOUT_HASH),
        "StatefulSet" => Some("controller-revision-hash"),
        _ => None,
    }
}

/// The labels that each pod of the set has.
fn marks(set: &PodSet) -> impl Iterator<Item = (&str, &str)> {
    let template = set.template.metadata.labels.iter().flatten().filter(|_| set.selector.is_empty());
    // A new Job's is made up.
    let is_uid = |key: &str| key.ends_with("controller-uid");
    let template = template.map(|(key, value)| (&**key, &**value)).filter(move |(key, _)| !is_uid(key));
    set.selector.iter().map(|(key, value)| (*key, &**value)).chain(template)
}

pub fn has_marks(set: &PodSet, labels: &Labels) -> bool {
    marks(set).all(|(key, value)| labels.get(key).is_some_and(|found| found == value))
}

/// Whether a pod that has the labels of the workload's template is one of its own. `owner` is the kind of the pod's.
fn adopts((kind, workload): &Id, pod: &str, owner: Option<&str>, labels: &Labels) -> bool {
    let has = |key| labels.get(key).is_some();
    match (kind.as_str(), owner) {
        // Their ReplicaSets select on the hash as well, which a pod that is written by hand lacks.
        ("Deployment", None) => has(DEPLOYMENT_HASH),
        ("Rollout", None) => has(ROLLOUT_HASH),
        ("Deployment", Some(owner)) => owner == "ReplicaSet" && !has(ROLLOUT_HASH),
        ("Rollout", Some(owner)) => owner == "ReplicaSet" && !has(DEPLOYMENT_HASH),
        ("StatefulSet", _) => {
            owner.is_none()
                && pod.rsplit_once('-').is_some_and(|(set, index)| set == workload.name && index.parse::<u32>().is_ok())
        }
        ("ReplicaSet" | "ReplicationController" | "Job" | "CronJob", _) => owner.is_none(),
        _ => owner.is_some(),
    }
}

/// A namespace, a key and a value.
type Label<'w> = (&'w str, &'w str, &'w str);

pub struct Owners<'w> {
    entries: &'w BTreeMap<Id, Entry>,
    parents: &'w FxHashMap<Id, Id>,
    cluster: &'w ClusterState,
    /// By one label of each set.
    by_label: FxHashMap<Label<'w>, Vec<(&'w Id, &'w PodSet)>>,
}

impl<'w> Owners<'w> {
    pub fn new(entries: &'w BTreeMap<Id, Entry>, parents: &'w FxHashMap<Id, Id>, cluster: &'w ClusterState) -> Self {
        let mut by_label: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for (id, set) in entries.iter().flat_map(|(id, entry)| entry.desired.sets.iter().map(move |set| (id, set))) {
            // The rarest label keeps each list short.
            let labels = marks(set).map(|(key, value)| (id.1.namespace.as_str(), key, value));
            if let Some(label) = labels.min_by_key(|label| by_label.get(label).map_or(0, Vec::len)) {
                by_label.entry(label).or_default().push((id, set));
            }
        }
        Self { entries, parents, cluster, by_label }
    }

    fn parent(&self, id: &Id) -> Option<Id> {
        let (kind, key) = id;
        let beside = |kind: &str, name: &str| (Name::from(kind), Key { name: name.into(), ..key.clone() });
        match kind.as_str() {
            "Pod" => self.cluster.pod(key)?.shared.owner.as_ref().map(|(kind, name)| beside(kind, name)),
            // A CronJob's Job is named after the minute that it was due.
            "Job" if !self.entries.contains_key(id) && !self.parents.contains_key(id) => {
                let (name, minute) = key.name.rsplit_once('-')?;
                minute.parse::<u64>().ok().map(|_| beside("CronJob", name))
            }
            _ => self.parents.get(id).cloned(),
        }
    }

    /// Its owner, the owner of that, and so on, whether they are in the input or not.
    pub fn ancestors(&self, id: &Id) -> impl Iterator<Item = Id> {
        let first = id.clone();
        let all = std::iter::successors(self.parent(id), |id| self.parent(id)).take(MOST_GENERATIONS);
        all.take_while(move |ancestor| *ancestor != first)
    }

    /// The workload that counts for this object: the topmost in the input, short of one that yields to its children.
    pub fn counted_by(&self, id: &Id) -> Option<&'w Id> {
        let mut found = None;
        for (id, entry) in
            [id.clone()].into_iter().chain(self.ancestors(id)).filter_map(|id| self.entries.get_key_value(&id))
        {
            if found.is_some() && entry.desired.yields_to_children {
                break;
            }
            found = Some(id);
        }
        found
    }

    fn marked(&self, namespace: &str, labels: &Labels) -> Vec<(&'w Id, &'w PodSet)> {
        let lists = labels.iter().filter_map(|(key, value)| self.by_label.get(&(namespace, &**key, &**value)));
        lists.flatten().filter(|(_, set)| has_marks(set, labels)).copied().collect()
    }

    /// For a workload whose owner is not in the input: another whose controller has put its labels on this one's pods.
    pub fn marked_by(&self, id: &Id) -> Option<&'w Id> {
        let set = self.entries[id].desired.sets.first().filter(|set| set.selector.is_empty())?;
        let labels = set.template.metadata.labels.iter().flatten().collect();
        self.parents.get(id).filter(|parent| !self.entries.contains_key(parent))?;
        let mut marked = self.marked(&id.1.namespace, &labels).into_iter();
        marked.find(|(_, set)| !set.selector.is_empty()).map(|(other, _)| other)
    }

    /// The workload that counts for this pod.
    pub fn maker(&self, key: &Key, pod: &PodRecord) -> Option<&'w Id> {
        let deployment = pod.workload().strip_prefix("Deployment/").and_then(|rest| rest.split_once('/'));
        let by_name = deployment.map(|(_, name)| ("Deployment".into(), Key { name: name.into(), ..key.clone() }));
        let by_owner = || self.counted_by(&("Pod".into(), key.clone()));
        let by_labels = || {
            let (labels, owner) = (&pod.shape().labels, pod.shared.owner.as_ref().map(|(kind, _)| kind.as_str()));
            let mut marked = self.marked(&key.namespace, labels).into_iter();
            self.counted_by(marked.find(|(id, _)| adopts(id, &key.name, owner, labels))?.0)
        };
        match by_name {
            Some(deployment) => self.counted_by(&deployment).or_else(by_owner),
            None => by_owner().or_else(by_labels),
        }
    }
}
