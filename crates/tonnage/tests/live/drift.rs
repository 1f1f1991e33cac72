//! Drift, expiry and repair.

use crate::*;

#[test]
fn drifted_nodes_are_replaced_first_within_their_budget() {
    let budgets =
        "consolidateAfter: Never, budgets: [{nodes: '2', reasons: [Drifted]}, {nodes: '0', reasons: [Empty]}]";
    let apart = deployment("d", 3, "cpu: 1").with(&affinity("podAntiAffinity", "d", HOSTNAME));
    let plane = cluster(&[pool("p").set("spec.disruption", budgets), apart]);
    let tonnage = start(&plane, &[]);
    plane.running("", 3);
    let old = names(&plane.list("NodeClaim"));
    change_template(&plane, "p");
    plane.condition(&format!("NodeClaim/{}", old[0]), ["Drifted", "True", "NodePoolDrifted"]);
    plane.wait_until("every node to be replaced", || {
        let nodes = plane.list("Node");
        let is_draining =
            |node: &&Value| label(node, "node.kubernetes.io/exclude-from-external-load-balancers") == "karpenter";
        let is_new =
            |node: &&Value| label(node, "revision") == "second" && label(node, "karpenter.sh/initialized") == "true";
        let untouched = nodes.iter().filter(|node| old.contains(&name(node).into()) && !is_draining(node)).count();
        assert!(
            nodes.iter().filter(|node| is_disrupted(node)).count() <= 2
                && untouched + nodes.iter().filter(is_new).count() >= 3
        );
        labels(&plane, "NodeClaim", "revision") == "second second second"
    });
    plane.running("", 3);
    await_metric(&plane, &tonnage, "karpenter_pods_drained_total", &[r#"reason="Drifted""#], 3.0);

    plane.patch(
        "NodePool/p",
        &format!(
            "spec: {{template: {{spec: {{requirements: [{{key: {INSTANCE_TYPE}, operator: In, values: [absent]}}]}}}}}}"
        ),
    );
    let claim = names(&plane.list("NodeClaim")).remove(0);
    plane.condition(&format!("NodeClaim/{claim}"), ["Drifted", "True", "RequirementsDrifted"]);
    assert!(plane.event("DisruptionBlocked", &claim).contains("nowhere else to go"));
}

#[test]
fn a_replacement_that_never_starts_leaves_the_node_as_it_was() {
    let plane = cluster(&[pool("p"), deployment("d", 1, "cpu: 1")]);
    let tonnage = start(&plane, &["--replacement-timeout=3s"]);
    let (before, old) = (names(&plane.running("", 1)), name(&the_only(&plane, "Node")).to_owned());
    plane.patch("NodePool/p", "spec: {template: {spec: {startupTaints: [{key: never, effect: NoSchedule}]}}}");
    await_log(&plane, &tonnage, "rolled back a move", "not ready in time");
    plane.wait_until("the taint to go", || !is_disrupted(&plane.get(&format!("Node/{old}")).unwrap()));
    assert_eq!(names(&plane.running("", 1)), before);
}

#[test]
fn an_invalid_pool_or_schedule_says_so_and_removes_nothing() {
    let pools = ["schedule", "taints", "valid"];
    let plane = cluster(&[pools.map(own_pool), pools.map(in_pool)].concat());
    let _tonnage = start(&plane, &[]);
    plane.running("", 3);
    plane.patch(
        "NodePool/schedule",
        "spec: {disruption: {budgets: [{nodes: '1', schedule: '0 9 * * someday', duration: 1h}]}}",
    );
    plane.patch("NodePool/taints", "spec: {template: {spec: {startupTaints: [{key: taints, effect: NoSchedule}]}}}");
    let message = plane.condition("NodePool/schedule", ["DisruptionValid", "False", "InvalidDisruption"]);
    assert!(
        message.starts_with("spec.disruption.budgets[0].schedule")
            && plane.event("DisruptionValid", "schedule") == message
    );
    for pool in pools {
        change_template(&plane, pool);
        plane.delete(&format!("Pod/{pool}"));
    }
    plane.wait_until("the valid pool's node to go", || labels(&plane, "NodeClaim", NODE_POOL) == "schedule taints");
    assert!(plane.list("Node").iter().all(|node| !is_disrupted(node)));
}

#[test]
fn a_node_too_full_for_a_new_daemon_drifts_if_asked() {
    let plane = cluster(&[pool("p"), deployment("d", 1, "cpu: 2")]);
    let _tonnage = start(&plane, &["--drift-for-daemonsets"]);
    plane.running("", 1);
    plane.apply(&[daemon_set("agent", "cpu: 1")]);
    await_types(&plane, "medium");
    // The daemon's pod for the old node stays pending until its controller next looks.
    plane.running("&fieldSelector=spec.nodeName!=", 2);
}

#[test]
fn an_expired_node_goes_whatever_the_budget_and_a_deadline_ends_its_protection() {
    let short_lived = leashed("p", "small").with("expireAfter: 15s, terminationGracePeriod: 8s");
    let guarded =
        deployment("d", 1, "cpu: 1").set("spec.template.metadata", PROTECTED).with("terminationGracePeriodSeconds: 1");
    let plane = cluster(&[short_lived, guarded, pod_budget("d", "minAvailable: 1")]);
    let tonnage = start(&plane, &[]);
    let old = name(&the_only(&plane, "NodeClaim")).to_owned();
    plane.patch("NodePool/p", "spec: {template: {spec: {expireAfter: Never}}}");
    assert!(plane.event("FailedDraining", &old).contains("do-not-disrupt"));
    plane.event("TerminationGracePeriodExpiring", &old);
    plane.event("Disrupted", "d-");
    await_gone(&plane, &format!("NodeClaim/{old}"));
    plane.running("", 1);
    await_metric(&plane, &tonnage, DISRUPTED, &[r#"reason="expired""#, r#"termination_mode="eventual""#], 1.0);
}

#[test]
fn an_unhealthy_node_is_repaired_unless_too_many_are() {
    let guarded = deployment("d", 2, "cpu: 1").set("spec.template.metadata", PROTECTED).with(&affinity(
        "podAntiAffinity",
        "d",
        HOSTNAME,
    ));
    let plane = cluster(&[leashed("p", "small"), guarded]);
    let tonnage = start(&plane, &["--feature-gates=NodeRepair=true"]);
    plane.running("", 2);
    let nodes = names(&plane.list("Node"));
    let report = |node: &str, ready: &str, since: &str| {
        let condition = format!("{{type: Ready, status: '{ready}', lastTransitionTime: '{since}-01-01T00:00:00Z'}}");
        plane.patch(&format!("Node/{node}/status"), &format!("status: {{conditions: [{condition}]}}"));
    };
    report(&nodes[0], "False", "2999");
    report(&nodes[1], "False", "2020");
    plane.event("NodeRepairBlocked", &nodes[1]);
    report(&nodes[0], "True", "2020");
    await_gone(&plane, &format!("NodeClaim/{}", nodes[1]));
    plane.running("", 2);
    await_metric(&plane, &tonnage, "karpenter_nodeclaims_unhealthy_disrupted_total", &[], 1.0);
}
