//! `tonnage status` and `tonnage explain` on a live cluster.

use std::process::Command;

use tonnage_testbed::clouds::Group;

use crate::groups::Bed;
use crate::*;

#[track_caller]
pub fn await_words(plane: &ControlPlane, arguments: &[&str], words: &[&str]) {
    let mut said = String::new();
    plane.wait_until(&format!("{arguments:?} to say {words:?}"), || {
        let output =
            Command::new(BINARY).env_clear().env("KUBECONFIG", plane.kubeconfig()).args(arguments).output().unwrap();
        let now = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        (std::mem::replace(&mut said, now.clone()) != now).then(|| eprintln!("{now}"));
        words.iter().all(|word| said.split_whitespace().join(" ").contains(word))
    });
}

#[test]
fn they_tell_what_the_leader_has_done_and_find_the_catalog() {
    let plane = cluster(&[pool("p"), deployment("d", 2, "cpu: 1500m"), pod("huge", "cpu: 9999")]);
    await_unschedulable(&plane, 3);
    let _tonnage = start(&plane, &["--catalog", "kwok", "--simulate=slow-boot,after=1,delay=1h"]);
    let pod = plane.running("app=d", 2).remove(0);
    let (pod, node) = (format!("pod/{}", name(&pod)), text(&pod["spec"]["nodeName"]));
    await_words(
        &plane,
        &["explain", &pod],
        &[
            &format!("is on {node}"),
            "launched for 2 pods like it",
            "for pods that had no room",
            "Why it stays",
            "kwok catalog",
        ],
    );
    await_words(
        &plane,
        &["explain", "pod/huge"],
        &["is pending", "too large for NodePool p", "karpenter: It is too large"],
    );
    plane.apply(&[tonnage_testbed::manifests::pod("late", "cpu: 3")]);
    await_words(&plane, &["explain", "pod/late", "-n", "default"], &["which is starting"]);
    await_words(
        &plane,
        &["status"],
        &["p 1 2 ", "nodeclaim/p-", " starting", "2 pods without a node", "The leader is tonnage_"],
    );
}

#[test]
fn the_status_lists_node_groups() {
    let bed = Bed::grpc([Group { min: 1, target: 1, ..Group::new("a", 2, 0.1) }]);
    bed.plane.apply(&[pod("huge", "cpu: 99")]);
    let _tonnage = bed.start(&[]);
    await_words(&bed.plane, &["status"], &["READY TARGET MIN MAX a 1 1 1 10"]);
    await_words(
        &bed.plane,
        &["explain", "pod/huge"],
        &["Its events say", "cluster-autoscaler: pod didn't trigger scale-up"],
    );
}
