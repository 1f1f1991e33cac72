//! Recommendations, conditions and checkpoints.

use super::*;

const RECOMMENDER: [&str; 2] = ["--vpa=recommender", "--leader-elect=false"];
const MODEST: &str = "cpu: 1168m, memory: '1238659775'";

#[test]
fn history_outlives_a_restart_and_neither_silence_nor_a_corrupt_checkpoint_lowers_it() {
    let workloads = ["d", "broken"].map(|name| [deployment(name, 1, "cpu: 100m"), autoscaler(name, "Off")]);
    let orphan = object("autoscaling.k8s.io/v1", "VerticalPodAutoscalerCheckpoint", "gone-main", "")
        .with("vpaObjectName: gone, containerName: main");
    let plane = cluster(&[&[fixed_pool("p", "large"), orphan], workloads.as_flattened()].concat());
    let metrics = MetricsApi::start(&plane);
    let first = start_parts(&plane, &RECOMMENDER);
    plane.condition("VerticalPodAutoscaler/d", ["RecommendationProvided", "False", "NoMetrics"]);
    ["d", "broken"].iter().for_each(|app| metrics.set(app, "cpu: 1, memory: 1Gi"));
    ["d", "broken"].iter().for_each(|workload| await_target(&plane, workload, MODEST));
    plane.wait_until("ten samples to be saved", || {
        plane
            .get("VerticalPodAutoscalerCheckpoint/d-main")
            .is_some_and(|saved| saved["status"]["totalSamplesCount"].as_u64() >= Some(10))
    });
    drop(first);

    plane.patch("VerticalPodAutoscalerCheckpoint/broken-main", "status: {cpuHistogram: {bucketWeights: {'999': 1}}}");
    metrics.set("broken", "cpu: -1, memory: 0");
    metrics.set("d", "");
    plane.patch("VerticalPodAutoscaler/d/status", "status: {recommendation: null}");
    let second = start_parts(&plane, &[&RECOMMENDER[..], &["--checkpoints-gc-interval=1s"]].concat());
    assert!(plane.event("CorruptCheckpoint", "broken").contains("status.cpuHistogram.bucketWeights"));
    await_target(&plane, "d", MODEST);
    await_gone(&plane, "VerticalPodAutoscalerCheckpoint/gone-main");
    await_passes(&plane, &second, "recommender");
    let writes = || second.metric("tonnage_vpa_writes_total", &[]);
    let before = writes();
    await_passes(&plane, &second, "recommender");
    assert_eq!(writes(), before);
    await_target(&plane, "broken", MODEST);
}

#[test]
fn a_total_is_capped_at_the_largest_node_and_trouble_shows_in_conditions() {
    let horizontal = object("autoscaling/v2", "HorizontalPodAutoscaler", "h", "")
        .with("scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: d}, maxReplicas: 1");
    let up_to_medium = pool("p").with("requirements: [{key: cores, operator: Lt, values: ['5']}]");
    let plane = cluster(&[
        up_to_medium,
        daemon_set("agent", "cpu: 500m"),
        deployment("d", 1, "cpu: 100m"),
        horizontal,
        autoscaler("d", "Initial"),
        autoscaler("absent", "Off"),
    ]);
    MetricsApi::start(&plane).set("d", "cpu: 6, memory: 1Gi");
    let _tonnage = start_parts(&plane, &RECOMMENDER);
    await_target(&plane, "d", "cpu: 3500m, memory: '1238659775'");
    let why = plane.condition("VerticalPodAutoscaler/d", ["CappedByNodeSize", "True", "CappedByNodeSize"]);
    assert_eq!(
        why,
        "Its pod would ask for 7.117 cpu, but the largest node that it could get leaves 3.5 cpu beside DaemonSets"
    );
    assert_eq!(recommendations(&plane, "d")[0]["uncappedTarget"]["cpu"], "7117m");
    assert!(plane.event("HorizontalConflict", "d").starts_with("HorizontalPodAutoscaler h scales on cpu too"));
    let unsupported = ["ConfigUnsupported", "True", "ConfigUnsupported"];
    assert_eq!(
        plane.condition("VerticalPodAutoscaler/absent", unsupported),
        "spec.targetRef: Deployment absent does not exist"
    );
    plane.condition("VerticalPodAutoscaler/absent", ["NoPodsMatched", "True", "NoPodsMatched"]);

    let replica_set = text(&plane.running("app=d", 1)[0]["metadata"]["ownerReferences"][0]["name"]).to_owned();
    plane.apply(&[autoscaler("inner", "Off").with(&format!("targetRef: {{kind: ReplicaSet, name: {replica_set}}}"))]);
    assert!(
        plane
            .condition("VerticalPodAutoscaler/inner", unsupported)
            .ends_with("belongs to Deployment d; name that instead")
    );
}

