//! The cluster as the moves chosen so far leave it.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tonnage_model::{
    Candidate, Concentration, Move, Name, Node, Pool, Price, Reason, Review, Snapshot, Standing, Stay, keys,
};

use super::memory::ReviewMemory;
use super::trial::Trial;
use crate::check::{check, launch};
use crate::whereabouts::whereabouts;

const NODES_WORTH_A_THREAD: usize = 50;

pub struct Reviewer<'r> {
    pub review: &'r Review,
    pub memory: &'r mut ReviewMemory,
    pub snapshot: Snapshot,
    /// The pools with their shortlists. `None` if those leave nothing out, or are not needed yet.
    pub short_pools: Option<Vec<Pool>>,
    pub standings: Vec<Standing>,
    /// By pool, the nodes in this review's moves.
    leaving: FxHashMap<&'r Name, usize>,
    /// The `ending_groups` of those.
    ending: FxHashSet<&'r Name>,
    /// The candidates in this review's moves.
    just_removed: Vec<usize>,
    /// By candidate, as are the next five.
    pub is_removed: Vec<bool>,
    pub has_received: Vec<bool>,
    /// What a fresh plan pays for its pods. Empty until it is needed.
    pub worth: Vec<f64>,
    /// What it costs to keep. It is known when its worth is.
    pub costs: Vec<f64>,
    pub disturbances: Vec<OnceLock<Price>>,
    /// By pool, the share of its eviction price that counts. It is low while the pool costs far more than it should.
    pub patience: FxHashMap<&'r Name, f64>,
    pub stays: BTreeMap<usize, Stay>,
    /// The candidates that should go in the end.
    pub to_remove: Vec<usize>,
    concentrated: OnceLock<Arc<BTreeMap<Name, Concentration>>>,
    pub interruption_rates: OnceLock<Vec<(Name, f64)>>,
    pub candidate_on: FxHashMap<usize, usize>,
    pub moves: Vec<Move>,
    pub resume_at: usize,
    pub next_resume_at: usize,
}

impl<'r> Reviewer<'r> {
    pub fn new(review: &'r Review, memory: &'r mut ReviewMemory) -> Self {
        let mut snapshot = review.snapshot.clone();
        // Pods put on these would be evicted again.
        snapshot.closed.extend(review.candidates.iter().filter(|c| c.reason == Reason::Drifted).map(|c| c.node));
        Self {
            review,
            memory,
            snapshot,
            short_pools: None,
            standings: review.standings.clone(),
            leaving: FxHashMap::default(),
            ending: FxHashSet::default(),
            just_removed: Vec::new(),
            is_removed: vec![false; review.candidates.len()],
            has_received: vec![false; review.candidates.len()],
            worth: Vec::new(),
            costs: Vec::new(),
            disturbances: vec![OnceLock::new(); review.candidates.len()],
            patience: FxHashMap::default(),
            stays: BTreeMap::new(),
            to_remove: Vec::new(),
            concentrated: OnceLock::new(),
            interruption_rates: OnceLock::new(),
            candidate_on: review.candidates.iter().enumerate().map(|(at, candidate)| (candidate.node, at)).collect(),
            moves: Vec::new(),
            resume_at: review.resume_at,
            next_resume_at: 0,
        }
    }

    pub fn node_of(&self, candidate: usize) -> &Node {
        &self.snapshot.nodes[self.review.candidates[candidate].node]
    }

    /// The workloads that were on one node or in one zone before any move.
    pub fn concentrated(&self) -> Arc<BTreeMap<Name, Concentration>> {
        let find = || {
            let all = whereabouts(&self.review.snapshot.nodes, None).into_iter();
            Arc::new(all.filter_map(|(workload, found)| Some((workload.clone(), found.concentration()?))).collect())
        };
        self.concentrated.get_or_init(find).clone()
    }

    /// The candidates for this reason that are in no move, and get no pods from one.
    pub fn open(&self, reason: Reason) -> impl Iterator<Item = usize> {
        let all = self.review.candidates.iter().positions(move |candidate| candidate.reason == reason);
        all.filter(|&at| !self.is_removed[at] && !self.has_received[at])
    }

    fn allowance(&self, at: usize) -> usize {
        let candidate = &self.review.candidates[at];
        let allowed = self.review.pools.get(&candidate.pool).map_or(0, |pool| pool.allowed[candidate.reason as usize]);
        allowed.saturating_sub(self.leaving.get(&candidate.pool).copied().unwrap_or(0))
    }

    pub fn may_leave(&self, at: usize) -> bool {
        let candidate = &self.review.candidates[at];
        let is_its_turn = || !candidate.ending_groups.iter().any(|budget| self.ending.contains(budget));
        candidate.is_ready && !self.is_removed[at] && !self.has_received[at] && self.allowance(at) > 0 && is_its_turn()
    }

