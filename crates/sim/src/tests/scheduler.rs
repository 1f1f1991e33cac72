use tonnage_api::objects::Taint;

use super::*;

const BY_APP: &str = "labelSelector: {matchLabels: {app: web}}";

/// Where the pods of `web` go, once all nodes are there.
fn placement(machines: &[MachineSpec], others: &[Value], replicas: u32, pod: &str) -> Vec<usize> {
    let mut cluster = Cluster::new(machines, &[others, &[deployment("web", 0, "1", pod)]].concat());
    cluster.scale("web", replicas);
    assert_eq!(cluster.broken_rules(), []);
    cluster.placement("web")
}

fn pinned(name: &str, cpu: &str, zone: &str, more: &str) -> Value {
    deployment(name, 1, cpu, &format!("nodeSelector: {{{}: {zone}}}, {more}", keys::ZONE))
}

#[test]
fn a_pod_goes_to_the_least_allocated_node() {
    assert_eq!(placement(&[machine("a", 4), machine("a", 16), machine("a", 8)], &[], 1, ""), [0, 1, 0]);
    assert_eq!(placement(&[machine("a", 16), machine("b", 8)], &[pinned("big", "12", "a", "")], 1, ""), [0, 1]);
}

#[test]
fn the_default_spread_outweighs_free_room() {
    assert_eq!(placement(&[machine("a", 64), machine("b", 8)], &[], 4, ""), [2, 2]);
}

#[test]
fn a_pod_that_fits_nowhere_is_unschedulable_until_room_is_freed() {
    let mut cluster =
        Cluster::new(&[machine("a", 4)], &[deployment("first", 1, "3", ""), deployment("web", 0, "2", "")]);
    cluster.scale("web", 1);
    assert!(cluster.pods("web")[0].unschedulable.is_some());
    cluster.scale("first", 0);
    assert!(cluster.pods("web")[0].is_serving());
}

#[test]
fn taints_repel_and_soft_ones_discourage() {
    let tainted = |effect| MachineSpec { taints: vec![Taint::new("team", effect)], ..machine("a", 64) };
    assert_eq!(placement(&[tainted("NoSchedule"), machine("a", 2)], &[], 3, ""), [0, 2]);
    assert_eq!(placement(&[tainted("PreferNoSchedule"), machine("a", 2)], &[], 3, ""), [1, 2]);
    assert_eq!(placement(&[tainted("NoSchedule")], &[], 3, "tolerations: [{key: team, operator: Exists}]"), [3]);
}

#[test]
fn preferred_node_affinity_outweighs_free_room() {
    let preference = format!(
        "{{weight: 1, preference: {{matchExpressions: [{{key: {}, operator: In, values: [b]}}]}}}}",
        keys::ZONE
    );
    let pod =
        format!("affinity: {{nodeAffinity: {{preferredDuringSchedulingIgnoredDuringExecution: [{preference}]}}}}");
    assert_eq!(placement(&[machine("a", 64), machine("b", 2)], &[], 1, &pod), [0, 1]);
}

#[test]
fn a_host_port_is_used_once_on_a_node() {
    let pod = "containers: [{name: main, ports: [{containerPort: 80, hostPort: 80}]}]";
    assert_eq!(placement(&[machine("a", 8), machine("a", 8)], &[], 3, pod), [1, 1]);
}

#[test]
fn anti_affinity_holds_in_both_directions() {
    let apart = |key| {
        format!(
            "affinity: {{podAntiAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: [{{topologyKey: {key}, {BY_APP}}}]}}}}"
        )
    };
    let machines = [machine("a", 8), machine("a", 8), machine("b", 8)];
    assert_eq!(placement(&machines, &[], 5, &apart(keys::HOSTNAME)), [1, 1, 1]);
    assert_eq!(placement(&machines, &[pinned("loner", "1", "a", &apart(keys::ZONE))], 3, ""), [0, 0, 3]);
}

#[test]
fn affinity_follows_its_pods_and_the_first_of_a_set_goes_anywhere() {
    let near = |app: &str| {
        let term = format!("{{topologyKey: {}, labelSelector: {{matchLabels: {{app: {app}}}}}}}", keys::ZONE);
        format!("affinity: {{podAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: [{term}]}}}}")
    };
    let machines = [machine("a", 64), machine("b", 8)];
    assert_eq!(placement(&machines, &[pinned("db", "1", "b", "")], 3, &near("db")), [0, 3]);
    assert_eq!(placement(&machines, &[], 3, &near("web")), [3, 0]);
    assert_eq!(placement(&machines, &[], 3, &near("absent")), [0, 0]);
}

#[test]
fn a_full_zone_holds_back_a_required_spread() {
    let spread = |more: &str| {
        format!(
            "topologySpreadConstraints: [{{topologyKey: {}, maxSkew: 1, whenUnsatisfiable: DoNotSchedule, {BY_APP}, {more}}}]",
            keys::ZONE
        )
    };
    let machines = [machine("a", 64), machine("b", 2)];
    assert_eq!(placement(&machines, &[], 9, &spread("")), [3, 2]);
    assert_eq!(placement(&machines, &[], 9, &spread("minDomains: 3")), [1, 1]);
}
