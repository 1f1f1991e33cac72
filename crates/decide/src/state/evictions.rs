//! When a drain may ask for a pod's eviction again.

use std::time::Duration;

use jiff::Timestamp;
use rustc_hash::FxHashMap;
use tonnage_model::Name;
use tonnage_state::{BudgetState, Eviction, Key};

use crate::time;

/// The first wait and the longest. A budget's change ends the wait for it, so that one can be long.
const AFTER_A_BUDGET: [Duration; 2] = [Duration::from_secs(60), Duration::from_secs(300)];
const AFTER_AN_ERROR: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(60)];
/// An eviction shows in the watch long before this.
const AFTER_SUCCESS: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EvictionAnswer {
    Evicted,
    RefusedByBudget,
    Failed,
    NotSent,
}

struct Attempt {
    node: Name,
    is_under_way: bool,
    answer: EvictionAnswer,
    /// In a row, with this answer.
    count: u32,
    at: Timestamp,
    /// As it was before the call.
    budget: Option<BudgetState>,
}

#[derive(Default)]
pub struct Evictions {
    /// By UID.
    attempts: FxHashMap<Name, Attempt>,
    /// For each budget: its version, and the calls that this version has let through early.
    woken: FxHashMap<Key, (Name, u32)>,
    /// The UIDs of the pods that the API server has refused to release from their ReplicaSet.
    pub unreleasable: rustc_hash::FxHashSet<Name>,
}

impl Attempt {
    fn is_due(&self, now: Timestamp) -> bool {
        let doubled = |[first, longest]: [Duration; 2]| longest.min(first * (1 << self.count.min(16)) / 2);
        let wait = match self.answer {
            _ if self.is_under_way => return false,
            EvictionAnswer::Evicted => AFTER_SUCCESS,
            EvictionAnswer::RefusedByBudget if self.budget.is_some() => doubled(AFTER_A_BUDGET),
            EvictionAnswer::RefusedByBudget | EvictionAnswer::Failed => doubled(AFTER_AN_ERROR),
            EvictionAnswer::NotSent => Duration::ZERO,
        };
        time::since(self.at, now) >= wait
    }

    fn awaited_budget(&self) -> Option<&BudgetState> {
        self.budget.as_ref().filter(|_| self.answer == EvictionAnswer::RefusedByBudget && !self.is_under_way)
    }
}

impl Evictions {
    /// Whether to call now, in which case [`Self::finish`] must follow. Each pod is asked for at least once whatever
    /// its budget says, since some operators move a pod themselves when they see that call.
    pub fn begin(&mut self, uid: &Name, node: &Name, budget: Option<BudgetState>, now: Timestamp) -> bool {
        let (mut answer, mut count) = (EvictionAnswer::NotSent, 0);
        if let Some(last) = self.attempts.get(uid) {
            let has_changed = last.awaited_budget().is_some_and(|then| budget.as_ref() != Some(then));
            (answer, count) = (last.answer, last.count);
            if !(last.is_due(now) || (has_changed && self.wakes(budget.as_ref()))) {
                return false;
            }
        }
        self.attempts
            .insert(uid.clone(), Attempt { node: node.clone(), is_under_way: true, answer, count, at: now, budget });
        true
    }

    /// A budget that lets one pod go wakes one, however many wait for it.
    fn wakes(&mut self, budget: Option<&BudgetState>) -> bool {
        let Some(BudgetState { key, version, eviction: Eviction::Allowed(allowed) }) = budget else {
            return budget.is_none_or(|budget| budget.eviction == Eviction::Free);
        };
        let (known, used) = self.woken.entry(key.clone()).or_default();
        *used = if known == version { used.saturating_add(1) } else { 1 };
        known.clone_from(version);
        *used <= *allowed
    }

    pub fn finish(&mut self, uid: &Name, answer: EvictionAnswer, now: Timestamp) {
        if let Some(attempt) = self.attempts.get_mut(uid) {
            attempt.count = if attempt.answer == answer { attempt.count.saturating_add(1) } else { 1 };
            (attempt.is_under_way, attempt.answer, attempt.at) = (false, answer, now);
        }
    }

