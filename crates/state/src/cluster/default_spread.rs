//! The topology spread constraints that a scheduler gives to pods that have none.

use std::collections::BTreeMap;

use tonnage_api::field::{FieldError, each, ensure};
use tonnage_api::objects::{PodSpec, SpreadConstraint};
use tonnage_model::{Name, Requirement, Selector, Shape, Spread};

use crate::convert;

/// They differ between the pods that one controller selects.
const LABELS_OF_ONE_POD: [&str; 3] =
    ["statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index", "controller-revision-hash"];

/// By the name of the scheduler. Each has an empty selector.
#[derive(Clone, Debug, Default)]
pub struct DefaultSpread(BTreeMap<Name, Vec<Spread>>);

fn or_default(scheduler: &str) -> &str {
    if scheduler.is_empty() { "default-scheduler" } else { scheduler }
}

impl DefaultSpread {
    /// Errors are relative to the plugin's arguments.
    pub fn add(&mut self, scheduler: &str, constraints: Vec<SpreadConstraint>) -> Result<(), FieldError> {
        let spreads = each("defaultConstraints", &constraints, |rule| {
            ensure(
                rule.label_selector.is_none(),
                "labelSelector",
                "the scheduler takes it from each pod's controller",
            )?;
            convert::spread(&Shape::default(), rule)
        })?;
        self.0.insert(or_default(scheduler).into(), spreads);
        Ok(())
    }

    /// For a pod of a controller of this kind. Its labels stand for its controller's selector.
    pub fn apply(&self, kind: &str, spec: &PodSpec, shape: &mut Shape) {
        let is_spread =
            matches!(kind, "Deployment" | "ReplicaSet" | "StatefulSet" | "ReplicationController" | "Rollout");
        let Some(spreads) = self.0.get(or_default(&spec.scheduler_name)).filter(|_| is_spread) else { return };
        let shared = shape.labels.iter().filter(|(key, _)| !LABELS_OF_ONE_POD.contains(&key.as_str()));
        let selector = Selector(shared.map(|(key, value)| Requirement::equals(key.clone(), value.clone())).collect());
        if shape.spreads.is_empty() && !selector.0.is_empty() {
            shape.spreads.clone_from(spreads);
            for spread in &mut shape.spreads {
                (spread.term.selector, spread.term.namespaces.names) =
                    (selector.clone(), vec![shape.namespace.clone()]);
            }
        }
    }
}
