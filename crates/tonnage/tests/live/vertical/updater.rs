//! Running pods: when they are resized or evicted, and when not.

use super::*;

#[test]
fn usage_becomes_a_size_and_a_grown_pod_finds_its_node_ready() {
    let plane = cluster(&[
        pool("p").set("spec.disruption", "budgets: [{nodes: '0'}]"),
        deployment("d", 2, "cpu: 500m, memory: 1Gi"),
    ]);
    let metrics = MetricsApi::start(&plane);
    let tonnage = start_parts(
        &plane,
        &[&CONFIDENT[..], &["--vpa", "--consolidation-cooldown=0s", "--simulate=slow-boot,delay=3s,after=1"]].concat(),
    );
    plane.running("", 2);
    await_webhook(&plane);
    plane.apply(&[autoscaler("d", "Recreate")]);
    metrics.set("d", "cpu: 3, memory: 1Gi");
    await_target(&plane, "d", "cpu: 3481m, memory: '1238659775'");
    plane.wait_until("both pods to have grown", || {
        let (pods, nodes) = (plane.list("Pod"), plane.list("Node"));
        let grown = pods.iter().filter(|pod| cpu(pod) == "3481m").count();
        let is_ready =
            |node: &&Value| label(node, INSTANCE_TYPE) == "medium" && label(node, "karpenter.sh/initialized") == "true";
        assert!(grown <= nodes.iter().filter(is_ready).count(), "a pod was evicted before its node was ready");
        assert!(pods.iter().any(|pod| pod["status"]["phase"] == "Running"), "both pods were away at once");
        grown == 2
    });
    let pods = await_cpus(&plane, "d", "3481m 3481m");
    assert_eq!(
        pods[0]["metadata"]["annotations"]["vpaUpdates"],
        "Pod resources updated by d: container 0: cpu request, memory request"
    );
    plane.event("EvictedByVPA", "d-");
    plane.event("EvictedPod", "d");
    await_types(&plane, "medium medium small");
    await_passes(&plane, &tonnage, "updater");
    assert_eq!(tonnage.metric(UPDATES, &[]), Some(2.0));

    // Consolidation counts on the size that they would come back at.
    plane.patch(
        "VerticalPodAutoscaler/d",
        &format!("spec: {{updatePolicy: {{updateMode: Initial}}, {}}}", for_all_containers("maxAllowed: {cpu: 900m}")),
    );
    await_target(&plane, "d", "cpu: 900m, memory: '1238659775'");
    open_pool(&plane, "p", "100%");
    await_cpus(&plane, "d", "900m 900m");
    await_types(&plane, "small");
}

#[test]
fn a_pod_is_resized_in_place_and_else_evicted_or_left_by_its_mode() {
    let modes = [("either", "InPlaceOrRecreate"), ("only", "InPlace")];
    let objects = modes.map(|(name, mode)| [deployment(name, 1, "cpu: 100m"), autoscaler(name, mode)]);
    let plane =
        cluster(&[&[pool("p").set("spec.disruption", "budgets: [{nodes: '0'}]")], objects.as_flattened()].concat());
    let flags = ["--vpa=webhook,updater", "--min-replicas=1", "--feature-gates=InPlace=true,CPUStartupBoost=true"];
    let tonnage = start_parts(&plane, &flags);
    let before = names(&plane.running("", 2));
    modes.iter().for_each(|(name, _)| recommend(&plane, name, "cpu: 300m"));
    let resized = modes.map(|(name, _)| await_cpus(&plane, name, "300m").remove(0));
    assert_eq!(names(&resized), before);
    plane.event("InPlaceResizedByVPA", "either");
    plane.wait_until("the marks", || {
        plane.list("Pod").iter().all(|pod| pod["metadata"]["annotations"]["vpaInPlaceUpdated"] == "true")
    });

    modes.iter().for_each(|(name, _)| recommend(&plane, name, "cpu: 3"));
    plane.wait_until("one pod to be replaced", || {
        plane.list("Pod?labelSelector=app=either").iter().all(|pod| name(pod) != before[0])
    });
    await_cpus(&plane, "either", "3");
    plane.condition(&format!("Pod/{}", before[1]), ["PodResizePending", "True", "Infeasible"]);
    recommend(&plane, "only", "cpu: 1");
    assert_eq!(name(&await_cpus(&plane, "only", "1")[0]), before[1]);

    await_webhook(&plane);
    plane.apply(&[
        autoscaler("boosted", "Off").with("startupBoost: {cpu: {type: Factor, factor: 3, durationSeconds: 3}}")
    ]);
    await_metric(&plane, &tonnage, "tonnage_vpa_objects", &[], 3.0);
    plane.apply(&[deployment("boosted", 1, "cpu: 100m")]);
    let boosted = await_cpus(&plane, "boosted", "300m");
    assert_eq!(names(&await_cpus(&plane, "boosted", "100m")), names(&boosted));
    assert_eq!(tonnage.metric(UPDATES, &["evicted"]), Some(1.0));
}