    /// The first of these that may leave together.
    pub fn within_budget(&self, mut candidates: Vec<usize>, most: usize) -> Vec<usize> {
        let (mut taken, mut ending) = (FxHashMap::default(), FxHashSet::default());
        candidates.retain(|&at| {
            let Candidate { pool, ending_groups, .. } = &self.review.candidates[at];
            let taken = taken.entry(pool).or_insert(0);
            let has_room = self.may_leave(at)
                && *taken < self.allowance(at)
                && !ending_groups.iter().any(|budget| ending.contains(budget));
            if has_room {
                ending.extend(ending_groups);
                *taken += 1;
            }
            has_room
        });
        candidates.truncate(most);
        candidates
    }

    /// Takes the move, if it is worth it and safe. `to_remove` are the candidates that later moves should remove.
    pub fn commit(&mut self, trial: Trial, to_remove: &[usize]) -> Result<(), Stay> {
        let key = trial.key;
        self.accept(trial, to_remove).inspect_err(|stay| self.memory.note_failure(key, stay.clone()))
    }

    /// The same, without remembering a failure.
    pub fn accept(&mut self, mut trial: Trial, to_remove: &[usize]) -> Result<(), Stay> {
        if trial.is_estimate {
            self.validate(&trial)?;
            trial = self.with_fallbacks(trial)?;
        }
        let scores = self.validate(&trial)?;
        super::fallbacks::keep_cheap(&mut trial);
        let launched = trial.plan.new_nodes.iter().enumerate().map(|(at, new)| launch(&trial.snapshot, at, new));
        let launched: Vec<_> = launched.try_collect().map_err(|_| Stay::FewFallbacks)?;
        let run_check = || check(&trial.snapshot, &trial.plan);
        let steer = || self.steer(&trial, &launched, to_remove);
        // Each replays every pod, and together they are most of a large review.
        let (checked, held) = if trial.snapshot.nodes.len() < NODES_WORTH_A_THREAD {
            (run_check(), steer())
        } else {
            std::thread::scope(|scope| {
                let (checked, held) = (scope.spawn(run_check), steer());
                (checked.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), held)
            })
        };
        let workload = |demand: usize| trial.snapshot.demands[demand].workload.clone();
        checked.map_err(|fault| match fault.demand {
            Some(demand) => Stay::Unplaceable { workload: workload(demand), reason: format!("{}.", fault.message) },
            None => Stay::FewFallbacks,
        })?;
        let held = held?;
        let saving = trial.freed.billed.dollars() - trial.added.billed.dollars();

        let Trial { reason, removed, snapshot, tenants, plan, disturbance, .. } = trial;
        let first_new = self.snapshot.nodes.len();
        (self.snapshot.nodes, self.snapshot.billing) = (snapshot.nodes, snapshot.billing);
        self.snapshot.pay_for(&plan.new_nodes);
        for mut node in launched {
            node.name = format!("new node {}", self.snapshot.nodes.len() - self.review.snapshot.nodes.len()).into();
            node.labels.extend([(keys::HOSTNAME, &node.name), (keys::NODE_NAME, &node.name)]);
            self.snapshot.closed.insert(self.snapshot.nodes.len());
            self.snapshot.nodes.push(Arc::new(node));
            self.standings.push(Standing { room_since: i64::MAX, can_be_held: true, ..Standing::default() });
        }
        for placement in &plan.placements {
            let node = placement.target.position(first_new);
            self.snapshot.settle(node, &snapshot.demands[placement.demand].shape, placement.count);
            if let Some(&at) = self.candidate_on.get(&node) {
                self.has_received[at] = true;
            }
        }
        for &at in &removed {
            self.is_removed[at] = true;
            self.just_removed.push(at);
            self.ending.extend(&self.review.candidates[at].ending_groups);
            *self.leaving.entry(&self.review.candidates[at].pool).or_default() += 1;
        }
        self.moves.push(Move {
            reason,
            removed,
            demands: snapshot.demands,
            tenants,
            plan,
            held,
            saving,
            disturbance,
            scores,
        });
        Ok(())
    }

    /// Lets time pass: the removed nodes are gone, the new ones are open, and the budgets are free again.
    pub fn finish_moves(&mut self) {
        let gone = Arc::new(Node { departing: true, ..Node::default() });
        for at in self.just_removed.drain(..) {
            self.snapshot.nodes[self.review.candidates[at].node] = gone.clone();
        }
        self.snapshot.closed.retain(|&node| node < self.review.snapshot.nodes.len());
        self.to_remove.clear();
        self.leaving.clear();
        self.ending.clear();
        self.resume_at = std::mem::take(&mut self.next_resume_at);
    }
}
