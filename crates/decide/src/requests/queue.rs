//! Decides the next request in line, or a batch of checks.

use std::collections::VecDeque;

use jiff::Timestamp;
use tonnage_api::requests::{Class, Stage};
use tonnage_state::{Need, Unbuildable};

use super::answer::{Outcome, Served};
use super::memory::{PurchaseProgress, RequestMemory};
use super::search::{Search, SearchPurpose};
use super::{answer, booking, purchase};
use crate::context::Context;
use crate::events::Subject;
use crate::planning::room::Room;
use crate::state::State;

/// Requests that fail at sight take no place in a batch. This many end a round all the same.
const MOST_ANSWERS: usize = 1000;
/// So many checks are decided without another review of every request.
const MOST_CARRIED: usize = 15;

#[derive(Default)]
pub struct Queue {
    waiting: VecDeque<Served>,
    started: Option<Timestamp>,
    /// How many have got as far as a search for room, and the class of the last request that was taken.
    searched: usize,
    last_class: Option<Class>,
    /// The highest priority of an atomic request that has to wait, which none of a lower one may pass.
    waiting_priority: Option<i32>,
}

impl Queue {
    pub fn new(waiting: Vec<Served>) -> Self {
        Self { waiting: waiting.into(), ..Self::default() }
    }

    /// Whether any request is left, and the checks that come next.
    pub fn into_rest(self) -> (bool, Vec<Served>) {
        let has_more = !self.waiting.is_empty();
        (
            has_more,
            self.waiting.into_iter().take_while(|served| served.class == Class::Check).take(MOST_CARRIED).collect(),
        )
    }

    /// `None` once this round has taken enough.
    pub fn next(&mut self, context: &Context, state: &State, memory: &RequestMemory) -> Option<Served> {
        let rules = &context.settings.requests;
        let started = *self.started.get_or_insert(context.now);
        let is_batch_open = rules.batches_checks
            && self.searched < rules.batch_size
            && context.since(started) < rules.batch_time
            && [self.last_class, Some(self.waiting.front()?.class)] == [Some(Class::Check); 2];
        if (self.searched > 0 && !is_batch_open) || (self.last_class.is_some() && memory.answers.len() >= MOST_ANSWERS)
        {
            return None;
        }
        loop {
            let served = self.waiting.pop_front()?;
            if served.class == Class::Check {
                return Some(served);
            }
            let (priority, is_retry) = (Some(state.cluster.request_priority(&served.request)), is_retry(&served));
            if priority >= self.waiting_priority
                && !memory.purchases.values().any(|other| other.holds_up(context, is_retry))
            {
                return Some(served);
            }
            self.waiting_priority = self.waiting_priority.max(priority);
        }
    }

    pub fn decide(
        &mut self,
        context: &Context,
        state: &mut State,
        memory: &mut RequestMemory,
        served: &Served,
    ) -> Option<Box<Search>> {
        let begun = booking::begin(context, state, memory, served)?;
        (self.searched, self.last_class) = (self.searched + usize::from(begun.is_ok()), Some(served.class));
        if is_retry(served) {
            memory.backoffs.double(served.request.uid());
        } else if let Some(hint) = served.request.misspelt_parameter() {
            context.warning(Subject::request(&served.request.metadata), "UnknownParameter", hint);
        }
        match (begun, served.class) {
            (Err(Unbuildable::Blocked(why)), _) => memory.answer(served, refusal(served, why)),
            (Err(error), _) => memory.answer(served, Outcome::Failed("FailedToCreatePods", error.to_string())),
            (Ok(()), Class::Check) => {
                let need = state.cluster.need_of(&served.key);
                return Some(Search::start(context, state, served, need, SearchPurpose::Check, false));
            }
            (Ok(()), Class::Atomic) => {
                memory.purchases.insert(served.key.clone(), PurchaseProgress::new(context, is_retry(served)));
                return purchase::advance(context, state, memory, served);
            }
        }
        None
    }
}

fn is_retry(served: &Served) -> bool {
    matches!(served.request.stage(), Stage::Refused(_))
}

fn refusal(served: &Served, why: String) -> Outcome {
    if served.class == Class::Check && served.request.is_tried_once() {
        Outcome::Failed(answer::NOT_FOUND, why)
    } else {
        Outcome::Refused(why)
    }
}

pub fn finish_check(
    context: &Context,
    state: &mut State,
    memory: &mut RequestMemory,
    served: &Served,
    need: &Need,
    room: Option<Room>,
) {
    let outcome = match room.map(|room| (room.shortfall(), room)) {
        None => Outcome::SolverFailed,
        Some((Some(why), _)) => refusal(served, why),
        Some((None, room)) => {
            booking::book(context, state, &served.key, need, &room);
            // If a node has been chosen for removal meanwhile, the next round decides again.
            return booking::provision_if_whole(state, memory, served);
        }
    };
    booking::end(context, state, memory, &served.key);
    memory.answer(served, outcome);
}
