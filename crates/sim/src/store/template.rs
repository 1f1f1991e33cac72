//! What the pods of one revision of a workload share.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tonnage_api::field::{FieldError, Under};
use tonnage_api::marks;
use tonnage_api::objects::{PodSpec, PodStatus, PodTemplate, annotation};
use tonnage_model::{Name, Shape};
use tonnage_state::{ClusterState, convert};

pub type TemplateId = u64;

pub struct Template {
    pub id: TemplateId,
    /// `metadata` and `spec`, which patches and the webhook work on.
    pub json: Value,
    /// As a controller's template has it.
    pub written: PodTemplate,
    /// With the defaults of LimitRanges, RuntimeClasses and PriorityClasses.
    pub spec: PodSpec,
    pub shape: Arc<Shape>,
    /// Of its controller.
    kind: &'static str,
    pub grace_period: Duration,
    /// How long its containers take to stop, which is their longest `preStop` sleep.
    pub stop_time: Duration,
}

impl Template {
    pub fn annotation(&self, key: &str) -> Option<&str> {
        annotation(&self.written.metadata, key)
    }

    /// How long after its start `do-not-disrupt` protects a pod.
    pub fn protected_for(&self) -> Option<Duration> {
        match self.annotation(marks::DO_NOT_DISRUPT)? {
            "true" => Some(Duration::MAX),
            text => convert::go_duration(text).ok(),
        }
    }
}

/// Makes templates, as admission would leave their pods.
pub struct Templates {
    /// It holds the LimitRanges and classes.
    policies: ClusterState,
    made: Cell<TemplateId>,
}

impl Templates {
    pub fn new(policies: ClusterState) -> Self {
        Self { policies, made: Cell::new(0) }
    }

    pub fn make(&self, kind: &'static str, namespace: &Name, json: Value) -> Result<Rc<Template>, FieldError> {
        let written: PodTemplate = serde_path_to_error::deserialize(&json).map_err(FieldError::from)?;
        let mut spec = written.spec.clone();
        self.policies.defaults.admit(namespace, &mut spec);
        let mut shape =
            convert::shape(namespace.clone(), &written.metadata, &spec, &PodStatus::default()).under("spec")?;
        self.policies.defaults.spread.apply(kind, &spec, &mut shape);
        let containers = json["spec"]["containers"].as_array().into_iter().flatten();
        let sleeps = containers.filter_map(|container| container["lifecycle"]["preStop"]["sleep"]["seconds"].as_u64());
        let stop_time = Duration::from_secs(sleeps.max().unwrap_or(0));
        let grace_seconds = spec.termination_grace_period_seconds.unwrap_or(30).clamp(0, u32::MAX.into());
        let grace_period = Duration::from_secs(grace_seconds.unsigned_abs());
        self.made.set(self.made.get() + 1);
        let (id, shape) = (self.made.get(), Arc::new(shape));
        Ok(Rc::new(Template { id, json, written, spec, shape, kind, grace_period, stop_time }))
    }

    /// A copy, with a JSON merge patch applied.
    pub fn merged(&self, template: &Template, patch: &Value) -> Result<Rc<Template>, FieldError> {
        let mut json = template.json.clone();
        json_patch::merge(&mut json, patch);
        self.make(template.kind, &template.shape.namespace, json)
    }

    /// A copy, with a JSON patch applied.
    pub fn patched(&self, template: &Template, patch: Value) -> Result<Rc<Template>, FieldError> {
        let patch: json_patch::Patch = serde_path_to_error::deserialize(patch).map_err(FieldError::from)?;
        let mut json = template.json.clone();
        json_patch::patch(&mut json, &patch).map_err(|error| FieldError::new("", error))?;
        self.make(template.kind, &template.shape.namespace, json)
    }
}
