//! Buys for the waves that follow. The pods of one wave alone may be too few to fill the machines that are cheapest.

use itertools::Itertools;
use tonnage_model::Snapshot;

use super::Reviewer;
use super::trial::Trial;

/// The waves that one move buys for, besides its own.
const MOST_WAVES: usize = 3;
/// Room that waits for those may cost this share of the move's saving.
const SHARE_OF_SAVING: f64 = 0.5;
/// A wave of this many pods fills any machine.
const ENOUGH_PODS: usize = 1000;

impl Reviewer<'_> {
    /// Takes the move, if possible with room for some of the candidates that are `left`. Returns whether it did.
    pub(super) fn commit_wave(&mut self, trial: Trial, left: &[usize], to_remove: &[usize]) -> bool {
        let wider = self.later_waves(&trial, left).and_then(|later| self.with_room_for(&trial, &later));
        let wider = wider.filter(|wider| wider.gain() >= (1.0 - SHARE_OF_SAVING) * trial.gain());
        wider.is_some_and(|wider| self.accept(wider, to_remove).is_ok()) || self.commit(trial, to_remove).is_ok()
    }

    /// A cross-section of the candidates that the budgets hold back.
    fn later_waves(&self, trial: &Trial, left: &[usize]) -> Option<Vec<usize>> {
        // A wave that cannot use the room that is bought for it would buy that again.
        let is_open_at_once = self.review.pools.values().all(|terms| terms.takes_pods_at_once);
        let has_closed_room = self.snapshot.closed.iter().any(|&node| !self.snapshot.nodes[node].departing);
        let pods: usize = trial.tenants.iter().map(Vec::len).sum();
        if !is_open_at_once || has_closed_room || pods >= ENOUGH_PODS {
            return None;
        }
        let affordable =
            SHARE_OF_SAVING * trial.gain() / (trial.added.total() + trial.added.covered).dollars().max(1e-9);
        let held_back = left.len() - self.within_budget(left.to_vec(), usize::MAX).len();
        let count = held_back.min(MOST_WAVES.min(affordable as usize) * trial.removed.len());
        let others = left.iter().copied().filter(|at| !trial.removed.contains(at)).collect_vec();
        (count > 0).then(|| (0..count).map(|nth| others[nth * others.len() / count]).collect())
    }

    /// The same move, to the machines of a plan that has the pods of the `later` candidates too.
    fn with_room_for(&self, trial: &Trial, later: &[usize]) -> Option<Trial> {
        let (demands, tenants) = self.evictees(later);
        let snapshot = Snapshot { pools: self.snapshot.pools.clone(), ..trial.snapshot.clone() };
        let joint = Snapshot { demands: [&snapshot.demands[..], &demands].concat(), ..snapshot.clone() };
        let mut plan =
            self.place_tenants(&joint, &[&trial.tenants[..], &tenants].concat(), false, trial.reason).ok()?;
        plan.drop_demands(snapshot.demands.len());
        let (removed, tenants) = (trial.removed.clone(), trial.tenants.clone());
        let added = self.added_by(&snapshot, &plan, trial.reason);
        Some(Trial { is_estimate: false, removed, tenants, snapshot, plan, added, ..*trial })
    }
}