#[test]
fn without_a_live_webhook_nothing_is_evicted_until_there_is_one_again() {
    let plane = cluster(&[fixed_pool("p", "large"), deployment("d", 2, "cpu: 1"), autoscaler("d", "Recreate")]);
    let tonnage = start_parts(&plane, &["--vpa=updater"]);
    let webhook = || start_parts(&plane, &[NO_NODES, "--vpa=webhook"]);
    await_log(&plane, &tonnage, "no pod is resized or evicted", "cannot be read");
    plane.running("", 2);
    let first = webhook();
    await_webhook(&plane);
    recommend(&plane, "d", "cpu: 500m");
    let pods = names(&await_cpus(&plane, "d", "500m 500m"));

    drop(first);
    await_log(&plane, &tonnage, "no pod is resized or evicted", "no webhook has renewed");
    recommend(&plane, "d", "cpu: 200m");
    // The scheduler and the provisioning loop have had their turn once this runs.
    plane.apply(&[pod("witness", "cpu: 8")]);
    plane.running("app=witness", 1);
    assert_eq!(names(&plane.running("app=d", 2)), pods);
    let _second = webhook();
    await_cpus(&plane, "d", "200m 200m");
}

#[test]
fn no_pod_goes_that_is_guarded_has_no_room_or_would_come_back_the_same() {
    let limited =
        deployment("same", 2, "cpu: 100m").set("spec.template.spec.containers.0.resources", "limits: {cpu: 100m}");
    let workloads = [
        limited,
        deployment("protected", 2, "cpu: 100m").set("spec.template.metadata", PROTECTED),
        deployment("budgeted", 2, "cpu: 100m"),
        deployment("huge", 2, "cpu: 100m"),
        deployment("alone", 1, "cpu: 100m"),
        deployment("unwanted", 2, "cpu: 100m"),
    ];
    let lower_only =
        "updatePolicy: {evictionRequirements: [{resources: [cpu], changeRequirement: TargetLowerThanRequests}]}";
    let autoscalers = workloads.each_ref().map(|workload| match name(workload) {
        "same" => autoscaler("same", "Recreate").with(&for_all_containers("controlledValues: RequestsOnly")),
        "unwanted" => autoscaler("unwanted", "Recreate").with(lower_only),
        other => autoscaler(other, "Recreate"),
    });
    let plane = cluster(
        &[&[fixed_pool("p", "large"), pod_budget("budgeted", "maxUnavailable: 0")], &workloads[..], &autoscalers]
            .concat(),
    );
    let tonnage = start_parts(&plane, &["--vpa=webhook,updater"]);
    let pods = names(&plane.running("", 11));
    workloads.iter().for_each(|workload| {
        recommend(&plane, name(workload), if name(workload) == "huge" { "cpu: 9" } else { "cpu: 200m" })
    });
    assert!(plane.event("UpdateBlocked", "protected").ends_with("has karpenter.sh/do-not-disrupt"));
    assert!(plane.event("UpdateBlocked", "budgeted").contains("PodDisruptionBudget budgeted"));
    assert!(plane.event("UpdateBlocked", "huge").contains("no place at their new size"));
    assert!(plane.event("UpdateBlocked", "alone").ends_with("fewer than 2; see updatePolicy.minReplicas"));
    await_passes(&plane, &tonnage, "updater");
    assert_eq!((names(&plane.running("", 11)), plane.list("Node").len()), (pods, 1));
}

