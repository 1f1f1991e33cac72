//! Which groups grow.

use super::*;

#[test]
fn each_expander_chooses_by_its_own_measure() {
    let groups = [
        Group::new("snug", 2, 0.5),
        Group::new("cheap", 4, 0.2),
        Group::new("huge", 16, 3.0),
        Group::new("liked", 8, 2.0),
    ];
    let bed = Bed::grpc(groups.map(|group| Group { never_delivers: true, ..group }));
    let map = object(
        "v1",
        "ConfigMap",
        "cluster-autoscaler-priority-expander",
        "data: {priorities: \"10: ['.*e.*']\\n50: [ike]\"}",
    );
    bed.pend(&[deployment("web", 5, "cpu: 1900m, memory: 7Gi"), map.set("metadata", "namespace: kube-system")], 5);
    let chosen = |flags: &[&str]| {
        bed.fleet.books().groups.iter_mut().for_each(|group| group.target = 0);
        let tonnage = bed.start(&[flags, &["--leader-elect=false"]].concat());
        text(&await_log(&bed.plane, &tonnage, "planned new nodes", "")["groups"]).to_owned()
    };
    assert_eq!(chosen(&[]), "cheap+3");
    assert_eq!(chosen(&["--expander=least-nodes"]), "huge+1");
    assert_eq!(chosen(&["--expander=priority,least-waste"]), "liked+2");
    assert_eq!(chosen(&["--max-nodes-total=1"]), "huge+1");
    assert_eq!(chosen(&["--cores-total=0:4"]), "cheap+1");
    bed.fleet.books().groups.iter_mut().for_each(|group| group.price = None);
    let cores = |write: &str| {
        write.split_once('+').map_or(0, |(group, count)| bed.fleet.group(group).cpu * count.parse::<u32>().unwrap())
    };
    assert_eq!(chosen(&[]).split(' ').map(cores).sum::<u32>(), 10);
}

#[test]
fn a_real_node_corrects_the_template_and_some_pods_get_no_node() {
    let bed =
        Bed::grpc([Group { target: 1, max: 2, untold_labels: pairs(&[("disk", "ssd")]), ..Group::new("a", 2, 0.1) }]);
    let patient = "annotations: {cluster-autoscaler.kubernetes.io/pod-scale-up-delay: 1h}";
    bed.plane.apply(&[
        object("scheduling.k8s.io/v1", "PriorityClass", "filler", "value: -20"),
        deployment("web", 1, "cpu: 1500m").with("nodeSelector: {disk: ssd}"),
    ]);
    bed.plane.running("", 1);
    bed.pend(
        &[
            pod("filler", "cpu: 1500m").with("priorityClassName: filler"),
            pod("patient", "cpu: 1500m").set("metadata", patient),
            pod("giant", "cpu: 9"),
        ],
        3,
    );
    let _tonnage = bed.start(&[]);
    assert!(bed.plane.event("NotTriggerScaleUp", "giant").contains("too large for NodeGroup a"));
    assert!(bed.fleet.writes().is_empty());
    bed.scale("web", 3);
    bed.plane.wait_until("the maximum to be named", || {
        bed.plane
            .list("Event?fieldSelector=reason=NotTriggerScaleUp")
            .iter()
            .any(|event| text(&event["message"]).contains("at its maximum of 2"))
    });
    bed.await_targets("a=2");
}

#[test]
fn an_all_or_nothing_group_grows_and_shrinks_whole() {
    let bed = Bed::grpc([Group { max: 3, traits: vec!["AllOrNothing"], ..Group::new("a", 2, 0.1) }]);
    bed.pend(&[deployment("web", 1, "cpu: 1500m")], 1);
    let limited = bed.start(&["--max-nodes-total=2"]);
    assert!(bed.plane.event("NotTriggerScaleUp", "web").contains("grows only as a whole"));
    limited.stop(&bed.plane);
    let _tonnage = bed.start(&["--scale-down-utilization-threshold=0"]);
    bed.plane.running("", 1);
    bed.await_status("/nodeGroups/0/scaleDown/candidates", 2);
    bed.scale("web", 0);
    bed.await_targets("a=0");
    assert_eq!(bed.fleet.writes(), ["a+3", "a-3"]);
}
