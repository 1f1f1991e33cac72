use k8s_openapi::api::{apps, core};
use kube::api::ObjectMeta;

use super::common::slim_metadata;
use super::{ClaimTemplate, PodSpec, Status, kind, parts};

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
        suspend: bool,
        job_template: Option<Box<Workload>>,
    }
    pub struct Ordinals { start: i32 }
    pub struct WorkloadStatus { succeeded: i32, conditions: Vec<Status> }
}
