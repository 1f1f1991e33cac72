//! Argo Rollouts.

use tonnage_api::field::FieldError;
use tonnage_api::objects::PodTemplate;
use tonnage_model::Name;

use super::desired::{Custom, Desired, PodSet, Reference, Spec, count, some_fields};

some_fields! {
    pub struct Rollout { replicas: Option<i64>, template: Option<PodTemplate>, workload_ref: Option<WorkloadRef> }
    pub struct WorkloadRef { kind: String, name: String, scale_down: String }
}

impl Spec for Rollout {
    fn desired(Custom { spec, .. }: &Custom<Self>) -> Result<Desired, FieldError> {
        let replicas = Some(count("spec.replicas", spec.replicas, 1)?);
        let Some(WorkloadRef { kind, name, scale_down }) = &spec.workload_ref else {
            let sets = vec![PodSet::new("spec.template", spec.template.as_ref(), 1)?];
            return Ok(Desired { sets, replicas, ..Desired::default() });
        };
        let reference = Reference {
            kind: Name::from(kind),
            name: Name::from(name),
            count: Some(1),
            resources: None,
            replaces: ["onsuccess", "progressively"].contains(&scale_down.as_str()),
        };
        Ok(Desired { replicas, reference: Some(reference), ..Desired::default() })
    }
}
