//! The changes to pods that wait for their turn, and those that were made a short while ago.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tonnage_model::Name;
use tonnage_state::vertical::{Ask, Link};
use tonnage_state::{ClusterState, Host, Key, PodRecord};
use tonnage_vertical::{Attempts, Proposal};

use super::headroom::{Growth, Headroom};
use crate::context::Context;
use crate::events::Subject;
use crate::rate_limit::RateLimiter;
use crate::settings::VerticalSettings;
use crate::time;

/// Longer than a node may take to start.
pub const LONGEST_WAIT: Duration = Duration::from_mins(30);
/// Until then a kubelet may not have reported a resize, nor a watch an eviction.
pub const SHOWS_WITHIN: Duration = Duration::from_secs(5);
/// For this long a node's drain waits for a resized pod to be back, and its successor is looked for.
pub const COMES_BACK_WITHIN: Duration = Duration::from_mins(5);

/// A direct controller's namespace, and that controller.
pub type ControllerId = (Name, Link);

/// An eviction or a resize of one pod.
pub struct Change {
    pub proposal: Proposal,
    pub controller: ControllerId,
    pub autoscaler: Arc<tonnage_state::vertical::Autoscaler>,
    /// Where its replacement has room.
    pub destination: Option<Host>,
    pub queued: Timestamp,
}

impl Change {
    /// The disruption budget, if the pod restarts under one.
    pub fn budget(&self, cluster: &ClusterState) -> Option<Key> {
        let pod = cluster.pod(&self.proposal.pod).filter(|_| self.proposal.action.restarts())?;
        cluster.allowance(pod).map(|(budget, _)| budget.clone())
    }

    pub fn abandon(&self, cluster: &mut ClusterState) {
        if cluster.pod(&self.proposal.pod).is_some_and(|pod| pod.uid == self.proposal.uid) {
            cluster.outgrow(&self.proposal.pod, false);
        }
    }
}

pub struct RecentChange {
    pub controller: ControllerId,
    pub made: Timestamp,
    pub disturbs: bool,
    pub is_evicted: bool,
    pub before: Option<BeforeEviction>,
    pub growth: Option<Growth>,
    pub quota_share: f64,
    pub budget: Option<Key>,
    /// Whether its controller has had all its pods ready since.
    pub is_back: bool,
}

/// What tells whether an eviction has changed anything.
pub struct BeforeEviction {
    pub asks: Vec<Ask>,
    /// When the newest pods of its controller were made, by the API server's clock, and their UIDs.
    pub newest: (Timestamp, Vec<Name>),
}

impl RecentChange {
    pub fn is_fresh(&self, now: Timestamp) -> bool {
        time::since(self.made, now) < SHOWS_WITHIN
    }

    /// Whether its pod is out of service because of it.
    pub fn is_away(&self, now: Timestamp) -> bool {
        self.disturbs && !self.is_back && time::since(self.made, now) < COMES_BACK_WITHIN
    }
}

pub struct ChangeQueue {
    pub waiting: Vec<Change>,
    /// By UID.
    pub recent: BTreeMap<Name, RecentChange>,
    /// The resizes in place that the API server has refused.
    pub refused: Attempts,
    /// Since when each controller has had no evictions, because one changed nothing.
    pub paused: BTreeMap<ControllerId, Timestamp>,
    pub rate: RateLimiter,
}

pub fn report_blocked(context: &Context, autoscaler: &tonnage_state::vertical::Autoscaler, why: String) {
    context.warning(Subject::autoscaler(autoscaler), "UpdateBlocked", why);
}

impl ChangeQueue {
    pub fn new(settings: &VerticalSettings) -> Self {
        let rate = RateLimiter::per_second(settings.eviction_rate_limit, settings.eviction_rate_burst);
        Self {
            waiting: Vec::new(),
            recent: BTreeMap::new(),
            refused: Attempts::default(),
            paused: BTreeMap::new(),
            rate,
        }
    }

    pub fn is_idle(&self, now: Timestamp) -> bool {
        self.waiting.is_empty() && !self.recent.values().any(|change| change.is_away(now))
    }

    /// Whether the pod has been changed, and may not show it yet.
    pub fn has_changed(&self, pod: &PodRecord, now: Timestamp) -> bool {
        self.recent.get(&pod.uid).is_some_and(|change| change.is_evicted || change.is_fresh(now))
    }

    /// An outage of the webhook explains the pods that came back unsized, and ends by itself.
    pub fn excuse_unchanged_pods(&mut self) {
        self.paused.clear();
        for change in self.recent.values_mut() {
            change.before = None;
        }
    }

    pub fn headroom(&self, now: Timestamp) -> Headroom {
        let mut headroom = Headroom::default();
        for change in self.recent.values() {
            let (is_fresh, is_away) = (change.is_fresh(now), change.is_away(now));
            if is_fresh || (is_away && change.is_evicted) {
                headroom.take_room(change.growth.clone());
                headroom.take_quota(&change.controller.0, change.quota_share);
            }
            // The API server counts an eviction against a budget at once, and a restart only when it shows.
            if is_fresh || (is_away && !change.is_evicted) {
                headroom.take_budget(change.budget.clone());
            }
        }
        headroom
    }
}
