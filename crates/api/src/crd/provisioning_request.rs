use std::collections::BTreeMap;

use kube_derive::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Conditions, rules};

/// Newest first. They have the same fields.
pub const REQUEST_VERSIONS: [&str; 2] = ["v1", "v1beta1"];
const SUBDOMAIN: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";

/// The pods to find room for, and how to find it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "autoscaling.x-k8s.io", version = "v1", kind = "ProvisioningRequest", namespaced)]
#[kube(crates(kube_core = "::kube_core"))]
#[kube(shortname = "provreq", shortname = "provreqs", status = "ProvisioningRequestStatus")]
#[kube(doc = "Room for a set of pods, for all of them or for none.")]
#[kube(
    printcolumn = r#"{"name": "Provisioned", "type": "string", "jsonPath": ".status.conditions[?(@.type=='Provisioned')].status"}"#
)]
#[kube(
    printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".status.conditions[?(@.type=='Provisioned')].reason"}"#
)]
#[kube(
    printcolumn = r#"{"name": "Failure", "type": "string", "jsonPath": ".status.conditions[?(@.type=='Failed')].reason"}"#
)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[serde(rename_all = "camelCase")]
pub struct ProvisioningRequestSpec {
    #[schemars(length(min = 1, max = 32))]
    pub pod_sets: Vec<PodSet>,
    /// check-capacity.autoscaling.x-k8s.io or best-effort-atomic-scale-up.autoscaling.x-k8s.io. Any other is left alone.
    #[schemars(length(max = 253), regex(pattern = SUBDOMAIN))]
    pub provisioning_class_name: String,
    /// noRetry and processorInstance for a check, and ValidUntilSeconds for a scale-up.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub parameters: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodSet {
    /// A PodTemplate in the same namespace.
    pub pod_template_ref: PodTemplateRef,
    #[schemars(with = "i32", range(min = 1))]
    pub count: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PodTemplateRef {
    #[schemars(length(max = 253), regex(pattern = SUBDOMAIN))]
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProvisioningRequestStatus {
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    /// Tonnage notes here where the room is kept.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub provisioning_class_details: BTreeMap<String, String>,
}

pub(super) fn tighten(crd: &mut Value) {
    let root = &mut super::root_of(crd)["properties"];
    for (map, most, longest) in
        [("/spec/properties/parameters", 100, 255), ("/status/properties/provisioningClassDetails", 64, 32_768)]
    {
        if let Some(map) = root.pointer_mut(map) {
            (map["maxProperties"], map["additionalProperties"]["maxLength"]) = (most.into(), longest.into());
        }
    }
    for field in ["podSets", "provisioningClassName", "parameters"] {
        root["spec"]["properties"][field]["x-kubernetes-validations"] =
            rules([("self == oldSelf", "it cannot change")]);
    }
    let newer = crd["spec"]["versions"][0].take();
    let mut older = newer.clone();
    (older["name"], older["storage"], older["deprecated"]) = (REQUEST_VERSIONS[1].into(), false.into(), true.into());
    crd["spec"]["versions"] = json!([newer, older]);
}
