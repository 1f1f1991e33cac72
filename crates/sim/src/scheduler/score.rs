//! Ranks the feasible nodes, with the plugins and weights of the default profile.

use tonnage_model::{Effect, Shape, keys};

use super::cache::{Cache, NodeInfo, non_zero_requests};
use super::{affinity, spread};
use crate::store::{Node, Pod};

const RESOURCES: [&str; 2] = [keys::CPU, keys::MEMORY];

fn least_allocated(pod: &Shape, info: &NodeInfo) -> i64 {
    let asked = non_zero_requests(&pod.requests);
    let free_share = |index: usize| {
        let allocatable = info.node.allocatable.get(RESOURCES[index]).max(1);
        (allocatable - info.non_zero[index] - asked[index]).max(0) * 100 / allocatable
    };
    (free_share(0) + free_share(1)) / 2
}

fn balanced_allocation(pod: &Shape, info: &NodeInfo) -> i64 {
    if RESOURCES.iter().all(|resource| pod.requests.get(resource) == 0) {
        return 0;
    }
    let [cpu, memory] = RESOURCES.map(|resource| {
        let requested = info.requested.get(resource) + pod.requests.get(resource);
        (requested as f64 / info.node.allocatable.get(resource).max(1) as f64).min(1.0)
    });
    ((1.0 - (cpu - memory).abs() / 2.0) * 100.0) as i64
}

/// Scales the values so that the highest is 100.
fn of_highest(values: Vec<i64>) -> impl Iterator<Item = i64> {
    let highest = values.iter().copied().max().unwrap_or(0).max(1);
    values.into_iter().map(move |value| 100 * value / highest)
}

fn taint_toleration(pod: &Shape, nodes: &[&Node]) -> Vec<i64> {
    let untolerated = nodes.iter().map(|node| {
        let soft = node.taints.iter().filter(|taint| taint.effect == Effect::PreferNoSchedule);
        soft.filter(|taint| !pod.node_rules.tolerates(taint)).count() as i64
    });
    of_highest(untolerated.collect()).map(|share| 100 - share).collect()
}

fn node_affinity(pod: &Shape, nodes: &[&Node]) -> Vec<i64> {
    let weights = nodes.iter().map(|node| {
        let met = pod.node_rules.preferred.iter().filter(|preferred| preferred.term.matches(&node.labels));
        met.map(|preferred| i64::from(preferred.weight)).sum()
    });
    of_highest(weights.collect()).collect()
}

fn inter_pod_affinity(cache: &Cache, pod: &Shape, nodes: &[&Node]) -> Vec<i64> {
    let weights = affinity::weights(cache, pod);
    let sums: Vec<i64> = nodes.iter().map(|node| weights.sum(node)).collect();
    let lowest = sums.iter().copied().min().unwrap_or(0);
    of_highest(sums.iter().map(|sum| sum - lowest).collect()).collect()
}

/// The nodes with the highest score.
pub fn best_nodes<'c>(cache: &Cache, pod: &Pod, feasible: Vec<&'c NodeInfo>) -> Vec<&'c NodeInfo> {
    if feasible.len() < 2 {
        return feasible;
    }
    let shape = &pod.template.shape;
    let nodes: Vec<&Node> = feasible.iter().map(|info| &*info.node).collect();
    let mut totals: Vec<i64> =
        feasible.iter().map(|info| least_allocated(shape, info) + balanced_allocation(shape, info)).collect();
    for (weight, scores) in [
        (3, taint_toleration(shape, &nodes)),
        (2, node_affinity(shape, &nodes)),
        (2, spread::scores(cache, pod, &nodes)),
        (2, inter_pod_affinity(cache, shape, &nodes)),
    ] {
        for (total, score) in totals.iter_mut().zip(scores) {
            *total += weight * score;
        }
    }
    let best = totals.iter().copied().max();
    feasible.into_iter().zip(totals).filter(|(_, total)| Some(*total) == best).map(|(info, _)| info).collect()
}
