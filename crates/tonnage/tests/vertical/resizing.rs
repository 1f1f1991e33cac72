use tonnage_model::Quantity;
use tonnage_state::Key;
use tonnage_state::vertical::Ask;

use crate::*;

/// What the webhook would give each container, and whether a LimitRange would let that pass.
fn admitted(autoscaler: Value, pod: Value, limits: &str) -> (Vec<Ask>, bool) {
    let range = object("v1", "LimitRange", "r", "").with(&format!("limits: [{limits}]"));
    let (cluster, key) = (cluster(1, &[autoscaler, pod, range]), Key { namespace: "default".into(), name: "p".into() });
    let sizing = cluster.pod(&key).unwrap().sizing().unwrap();
    let resized =
        cluster.autoscaler_of(&key.namespace, sizing).unwrap().admit(sizing, &cluster.ranges(&key.namespace), None);
    (resized.asks, resized.is_admissible)
}

/// The CPU of the first container as `request/limit`, with a `!` if the pod would be turned away.
fn cpu(policy: &str, resources: &str, limits: &str) -> String {
    let advising = autoscaler("d", "Initial").with(&for_all_containers(policy)).set("", &recommending("cpu: 2"));
    let mut pod = member("p", "").set("spec.containers.0.resources", resources);
    pod["spec"]["containers"].as_array_mut().unwrap().push(yaml("{name: side, resources: {limits: {cpu: 1}}}"));
    let (asks, is_admissible) = admitted(advising, pod, limits);
    let [request, limit] = [asks[0].requests[0], asks[0].limits[0]]
        .map(|stated| stated.map(|quantity| quantity.to_string()).unwrap_or_default());
    format!("{request}/{limit}{}", if is_admissible { "" } else { "!" })
}

#[test]
fn requests_and_limits_follow_the_target_through_each_bound_in_turn() {
    let (auto, only, both) =
        ("mode: Auto", "controlledValues: RequestsOnly", "requests: {cpu: 300m}, limits: {cpu: 1}");
    for (policy, resources, limits, expected) in [
        (auto, "", "", "2/"),
        (auto, both, "", "2/6666m"),
        (auto, "limits: {cpu: 1}", "", "2/2"),
        (auto, "requests: {cpu: 1}", "{type: Container, default: {cpu: 3}}", "2/6"),
        (only, both, "", "1/1"),
        (auto, "limits: {cpu: 0}", "", "0/0"),
        ("maxAllowed: {cpu: 25m}", "requests: {cpu: 1}, limits: {cpu: 1010m}", "", "25m/26m"),
        (
            only,
            "requests: {cpu: 9}, limits: {cpu: 10}",
            "{type: Container, maxLimitRequestRatio: {cpu: 3}}",
            "3334m/10",
        ),
        (only, "requests: {cpu: 9}, limits: {cpu: 10}", "{type: Pod, maxLimitRequestRatio: {cpu: 2}}", "9/10"),
        ("mode: 'Off'", both, "", "300m/1"),
        (auto, both, "{type: Container, max: {cpu: 5}}", "1500m/5"),
        (auto, both, "{type: Container, min: {cpu: 3}}", "3/10!"),
        (auto, "limits: {cpu: 1}", "{type: Pod, max: {cpu: 2500m}}", "1500m/1500m"),
        (auto, "limits: {cpu: 1}", "{type: Pod, min: {cpu: 5}}", "4/4"),
        ("minAllowed: {cpu: 3}", "limits: {cpu: 1}", "{type: Container, max: {cpu: 1}}", "1/1"),
        ("startupBoost: {cpu: {type: Factor, factor: 3}}", both, "", "6/20"),
        (
            "startupBoost: {cpu: {type: Factor, factor: 3}}",
            "limits: {cpu: 1}",
            "{type: Container, max: {cpu: 5}}",
            "5/5",
        ),
    ] {
        assert_eq!(cpu(policy, resources, limits), expected, "{policy}; {resources}; {limits}");
    }
}

