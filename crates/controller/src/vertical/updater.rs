//! The updater's loop. Each pass queues what the tolerances allow, and has room made for the pods that will grow.

use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::Itertools;
use jiff::Timestamp;
use rustc_hash::{FxHashMap, FxHashSet};
use tonnage_model::{Demand, Name};
use tonnage_state::vertical::{Autoscaler, Link, Mode, RESOURCES};
use tonnage_state::{ClusterState, ControllerPods, Host, Key, PodRecord, Role};
use tonnage_vertical::{Action, Attempts, Proposal, Tolerance, propose};

use super::heartbeat;
use super::steps::{Before, Step, Taken};
use super::tenure::Tenure;
use crate::cluster::Pace;
use crate::events::Subject;
use crate::provision::{self, Room};
use crate::state::State;
use crate::{Context, requests};

const TICK: Duration = Duration::from_millis(500);
/// After an eviction that has changed nothing.
const FUTILE_REST: Duration = Duration::from_secs(3600);

/// A direct controller's namespace, and that controller.
pub type CrewId = (Name, Link);

pub struct Updater<'u> {
    pub context: &'u Arc<Context>,
    pub tenure: &'u Tenure,
    pub pace: Pace,
    pub queue: Vec<Step>,
    /// By UID, the pods that were lately evicted or resized.
    pub taken: FxHashMap<Name, Taken>,
    pub refused: Attempts,
    /// The machines that are held for growing pods.
    pub held: Vec<Host>,
    resting: FxHashMap<CrewId, Instant>,
}

pub async fn run(context: Arc<Context>) -> String {
    let rules = &context.settings.vertical;
    loop {
        let (tenure, pace) = (Tenure::unheld(), Pace::per_second(rules.eviction_rate_limit, rules.eviction_rate_burst));
        let (queue, taken, refused, held, resting) = Default::default();
        let mut updater = Updater { context: &context, tenure: &tenure, pace, queue, taken, refused, held, resting };
        tokio::select! {
            () = tenure.keep(&context, super::UPDATER_LEASE) => {}
            () = updater.update() => {}
        }
        updater.give_up(&mut context.state.lock());
    }
}

/// Whether the pod could come back larger on the node that it leaves.
fn fits_at_home(inventory: &mut ClusterState, key: &Key) -> bool {
    let Some((pod, node)) = inventory.pod(key).and_then(|pod| Some((pod, pod.node.as_ref()?))) else { return false };
    let (host, now, next) = (inventory.host_of(node), pod.shape().clone(), inventory.next_shape(pod));
    let growth = RESOURCES.map(|resource| (resource, next.requests.get(resource) - now.requests.get(resource)));
    let node = inventory.planned_node(&host);
    growth
        .into_iter()
        .all(|(resource, more)| more <= node.allocatable.get(resource) - node.residents.requested().get(resource))
}

