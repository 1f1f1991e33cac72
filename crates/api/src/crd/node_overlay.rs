use std::collections::BTreeMap;

use kube_derive::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Conditions, NodeRequirement, rules};
use crate::objects::{Amount, Amounts};

const ADJUSTMENT: &str = r"^([+-]\d*\.?\d+|\+\d*\.?\d+%|-\d{1,2}(\.\d+)?%|-100%)$";

/// What to change about which offerings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "karpenter.sh", version = "v1alpha1", kind = "NodeOverlay", category = "karpenter")]
#[kube(crates(kube_core = "::kube_core"))]
#[kube(shortname = "overlays", status = "NodeOverlayStatus", doc = "A correction to the catalog.")]
#[kube(
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"}"#
)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[kube(printcolumn = r#"{"name": "Weight", "type": "integer", "priority": 1, "jsonPath": ".spec.weight"}"#)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("required" = ["requirements"]))]
pub struct NodeOverlaySpec {
    /// Conditions on the labels of an offering and its pool, which must all hold.
    #[serde(default)]
    #[schemars(!default, length(max = 100), extend("x-kubernetes-list-type" = "atomic"))]
    pub requirements: Vec<NodeRequirement>,
    /// The price for an hour, in place of the catalog's.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("pattern" = r"^\d+(\.\d+)?$"))]
    pub price: Option<Amount>,
    /// A signed amount or percentage to add to the catalog's price.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("pattern" = ADJUSTMENT))]
    pub price_adjustment: Option<Amount>,
    /// Extended resources that the machines have and the catalog lacks.
    #[serde(default, skip_serializing_if = "Amounts::is_empty")]
    #[schemars(with = "BTreeMap<String, Amount>")]
    pub capacity: Amounts,
    /// Where overlays meet, the heaviest applies.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 10000))]
    pub weight: Option<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeOverlayStatus {
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}

pub(super) fn tighten(spec: &mut Value) {
    const RULES: &str = "x-kubernetes-validations";
    spec[RULES] = rules([("!has(self.price) || !has(self.priceAdjustment)", "set price or priceAdjustment, not both")]);
    let fields = &mut spec["properties"];
    fields["capacity"][RULES] = rules([(
        "self.all(x, !(x in ['cpu', 'memory', 'ephemeral-storage', 'pods']))",
        "cpu, memory, ephemeral-storage and pods are restricted",
    )]);
    if let Some(fields) = fields["requirements"]["items"]["properties"].as_object_mut() {
        fields.remove("minValues");
    }
    let [needs_value, compares, _] = super::node_claim::REQUIREMENT_RULES;
    let excludes =
        ("self.all(x, x.operator != 'NotIn' || (has(x.values) && x.values.size() > 0))", "NotIn needs a value");
    fields["requirements"][RULES] = rules([needs_value, compares, excludes]);
}
