use std::time::Duration;

use tonnage_sim::{Failure, Interference};

use crate::*;

#[test]
fn a_fallback_never_passes_the_pools_limit() {
    let catalog = "name,price:spot,allocatable:cpu,allocatable:memory\ntwo,1,2,1Gi\nthree,1.01,3,1Gi\n";
    let objects = [pool("p").set("spec.limits", "cpu: 3"), deployment("d", 1, "cpu: 1")];
    let mut cluster = Cluster::build(catalog, &objects, Vec::new(), |_| {});
    cluster.simulation.machines().stock_outs.insert("two".into(), Duration::MAX);
    cluster.interfere(|action| {
        let seconds =
            if matches!(action, Action::Provider(_, tonnage_decide::ProviderCall::Launch(..))) { 5 } else { 0 };
        Interference { delay: Duration::from_secs(seconds), ..Interference::default() }
    });
    cluster.await_only("NodeClaim");
    cluster.patch("NodePool/p", "spec: {limits: {cpu: 2}}");
    cluster.await_event("FailedScheduling", "raise limits.cpu to 3");
    assert_eq!(cluster.simulation.machines().all().count(), 0);
}

#[test]
fn repeated_failures_to_register_show_on_the_pool() {
    let objects = [pool("p"), deployment("d", 1, "")];
    let mut cluster =
        Cluster::with_settings(&objects, |settings| settings.registration_timeout = Duration::from_mins(1));
    cluster.simulation.machines().failing_boots = u32::MAX;
    cluster.await_condition("NodePool/p", ["NodeRegistrationHealthy", "False", "RegistrationFailed"]);
    cluster.await_condition("NodePool/p", ["Ready", "True", "Ready"]);
}

#[test]
fn initialisation_waits_for_startup_taints() {
    let gated = pool("p").with("startupTaints: [{key: agent, effect: NoSchedule}]");
    let mut cluster = Cluster::new(&[gated, deployment("d", 1, "cpu: 1")]);
    let claim = format!("NodeClaim/{}", cluster.await_only("NodeClaim"));
    assert!(cluster.await_condition(&claim, ["Initialized", "Unknown", "StartupTaintsExist"]).contains("agent"));
    assert_eq!(cluster.simulation.pods()[0].spec.node_name, "");
    cluster.await_pods(1);
    assert_eq!(cluster.count(CREATED, &[]), 1.0);
}

#[test]
fn a_standalone_claim_gets_the_cheapest_machine_that_suits_it() {
    let mut claim = object("karpenter.sh/v1", "NodeClaim", "standalone", "");
    claim["spec"] = pool("p")["spec"]["template"]["spec"].clone();
    let mut cluster = Cluster::new(&[pool("p")]);
    cluster.create(claim.clone().set("metadata", "name: classless").with("nodeClassRef: {name: absent}"));
    cluster.create(claim.with("resources: {requests: {cpu: 3}}"));
    cluster.await_condition("NodeClaim/standalone", ["Ready", "True", "Ready"]);
    cluster.await_event("InsufficientCapacityError", "absent does not exist");
    assert_eq!(
        (cluster.labels("Node", INSTANCE_TYPE), cluster.names("NodeClaim").join(" ")),
        ("medium".into(), "standalone".into())
    );
}

#[test]
fn a_node_that_cannot_be_written_times_out_too() {
    let objects = [pool("p"), deployment("d", 1, "")];
    let mut cluster =
        Cluster::with_settings(&objects, |settings| settings.registration_timeout = Duration::from_mins(1));
    cluster.interfere(|action| {
        let is_refused =
            matches!(action, Action::Api(_, request) if request.kind == Kind::Node && request.verb != Verb::Get);
        Interference { failure: is_refused.then_some(Failure::Denied), ..Interference::default() }
    });
    cluster.await_true("the timeout", |cluster| cluster.count(DISRUPTED, &["registration_timeout"]) == 1.0);
}

#[test]
fn a_pools_label_counts_where_the_catalog_leaves_it_blank() {
    let catalog = "name,price:spot,allocatable:cpu,allocatable:memory,label:accelerator\nplain,1,1,1Gi,\n";
    let objects = [pool("p").set("spec.template.metadata.labels", "accelerator: none"), deployment("d", 1, "")];
    let mut cluster = Cluster::build(catalog, &objects, Vec::new(), |_| {});
    cluster.await_pods(1);
    assert_eq!(cluster.labels("Node", "accelerator"), "none");
}

#[test]
fn a_machine_that_joins_for_a_claim_that_is_gone_is_terminated() {
    let mut cluster = Cluster::new(&[pool("p")]);
    let mut claim = object("karpenter.sh/v1", "NodeClaim", "forced", "");
    claim["spec"] = pool("p")["spec"]["template"]["spec"].clone();
    cluster.create(claim);
    cluster.await_condition("NodeClaim/forced", ["Launched", "True", "Launched"]);
    cluster.simulation.crash();
    cluster.patch("NodeClaim/forced", "metadata: {finalizers: null}");
    cluster.delete("NodeClaim/forced");
    cluster.await_only("Node");
    cluster.await_true("the node to go", |cluster| cluster.list("Node").is_empty());
    assert_eq!(cluster.simulation.machines().all().count(), 0);
}

#[test]
fn at_a_notice_the_next_machine_starts_before_the_drain_and_in_another_offering() {
    let objects = [
        pool("p"),
        deployment("d", 1, "cpu: 500m"),
        deployment("kept", 1, "cpu: 500m"),
        pod_budget("kept", "minAvailable: 1"),
    ];
    let mut cluster = Cluster::new(&objects);
    cluster.await_pods(2);
    let (node, zone, ends) =
        (cluster.await_only("Node"), cluster.labels("Node", ZONE), cluster.simulation.now() + Duration::from_mins(2));
    cluster.simulation.machines().give_notice(&node, ends);
    let next = cluster.run_until("a second machine", |cluster| {
        cluster
            .list("NodeClaim")
            .into_iter()
            .find(|claim| claim["status"]["nodeName"] != node && claim["status"]["providerID"].is_string())
    });
    assert_eq!((cluster.count(DRAINED, &[]), &next["spec"]["resources"]["requests"]["pods"]), (0.0, &"2".into()));
    assert!(label(&next, ZONE) != zone && cluster.count(DISRUPTED, &["spot_interrupted"]) == 1.0);
}