#[test]
fn a_pod_that_comes_back_unchanged_ends_the_evictions() {
    let of_daemons = autoscaler("agent", "Recreate").with("targetRef: {kind: DaemonSet}");
    let objects =
        [deployment("d", 2, "cpu: 1"), daemon_set("agent", "cpu: 600m"), autoscaler("d", "Recreate"), of_daemons];
    let plane = cluster(&[&[fixed_pool("p", "small")], &objects[..]].concat());
    let tonnage = start_parts(&plane, &["--vpa=webhook,updater", "--register-webhook=false"]);
    plane.running("", 4);
    for name in ["d", "agent"] {
        recommend(&plane, name, "cpu: 500m");
        assert!(plane.event("UpdateBlocked", name).contains("came back without its new size"));
    }
    await_passes(&plane, &tonnage, "updater");
    assert_eq!(tonnage.metric(UPDATES, &[]), Some(2.0));
    tonnage.stop(&plane);
    let lease = plane.call("GET", &LEASE.replace("admission-controller", "updater"), None).unwrap();
    assert_eq!(lease["spec"]["holderIdentity"], "");
}

#[test]
fn no_pod_is_evicted_into_room_that_another_still_has() {
    // Either would fit at its new size if the other were gone, and there is no second node to be had.
    let objects = ["a", "b"].map(|name| [deployment(name, 1, "cpu: 1500m"), autoscaler(name, "Recreate")]);
    let plane =
        cluster(&[&[fixed_pool("p", "medium").set("spec", "limits: {cpu: 4}")], objects.as_flattened()].concat());
    let nodes = start(&plane, &[]);
    let pods = names(&plane.running("", 2));
    nodes.stop(&plane);
    ["a", "b"].iter().for_each(|name| recommend(&plane, name, "cpu: 3"));
    let tonnage = start_parts(&plane, &["--vpa=webhook,updater", "--min-replicas=1"]);
    await_webhook(&plane);
    await_passes(&plane, &tonnage, "updater");
    assert_eq!((tonnage.metric(UPDATES, &[]), names(&plane.running("", 2))), (None, pods));
}

#[test]
fn a_drain_and_a_resize_take_turns_within_one_tolerance() {
    let apart = deployment("d", 2, "cpu: 1").with(&affinity("podAntiAffinity", "d", HOSTNAME));
    let plane = cluster(&[fixed_pool("p", "small"), apart, autoscaler("d", "Recreate")]);
    let tonnage = start_parts(&plane, &["--vpa=webhook,updater"]);
    let pods = plane.running("", 2);
    await_webhook(&plane);
    // Its node is leaving, and it stays there until the annotation goes.
    let (leaving, other) = (format!("Pod/{}", name(&pods[0])), format!("Pod/{}", name(&pods[1])));
    plane.patch(&leaving, &format!("metadata: {{{PROTECTED}}}"));
    plane.delete(&format!("Node/{}", text(&pods[0]["spec"]["nodeName"])));
    plane.event("FailedDraining", text(&pods[0]["spec"]["nodeName"]));
    recommend(&plane, "d", "cpu: 500m");
    await_passes(&plane, &tonnage, "updater");
    assert!(plane.get(&other).is_some());
    plane.patch(&leaving, "metadata: {annotations: null}");
    await_cpus(&plane, "d", "500m 500m");
}

#[test]
fn a_sidecar_and_a_pods_own_request_get_their_sizes() {
    let sidecar =
        "initContainers: [{name: proxy, image: pause, restartPolicy: Always, resources: {requests: {cpu: 100m}}}]";
    let plane = cluster(&[pool("p").set("spec.disruption", "budgets: [{nodes: '0'}]")]);
    let _tonnage = start_parts(&plane, &["--vpa=webhook,updater", "--min-replicas=1"]);
    await_webhook(&plane);
    plane.apply(&["mesh", "whole"].map(|name| autoscaler(name, "InPlaceOrRecreate")));
    plane.apply(&[
        deployment("mesh", 1, "cpu: 100m").with(sidecar),
        deployment("whole", 1, "cpu: 100m").with("resources: {requests: {cpu: 1}}"),
    ]);
    let before = names(&plane.running("app=mesh", 1));
    plane.running("app=whole", 1);
    plane.patch("VerticalPodAutoscaler/mesh/status", &recommending("cpu: 300m").replace("main", "proxy"));
    recommend(&plane, "whole", "cpu: 300m");
    assert_eq!(await_cpus(&plane, "whole", "300m")[0]["spec"]["resources"]["requests"]["cpu"], "300m");
    plane.wait_until("the sidecar to grow", || {
        plane.running("app=mesh", 1)[0]["spec"]["initContainers"][0]["resources"]["requests"]["cpu"] == "300m"
    });
    assert_eq!(names(&await_cpus(&plane, "mesh", "100m")), before);
}
