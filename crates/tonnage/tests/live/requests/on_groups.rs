//! Requests that are served from node groups.

use tonnage_testbed::clouds::Group;

use super::*;
use crate::groups::{Bed, Cloud};

pub fn bed(cloud: Cloud, groups: impl IntoIterator<Item = Group>, objects: &[Value]) -> Bed {
    let bed = Bed::new(cloud, groups);
    bed.plane.install_definitions(vec![definition()]);
    bed.plane.apply(objects);
    bed
}

#[test]
fn a_running_consumer_does_not_count_twice_on_a_group_at_its_maximum() {
    let half = "cpu: 1, nvidia.com/gpu: 4";
    let group = Group { gpus: 8, target: 1, max: 1, ..Group::new("gpu", 8, 8.0) };
    let bed = bed(Cloud::Azure, [group], &[template("t", half), atomic_request("first", &[("t", 1)])]);
    let _tonnage = bed.start(&[ENABLED]);
    answer(&bed.plane, "first", FOUND);
    bed.plane.apply(&[consuming("first", pod("t", half))]);
    bed.plane.running("", 1);
    bed.plane.apply(&[atomic_request("second", &[("t", 1)]), atomic_request("third", &[("t", 1)])]);
    answer(&bed.plane, "second", FOUND);
    let why = answer(&bed.plane, "third", REFUSED);
    assert!(why.contains("4 nvidia.com/gpu") && why.contains("maximum of 1"), "{why}");
}

#[test]
fn a_request_mixes_groups_and_replaces_what_fails() {
    let failing = Group { fails_with: Some("AllocationFailed".into()), fails_from: 2, ..Group::new("cheap", 4, 0.1) };
    let groups =
        [failing, Group { max: 1, ..Group::new("dear", 4, 0.3) }, Group { max: 2, ..Group::new("large", 16, 2.0) }];
    let templates = [template("small", "cpu: 3"), template("large", "cpu: 14")];
    let bed = bed(Cloud::Azure, groups, &templates);
    let _tonnage = bed.start(&[ENABLED]);
    bed.plane.apply(&[atomic_request("mixed", &[("small", 3), ("large", 1)])]);
    answer(&bed.plane, "mixed", BOUGHT);
    bed.await_targets("cheap=2 dear=1 large=1");
    assert_eq!(held(&bed.plane), 4);
    bed.plane
        .apply(&[consuming("mixed", deployment("small", 3, "cpu: 3")), consuming("mixed", pod("large", "cpu: 14"))]);
    bed.plane.running("", 4);
    assert_eq!(
        bed.fleet.writes().iter().filter(|write| write.contains('+')).sorted().join(" "),
        "cheap+3 dear+1 large+1"
    );
}

#[test]
fn a_group_purchase_outlives_a_crash_and_is_released_when_its_last_machine_fails() {
    let failing = Group { fails_with: Some("AllocationFailed".into()), fails_from: 7, ..Group::new("a", 4, 0.1) };
    let bed = bed(Cloud::Azure, [failing], &[template("t", "cpu: 3"), atomic_request("whole", &[("t", 4)])]);
    let flags = [ENABLED, "--leader-elect=false", "--scale-down-unneeded-time=1h"];
    bed.fleet.group("a").never_joins = true;
    let killed = bed.start(&flags);
    bed.await_targets("a=4");
    drop(killed);
    bed.fleet.group("a").never_joins = false;
    let killed = bed.start(&flags);
    assert!(answer(&bed.plane, "whole", BOUGHT).ends_with("4 of them new."));
    let versions =
        || bed.plane.list("Node").iter().map(|node| node["metadata"]["resourceVersion"].clone()).collect_vec();
    let before = versions();
    drop(killed);
    let tonnage = bed.start(&flags);
    await_metric(&bed.plane, &tonnage, "cluster_autoscaler_unremovable_nodes_count", &[], 4.0);
    assert_eq!((held(&bed.plane), versions()), (4, before));

    bed.plane.apply(&[atomic_request("nothing", &[("t", 4)])]);
    answer(&bed.plane, "nothing", REFUSED);
    bed.await_targets("a=4");
    bed.plane.wait_until("only the first request's nodes", || {
        names(&bed.plane.list("Node")) == ["a-0", "a-1", "a-2", "a-3"]
    });
    assert_eq!(bed.fleet.writes().iter().filter(|write| write.contains('+')).join(" "), "a+4 a+4");
}
