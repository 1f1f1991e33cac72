//! Goes through every request, keeps the bookings in step with their status, and lists what is due.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use itertools::Itertools;
use jiff::Timestamp;
use rustc_hash::FxHashSet;
use tonnage_api::requests::{Class, FAILED, Foreign, Stage};
use tonnage_state::{Key, Unbuildable};

use super::purchase::Purchase;
use super::status::Outcome;
use super::{Case, Desk};
use crate::state::State;

/// For this long a request is tried, and for as long again it is kept once it has ended.
const LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);
const TEMPLATE_COMES_WITHIN: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Agenda {
    pub purchases: Vec<Case>,
    /// Provisioned, and short of room.
    pub repairs: Vec<Case>,
    /// By priority, then age.
    pub queue: Vec<Case>,
}

fn has_passed(since: Timestamp, span: Duration) -> bool {
    since.checked_add(span).is_ok_and(|end| end <= Timestamp::now())
}

impl Desk {
    pub(super) fn review(&mut self, state: &mut State) -> Agenda {
        let (mut agenda, cases) = (Agenda::default(), self.cases(state));
        self.forget_the_gone(state);
        for case in &cases {
            self.align(state, case);
        }
        state.inventory.check_seats();
        let knows_all = super::knows_all_machines(&self.context, state);
        for case in cases {
            let paused_until = self.notes.get(case.request.uid()).and_then(|note| note.paused_until);
            if knows_all && paused_until.is_none_or(|until| until <= Instant::now()) {
                self.schedule(state, case, &mut agenda);
            }
        }
        self.choose_surplus(state);
        for cases in [&mut agenda.purchases, &mut agenda.repairs, &mut agenda.queue] {
            cases.sort_by_cached_key(|case| {
                // Creation times are in whole seconds, and versions order the requests of one second.
                let version = case.request.metadata.resource_version.as_ref().and_then(|own| own.parse::<u64>().ok());
                (Reverse(state.inventory.request_priority(&case.request)), case.request.created(), version)
            });
        }
        agenda
    }

    fn cases(&mut self, state: &State) -> Vec<Case> {
        let mut cases = Vec::new();
        for (key, request) in state.inventory.requests() {
            match request.class(&self.context.settings.requests.instance) {
                Ok(class) => cases.push(Case { key: key.clone(), request: request.clone(), class }),
                Err(Foreign::Instance) => {}
                Err(Foreign::Class) => {
                    if !std::mem::replace(&mut self.notes.entry(request.uid().into()).or_default().is_warned_of, true) {
                        let class = &request.spec.provisioning_class_name;
                        tracing::warn!(provisioningrequest = %key, class, "leaving alone a request of an unknown class");
                    }
                }
            }
        }
        cases
    }

    fn forget_the_gone(&mut self, state: &mut State) {
        let inventory = &state.inventory;
        let is_there = |key: &Key, uid: &str| inventory.requests().get(key).is_some_and(|own| own.uid() == uid);
        let gone = inventory.bookings().iter().filter(|(key, booking)| !is_there(key, &booking.uid));
        let gone = gone.map(|(key, _)| key.clone()).collect_vec();
        let uids: FxHashSet<_> = inventory.requests().values().map(|request| request.uid()).collect();
        for (uid, _) in self.notes.extract_if(|uid, _| !uids.contains(uid.as_str())) {
            self.backoffs.forget(&uid);
        }
        gone.iter().for_each(|key| self.end_booking(state, key));
    }

    pub(super) fn end_booking(&mut self, state: &mut State, key: &Key) {
        self.purchases.remove(key);
        if state.inventory.bookings().get(key).is_some_and(|booking| booking.seats() > 0) {
            self.context.batch.trigger();
        }
        state.inventory.end_booking(key);
    }

    /// `None` while a missing template may still come.
    pub(super) fn begin_booking(&mut self, state: &mut State, case: &Case) -> Option<Result<(), Unbuildable>> {
        let result = state.inventory.begin_booking(&case.request, self.context.settings.plans_resource_claims);
        let missed = &mut self.note(case).template_missed;
        if !matches!(result, Err(Unbuildable::Missing(_))) {
            *missed = None;
        } else if missed.get_or_insert_with(Instant::now).elapsed() < TEMPLATE_COMES_WITHIN {
            return None;
        }
        self.has_new_seats |= result.is_ok();
        Some(result)
    }

