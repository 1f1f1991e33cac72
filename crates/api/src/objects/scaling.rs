//! What vertical autoscaling reads besides pods: their controllers, horizontal autoscalers, and evictions.

use k8s_openapi::api::{apps, autoscaling, batch, core};
use tonnage_model::Name;

use super::{Amount, WorkloadSpec, WorkloadStatus, kind, parts};

kind! { pub struct DeploymentOwner as apps::v1::Deployment { spec: WorkloadSpec, status: WorkloadStatus } }
kind! { pub struct ReplicaSetOwner as apps::v1::ReplicaSet { spec: WorkloadSpec, status: WorkloadStatus } }
kind! { pub struct StatefulSetOwner as apps::v1::StatefulSet { spec: WorkloadSpec, status: WorkloadStatus } }
kind! { pub struct DaemonSetOwner as apps::v1::DaemonSet { spec: WorkloadSpec, status: WorkloadStatus } }
kind! { pub struct ReplicationOwner as core::v1::ReplicationController { spec: WorkloadSpec, status: WorkloadStatus } }
kind! { pub struct JobOwner as batch::v1::Job { spec: WorkloadSpec, status: WorkloadStatus } }
kind! { pub struct CronJobOwner as batch::v1::CronJob { spec: WorkloadSpec, status: WorkloadStatus } }
kind! { pub struct HorizontalPodAutoscaler as autoscaling::v2::HorizontalPodAutoscaler { spec: HorizontalSpec } }
kind! { pub struct Event as core::v1::Event { involved_object: Involved } }

parts! {
    pub struct HorizontalSpec { scale_target_ref: ScaleTarget, max_replicas: i64, metrics: Option<Vec<Metric>> }
    pub struct ScaleTarget { api_version: Name, kind: Name, name: Name }
    pub struct Metric { resource: Option<ResourceMetric>, container_resource: Option<ResourceMetric> }
    pub struct ResourceMetric { name: Name, container: Name, target: MetricTarget, target_average_value: Option<Amount> }
    pub struct MetricTarget { average_value: Option<Amount>, average_utilization: Option<i64> }
    pub struct ScaledObjectSpec { scale_target_ref: ScaleTarget, max_replica_count: Option<i64>, triggers: Vec<Trigger> }
    pub struct Trigger { r#type: Name, metric_type: Name, metadata: TriggerMetadata }
    pub struct TriggerMetadata { r#type: Name, container_name: Name }
    pub struct Involved { kind: Name, name: Name, uid: Name }
}
