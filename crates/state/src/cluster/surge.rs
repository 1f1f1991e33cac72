//! A Deployment's only pod is released from its ReplicaSet, and so replaced, before it is evicted.

use serde_json::{Value, json};
use tonnage_api::marks;
use tonnage_api::objects::annotation;
use tonnage_model::{PodTerm, keys};

use super::released::HASH_LABEL;
use super::{ClusterState, Mount, NodeRecord, PodRecord};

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
        self.may_run_twice(pod) && self.has_quota_for_another(pod) && self.why_not_replaced(pod).is_none()
    }

    /// For an only replica: whether it lacks only the quota that another pod's surge is using.
    pub fn awaits_quota(&self, pod: &PodRecord) -> bool {
        let is_surging = |other: &PodRecord| other.is_released && other.shape().namespace == pod.shape().namespace;
        self.may_run_twice(pod) && !self.has_quota_for_another(pod) && self.pods.all.values().any(is_surging)
    }

    /// Whether it is an only replica that it or its pool forbids stopping for savings.
    pub fn must_stay_up(&self, pod: &PodRecord, node: &NodeRecord) -> bool {
        let pool = node.pool().and_then(|pool| self.pools().get(pool));
        let stated = pool.and_then(|pool| annotation(&pool.metadata, marks::ALLOW_DOWNTIME));
        let is_allowed =
            pod.shared.eviction_hints.allows_downtime && stated.is_none_or(|text| text.eq_ignore_ascii_case("true"));
        !is_allowed && self.is_only_replica(pod)
    }

    fn may_run_twice(&self, pod: &PodRecord) -> bool {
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
            && !pod.draws_siblings()
            && !pod.has_resource_claims
            && pod.is_evicted()
    }
}
