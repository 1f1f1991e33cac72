//! Every workload, with or without an autoscaler.

use std::collections::BTreeMap;
use std::sync::Arc;

use tonnage_model::Name;

use super::Id;
use crate::cluster::{ClusterState, Key, PodRecord};
use crate::vertical::{Autoscaler, Horizontal, Link, Sizing, Switch};

#[derive(Default)]
pub struct SizedWorkload<'c> {
    /// Of its newest pod, or else of its template.
    pub sizing: Option<Arc<Sizing>>,
    /// The newest is first.
    pub pods: Vec<(&'c Key, &'c PodRecord)>,
    /// With those that a file asks for. A DaemonSet in a file has none.
    pub count: u32,
}

impl ClusterState {
    /// By namespace and topmost controller.
    pub fn workloads(&self) -> BTreeMap<Id, SizedWorkload<'_>> {
        let is_top = |(namespace, link): &(&Name, &Link)| self.top(namespace, link, None) == **link;
        // A Deployment keeps its old ReplicaSets, which would count as workloads while it is not known.
        let kept = self.all_owners().filter(is_top).filter(|(_, link)| !["ReplicaSet", "Job"].contains(&&*link.kind));
        let mut all: BTreeMap<Id, SizedWorkload> =
            kept.map(|(namespace, link)| ((namespace.clone(), link.clone()), SizedWorkload::default())).collect();
        let id = |namespace: &Name, sizing: &Sizing| {
            (namespace.clone(), self.top(namespace, &sizing.owner, sizing.likely_parent.as_ref()))
        };
        for (key, pod) in self.pods.all.iter().filter(|(_, pod)| pod.deleted.is_none()) {
            if let Some(sizing) = pod.sizing().filter(|sizing| sizing.owner.kind != "Node") {
                all.entry(id(&key.namespace, sizing)).or_default().pods.push((key, pod));
            }
        }
        for workload in all.values_mut() {
            workload.pods.sort_unstable_by_key(|(key, pod)| (std::cmp::Reverse(pod.created), *key));
            workload.sizing = workload.pods.first().and_then(|(_, pod)| pod.sizing().cloned());
            workload.count = workload.pods.len() as u32;
        }
        for (wanted, sizing) in self.wanted.iter().filter_map(|wanted| Some((wanted, wanted.sizing.as_ref()?))) {
            let workload = all.entry(id(&wanted.shape.namespace, sizing)).or_default();
            workload.sizing.get_or_insert_with(|| Arc::new(sizing.clone()));
            workload.count += wanted.count;
        }
        for (key, sizing) in self.daemon_sets.keys().filter_map(|key| Some((key, self.daemon_sizing(key)?))) {
            all.entry((key.namespace.clone(), sizing.owner.clone())).or_default().sizing.get_or_insert(sizing.into());
        }
        for ((namespace, link), workload) in all.iter_mut().filter(|(_, workload)| workload.sizing.is_none()) {
            workload.sizing = self.owner(namespace, link).and_then(|owner| owner.sizing.clone());
        }
        all
    }

    /// As its template and other webhooks would make its next pod, whatever size its pods have been given.
    pub fn template_sizing(&self, workload: &SizedWorkload) -> Option<Arc<Sizing>> {
        let Some(((_, pod), running)) = workload.pods.first().zip(workload.sizing.as_ref()) else {
            return workload.sizing.clone();
        };
        let mut sizing = running.with_resources(Arc::new(self.unsized_pod(pod)));
        for container in &mut sizing.containers {
            container.unboosted = None;
        }
        Some(Arc::new(sizing))
    }

    pub(super) fn daemon_sizing(&self, key: &Key) -> Option<Sizing> {
        let template = self.daemon_sets.get(key)?;
        let mut spec = template.spec.clone();
        self.defaults.admit(&key.namespace, &mut spec);
        Some(Sizing::new(Link::new("", "DaemonSet", &key.name), &template.metadata, &spec))
    }

    /// The user's own come first, and of those the oldest.
    pub fn autoscalers_for(&self, workload: &Id) -> &[Arc<Autoscaler>] {
        self.vertical.by_target.get(workload).map_or(&[], Vec::as_slice)
    }

    pub fn horizontal_autoscalers(&self) -> &BTreeMap<Key, Horizontal> {
        &self.vertical.horizontal
    }

    pub fn switch_of_namespace(&self, namespace: &str) -> Option<Switch> {
        self.vertical.switches.get(namespace).copied()
    }

    pub fn has_switches(&self) -> bool {
        !self.vertical.switches.is_empty()
            || self.vertical.owners.values().flat_map(|all| all.values()).any(|owner| owner.switch.is_some())
    }
}
