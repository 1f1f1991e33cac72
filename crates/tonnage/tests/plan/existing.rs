use crate::*;

fn resident(name: &str, cpu: u32) -> Value {
    pod(name, &format!("cpu: {cpu}")).with("nodeName: n1")
}

const DELETED: &str = "deletionTimestamp: '2026-01-01T00:00:00Z'";

#[test]
fn free_room_is_used_first_and_finished_pods_take_none() {
    let done = resident("done", 3).set("status", "phase: Succeeded");
    let plan = plan(&[node("n1", 4, ""), resident("busy", 1), done, deployment("d", 5, "cpu: 1")]);
    assert_eq!((plan.on_existing(), plan.types()), ("n1:3".into(), "small".into()));
}

#[test]
fn a_node_that_is_cordoned_unready_or_leaving_takes_no_pods() {
    let closed = [
        ("spec", "unschedulable: true"),
        ("status", "conditions: [{type: Ready, status: 'False'}]"),
        ("metadata", DELETED),
    ];
    for (path, fields) in closed {
        assert_eq!(plan(&[node("n1", 4, "").set(path, fields), pod("p", "")]).types(), "small", "{fields}");
    }
}

#[test]
fn a_claim_that_is_launching_takes_pods_despite_its_startup_taints() {
    let requirements = "requirements: [{key: node.kubernetes.io/instance-type, operator: In, values: [medium]}]";
    let claim = object("karpenter.sh/v1", "NodeClaim", "c", "")
        .with(requirements)
        .with("startupTaints: [{key: k, effect: NoSchedule}]");
    assert_eq!(plan(&[claim.clone(), deployment("d", 5, "cpu: 1")]).on_existing(), "c:4");

    let launched = claim.set("status", "providerID: id, allocatable: {cpu: 4, pods: 9, example.com/gpu: 1}");
    let starting = node("n1", 4, "").with("providerID: id, taints: [{key: k, effect: NoSchedule}]");
    assert_eq!(plan(&[launched, starting, pod("p", "example.com/gpu: 1")]).on_existing(), "n1:1");
}

#[test]
fn the_pods_of_a_departing_node_are_demand_unless_they_cannot_be_evicted() {
    let placed = |pod: Value, more: &[Value]| {
        plan(&[&[node("n1", 4, "").set("metadata", DELETED), pod], more].concat()).placed()
    };
    let budget = |allowed| {
        object("policy/v1", "PodDisruptionBudget", "b", &format!("spec: {{maxUnavailable: {allowed}, selector: {{}}}}"))
    };
    let owned = |kind| resident("p", 1).set("metadata", &format!("ownerReferences: [{{kind: {kind}, name: o}}]"));
    assert_eq!((placed(resident("p", 1), &[budget(1)]), placed(resident("p", 1), &[budget(0)])), (1, 0));
    assert_eq!(placed(resident("p", 1).set("metadata.annotations", "karpenter.sh/do-not-disrupt: 'true'"), &[]), 0);
    assert_eq!(placed(owned("DaemonSet"), &[]), 0);
    assert_eq!(["StatefulSet", "ReplicaSet"].map(|kind| placed(owned(kind).set("metadata", DELETED), &[])), [1, 0]);
}

#[test]
fn a_pod_that_is_being_resized_holds_the_larger_size() {
    let shrinking =
        resident("p", 1).set("status", "containerStatuses: [{name: main, resources: {requests: {cpu: 3}}}]");
    assert_eq!(plan(&[node("n1", 4, ""), shrinking, deployment("d", 2, "cpu: 1")]).on_existing(), "n1:1");
}
