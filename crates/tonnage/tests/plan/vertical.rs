use crate::*;

fn advising(mode: &str, target: &str) -> Value {
    autoscaler("d", mode).set("", &recommending(target))
}

/// A pod of Deployment d on the node a, whose ReplicaSet is not in the input.
fn running(name: &str, requests: &str) -> Value {
    let owner = "ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: d-x, controller: true}]";
    pod(name, requests).with("nodeName: a").set("metadata", &format!("labels: {{pod-template-hash: x}}, {owner}"))
}

#[test]
fn new_pods_count_at_the_size_that_the_webhook_would_give_them() {
    let types = |autoscaler: Value| plan(&[deployment("d", 2, "cpu: 1"), autoscaler]).types();
    assert_eq!(types(advising("Initial", "cpu: 2")), "medium");
    assert_eq!(types(advising("Off", "cpu: 2")), "small");
    assert_eq!(types(advising("Off", "cpu: 2").with("startupBoost: {cpu: {type: Quantity, quantity: 1}}")), "medium");
    assert_eq!(types(advising("Auto", "cpu: 2").with(&for_all_containers("controlledResources: [memory]"))), "small");
    assert_eq!(types(advising("Auto", "cpu: 2").with("targetRef: {kind: StatefulSet}")), "small");
    let faulty = plan(&[deployment("d", 2, "cpu: 1"), advising("Sometimes", "cpu: 2")]);
    assert!(faulty.types() == "small" && faulty.notes().contains("spec.updatePolicy.updateMode"), "{faulty:?}");
}

#[test]
fn consolidation_moves_pods_at_the_size_that_they_come_back_at() {
    let large = node("a", 8, &format!("{NODE_POOL}: p, {INSTANCE_TYPE}: large, {ZONE}: a, {CAPACITY_TYPE}: on-demand"));
    let after = |requests: &str, target: &str| {
        let objects = [pool("p"), large.clone(), running("d-1", requests), advising("Initial", target)];
        plan_with(CATALOG, &["--consolidate"], &objects).types()
    };
    assert_eq!(
        [after("cpu: 7", "cpu: 1"), after("cpu: 1", "cpu: 3"), after("cpu: 1", "cpu: 7")],
        ["small", "medium", ""]
    );
}

#[test]
fn rightsizing_compares_two_fresh_packings_whatever_the_mode() {
    let of_daemons =
        advising("Off", "cpu: 500m").set("metadata", "name: agent").with("targetRef: {kind: DaemonSet, name: agent}");
    let objects = [
        node("a", 8, ""),
        running("d-1", "cpu: 3"),
        running("d-2", "cpu: 3"),
        daemon_set("agent", "cpu: 1"),
        advising("Off", "cpu: 750m"),
        of_daemons,
    ];
    let found = plan_with(CATALOG, &["--rightsize"], &objects).0["rightsizing"].take();
    assert_eq!(found["current"], yaml("{nodes: 2, pricePerHour: 0.38, unplacedPods: 0}"));
    assert_eq!(found["recommended"], yaml("{nodes: 1, pricePerHour: 0.1, unplacedPods: 0}"));
    assert_eq!((&found["savingPerHour"], &found["workloads"][0]["pods"]), (&0.28.into(), &2.into()));

    let table =
        tonnage(&["plan", "--rightsize", "-f", repository().join("examples/vpa.yaml").to_str().unwrap()], &[]).stdout;
    assert!(table.contains("Deployment/default/api") && table.contains("Rightsizing would save $"), "{table}");
}

#[test]
fn a_patch_starts_from_the_template_and_not_from_a_resized_pod() {
    let limits = ("spec.template.spec.containers.0.resources.limits", "memory: 8Gi");
    let set = workload("ReplicaSet", "d-x", "cpu: 2, memory: 4Gi").set(limits.0, limits.1);
    let set =
        set.set("metadata", "ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: d, controller: true}]");
    let resized = running("d-1", "cpu: 1, memory: 1Gi").set("spec.containers.0.resources.limits", limits.1);
    let objects = [node("a", 8, ""), set, resized, advising("Off", "cpu: 1, memory: 1Gi")];
    let printed =
        tonnage(&["plan", "--rightsize", "-o", "patches", "-f", "in"], &[("in", stream(&objects).as_bytes())]);
    let resources = &documents(&printed.stdout)[0]["spec"]["template"]["spec"]["containers"][0]["resources"];
    assert_eq!(*resources, yaml("{requests: {cpu: '1', memory: 1Gi}, limits: {memory: 2Gi}}"));
}

#[test]
fn a_tiny_change_never_shows_as_a_cost_at_any_effort() {
    let mut within_noise = 0;
    for seed in 0..4 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut objects =
            vec![deployment("d", 9, "cpu: 700m, memory: 900Mi"), advising("Off", "cpu: 690m, memory: 890Mi")];
        objects.extend((0..14).map(|at| {
            let requests = format!("cpu: {}m, memory: {}Mi", random.u32(100..2500), random.u32(200..7000));
            deployment(&format!("w{at}"), random.u32(2..12), &requests)
        }));
        for effort in ["--effort=0", "--effort=3"] {
            let arguments = ["plan", "--rightsize", "-o", "json", "-f", "in", effort];
            let plan: Value = tonnage(&arguments, &[("in", stream(&objects).as_bytes())]).stdout.parse().unwrap();
            let found = &plan["rightsizing"];
            assert_eq!(found["savingPerHour"], 0.0, "{found}");
            within_noise += usize::from(found["current"]["pricePerHour"] != found["recommended"]["pricePerHour"]);
        }
    }
    assert!(within_noise > 0);
}

