//! ProvisioningRequests: room for all of a job's pods, or for none.
//!
//! Each round reviews every request, advances the purchases and bookings that are under way, decides the next in line,
//! and writes the answers. Rounds take turns with the plans for ordinary pods.

mod answer;
mod backoff;
mod booking;
mod holds;
mod memory;
mod purchase;
mod queue;
mod release;
mod repair;
mod review;
mod search;

use std::ops::ControlFlow;
use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use strum::{IntoStaticStr, VariantNames};
use tonnage_state::Key;

use self::answer::{Answer, Outcome, Served};
use self::holds::HoldChanges;
use self::memory::RequestMemory;
use self::queue::Queue;
use self::release::Release;
use self::review::Agenda;
use self::search::{Search, SearchPurpose};
use crate::api::ApiError;
use crate::context::Context;
use crate::context::schedule::{Next, Task};
use crate::events::Subject;
use crate::metric;
use crate::state::State;
use crate::writes::write::Writes;

const TICK: Duration = Duration::from_secs(1);
/// While nodes are on their way.
const BUSY_TICK: Duration = Duration::from_millis(200);
const WRITES_AT_ONCE: usize = 64;
/// How long a request is left alone after a write that met a newer version, and after one that failed otherwise.
const PAUSE_AFTER_CONFLICT: Duration = Duration::from_millis(200);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(5);
/// And after its deletion, since a finalizer may keep it.
const PAUSE_AFTER_DELETION: Duration = Duration::from_mins(5);

/// Holds and releases come before the answers, since consumers come as soon as an answer is written, and a refusal ends
/// the record of what was bought.
#[derive(Default, IntoStaticStr, VariantNames)]
pub enum Phase {
    #[default]
    Idle,
    AwaitingTurn,
    Planning(Box<Agenda>, Option<Box<Search>>),
    Holding(HoldChanges),
    Releasing(Release),
    Answering(Writes<Answer>),
}

pub struct Requests {
    phase: Phase,
    memory: RequestMemory,
    /// When the present phase of the round began.
    started: Timestamp,
    /// Whether the next round has work at once.
    has_more: bool,
    /// The checks that were next in line at the last review, which takes longer than deciding one.
    next_checks: Vec<Served>,
}

impl Requests {
    /// Restores the bookings on record, before any other state machine can take their room or lift their holds.
    pub fn resume(context: &Context, state: &mut State) -> Self {
        let mut memory = RequestMemory::new(&context.settings.requests);
        release::note_orphans(context, state, &mut memory);
        review::review(context, state, &mut memory);
        memory.answers.clear();
        holds::resume(context, state);
        state.are_bookings_restored = false;
        Self { phase: Phase::Idle, memory, started: context.now, has_more: false, next_checks: Vec::new() }
    }

    pub fn phase(&self) -> &'static str {
        (&self.phase).into()
    }

    pub fn run(&mut self, context: &Context, state: &mut State) -> Next {
        loop {
            match self.advance(context, state) {
                Break(next) => return next,
                Continue(phase) => self.phase = phase,
            }
            if let Phase::Idle = self.phase {
                let is_unused = state.cluster.requests().is_empty() && self.memory.provisional.is_empty();
                return match (self.has_more, self.memory.purchases.is_empty()) {
                    (true, _) => Next::NOW,
                    (false, false) => Next::After(BUSY_TICK),
                    (false, true) if is_unused && state.are_bookings_restored => Next::After(Duration::from_mins(1)),
                    (false, true) => Next::After(TICK),
                };
            }
        }
    }

    /// `?` waits. Otherwise the phase is over, and the next one is given.
    fn advance(&mut self, context: &Context, state: &mut State) -> ControlFlow<Next, Phase> {
        let memory = &mut self.memory;
        Continue(match &mut self.phase {
            Phase::Idle => Phase::AwaitingTurn,
            Phase::AwaitingTurn if !state.planning.take_turn(context) => return Break(Next::Reply),
            Phase::AwaitingTurn => {
                self.started = context.now;
                let mut checks = std::mem::take(&mut self.next_checks);
                checks.retain(|check| {
                    state.cluster.requests().get(&check.key).is_some_and(|now| Arc::ptr_eq(now, &check.request))
                });
                let agenda = match checks.is_empty() {
                    true => review::review(context, state, memory),
                    false => Agenda { queue: Queue::new(checks), ..Agenda::default() },
                };
                Phase::Planning(Box::new(agenda), None)
            }
            Phase::Planning(agenda, search) => {
                plan(context, state, memory, agenda, search)?;
                (self.has_more, self.next_checks) = std::mem::take(&mut agenda.queue).into_rest();
                state.are_bookings_restored = state.knows_all_machines(context);
                state.planning.leave(context, &Task::Requests);
                if !memory.answers.is_empty() {
                    context.measure_work(&metric::REQUEST_ROUND, &["decide"], self.started);
                    context.note_change();
                }
                Phase::Holding(HoldChanges::new(context, state, memory))
            }
            Phase::Holding(changes) => {
                changes.run(context, state)?;
                Phase::Releasing(Release::new(std::mem::take(&mut memory.surplus)))
            }
            Phase::Releasing(release) => {
                release.run(context, state)?;
                self.started = context.now;
                let mut writes = Writes::limited(WRITES_AT_ONCE);
                for answer in std::mem::take(&mut memory.answers) {
                    let write = answer.write(context, state);
                    writes.add(context, answer, write);
                }
                if writes.is_idle() { Phase::Idle } else { Phase::Answering(writes) }
            }
            Phase::Answering(writes) => {
                for (answer, result) in writes.take_answered(context, state) {
                    after_write(context, state, memory, answer, result.err());
                }
                if !writes.is_idle() {
                    return Break(Next::Reply);
                }
                context.measure_since(&metric::REQUEST_ROUND, &["write"], self.started);
                Phase::Idle
            }
        })
    }
}

