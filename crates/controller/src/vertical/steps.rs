//! Carries out the updater's queue. Each step is judged again at the last moment.

use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::Itertools;
use jiff::Timestamp;
use rustc_hash::FxHashMap;
use tonnage_model::Name;
use tonnage_state::vertical::{Ask, Autoscaler, RESOURCES};
use tonnage_state::{ClusterState, ControllerPods, Host, Key, PodRecord, Role};
use tonnage_vertical::{Action, Proposal, Tolerance, propose};

use super::leeway::{Leeway, Promise};
use super::updater::{CrewId, Updater};
use crate::state::State;

/// Few enough that the look at them is still fresh for the last.
const MOST_AT_ONCE: usize = 16;
/// Longer than a node may take to start.
pub const LONGEST_WAIT: Duration = Duration::from_secs(1800);
/// Until then a kubelet may not have reported a resize, nor a watch an eviction.
const SHOWS_WITHIN: Duration = Duration::from_secs(5);
/// For this long a node's drain waits for a resized pod to be back, and its successor is looked for.
pub const COMES_BACK_WITHIN: Duration = Duration::from_secs(300);

pub struct Step {
    pub proposal: Proposal,
    pub siblings: CrewId,
    pub autoscaler: Arc<Autoscaler>,
    /// Where its replacement has room.
    pub place: Option<Host>,
    since: Instant,
}

pub struct Taken {
    pub siblings: CrewId,
    since: Instant,
    disturbs: bool,
    is_evicted: bool,
    pub before: Option<Before>,
    promise: Option<Promise>,
    quota_share: f64,
    /// The disruption budget, if it restarts under one.
    pub budget: Option<Key>,
    /// Whether its controller has had all its pods ready since.
    is_back: bool,
}

/// What tells whether an eviction has changed anything.
pub struct Before {
    pub asks: Vec<Ask>,
    /// When the newest of its fellows were made, by the API server's clock, and their UIDs.
    pub newest: (Timestamp, Vec<Name>),
}

impl Taken {
    fn is_away(&self) -> bool {
        self.disturbs && !self.is_back && self.since.elapsed() < COMES_BACK_WITHIN
    }
}

impl Step {
    pub fn new(proposal: Proposal, siblings: CrewId, autoscaler: Arc<Autoscaler>) -> Self {
        Self { proposal, siblings, autoscaler, place: None, since: Instant::now() }
    }

    /// `None` if it never will be.
    fn is_ready(&self, inventory: &ClusterState, pod: &PodRecord) -> Option<bool> {
        let Some(host) = &self.place else { return Some(true) };
        let is_up = inventory.is_initialized(host)
            && inventory.parts_of(host).1.is_some_and(|node| node.is_ready != Some(false));
        (pod.nominated.as_ref() == Some(host) && !inventory.is_departing(host) && self.since.elapsed() < LONGEST_WAIT)
            .then_some(is_up)
    }

    fn promise(&self, inventory: &ClusterState, pod: &PodRecord) -> Option<Promise> {
        let Proposal { action, total, uid, .. } = &self.proposal;
        let node = match &self.place {
            Some(host) => &inventory.parts_of(host).1?.name,
            None if matches!(action, Action::Resize { .. }) || pod.role == Role::Daemon => pod.node.as_ref()?,
            None => return None,
        };
        let grows = (0..2).any(|at| total[at] > pod.shape().requests.get(RESOURCES[at]));
        let promise =
            Promise { node: node.clone(), uid: uid.clone(), total: *total, is_for_successor: action.evicts() };
        (grows || self.place.is_some()).then_some(promise)
    }

    pub fn budget(&self, inventory: &ClusterState) -> Option<Key> {
        let pod = inventory.pod(&self.proposal.pod).filter(|_| self.proposal.action.restarts())?;
        inventory.allowance(pod).map(|(budget, _)| budget.clone())
    }

    fn abandon(&self, inventory: &mut ClusterState) {
        if inventory.pod(&self.proposal.pod).is_some_and(|pod| pod.uid == self.proposal.uid) {
            inventory.outgrow(&self.proposal.pod, false);
        }
    }
}

