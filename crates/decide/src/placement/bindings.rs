//! Chooses the pods to bind next, and which of those bindings must happen in order.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tonnage_model::{Name, PodTerm, Shape, Snapshot};
use tonnage_solver::{Misfit, Scheduler};
use tonnage_state::Key;

/// Bindings for one snapshot. Few enough that it is still fresh for the last.
const MOST_BINDINGS: usize = 600;
/// Of those, the pods of one shape that must go in order. A long lane would keep every other waiting for its end.
const MOST_IN_ORDER: usize = 6;
/// The nodes that are filled side by side. In a larger batch, the first are released while the last still wait.
const NODES_TOGETHER: usize = 64;

#[derive(Clone)]
pub struct Binding {
    pub pod: Key,
    pub uid: Name,
    pub node: Name,
}

pub struct BindingCandidate {
    pub binding: Binding,
    pub shape: Arc<Shape>,
}

#[derive(Default)]
pub struct Choices {
    /// Each lane is bound in order, and different lanes at the same time.
    pub lanes: Vec<Vec<Binding>>,
    /// The nodes with a pod that may pass once others are bound.
    pub waiting: FxHashSet<Name>,
}

/// The terms whose outcome depends on which pods came first.
fn ordered_terms(shape: &Shape) -> impl Iterator<Item = &PodTerm> {
    shape.affinity.iter().chain(shape.spreads.iter().filter(|spread| spread.required).map(|spread| &spread.term))
}

/// Each chosen pod passes every filter, given the cluster and the pods chosen before it.
pub fn choose(cluster: &Snapshot, candidates: &[BindingCandidate]) -> Choices {
    let mut scheduler = Scheduler::new(cluster, cluster.nodes.iter().map(AsRef::as_ref).collect());
    let positions: FxHashMap<_, usize> = cluster.nodes.iter().map(|node| &node.name).zip(0..).collect();
    let mut open = candidates.iter().map(|candidate| (candidate, positions[&candidate.binding.node])).collect_vec();
    // As in the plan, pods that test a count go before those that only add to it. Then replicas go together, since
    // their controller rewrites its status after every few that start.
    open.sort_by_key(|(candidate, node)| {
        (ordered_terms(&candidate.shape).next().is_none(), node / NODES_TOGETHER, &candidate.binding.pod)
    });
    let (mut chosen, mut taken) = (Vec::new(), FxHashMap::<*const Shape, usize>::default());
    let mut put_off: FxHashSet<&PodTerm> = FxHashSet::default();
    loop {
        let before = chosen.len();
        open.retain(|&(candidate, node)| {
            if chosen.len() == MOST_BINDINGS {
                return true;
            }
            let (shape, taken) = (&*candidate.shape, taken.entry(Arc::as_ptr(&candidate.shape)).or_default());
            let must_wait = match ordered_terms(shape).next() {
                Some(_) => *taken == MOST_IN_ORDER,
                None => put_off.iter().any(|term| cluster.term_selects(term, shape)),
            };
            if must_wait {
                put_off.extend(ordered_terms(shape));
                return true;
            }
            let fit = scheduler.admits(shape, node);
            if fit.is_ok() {
                scheduler.add(shape, node, 1);
                chosen.push(candidate);
                *taken += 1;
            }
            matches!(fit, Err(Misfit::Skew(_) | Misfit::Affinity(_)))
        });
        if chosen.len() == before {
            let waiting = open.iter().map(|(candidate, _)| candidate.binding.node.clone()).collect();
            return Choices { lanes: lanes(cluster, &chosen), waiting };
        }
    }
}

/// Puts a pod in the lane of every pod that it counts, or that counts it.
fn lanes(cluster: &Snapshot, chosen: &[&BindingCandidate]) -> Vec<Vec<Binding>> {
    let mut lane_of = (0..chosen.len()).collect_vec();
    let mut first_with: FxHashMap<&PodTerm, usize> = FxHashMap::default();
    for (index, candidate) in chosen.iter().enumerate() {
        for term in ordered_terms(&candidate.shape) {
            let first = *first_with.entry(term).or_insert(index);
            let counted =
                (0..chosen.len()).filter(|&other| first == index && cluster.term_selects(term, &chosen[other].shape));
            let joined: FxHashSet<usize> = counted.chain([index]).map(|other| lane_of[other]).collect();
            let target = lane_of[first];
            for lane in lane_of.iter_mut().filter(|lane| joined.contains(lane)) {
                *lane = target;
            }
        }
    }
    let mut lanes: BTreeMap<usize, Vec<Binding>> = BTreeMap::new();
    for (lane, candidate) in lane_of.into_iter().zip(chosen) {
        lanes.entry(lane).or_default().push(candidate.binding.clone());
    }
    lanes.into_values().sorted_by_key(|lane| Reverse(lane.len())).collect()
}
