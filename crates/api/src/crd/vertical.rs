use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube_derive::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tonnage_model::Name;

use super::rules;
use crate::objects::{Amount, Amounts};

/// Declares structs whose absent fields are left out on the wire.
macro_rules! sparse {
    ($($(#[$about:meta])* pub struct $name:ident {
        $($(#[$needed_about:meta])* $needed:ident: $needed_kind:ty,)*
        $(? { $($(#[$attribute:meta])* $field:ident: $kind:ty,)* })?
    })*) => {$(
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
        $(#[$about])*
        #[serde(rename_all = "camelCase")]
        pub struct $name {
            $($(#[$needed_about])* pub $needed: $needed_kind,)*
            $($($(#[$attribute])* #[serde(skip_serializing_if = "Option::is_none")] pub $field: Option<$kind>,)*)?
        }
    )*};
}

type Schema = Option<BTreeMap<String, Amount>>;

sparse! {
    /// The workload to size, and how.
    #[derive(CustomResource)]
    #[kube(group = "autoscaling.k8s.io", version = "v1", kind = "VerticalPodAutoscaler", namespaced)]
    #[kube(crates(kube_core = "::kube_core"))]
    #[kube(shortname = "vpa", status = "VerticalStatus", doc = "Sizes a workload's pods by what they use.")]
    #[kube(printcolumn = r#"{"name": "Mode", "type": "string", "jsonPath": ".spec.updatePolicy.updateMode"}"#)]
    #[kube(printcolumn = r#"{"name": "CPU", "type": "string", "jsonPath": ".status.recommendation.containerRecommendations[0].target.cpu"}"#)]
    #[kube(printcolumn = r#"{"name": "Mem", "type": "string", "jsonPath": ".status.recommendation.containerRecommendations[0].target.memory"}"#)]
    #[kube(printcolumn = r#"{"name": "Provided", "type": "string", "jsonPath": ".status.conditions[?(@.type=='RecommendationProvided')].status"}"#)]
    #[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
    pub struct VerticalSpec {
        ? {
            /// The topmost controller of the pods.
            target_ref: TargetRef,
            /// At most one. None means the one named default.
            recommenders: Vec<RecommenderName>,
            update_policy: UpdatePolicy,
            resource_policy: ResourcePolicy,
            startup_boost: StartupBoost,
        }
    }
    pub struct TargetRef { kind: String, name: String, ? { api_version: String, } }
    pub struct RecommenderName { name: String, }
    pub struct UpdatePolicy {
        ? {
            #[schemars(extend("enum" = ["Off", "Initial", "Recreate", "InPlaceOrRecreate", "InPlace", "Auto"]))]
            update_mode: String,
            /// With fewer live pods than this, none is disturbed.
            min_replicas: i32,
            /// A pod is evicted only if it meets all of these.
            eviction_requirements: Vec<EvictionRequirement>,
            #[serde(rename = "evictAfterOOMSeconds")]
            #[schemars(range(min = 1))]
            evict_after_oom_seconds: i32,
        }
    }
    pub struct EvictionRequirement {
        resources: Vec<String>,
        #[schemars(extend("enum" = ["TargetHigherThanRequests", "TargetLowerThanRequests"]))]
        change_requirement: String,
    }
    pub struct ResourcePolicy { ? { container_policies: Vec<ContainerPolicy>, } }
    pub struct ContainerPolicy {
        ? {
            /// A name, or * for the containers that no other policy names.
            container_name: String,
            #[schemars(extend("enum" = ["Auto", "Off"]))]
            mode: String,
            #[schemars(with = "Schema")]
            min_allowed: Amounts,
            #[schemars(with = "Schema")]
            max_allowed: Amounts,
            controlled_resources: Vec<String>,
            #[schemars(extend("enum" = ["RequestsAndLimits", "RequestsOnly"]))]
            controlled_values: String,
            oom_bump_up_ratio: Amount,
            oom_min_bump_up: Amount,
            #[schemars(range(min = 1))]
            memory_aggregation_interval_seconds: i32,
            #[schemars(range(min = 1))]
            memory_aggregation_interval_count: i64,
            startup_boost: StartupBoost,
        }
    }
    pub struct StartupBoost { ? { cpu: CpuBoost, } }
    pub struct CpuBoost {
        #[schemars(extend("enum" = ["Factor", "Quantity"]))]
        r#type: String,
        ? {
            factor: i32,
            quantity: Amount,
            /// How long it lasts once the pod is Ready.
            duration_seconds: i32,
        }
    }

    pub struct VerticalStatus {
        ? {
            #[schemars(range(min = 0))]
            observed_generation: i64,
            conditions: Vec<VerticalCondition>,
            recommendation: PodRecommendation,
        }
    }
    pub struct VerticalCondition {
        r#type: String,
        status: String,
        ? {
            reason: String,
            message: String,
            #[schemars(with = "Option<String>", extend("format" = "date-time"))]
            last_transition_time: Time,
            #[schemars(range(min = 0))]
            observed_generation: i64,
        }
    }
    pub struct PodRecommendation { ? { container_recommendations: Vec<ContainerRecommendation>, } }
    pub struct ContainerRecommendation {
        #[schemars(with = "BTreeMap<String, Amount>")]
        target: Amounts,
        ? {
            #[schemars(with = "Option<String>")]
            container_name: Name,
            #[schemars(with = "Schema")]
            lower_bound: Amounts,
            #[schemars(with = "Schema")]
            upper_bound: Amounts,
            /// The target before any limit on it.
            #[schemars(with = "Schema")]
            uncapped_target: Amounts,
        }
    }

    /// Whose history this is.
    #[derive(CustomResource)]
    #[kube(group = "autoscaling.k8s.io", version = "v1", kind = "VerticalPodAutoscalerCheckpoint", namespaced)]
    #[kube(crates(kube_core = "::kube_core"))]
    #[kube(shortname = "vpacheckpoint", status = "CheckpointStatus", doc = "One container's history of usage.")]
    pub struct CheckpointSpec { ? { vpa_object_name: String, container_name: String, } }
    pub struct CheckpointStatus {
        ? {
            version: String,
            #[schemars(with = "Option<String>", extend("format" = "date-time"))]
            last_update_time: Time,
            #[schemars(with = "Option<String>", extend("format" = "date-time"))]
            first_sample_start: Time,
            #[schemars(with = "Option<String>", extend("format" = "date-time"))]
            last_sample_start: Time,
            total_samples_count: i64,
            cpu_histogram: SavedHistogram,
            memory_histogram: SavedHistogram,
        }
    }
    pub struct SavedHistogram {
        ? {
            #[schemars(with = "Option<String>", extend("format" = "date-time"))]
            reference_timestamp: Time,
            total_weight: f64,
            /// By index of bucket.
            bucket_weights: BTreeMap<String, u32>,
        }
    }
}

pub(super) fn tighten(autoscaler: &mut Value, checkpoint: &mut Value) {
    // The API server takes a CRD under k8s.io only with this. It names the review of the API that both implement.
    for crd in [&mut *autoscaler, &mut *checkpoint] {
        let review = "https://github.com/kubernetes/kubernetes/pull/63797";
        crd["metadata"]["annotations"] = json!({"api-approved.kubernetes.io": review});
    }
    let spec = super::spec_of(autoscaler);
    spec["required"] = json!(["targetRef"]);
    for boosted in ["", "/properties/resourcePolicy/properties/containerPolicies/items"] {
        if let Some(boost) = spec.pointer_mut(&format!("{boosted}/properties/startupBoost/properties/cpu")) {
            boost["x-kubernetes-validations"] = rules([
                ("(self.type == 'Factor') == has(self.factor)", "a factor goes with the type Factor, and only with it"),
                (
                    "(self.type == 'Quantity') == has(self.quantity)",
                    "a quantity goes with the type Quantity, and only with it",
                ),
            ]);
        }
    }
    // A checkpoint is written whole.
    if let Some(version) = checkpoint["spec"]["versions"][0].as_object_mut() {
        version.remove("subresources");
    }
    let root = super::root_of(checkpoint);
    if let Some(root) = root.as_object_mut() {
        root.remove("required");
    }
    for histogram in ["cpuHistogram", "memoryHistogram"] {
        root["properties"]["status"]["properties"][histogram]["properties"]["bucketWeights"] =
            json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    }
}

impl VerticalSpec {
    pub fn policies(&self) -> &[ContainerPolicy] {
        self.resource_policy.as_ref().and_then(|policy| policy.container_policies.as_deref()).unwrap_or_default()
    }
}
