//! Chooses the pods to bind next, and which of those bindings must happen in order.

use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tonnage_model::{Name, PodTerm, Shape, Snapshot};
use tonnage_solver::{Misfit, Scheduler};
use tonnage_state::{Host, Key};

/// Bindings for one look at the cluster. Few enough that the look is still fresh for the last.
const MOST_BINDINGS: usize = 600;

/// Of those, the pods of one shape that must go in order. A long lane would keep every other waiting for its end.
const MOST_IN_ORDER: usize = 6;

/// The nodes that are filled side by side. In a larger batch, the first are released while the last still wait.
const NODES_TOGETHER: usize = 64;

pub struct Candidate {
    pub pod: Key,
    pub uid: Name,
    pub shape: Arc<Shape>,
    pub host: Host,
    /// A position among the snapshot's nodes.
    pub node: usize,
}

#[derive(Default)]
pub struct Verdict<'c> {
    /// Each lane is bound in order, and different lanes at the same time.
    pub lanes: Vec<Vec<&'c Candidate>>,
    /// Hosts with a pod that may pass once others are bound.
    pub waiting: FxHashSet<&'c Host>,
}

/// The terms whose outcome depends on which pods came first.
fn ordered_terms(shape: &Shape) -> impl Iterator<Item = &PodTerm> {
    shape.affinity.iter().chain(shape.spreads.iter().filter(|spread| spread.required).map(|spread| &spread.term))
}

/// Each chosen pod passes every filter, given the cluster and the pods chosen before it.
pub fn choose<'c>(cluster: &'c Snapshot, candidates: &'c [Candidate]) -> Verdict<'c> {
    let mut scheduler = Scheduler::new(cluster, cluster.nodes.iter().map(AsRef::as_ref).collect());
    // As in the plan, pods that test a count go before those that only add to it.
    // Then replicas go together, since their controller rewrites its status after every few that start.
    let order = |c: &&'c Candidate| (ordered_terms(&c.shape).next().is_none(), c.node / NODES_TOGETHER, &c.pod);
    let mut open = candidates.iter().sorted_by_key(order).collect_vec();
    let (mut chosen, mut taken) = (Vec::new(), FxHashMap::<*const Shape, usize>::default());
    let mut put_off: FxHashSet<&PodTerm> = FxHashSet::default();
    loop {
        let before = chosen.len();
        open.retain(|&candidate| {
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
            let verdict = scheduler.admits(&candidate.shape, candidate.node);
            if verdict.is_ok() {
                scheduler.add(&candidate.shape, candidate.node, 1);
                chosen.push(candidate);
                *taken += 1;
            }
            matches!(verdict, Err(Misfit::Skew(_) | Misfit::Affinity(_)))
        });
        if chosen.len() == before {
            return Verdict { lanes: lanes(cluster, chosen), waiting: open.iter().map(|c| &c.host).collect() };
        }
    }
}

/// Puts a pod in the lane of every pod that it counts, or that counts it.
fn lanes<'c>(cluster: &Snapshot, chosen: Vec<&'c Candidate>) -> Vec<Vec<&'c Candidate>> {
    let mut lane_of = (0..chosen.len()).collect_vec();
    let mut first_with: FxHashMap<&PodTerm, usize> = FxHashMap::default();
    for (index, candidate) in chosen.iter().enumerate() {
        for term in ordered_terms(&candidate.shape) {
            let first = *first_with.entry(term).or_insert(index);
            let counted =
                (0..chosen.len()).filter(|&other| first == index && cluster.term_selects(term, &chosen[other].shape));
            let joined: FxHashSet<usize> = counted.chain([index]).map(|other| lane_of[other]).collect();
            let lane = lane_of[first];
            lane_of.iter_mut().filter(|own| joined.contains(own)).for_each(|own| *own = lane);
        }
    }
    let lanes = lane_of.into_iter().zip(chosen).into_group_map();
    lanes.into_values().sorted_by_key(|lane| std::cmp::Reverse(lane.len())).collect()
}
