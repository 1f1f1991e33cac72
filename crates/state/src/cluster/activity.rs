//! When each node's pods last changed, and when each pool's budget is spent.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use rustc_hash::FxHashMap;
use tonnage_model::{Name, Reason};

use super::{ClaimRecord, ClusterState, Host, NodeRecord};
use crate::convert::Disruption;

/// A machine counts against its budget for this long after its deletion was requested. Somebody else's finalizer
/// can keep its Node for ever.
const TERMINATION_TAKES: SignedDuration = SignedDuration::from_secs(30);

#[derive(Clone, Copy, Default)]
struct PodEvents {
    last_event: Option<Timestamp>,
    last_loss: Option<Timestamp>,
}

/// The pod events that the watches have shown on each node.
#[derive(Default)]
pub(super) struct Activity {
    watched_since: Option<Timestamp>,
    by_node: FxHashMap<Name, PodEvents>,
}

impl Activity {
    pub fn is_watching(&self) -> bool {
        self.watched_since.is_some()
    }
    fn note(&mut self, node: &Name, is_loss: bool, now: Timestamp) {
        if self.watched_since.is_none() {
            return;
        }
        let events = self.by_node.entry(node.clone()).or_default();
        events.last_event = Some(now);
        if is_loss {
            events.last_loss = Some(now);
        }
    }

    pub fn forget(&mut self, node: &Name) {
        self.by_node.remove(node);
    }

    fn last_event(&self, node: &NodeRecord) -> Option<Timestamp> {
        self.by_node.get(&node.name)?.last_event
    }

    pub fn last_loss(&self, node: &NodeRecord) -> Option<Timestamp> {
        self.by_node.get(&node.name)?.last_loss
    }

    /// When the node last gained room, in seconds. What happened before the watches began is not known.
    pub fn room_since(&self, node: &NodeRecord) -> i64 {
        let Some(watched) = self.watched_since else { return i64::MAX };
        [self.last_loss(node), node.created].into_iter().flatten().fold(watched, Timestamp::max).as_second()
    }
}

/// A pool's initialised nodes, and those of them that are leaving or not Ready.
#[derive(Clone, Copy, Debug, Default)]
pub struct Allowance {
    pub nodes: usize,
    pub out_of_service: usize,
    /// Of those, the ones that still run all their pods, since their move has yet to drain them.
    pub chosen: usize,
    /// And the ones that are leaving at all.
    pub departing: usize,
}

impl Allowance {
    pub fn left(self, rules: &Disruption, reason: Reason, now: Timestamp) -> usize {
        rules.allowed(reason, self.nodes, now).saturating_sub(self.out_of_service)
    }
}

impl ClusterState {
    /// From now on, every pod that comes or goes is noted.
    pub fn begin_watching(&mut self) {
        self.activity.watched_since = Some(self.now);
    }

    pub(super) fn note_pod_event(&mut self, node: &Name, is_loss: bool) {
        if self.nodes.contains_key(node) {
            self.activity.note(node, is_loss, self.now);
        }
    }

    /// When a pod other than a daemon last came to the node or left it.
    pub fn last_pod_event(&self, claim: Option<&ClaimRecord>, node: &NodeRecord) -> Option<Timestamp> {
        let stored = claim.and_then(|claim| claim.object.status.as_ref()?.last_pod_event_time.as_ref()?.parse().ok());
        stored.max(self.activity.last_event(node))
    }

    /// Since when the node has been initialised, with the pods that it has.
    pub fn quiet_since(&self, claim: Option<&ClaimRecord>, node: &NodeRecord) -> Timestamp {
        let initialized = claim.and_then(|claim| claim.conditions()?.true_since("Initialized"));
        let newest = self.pods_on(&node.name).filter(|(_, pod)| !pod.is_fixture()).map(|(_, pod)| pod.created).max();
        self.last_pod_event(claim, node).max(initialized).max(newest).unwrap_or(Timestamp::MIN)
    }

    /// A node with no claim, as in a manifest, is taken to be.
    pub fn is_initialized(&self, host: &Host) -> bool {
        let (claim, node) = self.parts_of(host);
        node.is_some() && claim.is_none_or(|claim| claim.has_reached("Initialized"))
    }

    /// Whether its planned pods may be bound. A pool's node says so by a label, a moment before its claim does.
    pub fn has_come_up(&self, host: &Host) -> bool {
        let (claim, node) = self.parts_of(host);
        node.is_some_and(NodeRecord::is_initialized)
            || (claim.and_then(ClaimRecord::group).is_some() && self.is_initialized(host))
    }

    /// By pool.
    pub fn allowances(&self, now: Timestamp) -> BTreeMap<Name, Allowance> {
        let mut all: BTreeMap<Name, Allowance> = BTreeMap::new();
        for host in self.hosts().iter().filter(|host| self.is_initialized(host)) {
            let (claim, Some(node)) = self.parts_of(host) else { continue };
            let terminating = claim.and_then(|claim| claim.conditions()?.true_since("InstanceTerminating"));
            let is_gone = terminating.is_some_and(|since| now.duration_since(since) > TERMINATION_TAKES);
            if let Some(pool) = node.pool().filter(|_| !is_gone) {
                let allowance = all.entry(pool.clone()).or_default();
                allowance.nodes += 1;
                allowance.chosen += usize::from(claim.is_some_and(|claim| claim.is_chosen && !claim.is_deleting()));
                allowance.departing += usize::from(self.is_departing(host));
                allowance.out_of_service += usize::from(self.is_departing(host) || node.is_ready == Some(false));
            }
        }
        all
    }
}
