use crate::*;

const MARKETS: &str = "name,zones,price:on-demand,price:spot,price:reserved,count:reserved,allocatable:cpu,allocatable:memory\n\
    one,a,1.0,1.2,0.5,2,1,1Gi\n";

fn requiring(name: &str, requirement: &str) -> Value {
    pool(name).with(&format!("requirements: [{{{requirement}}}]"))
}

fn limited(limits: &str) -> Value {
    pool("p").set("spec.limits", limits)
}

#[test]
fn weight_comes_before_price_and_price_before_name() {
    let (dear, cheap) = (requiring("z-dear", "key: cores, operator: Gte, values: ['8']"), pool("cheap"));
    assert_eq!(plan(&[dear.clone(), cheap.clone(), pod("p", "")]).all("nodePool"), "cheap");
    assert_eq!(plan(&[dear.set("spec", "weight: 1"), cheap, pod("p", "")]).all("nodePool"), "z-dear");
}

#[test]
fn a_heavier_pool_spills_over_at_its_limit() {
    let first = limited("cpu: 4").set("spec", "weight: 5");
    assert_eq!(plan(&[first, pool("rest"), deployment("d", 2, "cpu: 3")]).all("nodePool"), "p rest");
}

#[test]
fn a_node_limit_holds_within_one_plan_and_is_spent_on_large_nodes() {
    assert_eq!(plan(&[limited("nodes: 1"), deployment("d", 8, "cpu: 1")]).types(), "large");
    let apart = deployment("d", 3, "").with(&affinity("podAntiAffinity", "d", HOSTNAME));
    plan(&[limited("nodes: 2"), apart]).leaves(1, &["limit of 2 nodes", "raise limits.nodes to 3"]);
}

#[test]
fn resource_limits_are_exact_and_count_the_nodes_that_exist() {
    assert_eq!(plan(&[limited("cpu: 6"), deployment("d", 6, "cpu: 1")]).types(), "medium small");
    let in_pool = node("n1", 4, "karpenter.sh/nodepool: p").with("unschedulable: true");
    plan(&[limited("cpu: 6"), in_pool, deployment("d", 3, "cpu: 1")])
        .leaves(1, &["limit of 6 cpu", "raise limits.cpu to 8"]);
}

#[test]
fn higher_priority_goes_first_when_a_limit_binds() {
    let class = object("scheduling.k8s.io/v1", "PriorityClass", "high", "value: 100");
    let plan = plan(&[
        limited("cpu: 2"),
        deployment("a-low", 2, "cpu: 1"),
        pod("z-high", "cpu: 2").with("priorityClassName: high"),
        class,
    ]);
    assert_eq!(plan.nodes()[0]["pods"], yaml("[{workload: Pod/default/z-high, count: 1}]"));
}

#[test]
fn reservations_go_first_until_used_up_then_spot_then_on_demand() {
    let markets = |pool| plan_with(MARKETS, &[], &[pool, deployment("d", 3, "cpu: 1")]).all("capacityType");
    assert_eq!(markets(pool("p")), "reserved reserved spot");
    let no_spot = requiring("p", "key: karpenter.sh/capacity-type, operator: NotIn, values: [spot]");
    assert_eq!(markets(no_spot), "on-demand reserved reserved");
}

#[test]
fn min_values_keep_nodes_small_enough_to_have_a_choice() {
    let varied = requiring("p", "key: node.kubernetes.io/instance-type, operator: Exists, minValues: 4");
    assert_eq!(plan(&[varied.clone(), deployment("d", 4, "cpu: 1")]).types(), "small small");
    let large = [varied, pod("p", "cpu: 3")];
    plan(&large).leaves(1, &["asks for 4 values", "have 3"]);
    assert_eq!(plan_with(CATALOG, &["--min-values-policy", "BestEffort"], &large).types(), "medium");
}

#[test]
fn a_custom_key_takes_the_value_that_each_pod_needs() {
    let teams = requiring("p", "key: team, operator: Exists");
    let member = |team| pod(team, "").with(&format!("nodeSelector: {{team: {team}}}"));
    assert_eq!(plan(&[teams, member("red"), member("blue")]).nodes().len(), 2);
    let labelled = pool("p").set("spec.template.metadata.labels", "team: red");
    plan(&[labelled, member("red"), member("blue")]).leaves(1, &["team=blue", "offers only red"]);
}

#[test]
fn pools_that_cannot_launch_are_skipped_with_a_note() {
    let unready =
        "conditions: [{type: Ready, status: 'False', reason: Why, lastTransitionTime: '2026-01-01T00:00:00Z'}]";
    let pools = [
        pool("a").set("status", unready),
        pool("b").set("spec", "replicas: 2"),
        pool("c").set("metadata", "deletionTimestamp: '2026-01-01T00:00:00Z'"),
    ];
    let plan = plan(&[&pools[..], &[pod("p", "")]].concat());
    plan.leaves(1, &["no ready NodePool"]);
    assert_eq!(plan.notes().matches("is skipped").count(), 3);
}

