use std::collections::BTreeMap;

use kube_derive::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Conditions, rules};
use crate::objects::{Amount, Amounts};

pub const ACTIVE_CAPACITY: &str = "buffer.x-k8s.io/active-capacity";

/// The pod to keep room for, and how many times.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "autoscaling.x-k8s.io", version = "v1beta1", kind = "CapacityBuffer", namespaced)]
#[kube(crates(kube_core = "::kube_core"))]
#[kube(category = "autoscaling", shortname = "cb", status = "CapacityBufferStatus")]
#[kube(doc = "Room that is kept free for pods yet to come.")]
#[kube(printcolumn = r#"{"name": "Strategy", "type": "string", "jsonPath": ".spec.provisioningStrategy"}"#)]
#[kube(printcolumn = r#"{"name": "PodTemplate", "type": "string", "jsonPath": ".status.podTemplateRef.name"}"#)]
#[kube(printcolumn = r#"{"name": "Replicas", "type": "integer", "jsonPath": ".status.replicas"}"#)]
#[kube(
    printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".status.conditions[?(@.type=='Provisioning')].reason"}"#
)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[serde(rename_all = "camelCase")]
pub struct CapacityBufferSpec {
    /// A PodTemplate in the same namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_template_ref: Option<TemplateRef>,
    /// A workload in the same namespace, whose pod template is used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scalable_ref: Option<ScalableRef>,
    /// The least number of pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub replicas: Option<i32>,
    /// The least number of pods, as a share of the workload's replicas, rounded up.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub percentage: Option<i32>,
    /// The most that the pods may request together. By itself, it asks for as many as fit.
    #[serde(default, skip_serializing_if = "Amounts::is_empty")]
    #[schemars(with = "BTreeMap<String, Amount>")]
    pub limits: Amounts,
    /// A buffer with any other strategy than the default is left alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("default" = ACTIVE_CAPACITY))]
    pub provisioning_strategy: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TemplateRef {
    #[schemars(length(min = 1))]
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScalableRef {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api_group: Option<String>,
    #[schemars(length(min = 1))]
    pub kind: String,
    #[schemars(length(min = 1))]
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CapacityBufferStatus {
    pub pod_template_ref: Option<TemplateRef>,
    pub pod_template_generation: Option<i64>,
    pub provisioning_strategy: Option<String>,
    /// The number of pods that room is wanted for.
    pub replicas: Option<i32>,
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}

impl CapacityBuffer {
    pub fn is_active(&self) -> bool {
        self.metadata.deletion_timestamp.is_none()
            && self.spec.provisioning_strategy.as_deref().is_none_or(|strategy| strategy == ACTIVE_CAPACITY)
    }
}

pub(super) fn tighten(spec: &mut Value) {
    spec["x-kubernetes-validations"] = rules([
        (
            "!has(self.podTemplateRef) || has(self.replicas) || has(self.limits)",
            "podTemplateRef needs replicas or limits",
        ),
        ("!(has(self.podTemplateRef) && has(self.scalableRef))", "set podTemplateRef or scalableRef, not both"),
    ]);
}
