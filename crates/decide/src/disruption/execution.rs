//! Takes one command through: taint, launch, wait, hold, validate again, delete, steer. Until the deletion it can be
//! rolled back.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;
use strum::{IntoStaticStr, VariantNames};
use tonnage_model::Name;
use tonnage_state::{ClaimRecord, ClusterState, Host};

use super::validate::ValidationError;
use super::{resume, roll_back, validate};
use crate::api::ApiError;
use crate::conditions::DISRUPTION_REASON;
use crate::context::Context;
use crate::context::schedule::{Next, Task};
use crate::events::Subject;
use crate::planning::purchase;
use crate::state::commands::{Command, StoredCommand, StoredPhase};
use crate::state::holds::HoldOwner;
use crate::state::{State, scheduler};
use crate::writes::converge::Converge;
use crate::writes::hold::HoldKind;
use crate::writes::write::Write;
use crate::writes::{claim, hold, node};

const POLL: Duration = Duration::from_millis(500);
/// How long a command whose replacements are ready waits for a budget or a destination.
const PATIENCE: Duration = Duration::from_mins(2);
/// Held nodes are opened again once no pod has moved for this long, as when a budget makes the drain slow.
const STALL: Duration = Duration::from_secs(10);
/// And after this long in any case, with a little more for each pod.
const LONGEST_STEERING: Duration = Duration::from_secs(30);
const STEERING_FOR_EACH_POD: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq, IntoStaticStr, VariantNames)]
pub enum Phase {
    Resuming,
    Tainting,
    /// For its replacements, and for whatever blocks it.
    Waiting,
    Holding,
    /// The last validation, once the scheduler's late bindings have shown.
    Confirming,
    Deleting,
    /// Placement binds the successors of the evicted pods to the held nodes.
    Steering,
    RollingBack,
}

pub struct Execution {
    id: u64,
    command: Command,
    phase: Phase,
    /// When the present phase began.
    entered: Timestamp,
    writes: Converge,
    /// When the wait for the replacements began, or is to begin.
    waits_from: Timestamp,
    blocked_since: Option<Timestamp>,
    /// How many steps its pods have left, and since when.
    progress: (usize, Timestamp),
    /// A deletion that has failed, for which the command is rolled back once the other nodes' pods have moved.
    failure: Option<ValidationError>,
    /// The claims that are drained together. Those beyond the budget follow in later waves.
    wave: Vec<Name>,
    to_delete: Vec<Name>,
    /// The replacements that get their events once they have been created.
    unannounced: Vec<Name>,
}

/// `?` waits. Otherwise the phase is over, and the next one is given.
type Transition = ControlFlow<Next, Result<Phase, ValidationError>>;

fn refusal(failures: BTreeMap<Name, ApiError>, action: &str) -> Option<ValidationError> {
    let (claim, error) = failures.into_iter().next()?;
    let why = format!("cannot {action} {claim}: {error}");
    Some(ValidationError::Refused(claim, why))
}

impl Execution {
    pub fn new(context: &Context, id: u64, command: Command) -> Self {
        Self {
            id,
            phase: if command.is_resumed { Phase::Resuming } else { Phase::Tainting },
            unannounced: command.replacements.clone(),
            command,
            entered: context.now,
            writes: Converge::default(),
            waits_from: context.now,
            blocked_since: None,
            progress: (0, context.now),
            failure: None,
            wave: Vec::new(),
            to_delete: Vec::new(),
        }
    }

