//! What is remembered of moves. A restart forgets it, and rolls back every move that has not begun to drain.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};
use tonnage_model::{Name, Reason};
use tonnage_state::{Host, Key};

/// How long later moves wait for a move to give its budget back.
const LATELY: Duration = Duration::from_secs(120);
/// After a failed move: for its pools, and doubling with each failure for its nodes.
const POOL_RESTS: Duration = Duration::from_secs(30);
const NODE_RESTS: [Duration; 2] = [Duration::from_secs(60), Duration::from_secs(3600)];

/// A move under way.
pub struct Undertaking {
    pub reason: Reason,
    /// By name of claim, as are the replacements.
    pub removed: Vec<Name>,
    pub pools: Vec<Name>,
    pub replacements: Vec<Name>,
    /// The pods that it counts on moving, by UID.
    pub pods: FxHashMap<Name, Key>,
    /// The machines to hold while pods move, the replacements among them. Empty if the scheduler is left to it.
    pub fence: Vec<Host>,
}

impl Undertaking {
    /// The replacements that are held as soon as they register, so that no stray pod takes their room.
    pub fn held_from_the_start(&self) -> Vec<Host> {
        self.replacements.iter().filter(|_| !self.fence.is_empty()).cloned().map(Host::Claim).collect()
    }

    /// The `decision`, `reason` and `consolidation_type` of the metrics.
    pub fn labels(&self) -> [String; 3] {
        let decision = if self.replacements.is_empty() { "delete" } else { "replace" };
        let kind = crate::metrics::move_kind(self.reason, self.removed.len());
        [decision.into(), self.reason.as_str().to_lowercase(), kind.into()]
    }
}

#[derive(Default)]
pub struct Moves {
    /// For each machine, how many moves want it held.
    kept: FxHashMap<Host, usize>,
    /// The claims whose pods are being steered.
    pub(super) steered: FxHashSet<Name>,
    /// The claims that have passed their last look, and may not show as deleted yet.
    pub(super) committed: FxHashSet<Name>,
    /// By pool, as is the next. Empty nodes do not count.
    pub(super) last_begun: FxHashMap<Name, Instant>,
    last_failed: FxHashMap<Name, Instant>,
    /// By claim: when it failed to be moved, and how long it rests for that.
    rests: FxHashMap<Name, (Instant, Duration)>,
    /// By static pool.
    pub last_purchase: FxHashMap<Name, Instant>,
    /// By claim, the DaemonSet for which its node is too full.
    pub crowded_out: BTreeMap<Name, Name>,
}

impl Moves {
    pub fn keeps(&self, host: &Host) -> bool {
        self.kept.contains_key(host)
    }

    pub fn keep(&mut self, hosts: &[Host]) {
        hosts.iter().for_each(|host| *self.kept.entry(host.clone()).or_default() += 1);
    }

    pub fn let_go(&mut self, hosts: &[Host]) {
        hosts.iter().for_each(|host| _ = self.kept.entry(host.clone()).and_modify(|count| *count -= 1));
        self.kept.retain(|_, count| *count > 0);
    }

    pub fn steers(&self, claim: &Name) -> bool {
        self.steered.contains(claim)
    }

    pub(super) fn has_begun_lately(&self, pool: &Name) -> bool {
        self.last_begun.get(pool).is_some_and(|begun| begun.elapsed() < LATELY)
    }

    pub fn note_failure(&mut self, claims: &[Name], pools: &[Name]) {
        let [first, longest] = NODE_RESTS;
        self.rests.retain(|_, (since, _)| since.elapsed() < 2 * longest);
        for claim in claims {
            let rest = self.rests.get(claim).map_or(first, |(_, last)| longest.min(2 * *last));
            self.rests.insert(claim.clone(), (Instant::now(), rest));
        }
        self.last_failed.extend(pools.iter().map(|pool| (pool.clone(), Instant::now())));
    }

    pub fn has_failed_lately(&self, claim: &Name) -> bool {
        self.rests.get(claim).is_some_and(|(since, rest)| since.elapsed() < *rest)
    }

    pub(super) fn is_resting(&self, claim: &Name, pool: &Name, reason: Reason) -> bool {
        self.has_failed_lately(claim)
            || (reason != Reason::Empty
                && self.last_failed.get(pool).is_some_and(|failed| failed.elapsed() < POOL_RESTS))
    }
}
