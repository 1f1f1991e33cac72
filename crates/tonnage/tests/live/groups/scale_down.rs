//! Which nodes go, and which stay.

use super::*;

const SAFE: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

fn is_closed(node: &Value) -> bool {
    taints(node).contains(&"ToBeDeletedByClusterAutoscaler") || node["spec"]["unschedulable"] == true
}

#[test]
fn each_kind_of_blocking_pod_keeps_its_node() {
    let bed = Bed::grpc([Group { target: 11, max: 11, ..Group::new("a", 4, 0.1) }]);
    let small = |name| deployment(name, 1, "cpu: 100m");
    let noted =
        |workload: Value, notes: &str| workload.set("spec.template.metadata", &format!("annotations: {{{notes}}}"));
    let scratch = |name| small(name).with("volumes: [{name: scratch, emptyDir: {}}]");
    let owner = bed.plane.create(&object("v1", "ConfigMap", "owner", "")).unwrap();
    let custom = format!(
        "ownerReferences: [{{apiVersion: v1, kind: ConfigMap, name: owner, uid: {}, controller: true}}]",
        owner["metadata"]["uid"]
    );
    let residents = [
        (deployment("busy", 1, "cpu: 2100m"), ""),
        (
            pod("bare", "cpu: 100m").set("metadata", &custom.replace("controller: true", "controller: false")),
            "no controller",
        ),
        (pod("custom", "cpu: 100m").set("metadata", &custom), "custom controller"),
        (small("system").set("metadata", "namespace: kube-system"), "in kube-system"),
        (noted(small("unsafe"), &format!("{SAFE}: 'false'")), "safe-to-evict: false"),
        (scratch("local"), "local storage"),
        (small("budgeted"), "allows no eviction"),
        (small("disabled"), "scale-down-disabled"),
        (noted(scratch("safe"), &format!("{SAFE}-local-volumes: scratch")), ""),
        (small("plain"), ""),
    ];
    bed.plane.apply(&[pod_budget("budgeted", "minAvailable: 1")]);
    for (at, (workload, _)) in residents.iter().enumerate() {
        settle_on(&bed.plane, &format!("a-{at}"), workload.clone());
    }
    bed.plane
        .patch("Node/a-7", "metadata: {annotations: {cluster-autoscaler.kubernetes.io/scale-down-disabled: 'true'}}");
    let tonnage = bed.start(&[]);
    for (at, (_, why)) in residents.iter().enumerate().filter(|(_, (_, why))| !why.is_empty()) {
        let record = await_log(&bed.plane, &tonnage, "a little-used node stays", &format!("\"a-{at}\""));
        assert!(text(&record["reason"]).contains(why), "{record}");
    }
    bed.plane.wait_until("three nodes to go", || {
        names(&bed.plane.list("Node")) == (0..8).map(|at| format!("a-{at}")).collect_vec()
    });
    bed.plane.running("", residents.len());
    assert_eq!(tonnage.metric("cluster_autoscaler_evicted_pods_total", &["succeeded"]), Some(2.0));
    assert_eq!(bed.fleet.targets(), "a=8");
}

#[test]
fn a_groups_own_time_and_the_clusters_minimum_hold_nodes_back() {
    let patient = Group { target: 1, notes: pairs(&[("unneeded", "3600")]), ..Group::new("patient", 2, 0.1) };
    let bed = Bed::new(Cloud::Grpc(Layout::Old), [patient, Group { target: 3, ..Group::new("brisk", 2, 0.1) }]);
    let tonnage = bed.start(&["--cores-total=4:100"]);
    bed.await_targets("patient=1 brisk=1");
    bed.plane.wait_until("the minimum to be met", || {
        tonnage.metric("cluster_autoscaler_skipped_scale_events_count", &["down"]) > Some(5.0)
    });
    assert_eq!(bed.fleet.targets(), "patient=1 brisk=1");
    let is_marked = || taints(&bed.plane.get("Node/patient-0").unwrap()) == ["DeletionCandidateOfClusterAutoscaler"];
    bed.plane.wait_until("the soft taint", is_marked);
    tonnage.stop(&bed.plane);
    assert!(!is_marked());
}