    pub fn is_evicted(&self, uid: &Name) -> bool {
        self.attempts.get(uid).is_some_and(|attempt| attempt.answer == EvictionAnswer::Evicted)
    }

    pub fn has_failed(&self, uid: &Name) -> bool {
        let is_failure = |answer| matches!(answer, EvictionAnswer::Failed | EvictionAnswer::RefusedByBudget);
        self.attempts.get(uid).is_some_and(|attempt| is_failure(attempt.answer))
    }

    /// The nodes whose drains wait for this budget.
    pub fn nodes_awaiting(&self, budget: &Key) -> impl Iterator<Item = &Name> {
        let waiting = self
            .attempts
            .values()
            .filter(move |attempt| attempt.awaited_budget().is_some_and(|awaited| awaited.key == *budget));
        waiting.map(|attempt| &attempt.node)
    }

    /// For a pod that is gone.
    pub fn forget(&mut self, uid: &Name) {
        self.unreleasable.remove(uid);
        if self.attempts.remove(uid).is_some() && self.attempts.is_empty() {
            self.woken.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn budget(version: u32, eviction: Eviction) -> Option<BudgetState> {
        Some(BudgetState { key: Key::default(), version: version.to_string().into(), eviction })
    }

    /// How many of so many pods are asked for, each with this answer.
    fn round(
        evictions: &mut Evictions,
        pods: u32,
        budget: &Option<BudgetState>,
        answer: EvictionAnswer,
        now: Timestamp,
    ) -> usize {
        let each = (0..pods).map(|pod| Name::from(pod.to_string()));
        let asked: Vec<_> = each.filter(|uid| evictions.begin(uid, &"n".into(), budget.clone(), now)).collect();
        for uid in &asked {
            evictions.finish(uid, answer, now);
        }
        asked.len()
    }

    fn seconds_of_calls(budget: Option<BudgetState>, answer: EvictionAnswer, seconds: u64) -> Vec<u64> {
        let (mut evictions, start) = (Evictions::default(), Timestamp::UNIX_EPOCH);
        (0..seconds)
            .filter(|at| round(&mut evictions, 1, &budget, answer, start + Duration::from_secs(*at)) > 0)
            .collect()
    }

    #[test]
    fn refusals_are_repeated_ever_more_rarely() {
        assert_eq!(
            seconds_of_calls(budget(1, Eviction::Refused), EvictionAnswer::RefusedByBudget, 1100),
            [0, 60, 180, 420, 720, 1020]
        );
        assert_eq!(seconds_of_calls(None, EvictionAnswer::Failed, 200), [0, 2, 6, 14, 30, 62, 122, 182]);
    }

    #[test]
    fn a_pod_is_not_evicted_again_while_the_watch_lags() {
        assert_eq!(seconds_of_calls(None, EvictionAnswer::Evicted, 60), [0]);
    }

    #[test]
    fn a_change_of_the_budget_wakes_as_many_pods_as_it_lets_go() {
        let (mut evictions, now) = (Evictions::default(), Timestamp::UNIX_EPOCH);
        let mut calls = |budget, answer| round(&mut evictions, 300, &budget, answer, now);
        assert_eq!(calls(budget(1, Eviction::Refused), EvictionAnswer::RefusedByBudget), 300);
        assert_eq!(calls(budget(2, Eviction::Refused), EvictionAnswer::RefusedByBudget), 0);
        assert_eq!(calls(budget(3, Eviction::Allowed(2)), EvictionAnswer::Evicted), 2);
        assert_eq!(calls(budget(3, Eviction::Allowed(2)), EvictionAnswer::Evicted), 0);
        assert_eq!(calls(budget(4, Eviction::Allowed(1)), EvictionAnswer::Evicted), 1);
        assert_eq!(calls(None, EvictionAnswer::Evicted), 297);
    }
}
