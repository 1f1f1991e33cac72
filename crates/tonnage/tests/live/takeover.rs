//! Leases, and claims that Karpenter made.

use crate::*;

const SHARED: &str = "karpenter-leader-election";

fn holder(plane: &ControlPlane, lease: &str) -> String {
    let leases = plane.list(&format!("Lease?fieldSelector=metadata.name={lease}"));
    leases.iter().map(|lease| text(&lease["spec"]["holderIdentity"])).join(" ")
}

fn hashed(object: Value, hash: &str) -> Value {
    object.set(
        "metadata.annotations",
        &format!("karpenter.sh/nodepool-hash: '{hash}', karpenter.sh/nodepool-hash-version: v3"),
    )
}

/// A claim, its node and a pod, as Karpenter's KWOK provider leaves them.
fn leave_machine(plane: &ControlPlane, name: &str, hash: &str) {
    let labels = format!("{NODE_POOL}: p, {INSTANCE_TYPE}: small, karpenter.sh/capacity-type: on-demand, {ZONE}: a");
    let (finalizer, node_name) = ("finalizers: [karpenter.sh/termination]", format!("node-of-{name}"));
    let mut claim = hashed(object("karpenter.sh/v1", "NodeClaim", name, ""), hash);
    claim["spec"] = pool("p")["spec"]["template"]["spec"].clone();
    let marks = "kwok.x-k8s.io/node: fake, karpenter.sh/registered: 'true', karpenter.sh/initialized: 'true'";
    plane.apply(&[
        claim.set("metadata", &format!("{finalizer}, labels: {{{labels}}}")),
        node(&node_name, 2, &format!("{labels}, {marks}"))
            .set("metadata", finalizer)
            .with(&format!("providerID: 'kwok://{node_name}'")),
        pod(name, "cpu: 2").with(&format!("nodeName: {node_name}")).set("metadata", PROTECTED),
    ]);
    let reached =
        |kind| format!("{{type: {kind}, status: 'True', reason: {kind}, lastTransitionTime: '2020-01-01T00:00:00Z'}}");
    let conditions = ["Launched", "Registered", "Initialized"].map(reached).join(", ");
    let status =
        format!("status: {{providerID: 'kwok://{node_name}', nodeName: {node_name}, conditions: [{conditions}]}}");
    plane.patch(&format!("NodeClaim/{name}/status"), &status);
}

#[test]
fn it_waits_for_karpenters_lease_then_adopts_without_drift_and_hands_back() {
    let held = object("coordination.k8s.io/v1", "Lease", SHARED, "")
        .with("holderIdentity: karpenter-1, leaseDurationSeconds: 3600");
    let plane = cluster(&[hashed(pool("p"), "123"), held]);
    leave_machine(&plane, "current", "123");
    leave_machine(&plane, "behind", "99");
    let before = plane.list("NodeClaim");
    let tonnage = Autoscaler::spawn(&plane, BINARY.as_ref(), &["--catalog", CATALOG]);
    await_log(&plane, &tonnage, "waiting to become the leader", "karpenter-1 has the Lease default/");
    assert_eq!((plane.list("NodeClaim"), tonnage.probe("/readyz")), (before, Some(200)));

    plane.patch(&format!("Lease/{SHARED}"), "spec: {leaseDurationSeconds: 1}");
    plane.running("", 2);
    plane.condition("NodeClaim/behind", ["Drifted", "True", "NodePoolDrifted"]);
    plane.condition("NodeClaim/current", ["Consolidatable", "True", "Consolidatable"]);
    let stamp = |object: &str| {
        ["hash", "hash-version"].map(|key| {
            plane.get(object).unwrap()["metadata"]["annotations"][format!("karpenter.sh/nodepool-{key}")].clone()
        })
    };
    plane.wait_until("the pool's hash", || stamp("NodePool/p") == stamp("NodeClaim/current"));
    assert!(stamp("NodePool/p")[1] != "v3" && holder(&plane, SHARED).starts_with("tonnage_"));
    assert!(!plane.get("NodeClaim/current").unwrap()["status"].to_string().contains("Drifted"));

    plane.delete("Pod/behind");
    await_gone(&plane, "Node/node-of-behind");
    tonnage.stop(&plane);
    assert_eq!([holder(&plane, SHARED), holder(&plane, "tonnage-leader-election")], ["", ""]);
    assert_eq!(names(&plane.running("", 1)), ["current"]);
}

#[test]
fn beside_a_pool_that_it_cannot_serve_it_leaves_karpenters_lease_and_claims() {
    let foreign = pool("aws").with("nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass}");
    let plane = cluster(&[hashed(pool("p"), "123"), foreign, pod("new", "cpu: 1")]);
    leave_machine(&plane, "theirs", "123");
    let before = plane.get("NodeClaim/theirs");
    let tonnage = start(&plane, &[]);
    await_log(&plane, &tonnage, "refusing to take Karpenter's lease", "aws (EC2NodeClass)");
    plane.running("app=new", 1);
    assert_eq!((holder(&plane, SHARED).as_str(), plane.get("NodeClaim/theirs")), ("", before));
    assert_eq!(plane.get("NodePool/p").unwrap()["metadata"]["annotations"]["karpenter.sh/nodepool-hash"], "123");
}

#[test]
fn an_unguarded_claim_that_tells_of_a_node_which_does_not_exist_is_collected() {
    let plane = cluster(&[pool("p")]);
    leave_machine(&plane, "debris", "1");
    for object in ["NodeClaim/debris", "Node/node-of-debris"] {
        plane.patch(object, "metadata: {finalizers: null}");
    }
    plane.patch("NodeClaim/debris/status", "status: {providerID: 'elsewhere:///1', nodeName: nowhere}");
    let _tonnage = start(&plane, &[]);
    await_gone(&plane, "NodeClaim/debris");
    assert!(plane.get("Node/node-of-debris").is_some());
}

#[test]
fn a_leader_that_was_paused_past_its_lease_writes_nothing_and_ends() {
    let plane = cluster(&[pool("p")]);
    let mut paused = start(&plane, &[]);
    paused.process.signal("STOP");
    let second = start(&plane, &[]);
    plane.apply(&[pod("p", "cpu: 1")]);
    plane.running("", 1);
    paused.process.signal("CONT");
    assert_eq!(plane.wait_for("the first to end", || paused.process.exit_status()).code(), Some(2));
    assert!(paused.process.log().contains("no longer the leader") && paused.logged("created nodeclaim").is_empty());
    assert_eq!((second.logged("created nodeclaim").len(), plane.list("NodeClaim").len()), (1, 1));
}

#[test]
fn a_karpenter_that_starts_in_another_namespace_is_noticed() {
    let plane = cluster(&[pool("p")]);
    let mut tonnage = start(&plane, &[]);
    let renewed = "holderIdentity: late, leaseDurationSeconds: 3600, renewTime: '2999-01-01T00:00:00.000000Z'";
    plane.apply(&[object("coordination.k8s.io/v1", "Lease", SHARED, "").with(renewed)]);
    assert_eq!(plane.wait_for("it to end", || tonnage.process.exit_status()).code(), Some(2));
    assert!(tonnage.process.log().contains("late has the Lease default/"));
}
