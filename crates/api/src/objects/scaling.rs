//! What vertical autoscaling reads besides pods: their controllers, horizontal autoscalers, and evictions.

use k8s_openapi::api::{apps, autoscaling, batch, core};
use tonnage_model::Name;

use super::{kind, parts};

kind! { pub struct DeploymentOwner as apps::v1::Deployment { spec: OwnerSpec, status: OwnerStatus } }
kind! { pub struct ReplicaSetOwner as apps::v1::ReplicaSet { spec: OwnerSpec, status: OwnerStatus } }
kind! { pub struct StatefulSetOwner as apps::v1::StatefulSet { spec: OwnerSpec, status: OwnerStatus } }
kind! { pub struct DaemonSetOwner as apps::v1::DaemonSet { spec: OwnerSpec, status: OwnerStatus } }
kind! { pub struct ReplicationOwner as core::v1::ReplicationController { spec: OwnerSpec, status: OwnerStatus } }
kind! { pub struct JobOwner as batch::v1::Job { spec: OwnerSpec, status: OwnerStatus } }
kind! { pub struct CronJobOwner as batch::v1::CronJob { spec: OwnerSpec, status: OwnerStatus } }
kind! { pub struct HorizontalPodAutoscaler as autoscaling::v2::HorizontalPodAutoscaler { spec: HorizontalSpec } }
kind! { pub struct Event as core::v1::Event { involved_object: Involved } }

parts! {
    pub struct OwnerSpec { replicas: Option<i64> }
    pub struct OwnerStatus { desired_number_scheduled: Option<i64> }
    pub struct HorizontalSpec { scale_target_ref: ScaleTarget, metrics: Vec<Metric> }
    pub struct ScaleTarget { api_version: Name, kind: Name, name: Name }
    pub struct Metric { resource: Option<ResourceMetric>, container_resource: Option<ResourceMetric> }
    pub struct ResourceMetric { name: Name, container: Name }
    pub struct Involved { kind: Name, name: Name, uid: Name }
}
