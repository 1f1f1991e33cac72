//! EC2NodeClasses, which change what a catalog's types offer.

use crate::*;

const TYPES: &str = "name,zones,price:on-demand,capacity:cpu,capacity:memory,allocatable:cpu,allocatable:memory,\
allocatable:pods,allocatable:ephemeral-storage
m5.large,a b,0.096,2,8Gi,1930m,6903Mi,29,17Gi";

fn with_class(class: Value, workload: Value) -> Plan {
    plan_with(TYPES, &["--spread-replicas=false"], &[class, on_ec2(pool("p"), "default"), workload])
}

fn class(fields: &str) -> Value {
    ec2_class("default").with(fields)
}

#[test]
fn disks_and_kubelet_settings_change_what_fits() {
    let large = || pod("p", "ephemeral-storage: 50Gi");
    with_class(class(""), large()).leaves(1, &["ephemeral-storage"]);
    let disk = "blockDeviceMappings: [{deviceName: /dev/xvda, ebs: {volumeSize: 100Gi}}]";
    assert_eq!(with_class(class(disk), large()).types(), "m5.large");
    let nodes = ["", "kubelet: {maxPods: 110}", "kubelet: {maxPods: 110, systemReserved: {cpu: 1500m}}"]
        .map(|fields| with_class(class(fields), deployment("d", 100, "cpu: 10m")).nodes().len());
    assert_eq!(nodes, [4, 1, 3]);
}

#[test]
fn a_reservation_is_used_up_to_its_stated_size() {
    let (class, web) = (class("capacityReservationSelectorTerms: [{id: cr-1}]"), || deployment("d", 3, "cpu: 1500m"));
    assert!(with_class(class.clone(), web()).notes().contains("tonnage.dev/reservations"));
    let counted = class.set("metadata.annotations", "tonnage.dev/reservations: 'cr-1=2:m5.large:b'");
    assert_eq!(with_class(counted, web()).all("capacityType"), "on-demand reserved reserved");
}

#[test]
fn a_bad_class_is_named_with_its_field() {
    for (class, cause) in [
        (class("kubelet: {maxPod: 110}"), "EC2NodeClass default: spec.kubelet.maxPod"),
        (class("").set("", "apiVersion: karpenter.k8s.aws/v1beta1"), "apiVersion"),
    ] {
        let outcome = tonnage(&["plan", "-f", "in"], &[("in", stream(&[class, pod("p", "")]).as_bytes())]);
        assert!(outcome.status == 2 && outcome.stderr.contains(cause), "{}{}", outcome.stdout, outcome.stderr);
    }
    let notes = plan(&[on_ec2(pool("p"), "default").with("nodeClassRef: {kind: Ec2NodeClass}"), pod("p", "")]).notes();
    assert!(notes.contains("its nodeClassRef.kind is Ec2NodeClass"), "{notes}");
}

#[test]
fn a_class_that_is_not_in_the_input_is_named() {
    let missing = "EC2NodeClass default is not in the input";
    assert!(with_class(ec2_class("other"), pod("p", "")).notes().contains(missing));
    assert!(!with_class(class(""), pod("p", "")).notes().contains(missing));
}
