//! A claim's record of the pods that it was planned for.
//!
//! Nominations live in memory. Without this record, a restart would have to find a tight packing again on machines
//! that are already chosen, and would buy more for the pods that it missed.

use std::hash::BuildHasher;

use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashMap};
use tonnage_api::objects::annotation;
use tonnage_api::{ClaimRecord, Inventory, View, marks};
use tonnage_model::{Demand, Plan, Shape, Target};

/// Another version of Tonnage may compute another. Its pods are then simply planned afresh.
fn fingerprint(shape: &Shape) -> String {
    format!("{:x}", FxBuildHasher.hash_one(shape))
}

/// For each new node, its pods as `fingerprint:count`, with spaces between.
pub fn of_plan(demands: &[Demand], plan: &Plan) -> Vec<String> {
    let fingerprints = demands.iter().map(|demand| fingerprint(&demand.shape)).collect_vec();
    let mut counts = vec![std::collections::BTreeMap::new(); plan.new_nodes.len()];
    for placement in &plan.placements {
        if let Target::New(node) = placement.target {
            *counts[node].entry(&fingerprints[placement.demand]).or_insert(0) += placement.count;
        }
    }
    counts.into_iter().map(|pods| pods.iter().map(|(shape, count)| format!("{shape}:{count}")).join(" ")).collect()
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
    Some(
        all.filter(|(own, _)| wanted.as_ref().is_none_or(|wanted| wanted == own))
            .fold(0, |sum, own| sum.saturating_add(own.1)),
    )
}

/// Nominates waiting pods to the machines that were planned for them and have yet to take them.
pub fn restore(inventory: &mut Inventory, view: &View) {
    let mut waiting: FxHashMap<String, Vec<_>> = FxHashMap::default();
    for (demand, pods) in view.snapshot.demands.iter().zip(&view.pods) {
        waiting.entry(fingerprint(&demand.shape)).or_default().extend(pods.iter().rev());
    }
    for (host, machine) in view.hosts.iter().zip(&view.snapshot.nodes).filter(|(_, machine)| !machine.departing) {
        let (Some(claim), node) = inventory.parts_of(host) else { continue };
        let is_unfinished = !inventory.has_started(host) || node.is_some_and(|node| node.is_held());
        let Some(intent) = annotation(&claim.object.metadata, marks::PLANNED_PODS).filter(|_| is_unfinished) else {
            continue;
        };
        let present = machine.residents.iter().counts_by(|resident| fingerprint(&resident.shape));
        let mut nominees = Vec::new();
        for (shape, count) in entries(intent) {
            let missing = count.saturating_sub(present.get(shape).copied().unwrap_or(0));
            nominees.extend(
                waiting.get_mut(shape).into_iter().flat_map(|pods| pods.split_off(pods.len().saturating_sub(missing))),
            );
        }
        nominees.into_iter().for_each(|pod| inventory.nominate(pod, host));
    }
}
