//! A Deployment's only pod is released from its ReplicaSet, and so replaced, before it is evicted.

use serde_json::{Value, json};
use tonnage_api::marks;
use tonnage_model::{PodTerm, keys};

use super::released::HASH_LABEL;
use super::{ClusterState, Mount, PodRecord};

impl PodRecord {
    pub fn releasing_patch(&self) -> Option<Value> {
        let (_, set) = self.shared.owner.as_ref()?;
        let (labels, annotations) = (json!({HASH_LABEL: null}), json!({marks::RELEASED_FROM: set}));
        Some(json!({"metadata": {"uid": self.uid, "labels": labels, "annotations": annotations}}))
    }
}

impl ClusterState {
    /// Whether it serves a workload that wants no other pod.
    pub fn is_only_replica(&self, pod: &PodRecord) -> bool {
        pod.is_serving()
            && pod.shape().replica_of.as_ref().is_some_and(|workload| self.serving.pods_of(workload) == 1)
            && self.wanted_replicas(&pod.shared) == Some(1)
    }

    /// For an only replica: whether a second may run beside it for a moment, as in a rollout.
    pub fn can_surge(&self, pod: &PodRecord) -> bool {
        let (shape, workload) = (pod.shape(), self.workload_of(&pod.shared));
        let rolls_with_two = self.owner(&shape.namespace, &workload).is_some_and(|owner| owner.peak(1) > 1);
        let is_shareable = |mount: &Mount| match mount {
            Mount::Claim(name) => self.storage.is_for_many_nodes(&shape.namespace, name),
            Mount::Template { .. } => true,
            Mount::Inline { .. } => false,
        };
        let repels_itself =
            |term: &PodTerm| term.topology_key != keys::HOSTNAME && term.selector.matches(&shape.labels);
        workload.kind == "Deployment"
            && rolls_with_two
            && shape.labels.get(HASH_LABEL).is_some()
            && pod.shared.eviction_hints.may_surge
            && pod.mounts.iter().all(is_shareable)
            && !shape.anti_affinity.iter().any(repels_itself)
            && self.has_quota_for_another(pod)
    }
}
