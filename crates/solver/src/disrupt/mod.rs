//! Which nodes to remove: the empty, the drifted, and those whose pods are cheaper elsewhere.
//!
//! Each question is put to the packer as some nodes gone and their pods as demand. The moves of one review are
//! independent: each is planned on the cluster as the earlier ones leave it, and uses none of their new nodes.

mod attempt;
mod consolidate;
mod fallbacks;
mod headroom;
mod later_waves;
mod memory;
mod reviewer;
mod spot;
mod steering;
mod trial;
mod worth;

use itertools::Itertools;
pub use memory::ReviewMemory;
use reviewer::Reviewer;
use tonnage_model::{Reason, Review, ReviewOutcome, Stay};
use trial::Trial;

use crate::on_demand::Shortfall;

/// The nodes of one move, unless a budget is so large that it would take many. A failed move undoes only itself.
const NODES_IN_A_MOVE: usize = 32;
const MOVES_IN_A_REVIEW: usize = 3;
/// Nodes tried one by one in a review, times the nodes of the cluster, since each try reads them all.
const SINGLE_WORK: usize = 30_000;
/// A forecast gives up on the nodes still untried after this many reviews in a row without a move.
const IDLE_REVIEWS: usize = 8;

/// The spot nodes that one review tries to replace for the sake of a share on demand.
const RESTORING_TRIES: usize = 4;

/// The moves to start now.
pub fn review(review: &Review) -> ReviewOutcome {
    review_again(review, &mut ReviewMemory::default())
}

/// The same, for one of a series of reviews of one cluster.
pub fn review_again(review: &Review, memory: &mut ReviewMemory) -> ReviewOutcome {
    memory.begin_review(review);
    let mut reviewer = Reviewer::new(review, memory);
    reviewer.find_moves();
    let outcome = reviewer.finish();
    ReviewOutcome { retry_at: memory.end_review(), ..outcome }
}

/// The moves that remove candidates for no new node, whatever that saves. The candidates are tried in order.
///
/// They must all have [`Reason::Empty`]. Their pods go to one another only if the other nodes have no room.
pub fn shed(review: &Review) -> ReviewOutcome {
    let mut memory = ReviewMemory::default();
    let mut reviewer = Reviewer::new(review, &mut memory);
    let (podless, occupied): (Vec<_>, Vec<_>) =
        reviewer.open(Reason::Empty).partition(|&at| review.candidates[at].tenants.is_empty());
    reviewer.remove_podless(podless);
    for to_remove in [&occupied[..], &[]] {
        for &at in &occupied {
            reviewer.try_alone(at, to_remove);
        }
    }
    reviewer.finish()
}

/// The moves that a steady cluster would see, wave after wave of its budgets, until none is left.
///
/// The nodes that moves launch follow the snapshot's, in order, and later moves may place pods on them.
pub fn forecast(review: &Review) -> (Vec<Vec<tonnage_model::Move>>, ReviewOutcome) {
    let mut memory = ReviewMemory::default();
    let (mut reviewer, mut waves, mut idle) = (Reviewer::new(review, &mut memory), Vec::new(), 0);
    loop {
        reviewer.find_moves();
        if !reviewer.moves.is_empty() {
            waves.push(std::mem::take(&mut reviewer.moves));
            idle = 0;
        } else if reviewer.next_resume_at == 0 || idle == IDLE_REVIEWS {
            return (waves, reviewer.finish());
        } else {
            idle += 1;
        }
        reviewer.finish_moves();
    }
}

