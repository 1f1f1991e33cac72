//! The rules of vertical autoscaling, on a cluster state that a test fills and a clock that it sets.

mod quotas;
mod recommending;
mod resizing;
mod switch;
mod updating;
mod whole_pod;

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tonnage_api::crd::VerticalPodAutoscaler;
use tonnage_api::objects::{
    DeploymentOwner, HorizontalPodAutoscaler, LimitRange, Pod, ReplicaSetOwner, ResourceQuota, ServiceAccount,
    StatefulSetOwner,
};
use tonnage_state::vertical::Gates;
use tonnage_state::{ClusterState, Stored};
use tonnage_testbed::manifests::*;
use tonnage_testbed::text;

const START: &str = "2026-01-01T00:00:00Z";

fn at(minutes: i64) -> Timestamp {
    START.parse::<Timestamp>().unwrap() + SignedDuration::from_mins(minutes)
}

fn store(cluster: &mut ClusterState, object: &Value) {
    fn as_kind<K: Stored + DeserializeOwned>(cluster: &mut ClusterState, object: &Value) {
        K::deserialize(object).unwrap().store(cluster).unwrap();
    }
    match text(&object["kind"]) {
        "Pod" => as_kind::<Pod>(cluster, object),
        "Deployment" => as_kind::<DeploymentOwner>(cluster, object),
        "ReplicaSet" => as_kind::<ReplicaSetOwner>(cluster, object),
        "LimitRange" => as_kind::<LimitRange>(cluster, object),
        "Namespace" => as_kind::<tonnage_api::objects::Namespace>(cluster, object),
        "Job" => as_kind::<tonnage_api::objects::JobOwner>(cluster, object),
        "CronJob" => as_kind::<tonnage_api::objects::CronJobOwner>(cluster, object),
        "ResourceQuota" => as_kind::<ResourceQuota>(cluster, object),
        "ServiceAccount" => as_kind::<ServiceAccount>(cluster, object),
        "StatefulSet" => as_kind::<StatefulSetOwner>(cluster, object),
        "HorizontalPodAutoscaler" => as_kind::<HorizontalPodAutoscaler>(cluster, object),
        _ => as_kind::<VerticalPodAutoscaler>(cluster, object),
    }
}

fn owned_by(kind: &str, name: &str) -> String {
    format!("ownerReferences: [{{apiVersion: apps/v1, kind: {kind}, name: {name}, controller: true}}]")
}

/// A ready pod of Deployment d, started at minute 0.
fn member(name: &str, requests: &str) -> Value {
    let status = format!(
        "phase: Running, startTime: '{START}', conditions: [{{type: Ready, status: 'True', lastTransitionTime: '{START}'}}]"
    );
    let metadata = format!("uid: {name}, creationTimestamp: '{START}', {}", owned_by("ReplicaSet", "d-x"));
    pod(name, requests).with("nodeName: a").set("metadata", &metadata).set("status", &status)
}

/// With Deployment d, of so many replicas.
fn cluster(replicas: u32, objects: &[Value]) -> ClusterState {
    let mut cluster = ClusterState::default();
    cluster.follow_sizes(Gates::ALL, None);
    cluster.set_admitting(true);
    let set = workload("ReplicaSet", "d-x", "")
        .set("metadata", &owned_by("Deployment", "d"))
        .set("spec", &format!("replicas: {replicas}"));
    for object in [deployment("d", replicas, ""), set].iter().chain(objects) {
        store(&mut cluster, object);
    }
    cluster
}
