//! Random pools and node groups.

use fastrand::Rng;
use serde_json::{Value, json};
use tonnage_model::{CapacityType, Catalog, keys};

use super::random::{one_in, pick};
use crate::cloud::{MachineSpec, NodeGroup, OnStockOut};

const CLASS_KINDS: [(&str, &str); 2] = [("karpenter.kwok.sh", "KWOKNodeClass"), ("karpenter.k8s.aws", "EC2NodeClass")];

fn pool(rng: &mut Rng, name: &str, (group, kind): (&str, &str)) -> Value {
    let budget = pick(rng, &["1", "2", "10%", "30%"]);
    let consolidate_after = pick(rng, &["0s", "30s", "2m"]);
    json!({
        "apiVersion": "karpenter.sh/v1",
        "kind": "NodePool",
        "metadata": {"name": name},
        "spec": {
            "template": {"spec": {"nodeClassRef": {"group": group, "kind": kind, "name": "default"}, "requirements": []}},
            "disruption": {"consolidateAfter": consolidate_after, "budgets": [{"nodes": budget}]},
        },
    })
}

/// The first has no limit, so that every pod can get a node.
pub fn pools(rng: &mut Rng) -> Vec<Value> {
    let mut pools = vec![pool(rng, "general", CLASS_KINDS[0])];
    if rng.bool() {
        let class = pick(rng, &CLASS_KINDS);
        let mut limited = pool(rng, "limited", class);
        (limited["spec"]["weight"], limited["spec"]["limits"]) = (json!(10), json!({"cpu": rng.u32(8..32)}));
        pools.push(limited);
    }
    if one_in(rng, 4) {
        let mut fixed = pool(rng, "static", CLASS_KINDS[0]);
        fixed["spec"]["replicas"] = rng.u32(1..4).into();
        pools.push(fixed);
    }
    for pool in &mut pools {
        let template = &mut pool["spec"]["template"]["spec"];
        if one_in(rng, 4) {
            template["startupTaints"] = json!([{"key": "example.com/starting", "effect": "NoSchedule"}]);
        }
        if one_in(rng, 6) {
            template["expireAfter"] = pick(rng, &["5m", "12m"]).into();
        }
        if one_in(rng, 5) {
            template["terminationGracePeriod"] = "5m".into();
        }
    }
    pools
}

/// A pool over the groups.
pub fn group_pool(rng: &mut Rng) -> Value {
    pool(rng, "grouped", ("tonnage.dev", "NodeGroupClass"))
}

/// A large type in every zone, so that every pod can get a node, and some of the others.
pub fn groups(rng: &mut Rng, catalog: &Catalog) -> Vec<NodeGroup> {
    let mut groups = Vec::new();
    for kind in &catalog.types {
        for offer in kind.offers.iter().filter(|offer| offer.capacity_type == CapacityType::OnDemand) {
            let is_large = kind.name == "general-8";
            if !is_large && !one_in(rng, 6) {
                continue;
            }
            let mut labels = kind.labels.clone();
            labels.extend([(keys::INSTANCE_TYPE, &kind.name), (keys::ZONE, &offer.zone)]);
            let (capacity, allocatable) = (kind.capacity.clone(), kind.allocatable.clone());
            groups.push(NodeGroup {
                name: format!("{}-{}", kind.name, offer.zone).into(),
                min: one_in(rng, 6).into(),
                max: if is_large { 50 } else { rng.u32(1..5) },
                machine: MachineSpec { labels, capacity, allocatable, price: offer.price, ..MachineSpec::default() },
                on_stock_out: pick(
                    rng,
                    &[OnStockOut::Refuses, OnStockOut::ListsFailedInstances, OnStockOut::KeepsTrying],
                ),
            });
        }
    }
    groups
}
