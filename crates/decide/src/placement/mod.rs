//! Makes a plan happen: hold a new node, bind its planned pods, release it.
//!
//! The scheduler does not know the plan. Left alone, it spreads pods over whichever nodes are ready, and strands part
//! of a tight packing. Pods are bound only to held nodes, where the scheduler cannot race for the same room.

mod bindings;
mod held_nodes;
mod nominations;

use std::collections::VecDeque;
use std::time::Duration;

use jiff::Timestamp;
use rustc_hash::FxHashSet;
use strum::{IntoStaticStr, VariantNames};
use tonnage_model::Name;
use tonnage_state::{ClusterState, NodeRecord, PodRecord};

use self::bindings::{Binding, Choices};
use self::held_nodes::HeldNodes;
use crate::action::Action;
use crate::api::{ApiError, Guard, Kind, Request, Verb};
use crate::context::schedule::Next;
use crate::context::{Context, PendingSolve};
use crate::metric;
use crate::metric::Metric;
use crate::state::State;
use crate::state::holds::Holds;
use crate::state::scheduler::SchedulerActivity;
use crate::writes::hold;
use crate::writes::hold::HoldKind;
use crate::writes::write::{Write, Writes};

/// While some node is held, since what it waits for is often just time.
const TICK: Duration = Duration::from_millis(250);
const CALLS_AT_ONCE: usize = 150;

#[derive(Default, IntoStaticStr, VariantNames)]
pub enum Phase {
    #[default]
    Idle,
    Choosing(Box<HeldNodes>, PendingSolve<Choices>),
    Writing(Box<Pass>),
}

enum Purpose {
    /// With the rest of its lane.
    Bind(Binding, VecDeque<Binding>),
    Release(Name),
    Cordon(Name),
}

pub struct Pass {
    writes: Writes<Purpose>,
    has_bound: bool,
    /// The nodes that have pods to bind, now or after others.
    queued: Vec<Name>,
}

#[derive(Default)]
pub struct Placement {
    phase: Phase,
    /// The UIDs of the pods whose binding the API server has refused. They are the scheduler's.
    refused: FxHashSet<Name>,
}

impl Placement {
    pub fn phase(&self) -> &'static str {
        (&self.phase).into()
    }

    pub fn run(&mut self, context: &Context, state: &mut State) -> Next {
        let mut pass = match std::mem::take(&mut self.phase) {
            Phase::Idle => {
                state.cluster.drop_expired_nominations();
                state.cluster.match_consumers();
                nominations::expire(context, state);
                let (held, candidates) = HeldNodes::survey(context, state, &self.refused);
                if held.ready.is_empty() {
                    self.refused.clear();
                }
                if !candidates.is_empty() {
                    let choose = held_nodes::chooser(&mut state.cluster, candidates);
                    self.phase = Phase::Choosing(Box::new(held), context.solve(0, choose));
                    return Next::Reply;
                }
                Pass::begin(context, state, held, Choices::default())
            }
            Phase::Choosing(held, solve) => match context.solution(&solve) {
                None => {
                    self.phase = Phase::Choosing(held, solve);
                    return Next::Reply;
                }
                Some(Ok(choices)) => Pass::begin(context, state, *held, choices),
                Some(Err(error)) => {
                    tracing::error!(%error, "cannot check bindings, so their pods are left to the scheduler");
                    Pass::begin(context, state, *held, Choices::default())
                }
            },
            Phase::Writing(pass) => pass,
        };
        for (purpose, answer) in pass.writes.take_answered(context, state) {
            match (purpose, answer) {
                (Purpose::Bind(binding, rest), Ok(_)) => {
                    note_bound(context, state, &binding);
                    pass.has_bound = true;
                    pass.bind_next(context, state, rest);
                }
                // The rest of the lane was chosen on the strength of it.
                (Purpose::Bind(binding, _), Err(error)) => self.note_failure(context, state, binding, &error),
                (Purpose::Release(node), Ok(_)) => tracing::debug!(%node, "released node"),
                (Purpose::Release(node) | Purpose::Cordon(node), Err(error)) if !error.is_outdated() => {
                    tracing::warn!(%node, %error, "cannot change a node's hold");
                }
                (Purpose::Release(_) | Purpose::Cordon(_), _) => {}
            }
        }
        if !pass.writes.is_idle() {
            self.phase = Phase::Writing(pass);
            return Next::Reply;
        }
        if pass.has_bound {
            // While bindings go through, a node that waits its turn is making progress.
            for node in &pass.queued {
                state.holds.active.entry(node.clone()).and_modify(|hold| hold.renewed = context.now);
            }
            return Next::NOW;
        }
        state.is_binding = false;
        if state.cluster.nodes().values().any(NodeRecord::is_held) {
            Next::After(TICK)
        } else if state.left_to_scheduler.is_empty() {
            Next::After(Duration::from_mins(1))
        } else {
            Next::After(Duration::from_secs(1))
        }
    }

    fn note_failure(&mut self, context: &Context, state: &State, binding: Binding, error: &ApiError) {
        if !error.is_outdated() && *error != ApiError::NotSent {
            tracing::warn!(pod = %binding.pod, node = %binding.node, %error, "cannot bind a pod");
        }
        if !error.is_transient() {
            self.refused.insert(binding.uid);
        }
        if error.code() == Some(403) && state.may_bind {
            context.act(Action::CheckBindingAllowed);
        }
    }
}

