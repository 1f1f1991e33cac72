use k8s_openapi::api::{apps, core};
use kube_core::ObjectMeta;
use tonnage_model::Name;

use super::common::slim_metadata;
use super::{Amount, ClaimTemplate, PodSpec, Status, kind, parts};

kind! { pub struct DaemonSet as apps::v1::DaemonSet { spec: DaemonSetSpec } }

kind! { pub struct PodTemplateObject as core::v1::PodTemplate { template: PodTemplate } }

parts! {
    pub struct DaemonSetSpec { template: PodTemplate }
    pub struct PodTemplate { #[serde(deserialize_with = "slim_metadata")] metadata: ObjectMeta, spec: PodSpec }

    // Any of the built-in kinds that run a number of pods.
    pub struct Workload {
        #[serde(deserialize_with = "slim_metadata")] metadata: ObjectMeta,
        spec: WorkloadSpec,
        status: WorkloadStatus,
    }
    pub struct WorkloadSpec {
        replicas: Option<i64>,
        template: Option<PodTemplate>,
        volume_claim_templates: Vec<ClaimTemplate>,
        ordinals: Ordinals,
        parallelism: Option<i64>,
        completions: Option<i64>,
        completion_mode: Name,
        active_deadline_seconds: Option<i64>,
        backoff_limit: Option<i64>,
        backoff_limit_per_index: Option<i64>,
        pod_failure_policy: PodFailurePolicy,
        pod_management_policy: Name,
        update_strategy: UpdateStrategy,
        strategy: UpdateStrategy,
        suspend: bool,
        schedule: Name,
        job_template: Option<Box<Workload>>,
    }
    pub struct Ordinals { start: i32 }
    pub struct UpdateStrategy { r#type: Name, rolling_update: RollingUpdate }
    pub struct RollingUpdate { partition: i64, max_surge: Amount }
    pub struct PodFailurePolicy { rules: Vec<PodFailureRule> }
    pub struct PodFailureRule { action: Name, on_pod_conditions: Vec<Status>, on_exit_codes: Option<ExitCodes> }
    pub struct ExitCodes { operator: Name, values: Vec<i32> }
    pub struct WorkloadStatus {
        succeeded: i32,
        failed: i64,
        active: Option<i64>,
        replicas: Option<i64>,
        ready_replicas: i64,
        current_revision: Name,
        update_revision: Name,
        desired_number_scheduled: Option<i64>,
        current_number_scheduled: Option<i64>,
        conditions: Vec<Status>,
    }
}