#[test]
fn status_and_explain_say_which_pods_would_change_and_what_holds_them() {
    let ready = "phase: Running, conditions: [{type: Ready, status: 'True'}]";
    let objects = [
        node("a", 8, &format!("{NODE_POOL}: p, {INSTANCE_TYPE}: large, {ZONE}: a, {CAPACITY_TYPE}: on-demand")),
        pool("p").set("spec", "limits: {cpu: 100}"),
        running("d-1", "cpu: 3")
            .set("status", ready)
            .set("metadata", "annotations: {karpenter.sh/do-not-disrupt: 'true'}"),
        advising("Recreate", "cpu: 1"),
        deployment("plain", 1, "cpu: 90"),
        deployment("capped", 1, "cpu: 1").set("spec.template.spec.containers.0.resources.limits", "cpu: 2"),
        autoscaler("capped", "Off")
            .with(&for_all_containers("controlledValues: RequestsOnly"))
            .set("", &recommending("cpu: 3")),
    ];
    for (arguments, words) in [
        (&["status"][..], "default/d-1 evict 3 → 1 0 → 0 It has karpenter.sh/do-not-disrupt"),
        (
            &["explain", "vpa/d"],
            "Pod default/d-1: evict, from 3 cpu and 0 memory to 1 cpu and 0 memory. It has karpenter",
        ),
        (&["explain", "deployment.apps/d"], "It has 1 pod on 1 node. Its newest pod requests 3 cpu"),
        (&["explain", "deploy/plain"], "1 pod cannot be placed"),
        (&["explain", "deploy/plain"], "its namespace lacks the label tonnage.dev/rightsize=true"),
        (
            &["explain", "nodepool/p"],
            "Its nodes have 8 of its limit of 100 cpu. What it would launch Nothing. Why its nodes stay 1 node",
        ),
        (&["explain", "vpa/capped"], "main gets no more than its limit of 2 cpu"),
        (&["explain", "vpa/other"], "there is no VerticalPodAutoscaler other"),
    ] {
        let outcome = tonnage(
            &[arguments, &["--catalog", "catalog.csv", "-f", "in"]].concat(),
            &[("in", stream(&objects).as_bytes())],
        );
        let said = (outcome.stdout + &outcome.stderr).split_whitespace().join(" ");
        assert!(said.contains(words), "{words} is not in: {said}");
    }
}

#[test]
fn a_recommendation_that_cannot_apply_saves_nothing_and_gets_a_note() {
    let renamed = advising("Off", "cpu: 1").set("status.recommendation.containerRecommendations.0", "containerName: x");
    for (autoscaler, note) in [
        (advising("Off", "cpu: 900"), "Deployment/default/d is left as it is"),
        (advising("Off", "cpu: lots"), "the target of main is not valid"),
        (renamed, "its pods have no container x"),
        (advising("Off", "cpu: 1").with("targetRef: {name: typo}"), "has no pods"),
    ] {
        let found = plan_with(CATALOG, &["--rightsize"], &[deployment("d", 2, "cpu: 3"), autoscaler]);
        assert!(found.0["rightsizing"]["savingPerHour"] == 0.0 && found.notes().contains(note), "{found:?}");
    }
}

#[test]
fn a_request_by_which_pods_are_scaled_horizontally_is_left_alone() {
    let scaled = |metrics: &str| {
        let horizontal = object("autoscaling/v2", "HorizontalPodAutoscaler", "h", "").with(&format!(
            "scaleTargetRef: {{apiVersion: apps/v1, kind: Deployment, name: d}}, maxReplicas: 9, {metrics}"
        ));
        plan_with(CATALOG, &["--rightsize"], &[deployment("d", 1, "cpu: 1"), advising("Initial", "cpu: 3"), horizontal])
    };
    let (relative, absolute) = ("{type: Utilization, averageUtilization: 50}", "{type: AverageValue, averageValue: 1}");
    for (metric, expected) in [
        (format!("resource: {{name: cpu, target: {relative}}}"), "small"),
        (format!("containerResource: {{name: cpu, container: main, target: {relative}}}"), "small"),
        (format!("containerResource: {{name: cpu, container: other, target: {relative}}}"), "medium"),
        (format!("resource: {{name: memory, target: {relative}}}"), "medium"),
        (format!("resource: {{name: cpu, target: {absolute}}}"), "medium"),
        (format!("external: {{metric: {{name: lag}}, target: {absolute}}}"), "medium"),
    ] {
        assert_eq!(scaled(&format!("metrics: [{{{metric}}}]")).types(), expected, "{metric}");
    }
    let keda = object("keda.sh/v1alpha1", "ScaledObject", "k", "")
        .with("scaleTargetRef: {name: d}, triggers: [{type: cpu, metricType: Utilization, metadata: {value: '50'}}]");
    assert_eq!(plan(&[deployment("d", 1, "cpu: 1"), advising("Initial", "cpu: 3"), keda]).types(), "small");
    let by_default = scaled("");
    assert_eq!((by_default.types(), &by_default.0["rightsizing"]["savingPerHour"]), ("small".into(), &0.0.into()));
    assert!(by_default.notes().contains("scaled horizontally by their use of cpu"), "{by_default:?}");
}

#[test]
fn new_pods_grow_only_as_far_as_a_quota_lets_them_all() {
    let quota = object("v1", "ResourceQuota", "q", "").with("hard: {requests.cpu: 4}");
    assert_eq!(plan(&[deployment("d", 4, "cpu: 250m"), advising("Initial", "cpu: 3"), quota]).types(), "medium");
}
