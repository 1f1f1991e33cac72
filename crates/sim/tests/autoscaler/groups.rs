//! Which groups grow.

use tonnage_model::{Price, Resources, keys};
use tonnage_sim::{MachineSpec, NodeGroup, OnStockOut};

use crate::*;

/// Of machines with two cores.
fn group(name: &str, zone: &str) -> NodeGroup {
    let mut capacity = Resources::default();
    for (resource, amount) in [(keys::CPU, 2000), (keys::MEMORY, 8 << 30), (keys::PODS, 110)] {
        capacity.add(resource, amount);
    }
    let machine = MachineSpec {
        labels: [(ZONE, zone), (INSTANCE_TYPE, "small")].into_iter().collect(),
        allocatable: capacity.clone(),
        capacity,
        price: Price::from_dollars(0.1),
        ..MachineSpec::default()
    };
    NodeGroup { name: name.into(), min: 0, max: 10, machine, on_stock_out: OnStockOut::Refuses }
}

#[test]
fn six_spread_pods_get_three_nodes_in_each_zone_in_one_decision() {
    let web = deployment("web", 6, "cpu: 1500m").with(&spread("web", ZONE, ""));
    let mut cluster = Cluster::build(CATALOG, &[web], vec![group("one", "a"), group("two", "b")], |_| {});
    cluster.await_pods(6);
    assert_eq!(cluster.group_changes(), "one+3 two+3");
}

#[test]
fn balancing_fills_the_smallest_of_similar_groups_and_no_other() {
    let mut unlike = group("unlike", "c");
    unlike.machine.labels.insert("team", "x");
    unlike.machine.price = Price::from_dollars(0.2);
    let groups = vec![NodeGroup { min: 2, ..group("one", "a") }, group("two", "b"), unlike];
    let mut cluster = Cluster::build(CATALOG, &[deployment("web", 2, "cpu: 1500m")], groups, |settings| {
        settings.groups.balance_similar_node_groups = true;
    });
    cluster.await_pods(2);
    cluster.scale("web", 8);
    cluster.await_pods(8);
    assert_eq!(cluster.group_changes(), "one+2 two+4");
}
