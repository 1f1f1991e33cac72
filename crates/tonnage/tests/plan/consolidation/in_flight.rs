//! A plan of a cluster in which the leader is draining a node or resizing a workload.

use tonnage_decide::planned_pods;

use super::*;

fn draining(objects: Vec<Value>) -> Vec<Value> {
    edited(objects, 0, "spec", "taints: [{key: karpenter.sh/disrupted, effect: NoSchedule}]")
}

/// An empty node that has just been bought for the one pod of this workload.
fn bought_for(workload: Value) -> Vec<Value> {
    let shape = snapshot(CATALOG, &[workload]).demands.remove(0).shape;
    let now = jiff::Timestamp::now().strftime("%FT%TZ");
    let reached = "{type: Initialized, status: 'True', lastTransitionTime: '2020-01-01T00:00:00Z'}";
    let noted = format!("annotations: {{tonnage.dev/planned-pods: '{}'}}", planned_pods([(&*shape, 1)]));
    let claim = object("karpenter.sh/v1", "NodeClaim", "c", "spec: {}")
        .set("metadata", &format!("creationTimestamp: '{now}', {noted}"))
        .set("status", &format!("providerID: id, conditions: [{reached}]"));
    [edited(machine("new", "medium", "", &[]), 0, "spec", "providerID: id"), vec![claim]].concat()
}

fn sized(objects: Vec<Value>, at: usize) -> Vec<Value> {
    let owner = "ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: a, controller: true}]";
    edited(objects, at, "metadata", owner)
}

fn resizer(replicas: u32) -> Vec<Value> {
    let set = workload("ReplicaSet", "a", "cpu: 1").set("spec", &format!("replicas: {replicas}"));
    vec![set, autoscaler("a", "Recreate").set("spec.targetRef", "kind: ReplicaSet").set("", &recommending("cpu: 3"))]
}

#[test]
fn a_drain_delays_the_next_move_by_a_wave() {
    let one_at_a_time = pool("p").set("spec.disruption", "budgets: [{nodes: '1'}]");
    let plan =
        consolidate(one_at_a_time, &[draining(machine("n1", "large", "", &[])), machine("n2", "large", "a", &[1.0])]);
    assert_eq!((plan.swap(), plan.waves()), ("n2 > small".into(), vec![2]));
}

#[test]
fn a_replacement_stays_for_the_pods_that_are_moving_to_it() {
    let objects = [
        draining(machine("n1", "large", "a", &[1.0])),
        machine("gap", "small", "b", &[1.0]),
        bought_for(pod("a", "cpu: 1")),
    ];
    consolidate(open_pool(), &objects).keeps("new", "on their way");
}

#[test]
fn both_nodes_of_a_pod_that_is_about_to_grow_stay() {
    let plan = consolidate(
        open_pool(),
        &[sized(machine("n1", "large", "a", &[1.0]), 1), resizer(1), bought_for(pod("a", "cpu: 3"))],
    );
    plan.keeps("n1", "about to be resized");
    plan.keeps("new", "on their way");
}

#[test]
fn a_workload_that_a_resize_has_taken_a_pod_of_keeps_its_other_nodes() {
    let in_state = |objects, is_ready: &str| {
        let created = format!("creationTimestamp: '{}'", jiff::Timestamp::now().strftime("%FT%TZ"));
        let state = format!("phase: Running, conditions: [{{type: Ready, status: '{is_ready}'}}]");
        edited(edited(sized(objects, 1), 1, "metadata", &created), 1, "status", &state)
    };
    let with = |is_back| {
        let pods = [
            in_state(machine("n1", "large", "a", &[1.0]), "True"),
            in_state(machine("n2", "medium", "a", &[3.0]), is_back),
        ];
        consolidate(open_pool(), &[pods.concat(), resizer(2)])
    };
    with("False").keeps("n1", "being resized");
    assert_eq!(with("True").swap(), "n1 > medium");
}

#[test]
fn a_stored_claim_still_names_its_pods() {
    let tolerates = |key| format!("{{key: node.kubernetes.io/{key}, operator: Exists, effect: NoExecute}}");
    let admitted =
        pod("a", "cpu: 1").with(&format!("tolerations: [{}, {}]", tolerates("not-ready"), tolerates("unreachable")));
    let shape = snapshot(CATALOG, &[admitted]).demands.remove(0).shape;
    // As the first release wrote it for this pod.
    assert_eq!(planned_pods([(&*shape, 1)]), "9c450ec24b3f6114:1");
}
