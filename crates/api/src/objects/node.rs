use k8s_openapi::api::core::v1;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tonnage_model::Name;

use super::{Amounts, kind, parts};

pub(crate) const QUALIFIED_NAME: &str =
    r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*(\/))?([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]$";

kind! { pub struct Node as v1::Node { spec: NodeSpec, status: NodeStatus } }

parts! {
    pub struct NodeSpec { #[serde(rename = "providerID")] provider_id: Name, unschedulable: bool, taints: Vec<Taint> }
    pub struct NodeStatus { capacity: Amounts, allocatable: Amounts, conditions: Vec<NodeCondition> }
    pub struct NodeCondition { r#type: Name, status: Name, reason: Name, last_transition_time: Option<Time> }
}

/// Keeps off the pods that do not tolerate it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Taint {
    #[schemars(length(min = 1), extend("pattern" = QUALIFIED_NAME))]
    pub key: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(extend("pattern" = QUALIFIED_NAME))]
    pub value: String,
    #[schemars(extend("enum" = ["NoSchedule", "PreferNoSchedule", "NoExecute"]))]
    pub effect: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("format" = "date-time"))]
    pub time_added: Option<String>,
}

impl Taint {
    pub fn new(key: &str, effect: &str) -> Self {
        Self { key: key.into(), effect: effect.into(), ..Self::default() }
    }

    /// A node has at most one taint for each key and effect.
    pub fn replaces(&self, other: &Self) -> bool {
        self.key == other.key && self.effect == other.effect
    }
}
