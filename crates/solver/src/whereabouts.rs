//! Where each workload's replicas are.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use tonnage_model::{Concentration, Name, Node, Residents, keys};

/// For more workloads than this, asking a node's summary takes longer than reading its pods.
const FEW_WORKLOADS: usize = 16;

#[derive(Clone, Copy)]
pub struct Whereabouts {
    pub replicas: u32,
    /// The first that has one.
    pub node: usize,
    pub is_on_one_node: bool,
    pub is_in_one_zone: bool,
}

impl Whereabouts {
    pub fn concentration(&self) -> Option<Concentration> {
        match (self.is_on_one_node, self.is_in_one_zone) {
            (true, _) => Some(Concentration::OneNode),
            (false, true) => Some(Concentration::OneZone),
            (false, false) => None,
        }
    }
}

/// Of the `wanted` workloads, or of all. Pods and nodes that are leaving do not count.
pub fn whereabouts<'n>(nodes: &'n [Arc<Node>], wanted: Option<&FxHashSet<&Name>>) -> FxHashMap<&'n Name, Whereabouts> {
    let few = wanted.filter(|wanted| wanted.len() <= FEW_WORKLOADS);
    let may_run = few.map(|wanted| Residents::may_run(wanted.iter().copied()));
    let zone = |node: usize| nodes[node].labels.get(keys::ZONE);
    let mut found: FxHashMap<&Name, Whereabouts> = FxHashMap::default();
    for (at, node) in nodes.iter().enumerate() {
        if node.departing || may_run.as_ref().is_some_and(|may_run| !may_run(&node.residents)) {
            continue;
        }
        for twins in node.residents.chunk_by(|a, b| Arc::ptr_eq(&a.shape, &b.shape) && a.terminating == b.terminating) {
            let Some(workload) = twins[0].shape.replica_of.as_ref().filter(|_| !twins[0].terminating) else { continue };
            if wanted.is_some_and(|wanted| !wanted.contains(workload)) {
                continue;
            }
            let first = Whereabouts { replicas: 0, node: at, is_on_one_node: true, is_in_one_zone: true };
            let known = found.entry(workload).or_insert(first);
            known.replicas += twins.len() as u32;
            known.is_on_one_node &= known.node == at;
            known.is_in_one_zone = known.is_in_one_zone && zone(known.node) == zone(at);
        }
    }
    found
}
