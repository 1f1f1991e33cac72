//! Cluster Autoscaler's bounds on the whole cluster: nodes, cores, memory and GPUs.

use tonnage_model::{Labels, Name, Resources, keys};
use tonnage_state::ClusterState;

use crate::conditions::REMOVED;
use crate::settings::groups::{GroupRules, Range};
use crate::state::groups::accelerators;

pub const NODES_FLAG: &str = "--max-nodes-total";

pub struct Limit {
    pub flag: &'static str,
    /// `None` is the GPUs of `gpu_type`.
    resource: Option<&'static str>,
    gpu_type: Option<Name>,
    pub min: i64,
    pub max: i64,
    /// By the machines that exist or are on their way.
    pub used: i64,
    /// By those of them that are not leaving.
    pub staying: i64,
}

impl Limit {
    fn new(flag: &'static str, resource: Option<&'static str>, range: &Range, unit: i64) -> Self {
        let (min, max) = (range.min.saturating_mul(unit), range.max.saturating_mul(unit));
        Self { flag, resource, gpu_type: range.kind.clone(), min, max, used: 0, staying: 0 }
    }

    pub fn describe_max(&self) -> String {
        Resources::describe(self.resource.unwrap_or("GPUs"), self.max)
    }

    /// What one machine counts.
    pub fn charge(&self, labels: &Labels, capacity: &Resources) -> i64 {
        let names_type = |(key, value): (&Name, &Name)| {
            (key.contains("accelerator") || key.contains("gpu")) && Some(value) == self.gpu_type.as_ref()
        };
        match self.resource {
            Some(resource) => capacity.charge(resource),
            None if labels.iter().any(names_type) => accelerators::gpu_of(capacity).map_or(0, |gpu| capacity.get(gpu)),
            None => 0,
        }
    }
}

/// Nodes, cores and memory come first, in that order.
pub fn cluster_limits(cluster: &mut ClusterState, rules: &GroupRules) -> Vec<Limit> {
    let most_nodes = if rules.max_nodes_total == 0 { i64::MAX } else { rules.max_nodes_total.into() };
    let mut limits = vec![
        Limit::new(NODES_FLAG, Some(keys::NODES), &Range { kind: None, min: 0, max: most_nodes }, 1),
        Limit::new("--cores-total", Some(keys::CPU), &rules.cores_total, 1000),
        Limit::new("--memory-total", Some(keys::MEMORY), &rules.memory_total, 1 << 30),
    ];
    limits.extend(rules.gpu_total.iter().map(|range| Limit::new("--gpu-total", None, range, 1)));
    for host in cluster.hosts().iter() {
        let machine = cluster.planned_node(host);
        let (claim, node) = cluster.parts_of(host);
        if claim.is_some_and(|claim| claim.has_reached(REMOVED)) {
            continue;
        }
        for limit in &mut limits {
            let charge = limit.charge(&machine.labels, &machine.capacity);
            limit.used = limit.used.saturating_add(charge);
            if !machine.departing && node.is_some() {
                limit.staying = limit.staying.saturating_add(charge);
            }
        }
    }
    limits
}
