use std::collections::BTreeMap;

use kube_derive::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::node_class::NodeClassStatus;

/// Selects node groups. A group must pass every test that is given, so an empty spec selects all.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "tonnage.dev", version = "v1alpha1", kind = "NodeGroupClass", status = "NodeClassStatus")]
#[kube(crates(kube_core = "::kube_core"))]
#[kube(doc = "The NodeClass through which a NodePool selects node groups.")]
#[serde(default, rename_all = "camelCase")]
pub struct NodeGroupClassSpec {
    /// Regular expressions, of which one must match the group's whole name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub names: Vec<String>,
    /// Labels that the group's nodes must have.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub match_labels: BTreeMap<String, String>,
    /// Whether a node drifts once its group would make it differently: from a newer launch template or model.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub replace_outdated: bool,
}
