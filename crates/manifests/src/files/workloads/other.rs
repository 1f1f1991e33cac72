//! Kinds that are not known, and may yet run pods.

use serde::Deserialize;
use serde_json::Value;
use tonnage_api::objects::PodTemplate;

use super::desired::{Custom, Desired, PodSet};

/// Their objects describe pods, but run none.
const IDLE_GROUPS: [&str; 4] = ["apiextensions.k8s.io", "metrics.k8s.io", "kyverno.io", "gatekeeper.sh"];
/// The same holds for the first. The others fill most of a dump, and are not worth searching.
const IDLE_KINDS: [&str; 6] = ["ControllerRevision", "ConfigMap", "Endpoints", "EndpointSlice", "Event", "Secret"];

pub fn may_run_pods(group: &str, kind: &str) -> bool {
    !IDLE_KINDS.contains(&kind) && !IDLE_GROUPS.iter().any(|domain| group.ends_with(domain))
}

fn replicated(spec: &Value) -> Option<(PodSet, i64)> {
    let template = PodTemplate::deserialize(&spec["template"]).ok()?;
    Some((PodSet::of(template, 1).ok()?, spec["replicas"].as_i64().filter(|replicas| *replicas >= 0)?))
}

/// For a kind that is written like a Deployment.
pub fn desired(object: &Custom<Value>) -> Option<Desired> {
    let (set, replicas) = replicated(&object.spec)?;
    let note = Some("is of an unknown kind, and is taken to run spec.replicas pods of its spec.template");
    Some(Desired { sets: vec![set], replicas: Some(replicas), note, ..Desired::default() })
}

/// Whether it has containers, or the resources of one, at any depth.
pub fn holds_pods(value: &Value) -> bool {
    let is_about_pods = |key: &str, field: &Value| match key {
        "containers" => field[0].is_object(),
        "sparkConf" => field.is_object(),
        "container" | "script" => field["image"].is_string(),
        "cpu" => field.get("cores").is_some(),
        "requests" | "limits" | "resource" => field.get("cpu").or(field.get("memory")).is_some(),
        _ => false,
    };
    match value {
        Value::Object(fields) => {
            fields.iter().any(|(key, field)| key != "status" && (is_about_pods(key, field) || holds_pods(field)))
        }
        Value::Array(items) => items.iter().any(holds_pods),
        _ => false,
    }
}
