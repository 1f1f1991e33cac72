use tonnage_api::Key;
use tonnage_api::vertical::Ask;
use tonnage_model::Quantity;

use crate::*;

/// What the webhook would give each container, and whether a LimitRange would let that pass.
fn admitted(autoscaler: Value, pod: Value, limits: &str) -> (Vec<Ask>, bool) {
    let range = object("v1", "LimitRange", "r", "").with(&format!("limits: [{limits}]"));
    let (inventory, key) =
        (inventory(1, &[autoscaler, pod, range]), Key { namespace: "default".into(), name: "p".into() });
    let sizing = inventory.pod(&key).unwrap().sizing().unwrap();
    let resized =
        inventory.autoscaler_of(&key.namespace, sizing).unwrap().admit(sizing, &inventory.ranges(&key.namespace), None);
    (resized.asks, resized.is_admissible)
}

/// The CPU of the first container as `request/limit`, with a `!` if the pod would be turned away.
fn cpu(policy: &str, resources: &str, limits: &str) -> String {
    let advising = autoscaler("d", "Initial").with(&for_all_containers(policy)).set("", &recommending("cpu: 2"));
    let mut pod = member("p", "").set("spec.containers.0.resources", resources);
    pod["spec"]["containers"].as_array_mut().unwrap().push(yaml("{name: side, resources: {limits: {cpu: 1}}}"));
    let (asks, is_admissible) = admitted(advising, pod, limits);
    let [request, limit] =
        [asks[0].requests[0], asks[0].limits[0]].map(|own| own.map(|own| own.to_string()).unwrap_or_default());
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
        (auto, both, "{type: Container, min: {cpu: 3}}", "3/10"),
        (auto, "limits: {cpu: 1}", "{type: Pod, max: {cpu: 2500m}}", "1500m/1500m"),
        (auto, "limits: {cpu: 1}", "{type: Pod, min: {cpu: 5}}", "4/4"),
        ("minAllowed: {cpu: 3}", "limits: {cpu: 1}", "{type: Container, max: {cpu: 1}}", "3/3!"),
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
            .sorted_by_key(|own| own.parse::<Quantity>().unwrap())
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
