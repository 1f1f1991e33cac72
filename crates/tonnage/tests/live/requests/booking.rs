//! From `Provisioned` on: who gets the room, and for how long.

use super::*;

#[test]
fn a_tight_booking_survives_a_restart_and_a_stray_pod_and_every_consumer_runs() {
    let eager = fixed_pool("p", "medium").set("spec.disruption", "budgets: [{nodes: 100%}]");
    let plane = cluster(&[vec![eager], three_sizes(atomic_request)].concat());
    let flags = [ENABLED, "--leader-elect=false", "--hold-timeout=5s"];
    let killed = start(&plane, &flags);
    answer(&plane, "r", BOUGHT);
    let booked = names(&plane.list("Node"));
    assert_eq!((booked.len(), held(&plane)), (4, 4));
    drop(killed);

    let tonnage = start(&plane, &flags);
    assert_eq!(plane.event("DisruptionBlocked", &booked[0]), "It keeps room for ProvisioningRequest default/r.");
    plane.apply(&[deployment("stray", 1, "cpu: 2")]);
    assert!(!booked.contains(&text(&plane.running("app=stray", 1)[0]["spec"]["nodeName"]).to_owned()));
    plane.delete("Deployment/stray");
    await_only_held(&plane, 4);
    await_metric(&plane, &tonnage, "tonnage_booked_pods", &[], 12.0);

    consume_smallest_first(&plane);
    await_metric(&plane, &tonnage, "tonnage_booked_pods", &[], 0.0);
    await_types(&plane, "medium medium medium medium");
    assert_eq!((names(&plane.list("Node")), created(&tonnage)), (booked, 1.0));
}

fn await_only_held(plane: &ControlPlane, count: usize) {
    plane.wait_until("only the booked nodes", || plane.list("Node").len() == count && held(plane) == count);
}

#[test]
fn running_nodes_are_held_only_where_the_order_of_arrival_matters() {
    let fixed = fixed_pool("p", "medium").set("spec", "replicas: 4");
    let plane = cluster(&[fixed, template("one", "cpu: 1")]);
    let _tonnage = start(&plane, &[ENABLED, "--feature-gates=StaticCapacity=true"]);
    await_types(&plane, "medium medium medium medium");
    plane.wait_until("started nodes", || labels(&plane, "Node", "karpenter.sh/initialized") == "true true true true");
    plane.apply(&[check_request("alike", &[("one", 16)])]);
    answer(&plane, "alike", FOUND);
    assert_eq!(held(&plane), 0);
    plane.delete("ProvisioningRequest/alike");

    let sizes = [("s", "cpu: 1"), ("l", "cpu: 4")];
    plane.apply(&[template("s", "cpu: 1"), template("l", "cpu: 4"), check_request("r", &[("s", 4), ("l", 3)])]);
    answer(&plane, "r", FOUND);
    assert_eq!(held(&plane), 4);
    for ((name, size), count) in sizes.into_iter().zip([4, 3]) {
        plane.apply(&[consuming("r", deployment(name, count, size))]);
        plane.running(&format!("app={name}"), count as usize);
    }
    await_types(&plane, "medium medium medium medium");
}

#[test]
fn room_that_the_scheduler_spoils_is_replaced_but_no_consumer_gets_more() {
    let sizes = [template("s", "cpu: 1"), template("l", "cpu: 4"), atomic_request("r", &[("s", 4), ("l", 1)])];
    let plane = cluster(&[&[fixed_pool("p", "medium")], &sizes[..]].concat());
    let tonnage = start(&plane, &[ENABLED, "--placement=scheduler"]);
    answer(&plane, "r", BOUGHT);
    plane.apply(&[consuming("r", deployment("s", 4, "cpu: 1"))]);
    plane.running("app=s", 4);
    plane.apply(&[consuming("r", deployment("l", 1, "cpu: 4"))]);
    plane.running("app=l", 1);
    plane.event("BookedCapacityReplaced", "r");
    assert_eq!(created(&tonnage), 3.0);

    let older = "annotations: {cluster-autoscaler.kubernetes.io/consume-provisioning-request: absent}";
    plane.apply(&[consuming("r", pod("extra", "cpu: 4")), pod("lost", "cpu: 4").set("metadata", older)]);
    assert!(plane.event("", "lost").ends_with("ProvisioningRequest absent, which does not exist"));
    await_unschedulable(&plane, 2);
    plane.apply(&[pod("ordinary", "cpu: 4").with("tolerations: [{operator: Exists}]")]);
    plane.wait_until("one more pod to run", || plane.list("Pod?fieldSelector=status.phase=Running").len() == 6);
    assert_eq!(created(&tonnage), 4.0);
}

#[test]
fn an_expired_booking_frees_its_room_and_fails_if_consumers_are_stranded() {
    let eager = fixed_pool("p", "small").set("spec", "limits: {cpu: 4}, disruption: {budgets: [{nodes: 100%}]}");
    let requests = ["unused", "outgrown"].map(|name| atomic_request(name, &[("t", 1)]));
    let plane = cluster(
        &[&[eager, template("t", "cpu: 2"), consuming("outgrown", pod("t", "cpu: 3"))], &requests[..]].concat(),
    );
    let _tonnage = start(&plane, &[ENABLED, "--provisioning-request-booking-time=5s"]);
    answer(&plane, "unused", EXPIRED);
    answer(&plane, "unused", BOUGHT);
    assert!(plane.event("", "t").starts_with("It gets no node of its own"));
    let why = answer(&plane, "outgrown", ["Failed", "True", "FailedToBookCapacity"]);
    assert!(why.ends_with("no room for 1 of its consumers. Some ask for more than their PodTemplate."), "{why}");
    await_nothing_left(&plane);
    plane.apply(&[consuming("unused", pod("late", "cpu: 2"))]);
    assert!(
        answer(&plane, "unused", ["Failed", "True", "FailedToBookCapacity"]).ends_with("have had no room for 5 s.")
    );
    assert_eq!(plane.list("NodeClaim").len(), 0);
}

#[test]
fn consumers_that_could_preempt_find_their_nodes_open() {
    let urgent = pod("t", "cpu: 2").with("priorityClassName: high");
    let class = object("scheduling.k8s.io/v1", "PriorityClass", "high", "value: 10");
    let plane = cluster(&[fixed_pool("p", "small"), class, pod_template(urgent.clone()), pod("humble", "cpu: 2")]);
    let _tonnage = start(&plane, &[ENABLED]);
    plane.running("", 1);
    plane.wait_until("the first node to be released", || held(&plane) == 0);
    plane.apply(&[atomic_request("r", &[("t", 1)])]);
    answer(&plane, "r", BOUGHT);
    assert_eq!(held(&plane), 0);
    plane.apply(&[consuming("r", urgent)]);
    plane.running("", 2);
}
