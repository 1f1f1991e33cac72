use crate::*;

#[test]
fn the_heaviest_overlay_reprices_without_stacking() {
    let price = |overlays: &[Value]| {
        plan(&[&[pool("p"), pod("p", "cpu: 1")], overlays].concat()).0["pricePerHour"].as_f64().unwrap()
    };
    assert_eq!(price(&[overlay("a", "small", "price: '0.02'")]), 0.02);
    assert_eq!(price(&[overlay("a", "small", "priceAdjustment: '+0.5'")]), 0.19);
    assert_eq!(price(&[overlay("a", "large", "priceAdjustment: '-9'")]), 0.0);
    let halved = overlay("a", "small", "priceAdjustment: -50%, weight: 2");
    assert_eq!(price(&[halved, overlay("b", "small", "priceAdjustment: -90%, weight: 1")]), 0.05);
    let of_other_pool = format!("requirements: [{{key: {NODE_POOL}, operator: In, values: [q]}}]");
    assert_eq!(price(&[overlay("a", "small", "price: '0'").with(&of_other_pool)]), 0.1);
}

#[test]
fn an_overlay_that_clashes_or_is_invalid_is_left_out_alone() {
    let overlays = [
        overlay("a", "small", "price: '0.01'"),
        overlay("b", "small", "price: '0.02'"),
        overlay("c", "small", "price: cheap, weight: 9"),
        overlay("d", "small", "capacity: {cpu: 9}"),
    ];
    let plan = plan(&[&[pool("p"), pod("p", "cpu: 1")], &overlays[..]].concat());
    assert_eq!(plan.0["pricePerHour"], 0.02);
    for words in
        ["a is left out: spec.weight: NodeOverlay b", "c is left out: spec.price", "d is left out: spec.capacity.cpu"]
    {
        assert!(plan.notes().contains(words), "{}", plan.notes());
    }
}

#[test]
fn an_overlay_applies_to_the_implicit_pool_and_one_that_selects_nothing_is_noted() {
    let plan = plan(&[pod("p", "cpu: 1"), overlay("a", "small", "price: '0.02'"), overlay("b", "smal", "price: '0'")]);
    assert!(plan.0["pricePerHour"] == 0.02 && plan.notes().contains("NodeOverlay b changes nothing"), "{plan:?}");
}

#[test]
fn an_overlay_adds_a_resource_unless_its_gate_is_off() {
    let objects =
        [pool("p"), pod("p", "example.com/fuse: 1"), overlay("a", "medium", "capacity: {example.com/fuse: 2}")];
    assert_eq!(plan(&objects).types(), "medium");
    plan_with(CATALOG, &["--feature-gates=NodeOverlay=false"], &objects).leaves(1, &["example.com/fuse"]);
}

#[test]
fn a_buffer_is_the_larger_of_its_counts_within_its_limits() {
    let mut template = object("v1", "PodTemplate", "t", "");
    template["template"] = deployment("t", 1, "cpu: 1")["spec"]["template"].clone();
    let with = |fields: &str| plan(&[template.clone(), deployment("d", 10, "cpu: 1"), capacity_buffer("b", fields)]);
    let (by_template, by_workload) = ("podTemplateRef: {name: t}", "scalableRef: {kind: Deployment, name: d}");
    for (fields, pods) in [
        (format!("{by_template}, replicas: 3"), 3),
        (format!("{by_template}, limits: {{cpu: 2500m}}"), 2),
        (format!("{by_workload}, percentage: 21, replicas: 2"), 3),
        (format!("{by_workload}, percentage: 21, replicas: 5, limits: {{cpu: 4}}"), 4),
        (format!("{by_workload}, replicas: 5, provisioningStrategy: other"), 0),
    ] {
        assert_eq!(with(&fields).placed(), 10 + pods, "{fields}");
    }
    for (fields, words) in [
        ("podTemplateRef: {name: absent}, replicas: 1".into(), "names nothing"),
        (format!("{by_template}, limits: {{memory: 1Gi}}"), "it needs replicas"),
        (format!("{by_template}, replicas: 2000000000"), "the most is 100000"),
    ] {
        let plan = with(&fields);
        assert!(plan.placed() == 10 && plan.notes().contains(words), "{}", plan.notes());
    }
}

#[test]
fn real_pods_come_before_a_buffer_under_a_limit() {
    let buffer = capacity_buffer("b", "scalableRef: {kind: Deployment, name: d}, replicas: 2");
    let plan = plan(&[pool("p").set("spec.limits", "cpu: 4"), deployment("d", 2, "cpu: 2"), buffer]);
    plan.leaves(2, &["limits.cpu"]);
    assert_eq!(plan.0["unschedulable"][0]["workload"], "CapacityBuffer/default/b");
}
