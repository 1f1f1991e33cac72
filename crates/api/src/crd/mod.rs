//! The peers' custom resources, and Tonnage's own class. The definitions that Tonnage installs are generated from these types.

mod capacity_buffer;
mod condition;
mod node_claim;
mod node_class;
mod node_group_class;
mod node_overlay;
mod node_pool;
mod provisioning_request;
pub mod vertical;

pub use capacity_buffer::{ACTIVE_CAPACITY, CapacityBuffer, CapacityBufferStatus, ScalableRef};
pub use condition::{Condition, Conditions};
use kube_core::CustomResourceExt;
pub use node_claim::{NodeClaim, NodeClaimSpec, NodeClaimStatus, NodeClassRef, NodeRequirement, ResourceRequests};
pub use node_class::{KWOKNodeClass, NodeClassSpec};
pub use node_group_class::{NodeGroupClass, NodeGroupClassSpec};
pub use node_overlay::{NodeOverlay, NodeOverlayStatus};
pub use node_pool::{Budget, NodePool, NodePoolSpec, NodePoolStatus};
pub use provisioning_request::{ProvisioningRequest, ProvisioningRequestStatus, REQUEST_VERSIONS};
use serde_json::{Value, json};
pub use vertical::{VerticalPodAutoscaler, VerticalPodAutoscalerCheckpoint};

pub(crate) const QUALIFIED_NAME: &str =
    r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*(\/))?([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]$";
const LABEL_VALUE: &str = "^(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])?$";
const DURATION: &str = "^([0-9]+(s|m|h))+$";
const DURATION_OR_NEVER: &str = "^(([0-9]+(s|m|h))+|Never)$";

fn rules<const N: usize>(rules: [(&str, &str); N]) -> Value {
    rules.iter().map(|(rule, message)| json!({"rule": rule, "message": message})).collect()
}

/// The CustomResourceDefinitions, as JSON.
pub fn definitions() -> Vec<Value> {
    let all = [
        NodePool::crd(),
        NodeClaim::crd(),
        KWOKNodeClass::crd(),
        NodeOverlay::crd(),
        CapacityBuffer::crd(),
        NodeGroupClass::crd(),
        ProvisioningRequest::crd(),
        VerticalPodAutoscaler::crd(),
        VerticalPodAutoscalerCheckpoint::crd(),
    ];
    let mut all = all.map(|crd| json!(crd));
    all.iter_mut().for_each(forbid_nulls);
    node_pool::tighten(spec_of(&mut all[0]));
    spec_of(&mut all[1])["x-kubernetes-validations"] = rules([("self == oldSelf", "a claim's spec cannot change")]);
    [2, 5].into_iter().for_each(|class| node_class::ready_by_default(root_of(&mut all[class])));
    node_overlay::tighten(spec_of(&mut all[3]));
    capacity_buffer::tighten(spec_of(&mut all[4]));
    [0, 2, 3, 4, 5, 6].into_iter().for_each(|kind| condition::require_reasons(root_of(&mut all[kind])));
    provisioning_request::tighten(&mut all[6]);
    let [.., autoscaler, checkpoint] = &mut all;
    vertical::tighten(autoscaler, checkpoint);
    all.into()
}

/// The same, as one YAML stream.
pub fn definitions_yaml() -> Result<String, String> {
    let documents = definitions().into_iter().map(|crd| serde_saphyr::to_string(&crd).map_err(|e| e.to_string()));
    Ok(documents.collect::<Result<Vec<_>, _>>()?.join("---\n"))
}

fn root_of(crd: &mut Value) -> &mut Value {
    &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
}

fn spec_of(crd: &mut Value) -> &mut Value {
    &mut root_of(crd)["properties"]["spec"]
}

/// With this, the API server drops a null and applies the field's default, as it does under Karpenter's schema.
fn forbid_nulls(schema: &mut Value) {
    match schema {
        Value::Object(fields) => {
            fields.remove("nullable");
            fields.values_mut().for_each(forbid_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(forbid_nulls),
        _ => {}
    }
}
