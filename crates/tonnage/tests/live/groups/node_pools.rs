//! Groups that a NodePool selects.

use super::*;

#[test]
fn a_pool_replaces_its_groups_nodes_with_cheaper_ones_under_its_budget() {
    let bed = Bed::grpc([
        Group { target: 2, ..Group::new("old-dear", 4, 0.9) },
        Group::new("old-fair", 4, 0.2),
        Group::new("outside", 4, 0.1),
    ]);
    bed.plane.install_definitions(tonnage_api::crd::definitions());
    let pool = pool("p")
        .with("nodeClassRef: {group: tonnage.dev, kind: NodeGroupClass, name: old}")
        .set("spec.disruption", "budgets: [{nodes: '0'}]");
    bed.plane.apply(&[
        object("tonnage.dev/v1alpha1", "NodeGroupClass", "old", "spec: {names: ['old-.*']}"),
        pool,
        deployment("web", 2, "cpu: 3"),
    ]);
    bed.plane.running("", 2);
    let _tonnage = bed.start(&[]);
    assert!(bed.plane.event("DisruptionBlocked", "old-dear").contains("budget"));
    assert_eq!((labels(&bed.plane, "Node", NODE_POOL).as_str(), bed.fleet.writes().len()), ("p p", 0));

    open_pool(&bed.plane, "p", "1");
    bed.await_targets("old-dear=0 old-fair=2 outside=0");
    bed.plane.running("", 2);
    assert_eq!(bed.fleet.writes(), ["old-fair+1", "old-dear-1", "old-fair+1", "old-dear-1"]);

    // A broken class keeps the pool's groups from the rules that would remove their nodes.
    bed.plane.patch("NodeGroupClass/old", "spec: {names: ['old-(']}");
    assert!(
        bed.plane.condition("NodePool/p", ["NodeClassReady", "False", "NodeClassInvalid"]).contains("spec.names[0]")
    );
    bed.scale("web", 0);
    bed.fleet.group("outside").resize(1);
    bed.await_targets("old-dear=0 old-fair=2 outside=0");
    bed.plane.delete("NodePool/p");
    bed.await_targets("old-dear=0 old-fair=0 outside=0");
}

#[test]
fn one_process_serves_a_pool_and_a_group_and_holds_both_leases_for_the_time_given() {
    let bed = Bed::grpc([Group::new("a", 4, 0.1)]);
    bed.plane.install_definitions(tonnage_api::crd::definitions());
    let small = fixed_pool("p", "small").set("spec.disruption", "budgets: [{nodes: 100%}]");
    bed.pend(&[node_class("default"), small, deployment("small", 1, "cpu: 2"), deployment("large", 1, "cpu: 3")], 2);
    let providers = ["--provider=simulated,externalgrpc", &bed.flags[1], "--external-kubelet", "--catalog", CATALOG];
    let lease = ["--leader-elect-lease-duration=40s", "--leader-elect-renew-deadline=30s"];
    let flags = [&[tonnage_testbed::NO_NODES][..], &providers, &lease, &BRISK].concat();
    let _tonnage = Autoscaler::start(&bed.plane, BINARY.as_ref(), &flags);
    bed.plane.running("", 2);
    assert_eq!((labels(&bed.plane, "NodeClaim", INSTANCE_TYPE), bed.fleet.targets()), ("small".into(), "a=1".into()));
    for lease in ["karpenter-leader-election", "cluster-autoscaler"] {
        let found = bed.plane.list(&format!("Lease?fieldSelector=metadata.name={lease}"));
        assert_eq!(found[0]["spec"]["leaseDurationSeconds"], 40, "{lease}");
    }

    bed.scale("small", 0);
    bed.scale("large", 0);
    bed.await_targets("a=0");
    bed.plane.wait_until("the pool's node to go", || bed.plane.list("NodeClaim").is_empty());
}
