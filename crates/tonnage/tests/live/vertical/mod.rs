//! Vertical autoscaling, with a stand-in for the metrics API.

mod admission;
mod recommender;
mod switch;
mod updater;
mod upstream;

use tonnage_testbed::{MetricsApi, NO_NODES};

use crate::*;

const BRISK: [&str; 6] = [
    "--port=0",
    "--register-by-url",
    "--recommender-interval=1s",
    "--updater-interval=1s",
    "--admission-controller-status-interval=500ms",
    "--admission-controller-status-timeout=4s",
];
/// A few seconds of samples narrow the bounds as a day's would.
const CONFIDENT: [&str; 2] = ["--confidence-interval-cpu=1s", "--confidence-interval-memory=1s"];
const UPDATES: &str = "tonnage_vpa_pod_updates_total";
const PASSES: &str = "tonnage_vpa_pass_seconds_count";
const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/vpa-admission-controller";

#[track_caller]
pub fn start_parts(plane: &ControlPlane, flags: &[&str]) -> Autoscaler {
    start(plane, &[&BRISK[..], flags].concat())
}

/// Waits until the API server sends its reviews to a webhook that answers.
pub fn await_webhook(plane: &ControlPlane) {
    let faulty = autoscaler("probe", "Off").with("updatePolicy: {minReplicas: 0}");
    let path = "/apis/autoscaling.k8s.io/v1/namespaces/default/verticalpodautoscalers?dryRun=All";
    plane.wait_until("the webhook", || {
        plane.call("POST", path, Some(&faulty)).is_err_and(|error| error.contains("minReplicas"))
    });
}

pub fn recommend(plane: &ControlPlane, autoscaler: &str, target: &str) {
    plane.patch(&format!("VerticalPodAutoscaler/{autoscaler}/status"), &recommending(target));
}

fn recommendations(plane: &ControlPlane, autoscaler: &str) -> Vec<Value> {
    let object = plane.get(&format!("VerticalPodAutoscaler/{autoscaler}")).unwrap();
    items(&object["status"]["recommendation"]["containerRecommendations"]).into()
}

#[track_caller]
fn await_target(plane: &ControlPlane, autoscaler: &str, target: &str) {
    let wanted = yaml(&format!("{{{target}}}"));
    plane.wait_until(&format!("the target {target}"), || {
        recommendations(plane, autoscaler).iter().map(|container| &container["target"]).eq([&wanted])
    });
}

fn cpu(pod: &Value) -> &str {
    text(&pod["spec"]["containers"][0]["resources"]["requests"]["cpu"])
}

#[track_caller]
fn await_cpus(plane: &ControlPlane, app: &str, cpus: &str) -> Vec<Value> {
    plane.wait_for(&format!("{app} to run with {cpus}"), || {
        let pods = plane.list(&format!("Pod?labelSelector=app={app}"));
        let runs = |pod: &Value| pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null();
        (pods.iter().all(runs) && pods.iter().map(cpu).sorted().join(" ") == cpus).then_some(pods)
    })
}

/// Lets a part look at the cluster a few more times.
pub fn await_passes(plane: &ControlPlane, tonnage: &Autoscaler, part: &str) {
    let passes = || tonnage.metric(PASSES, &[part]).unwrap_or(0.0);
    let before = passes();
    plane.wait_until("more passes", || passes() >= before + 3.0);
}
