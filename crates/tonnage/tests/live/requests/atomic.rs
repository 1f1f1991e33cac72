//! All or nothing, from NodePools. None of these pools removes a node by itself.

use super::*;

#[test]
fn limits_count_as_requests_and_the_answer_waits_for_ready_nodes() {
    let limited = pod("t", "").set("spec.containers.0.resources", "limits: {cpu: 3}");
    let plane = cluster(&[fixed_pool("p", "medium"), pod_template(limited), atomic_request("r", &[("t", 4)])]);
    let _tonnage = start(&plane, &[ENABLED, "--simulate=slow-boot,delay=4s,after=3"]);
    assert!(answer(&plane, "r", WAITS).ends_with("of its 4 nodes to be ready."));
    assert!(answer(&plane, "r", BOUGHT).ends_with("on 4 nodes, 4 of them new."));
    assert_eq!(labels(&plane, "Node", "karpenter.sh/initialized"), "true true true true");
    assert_eq!(labels(&plane, "NodeClaim", INSTANCE_TYPE), "medium medium medium medium");
    answer(&plane, "r", ["Accepted", "True", "Accepted"]);
}

#[test]
fn a_stock_out_on_the_last_of_100_nodes_is_replaced_or_leaves_nothing() {
    let mut plane = cluster(&[fixed_pool("p", "small"), template("t", "cpu: 2"), atomic_request("r", &[("t", 100)])]);
    plane.patience *= 3;
    let flags = [ENABLED, "--simulate=stock-out,type=small,after=99", "--provisioning-request-initial-backoff-time=1h"];
    let first = start(&plane, &flags);
    assert!(answer(&plane, "r", REFUSED).contains("so the rest is released. There is no room for 1 of"));
    await_nothing_left(&plane);
    assert_eq!(first.logged("launched nodeclaim").len(), 99);
    first.stop(&plane);

    plane.patch("NodePool/p", "spec: {template: {spec: {requirements: []}}}");
    plane.apply(&[atomic_request("again", &[("wide", 5)]), template("wide", "cpu: 3")]);
    let _second = start(&plane, &[&flags[..], &["--simulate=stock-out,type=medium,after=4"]].concat());
    answer(&plane, "again", BOUGHT);
    assert_eq!(labels(&plane, "NodeClaim", INSTANCE_TYPE), "large medium medium medium medium");
}

#[test]
fn after_a_crash_a_purchase_is_finished_or_released_whole() {
    let plane = cluster(&[fixed_pool("p", "small"), template("t", "cpu: 2")]);
    let crash_halfway = |request: &str, nodes: usize| {
        plane.apply(&[atomic_request(request, &[("t", 6)])]);
        let _killed = start(&plane, &[ENABLED, "--leader-elect=false", "--simulate=slow-launch,delay=1h,after=3"]);
        plane.wait_until("half of the nodes", || plane.list("Node").len() == nodes);
    };
    crash_halfway("released", 3);
    let without_stock = start(&plane, &[ENABLED, "--leader-elect=false", "--simulate=stock-out"]);
    answer(&plane, "released", REFUSED);
    await_nothing_left(&plane);
    plane.delete("ProvisioningRequest/released");
    drop(without_stock);

    crash_halfway("deleted", 3);
    plane.delete("ProvisioningRequest/deleted");
    let tidying = start(&plane, &[ENABLED, "--leader-elect=false"]);
    await_nothing_left(&plane);
    drop(tidying);

    crash_halfway("finished", 3);
    let claims = names(&plane.list("NodeClaim"));
    let _tonnage = start(&plane, &[ENABLED, "--leader-elect=false"]);
    assert!(answer(&plane, "finished", BOUGHT).ends_with("on 6 nodes, 6 of them new."));
    assert_eq!((names(&plane.list("NodeClaim")), claims.len()), (claims.clone(), 6));
}

#[test]
fn a_deadline_or_a_deletion_releases_what_has_come() {
    let hurried = atomic_request("hurried", &[("t", 2)]).with("parameters: {ValidUntilSeconds: '12'}");
    let plane = cluster(&[fixed_pool("p", "small"), template("t", "cpu: 2")]);
    let _tonnage = start(&plane, &[ENABLED, "--simulate=never-ready,after=1"]);
    plane.apply(&[hurried, atomic_request("deleted", &[("t", 3)])]);
    plane.wait_until("the nodes", || plane.list("Node").len() >= 3);
    answer(&plane, "deleted", WAITS);
    plane.delete("ProvisioningRequest/deleted");
    assert!(answer(&plane, "hurried", ["Failed", "True", "Expired"]).contains("ValidUntilSeconds of 12"));
    await_nothing_left(&plane);
}

#[test]
fn of_two_large_requests_one_gets_all_of_a_limit_or_a_stock() {
    let pair = |names: [&str; 2]| names.map(|name| atomic_request(name, &[("t", 6)]));
    let limited = fixed_pool("p", "small").set("spec", "limits: {cpu: 16}");
    let plane = cluster(&[&[limited, template("t", "cpu: 2")], &pair(["a", "b"])[..]].concat());
    let _tonnage =
        start(&plane, &[ENABLED, "--simulate=stock-out,after=14", "--provisioning-request-initial-backoff-time=1h"]);
    answer(&plane, "a", BOUGHT);
    let why = answer(&plane, "b", REFUSED);
    assert!(
        why.starts_with("There is no room for 4 of 6 pods, which ask for 8 cpu.") && why.contains("limit"),
        "{why}"
    );

    plane.patch("NodePool/p", "spec: {limits: {cpu: 100}}");
    plane.apply(&pair(["c", "d"]));
    answer(&plane, "c", BOUGHT);
    answer(&plane, "d", REFUSED);
    plane.wait_until("twelve machines", || plane.list("NodeClaim").len() == 12);
}
