//! Metrics, checkpoints and admission reviews, each on to a recommendation or a patch.

use jiff::Timestamp;
use tonnage_state::ClusterState;
use tonnage_state::vertical::Gates;
use tonnage_vertical::admission::Request;
use tonnage_vertical::{Recommender, Tuning, Usage};

use super::*;

const NOW: &str = "2026-01-02T00:00:00Z";

fn member() -> Value {
    let owner = "ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: d-x, controller: true}]";
    let metadata =
        format!("uid: u, creationTimestamp: '2026-01-01T00:00:00Z', labels: {{pod-template-hash: x}}, {owner}");
    pod("p", "cpu: 300m, memory: 1.1Gi")
        .set("metadata", &metadata)
        .set("spec.containers.0.resources", "limits: {cpu: '1', memory: 3Gi}")
}

fn advising() -> Value {
    let policy = "minAllowed: {cpu: 1m}, maxAllowed: {memory: 9Gi}, oomBumpUpRatio: '1.5', memoryAggregationIntervalSeconds: 3600, memoryAggregationIntervalCount: 8";
    let boost = "startupBoost: {cpu: {type: Factor, factor: 2, durationSeconds: 9}}";
    autoscaler("d", "Recreate")
        .with(&for_all_containers(policy))
        .with(boost)
        .set("", &recommending("cpu: '2', memory: 2Gi"))
}

fn cluster(autoscaler: &Value) -> Option<ClusterState> {
    manifests::load(&format!("{autoscaler}\n---\n{}", member()))
}

pub fn checkpoints() -> Target {
    let histogram =
        "{referenceTimestamp: '2026-01-01T00:00:00Z', totalWeight: 4.5, bucketWeights: {'3': 10000, '40': 20}}";
    let example = json!({
        "autoscaler": advising(),
        "metrics": yaml(&format!("items: [{{metadata: {{namespace: default, name: p}}, timestamp: '{NOW}', containers: [{{name: main, usage: {{cpu: 123456n, memory: 5000Ki}}}}]}}]")),
        "checkpoint": yaml(&format!("{{metadata: {{annotations: {{tonnage.dev/open-peak: '5000 1767312600 2,90 1767312600 1'}}}}, status: {{version: v3, totalSamplesCount: 9, \
            lastUpdateTime: '{NOW}', firstSampleStart: '2026-01-01T00:00:00Z', lastSampleStart: '{NOW}', cpuHistogram: {histogram}, memoryHistogram: {histogram}}}}}")),
    });
    Target::of_json([example], |input| {
        let (now, mut recommender) = (NOW.parse::<Timestamp>().unwrap(), Recommender::new(Tuning::default()));
        let Some(mut cluster) = cluster(&input["autoscaler"]) else { return false };
        let (autoscaled_pods, checkpoint) =
            (cluster.autoscaled_pods(|_| true), serde_json::from_value(input["checkpoint"].clone()).ok());
        let loaded = autoscaled_pods
            .first()
            .zip(checkpoint)
            .map(|(autoscaled, saved)| recommender.load(&autoscaled.autoscaler, "main".into(), &saved, now));
        let usage = Usage::parse(&input["metrics"].to_string(), now).unwrap_or_default();
        recommender.pass(&autoscaled_pods, &usage, now, |shapes| Some(vec![vec![[100, 1 << 20]]; shapes.len()]));
        for save in &recommender.unsaved() {
            drop(recommender.checkpoint(save, now));
        }
        loaded.is_some_and(|loaded| loaded.is_ok())
    })
}

pub fn admission_reviews() -> Target {
    let review = |resource, object| json!({"request": {"uid": "u", "namespace": "default", "operation": "CREATE", "resource": {"resource": resource}, "object": object}});
    Target::of_json([json!([review("pods", member()), review("verticalpodautoscalers", advising())])], |input| {
        let [pod, autoscaler] = [0, 1].map(|at| Request::parse(input[at].to_string().as_bytes()).ok());
        if let Some(request) = autoscaler {
            request.check(Gates::ALL);
        }
        let sized = pod.zip(cluster(&input[1]["request"]["object"]));
        sized.and_then(|(request, cluster)| Some(request.size(&request.pod()?.ok()?, &cluster))).is_some()
    })
}
