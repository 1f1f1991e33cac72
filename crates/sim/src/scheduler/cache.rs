//! The scheduler's view: each node with what its pods request, and the placed pods by template.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use rustc_hash::FxHashMap;
use tonnage_model::{HostPort, Labels, Name, PodTerm, Resources, Shape, keys};

use crate::store::{Node, Pod, PodId, Template, TemplateId};

/// Scoring takes a pod that requests no CPU or no memory to request this much.
const DEFAULT_REQUESTS: [(&str, i64); 2] = [(keys::CPU, 100), (keys::MEMORY, 200 << 20)];

pub fn non_zero_requests(requests: &Resources) -> [i64; 2] {
    DEFAULT_REQUESTS.map(|(resource, default)| requests.stated(resource).unwrap_or(default))
}

pub struct NodeInfo {
    pub node: Rc<Node>,
    pub requested: Resources,
    /// CPU and memory.
    pub non_zero: [i64; 2],
    pub host_ports: Vec<HostPort>,
}

/// The pods of one template that have a node, or have been given one.
pub struct Placed {
    pub template: Rc<Template>,
    /// Each with its node, and whether it is terminating.
    pub pods: BTreeMap<PodId, (Rc<Node>, bool)>,
}

#[derive(Default)]
pub struct Cache {
    pub nodes: BTreeMap<Name, NodeInfo>,
    pub namespaces: BTreeMap<Name, Labels>,
    pods: FxHashMap<PodId, (Name, Rc<Pod>)>,
    placed: BTreeMap<TemplateId, Placed>,
    by_label: FxHashMap<(Name, Name), BTreeSet<TemplateId>>,
    with_affinity: BTreeSet<TemplateId>,
}

pub fn has_pod_affinity(shape: &Shape) -> bool {
    let preferred = shape.preferred_affinity.len() + shape.preferred_anti_affinity.len();
    shape.affinity.len() + shape.anti_affinity.len() + preferred > 0
}

impl Cache {
    pub fn put_node(&mut self, node: &Rc<Node>) {
        let Some(info) = self.nodes.get_mut(&node.name) else {
            let (requested, non_zero, host_ports) = Default::default();
            self.nodes.insert(node.name.clone(), NodeInfo { node: node.clone(), requested, non_zero, host_ports });
            return;
        };
        // Placed pods read only their node's labels.
        if std::mem::replace(&mut info.node, node.clone()).labels != node.labels {
            let placed = self.placed.values_mut().flat_map(|placed| placed.pods.values_mut());
            for (old, _) in placed.filter(|(old, _)| old.name == node.name) {
                *old = node.clone();
            }
        }
    }

    pub fn remove_node(&mut self, name: &Name, pods: impl Iterator<Item = PodId>) {
        for id in pods {
            self.remove_pod(id);
        }
        self.nodes.remove(name);
    }

    /// Counts the pod on the node, in place of any earlier version of it.
    pub fn put_pod(&mut self, pod: &Rc<Pod>, node: &Name) {
        self.remove_pod(pod.id);
        let Some(info) = self.nodes.get_mut(node) else { return };
        let (requests, template) = (pod.requests(), &pod.template);
        info.requested.add_all(&requests, 1);
        for (total, amount) in info.non_zero.iter_mut().zip(non_zero_requests(&requests)) {
            *total += amount;
        }
        info.host_ports.extend(template.shape.host_ports.iter().cloned());
        if !self.placed.contains_key(&template.id) {
            for (key, value) in template.shape.labels.iter() {
                self.by_label.entry((key.clone(), value.clone())).or_default().insert(template.id);
            }
            if has_pod_affinity(&template.shape) {
                self.with_affinity.insert(template.id);
            }
        }
        let placed = self.placed.entry(template.id);
        let placed = placed.or_insert_with(|| Placed { template: template.clone(), pods: BTreeMap::new() });
        placed.pods.insert(pod.id, (info.node.clone(), pod.is_terminating()));
        self.pods.insert(pod.id, (node.clone(), pod.clone()));
    }

    pub fn remove_pod(&mut self, id: PodId) {
        let Some((node, pod)) = self.pods.remove(&id) else { return };
        let (requests, template) = (pod.requests(), &pod.template);
        if let Some(info) = self.nodes.get_mut(&node) {
            info.requested.add_all(&requests, -1);
            for (total, amount) in info.non_zero.iter_mut().zip(non_zero_requests(&requests)) {
                *total -= amount;
            }
            for port in &template.shape.host_ports {
                if let Some(position) = info.host_ports.iter().position(|used| used == port) {
                    info.host_ports.remove(position);
                }
            }
        }
        let Some(placed) = self.placed.get_mut(&template.id) else { return };
        placed.pods.remove(&id);
        if placed.pods.is_empty() {
            self.placed.remove(&template.id);
            self.with_affinity.remove(&template.id);
            for (key, value) in template.shape.labels.iter() {
                self.by_label.entry((key.clone(), value.clone())).or_default().remove(&template.id);
            }
        }
    }

    pub fn selects(&self, term: &PodTerm, pod: &Shape) -> bool {
        let namespace_labels = term.namespaces.selector.as_ref().zip(self.namespaces.get(&pod.namespace));
        let is_in_scope = term.namespaces.names.contains(&pod.namespace)
            || namespace_labels.is_some_and(|(selector, labels)| selector.matches(labels));
        is_in_scope && term.selector.matches(&pod.labels)
    }

    /// The placed pods that the term selects.
    pub fn selected_by(&self, term: &PodTerm) -> Vec<&Placed> {
        let candidates: Vec<&Placed> = match term.selector.anchors().next() {
            Some((key, values)) => {
                let lists = values.iter().filter_map(|value| self.by_label.get(&(key.clone(), value.clone())));
                lists.flatten().collect::<BTreeSet<_>>().into_iter().map(|id| &self.placed[id]).collect()
            }
            None => self.placed.values().collect(),
        };
        candidates.into_iter().filter(|placed| self.selects(term, &placed.template.shape)).collect()
    }

    /// The placed pods that have terms of affinity or anti-affinity.
    pub fn with_affinity(&self) -> impl Iterator<Item = &Placed> {
        self.with_affinity.iter().map(|id| &self.placed[id])
    }
}
