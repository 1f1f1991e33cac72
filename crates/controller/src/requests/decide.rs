//! Decides the next requests in line, and finds room again for a booking that has lost some.

use std::time::{Duration, Instant};

use tonnage_api::requests::{Class, Stage};
use tonnage_state::Unbuildable;

use super::purchase::Purchase;
use super::status::{NOT_FOUND, Outcome};
use super::{Case, Desk, seating};
use crate::events::Subject;
use crate::provision::Room;

/// Requests that fail at sight take no place in a batch. This many end a round all the same.
const MOST_ANSWERS: usize = 1000;
/// So many checks are decided without another look at every request.
const MOST_CARRIED: usize = 15;
/// Between two repairs of one booking: after one that cost nothing, and after any other.
const REPAIR_PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(10)];

impl Desk {
    /// Takes one request, or a batch of checks. Returns whether more could have been taken.
    pub(super) async fn decide_next(&mut self, queue: Vec<Case>) -> bool {
        let (context, started, mut checked) = (self.context.clone(), Instant::now(), 0);
        let rules = &context.settings.requests;
        let mut queue = queue.into_iter().peekable();
        let mut waiting_priority = i32::MIN;
        while let Some(case) = queue.next() {
            let is_retry = matches!(case.request.stage(), Stage::Refused(_));
            if case.class == Class::Atomic {
                let priority = context.state.lock().inventory.request_priority(&case.request);
                if priority < waiting_priority || self.purchases.values().any(|other| other.holds_up(is_retry)) {
                    waiting_priority = waiting_priority.max(priority);
                    continue;
                }
            }
            let Some(begun) = self.begin_booking(&mut context.state.lock(), &case) else { continue };
            if is_retry {
                self.backoffs.double(case.request.uid());
            } else if let Some(hint) = case.request.misspelt_parameter() {
                context.events.warning(Subject::request(&case.request.metadata), "UnknownParameter", hint);
            }
            match (&begun, case.class) {
                (Err(Unbuildable::Blocked(why)), _) => self.answer(&case, refusal(&case, why.clone())),
                (Err(error), _) => self.answer(&case, Outcome::Failed("FailedToCreatePods", error.to_string())),
                (Ok(()), Class::Check) => self.check(&case).await,
                (Ok(()), Class::Atomic) => {
                    self.purchases.insert(case.key.clone(), Purchase::new(is_retry));
                    self.tend(&case).await;
                }
            }
            checked += usize::from(begun.is_ok());
            let is_batch_open = rules.batches_checks
                && checked < rules.batch_size
                && started.elapsed() < rules.batch_time
                && [Some(&case), queue.peek()].iter().flatten().all(|case| case.class == Class::Check);
            if (checked > 0 && !is_batch_open) || self.answers.len() >= MOST_ANSWERS {
                break;
            }
        }
        let has_more = queue.peek().is_some();
        self.next_checks = queue.take_while(|case| case.class == Class::Check).take(MOST_CARRIED).collect();
        has_more
    }

    async fn check(&mut self, case: &Case) {
        let context = self.context.clone();
        let need = context.state.lock().inventory.need_of(&case.key);
        let room = Room::find(&context, need.demands.clone(), false).await;
        let state = &mut *context.state.lock();
        let outcome = match room.map(|room| (room.shortfall(), room)) {
            None => Outcome::Unplanned,
            Some((Some(why), _)) => refusal(case, why),
            Some((None, room)) => {
                seating::book(&context, state, &case.key, &need, &room);
                // If a node has been chosen for removal meanwhile, the next round decides again.
                return self.provide_if_whole(state, case);
            }
        };
        self.end_booking(state, &case.key);
        self.answer(case, outcome);
    }

    /// Nodes are bought only once a consumer waits, and only for as much as the request was given.
    pub(super) async fn repair(&mut self, case: &Case) {
        let context = self.context.clone();
        let need = context.state.lock().inventory.need_of(&case.key);
        let has_consumers = need.has_consumers();
        let may_buy = case.class == Class::Atomic && has_consumers && !need.is_oversized;
        let (mut is_free, room) = (false, Room::find(&context, need.demands.clone(), may_buy).await);
        if let Some(room) = room {
            let claims =
                seating::book(&context, &mut context.state.lock(), &case.key, &need, &room).unwrap_or_default();
            let (subject, shortfall) = (Subject::request(&case.request.metadata), room.shortfall());
            is_free = claims.is_empty() && shortfall.is_none();
            if let Some(why) = shortfall {
                context.events.warning(subject, "BookedCapacityLost", why);
            } else if !claims.is_empty() {
                let message =
                    format!("Launching {} to replace booked room that was lost", super::status::nodes(claims.len()));
                context.events.normal(subject, "BookedCapacityReplaced", message);
            }
            if !room.plan.placements.is_empty() {
                self.has_new_seats = true;
                self.answer(case, Outcome::Record);
            }
            super::tell_the_stranded(&context, &context.state.lock(), &case.key);
            seating::create(&context, claims).await;
        }
        self.note(case).next_repair = Some((Instant::now() + REPAIR_PAUSES[usize::from(!is_free)], has_consumers));
    }
}

fn refusal(case: &Case, why: String) -> Outcome {
    match case.class == Class::Check && case.request.is_tried_once() {
        true => Outcome::Failed(NOT_FOUND, why),
        false => Outcome::Refused(why),
    }
}
