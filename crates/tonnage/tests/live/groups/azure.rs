//! What only scale sets can get wrong.

use super::*;

#[test]
fn nothing_is_written_while_the_size_is_unknown() {
    let bed = Bed::new(Cloud::Azure, [Group { target: 5, ..Group::new("a", 2, 0.1) }]);
    bed.pend(&[deployment("web", 6, "cpu: 1500m")], 1);
    let arm = bed.arm.as_ref().unwrap();
    arm.service().inject(Call::ListUniform, Effect::Throttle(1), u32::MAX);
    let tonnage = bed.start(&[]);
    assert!(bed.plane.event("NotTriggerScaleUp", "web").contains("size is unknown"));

    for call in [Call::ListSets, Call::GetSet] {
        arm.service().inject(call, Effect::Misreport(0), u32::MAX);
    }
    let reads = arm.service().count(Call::ListSets);
    bed.plane.wait_until("the wrong capacity to be read", || arm.service().count(Call::ListSets) > reads + 1);
    arm.service().faults.remove(0);
    await_log(&bed.plane, &tonnage, "cannot place pods", "a capacity of 0, but has 5 machines");
    assert_eq!(arm.service().count(Call::Resize), 0);

    arm.service().faults.clear();
    bed.plane.running("", 6);
    assert_eq!((bed.fleet.targets(), arm.service().count(Call::Resize)), ("a=6".into(), 1));
}

#[test]
fn a_quota_gives_what_it_can_and_other_groups_the_rest() {
    let bed = Bed::new(Cloud::Azure, [Group::new("cheap", 8, 0.3), Group::new("other", 8, 0.4)]);
    bed.arm.as_ref().unwrap().service().quotas.insert("standardcheapFamily".into(), 14);
    bed.pend(&[deployment("web", 3, "cpu: 7")], 3);
    let _tonnage = bed.start(&[]);
    bed.plane.running("", 3);
    assert_eq!(bed.fleet.writes().into_iter().sorted().collect_vec(), ["cheap+1", "other+2"]);
    assert!(bed.plane.event("QuotaReached", STATUS).contains("standardcheapFamily in eastus"));
}

#[test]
fn an_evicted_spot_machine_is_cleared_away_and_replaced() {
    let bed = Bed::new(Cloud::Azure, [Group { target: 1, traits: vec!["Spot"], ..Group::new("spot", 2, 0.02) }]);
    bed.plane.apply(&[deployment("web", 1, "cpu: 1500m")]);
    bed.plane.running("", 1);
    let _tonnage = bed.start(&[]);
    bed.await_status("/nodeGroups/0/health/nodeCounts/registered/ready", 1);
    bed.fleet.group("spot").machines[0].phase = Phase::Deallocated;
    bed.plane.event("SpotEvicted", "spot-0");
    await_gone(&bed.plane, "Node/spot-0");
    bed.plane.wait_until("a new node", || names(&bed.plane.list("Node")) == ["spot-1"]);
    bed.await_targets("spot=1");
}

#[test]
fn a_set_that_spans_zones_serves_a_spread_but_no_one_zone() {
    let bed = Bed::new(Cloud::Azure, [zonal("wide", &["1", "2", "3"])]);
    let pinned = deployment("pinned", 1, "cpu: 1500m").with(&format!("nodeSelector: {{{ZONE}: eastus-2}}"));
    bed.pend(&[pinned], 1);
    let _tonnage = bed.start(&[]);
    assert!(bed.plane.event("NotTriggerScaleUp", "pinned").contains("NodeGroup wide sets no such label"));
    bed.plane.delete("Deployment/pinned");
    await_unschedulable(&bed.plane, 0);
    assert!(bed.fleet.writes().is_empty());
    bed.plane.apply(&[deployment("web", 3, "cpu: 1100m").with(&spread("web", ZONE, "minDomains: 3"))]);
    bed.plane.running("", 3);
    assert_eq!(labels(&bed.plane, "Node", ZONE), "eastus-1 eastus-2 eastus-3");
}

#[test]
fn a_node_that_waits_for_its_provider_id_and_its_routes_is_not_bought_twice() {
    let bed = Bed::new(Cloud::Azure, [Group { traits: vec!["LateId"], ..Group::new("a", 2, 0.1) }]);
    bed.fleet.books().boot_time = std::time::Duration::MAX;
    bed.pend(&[deployment("web", 1, "cpu: 1500m")], 1);
    let tonnage = bed.start(&[]);
    the_only(&bed.plane, "Node");
    let scans =
        || tonnage.metric("cluster_autoscaler_function_duration_seconds_count", &["updateClusterState"]).unwrap();
    let await_scans = |until: f64| bed.plane.wait_until("more scans", || scans() >= until);
    await_scans(scans() + 6.0);
    let (id, routes) =
        (bed.fleet.group("a").machines[0].provider_id.clone(), "type: NetworkUnavailable, status: 'True'");
    bed.plane
        .patch("Node/a-0/status", &format!("status: {{conditions: [{{type: Ready, status: 'False'}}, {{{routes}}}]}}"));
    bed.plane.wait_until("its taint", || {
        taints(&the_only(&bed.plane, "Node")).contains(&"node.kubernetes.io/network-unavailable")
    });
    bed.plane.patch("Node/a-0", &format!("spec: {{providerID: '{id}'}}"));
    bed.plane
        .patch("Node/a-0/status", &format!("status: {{conditions: [{{type: Ready, status: 'True'}}, {{{routes}}}]}}"));
    await_scans(scans() + 6.0);
    bed.await_status("/nodeGroups/0/health/nodeCounts/registered/notStarted", 1);
    bed.plane.patch("Node/a-0/status", "status: {conditions: [{type: Ready, status: 'True'}]}");
    bed.plane.running("", 1);
    assert_eq!(bed.fleet.writes(), ["a+1"]);
}