/// Goes through the agenda, one search for room at a time.
fn plan(
    context: &Context,
    state: &mut State,
    memory: &mut RequestMemory,
    agenda: &mut Agenda,
    under_way: &mut Option<Box<Search>>,
) -> ControlFlow<Next> {
    loop {
        if let Some(search) = under_way {
            let Some(room) = search.room.poll(context, state) else { return Break(Next::Reply) };
            let Search { served, need, purpose, .. } = &**search;
            match *purpose {
                SearchPurpose::Purchase { is_first } => {
                    purchase::finish(context, state, memory, served, need, room.ok(), is_first)
                }
                SearchPurpose::Repair => repair::finish(context, state, memory, served, need, room.ok()),
                SearchPurpose::Check => queue::finish_check(context, state, memory, served, need, room.ok()),
            }
        }
        *under_way = if let Some(served) = agenda.purchases.pop_front() {
            purchase::advance(context, state, memory, &served)
        } else if let Some(served) = agenda.repairs.pop_front() {
            Some(repair::start(context, state, &served))
        } else if let Some(served) = agenda.queue.next(context, state, memory) {
            agenda.queue.decide(context, state, memory, &served)
        } else {
            return Continue(());
        };
    }
}

fn after_write(
    context: &Context,
    state: &mut State,
    memory: &mut RequestMemory,
    answer: Answer,
    error: Option<ApiError>,
) {
    let claims = if let Outcome::Provisioning(_, claims) = &answer.outcome { &claims[..] } else { &[] };
    let pause = match error {
        None => {
            answer.report(context);
            crate::planning::purchase::order(context, state, claims, booking::REASON);
            matches!(answer.outcome, Outcome::Obsolete).then_some(PAUSE_AFTER_DELETION)
        }
        Some(error) => {
            crate::planning::purchase::unreserve(state, claims);
            if !error.is_outdated() {
                tracing::warn!(provisioningrequest = %answer.served.key, %error, "cannot write a request's status");
            }
            Some(if error.code() == Some(409) { PAUSE_AFTER_CONFLICT } else { PAUSE_AFTER_ERROR })
        }
    };
    if let Some(pause) = pause {
        memory.note(&answer.served).paused_until = Some(context.after(pause));
    }
}

/// For a consumer that the scheduler has just failed.
pub fn consumer_waits(context: &Context, state: &State, key: &Key) {
    let Some((pod, request)) = state.cluster.pod(key).and_then(|pod| Some((pod, pod.request()?))) else { return };
    let cause = match state.cluster.bookings().get(&request) {
        Some(booking) if booking.is_open => {
            context.wake(Task::Requests);
            return context.wake(Task::Placement);
        }
        _ if state.cluster.requests().contains_key(&request) => "has no room booked",
        _ => "does not exist",
    };
    let message =
        format!("It gets no node of its own, since it consumes ProvisioningRequest {}, which {cause}", request.name);
    context.normal(Subject::pod(key, &pod.uid), "", message);
}
