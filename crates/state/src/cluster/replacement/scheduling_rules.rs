//! What the scheduler reads of a pod template, without its resources. One is kept for each workload, and it is a
//! quarter of the size of a template.

use kube_core::ObjectMeta;
use tonnage_api::objects::{Affinity, Container, PodClaim, PodSpec, PodTemplate, Port, SpreadConstraint, Toleration};
use tonnage_model::Name;

#[derive(Debug)]
pub struct SchedulingRules {
    labels: Box<[(Name, Name)]>,
    /// Those of the sidecars and the main containers.
    ports: Box<[Port]>,
    node_selector: Box<[(Name, Name)]>,
    affinity: Affinity,
    tolerations: Box<[Toleration]>,
    spread: Box<[SpreadConstraint]>,
    host_network: bool,
    priority_class_name: Name,
    preemption_policy: Name,
    runtime_class_name: Name,
    resource_claims: Box<[PodClaim]>,
}

impl SchedulingRules {
    pub fn of(PodTemplate { metadata, spec }: &PodTemplate) -> Self {
        let sidecars = spec.init_containers.iter().filter(|container| container.is_sidecar());
        Self {
            labels: metadata.labels.iter().flatten().map(|(key, value)| (key.into(), value.into())).collect(),
            ports: sidecars.chain(&spec.containers).flat_map(|container| &container.ports).cloned().collect(),
            node_selector: spec.node_selector.iter().map(|(key, value)| (key.clone(), value.clone())).collect(),
            affinity: spec.affinity.clone(),
            tolerations: spec.tolerations[..].into(),
            spread: spec.topology_spread_constraints[..].into(),
            host_network: spec.host_network,
            priority_class_name: spec.priority_class_name.clone(),
            preemption_policy: spec.preemption_policy.clone(),
            runtime_class_name: spec.runtime_class_name.clone(),
            resource_claims: spec.resource_claims[..].into(),
        }
    }

    pub fn to_template(&self) -> PodTemplate {
        let labels = self.labels.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        let spec = PodSpec {
            containers: vec![Container { ports: self.ports.to_vec(), ..Container::default() }],
            node_selector: self.node_selector.iter().cloned().collect(),
            affinity: self.affinity.clone(),
            tolerations: self.tolerations.to_vec(),
            topology_spread_constraints: self.spread.to_vec(),
            host_network: self.host_network,
            priority_class_name: self.priority_class_name.clone(),
            preemption_policy: self.preemption_policy.clone(),
            runtime_class_name: self.runtime_class_name.clone(),
            resource_claims: self.resource_claims.to_vec(),
            ..PodSpec::default()
        };
        PodTemplate { metadata: ObjectMeta { labels: Some(labels), ..ObjectMeta::default() }, spec }
    }
}