    pub fn phase(&self) -> &'static str {
        self.phase.into()
    }

    pub fn run(&mut self, context: &Context, state: &mut State) -> Next {
        loop {
            let transition = match self.phase {
                Phase::Resuming => self.resume(context, state),
                Phase::Tainting => self.taint(context, state),
                Phase::Waiting => self.wait(context, state),
                Phase::Holding => self.hold(context, state),
                Phase::Confirming => self.confirm(context, state),
                Phase::Deleting => self.delete(context, state),
                Phase::Steering => self.steer(context, state),
                Phase::RollingBack => self.delete_replacements(context, state),
            };
            self.phase = match transition {
                Break(next) => return next,
                Continue(Ok(phase)) => phase,
                Continue(Err(error)) => {
                    self.release_holds(context, state, &[]);
                    self.to_delete = roll_back::roll_back(context, state, &self.command, &error);
                    Phase::RollingBack
                }
            };
            self.entered = context.now;
            context.note_change();
        }
    }

    /// Stops steering, and gives up all holds but those on `kept`.
    fn release_holds(&self, context: &Context, state: &mut State, kept: &[Host]) {
        state.holds.release(HoldOwner::Command(self.id), |host| !kept.contains(host));
        for claim in &self.command.removed {
            state.commands.steered.remove(claim);
            state.commands.committed.remove(claim);
        }
        context.wake(Task::Placement);
    }

    fn resume(&mut self, context: &Context, state: &mut State) -> Transition {
        if !state.knows_all_demand() {
            return Break(Next::Pause(POLL));
        }
        tracing::info!(nodeclaims = self.command.removed.join(", "), "taking up a move that an earlier leader began");
        Continue(resume::find_destinations(context, state, &mut self.command).map(|()| Phase::Tainting))
    }

    fn taint(&mut self, context: &Context, state: &mut State) -> Transition {
        let (command, reason) = (&self.command, self.command.reason.as_str());
        let stored = state.commands.stored(self.id, command.reason, StoredPhase::Waiting);
        let failures = self.writes.run(context, state, |state| {
            let mut writes = marks_on_nodes(context, &state.cluster, command, &stored);
            for claim in validate::remaining(&state.cluster, command).cloned().collect_vec() {
                let write = claim::update_status(context, &mut state.cluster, &claim, |status| {
                    status.conditions.set(DISRUPTION_REASON, Some(true), reason, reason, context.now);
                });
                writes.extend(write.map(|write| (claim.name, write)));
            }
            writes
        })?;
        if let Some(error) = refusal(failures, "taint") {
            purchase::unreserve(state, &command.replacements);
            return Continue(Err(error));
        }
        purchase::order(context, state, &command.replacements, command.labels()[1]);
        self.waits_from = context.now;
        for claim in validate::remaining(&state.cluster, command).filter(|claim| claim.group().is_some()) {
            self.waits_from = context.after(context.settings.groups.node_delete_delay_after_taint);
            if let Some(node) = state.cluster.nodes_of(claim).next() {
                context.normal(Subject::node(node), "ScaleDown", format!("Marked for removal: {reason}"));
            }
        }
        Continue(Ok(Phase::Waiting))
    }

    fn wait(&mut self, context: &Context, state: &mut State) -> Transition {
        self.announce_replacements(context, &state.cluster);
        if context.now < self.waits_from {
            return Break(Next::Pause(context.until(self.waits_from)));
        }
        match validate::validate(context, state, &mut self.command) {
            Ok(()) => {
                self.blocked_since = None;
                state.holds.request(HoldOwner::Command(self.id), self.command.held.iter().cloned());
                if !self.command.held.is_empty() {
                    state.commands.steered.extend(self.command.removed.iter().cloned());
                }
                Continue(Ok(Phase::Holding))
            }
            Err(error) if self.may_wait_for(context, &error) => Break(Next::Pause(POLL)),
            Err(error) => Continue(Err(error)),
        }
    }

    fn announce_replacements(&mut self, context: &Context, cluster: &ClusterState) {
        self.unannounced.retain(|name| {
            let claim = cluster.claims().get(name).filter(|claim| claim.group().is_none());
            let Some(claim) = claim.filter(|claim| claim.object.metadata.uid.is_some()) else { return claim.is_some() };
            let launching = format!("Launching for a move: {}", self.command.reason);
            context.normal(Subject::claim(claim), "DisruptionLaunching", launching);
            context.normal(Subject::claim(claim), "DisruptionWaitingReadiness", "The move waits for it to be ready");
            false
        });
    }

    fn may_wait_for(&mut self, context: &Context, error: &ValidationError) -> bool {
        match error {
            ValidationError::Starting => {
                self.blocked_since = None;
                context.since(self.waits_from) < context.settings.replacement_timeout
            }
            ValidationError::Blocked(_) => {
                // The wave before uses the budget for as long as its replicas take to start.
                let for_wave = if self.wave.is_empty() { Duration::ZERO } else { context.settings.replacement_timeout };
                context.since(*self.blocked_since.get_or_insert(context.now)) < PATIENCE + for_wave
            }
            _ => false,
        }
    }

    fn hold(&mut self, context: &Context, state: &mut State) -> Transition {
        let command = &self.command;
        let stored = state.commands.stored(self.id, command.reason, StoredPhase::Draining);
        let failures = self.writes.run(context, state, |state| {
            let mut writes = marks_on_nodes(context, &state.cluster, command, &stored);
            for node in command.held.iter().filter_map(|host| state.cluster.parts_of(host).1) {
                writes.extend(
                    hold::close(context, &mut state.holds, node, HoldKind::Taint)
                        .map(|write| (node.name.clone(), write)),
                );
            }
            writes
        })?;
        Continue(match failures.into_values().next() {
            Some(error) => Err(ValidationError::Failed(format!("cannot hold a node: {error}"))),
            None => Ok(Phase::Confirming),
        })
    }

    fn confirm(&mut self, context: &Context, state: &mut State) -> Transition {
        // The scheduler may have chosen a node just before it was closed.
        let left = scheduler::LAG.saturating_sub(context.since(self.entered));
        if !left.is_zero() {
            return Break(Next::Pause(left));
        }
        let held = self.command.held.len();
        match validate::validate(context, state, &mut self.command) {
            // A pod has a new destination, which is yet to be held.
            Ok(()) if self.command.held.len() > held => Continue(Ok(Phase::Waiting)),
            Ok(()) => {
                self.wave = validate::next_wave(context, state, &self.command);
                state.commands.committed.extend(self.wave.iter().cloned());
                Continue(Ok(Phase::Deleting))
            }
            Err(error) if self.may_wait_for(context, &error) => {
                self.release_holds(context, state, &self.command.held_from_the_start());
                self.phase = Phase::Waiting;
                Break(Next::Pause(POLL))
            }
            Err(error) => Continue(Err(error)),
        }
    }

    fn delete(&mut self, context: &Context, state: &mut State) -> Transition {
        let (command, wave) = (&self.command, &self.wave);
        let failures = self.writes.run(context, state, |state| {
            // A group's drain that has been given up is no longer chosen.
            let claims = validate::remaining(&state.cluster, command).filter(|claim| claim.is_chosen);
            let claims = claims.filter(|claim| wave.contains(&claim.name)).cloned().collect_vec();
            let delete = |claim: ClaimRecord| {
                Some((claim.name.clone(), claim::disrupt(context, &mut state.cluster, &claim, command.labels()[1])?))
            };
            claims.into_iter().filter_map(delete).collect()
        })?;
        let message = format!("Disrupting: {}", command.reason);
        for claim in wave.iter().filter(|claim| !failures.contains_key(*claim)) {
            context.on_machine(&state.cluster, &Host::Claim(claim.clone()), "DisruptionTerminating", &message);
        }
        (self.failure, self.progress) = (refusal(failures, "delete"), (0, context.now));
        Continue(Ok(Phase::Steering))
    }

    fn steer(&mut self, context: &Context, state: &mut State) -> Transition {
        let left = self.command.held.iter().map(|host| steps_left(&state.cluster, host)).sum();
        if left != self.progress.0 {
            self.progress = (left, context.now);
        }
        let longest = LONGEST_STEERING + STEERING_FOR_EACH_POD * self.command.pods.len() as u32;
        if left > 0 && context.since(self.entered) < longest && context.since(self.progress.1) < STALL {
            return Break(Next::Pause(POLL / 2));
        }
        if left > 0 {
            tracing::info!(
                nodeclaims = self.command.removed.join(", "),
                "a drain is slow, so its pods are left to the scheduler"
            );
        }
        let is_left = |claim: &ClaimRecord| claim.is_chosen && !self.wave.contains(&claim.name);
        if self.failure.is_none() && validate::remaining(&state.cluster, &self.command).any(is_left) {
            self.release_holds(context, state, &self.command.held_from_the_start());
            self.command.removed.retain(|claim| !self.wave.contains(claim));
            self.waits_from = context.now;
            return Continue(Ok(Phase::Waiting));
        }
        self.release_holds(context, state, &[]);
        self.failure.take().map_or(Break(Next::Done), |error| Continue(Err(error)))
    }

    fn delete_replacements(&mut self, context: &Context, state: &mut State) -> Transition {
        // A claim can be deleted only once it has been created.
        if self.to_delete.iter().any(|claim| state.to_create.contains_key(claim)) {
            return Break(Next::Pause(POLL));
        }
        let failures = self
            .writes
            .run(context, state, |state| roll_back::delete_unused(context, &mut state.cluster, &self.to_delete))?;
        for (claim, error) in failures {
            tracing::warn!(nodeclaim = %claim, %error, "cannot delete the replacement of a move that was rolled back");
        }
        Break(Next::Done)
    }
}