#[test]
fn a_removal_that_fails_opens_the_node_again() {
    let bed = Bed::grpc([
        Group { target: 1, traits: vec!["Undeletable"], ..Group::new("locked", 2, 0.1) },
        Group { target: 2, ..Group::new("a", 2, 0.1) },
    ]);
    settle_on(&bed.plane, "a-0", deployment("busy", 1, "cpu: 1100m"));
    settle_on(&bed.plane, "a-1", deployment("stuck", 1, "cpu: 100m"));
    veto(&bed.plane, "{apiGroups: [''], resources: [pods/eviction], operations: [CREATE]}", "false");
    let _tonnage = bed.start(&["--max-pod-eviction-time=2s"]);
    assert!(bed.plane.event("ScaleDownFailed", "locked-0").contains("the group is locked"));
    assert!(bed.plane.event("ScaleDownFailed", "a-1").contains("could not be evicted"));
    bed.plane.wait_until("every node to be open", || !bed.plane.list("Node").iter().any(is_closed));
    assert!(bed.fleet.writes().is_empty());
}

#[test]
fn a_new_leader_opens_a_tainted_node_and_takes_up_a_drain_and_an_annotation_delays_a_removal() {
    let bed = Bed::grpc([Group { target: 1, ..Group::new("a", 2, 0.1) }]);
    bed.plane.patch(
        "Node/a-0",
        "metadata: {annotations: {delay-deletion.cluster-autoscaler.kubernetes.io/backup: running}}",
    );
    let flags = ["--leader-elect=false", "--node-deletion-delay-timeout=1h"];
    let await_phase = |phase: &str| {
        let command = || bed.plane.get("Node/a-0").unwrap()["metadata"]["annotations"]["tonnage.dev/command"].take();
        bed.plane.wait_until(phase, || text(&command()).contains(phase));
    };
    let killed = bed.start(&[&flags[..], &["--node-delete-delay-after-taint=1h"]].concat());
    await_phase("Waiting");
    drop(killed);
    let killed = bed.start(&flags);
    bed.plane.event("ClusterAutoscalerCleanup", "a-0");
    await_phase("Draining");
    drop(killed);
    let batching = bed.start(&[&flags[..], &["--node-deletion-batcher-interval=1h"]].concat());
    await_log(&bed.plane, &batching, "taking up a move", "");
    bed.plane
        .patch("Node/a-0", "metadata: {annotations: {delay-deletion.cluster-autoscaler.kubernetes.io/backup: null}}");
    batching.stop(&bed.plane);
    assert!(bed.fleet.writes().is_empty() && !is_closed(&bed.plane.get("Node/a-0").unwrap()));
    let _tonnage = bed.start(&flags);
    bed.await_targets("a=0");
}

#[test]
fn nothing_is_scaled_while_too_many_nodes_are_unready() {
    let bed = Bed::grpc([Group { target: 5, ..Group::new("a", 2, 0.1) }]);
    bed.fleet.group("a").machines.iter_mut().skip(1).for_each(|machine| machine.phase = Phase::Deallocated);
    bed.plane.wait_until("four to be tainted", || {
        bed.plane.list("Node").iter().filter(|node| !taints(node).is_empty()).count() == 4
    });
    bed.pend(&[deployment("web", 2, "cpu: 1500m")], 1);
    let _tonnage = bed.start(&["--max-node-startup-time=1s", "--scale-down-unready-time=1s"]);
    assert!(bed.plane.event("ClusterUnhealthy", STATUS).starts_with("4 of 5"));
    assert!(bed.plane.event("NotTriggerScaleUp", "web").contains("unready"));
    assert!(bed.fleet.writes().is_empty());
    bed.fleet.group("a").machines[1].phase = Phase::Running;
    bed.await_targets("a=2");
    bed.plane.running("", 2);
}