impl Updater<'_> {
    pub fn is_taken(&self, pod: &PodRecord) -> bool {
        self.taken.get(&pod.uid).is_some_and(|taken| taken.is_evicted || taken.since.elapsed() < SHOWS_WITHIN)
    }

    pub fn leeway(&self) -> Leeway {
        let mut leeway = Leeway::default();
        for taken in self.taken.values() {
            let (is_fresh, is_away) = (taken.since.elapsed() < SHOWS_WITHIN, taken.is_away());
            // The API server counts an eviction against a budget at once, and a restart only when it shows.
            let promise = taken.promise.clone().filter(|_| is_fresh || (is_away && taken.is_evicted));
            leeway.note(promise, taken.budget.clone().filter(|_| is_fresh || (is_away && !taken.is_evicted)));
            if is_fresh || (is_away && taken.is_evicted) {
                leeway.note_quota(&taken.siblings.0, taken.quota_share);
            }
        }
        leeway
    }

    pub fn may_act(&self, state: &State) -> bool {
        self.tenure.is_held() && state.is_leading && state.admits_until > Some(Timestamp::now())
    }

    pub fn give_up(&mut self, state: &mut State) {
        self.queue.clear();
        state.inventory.outgrow_none();
        state.moves.let_go(&std::mem::take(&mut self.held));
        state.inventory.vertical.resizing.clear();
    }

    /// Takes the steps that are ready and still right out of the queue, and drops those that are not right.
    fn due(&mut self, state: &mut State) -> Vec<Step> {
        let (rules, inventory) = (&self.context.settings.vertical.updates, &state.inventory);
        let (controller_pods, mut judged) = (inventory.controller_pods(), FxHashMap::default());
        for taken in self.taken.values_mut().filter(|taken| taken.since.elapsed() >= SHOWS_WITHIN) {
            let ready = |siblings: &ControllerPods| siblings.pods.iter().filter(|(_, pod)| pod.is_ready).count();
            taken.is_back |= controller_pods
                .get(&taken.siblings)
                .is_some_and(|siblings| Some(ready(siblings)) >= siblings.configured);
        }
        let (mut due, mut dropped, mut leeway) = (Vec::new(), Vec::new(), self.leeway());
        for mut step in std::mem::take(&mut self.queue) {
            let pod =
                inventory.pod(&step.proposal.pod).filter(|pod| pod.uid == step.proposal.uid && self.may_act(state));
            let Some((pod, siblings, is_ready)) =
                pod.and_then(|pod| Some((pod, controller_pods.get(&step.siblings)?, step.is_ready(inventory, pod)?)))
            else {
                dropped.push(step);
                continue;
            };
            if !is_ready || due.len() == MOST_AT_ONCE {
                self.queue.push(step);
                continue;
            }
            let (proposals, tolerance) = judged.entry(step.siblings.clone()).or_insert_with(|| {
                let proposals = propose(siblings, inventory, rules, &self.refused, Timestamp::now());
                (proposals, Tolerance::of(siblings, inventory, rules, |pod| self.is_taken(pod)))
            });
            let is_alike = |now: &&Proposal| match (&now.action, &step.proposal.action) {
                (Action::Evict { grows }, Action::Evict { grows: had_room }) => !grows || *had_room,
                (now, then) => std::mem::discriminant(now) == std::mem::discriminant(then),
            };
            // Its room is for the size that was recommended then.
            let is_outgrown = step.place.is_some() && step.autoscaler.grows_under(siblings.autoscaler);
            let Some(now) = proposals.iter().find(|now| now.uid == pod.uid).filter(is_alike).filter(|_| !is_outgrown)
            else {
                dropped.push(step);
                continue;
            };
            step.proposal = now.clone();
            let (mut left, promise) = (*tolerance, step.promise(inventory, pod));
            let crowded = promise.as_ref().filter(|promise| !leeway.allows(inventory, promise));
            let is_over_budget = now.action.restarts() && !leeway.may_restart(inventory, pod);
            let is_kept = now.action.restarts() && inventory.why_kept(pod).is_some();
            // Room that was made for it is worth keeping while a budget recovers.
            if !leeway.has_quota(&step.siblings.0, now.quota_share) {
                self.queue.push(step);
            } else if (is_kept && !(is_over_budget && step.place.is_some()))
                || now.obstacle.is_some()
                || crowded.is_some_and(|promise| !leeway.is_unsettled(inventory, promise))
                || step.since.elapsed() >= LONGEST_WAIT
            {
                dropped.push(step);
            } else if crowded.is_some()
                || is_over_budget
                || (now.action.evicts() && !state.canaries.allow_eviction(pod.workload(), Instant::now()))
                || (now.disturbs && !left.take(pod, &now.action))
                || !self.pace.try_turn()
            {
                self.queue.push(step);
            } else {
                *tolerance = left;
                if now.action.evicts() {
                    state.canaries.note_eviction(pod.workload(), pod.grace_period, Instant::now());
                }
                leeway.note(promise.clone(), step.budget(inventory));
                leeway.note_quota(&step.siblings.0, now.quota_share);
                self.note_taken(inventory, &step, siblings, promise);
                due.push(step);
            }
        }
        dropped.iter().for_each(|step| step.abandon(&mut state.inventory));
        // Their replacements then count as their successors.
        let evicted = due.iter().filter(|step| step.proposal.action.evicts());
        evicted.for_each(|step| state.inventory.outgrow(&step.proposal.pod, true));
        due
    }

    fn note_taken(
        &mut self,
        inventory: &ClusterState,
        step: &Step,
        siblings: &ControllerPods,
        promise: Option<Promise>,
    ) {
        let Proposal { pod, uid, action, disturbs, quota_share, .. } = &step.proposal;
        let before = inventory.pod(pod).and_then(PodRecord::sizing).filter(|_| action.evicts()).map(|sizing| {
            let newest = siblings.pods.iter().max_set_by_key(|(_, pod)| pod.created);
            let uids = newest.iter().map(|(_, pod)| pod.uid.clone()).collect();
            Before { asks: sizing.asks().copied().collect(), newest: (newest[0].1.created, uids) }
        });
        let (siblings, since, budget) = (step.siblings.clone(), Instant::now(), step.budget(inventory));
        let (disturbs, is_evicted, quota_share) = (*disturbs, action.evicts(), *quota_share);
        let taken =
            Taken { siblings, since, disturbs, is_evicted, before, promise, quota_share, budget, is_back: false };
        self.taken.insert(uid.clone(), taken);
    }

    /// Returns whether there may be more to do at once.
    pub async fn carry_out(&mut self) -> bool {
        let context = self.context;
        let due = {
            let state = &mut *context.state.lock();
            let kept_for = COMES_BACK_WITHIN.max(context.settings.vertical.updater_interval * 2);
            self.taken.retain(|_, taken| taken.since.elapsed() < kept_for);
            let is_idle = self.queue.is_empty() && !self.taken.values().any(Taken::is_away);
            let due = if is_idle { Vec::new() } else { self.due(state) };
            state.inventory.vertical.resizing =
                self.taken.values().filter(|taken| taken.is_away()).map(|taken| taken.siblings.clone()).collect();
            let done = self.held.extract_if(.., |host| !state.inventory.is_awaited(host)).collect_vec();
            state.moves.let_go(&done);
            state.inventory.drop_void_vacancies();
            due
        };
        let results = futures::future::join_all(due.iter().map(|step| self.perform(step))).await;
        for (step, error) in due.iter().zip(results).filter_map(|(step, result)| Some((step, result.err()?))) {
            // One that got no answer may have had its effect.
            let may_be_done = error.code().is_none();
            self.taken
                .entry(step.proposal.uid.clone())
                .and_modify(|taken| (taken.is_evicted, taken.before, taken.is_back) = (false, None, !may_be_done));
            {
                let State { inventory, canaries, .. } = &mut *context.state.lock();
                step.abandon(inventory);
                if let Some(pod) =
                    inventory.pod(&step.proposal.pod).filter(|_| step.proposal.action.evicts() && !may_be_done)
                {
                    canaries.note_refusal(pod.workload());
                }
            }
            // An older API server has no such call.
            if let Action::Resize { to, .. } = &step.proposal.action
                && (error.is_refusal() || error.code() == Some(404))
            {
                self.refused.insert(step.proposal.uid.clone(), *to);
            }
            if !error.is_outdated() {
                let change = if step.proposal.action.evicts() { "evicted" } else { "resized in place" };
                self.held_back(&step.autoscaler, format!("Pod {} cannot be {change}: {error}", step.proposal.pod.name));
            }
        }
        due.len() == MOST_AT_ONCE
    }
}