    /// Gives the request the booking that its status says it has, or takes away one that it does not.
    fn align(&mut self, state: &mut State, case: &Case) {
        let (key, has_booking) = (&case.key, state.inventory.bookings().contains_key(&case.key));
        match case.request.stage() {
            Stage::Booked(since) => {
                self.backoffs.forget(case.request.uid());
                self.purchases.remove(key);
                let is_due = !has_booking && !has_passed(since, self.context.settings.requests.booking_time);
                if let Some(Err(error @ (Unbuildable::Missing(_) | Unbuildable::Invalid(_)))) =
                    is_due.then(|| self.begin_booking(state, case)).flatten()
                    && !tonnage_state::is_spent(&case.request)
                {
                    self.answer(case, Outcome::Failed("FailedToBookCapacity", error.to_string()));
                }
                state.inventory.open_booking(key, true);
                if is_due {
                    state.inventory.rule_out_preemption(key);
                }
            }
            Stage::New | Stage::Refused(_) | Stage::Provisioning if self.purchases.contains_key(key) => {
                state.inventory.open_booking(key, false);
            }
            Stage::Provisioning if case.class == Class::Atomic => {
                // Until every machine is known, it keeps those that it can name.
                let knows_all = super::knows_all_machines(&self.context, state);
                let begun = (knows_all || !has_booking).then(|| self.begin_booking(state, case)).flatten();
                if knows_all && begun == Some(Ok(())) {
                    self.purchases.insert(key.clone(), Purchase::new(false));
                    self.note_provisional(state, key);
                }
            }
            Stage::Ended(_) => {
                self.backoffs.forget(case.request.uid());
                self.end_booking(state, key);
            }
            _ => self.end_booking(state, key),
        }
    }

    fn schedule(&mut self, state: &mut State, case: Case, agenda: &mut Agenda) {
        match case.request.stage() {
            Stage::Ended(since) if has_passed(since, LIFETIME) => self.answer(&case, Outcome::Obsolete),
            Stage::Ended(_) if case.request.is_true(FAILED) => {}
            Stage::Ended(_) => self.look_for_a_hang(state, &case),
            Stage::Booked(since) => self.follow_booking(state, case, since, agenda),
            _ if let Some(failure) = overdue(&case) => {
                self.end_booking(state, &case.key);
                self.answer(&case, failure);
            }
            _ if self.purchases.contains_key(&case.key) => agenda.purchases.push(case),
            Stage::Refused(since) if !has_passed(since, self.backoffs.wait(case.request.uid())) => {}
            Stage::Undecided => {}
            Stage::New | Stage::Refused(_) | Stage::Provisioning => agenda.queue.push(case),
        }
    }

    /// After its booking a consumer gets no node, so only a failure lets a job that lacks one start over.
    fn look_for_a_hang(&mut self, state: &State, case: &Case) {
        let stranded = state.inventory.stranded_consumers(&case.key).count();
        let placed = state.inventory.consumers_of(&case.key).filter(|(_, pod)| pod.node.is_some()).count();
        let is_short = stranded > 0 && (placed as i64) < case.request.spec.pod_sets.iter().map(|set| set.count).sum();
        let (patience, since) = (self.context.settings.requests.booking_time, &mut self.note(case).stranded_since);
        *since = is_short.then(|| since.unwrap_or_else(Instant::now));
        if since.is_some_and(|since| since.elapsed() >= patience) {
            let why = format!(
                "Its booking has expired, and {stranded} of its consumers have had no room for {} s.",
                patience.as_secs()
            );
            self.answer(case, Outcome::Failed("FailedToBookCapacity", why));
        }
    }

    fn follow_booking(&mut self, state: &State, case: Case, since: Timestamp, agenda: &mut Agenda) {
        let need = state.inventory.need_of(&case.key);
        let is_spent = state.inventory.bookings().get(&case.key).is_some_and(|booking| booking.is_spent());
        if has_passed(since, self.context.settings.requests.booking_time) {
            let stranded = need.pods.iter().map(Vec::len).sum();
            self.answer(&case, Outcome::BookingExpired { stranded, are_oversized: need.is_oversized });
        } else if is_spent && !tonnage_state::is_spent(&case.request) {
            self.answer(&case, Outcome::Record);
        } else if need.demands.is_empty() {
            super::tell_the_stranded(&self.context, state, &case.key);
        } else {
            let is_due =
                |(at, had_consumers): (Instant, bool)| at <= Instant::now() || (need.has_consumers() && !had_consumers);
            if self.note(&case).next_repair.is_none_or(is_due) {
                agenda.repairs.push(case);
            }
        }
    }
}

/// The failure of a request that is not provisioned, if it has run out of time.
fn overdue(case: &Case) -> Option<Outcome> {
    let valid_for = match case.request.valid_for() {
        _ if case.class == Class::Check => None,
        Ok(span) => span.filter(|span| *span < LIFETIME),
        Err(error) => return Some(Outcome::Failed("InvalidParameter", error.to_string())),
    };
    has_passed(case.request.created(), valid_for.unwrap_or(LIFETIME)).then(|| {
        let limit = valid_for.map_or("7 days".into(), |span| format!("its ValidUntilSeconds of {}", span.as_secs()));
        let last = case.request.condition(tonnage_api::requests::PROVISIONED).map_or("", |last| &last.message);
        Outcome::Failed("Expired", format!("It was not provisioned within {limit}. {last}").trim_end().into())
    })
}
