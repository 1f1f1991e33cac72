//! The pods that a workload asks for, whatever its kind.

use kube_core::ObjectMeta;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tonnage_api::field::{FieldError, Under, ensure};
use tonnage_api::objects::{ClaimTemplate, PodStatus, PodTemplate, ResourceRequirements, name_of, slim_metadata};
use tonnage_model::Name;
use tonnage_state::convert;

pub const POD_NAME: &str = "statefulset.kubernetes.io/pod-name";
const POD_INDEX: &str = "apps.kubernetes.io/pod-index";

pub type PodLabels = Vec<(&'static str, String)>;

#[derive(Default)]
pub struct Desired {
    pub sets: Vec<PodSet>,
    /// What a horizontal autoscaler would set, if the kind can be scaled. Each set counts that many times.
    pub replicas: Option<i64>,
    pub is_suspended: bool,
    pub is_finished: bool,
    /// In cron's form, if it runs only now and then.
    pub schedule: Option<String>,
    /// The kind and name of the workload that its controller makes, which a dump may lack.
    pub child: Option<(&'static str, String)>,
    /// Its children in the input know better what runs, so they count in its place.
    pub yields_to_children: bool,
    /// Where its pod template is, if it has none.
    pub reference: Option<Reference>,
    /// Ends a sentence that starts with its name.
    pub note: Option<&'static str>,
    /// The same, for pods that cannot be planned.
    pub warning: Option<&'static str>,
}

#[derive(Default)]
pub struct Reference {
    pub kind: Name,
    pub name: Name,
    /// How many pods there are, if the object that is referred to does not decide that.
    pub count: Option<i64>,
    /// For the first container.
    pub resources: Option<ResourceRequirements>,
    /// The object that is referred to is scaled to zero.
    pub replaces: bool,
}

/// Pods of one template.
#[derive(Default)]
pub struct PodSet {
    pub template: PodTemplate,
    pub claim_templates: Vec<ClaimTemplate>,
    pub count: i64,
    /// The most that the workload's own autoscaler allows.
    pub max_count: Option<i64>,
    /// The labels by which its controller tells these pods from all others.
    pub selector: PodLabels,
    /// The labels that differ from pod to pod, by the pod's position.
    pub ordinal_labels: Option<Box<dyn Fn(i64) -> PodLabels>>,
}

impl PodSet {
    /// `field` is where the template is written.
    pub fn new(field: &str, template: Option<&PodTemplate>, count: i64) -> Result<Self, FieldError> {
        let template = template.ok_or_else(|| FieldError::new(field, "it is missing"))?;
        Self::of(template.clone(), count).under("spec").under(field)
    }

    /// Errors are relative to the pod's spec.
    pub fn of(template: PodTemplate, count: i64) -> Result<Self, FieldError> {
        convert::shape(Name::default(), &template.metadata, &template.spec, &PodStatus::default())?;
        Ok(Self { template, count, ..Self::default() })
    }

    pub fn labelled(mut self, labels: &[(&str, &str)]) -> Self {
        let template_labels = self.template.metadata.labels.get_or_insert_default();
        template_labels.extend(labels.iter().map(|(key, value)| (key.to_string(), value.to_string())));
        self
    }

    pub fn selected_by(self, labels: &[(&'static str, &str)]) -> Self {
        let selector = labels.iter().map(|(key, value)| (*key, value.to_string())).collect();
        Self { selector, ..self.labelled(labels) }
    }

    pub fn numbered(self, labels: impl Fn(i64) -> PodLabels + 'static) -> Self {
        Self { ordinal_labels: Some(Box::new(labels)), ..self }
    }
}

pub fn stateful_labels(set: &str, ordinal: i64) -> PodLabels {
    vec![(POD_NAME, format!("{set}-{ordinal}")), (POD_INDEX, ordinal.to_string())]
}

pub fn count(field: &str, written: Option<i64>, default: i64) -> Result<i64, FieldError> {
    ensure(written.is_none_or(|count| count >= 0), field, "it is negative")?;
    Ok(written.unwrap_or(default))
}

/// A custom resource. Only its controller writes its status, so a status of another form counts as none.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Custom<S: Default> {
    #[serde(skip)]
    pub api_version: String,
    #[serde(skip)]
    pub kind: String,
    #[serde(deserialize_with = "slim_metadata")]
    pub metadata: ObjectMeta,
    pub spec: S,
    pub status: Value,
}

impl<S: Default> Custom<S> {
    pub fn name(&self) -> Name {
        name_of(&self.metadata)
    }

    pub fn has_condition(&self, kinds: &[&str]) -> bool {
        let mut conditions = self.status["conditions"].as_array().into_iter().flatten();
        conditions.any(|condition| condition["status"] == "True" && kinds.iter().any(|kind| condition["type"] == *kind))
    }
}

/// The spec of a custom resource that runs pods.
pub trait Spec: DeserializeOwned + Default {
    fn desired(object: &Custom<Self>) -> Result<Desired, FieldError>;
}

/// Declares structs with some of the fields of a custom resource. Each is optional, and camel-cased on the wire.
macro_rules! some_fields {
    ($(pub struct $name:ident { $($(#[$attribute:meta])* $field:ident: $kind:ty),* $(,)? })*) => {$(
        #[derive(Default, serde::Deserialize, schemars::JsonSchema)]
        #[serde(default, rename_all = "camelCase")]
        #[schemars(extend("additionalProperties" = true))]
        pub struct $name { $($(#[$attribute])* pub $field: $kind),* }
    )*};
}

pub(super) use some_fields;
