use crate::*;

fn wanting(terms: &[&str]) -> Value {
    pod("p", "cpu: 1").with(&node_affinity(terms))
}

fn preferring(preferences: &[(u32, &str)]) -> Value {
    let terms = preferences
        .iter()
        .map(|(weight, term)| format!("{{weight: {weight}, preference: {{matchExpressions: [{term}]}}}}"));
    let list = terms.format(", ");
    pod("p", "cpu: 1")
        .with(&format!("affinity: {{nodeAffinity: {{preferredDuringSchedulingIgnoredDuringExecution: [{list}]}}}}"))
}

#[test]
fn every_operator_selects() {
    for (term, expected) in [
        ("{key: cores, operator: In, values: ['4', '8']}", "medium"),
        ("{key: cores, operator: NotIn, values: ['2', '4']}", "large"),
        ("{key: cores, operator: Gt, values: ['2']}", "medium"),
        ("{key: cores, operator: Lt, values: ['4']}", "small"),
        ("{key: family, operator: Exists}, {key: absent, operator: DoesNotExist}", "small"),
    ] {
        assert_eq!(plan(&[wanting(&[term])]).types(), expected, "{term}");
    }
    plan(&[wanting(&["{key: absent, operator: Exists}"])]).leaves(1, &["label absent", "sets no such label"]);
}

#[test]
fn the_cheapest_alternative_term_wins_whatever_its_position() {
    let cores = |count| format!("{{key: cores, operator: In, values: ['{count}']}}");
    assert_eq!(plan(&[wanting(&[&cores(64), &cores(8), &cores(4)])]).types(), "medium");
}

#[test]
fn deprecated_label_names_read_as_the_current_ones() {
    let old = "nodeSelector: {failure-domain.beta.kubernetes.io/zone: b, beta.kubernetes.io/instance-type: large}";
    let plan = plan(&[pod("p", "").with(old)]);
    assert_eq!((plan.types(), plan.all("zone")), ("large".into(), "b".into()));
}

#[test]
fn taints_need_a_toleration_and_startup_taints_do_not() {
    let tainted = |field| pool("p").with(&format!("{field}: [{{key: team, value: ml, effect: NoSchedule}}]"));
    plan(&[tainted("taints"), pod("p", "")]).leaves(1, &["taint team=ml:NoSchedule", "add a toleration"]);
    plan(&[tainted("taints"), pod("p", "").with("tolerations: [{key: team, value: web}]")]).leaves(1, &["taint"]);
    assert_eq!(plan(&[tainted("taints"), pod("p", "").with("tolerations: [{key: team, value: ml}]")]).types(), "small");
    assert_eq!(plan(&[tainted("startupTaints"), pod("p", "")]).types(), "small");
}

#[test]
fn prefer_no_schedule_only_discourages() {
    let soft = pool("soft").with("taints: [{key: k, effect: PreferNoSchedule}]");
    assert_eq!(plan(&[soft.clone(), pod("p", "")]).all("nodePool"), "soft");
    assert_eq!(plan(&[soft, pool("z"), pod("p", "")]).all("nodePool"), "z");
}

#[test]
fn a_host_port_is_taken_for_its_protocol_and_address() {
    let binding =
        |name, port: &str| pod(name, "").set("spec.containers.0", &format!("ports: [{{containerPort: 80, {port}}}]"));
    let nodes = |other| plan(&[binding("a", "hostPort: 80, hostIP: 10.0.0.1"), other]).nodes().len();
    assert_eq!(nodes(binding("b", "hostPort: 80")), 2);
    assert_eq!(nodes(binding("b", "").with("hostNetwork: true")), 2);
    assert_eq!(nodes(binding("b", "")), 1);
    assert_eq!(nodes(binding("b", "hostPort: 80, protocol: UDP")), 1);
    assert_eq!(nodes(binding("b", "hostPort: 80, hostIP: 10.0.0.2")), 1);
}

#[test]
fn preferences_are_kept_where_possible_and_dropped_where_not() {
    let (large, nowhere) = ("{key: cores, operator: In, values: ['8']}", "{key: absent, operator: Exists}");
    let medium = "{key: cores, operator: In, values: ['4']}";
    assert_eq!(plan(&[preferring(&[(90, nowhere), (10, large)])]).types(), "large");
    assert_eq!(plan(&[preferring(&[(10, large), (90, medium)])]).types(), "medium");
    assert_eq!(plan_with(CATALOG, &["--preference-policy", "Ignore"], &[preferring(&[(10, large)])]).types(), "small");
}

#[test]
fn only_a_required_rule_opts_out_of_pools() {
    let unmanaged = "{key: karpenter.sh/nodepool, operator: DoesNotExist}";
    assert_eq!(plan(&[preferring(&[(1, unmanaged)])]).types(), "small");
    plan(&[wanting(&[unmanaged])]).leaves(1, &["opts out"]);
    assert_eq!(plan(&[wanting(&[unmanaged]), node("own", 4, "")]).on_existing(), "own:1");
}
