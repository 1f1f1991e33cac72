use clap::{Args, Command, FromArgMatches};
use tonnage_vertical::{Action, Attempts, Tolerance, UpdateRules, propose};

use crate::*;

/// The target is 1 cpu, between 500m and 2.
fn advising(mode: &str) -> Value {
    let bounds = "lowerBound: {cpu: 500m}, upperBound: {cpu: 2}";
    autoscaler("d", mode)
        .set("", &recommending("cpu: 1"))
        .set("status.recommendation.containerRecommendations.0", bounds)
}

pub fn rules() -> UpdateRules {
    UpdateRules::from_arg_matches(&UpdateRules::augment_args(Command::new("")).get_matches_from([""])).unwrap()
}

/// What is done within the tolerance, in order.
fn updates(minute: i64, replicas: u32, objects: &[Value]) -> String {
    let rules = rules();
    let cluster = cluster(replicas, objects);
    let each = cluster.controller_pods().into_values().flat_map(|siblings| {
        let mut tolerance = Tolerance::of(&siblings, &cluster, &rules, |_| false);
        let proposals = propose(&siblings, &cluster, &rules, &Attempts::default(), at(minute));
        let unhindered = proposals.into_iter().filter(|proposal| proposal.obstacle.is_none());
        unhindered
            .filter(|proposal| tolerance.take(cluster.pod(&proposal.pod).unwrap(), &proposal.action))
            .collect_vec()
    });
    let verb = |action: &Action| if matches!(action, Action::Evict { .. }) { "evict" } else { "resize" };
    each.map(|proposal| format!("{} {}", verb(&proposal.action), proposal.pod.name)).join(", ")
}

fn one(minute: i64, autoscaler: Value, pod: Value) -> String {
    updates(minute, 2, &[autoscaler, pod, member("right", "cpu: 1")])
}

#[test]
fn a_pod_is_due_outside_its_bounds_after_a_quick_kill_or_with_age() {
    let due = |minute, pod| !one(minute, advising("Recreate"), pod).is_empty();
    let sized = |cpu: &str| member("p", &format!("cpu: {cpu}"));
    assert_eq!(
        [member("p", ""), sized("499m"), sized("500m"), sized("2"), sized("2001m")].map(|pod| due(1, pod)),
        [true, true, false, false, true]
    );
    assert_eq!(
        [(719, "900m"), (720, "900m"), (720, "950m")].map(|(minute, cpu)| due(minute, sized(cpu))),
        [false, true, false]
    );
    let killed = |cpu, minute| {
        let end = format!("{{reason: OOMKilled, startedAt: '{START}', finishedAt: '{}'}}", at(minute));
        sized(cpu).set("status", &format!("containerStatuses: [{{name: main, lastState: {{terminated: {end}}}}}]"))
    };
    assert_eq!([killed("900m", 9), killed("900m", 10), killed("1", 9)].map(|pod| due(20, pod)), [true, false, false]);
    assert!(!due(1, sized("3").set("metadata.annotations", "vpaObservedContainers: other")));
}

#[test]
fn growing_pods_go_first_and_only_as_many_as_the_tolerance_allows() {
    let pods =
        [member("huge", "cpu: 9"), member("low", "cpu: 400m"), member("lower", "cpu: 100m"), member("high", "cpu: 3")];
    let with =
        |replicas, autoscaler: Value, more: &[Value]| updates(1, replicas, &[&[autoscaler], &pods[..], more].concat());
    assert_eq!(with(4, advising("Auto"), &[]), "evict lower, evict low");
    assert_eq!(with(5, advising("Recreate"), &[]), "evict lower");
    let pending = member("pending", "cpu: 3").set("status", "phase: Pending, conditions: []");
    assert_eq!(with(9, advising("Recreate"), &[pending]), "evict pending");
    let unready = member("huge", "cpu: 1").set("status", "conditions: []");
    assert_eq!(with(4, advising("InPlaceOrRecreate"), &[unready]), "resize lower");
    assert_eq!(with(4, advising("Recreate").with("updatePolicy: {minReplicas: 5}"), &[]), "");
    assert_eq!(with(4, advising("Initial"), &[]), "");
    assert_eq!(
        updates(1, 1, &[advising("Recreate").with("updatePolicy: {minReplicas: 1}"), pods[0].clone()]),
        "evict huge"
    );
}

