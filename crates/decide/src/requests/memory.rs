//! What is remembered of requests between rounds. A new leader rebuilds what matters from their status.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use tonnage_model::Name;
use tonnage_state::{ClusterState, Host, Key};

use super::answer::{Answer, Outcome, Served};
use super::backoff::Backoffs;
use crate::context::Context;
use crate::settings::requests::RequestRules;

/// The longest that others wait for a purchase's machines to be launched.
const TURN: Duration = Duration::from_secs(30);
/// The longest that one retry keeps other retries waiting.
const RETRY_TURN: Duration = Duration::from_mins(5);

#[derive(Default)]
pub struct Note {
    pub is_warned_of: bool,
    /// After a write that failed.
    pub paused_until: Option<Timestamp>,
    pub template_missing_since: Option<Timestamp>,
    /// Since when, after its booking, some of the pods that it was for have had no room.
    pub stranded_since: Option<Timestamp>,
    /// When its booking may next look for lost room, and whether consumers were waiting at the last look.
    pub next_repair: Option<(Timestamp, bool)>,
}

/// An atomic request between its plan and its ready nodes.
#[derive(Default)]
pub struct PurchaseProgress {
    pub began: Timestamp,
    pub is_retry: bool,
    /// Those that have bought machines.
    pub plans: u32,
    pub last_plan: Option<Timestamp>,
    pub has_several_machines: bool,
    /// Whether the cloud is yet to accept some of them.
    pub is_launching: bool,
    /// When its progress was last written, and how many machines it then waited for.
    pub reported: Option<(Timestamp, usize)>,
}

impl PurchaseProgress {
    pub fn new(context: &Context, is_retry: bool) -> Self {
        Self { began: context.now, is_retry, ..Self::default() }
    }

    /// Machines can fail long after their launch. Two requests that have failed together so do not try together again.
    pub fn holds_up(&self, context: &Context, is_retry: bool) -> bool {
        let age = context.since(self.began);
        self.has_several_machines
            && ((self.is_launching && age < TURN) || (self.is_retry && is_retry && age < RETRY_TURN))
    }
}

pub struct RequestMemory {
    pub backoffs: Backoffs,
    /// By UID.
    pub notes: BTreeMap<Name, Note>,
    pub purchases: BTreeMap<Key, PurchaseProgress>,
    /// The claims that were bought for a request which is not provisioned. Each goes once nothing has a use for it.
    pub provisional: BTreeSet<Name>,
    /// What this round is yet to act on, as are the rest.
    pub has_new_nominations: bool,
    pub provisioned: Vec<Key>,
    pub surplus: Vec<Name>,
    pub answers: Vec<Answer>,
}

impl RequestMemory {
    pub fn new(rules: &RequestRules) -> Self {
        Self {
            backoffs: Backoffs::new(rules),
            notes: BTreeMap::new(),
            purchases: BTreeMap::new(),
            provisional: BTreeSet::new(),
            has_new_nominations: false,
            provisioned: Vec::new(),
            surplus: Vec::new(),
            answers: Vec::new(),
        }
    }

    pub fn note(&mut self, served: &Served) -> &mut Note {
        self.notes.entry(served.request.uid().into()).or_default()
    }

    pub fn answer(&mut self, served: &Served, outcome: Outcome) {
        self.answers.push(Answer { served: served.clone(), outcome });
    }

    pub fn note_provisional(&mut self, cluster: &ClusterState, request: &Key) {
        for host in cluster.bookings().get(request).iter().flat_map(|booking| &booking.bought) {
            if let Host::Claim(claim) = host {
                self.provisional.insert(claim.clone());
            }
        }
    }
}
