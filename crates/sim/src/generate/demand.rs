//! Random workloads, and the objects that go with them.

use fastrand::Rng;
use serde_json::{Value, json};
use tonnage_api::{marks, requests};
use tonnage_model::keys;

use super::random::{one_in, pick};

fn size(rng: &mut Rng) -> Value {
    json!({"cpu": pick(rng, &["100m", "250m", "500m", "1", "1500m", "3"]), "memory": pick(rng, &["256Mi", "1Gi", "2Gi", "5Gi"])})
}

fn plain_template(name: &str, requests: Value) -> Value {
    json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "main", "resources": {"requests": requests}}]}})
}

fn template(rng: &mut Rng, name: &str) -> Value {
    let (mut template, selector) = (plain_template(name, size(rng)), json!({"matchLabels": {"app": name}}));
    let spec = &mut template["spec"];
    if one_in(rng, 4) {
        let spread = json!({"maxSkew": 1, "topologyKey": keys::ZONE, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector});
        spec["topologySpreadConstraints"] = json!([spread]);
    }
    if one_in(rng, 5) {
        let apart = json!([{"topologyKey": keys::HOSTNAME, "labelSelector": selector}]);
        spec["affinity"] = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}});
    }
    if one_in(rng, 3) {
        spec["containers"][0]["lifecycle"] = json!({"preStop": {"sleep": {"seconds": rng.u32(1..25)}}});
    }
    if one_in(rng, 8) {
        template["metadata"]["annotations"] = json!({marks::DO_NOT_DISRUPT: pick(rng, &["true", "10m"])});
    }
    template
}

fn workload(kind: &str, name: &str, template: Value) -> Value {
    json!({
        "apiVersion": if kind == "Job" { "batch/v1" } else { "apps/v1" },
        "kind": kind,
        "metadata": {"name": name},
        "spec": {"selector": {"matchLabels": {"app": name}}, "template": template},
    })
}

pub fn daemon_set(name: &str) -> Value {
    let mut template = plain_template(name, json!({"cpu": "50m", "memory": "64Mi"}));
    template["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
    workload("DaemonSet", name, template)
}

pub fn deployment(rng: &mut Rng, name: &str) -> Value {
    let mut deployment = workload("Deployment", name, template(rng, name));
    if one_in(rng, 6) {
        deployment["spec"]["strategy"] = json!({"type": "Recreate"});
    }
    deployment
}

pub fn stateful_set(rng: &mut Rng, name: &str) -> Value {
    let mut set = workload("StatefulSet", name, template(rng, name));
    set["spec"]["podManagementPolicy"] = pick(rng, &["OrderedReady", "Parallel"]).into();
    set
}

pub fn job(rng: &mut Rng, name: &str) -> Value {
    let mut job = workload("Job", name, template(rng, name));
    job["spec"]["template"]["spec"]["restartPolicy"] = "Never".into();
    job
}

pub fn pod_budget(rng: &mut Rng, name: &str) -> Value {
    let (field, count) = pick(
        rng,
        &[("maxUnavailable", "1"), ("maxUnavailable", "25%"), ("minAvailable", "1"), ("minAvailable", "50%")],
    );
    let count = count.parse::<u32>().map_or(json!(count), Value::from);
    json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": name},
        "spec": {"selector": {"matchLabels": {"app": name}}, field: count},
    })
}

/// Room for more pods of the Deployment of this name.
pub fn buffer(rng: &mut Rng, name: &str) -> Value {
    json!({
        "apiVersion": "autoscaling.x-k8s.io/v1beta1",
        "kind": "CapacityBuffer",
        "metadata": {"name": name},
        "spec": {"scalableRef": {"apiGroup": "apps", "kind": "Deployment", "name": name}, "replicas": rng.u32(1..4)},
    })
}

pub fn vertical_autoscaler(rng: &mut Rng, kind: &str, name: &str) -> Value {
    json!({
        "apiVersion": "autoscaling.k8s.io/v1",
        "kind": "VerticalPodAutoscaler",
        "metadata": {"name": name},
        "spec": {
            "targetRef": {"apiVersion": "apps/v1", "kind": kind, "name": name},
            "updatePolicy": {"updateMode": pick(rng, &["Recreate", "InPlaceOrRecreate"])},
        },
    })
}

/// A patch of an autoscaler, as a recommender would write it.
pub fn recommendation(rng: &mut Rng) -> Value {
    let target = size(rng);
    let container = json!({"containerName": "main", "target": target, "lowerBound": target, "upperBound": target});
    json!({"status": {"recommendation": {"containerRecommendations": [container]}}})
}

/// A PodTemplate for the request of this name, and a Deployment whose pods consume it.
pub fn consumers(rng: &mut Rng, name: &str) -> [Value; 2] {
    let mut template = plain_template(name, size(rng));
    let object = json!({"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": name}, "template": template});
    template["metadata"]["annotations"] = json!({marks::CONSUMES[0]: name});
    [object, workload("Deployment", name, template)]
}

pub fn request(rng: &mut Rng, name: &str, count: u32) -> Value {
    json!({
        "apiVersion": "autoscaling.x-k8s.io/v1",
        "kind": "ProvisioningRequest",
        "metadata": {"namespace": "default", "name": name},
        "spec": {
            "provisioningClassName": if one_in(rng, 4) { requests::CHECK_CAPACITY } else { requests::ATOMIC_SCALE_UP },
            "podSets": [{"podTemplateRef": {"name": name}, "count": count}],
        },
    })
}
