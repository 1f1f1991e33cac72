//! `--dry-run`, under a role that may only read.

use tonnage_testbed::clouds::Group;

use crate::groups::Bed;
use crate::*;

fn start_dry(plane: &ControlPlane, flags: &[&str]) -> Autoscaler {
    let flags = [flags, &["--dry-run", "--batch-max-duration=1s"]].concat();
    let user = plane.as_service_account(&flags).unwrap();
    let roles = plane.call("GET", "/apis/rbac.authorization.k8s.io/v1/clusterroles", None).unwrap();
    let newest = items(&roles["items"])
        .iter()
        .filter(|role| name(role).starts_with("tonnage"))
        .max_by_key(|role| text(&role["metadata"]["resourceVersion"]).parse::<u64>().unwrap());
    let verbs = items(&newest.unwrap()["rules"]).iter().flat_map(|rule| items(&rule["verbs"])).map(text);
    assert_eq!(verbs.sorted().dedup().join(" "), "get list watch");
    Autoscaler::spawn(plane, BINARY.as_ref(), &[&flags[..], &[&user]].concat())
}

#[test]
fn beside_the_leader_it_says_what_it_would_launch_and_save_for_a_pool_of_any_class() {
    let plane = cluster(&[fixed_pool("p", "large"), deployment("d", 1, "cpu: 1"), autoscaler("d", "Recreate")]);
    let incumbent = start(&plane, &[]);
    let node = text(&plane.running("", 1)[0]["spec"]["nodeName"]).to_owned();
    let dry = start_dry(&plane, &["--catalog", CATALOG, "--vpa"]);
    await_log(&plane, &dry, "would change nothing", "");
    await_types(&plane, "large");
    incumbent.stop(&plane);

    let foreign = own_pool("e").with("nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: any}");
    plane.apply(&[foreign, in_pool("e"), pod("huge", "cpu: 99")]);
    // It spends the whole budget, as a node that the other autoscaler drains would.
    let leaving = tonnage_testbed::manifests::node("leaving", 1, &format!("{NODE_POOL}: p"));
    plane.apply(&[leaving.set("spec", "taints: [{key: karpenter.sh/disrupted, effect: NoSchedule}]")]);
    open_pool(&plane, "p", "1");
    plane.patch("VerticalPodAutoscaler/d/status", "status: {recommendation: {containerRecommendations: [{containerName: main, target: {cpu: 1500m}, lowerBound: {cpu: 1400m}}]}}");
    assert_eq!(await_log(&plane, &dry, "would launch nodes", "1 small in e")["price_per_hour"], 0.1);
    assert_eq!(await_log(&plane, &dry, "would remove nodes", &node)["replacements"], "1 small in p");
    await_log(&plane, &dry, "would leave pods pending", "99");
    await_metric(&plane, &dry, "tonnage_dry_run_dollars_per_hour", &["save"], 0.4);
    await_metric(&plane, &dry, "tonnage_dry_run_pods", &["resize"], 1.0);
    assert_eq!((dry.probe("/readyz"), names(&plane.list("NodeClaim"))), (Some(200), vec![node]));
    assert!(!dry.process.log().contains("mandate"), "it has tried to write");
}

#[test]
fn on_node_groups_it_resizes_none() {
    let bed = Bed::grpc([Group { target: 1, ..Group::new("a", 2, 0.1) }, Group::new("b", 8, 0.4)]);
    bed.plane.apply(&[pod("big", "cpu: 6")]);
    let flags = bed.flags.iter().map(String::as_str).chain(["--scan-interval=500ms", "--scale-down-unneeded-time=0s"]);
    let dry = start_dry(&bed.plane, &flags.collect_vec());
    assert_eq!(await_log(&bed.plane, &dry, "would launch nodes", " in b")["price_per_hour"], 0.4);
    assert_eq!(await_log(&bed.plane, &dry, "would remove nodes", "")["saving_per_hour"], 0.1);
    assert!(bed.fleet.writes().is_empty() && !dry.process.log().contains("mandate"));
}