#[test]
fn a_resize_that_is_stuck_falls_back_only_where_the_mode_allows() {
    let stuck = |minute, mode, cpu: &str, condition: &str| {
        let conditions = format!("conditions: [{{status: 'True', lastTransitionTime: '{START}', type: {condition}}}]");
        one(minute, advising(mode), member("p", &format!("cpu: {cpu}")).set("status", &conditions))
    };
    for (minute, condition, expected) in [
        (1, "PodResizePending, reason: Infeasible", "evict p"),
        (4, "PodResizePending, reason: Deferred", ""),
        (5, "PodResizePending, reason: Deferred", "evict p"),
        (1, "PodResizePending, reason: Novel", "evict p"),
        (59, "PodResizeInProgress", ""),
        (60, "PodResizeInProgress", "evict p"),
        (1, "PodResizeInProgress, reason: Error", "evict p"),
    ] {
        assert_eq!(
            [stuck(minute, "InPlaceOrRecreate", "1", condition), stuck(minute, "InPlace", "1", condition)],
            [expected, ""],
            "{condition}"
        );
    }
    let in_progress = format!("{{status: 'True', lastTransitionTime: '{START}', type: PodResizeInProgress}}");
    let all =
        ["a", "b", "c", "d"].map(|name| member(name, "cpu: 1").set("status", &format!("conditions: [{in_progress}]")));
    assert_eq!(updates(60, 4, &[&all[..], &[advising("InPlaceOrRecreate")]].concat()), "evict a, evict b");
    let infeasible = |cpu| stuck(1, "InPlace", cpu, "PodResizePending, reason: Infeasible");
    assert_eq!([infeasible("1500m"), infeasible("100m")], ["resize p", ""]);
}

#[test]
fn of_several_autoscalers_the_oldest_that_acts_has_the_pod() {
    let made = |name: &str, mode, minute| {
        advising(mode).set("metadata", &format!("name: {name}, creationTimestamp: '{}'", at(minute)))
    };
    let all = [made("a", "Recreate", 2), made("c", "Recreate", 1), made("b", "InPlace", 1), made("d", "Off", 0)];
    assert_eq!(updates(9, 2, &[&all[..], &[member("p", "cpu: 3"), member("q", "cpu: 1")]].concat()), "resize p");
}

#[test]
fn a_boost_counts_as_growth_and_its_end_changes_only_cpu() {
    let boosting = autoscaler("d", "Recreate")
        .with("startupBoost: {cpu: {type: Factor, factor: 4}}")
        .set("", &recommending("cpu: 1, memory: 2Gi"))
        .set("status.recommendation.containerRecommendations.0", "upperBound: {cpu: 1}");
    let action = |pod| {
        let cluster = cluster(2, &[boosting.clone(), pod]);
        let siblings = cluster.controller_pods().into_values().next().unwrap();
        propose(&siblings, &cluster, &rules(), &Attempts::default(), at(1)).remove(0).action
    };
    assert_eq!(action(member("p", "cpu: 2, memory: 2Gi")), Action::Evict { grows: true });
    let boosted = member("p", "cpu: 4, memory: 1Gi")
        .set("metadata.annotations", "vpaCpuStartupBoost/main: '{}'")
        .set("spec.containers.0", "resizePolicy: [{resourceName: cpu, restartPolicy: RestartContainer}]");
    let Action::Unboost { patch, restarts: true, .. } = action(boosted) else { panic!("it is no restart") };
    assert_eq!(patch[1..], [json!({"op": "add", "path": "/spec/containers/0/resources/requests/cpu", "value": "1"})]);
}

#[test]
fn no_pod_is_due_for_a_request_that_a_horizontal_autoscaler_scales_by() {
    let horizontal = object("autoscaling/v2", "HorizontalPodAutoscaler", "keda-hpa-d", "")
        .with("scaleTargetRef: {kind: Deployment, name: d}");
    let mut cluster = cluster(2, &[advising("Recreate"), member("p", "cpu: 3"), horizontal]);
    let due = |cluster: &ClusterState| {
        propose(
            &cluster.controller_pods().into_values().next().unwrap(),
            cluster,
            &rules(),
            &Attempts::default(),
            at(1),
        )
        .len()
    };
    assert_eq!(due(&cluster), 0);
    HorizontalPodAutoscaler::forget(
        &mut cluster,
        &tonnage_state::Key { namespace: "default".into(), name: "keda-hpa-d".into() },
    );
    assert_eq!(due(&cluster), 1);
}

#[test]
fn a_limit_that_a_heap_was_made_for_is_lowered_only_by_a_restart() {
    let lowered = |mode, container: &str| {
        let advising = autoscaler("d", mode).set("", &recommending("memory: 1Gi"));
        let advising = advising.set("status.recommendation.containerRecommendations.0", "upperBound: {memory: 2Gi}");
        let large = member("p", "memory: 4Gi").set("spec.containers.0.resources", "limits: {memory: 4Gi}");
        updates(1, 2, &[advising, large.set("spec.containers.0", container), member("right", "memory: 1Gi")])
    };
    let share = "args: ['-XX:MaxRAMPercentage=75']";
    assert_eq!([lowered("InPlaceOrRecreate", ""), lowered("InPlaceOrRecreate", share)], ["resize p", "evict p"]);
    let restarting = format!("{share}, resizePolicy: [{{resourceName: memory, restartPolicy: RestartContainer}}]");
    assert_eq!([lowered("InPlace", share), lowered("InPlace", &restarting)], ["", "resize p"]);
    assert_eq!(lowered("Recreate", "env: [{name: JAVA_OPTS, valueFrom: {configMapKeyRef: {}}}]"), "");
}
