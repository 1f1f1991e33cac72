//! Carries out the updater's queue. Each step is judged again at the last moment.

use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::Itertools;
use jiff::Timestamp;
use kube::Api;
use kube::api::{Patch, PatchParams};
use rustc_hash::FxHashMap;
use serde_json::{Map, Value, json};
use tonnage_api::objects::Pod;
use tonnage_api::vertical::{Ask, Autoscaler};
use tonnage_api::{Host, Inventory, PodRecord, marks};
use tonnage_model::Name;
use tonnage_vertical::{Action, Proposal, Tolerance, propose};

use super::updater::{CrewId, Updater};
use crate::cluster::{self, Error, json_patch};
use crate::events::Subject;
use crate::state::State;

/// Few enough that the look at them is still fresh for the last.
const MOST_AT_ONCE: usize = 16;
/// Longer than a node may take to start.
const LONGEST_WAIT: Duration = Duration::from_secs(1800);
/// Until then a kubelet may not have reported a resize, nor a watch an eviction.
const SHOWS_WITHIN: Duration = Duration::from_secs(5);
/// For this long a node's drain waits for a resized pod to be back, and its successor is looked for.
const COMES_BACK_WITHIN: Duration = Duration::from_secs(300);

pub struct Step {
    pub proposal: Proposal,
    pub crew: CrewId,
    pub autoscaler: Arc<Autoscaler>,
    /// Where its replacement has room.
    pub place: Option<Host>,
    since: Instant,
}

pub struct Taken {
    pub crew: CrewId,
    since: Instant,
    disturbs: bool,
    /// When it was evicted, and what its containers had asked for.
    pub evicted: Option<(Timestamp, Vec<Ask>)>,
    /// Whether its controller has had all its pods ready since.
    is_back: bool,
}

impl Step {
    pub fn new(proposal: Proposal, crew: CrewId, autoscaler: Arc<Autoscaler>) -> Self {
        Self { proposal, crew, autoscaler, place: None, since: Instant::now() }
    }

    /// `None` if it never will be.
    fn is_ready(&self, inventory: &Inventory, pod: &PodRecord) -> Option<bool> {
        let Some(host) = &self.place else { return Some(true) };
        let is_up = inventory.is_initialized(host)
            && inventory.parts_of(host).1.is_some_and(|node| node.is_ready != Some(false));
        (pod.nominated.as_ref() == Some(host) && !inventory.is_departing(host) && self.since.elapsed() < LONGEST_WAIT)
            .then_some(is_up)
    }

    fn abandon(&self, inventory: &mut Inventory) {
        if inventory.pod(&self.proposal.pod).is_some_and(|pod| pod.uid == self.proposal.uid) {
            inventory.outgrow(&self.proposal.pod, false);
        }
    }
}