impl Reviewer<'_> {
    fn find_moves(&mut self) {
        self.remove_empty();
        self.replace_drifted();
        self.restore_on_demand_share();
        self.consolidate();
    }

    fn remove_empty(&mut self) {
        let candidates = &self.review.candidates;
        let dearest_first = self.open(Reason::Empty).sorted_by_key(|&at| std::cmp::Reverse(candidates[at].price));
        let (podless, with_weightless_pods): (Vec<_>, Vec<_>) =
            dearest_first.partition(|&at| candidates[at].tenants.is_empty());
        self.remove_podless(podless);
        self.try_each(&with_weightless_pods, &[]);
    }

    fn remove_podless(&mut self, candidates: Vec<usize>) {
        let chosen = self.within_budget(candidates, usize::MAX);
        if !chosen.is_empty() {
            // Nodes without pods need no place and no saving, so there is no cause to record.
            let _ = self.attempt(&chosen, &[]).and_then(|trial| self.commit(trial, &[]));
        }
    }

    fn replace_drifted(&mut self) {
        let drifted = self.open(Reason::Drifted).collect_vec();
        let size = move_size(self.within_budget(drifted.clone(), usize::MAX).len());
        loop {
            let group = self.within_budget(drifted.clone(), size);
            if group.len() < 2 || self.attempt(&group, &[]).and_then(|trial| self.commit(trial, &drifted)).is_err() {
                break;
            }
        }
        self.try_each(&drifted, &drifted);
    }

    /// The scheduler knows nothing of such shares, so it may have put too many pods on spot.
    fn restore_on_demand_share(&mut self) {
        let shortfall = Shortfall::of(&self.snapshot);
        let due =
            self.open(Reason::Underutilized).filter(|&at| shortfall.concerns(self.node_of(at)) && self.may_leave(at));
        let key = |at: usize| !self.trial_key(&[at], &[]);
        let due = due.map(|at| (at, key(at))).filter(|(_, key)| self.memory.failure(*key).is_none());
        let fewest_pods = due.sorted_by_key(|(at, _)| self.review.candidates[*at].tenants.len());
        for (at, key) in fewest_pods.take(RESTORING_TRIES) {
            match self
                .plan_trial(key, &[at], &[], false)
                .and_then(|it| self.commit(Trial { restores_share: true, ..it }, &[]))
            {
                Ok(()) => return,
                Err(stay) => self.memory.note_failure(key, stay),
            }
        }
    }

    /// Gives as many of these as the work allows a move of their own. `to_remove` nodes get no pods.
    fn try_each(&mut self, candidates: &[usize], to_remove: &[usize]) {
        let most = (SINGLE_WORK / self.snapshot.nodes.len().max(1)).max(4);
        let due = candidates.iter().copied().filter(|&at| self.may_leave(at)).collect_vec();
        let start = if due.len() > most { self.resume_at.min(due.len()) } else { 0 };
        if start + most < due.len() {
            self.next_resume_at = start + most;
        }
        for &at in due[start..].iter().take(most) {
            self.try_alone(at, to_remove);
        }
    }

    fn try_alone(&mut self, at: usize, to_remove: &[usize]) {
        if self.may_leave(at) {
            let outcome = self.attempt(&[at], to_remove).and_then(|trial| self.commit(trial, to_remove));
            if let Err(stay) = outcome {
                self.stays.insert(at, stay);
            }
        }
    }

    fn finish(&mut self) -> ReviewOutcome {
        let stays = (0..self.review.candidates.len()).filter(|&at| !self.is_removed[at]).map(|at| {
            let stay = match self.stays.get(&at) {
                _ if self.has_received[at] => Stay::TakesPods,
                _ if !self.review.candidates[at].is_ready => Stay::Unsettled,
                _ if !self.may_leave(at) => Stay::Budget,
                found => found.cloned().unwrap_or(Stay::Untried),
            };
            (at, stay)
        });
        let stays = stays.collect();
        let later = self.to_remove.iter().filter(|&&at| !self.is_removed[at] && !self.has_received[at]);
        let to_remove = later.map(|&at| self.review.candidates[at].node).collect();
        ReviewOutcome {
            moves: std::mem::take(&mut self.moves),
            stays,
            to_remove,
            resume_at: self.next_resume_at,
            retry_at: None,
        }
    }
}

/// Equal shares of what may leave now.
fn move_size(allowed: usize) -> usize {
    allowed.div_ceil(allowed.div_ceil(NODES_IN_A_MOVE).clamp(1, MOVES_IN_A_REVIEW))
}
