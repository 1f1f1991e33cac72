use crate::*;

#[test]
fn a_tight_move_is_steered_and_evicts_each_pod_once() {
    // Only 3 + 1 and 2 + 2 fill the medium nodes, and the large ones have room to tempt the scheduler.
    let workloads = [deployment("three", 4, "cpu: 3"), deployment("two", 2, "cpu: 2"), deployment("one", 4, "cpu: 1")];
    let plane = cluster(&[&[fixed_pool("p", "large")], &workloads[..]].concat());
    await_unschedulable(&plane, 10);
    let tonnage = start(&plane, &["--spread-replicas=false"]);
    plane.running("", 10);
    await_types(&plane, "large large large");
    open_pool(&plane, "p", "2");
    plane.wait_until("the large nodes to go", || {
        assert!(plane.list("Node").iter().filter(|node| is_disrupted(node)).count() <= 2);
        !labels(&plane, "NodeClaim", INSTANCE_TYPE).contains("large")
    });
    plane.running("", 10);
    assert!(tonnage.metric("karpenter_nodepools_cost_total", &[]).unwrap() <= 0.96 + 1e-6);
    assert_eq!(tonnage.metric("karpenter_pods_drained_total", &[]), Some(10.0));
    assert_eq!(tonnage.logged("planned new nodes").len(), 1, "no pod was left without room");
    await_metric(&plane, &tonnage, DISRUPTED, &[r#"reason="underutilized""#, "WhenEmptyOrUnderutilized"], 3.0);
    assert_eq!(plane.event("DisruptionTerminating", "p-"), "Disrupting: Underutilized");
    assert!(plane.event("Unconsolidatable", "p-").contains("just been moved"));
}

#[test]
fn a_stop_at_the_start_of_a_move_leaves_no_node_closed() {
    let apart = deployment("d", 8, "cpu: 1").with(&affinity("podAntiAffinity", "d", HOSTNAME));
    let plane = cluster(&[pool("p").set("spec.disruption", "budgets: [{nodes: 100%}]"), apart]);
    // So few calls a second that the stop comes while taints are still being written.
    let tonnage = start(&plane, &["--kube-client-qps=10", "--kube-client-burst=2"]);
    plane.running("", 8);
    await_types(&plane, &["small"; 8].join(" "));
    let old = names(&plane.list("Node"));
    plane.patch("NodePool/p", "spec: {template: {spec: {startupTaints: [{key: never, effect: NoSchedule}]}}}");
    plane.wait_until("a taint", || plane.list("Node").iter().any(is_disrupted));
    tonnage.stop(&plane);
    let running = plane.list("Node").into_iter().filter(|node| old.contains(&name(node).into())).collect_vec();
    assert_eq!(running.iter().flat_map(taints).collect_vec(), [""; 0]);
}

#[test]
fn a_single_replica_serves_throughout_its_move_and_its_deployment_is_not_changed() {
    let plane = cluster(&[fixed_pool("p", "large"), deployment("d", 1, "cpu: 1")]);
    let _tonnage = start(&plane, &[]);
    let old = plane.running("", 1).remove(0);
    open_pool(&plane, "p", "1");
    plane.event("Surging", name(&old));
    plane.wait_until("the old pod to go", || {
        let pods = plane.list("Pod");
        let is_ready = |pod: &Value| {
            items(&pod["status"]["conditions"]).iter().any(|c| c["type"] == "Ready" && c["status"] == "True")
        };
        assert!(pods.iter().any(|pod| is_ready(pod) && pod["metadata"]["deletionTimestamp"].is_null()));
        pods.iter().all(|pod| name(pod) != name(&old))
    });
    await_types(&plane, "small");
    assert_eq!(plane.running("", 1)[0]["metadata"]["ownerReferences"], old["metadata"]["ownerReferences"]);
    assert_eq!(plane.get("Deployment/d").unwrap()["metadata"]["generation"], 1);
}

#[test]
fn a_replica_set_shrinks_by_our_deletion_costs_and_cleanup_takes_them_off() {
    let plane = cluster(&[fixed_pool("p", "medium"), deployment("d", 8, "cpu: 1")]);
    let tonnage = start(&plane, &[]);
    plane.running("", 8);
    plane.patch("Deployment/d", "spec: {replicas: 10}");
    let cost = |pod: &Value| {
        text(&pod["metadata"]["annotations"]["controller.kubernetes.io/pod-deletion-cost"]).parse::<i32>().unwrap_or(0)
    };
    let costs = || {
        plane
            .list("Pod")
            .iter()
            .filter(|pod| pod["metadata"]["deletionTimestamp"].is_null())
            .map(cost)
            .sorted()
            .collect_vec()
    };
    plane.wait_until("all but two pods to have a cost", || costs().iter().filter(|cost| **cost < 0).count() == 8);
    tonnage.stop(&plane);
    let before = costs();
    plane.patch("Deployment/d", "spec: {replicas: 3}");
    plane.wait_until("the dearest to be left", || costs() == before[7..]);
    let cleanup =
        std::process::Command::new(BINARY).args(["cleanup", "--kubeconfig"]).arg(plane.kubeconfig()).output().unwrap();
    assert!(cleanup.status.success());
    assert_eq!(costs(), [0; 3]);
}