/// The taint and the stored command, by claim, for the nodes that lack either.
fn marks_on_nodes(
    context: &Context,
    cluster: &ClusterState,
    command: &Command,
    stored: &StoredCommand,
) -> Vec<(Name, Write)> {
    let mark = |claim: &ClaimRecord| {
        let write =
            node::taint_for_removal(context, cluster.nodes_of(claim).next()?, claim.group().is_some(), Some(stored))?;
        Some((claim.name.clone(), write))
    };
    validate::remaining(cluster, command).filter_map(mark).collect()
}

/// The steps that pods have yet to take to reach a held machine: eviction, coming back, and binding.
fn steps_left(cluster: &ClusterState, host: &Host) -> usize {
    let pods = cluster.nominees(host).filter(|(_, pod)| cluster.can_steer(pod) && pod.is_evicted());
    // No node is held for as long as a replica may take to become Ready.
    let pods = pods.filter(|(_, pod)| !cluster.is_last_serving(pod));
    let steps = pods.map(|(_, pod)| match &pod.node {
        Some(node) if cluster.parts_of(&cluster.host_of(node)).0.is_some_and(ClaimRecord::is_deleting) => 3,
        Some(_) => 0,
        None => 1,
    });
    steps.sum::<usize>() + 2 * cluster.successors_awaited_on(host)
}