#[test]
fn no_request_is_ever_above_its_limit_and_a_second_admission_changes_none() {
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..500 {
        let mut memory =
            || format!("{}.{}{}", random.u32(1..999), random.u32(..999), ["Gi", "Mi", "", "P"][random.usize(..4)]);
        let [low, high] = [memory(), memory()]
            .into_iter()
            .sorted_by_key(|amount| amount.parse::<Quantity>().unwrap())
            .collect_array()
            .unwrap();
        let target = format!("memory: '{}'", memory());
        let policy = ["controlledValues: RequestsOnly", "mode: Auto"][random.usize(..2)];
        let advising = autoscaler("d", "Initial").with(&for_all_containers(policy)).set("", &recommending(&target));
        let admit = |request: &str, limit: &str| {
            let resources = format!("requests: {{memory: '{request}'}}, limits: {{memory: '{limit}'}}");
            let ask =
                admitted(advising.clone(), member("p", "").set("spec.containers.0.resources", &resources), "").0[0];
            [ask.requests[1].unwrap(), ask.limits[1].unwrap()]
        };
        let [request, limit] = admit([&low, &high][random.usize(..2)], &high);
        assert!(request <= limit, "{request} > {limit} for {low}, {high} and {target}");
        assert_eq!(admit(&request.to_string(), &limit.to_string())[0], request);
    }
}

/// Each container is its name, its memory as both request and limit, and its target. Returns what each is given.
fn memory(containers: &[[&str; 3]], policies: &str, pod: &str, limits: &str) -> String {
    let written = containers
        .iter()
        .map(|[name, resources, _]| format!("{{name: {name}, resources: {{limits: {{memory: {resources}}}}}}}"));
    let targets =
        containers.iter().map(|[name, _, target]| format!("{{containerName: {name}, target: {{memory: {target}}}}}"));
    let advising = autoscaler("d", "Initial")
        .with(&format!("resourcePolicy: {{containerPolicies: [{policies}]}}"))
        .set("status.recommendation", &format!("containerRecommendations: [{}]", targets.format(", ")));
    let pod = member("p", "").with(&format!("containers: [{}]", written.format(", "))).with(pod);
    let (asks, is_admissible) = admitted(advising, pod, limits);
    assert!(is_admissible);
    asks.iter().map(|ask| ask.limits[1].unwrap()).join(" ")
}

#[test]
fn a_pod_grows_into_what_its_limit_range_leaves_beside_sidecars_and_minimums() {
    let (max, two) = ("{type: Pod, max: {memory: 7Gi}}", [["main", "1Gi", "12Gi"], ["helper", "1Gi", "1Gi"]]);
    assert_eq!(memory(&two, "", "", max), "6Gi 1Gi");
    let shrinking = [two[0], ["helper", "2Gi", "100Mi"]];
    assert_eq!(memory(&shrinking, "", "", &format!("{max}, {{type: Container, min: {{memory: 1Gi}}}}")), "6Gi 1Gi");
    assert_eq!(memory(&two, "{containerName: helper, minAllowed: {memory: 2Gi}}", "", max), "5Gi 2Gi");
    assert_eq!(memory(&two, "{containerName: main, minAllowed: {memory: 9Gi}}", "", max), "6Gi 1Gi");
    assert_eq!(memory(&[two[0], ["helper", "1Gi", "12Gi"]], "", "", max), "3584Mi 3584Mi");

    let init = |policy| {
        format!(
            "initContainers: [{{name: i, {policy} resources: {{requests: {{memory: 1Mi}}, limits: {{memory: 3Gi}}}}}}]"
        )
    };
    assert_eq!(memory(&two, "", &init("restartPolicy: Always,"), max), "3Gi 1Gi 3Gi");
    assert_eq!(memory(&two, "", &init(""), max), "6Gi 1Gi");
    assert_eq!(memory(&two, "", "overhead: {memory: 1Gi}", max), "6Gi 1Gi");
    let at_least = "{type: Pod, min: {memory: 5Gi}}, {type: Container, max: {memory: 3Gi}}";
    assert_eq!(memory(&[["main", "3Gi", "2Gi"], ["helper", "3Gi", "512Mi"]], "", "", at_least), "3Gi 2Gi");
}

#[test]
fn no_recommendation_takes_memory_under_a_heap_or_while_its_history_is_short() {
    let limit = |status: &str, container: &str| {
        let advising = autoscaler("d", "Initial").set("", &recommending("memory: 1Gi")).set("status", status);
        let pod =
            member("p", "").set("spec.containers.0", &format!("resources: {{limits: {{memory: 4Gi}}}}, {container}"));
        admitted(advising, pod, "").0[0].limits[1].unwrap().units() >> 20
    };
    assert_eq!([limit("", ""), limit("", "args: [-Xmx3g]"), limit("", "args: [-Xmx8g]")], [1024, 3532, 4096]);
    assert_eq!(limit("conditions: [{type: LowConfidence, status: 'True'}]", ""), 4096);
}
