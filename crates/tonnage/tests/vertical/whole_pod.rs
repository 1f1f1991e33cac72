//! Sidecars, pod-level resources, boosts, and sizes that follow usage.

use tonnage_api::crd::vertical::VerticalStatus;
use tonnage_state::Key;
use tonnage_vertical::{Action, Attempts, Recommender, Tuning, UpdateRules, Usage, propose};

use crate::*;

/// The pod after the updater's resize in place. It is null if the pod would be evicted.
fn updated(autoscaler: Value, mut pod: Value) -> Value {
    let cluster = cluster(2, &[autoscaler, pod.clone()]);
    for siblings in cluster.controller_pods().values() {
        for proposal in propose(siblings, &cluster, &UpdateRules::default(), &Attempts::default(), at(60)) {
            let Action::Resize { patch, .. } = proposal.action else { return Value::Null };
            json_patch::patch(&mut pod, &serde_json::from_value::<json_patch::Patch>(patch.into()).unwrap()).unwrap();
        }
    }
    pod["spec"].take()
}

fn advising(mode: &str, container: &str) -> Value {
    let named = format!("containerName: {container}");
    autoscaler("d", mode)
        .set("", &recommending("cpu: 300m"))
        .set("status.recommendation.containerRecommendations.0", &named)
}

#[test]
fn a_sidecar_is_resized_and_an_init_container_is_not() {
    let both = "initContainers: [{name: setup, resources: {requests: {cpu: 1}}}, \
        {name: proxy, restartPolicy: Always, resources: {requests: {cpu: 1}}}]";
    for (container, expected) in [("proxy", [json!(1), json!("300m")]), ("setup", [json!(1), json!(1)])] {
        let spec = updated(advising("InPlaceOrRecreate", container), member("p", "cpu: 1").with(both));
        assert_eq!([0, 1].map(|at| spec["initContainers"][at]["resources"]["requests"]["cpu"].clone()), expected);
    }
}

#[test]
fn a_pods_own_request_follows_its_containers_unless_it_is_guaranteed() {
    let request = |resources: &str| {
        let pod = member("p", "cpu: 1").with(&format!("resources: {{{resources}}}"));
        updated(advising("InPlaceOrRecreate", "main"), pod)["resources"]["requests"]["cpu"].clone()
    };
    assert_eq!(request("requests: {cpu: 2}, limits: {cpu: 4}"), "300m");
    assert_eq!(request("requests: {cpu: 2, memory: 1Gi}, limits: {cpu: 2, memory: 1Gi}"), 2);
}

#[test]
fn a_short_history_keeps_a_pods_own_request() {
    let unsure =
        advising("InPlaceOrRecreate", "main").set("status", "conditions: [{type: LowConfidence, status: 'True'}]");
    assert_eq!(
        updated(unsure, member("p", "").with("resources: {requests: {cpu: 2}}"))["resources"]["requests"]["cpu"],
        2
    );
}

#[test]
fn a_request_stops_short_of_making_its_pod_guaranteed() {
    let pod = member("p", "cpu: 100m, memory: 1Gi").set("spec.containers.0.resources.limits", "cpu: 250m, memory: 1Gi");
    let advising = advising("InPlaceOrRecreate", "main").with(&for_all_containers("controlledValues: RequestsOnly"));
    assert_eq!(updated(advising, pod)["containers"][0]["resources"]["requests"]["cpu"], "249m");
}

#[test]
fn eviction_requirements_hold_only_evictions() {
    let only_up =
        "updatePolicy: {evictionRequirements: [{resources: [cpu], changeRequirement: TargetHigherThanRequests}]}";
    let cpus = ["InPlaceOrRecreate", "Recreate"].map(|mode| {
        updated(advising(mode, "main").with(only_up), member("p", "cpu: 1"))["containers"][0]["resources"]["requests"]["cpu"].clone()
    });
    assert_eq!(cpus, [json!("300m"), json!(1)]);
}

