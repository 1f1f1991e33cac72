use kube_derive::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Conditions, DURATION};

/// Settings for simulated machines.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "karpenter.kwok.sh", version = "v1alpha1", kind = "KWOKNodeClass")]
#[kube(crates(kube_core = "::kube_core"))]
#[kube(category = "karpenter", shortname = "kwoknc", shortname = "kwokncs", status = "NodeClassStatus")]
#[kube(doc = "The NodeClass of the simulated provider.")]
#[serde(rename_all = "camelCase")]
pub struct NodeClassSpec {
    /// How long a machine takes to appear as a Node.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("pattern" = DURATION))]
    pub node_registration_delay: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct NodeClassStatus {
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}

/// No controller writes a class's status, so a default makes it Ready.
pub(super) fn ready_by_default(root: &mut Value) {
    if let Some(root) = root.as_object_mut() {
        root.remove("required");
    }
    let ready = json!({"type": "Ready", "status": "True", "reason": "Ready", "message": "",
        "lastTransitionTime": "2024-01-01T01:01:01Z"});
    root["properties"]["status"]["default"] = json!({"conditions": [ready]});
}