impl Updater<'_> {
    pub fn is_taken(&self, pod: &PodRecord) -> bool {
        self.taken.get(&pod.uid).is_some_and(|taken| taken.evicted.is_some() || taken.since.elapsed() < SHOWS_WITHIN)
    }

    fn may_act(&self, state: &State) -> bool {
        self.tenure.is_held() && state.is_leading && state.admits_until > Some(Timestamp::now())
    }

    pub fn give_up(&mut self, state: &mut State) {
        self.queue.drain(..).for_each(|step| step.abandon(&mut state.inventory));
        state.moves.let_go(&std::mem::take(&mut self.held));
        state.inventory.vertical.resizing.clear();
    }

    /// Takes the steps that are ready and still right out of the queue, and drops those that are not right.
    fn due(&mut self, state: &mut State) -> Vec<Step> {
        let (rules, inventory) = (&self.context.settings.vertical.updates, &state.inventory);
        let (crews, mut judged) = (inventory.crews(), FxHashMap::default());
        for taken in self.taken.values_mut().filter(|taken| taken.since.elapsed() >= SHOWS_WITHIN) {
            let ready = |crew: &tonnage_api::Crew| crew.pods.iter().filter(|(_, pod)| pod.is_ready).count();
            taken.is_back |= crews.get(&taken.crew).is_some_and(|crew| Some(ready(crew)) >= crew.configured);
        }
        let (mut due, mut dropped) = (Vec::new(), Vec::new());
        for mut step in std::mem::take(&mut self.queue) {
            let pod =
                inventory.pod(&step.proposal.pod).filter(|pod| pod.uid == step.proposal.uid && self.may_act(state));
            let Some((pod, crew, is_ready)) =
                pod.and_then(|pod| Some((pod, crews.get(&step.crew)?, step.is_ready(inventory, pod)?)))
            else {
                dropped.push(step);
                continue;
            };
            if !is_ready || due.len() == MOST_AT_ONCE {
                self.queue.push(step);
                continue;
            }
            let (proposals, tolerance) = judged.entry(step.crew.clone()).or_insert_with(|| {
                let proposals = propose(crew, inventory, rules, &self.refused, Timestamp::now());
                (proposals, Tolerance::of(crew, inventory, rules, |pod| self.is_taken(pod)))
            });
            let is_alike = |now: &&Proposal| match (&now.action, &step.proposal.action) {
                (Action::Evict { grows }, Action::Evict { grows: had_room }) => !grows || *had_room,
                (now, then) => std::mem::discriminant(now) == std::mem::discriminant(then),
            };
            // Its room is for the size that was recommended then.
            let is_outgrown = step.place.is_some() && step.autoscaler.grows_under(crew.autoscaler);
            match proposals.iter().find(|now| now.uid == pod.uid).filter(is_alike) {
                Some(now) if !(is_outgrown || (now.action.restarts() && inventory.why_kept(pod).is_some())) => {
                    let mut left = *tolerance;
                    if (now.disturbs && !left.take(pod)) || !self.pace.try_turn() {
                        if step.since.elapsed() < LONGEST_WAIT { self.queue.push(step) } else { dropped.push(step) }
                    } else {
                        (*tolerance, step.proposal) = (left, now.clone());
                        due.push(step);
                    }
                }
                _ => dropped.push(step),
            }
        }
        dropped.iter().for_each(|step| step.abandon(&mut state.inventory));
        due
    }

    fn note_taken(&mut self, inventory: &mut Inventory, Step { proposal, crew, .. }: &Step) {
        let sizing = inventory
            .pod(&proposal.pod)
            .and_then(PodRecord::sizing)
            .filter(|_| matches!(proposal.action, Action::Evict { .. }));
        let evicted = sizing.map(|sizing| (Timestamp::now(), sizing.asks().copied().collect()));
        if evicted.is_some() {
            // Its replacement then counts as its successor.
            inventory.outgrow(&proposal.pod, true);
        }
        let taken =
            Taken { crew: crew.clone(), since: Instant::now(), disturbs: proposal.disturbs, evicted, is_back: false };
        self.taken.insert(proposal.uid.clone(), taken);
    }

    /// Returns whether there may be more to do at once.
    pub async fn carry_out(&mut self) -> bool {
        let context = self.context;
        let due = {
            let state = &mut *context.state.lock();
            let kept_for = COMES_BACK_WITHIN.max(context.settings.vertical.updater_interval * 2);
            self.taken.retain(|_, taken| taken.since.elapsed() < kept_for);
            let is_away =
                |taken: &&Taken| taken.disturbs && !taken.is_back && taken.since.elapsed() < COMES_BACK_WITHIN;
            let is_idle = self.queue.is_empty() && !self.taken.values().any(|taken| is_away(&taken));
            let due = if is_idle { Vec::new() } else { self.due(state) };
            due.iter().for_each(|step| self.note_taken(&mut state.inventory, step));
            state.inventory.vertical.resizing =
                self.taken.values().filter(is_away).map(|taken| taken.crew.clone()).collect();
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
                .and_modify(|taken| (taken.evicted, taken.is_back) = (None, !may_be_done));
            step.abandon(&mut context.state.lock().inventory);
            if let (Action::Resize { to, .. }, true) = (&step.proposal.action, error.is_refusal()) {
                self.refused.insert(step.proposal.uid.clone(), *to);
            }
            if !error.is_outdated() {
                self.held_back(&step.autoscaler, format!("Pod {} cannot be changed: {error}", step.proposal.pod.name));
            }
        }
        due.len() == MOST_AT_ONCE
    }

    async fn perform(
        &self,
        Step { proposal: Proposal { pod, uid, action, .. }, autoscaler, .. }: &Step,
    ) -> Result<(), Error> {
        let (context, subject) = (self.context, Subject::pod(pod, uid));
        let (patch, annotations, label): (_, Map<_, _>, _) = match action {
            Action::Evict { .. } => {
                // Its turn may be long in coming.
                let eviction = async {
                    let is_allowed = {
                        let state = context.state.lock();
                        self.may_act(&state) && state.inventory.pod(pod).is_some_and(|now| !now.is_protected())
                    };
                    if is_allowed {
                        cluster::evict(&context.cluster.client, pod, uid, None).await.map(Some)
                    } else {
                        Ok(None)
                    }
                };
                let changed = || Error::Refused { code: 409, message: "it may no longer be evicted".into() };
                super::call(context, eviction).await?.ok_or_else(changed)?;
                context.events.normal(
                    subject,
                    "EvictedByVPA",
                    format!("Evicted, to come back as {} recommends", autoscaler.key.name),
                );
                context.events.normal(
                    Subject::autoscaler(autoscaler),
                    "EvictedPod",
                    format!("Evicted pod {}", pod.name),
                );
                self.report(pod, "evicted");
                return Ok(());
            }
            Action::Resize { patch, .. } => {
                (patch, [(marks::VPA_RESIZED.into(), "true".into())].into_iter().collect(), "resized")
            }
            Action::Unboost { patch, containers } => {
                let keys =
                    containers.iter().map(|name: &Name| (format!("{}{name}", marks::VPA_BOOST_PREFIX), Value::Null));
                (patch, keys.collect(), "unboosted")
            }
        };
        let (pods, params) =
            (Api::<Pod>::namespaced(context.cluster.client.clone(), &pod.namespace), PatchParams::default());
        let resized =
            super::call(context, pods.patch_subresource("resize", &pod.name, &params, &json_patch(json!(patch)))).await;
        // A boost that cannot be undone in place becomes a size like any other, which the mode then deals with.
        if resized.is_ok()
            || (matches!(action, Action::Unboost { .. }) && resized.as_ref().is_err_and(Error::is_refusal))
        {
            let marked = Patch::Merge(json!({"metadata": {"uid": uid, "annotations": annotations}}));
            if let Err(error) = super::call(context, pods.patch(&pod.name, &params, &marked)).await {
                tracing::warn!(%pod, %error, "cannot annotate a resized pod");
            }
        }
        resized?;
        context.events.normal(
            subject,
            "InPlaceResizedByVPA",
            format!("Resized in place, as {} recommends", autoscaler.key.name),
        );
        self.report(pod, label);
        Ok(())
    }

    fn report(&self, pod: &tonnage_api::Key, action: &str) {
        tracing::info!(%pod, action, "updated a pod's size");
        self.context.metrics.vertical.updates.with_label_values(&[action]).inc();
    }
}
