use kube_derive::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Conditions, DURATION, DURATION_OR_NEVER, LABEL_VALUE, rules};
use crate::objects::QUALIFIED_NAME;
use crate::objects::{Amount, Amounts, Taint};

type AmountsSchema = std::collections::BTreeMap<String, Amount>;

/// The machine that is asked for. It cannot change once written.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "karpenter.sh", version = "v1", kind = "NodeClaim", category = "karpenter")]
#[kube(crates(kube_core = "::kube_core"))]
#[kube(status = "NodeClaimStatus", derive = "Default", doc = "A request for one machine, and the record of its life.")]
#[kube(
    printcolumn = r#"{"name": "Type", "type": "string", "jsonPath": ".metadata.labels.node\\.kubernetes\\.io/instance-type"}"#
)]
#[kube(
    printcolumn = r#"{"name": "Capacity", "type": "string", "jsonPath": ".metadata.labels.karpenter\\.sh/capacity-type"}"#
)]
#[kube(
    printcolumn = r#"{"name": "Zone", "type": "string", "jsonPath": ".metadata.labels.topology\\.kubernetes\\.io/zone"}"#
)]
#[kube(printcolumn = r#"{"name": "Node", "type": "string", "jsonPath": ".status.nodeName"}"#)]
#[kube(
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"}"#
)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[kube(printcolumn = r#"{"name": "ImageID", "type": "string", "priority": 1, "jsonPath": ".status.imageID"}"#)]
#[kube(printcolumn = r#"{"name": "ID", "type": "string", "priority": 1, "jsonPath": ".status.providerID"}"#)]
#[kube(
    printcolumn = r#"{"name": "NodePool", "type": "string", "priority": 1, "jsonPath": ".metadata.labels.karpenter\\.sh/nodepool"}"#
)]
#[kube(
    printcolumn = r#"{"name": "NodeClass", "type": "string", "priority": 1, "jsonPath": ".spec.nodeClassRef.name"}"#
)]
#[kube(
    printcolumn = r#"{"name": "Drifted", "type": "string", "priority": 1, "jsonPath": ".status.conditions[?(@.type==\"Drifted\")].status"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("required" = ["nodeClassRef", "requirements"]))]
pub struct NodeClaimSpec {
    /// The provider's settings for the machine.
    #[serde(default)]
    #[schemars(!default)]
    pub node_class_ref: NodeClassRef,
    /// Conditions on the node's labels, which must all hold.
    #[serde(default)]
    #[schemars(!default, length(max = 100))]
    #[schemars(extend("x-kubernetes-list-type" = "atomic", "x-kubernetes-validations" = rules(REQUIREMENT_RULES)))]
    pub requirements: Vec<NodeRequirement>,
    /// Taints that the node keeps.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    pub taints: Vec<Taint>,
    /// Taints that something else removes once the node has started. Pods need not tolerate them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    pub startup_taints: Vec<Taint>,
    /// The age at which the node is replaced, or Never.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("pattern" = DURATION_OR_NEVER, "default" = "720h"))]
    pub expire_after: Option<String>,
    /// The longest that a drain may take before pods are deleted regardless.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("pattern" = DURATION))]
    pub termination_grace_period: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<ResourceRequests>,
}

pub(super) const REQUIREMENT_RULES: [(&str, &str); 3] = [
    ("self.all(x, x.operator != 'In' || (has(x.values) && x.values.size() > 0))", "In needs at least one value"),
    (
        "self.all(x, !(x.operator in ['Gt', 'Lt', 'Gte', 'Lte']) || \
             (has(x.values) && x.values.size() == 1 && int(x.values[0]) >= 0))",
        "Gt, Lt, Gte and Lte take one whole number of zero or more",
    ),
    (
        "self.all(x, x.operator != 'In' || !has(x.minValues) || (has(x.values) && x.minValues <= x.values.size()))",
        "minValues cannot exceed the number of values",
    ),
];

/// What the planned pods and daemons ask for together.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ResourceRequests {
    #[serde(default, skip_serializing_if = "Amounts::is_empty")]
    #[schemars(with = "AmountsSchema")]
    pub requests: Amounts,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("required" = ["group", "kind", "name"]))]
pub struct NodeClassRef {
    #[serde(default)]
    #[schemars(!default, length(min = 1), extend("pattern" = "^[^/]*$"))]
    pub group: String,
    #[serde(default)]
    #[schemars(!default, length(min = 1))]
    pub kind: String,
    #[serde(default)]
    #[schemars(!default, length(min = 1))]
    pub name: String,
}

impl NodeClassRef {
    /// The key of the label that marks a claim or node as made from a class of this kind.
    pub fn label_key(&self) -> String {
        format!("{}/{}", self.group, self.kind.to_lowercase())
    }
}

/// A condition on one node label.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeRequirement {
    #[schemars(length(max = 316), extend("pattern" = QUALIFIED_NAME, "x-kubernetes-validations" = key_rules()))]
    pub key: String,
    #[schemars(extend("enum" = ["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", "Gte", "Lte"]))]
    pub operator: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>", extend("x-kubernetes-list-type" = "atomic"))]
    #[schemars(extend("maxLength" = 63, "pattern" = LABEL_VALUE))]
    pub values: Vec<tonnage_model::Name>,
    /// The fewest distinct values of this key that a claim's instance types may offer.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 50))]
    pub min_values: Option<i64>,
}

fn key_rules() -> Value {
    rules([
        (
            "!self.find('^[^/]+').endsWith('karpenter.sh') || self in ['karpenter.sh/capacity-type', 'karpenter.sh/nodepool']",
            "keys under karpenter.sh are restricted",
        ),
        ("self != 'kubernetes.io/hostname'", "kubernetes.io/hostname is restricted"),
    ])
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeClaimStatus {
    /// The provider's name for the machine, as the Node states it.
    #[serde(rename = "providerID", skip_serializing_if = "Option::is_none")]
    pub provider_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_name: Option<String>,
    #[serde(rename = "imageID", skip_serializing_if = "Option::is_none")]
    pub image_id: Option<String>,
    #[serde(default, skip_serializing_if = "Amounts::is_empty")]
    #[schemars(with = "AmountsSchema")]
    pub capacity: Amounts,
    /// What pods can use, as expected at launch.
    #[serde(default, skip_serializing_if = "Amounts::is_empty")]
    #[schemars(with = "AmountsSchema")]
    pub allocatable: Amounts,
    /// When a pod last came to the node or left it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("format" = "date-time"))]
    pub last_pod_event_time: Option<String>,
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}

impl NodeClaim {
    pub const READY_WHEN: [&str; 3] = ["Launched", "Registered", "Initialized"];
}
