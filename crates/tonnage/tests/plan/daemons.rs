use crate::*;

fn on_cores(operator: &str, cores: u32) -> String {
    node_affinity(&[&format!("{{key: cores, operator: {operator}, values: ['{cores}']}}")])
}

fn daemon_pod(name: &str, cpu: &str, day: u32) -> Value {
    let metadata =
        format!("creationTimestamp: '2026-01-0{day}T00:00:00Z', ownerReferences: [{{kind: DaemonSet, name: agent}}]");
    let own_node = "{nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [full]}]}]}";
    let spec = format!(
        "nodeName: full, affinity: {{nodeAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: {own_node}}}}}"
    );
    pod(name, &format!("cpu: {cpu}")).set("metadata", &metadata).with(&spec)
}

#[test]
fn each_offering_carries_only_its_own_daemons() {
    let (on_small, on_others) =
        (daemon_set("a", "cpu: 1").with(&on_cores("Lt", 4)), daemon_set("b", "cpu: 1").with(&on_cores("Gt", 2)));
    assert_eq!(plan(&[on_small.clone(), on_others.clone(), pod("p", "cpu: 1")]).types(), "small");
    assert_eq!(plan(&[on_small, on_others, pod("p", "cpu: 3")]).types(), "medium");
}

#[test]
fn a_daemon_that_does_not_tolerate_the_pool_takes_no_room() {
    let tainted = pool("p").with("taints: [{key: k, effect: NoSchedule}]");
    let tolerant = "tolerations: [{operator: Exists}]";
    let types = |daemon| plan(&[tainted.clone(), daemon, pod("p", "cpu: 2").with(tolerant)]).types();
    assert_eq!(
        (types(daemon_set("a", "cpu: 1")), types(daemon_set("a", "cpu: 1").with(tolerant))),
        ("small".into(), "medium".into())
    );
}

#[test]
fn a_daemons_requests_get_the_same_defaults_as_any_pods() {
    let range = object("v1", "LimitRange", "r", "spec: {limits: [{type: Container, defaultRequest: {cpu: 600m}}]}");
    let limited = daemon_set("b", "").set("spec.template.spec.containers.0.resources.limits", "cpu: 600m");
    assert_eq!(plan(&[range, daemon_set("a", ""), limited, pod("p", "cpu: 1")]).types(), "medium");
}

#[test]
fn requests_come_from_the_newest_pod_and_node_affinity_from_the_template() {
    let types = |old, new| {
        let pods = [daemon_pod("z-old", old, 1), daemon_pod("a-new", new, 2)];
        plan(&[&pods[..], &[node("full", 0, ""), daemon_set("agent", "cpu: 100m"), pod("p", "cpu: 1500m")]].concat())
            .types()
    };
    assert_eq!((types("100m", "1"), types("1", "100m")), ("medium".into(), "small".into()));
}

#[test]
fn room_is_kept_for_a_daemon_that_has_yet_to_arrive_and_only_for_that() {
    let cluster = [node("full", 4, ""), daemon_set("agent", "cpu: 1"), deployment("d", 4, "cpu: 1")];
    assert_eq!(plan(&cluster).on_existing(), "full:3");
    assert_eq!(plan(&[&cluster[..], &[daemon_pod("here", "1", 1)]].concat()).on_existing(), "full:3");
}

#[test]
fn a_daemons_host_port_rules_out_its_nodes() {
    let port = "ports: [{containerPort: 80, hostPort: 80}]";
    let (daemon, user) = (
        daemon_set("proxy", "").set("spec.template.spec.containers.0", port),
        pod("p", "").set("spec.containers.0", port),
    );
    plan(&[daemon.clone(), user.clone()]).leaves(1, &["host port 80/TCP", "DaemonSet default/proxy"]);
    assert_eq!(plan(&[daemon.with(&on_cores("Lt", 4)), user]).types(), "medium");
}