#[test]
fn a_pool_with_no_types_names_the_requirement() {
    plan(&[requiring("p", "key: cores, operator: Gt, values: ['64']"), pod("p", "")])
        .leaves(1, &["allows no instance type", "cores > 64"]);
}

#[test]
fn without_a_pool_an_implicit_one_is_used_and_announced() {
    assert!(plan(&[pod("p", "")]).notes().contains("implicit"));
    assert_eq!(plan(&[pool("p"), pod("p", "cpu: 1")]).notes(), "");
}

fn doubling(market: &str, prices: [f64; 4]) -> String {
    let rows = prices.iter().enumerate().map(|(at, price)| format!("c{},{price},{0},1Ti", 1 << at));
    format!("name,price:{market},allocatable:cpu,allocatable:memory\n{}", rows.format("\n"))
}

#[test]
fn at_equal_prices_smaller_nodes_leave_more_types_to_fall_back_on() {
    let types = |prices| plan_with(&doubling("on-demand", prices), &[], &[deployment("d", 4, "cpu: 2")]).types();
    assert_eq!(types([1.0, 2.0, 4.0, 8.0]), "c2 c2 c2 c2");
    assert_eq!(types([1.0, 2.0, 4.0, 7.9]), "c8");
}

#[test]
fn a_spot_node_is_kept_small_enough_for_several_types() {
    let catalog = doubling("spot", [1.0, 1.9, 3.7, 7.0]);
    assert_eq!(plan_with(&catalog, &[], &[deployment("d", 8, "cpu: 1")]).types(), "c2 c2 c2 c2");
    assert_eq!(plan_with(&catalog, &[], &[pod("p", "cpu: 8")]).types(), "c8");
    assert_eq!(plan_with(&catalog, &[], &[deployment("d", 30, "cpu: 600m")]).nodes().len(), 10);
    let too_few = catalog.lines().take(3).join("\n");
    assert_eq!(plan_with(&too_few, &[], &[deployment("d", 4, "cpu: 1")]).types(), "c2 c2");
}

#[test]
fn settings_that_can_have_no_effect_get_a_note() {
    let mistyped = requiring("p", "key: karpenter.k8s.aws/instance-famly, operator: In, values: [m5]")
        .set("spec.limits", "cores: 10");
    let notes = plan(&[mistyped, pod("p", "")]).notes();
    assert!(["instance-famly", "has cores", "request nothing"].iter().all(|words| notes.contains(words)), "{notes}");
}

#[test]
fn the_fix_names_every_limit_that_the_next_node_would_pass() {
    plan(&[limited("cpu: 2, memory: 8Gi"), deployment("d", 2, "cpu: 2")])
        .leaves(1, &["limits.cpu to 4 and limits.memory to 16Gi"]);
}

#[test]
fn a_custom_label_is_chosen_to_avoid_a_daemon() {
    let tiered = pool("p").with("requirements: [{key: tier, operator: In, values: [a, b]}]");
    let plan = plan(&[tiered, daemon_set("heavy", "cpu: 2").with("nodeSelector: {tier: a}"), pod("p", "cpu: 1")]);
    assert_eq!((plan.types().as_str(), plan.0["lowerBoundPerHour"].as_f64()), ("small", Some(0.1)));
}

#[test]
fn no_floor_is_claimed_over_label_combinations_that_were_not_tried() {
    let one_of = |key: &str| format!("{{key: {key}, operator: In, values: [a, b, c, d, e, f]}}");
    let wide = pool("p").with(&format!("requirements: [{}, {}]", one_of("team"), one_of("env")));
    let floor = |selectors: [&str; 2]| {
        let [a, b] = selectors.map(|fields| format!("nodeSelector: {{{fields}}}"));
        let pods = [pod("a", "cpu: 1900m, memory: 1Gi").with(&a), pod("b", "cpu: 100m, memory: 7Gi").with(&b)];
        plan(&[std::slice::from_ref(&wide), &pods[..]].concat()).0["lowerBoundPerHour"].as_f64().unwrap()
    };
    // One small node labelled for both would hold the first pair.
    assert!(floor(["team: b", "env: b"]) <= 0.1 && floor(["team: b, env: a", "team: a, env: b"]) > 0.1);
}

#[test]
fn a_misspelled_gate_is_pointed_out() {
    let notes = plan_with(CATALOG, &["--feature-gates=NodeOverlays=true"], &[pool("p")]).notes();
    assert!(notes.contains("gate NodeOverlays is ignored"), "{notes}");
}
