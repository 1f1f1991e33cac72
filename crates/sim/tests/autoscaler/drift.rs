//! Drift, expiry and repair.

use std::time::Duration;

use crate::*;

#[test]
fn a_replacement_that_never_starts_leaves_the_node_as_it_was() {
    let objects = [pool("p"), deployment("d", 1, "cpu: 1")];
    let mut cluster =
        Cluster::with_settings(&objects, |settings| settings.replacement_timeout = Duration::from_mins(1));
    let before = cluster.await_pods(1);
    cluster.simulation.machines().failing_boots = 1;
    cluster.change_template("p");
    cluster.await_event("DisruptionBlocked", "not ready in time");
    cluster.await_true("the taint to go", |cluster| !is_disrupted(&cluster.list("Node")[0]));
    assert_eq!(cluster.await_pods(1), before);
}

#[test]
fn an_invalid_pool_or_schedule_says_so_and_removes_nothing() {
    let names = ["schedule", "taints", "valid"];
    let pools = names.map(|name| pool(name).with(&format!("taints: [{{key: {name}, effect: NoSchedule}}]")));
    let workloads = names.map(|name| deployment(name, 1, "").with(&format!("tolerations: [{{key: {name}}}]")));
    let mut cluster = Cluster::new(&[pools, workloads].concat());
    cluster.await_pods(3);
    let budget = "{nodes: '1', schedule: '0 9 * * someday', duration: 1h}";
    cluster.patch("NodePool/schedule", &format!("spec: {{disruption: {{budgets: [{budget}]}}}}"));
    cluster.patch("NodePool/taints", "spec: {template: {spec: {startupTaints: [{key: taints, effect: NoSchedule}]}}}");
    let message = cluster.await_condition("NodePool/schedule", ["DisruptionValid", "False", "InvalidDisruption"]);
    assert!(message.starts_with("spec.disruption.budgets[0].schedule"), "{message}");
    cluster.await_event("DisruptionValid", &message);
    for name in names {
        cluster.change_template(name);
        cluster.scale(name, 0);
    }
    cluster.run(900);
    assert_eq!(cluster.labels("NodeClaim", NODE_POOL), "schedule taints");
    assert!(!cluster.list("Node").iter().any(is_disrupted));
}

#[test]
fn drifted_nodes_are_replaced_first_within_their_budget() {
    let budgets =
        "consolidateAfter: Never, budgets: [{nodes: '2', reasons: [Drifted]}, {nodes: '0', reasons: [Empty]}]";
    let mut cluster = Cluster::new(&[pool("p").set("spec.disruption", budgets), apart("d", 3)]);
    cluster.await_pods(3);
    let old = cluster.names("NodeClaim");
    cluster.change_template("p");
    cluster.await_condition(&format!("NodeClaim/{}", old[0]), ["Drifted", "True", "NodePoolDrifted"]);
    cluster.await_true("every node to be replaced", |cluster| {
        let nodes = cluster.list("Node");
        let can_serve = |node: &&Value| {
            label(node, "karpenter.sh/initialized") == "true"
                && label(node, "node.kubernetes.io/exclude-from-external-load-balancers").is_empty()
        };
        assert!(nodes.iter().filter(|node| is_disrupted(node)).count() <= 2);
        assert!(nodes.iter().filter(can_serve).count() >= 3);
        cluster.labels("NodeClaim", "revision") == "second second second"
    });
    cluster.await_pods(3);
    assert_eq!(cluster.count(DRAINED, &["Drifted"]), 3.0);

    let absent = format!("requirements: [{{key: {INSTANCE_TYPE}, operator: In, values: [absent]}}]");
    cluster.patch("NodePool/p", &format!("spec: {{template: {{spec: {{{absent}}}}}}}"));
    let claim = format!("NodeClaim/{}", cluster.names("NodeClaim")[0]);
    cluster.await_condition(&claim, ["Drifted", "True", "RequirementsDrifted"]);
    cluster.await_event("DisruptionBlocked", "nowhere else to go");
}

#[test]
fn an_unhealthy_node_is_repaired_unless_too_many_are() {
    let objects = [fixed_pool("p", "small"), apart("d", 2).set("spec.template.metadata", PROTECTED)];
    let mut cluster = Cluster::with_settings(&objects, |settings| settings.gates.node_repair = true);
    cluster.await_pods(2);
    let nodes = cluster.names("Node");
    let report = |cluster: &mut Cluster, node: &str, ready: &str| {
        let condition = format!("{{type: Ready, status: '{ready}', lastTransitionTime: '2020-01-01T00:00:00Z'}}");
        cluster.patch(&format!("Node/{node}"), &format!("status: {{conditions: [{condition}]}}"));
    };
    report(&mut cluster, &nodes[0], "False");
    report(&mut cluster, &nodes[1], "False");
    cluster.await_event("NodeRepairBlocked", "unhealthy");
    cluster.run(900);
    assert_eq!(cluster.names("Node"), nodes);
    report(&mut cluster, &nodes[0], "True");
    cluster.await_true("the other node to go", |cluster| cluster.get(&format!("Node/{}", nodes[1])).is_none());
    cluster.await_pods(2);
    assert_eq!(cluster.count("karpenter_nodeclaims_unhealthy_disrupted_total", &[]), 1.0);
    assert_eq!(cluster.count(DISRUPTED, &["unhealthy"]), 1.0);
}

#[test]
fn claims_show_their_drift_at_once_in_a_cluster_of_many_pods_too() {
    let mut cluster = Cluster::new(&[fixed_pool("p", "large"), deployment("d", 200, "cpu: 100m")]);
    cluster.await_pods(200);
    for revision in ["second", "third"] {
        cluster.patch("NodePool/p", &format!("spec: {{template: {{metadata: {{labels: {{revision: {revision}}}}}}}}}"));
        cluster.run(1);
        assert!(cluster.list("NodeClaim").iter().all(|claim| claim["status"].to_string().contains("NodePoolDrifted")));
        cluster.patch("NodePool/p", "spec: {template: {metadata: null}}");
        cluster.run(1);
        assert!(!cluster.list("NodeClaim").iter().any(|claim| claim["status"].to_string().contains("NodePoolDrifted")));
    }
}

#[test]
fn a_new_image_drifts_nodes_and_one_that_does_not_boot_removes_none() {
    let class = node_class("default").set("metadata.annotations", "tonnage.dev/simulated-image: first");
    let mut cluster = Cluster::new(&[class, pool("p"), apart("d", 3)]);
    let before = cluster.await_pods(3);
    cluster.simulation.machines().failing_boots = 1000;
    cluster.patch("KWOKNodeClass/default", "metadata: {annotations: {tonnage.dev/simulated-image: second}}");
    cluster.await_condition(&format!("NodeClaim/{}", cluster.names("NodeClaim")[0]), ["Drifted", "True", "ImageDrift"]);
    cluster.run(3600);
    assert_eq!(cluster.await_pods(3), before);
    cluster.simulation.machines().failing_boots = 0;
    cluster.await_true("the new image", |cluster| {
        cluster.list("NodeClaim").iter().all(|it| it["status"]["imageID"] == "second")
    });
}