/// The CPU of a new pod and of a running one, after a day at two cores and six hours at 200m. Nodes hold four cores.
fn sizes(mut autoscaler: Value, pod: Value) -> [i64; 2] {
    let (mut cluster, mut recommender) = (cluster(2, &[autoscaler.clone(), pod]), Recommender::new(Tuning::default()));
    let key = Key { namespace: "default".into(), name: "p".into() };
    for minute in (0..1800).step_by(5) {
        cluster.set_time(at(minute));
        cluster.note_failed_resizes();
        let mut usage = Usage::default();
        usage.minutes = 5;
        usage.insert(
            key.clone(),
            at(minute).as_second(),
            vec![("main".into(), [if minute < 1440 { 2000 } else { 200 }, 1 << 30])],
        );
        let rooms = |shapes: Vec<_>| Some(vec![vec![[4000, 16 << 30]]; shapes.len()]);
        for (_, status) in recommender.pass(&cluster.autoscaled_pods(|_| true), &usage, at(minute), rooms) {
            autoscaler["status"] = json!(VerticalStatus::from(status));
            store(&mut cluster, &autoscaler);
        }
    }
    let (sizing, ranges) = (cluster.pod(&key).unwrap().sizing().unwrap(), cluster.ranges(&key.namespace));
    let autoscaler = cluster.autoscaler_of(&key.namespace, sizing).unwrap();
    [autoscaler.admit(sizing, &ranges, None), autoscaler.settle(sizing, &ranges)].map(|it| it.asks[0].request(0))
}

#[test]
fn only_a_pod_that_resizes_for_free_follows_usage() {
    let asking = |mode| autoscaler("d", mode).set("metadata.annotations", "tonnage.dev/estimator: adaptive");
    let (pod, lasting) = (member("p", "cpu: 3, memory: 2Gi"), [2406; 2]);
    let [new, running] = sizes(asking("InPlaceOrRecreate"), pod.clone());
    assert!(new == 2406 && (200..300).contains(&running), "{new} {running}");
    assert_eq!(sizes(autoscaler("d", "InPlaceOrRecreate"), pod.clone()), lasting);
    let infeasible = "conditions: [{type: PodResizePending, status: 'True', reason: Infeasible}]";
    assert_eq!(sizes(asking("InPlaceOrRecreate"), pod.clone().set("status", infeasible)), lasting);
    assert_eq!(sizes(asking("Recreate"), pod.clone()), lasting);
    for fields in
        ["resizePolicy: [{resourceName: cpu, restartPolicy: RestartContainer}]", "resources: {limits: {cpu: 3}}"]
    {
        assert_eq!(
            sizes(asking("InPlaceOrRecreate"), pod.clone().set("spec.containers.0", fields)),
            lasting,
            "{fields}"
        );
    }
}

#[test]
fn a_cron_jobs_next_run_is_sized_from_its_earlier_ones() {
    let mut autoscaler = autoscaler("nightly", "Initial").with("targetRef: {apiVersion: batch/v1, kind: CronJob}");
    let (mut cluster, mut recommender) =
        (cluster(0, &[autoscaler.clone(), cron_job("nightly", "")]), Recommender::new(Tuning::default()));
    let admitted = (0..4).map(|day| {
        let (job, key) =
            (format!("nightly-{day}"), Key { namespace: "default".into(), name: format!("run-{day}").into() });
        let owner = |kind, name| owned_by(kind, name).replace("apps/", "batch/");
        store(&mut cluster, &workload("Job", &job, "").set("metadata", &owner("CronJob", "nightly")));
        store(&mut cluster, &member(&key.name, "memory: 8Gi").set("metadata", &owner("Job", &job)));
        let sizing = cluster.pod(&key).unwrap().sizing().unwrap();
        let size =
            cluster.autoscaler_of(&key.namespace, sizing).unwrap().admit(sizing, &cluster.ranges(&key.namespace), None);
        for minute in 1440 * day..1440 * day + 10 {
            let mut usage = Usage::default();
            usage.insert(key.clone(), at(minute).as_second(), vec![("main".into(), [100, 1000 << 20])]);
            for (_, status) in recommender.pass(&cluster.autoscaled_pods(|_| true), &usage, at(minute), |_| None) {
                autoscaler["status"] = json!(VerticalStatus::from(status));
                store(&mut cluster, &autoscaler);
            }
        }
        Pod::forget(&mut cluster, &key);
        size.asks[0].request(1) >> 20
    });
    assert_eq!(admitted.collect_vec(), [8192, 8192, 1181, 1181]);
}

#[test]
fn a_boost_ends_at_the_largest_node() {
    let boosting = autoscaler("d", "Recreate").with("startupBoost: {cpu: {type: Factor, factor: 10}}");
    assert_eq!(sizes(boosting, member("p", "cpu: 3")), [4000, 2406]);
}
