//! Resizing under a ResourceQuota, and what only a live cluster shows of a controller.

use tonnage_state::Key;
use tonnage_vertical::{Attempts, Proposal, propose};

use crate::updating::rules;
use crate::*;

const LIMITED: &str = "resources: {requests: {cpu: 100m}, limits: {memory: 1Gi}}";

fn limited(name: &str) -> Value {
    member(name, "").set("spec.containers.0", LIMITED)
}

/// Deployment d wants four pods with limits of 1Gi and has some, and its target is 4Gi. Its rollouts do not surge.
fn under(hard: &str, pods: usize, more: &[Value]) -> ClusterState {
    let set = workload("ReplicaSet", "d-x", "")
        .set("spec.template.spec.containers.0", LIMITED)
        .set("metadata", &owned_by("Deployment", "d"))
        .set("spec", "replicas: 4");
    let quota = object("v1", "ResourceQuota", "q", "").with(&format!("hard: {{{hard}}}"));
    let parent = deployment("d", 4, "").set("spec", "strategy: {type: Recreate}");
    let objects = [parent, set, quota, autoscaler("d", "Recreate").set("", &recommending("memory: 4Gi"))];
    let pods = (0..pods).map(|at| limited(&format!("p{at}"))).collect_vec();
    cluster(4, &[&objects[..], &pods, more].concat())
}

/// The CPU request and memory limit that the webhook gives each of so many pods, before any has been stored.
fn burst(cluster: &ClusterState, count: usize) -> String {
    let pod: Pod = serde_json::from_value(limited("new")).unwrap();
    let sized = (0..count).map(|_| cluster.size_new_pod(&"default".into(), &pod, false).unwrap().admitted[0]);
    sized.map(|ask| format!("{}/{}", ask.requests[0].unwrap(), ask.limits[1].unwrap())).join(" ")
}

fn first_proposal(cluster: &ClusterState, refused: &Attempts) -> Proposal {
    propose(&cluster.controller_pods().into_values().next().unwrap(), cluster, &rules(), refused, at(1)).remove(0)
}

fn key(name: &str) -> Key {
    Key { namespace: "default".into(), name: name.into() }
}

#[test]
fn a_burst_of_pods_grows_only_as_far_as_all_of_them_can() {
    assert_eq!(burst(&under("limits.memory: 5Gi", 0, &[]), 4), ["100m/1280Mi"; 4].join(" "));
    assert_eq!(burst(&under("limits.memory: 16Gi", 0, &[]), 4), ["100m/4Gi"; 4].join(" "));
    // A fifth, as in a rollout, finds what the others have taken.
    assert!(burst(&under("limits.memory: 17Gi", 0, &[]), 5).ends_with("100m/4Gi 100m/1Gi"));
    let floor = autoscaler("d", "Recreate").with(&for_all_containers("minAllowed: {memory: 4Gi}"));
    assert_eq!(burst(&under("memory: 4Gi", 3, &[floor.set("", &recommending("memory: 4Gi"))]), 1), "100m/1Gi");

    let boosting = autoscaler("d", "Off").with("startupBoost: {cpu: {type: Factor, factor: 10}}");
    assert_eq!(burst(&under("requests.cpu: 1", 0, &[boosting]), 4), ["250m/1Gi"; 4].join(" "));
}

#[test]
fn growth_leaves_room_for_a_rollout_and_for_scaling_out() {
    let with = |more: Value| burst(&under("limits.memory: 10Gi", 0, &[more]), 1);
    assert_eq!(with(deployment("d", 4, "")), "100m/2Gi");
    assert_eq!(with(deployment("d", 4, "").set("spec", "strategy: {rollingUpdate: {maxSurge: 4}}")), "100m/1280Mi");
    let scaled = "scaleTargetRef: {kind: Deployment, name: d}, maxReplicas: 100, metrics: [{external: {}}]";
    assert_eq!(with(object("autoscaling/v2", "HorizontalPodAutoscaler", "h", "").with(scaled)), "100m/1280Mi");
}

