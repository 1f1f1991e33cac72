//! Which pods the leader binds itself, and what room it sees as it does.

use tonnage_api::objects::DeviceClass;
use tonnage_state::{Binding, ClusterState, Host, Key, Stored};

use super::*;

fn waiting(requests: &str) -> Value {
    pod("p", requests).set("status", "phase: Pending, conditions: [{type: PodScheduled, reason: Unschedulable}]")
}

fn key() -> Key {
    Key { namespace: "default".into(), name: "p".into() }
}

fn binding(objects: &[Value]) -> Binding {
    let cluster = cluster_state(CATALOG, objects);
    cluster.binding(cluster.pod(&key()).unwrap(), &cluster.nodes()["n1"])
}

#[test]
fn a_pod_with_a_disk_is_bound_only_once_its_driver_has_registered() {
    let registered = |node| object("storage.k8s.io/v1", "CSINode", node, "spec: {drivers: [{name: disks}]}");
    let with = |more: &[Value]| {
        let disk = [claim("data", "volumeName: pv").set("status", "phase: Bound"), volume("pv", ZONE, "a")];
        binding(&[more, &disk, &[waiting("").with(MOUNT), node("n1", 4, &format!("{ZONE}: a"))]].concat())
    };
    assert_eq!(with(&[registered("n1")]), Binding::Possible);
    assert_eq!(with(&[registered("other")]), Binding::Later);
    assert_eq!(with(&[]), Binding::LeftToScheduler);
}

#[test]
fn a_label_that_the_node_has_only_under_another_name_is_left_to_the_scheduler() {
    const OLD: &str = "failure-domain.beta.kubernetes.io/zone";
    const EBS: &str = "topology.ebs.csi.aws.com/zone";
    let with = |asked: &str, labels: &[&str]| {
        let labels = labels.iter().map(|key| format!("{key}: a")).join(", ");
        binding(&[waiting("").with(&format!("nodeSelector: {{{asked}: a}}")), node("n1", 4, &labels)])
    };
    assert_eq!([with(OLD, &[ZONE]), with(ZONE, &[OLD])], [Binding::LeftToScheduler; 2]);
    assert_eq!([with(OLD, &[OLD, ZONE]), with(ZONE, &[ZONE]), with(EBS, &[EBS, ZONE])], [Binding::Possible; 3]);
    assert_eq!(with(EBS, &[ZONE]), Binding::Later);
}

#[test]
fn a_resource_that_devices_may_back_is_left_to_the_scheduler() {
    let is_bindable = |cluster: &ClusterState| cluster.bindable_shape(cluster.pod(&key()).unwrap()).is_some();
    let mut known = cluster_state(CATALOG, &[waiting("example.com/gpu: 1")]);
    assert!(is_bindable(&known));
    let class = object("resource.k8s.io/v1", "DeviceClass", "gpu", "spec: {extendedResourceName: example.com/gpu}");
    serde_json::from_value::<DeviceClass>(class).unwrap().store(&mut known).unwrap();
    assert!(!is_bindable(&known));
    assert!(!is_bindable(&cluster_state(CATALOG, &[waiting("deviceclass.resource.kubernetes.io/gpu: 1")])));
}

#[test]
fn a_binding_leaves_the_room_of_pods_that_the_scheduler_is_about_to_bind() {
    let selected = claim("data", "").set("metadata", "annotations: {volume.kubernetes.io/selected-node: n1}");
    let nominated = pod("q", "cpu: 1").set("status", "phase: Pending, nominatedNodeName: n1");
    let mut known =
        cluster_state(CATALOG, &[node("n1", 4, ""), class(""), waiting("cpu: 2").with(MOUNT), selected, nominated]);
    assert_eq!(known.actual_node(&Host::Node("n1".into())).residents.requested().get("cpu"), 3000);
}
