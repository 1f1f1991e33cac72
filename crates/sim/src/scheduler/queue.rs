//! The pods that wait for the scheduler.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crate::store::{Pod, PodId};

/// By priority, and then by age.
type Entry = (Reverse<i32>, PodId);

fn entry(pod: &Pod) -> Entry {
    (Reverse(pod.template.shape.priority), pod.id)
}

#[derive(Default)]
pub struct Queue {
    active: BTreeSet<Entry>,
    /// Those that have failed before. Since Kubernetes 1.33 they wait only until no active pod is left.
    backoff: BTreeSet<Entry>,
    /// Those that wait for the cluster to change.
    unschedulable: BTreeSet<Entry>,
    /// The same, for those that another pod's placement may help.
    unschedulable_by_pods: BTreeSet<Entry>,
}

impl Queue {
    pub fn add(&mut self, pod: &Pod) {
        self.active.insert(entry(pod));
    }

    pub fn add_unschedulable(&mut self, pod: &Pod) {
        let shape = &pod.template.shape;
        if shape.affinity.is_empty() && shape.spreads.iter().all(|spread| !spread.required) {
            self.unschedulable.insert(entry(pod));
        } else {
            self.unschedulable_by_pods.insert(entry(pod));
        }
    }

    pub fn remove(&mut self, pod: &Pod) {
        for list in [&mut self.active, &mut self.backoff, &mut self.unschedulable, &mut self.unschedulable_by_pods] {
            list.remove(&entry(pod));
        }
    }

    /// After a node has changed, or a pod has left one.
    pub fn retry_all(&mut self) {
        self.backoff.append(&mut self.unschedulable);
        self.retry_after_placement();
    }

    pub fn retry_after_placement(&mut self) {
        self.backoff.append(&mut self.unschedulable_by_pods);
    }

    pub fn has_work(&self) -> bool {
        !self.active.is_empty() || !self.backoff.is_empty()
    }

    pub fn pop(&mut self) -> Option<PodId> {
        self.active.pop_first().or_else(|| self.backoff.pop_first()).map(|(_, id)| id)
    }
}