impl Updater<'_> {
    async fn update(&mut self) {
        let mut next_pass = Instant::now();
        loop {
            self.tenure.won().await;
            if Instant::now() >= next_pass {
                next_pass = Instant::now() + self.context.settings.vertical.updater_interval;
                if heartbeat::check(self.context).await.is_ok() {
                    self.pass().await;
                } else {
                    // An outage explains the pods that came back unsized, and ends by itself.
                    self.resting.clear();
                    self.taken.values_mut().for_each(|taken| taken.before = None);
                }
            }
            if !self.carry_out().await {
                tokio::time::sleep(TICK).await;
            }
        }
    }

    pub fn held_back(&self, autoscaler: &Autoscaler, why: String) {
        self.context.events.warning(Subject::autoscaler(autoscaler), "UpdateBlocked", why);
    }

    /// Whether a pod that we evicted has come back as it was, as when the API server cannot reach the webhook.
    fn is_futile(&mut self, id: &CrewId, siblings: &ControllerPods, proposals: &[Proposal]) -> bool {
        let is_due = |pod: &PodRecord| proposals.iter().any(|own| own.uid == pod.uid && own.obstacle.is_none());
        let mut evicted = self.taken.values().filter(|taken| taken.siblings == *id).flat_map(|taken| &taken.before);
        let is_unchanged = evicted.any(|Before { asks, newest: (time, uids) }| {
            let mut successors =
                siblings.pods.iter().filter(|(_, pod)| pod.created >= *time && !uids.contains(&pod.uid));
            successors.any(|(_, pod)| is_due(pod) && pod.sizing().is_some_and(|own| own.asks().eq(asks)))
        });
        if is_unchanged && self.resting.insert(id.clone(), Instant::now()).is_none() {
            let why = "A pod came back without its new size, so no other is evicted for an hour. Check that the API server reaches the webhook";
            self.held_back(siblings.autoscaler, format!("{}: {why}", id.1));
        }
        self.resting.contains_key(id)
    }

    fn choose(&mut self, inventory: &ClusterState) -> Vec<Step> {
        let (rules, now) = (&self.context.settings.vertical.updates, Timestamp::now());
        let queued: FxHashSet<_> = self.queue.iter().map(|step| step.proposal.uid.clone()).collect();
        let (mut steps, mut live) = (Vec::new(), FxHashSet::default());
        self.resting.retain(|_, since| since.elapsed() < FUTILE_REST);
        let mut leeway = self.leeway();
        self.queue.iter().for_each(|step| leeway.note(None, step.budget(inventory)));
        for (id, siblings) in inventory.controller_pods() {
            live.extend(siblings.pods.iter().map(|(_, pod)| &pod.uid).filter(|uid| self.refused.contains_key(*uid)));
            let sizing = siblings
                .pods
                .iter()
                .find_map(|(_, pod)| pod.sizing())
                .filter(|_| siblings.autoscaler.mode != Mode::Off);
            if let Some(why) = sizing.and_then(|sizing| inventory.why_capped(siblings.autoscaler, sizing)) {
                self.held_back(siblings.autoscaler, why);
            }
            let proposals = propose(&siblings, inventory, rules, &self.refused, now);
            if proposals.is_empty() {
                continue;
            }
            let is_futile = self.is_futile(&id, &siblings, &proposals);
            let is_busy = |pod: &PodRecord| queued.contains(&pod.uid) || self.is_taken(pod);
            let mut tolerance = Tolerance::of(&siblings, inventory, rules, is_busy);
            for proposal in proposals {
                let Some(pod) = inventory.pod(&proposal.pod).filter(|pod| !is_busy(pod)) else { continue };
                let (action, is_job) = (&proposal.action, id.1.kind == "Job");
                let failing =
                    (is_job && action.evicts()).then(|| "belongs to a Job, which would count it as failed".into());
                let alone = tolerance.lacks_replicas.filter(|_| proposal.disturbs && siblings.configured.is_some());
                let alone = alone.map(|least| format!("is one of fewer than {least}; see updatePolicy.minReplicas"));
                let kept = inventory.why_kept(pod).filter(|_| action.restarts());
                if let Some(why) = failing.or(kept).or(alone).or(proposal.obstacle.clone()) {
                    self.held_back(siblings.autoscaler, format!("Pod {} {why}", proposal.pod.name));
                } else if !(is_futile && action.evicts())
                    && (!action.restarts() || leeway.may_restart(inventory, pod))
                    && (!proposal.disturbs || tolerance.take(pod, action))
                {
                    let step = Step::new(proposal, id.clone(), siblings.autoscaler.clone());
                    leeway.note(None, step.budget(inventory));
                    steps.push(step);
                }
            }
        }
        self.refused.retain(|uid, _| live.contains(uid));
        steps.sort_by(|a, b| b.proposal.urgency.partial_cmp(&a.proposal.urgency).unwrap_or(std::cmp::Ordering::Equal));
        steps
    }

    async fn pass(&mut self) {
        let (context, rules) = (self.context, &self.context.settings.vertical);
        let _turn = context.planning.lock().await;
        let timer = context.metrics.vertical.passes.with_label_values(&["updater"]).start_timer();
        let (growing, demands) = {
            let state = &mut *context.state.lock();
            if !requests::knows_all_machines(context, state) {
                return;
            }
            for autoscaler in state.inventory.autoscalers().values() {
                if let Some(conflict) = autoscaler.conflict() {
                    context.events.warning(Subject::autoscaler(autoscaler), "HorizontalConflict", conflict);
                }
            }
            let needs_room = |step: &Step| {
                let is_bound = state.inventory.pod(&step.proposal.pod).is_some_and(|pod| pod.node.is_some());
                step.proposal.action == Action::Evict { grows: true } && is_bound && !rules.trusts_nodes_to_come
            };
            let (growing, others): (Vec<_>, Vec<_>) = self.choose(&state.inventory).into_iter().partition(needs_room);
            self.queue.extend(others);
            self.ask_for_room(state, growing)
        };
        drop(timer);
        if !demands.is_empty() {
            let room = Room::find(context, demands, true).await;
            let claims = self.book(&mut context.state.lock(), growing, room);
            provision::create_all(context, claims, "resized").await;
        }
    }

    /// Returns the steps of each demand.
    fn ask_for_room(&mut self, state: &mut State, growing: Vec<Step>) -> (Vec<Vec<Step>>, Vec<Demand>) {
        let (inventory, mut by_shape) = (&mut state.inventory, Vec::new());
        for step in growing {
            let Some(pod) = inventory.pod(&step.proposal.pod) else { continue };
            if pod.role != Role::Daemon {
                by_shape.push(((pod.workload().clone(), inventory.whole_next_shape(pod)), step));
            } else if fits_at_home(inventory, &step.proposal.pod) {
                self.queue.push(step);
            } else {
                self.held_back(
                    &step.autoscaler,
                    format!("The node of pod {} has no room for it to grow", step.proposal.pod.name),
                );
            }
        }
        by_shape.iter().for_each(|(_, step)| inventory.outgrow(&step.proposal.pod, true));
        let groups =
            by_shape.into_iter().into_group_map().into_iter().sorted_by_key(|((workload, _), _)| workload.clone());
        groups
            .map(|((workload, shape), steps)| (Demand { workload, shape, count: steps.len() as u32 }, steps))
            .map(|(demand, steps)| (steps, demand))
            .unzip()
    }

    /// Queues the steps that have a place. Returns the claims to create.
    fn book(
        &mut self,
        state: &mut State,
        mut growing: Vec<Vec<Step>>,
        room: Option<Room>,
    ) -> Vec<tonnage_api::crd::NodeClaim> {
        let reservation = room.as_ref().and_then(|room| room.reserve(self.context, state, Vec::new()));
        let (claims, bought, places) = reservation.map(|own| (own.claims, own.bought, own.places)).unwrap_or_default();
        // A pod that may stay on its node does, or two could each wait for the other's room.
        let stayers = places.iter().map(|(demand, host, count)| {
            let home = state.inventory.parts_of(host).1.map(|node| &node.name);
            let is_home =
                |step: &mut Step| state.inventory.pod(&step.proposal.pod).is_some_and(|pod| pod.node.as_ref() == home);
            growing[*demand].extract_if(.., is_home).take(*count as usize).collect_vec()
        });
        for (stayers, (demand, host, count)) in stayers.collect_vec().into_iter().zip(places) {
            let movers = growing[demand].drain(..count as usize - stayers.len());
            for mut step in stayers.into_iter().chain(movers) {
                state.inventory.nominate(&step.proposal.pod, &host);
                let can_steer =
                    state.inventory.pod(&step.proposal.pod).is_some_and(|pod| state.inventory.can_steer(pod));
                if can_steer && bought.contains(&host) && !self.held.contains(&host) {
                    state.moves.keep(std::slice::from_ref(&host));
                    self.held.push(host.clone());
                }
                step.place = Some(host.clone());
                self.queue.push(step);
            }
        }
        for (demand, steps) in growing.into_iter().enumerate() {
            let left = room.iter().flat_map(|room| &room.plan.unplaced).find(|left| left.demand == demand);
            if let Some((step, left)) = steps.first().zip(left) {
                let why = if self.context.has_nodes() {
                    &left.reason
                } else {
                    "No node has room, and there is no --provider to add one."
                };
                self.held_back(
                    &step.autoscaler,
                    format!("Its pods are not evicted, since they would have no place at their new size. {why}"),
                );
            }
            steps.iter().for_each(|step| state.inventory.outgrow(&step.proposal.pod, false));
        }
        claims
    }
}