#[test]
fn growth_leaves_room_for_pods_that_others_lack_and_for_containers_that_come_later() {
    let other =
        workload("ReplicaSet", "other", "").set("spec.template.spec.containers.0", LIMITED).set("spec", "replicas: 2");
    assert_eq!(burst(&under("limits.memory: 10Gi", 0, &[other]), 1), "100m/2Gi");
    let injected = limited("p0")
        .with("initContainers: [{name: proxy, restartPolicy: Always, resources: {limits: {memory: 1Gi}}}]");
    assert_eq!(burst(&under("limits.memory: 12Gi", 0, &[injected]), 1), "100m/2Gi");
}

#[test]
fn no_pod_is_evicted_that_a_quota_would_send_back_unchanged_or_not_at_all() {
    let obstacle = |hard| first_proposal(&under(hard, 4, &[]), &Attempts::default()).obstacle.unwrap_or_default();
    assert_eq!(obstacle("limits.memory: 32Gi"), "");
    // Its successor would be admitted while it still counts.
    assert!(obstacle("limits.memory: 5Gi").contains("no nearer its target"));
    assert!(obstacle("limits.memory: 32Gi, pods: 3").contains("ResourceQuota q leaves it 0 of 3"));

    let in_place = [autoscaler("d", "InPlaceOrRecreate").set("", &recommending("memory: 4Gi"))];
    let cluster = under("limits.memory: 5Gi", 4, &in_place);
    let resize = first_proposal(&cluster, &Attempts::default());
    assert_eq!((resize.action.evicts(), resize.total[1], resize.quota_share), (false, 1280 << 20, 0.25));
    let sizing = cluster.pod(&key("p0")).unwrap().sizing().unwrap();
    let why = cluster.why_capped(&cluster.autoscalers()[&key("d")], sizing).unwrap();
    assert!(why.contains("ResourceQuota q") && why.ends_with("5Gi of limits.memory"), "{why}");
    let refused = [(resize.uid, resize.total)].into_iter().collect();
    let fallback = first_proposal(&under("pods: 3", 4, &in_place), &refused);
    assert!(fallback.action.evicts() && fallback.obstacle.is_some());
}

#[test]
fn a_controller_that_is_gone_or_waits_for_an_earlier_ordinal_replaces_no_pod() {
    let why =
        |cluster: &ClusterState, name| cluster.why_not_replaced(cluster.pod(&key(name)).unwrap()).unwrap_or_default();
    let orphan = member("orphan", "").set("metadata", &owned_by("ReplicaSet", "gone"));
    let unlisted = member("unlisted", "").set("metadata", &owned_by("StatefulSet", "unknown"));
    let found = cluster(1, &[orphan, unlisted]);
    assert_eq!([why(&found, "orphan"), why(&found, "unlisted")], ["Its ReplicaSet gone does not exist.", ""]);

    let set =
        workload("StatefulSet", "db", "").set("spec", "replicas: 2").set("status", "replicas: 2, readyReplicas: 1");
    let [first, second] = [0, 1].map(|at| {
        let metadata = format!("labels: {{apps.kubernetes.io/pod-index: '{at}'}}, {}", owned_by("StatefulSet", "db"));
        member(&format!("db-{at}"), "").set("metadata", &metadata)
    });
    let mut found = cluster(1, &[set.clone(), first.set("status", "conditions: []"), second]);
    assert!(why(&found, "db-0").is_empty() && why(&found, "db-1").ends_with("waits until db-0 is ready."));
    store(&mut found, &set.set("spec", "podManagementPolicy: Parallel"));
    assert_eq!(why(&found, "db-1"), "");
}

#[test]
fn no_pod_is_replaced_without_its_service_account() {
    let mut found =
        cluster(1, &[member("p", "").with("serviceAccountName: app").set("metadata", &owned_by("Other", "o"))]);
    let why = |cluster: &ClusterState| cluster.why_not_replaced(cluster.pod(&key("p")).unwrap()).unwrap_or_default();
    assert_eq!(why(&found), "");
    found.note_listed("ServiceAccount");
    assert!(why(&found).ends_with("its ServiceAccount app does not exist."));
    store(&mut found, &object("v1", "ServiceAccount", "app", ""));
    assert_eq!(why(&found), "");
}
