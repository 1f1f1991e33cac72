//! A claim's record of the pods that it was planned for.
//!
//! Nominations live in memory. Without this record, a restart would have to find a tight packing again on machines
//! that are already chosen, and would buy more for the pods that it missed.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashMap};
use tonnage_api::marks;
use tonnage_model::{Demand, Plan, Shape, Target};
use tonnage_state::{ClaimRecord, ClusterState, Key, View};

/// Claims store it, so it covers these fields in this order, whatever a shape may gain.
fn fingerprint(shape: &Shape) -> String {
    let Shape { namespace, labels, priority, requests, node_rules, host_ports, volumes, .. } = shape;
    let Shape { affinity, anti_affinity, preferred_affinity, preferred_anti_affinity, spreads, .. } = shape;
    let of_pod = (namespace, labels, priority, requests, node_rules, host_ports, volumes);
    let between_pods = (affinity, anti_affinity, preferred_affinity, preferred_anti_affinity, spreads);
    format!("{:x}", FxBuildHasher.hash_one((of_pod, between_pods)))
}

/// The annotation for these pods: each shape as `fingerprint:count`, with spaces between.
pub fn planned_pods<'s>(pods: impl IntoIterator<Item = (&'s Shape, u32)>) -> String {
    let mut counts: BTreeMap<String, u32> = BTreeMap::new();
    for (shape, count) in pods {
        *counts.entry(fingerprint(shape)).or_default() += count;
    }
    counts.iter().map(|(shape, count)| format!("{shape}:{count}")).join(" ")
}

/// That annotation for each new node.
pub fn of_plan(demands: &[Demand], plan: &Plan) -> Vec<String> {
    let mut pods = vec![Vec::new(); plan.new_nodes.len()];
    for placement in &plan.placements {
        if let Target::New(node) = placement.target {
            pods[node].push((&*demands[placement.demand].shape, placement.count));
        }
    }
    pods.into_iter().map(planned_pods).collect()
}

fn entries(intent: &str) -> impl Iterator<Item = (&str, usize)> {
    intent
        .split(' ')
        .filter_map(|entry| entry.split_once(':'))
        .map(|(shape, count)| (shape, count.parse().unwrap_or(0)))
}

/// How many pods of this shape, or of any, the claim was planned for. `None` if Tonnage did not plan it.
pub fn planned_count(claim: &ClaimRecord, shape: Option<&Shape>) -> Option<usize> {
    let (all, wanted) = (entries(claim.annotation(marks::PLANNED_PODS)?), shape.map(fingerprint));
    let matching = all.filter(|(planned, _)| wanted.as_ref().is_none_or(|wanted| wanted == planned));
    Some(matching.map(|(_, count)| count).fold(0, usize::saturating_add))
}

/// The pods that could be those of some plan, by fingerprint. The last of each list is taken first.
pub type Candidates<'k> = FxHashMap<String, Vec<&'k Key>>;

pub fn candidates<'k, 's>(pods: impl Iterator<Item = (&'s Shape, impl Iterator<Item = &'k Key>)>) -> Candidates<'k> {
    let mut found = Candidates::default();
    for (shape, keys) in pods {
        found.entry(fingerprint(shape)).or_default().extend(keys);
    }
    found
}

/// Takes the pods that the claim was planned for, and that its machine lacks, out of the candidates.
pub fn missing<'k>(
    claim: &ClaimRecord,
    machine: &tonnage_model::Node,
    candidates: &mut Candidates<'k>,
) -> Vec<&'k Key> {
    let planned = entries(claim.annotation(marks::PLANNED_PODS).unwrap_or_default());
    let planned = planned.filter(|(shape, _)| candidates.contains_key(*shape)).collect_vec();
    let residents = machine.residents.iter().take_while(|_| !planned.is_empty());
    let present = residents.counts_by(|resident| fingerprint(&resident.shape));
    let each = planned.into_iter().flat_map(|(shape, count)| {
        let missing = count.saturating_sub(present.get(shape).copied().unwrap_or(0));
        candidates.get_mut(shape).map(|pods| pods.split_off(pods.len().saturating_sub(missing))).unwrap_or_default()
    });
    each.collect()
}

/// Nominates waiting pods to the machines that were planned for them and have yet to take them.
pub fn restore(cluster: &mut ClusterState, view: &View) {
    let demands = view.snapshot.demands.iter().zip(&view.pods);
    let mut waiting = candidates(demands.map(|(demand, pods)| (&*demand.shape, pods.iter().rev())));
    for (host, machine) in view.hosts.iter().zip(&view.snapshot.nodes).filter(|(_, machine)| !machine.departing) {
        let (Some(claim), node) = cluster.parts_of(host) else { continue };
        if !cluster.has_started(host) || node.is_some_and(|node| node.is_held()) {
            for pod in missing(claim, machine, &mut waiting) {
                cluster.nominate(pod, host);
            }
        }
    }
}
