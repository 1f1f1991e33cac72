//! The disruptions that are under way, and what is remembered of earlier ones.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};
use tonnage_model::{Name, Reason};
use tonnage_state::{ClaimRecord, ClusterState, Host, NodeRecord};

use crate::context::Context;
use crate::context::schedule::Task;
use crate::time;

/// How long later commands wait for a command to give its budget back.
const RECENTLY: Duration = Duration::from_secs(120);
const POOL_BACKOFF: Duration = Duration::from_secs(30);
/// The first and the longest. It doubles with each failure.
const NODE_BACKOFFS: [Duration; 2] = [Duration::from_secs(60), Duration::from_secs(3600)];

/// One disruption: some nodes go, and their pods move to other nodes or to replacements.
pub struct Command {
    pub reason: Reason,
    /// By name of claim, as are the replacements.
    pub removed: Vec<Name>,
    pub pools: Vec<Name>,
    pub replacements: Vec<Name>,
    /// The UIDs of the pods that it counts on moving.
    pub pods: FxHashSet<Name>,
    /// The machines to hold while pods move, the replacements among them. Empty if the scheduler is left to it.
    pub held: Vec<Host>,
    /// An earlier leader began it, so its pods have no places yet.
    pub is_resumed: bool,
    /// In dollars an hour, less what has been spent on mending it.
    pub saving: f64,
    /// The UIDs of the pods that have lost their places, and that provisioning buys others for.
    pub bought_for: FxHashSet<Name>,
}

impl Command {
    pub fn new(reason: Reason, removed: Vec<Name>, pools: Vec<Name>, replacements: Vec<Name>) -> Self {
        let (pods, held, bought_for) = Default::default();
        Self { reason, removed, pools, replacements, pods, held, is_resumed: false, saving: 0.0, bought_for }
    }

    /// The replacements that are held as soon as they register, so that no stray pod takes their room.
    pub fn held_from_the_start(&self) -> Vec<Host> {
        self.replacements.iter().filter(|_| !self.held.is_empty()).cloned().map(Host::Claim).collect()
    }

    /// The `decision`, `reason` and `consolidation_type` of the metrics.
    pub fn labels(&self) -> [&'static str; 3] {
        let decision = if self.replacements.is_empty() { "delete" } else { "replace" };
        [decision, reason_label(self.reason), consolidation_type(self.reason, self.removed.len())]
    }
}

pub fn reason_label(reason: Reason) -> &'static str {
    match reason {
        Reason::Empty => "empty",
        Reason::Drifted => "drifted",
        Reason::Underutilized => "underutilized",
    }
}

pub fn consolidation_type(reason: Reason, nodes: usize) -> &'static str {
    match reason {
        Reason::Empty => "empty",
        Reason::Drifted => "",
        Reason::Underutilized if nodes == 1 => "single",
        Reason::Underutilized => "multi",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum StoredPhase {
    /// Its replacements are starting. A new leader rolls it back.
    Waiting,
    /// Its replacements were ready and it was valid. A new leader validates it again, and finishes it.
    Draining,
}

/// The annotation on each Node that a command removes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredCommand {
    /// The process that carries it out, a dash, and a count.
    pub id: String,
    pub reason: String,
    pub phase: StoredPhase,
}

impl StoredCommand {
    /// One that cannot be read is rolled back like any that is not known.
    pub fn on(node: &NodeRecord) -> Option<Self> {
        serde_json::from_str(node.command.as_ref()?).ok()
    }

    pub fn reason(&self) -> Reason {
        Reason::ALL.into_iter().find(|reason| reason.as_str() == self.reason).unwrap_or(Reason::Underutilized)
    }
}

#[derive(Default)]
pub struct Commands {
    /// The start of this process's command IDs.
    prefix: String,
    last_id: u64,
    /// Those whose state machine has yet to run.
    pub new: BTreeMap<u64, Command>,
    /// The claims whose pods are being steered to held nodes.
    pub steered: FxHashSet<Name>,
    /// The claims that have passed their last validation, and may not show as deleted yet.
    pub committed: BTreeSet<Name>,
    /// The claims that the last review wants gone in later moves.
    pub to_remove: FxHashSet<Name>,
    /// By pool, as is the next. Empty nodes do not count.
    last_begun: FxHashMap<Name, Timestamp>,
    pool_backoffs: FxHashMap<Name, Timestamp>,
    /// By claim: the end of its backoff, and its length.
    node_backoffs: FxHashMap<Name, (Timestamp, Duration)>,
}

impl Commands {
    pub(crate) fn new(context: &Context) -> Self {
        Self { prefix: format!("{:08x}-", context.random().u32(..)), ..Self::default() }
    }

    /// Starts the state machine of a command whose nodes have been chosen. Returns its ID.
    pub(crate) fn start(&mut self, context: &Context, command: Command) -> u64 {
        if command.reason != Reason::Empty {
            self.last_begun.extend(command.pools.iter().map(|pool| (pool.clone(), context.now)));
        }
        self.last_id += 1;
        self.new.insert(self.last_id, command);
        context.start(Task::Command(self.last_id));
        self.last_id
    }

    pub fn stored(&self, id: u64, reason: Reason, phase: StoredPhase) -> StoredCommand {
        StoredCommand { id: format!("{}{id}", self.prefix), reason: reason.as_str().into(), phase }
    }

    /// Whether another process began it, and this one has not already tried to finish it.
    pub fn may_resume(&self, stored: &StoredCommand, claim: &Name) -> bool {
        !stored.id.starts_with(&self.prefix) && !self.node_backoffs.contains_key(claim)
    }

    pub(crate) fn resume(
        &mut self,
        context: &Context,
        cluster: &mut ClusterState,
        claim: &ClaimRecord,
        reason: Reason,
    ) {
        cluster.choose(&claim.name, true);
        if reason != Reason::Drifted {
            // No node is bought to finish a consolidation.
            cluster.limit_move(&claim.name, Arc::default());
        }
        let pools = Vec::from_iter(claim.pool().or(claim.group()).cloned());
        self.start(
            context,
            Command { is_resumed: true, ..Command::new(reason, vec![claim.name.clone()], pools, Vec::new()) },
        );
    }

    pub fn has_begun_recently(&self, pool: &Name, now: Timestamp) -> bool {
        self.last_begun.get(pool).is_some_and(|begun| now < time::add(*begun, RECENTLY))
    }

    pub fn note_failure(&mut self, claims: &[Name], pools: &[Name], now: Timestamp) {
        let [first, longest] = NODE_BACKOFFS;
        self.node_backoffs.retain(|_, (end, span)| now < time::add(*end, 2 * longest - *span));
        for claim in claims {
            let span = self.node_backoffs.get(claim).map_or(first, |(_, last)| longest.min(2 * *last));
            self.node_backoffs.insert(claim.clone(), (time::add(now, span), span));
        }
        self.pool_backoffs.extend(pools.iter().map(|pool| (pool.clone(), time::add(now, POOL_BACKOFF))));
    }

    pub fn has_failed_recently(&self, claim: &Name, now: Timestamp) -> bool {
        self.node_backoffs.get(claim).is_some_and(|(end, _)| now < *end)
    }

    pub fn is_in_backoff(&self, claim: &Name, pool: &Name, reason: Reason, now: Timestamp) -> bool {
        self.has_failed_recently(claim, now)
            || (reason != Reason::Empty && self.pool_backoffs.get(pool).is_some_and(|end| now < *end))
    }
}