#[test]
fn a_renamed_container_gets_the_whole_minimum_and_a_kill_counts_though_its_pod_is_gone() {
    let plane =
        cluster(&[fixed_pool("p", "large"), deployment("d", 1, "cpu: 100m, memory: 1000Mi"), autoscaler("d", "Off")]);
    MetricsApi::start(&plane).set("d", "cpu: 1m, memory: 1Mi");
    let _tonnage = start_parts(&plane, &[&RECOMMENDER[..], &["--min-history-to-lower-memory=0s"]].concat());
    await_target(&plane, "d", "cpu: 25m, memory: 250Mi");
    let renamed = "containers: [{name: other, image: pause, resources: {requests: {memory: 1000Mi}}}]";
    plane.patch("Deployment/d", &format!("spec: {{template: {{spec: {{{renamed}}}}}}}"));
    plane.wait_until("only the new name", || {
        recommendations(&plane, "d").iter().map(|container| text(&container["containerName"])).eq(["other"])
    });
    await_target(&plane, "d", "cpu: 25m, memory: 250Mi");

    let (pod, now) = (plane.running("", 1).remove(0), jiff::Timestamp::now().strftime("%FT%TZ"));
    let killed =
        format!("{{terminated: {{exitCode: 137, reason: OOMKilled, startedAt: '{now}', finishedAt: '{now}'}}}}");
    let container =
        format!("{{name: other, image: pause, imageID: '', ready: false, restartCount: 0, state: {killed}}}");
    plane.patch(
        &format!("Pod/{}/status", name(&pod)),
        &format!("status: {{phase: Failed, containerStatuses: [{container}]}}"),
    );
    plane.delete(&format!("Pod/{}", name(&pod)));
    await_target(&plane, "d", "cpu: 25m, memory: '1470157273'");

    let unseen = format!("{}-gone1", text(&pod["metadata"]["ownerReferences"][0]["name"]));
    let notes = "offending_containers: other, offending_containers_usage: 2Gi, starved_resource: memory";
    let fields = format!(
        "type: Warning, reason: Evicted, involvedObject: {{kind: Pod, namespace: default, name: {unseen}, uid: u}}"
    );
    plane.apply(&[object("v1", "Event", "e", &fields).set("metadata.annotations", notes)]);
    await_target(&plane, "d", "cpu: 25m, memory: '2975900105'");
}

#[test]
fn of_two_replicas_without_a_provider_one_reports_the_lease_and_none_that_is_refused_it() {
    let plane = cluster(&[]);
    let replicas = [(); 2].map(|()| start_parts(&plane, &[NO_NODES, "--vpa=recommender"]));
    let holders = |all: &[Autoscaler]| {
        all.iter().flat_map(|process| process.metric("leader_election_master_status", &[])).collect_vec()
    };
    plane.wait_until("one holder", || [[0.0, 1.0], [1.0, 0.0]].iter().any(|one| holders(&replicas) == one));

    let user =
        limited_to(&plane, "reader", "{apiGroups: [''], resources: [pods, nodes, limitranges], verbs: [list, watch]}");
    let refused = |more| start_parts(&plane, &[NO_NODES, "--vpa=recommender", &user, more]);
    let both = ["--leader-election-required", "--leader-elect"].map(refused);
    await_log(&plane, &both[1], "running a part without its Lease", "");
    plane.wait_until("the later one to act", || holders(&both) == [0.0, 1.0]);
}
