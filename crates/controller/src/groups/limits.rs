//! The bounds on the whole cluster: nodes, cores, memory and GPUs.

use tonnage_model::{Labels, Name, Resources, keys};
use tonnage_state::ClusterState;

use super::GroupRules;
use super::accelerators::gpu_of;
use super::account::REMOVED;

pub const NODES_FLAG: &str = "--max-nodes-total";

pub struct Limit {
    pub flag: &'static str,
    /// `None` is the GPUs of this `kind`.
    resource: Option<&'static str>,
    kind: Option<Name>,
    pub min: i64,
    pub max: i64,
    /// By the machines that exist or are on their way.
    pub used: i64,
    /// By those of them that are not leaving.
    pub staying: i64,
}

impl Limit {
    pub fn describe_max(&self) -> String {
        Resources::describe(self.resource.unwrap_or("GPUs"), self.max)
    }

    /// What one machine counts.
    pub fn charge(&self, labels: &Labels, capacity: &Resources) -> i64 {
        let is_of_kind = || {
            labels.iter().any(|(key, value)| {
                (key.contains("accelerator") || key.contains("gpu")) && Some(value) == self.kind.as_ref()
            })
        };
        match self.resource {
            Some(resource) => capacity.charge(resource),
            None => gpu_of(capacity).filter(|_| is_of_kind()).map_or(0, |gpu| capacity.get(gpu)),
        }
    }
}

/// Nodes, cores and memory come first, in that order.
pub fn limits(inventory: &mut ClusterState, rules: &GroupRules) -> Vec<Limit> {
    let limit = |flag, resource, range: &super::rules::Range, unit: i64| Limit {
        flag,
        resource,
        kind: range.kind.clone(),
        min: range.min.saturating_mul(unit),
        max: range.max.saturating_mul(unit),
        used: 0,
        staying: 0,
    };
    let nodes = super::rules::Range {
        kind: None,
        min: 0,
        max: if rules.max_nodes_total == 0 { i64::MAX } else { rules.max_nodes_total.into() },
    };
    let mut limits = vec![
        limit(NODES_FLAG, Some(keys::NODES), &nodes, 1),
        limit("--cores-total", Some(keys::CPU), &rules.cores_total, 1000),
        limit("--memory-total", Some(keys::MEMORY), &rules.memory_total, 1 << 30),
    ];
    limits.extend(rules.gpu_total.iter().map(|range| limit("--gpu-total", None, range, 1)));
    for host in inventory.hosts().iter() {
        let (node, is_gone) =
            (inventory.planned_node(host), inventory.parts_of(host).0.is_some_and(|claim| claim.has_reached(REMOVED)));
        let is_staying = !node.departing && inventory.parts_of(host).1.is_some();
        for limit in limits.iter_mut().filter(|_| !is_gone) {
            let charge = limit.charge(&node.labels, &node.capacity);
            limit.used = limit.used.saturating_add(charge);
            limit.staying = limit.staying.saturating_add(if is_staying { charge } else { 0 });
        }
    }
    limits
}