impl Pass {
    fn begin(context: &Context, state: &mut State, held: HeldNodes, choices: Choices) -> Box<Self> {
        let Choices { lanes, mut waiting } = choices;
        if lanes.is_empty() && !held.expects_more {
            waiting.clear();
        }
        waiting.extend(lanes.iter().flatten().map(|binding| binding.node.clone()));
        let (queued, done): (Vec<_>, Vec<_>) = held.ready.into_iter().partition(|node| waiting.contains(node));
        let mut pass = Box::new(Self { writes: Writes::limited(CALLS_AT_ONCE), has_bound: false, queued });
        for node in held.stale.into_iter().chain(done.into_iter().filter(|node| !held.kept.contains(node))) {
            let write = hold::release(state, &node);
            pass.writes.add(context, Purpose::Release(node), write);
        }
        for node in held.needing_cordon {
            let write = state
                .cluster
                .nodes()
                .get(&node)
                .filter(|node| node.is_held())
                .map(|node| hold::set(node, Some(HoldKind::Cordon)));
            pass.writes.add(context, Purpose::Cordon(node), write);
        }
        state.is_binding = !lanes.is_empty();
        for lane in lanes {
            pass.bind_next(context, state, lane.into());
        }
        pass
    }

    fn bind_next(&mut self, context: &Context, state: &mut State, mut lane: VecDeque<Binding>) {
        let Some(binding) = lane.pop_front() else { return };
        let Binding { pod, uid, node } = binding.clone();
        state.holds.note_binding(&node, context.now);
        let guard = Guard::Bind { node: node.clone() };
        let request = Request { guard, ..Request::new(Kind::Pod, pod, Verb::Bind { uid, node }) };
        self.writes.add(context, Purpose::Bind(binding, lane), Write::new(request));
    }
}

fn note_bound(context: &Context, state: &mut State, Binding { pod, uid, node }: &Binding) {
    if let Some(unbound) = state.cluster.pod(pod).filter(|unbound| unbound.node.is_none()) {
        measure_wait(context, [&metric::POD_BOUND, &metric::NOMINEE_BOUND], unbound, state.decided.get(pod).copied());
    }
    state.cluster.note_bound(pod, uid, node);
    state.holds.note_binding(node, context.now);
    context.count(&metric::PODS_BOUND, &[]);
}

/// `metrics` count from the pod's creation, and from its first nomination.
pub fn measure_wait(context: &Context, metrics: [&'static Metric; 2], pod: &PodRecord, nominated: Option<Timestamp>) {
    context.measure_since(metrics[0], &[], pod.created);
    if let Some(nominated) = nominated {
        context.measure_since(metrics[1], &[], nominated);
    }
}

/// Follows each binding as the watch shows it.
pub fn note_pod(
    scheduler: &mut SchedulerActivity,
    holds: &mut Holds,
    cluster: &ClusterState,
    before: Option<&PodRecord>,
    pod: &PodRecord,
) {
    let now = cluster.now();
    match (before, &pod.node) {
        (None, None) => scheduler.note_arrival(&pod.uid, now),
        (Some(before), Some(node)) if !pod.is_assumed && (before.is_assumed || before.node.is_none()) => {
            // The watch may be quicker than the answer to our own call.
            let was_planned = before.nominated.as_ref().is_some_and(|host| *host == cluster.host_of(node));
            let is_being_filled = holds.active.get(node).is_some_and(|hold| hold.last_binding.is_some());
            if before.is_assumed || (was_planned && is_being_filled) {
                holds.note_binding(node, now);
            } else {
                scheduler.note_binding(&pod.uid, now);
            }
            scheduler.forget(&pod.uid);
        }
        _ => {}
    }
}
