//! Goes through every request, keeps the bookings in step with their status, and lists what is due.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;
use rustc_hash::FxHashSet;
use tonnage_api::requests::{Class, FAILED, Foreign, PROVISIONED, Stage};
use tonnage_state::{ClusterState, Unbuildable};

use super::answer::{Outcome, Served};
use super::memory::{PurchaseProgress, RequestMemory};
use super::queue::Queue;
use super::{booking, release};
use crate::context::Context;
use crate::state::State;

/// For this long a request is tried, and for as long again it is kept once it has ended.
const LIFETIME: Duration = Duration::from_hours(7 * 24);

/// Each by priority, then age.
#[derive(Default)]
pub struct Agenda {
    pub purchases: VecDeque<Served>,
    /// Provisioned, and short of room.
    pub repairs: VecDeque<Served>,
    pub queue: Queue,
}

enum Due {
    Purchase,
    Repair,
    Decision,
}

pub fn review(context: &Context, state: &mut State, memory: &mut RequestMemory) -> Agenda {
    let all = served_requests(context, &state.cluster, memory);
    forget_deleted(context, state, memory);
    for served in &all {
        align_booking(context, state, memory, served);
    }
    state.cluster.check_nominations();

    let (mut due, knows_all) = (Vec::new(), state.knows_all_machines(context));
    for served in all.into_iter().filter(|_| knows_all) {
        let paused_until = memory.notes.get(served.request.uid()).and_then(|note| note.paused_until);
        if paused_until.is_none_or(|until| until <= context.now)
            && let Some(work) = work_for(context, state, memory, &served)
        {
            due.push((served, work));
        }
    }
    release::choose_surplus(context, state, memory);
    due.sort_by_cached_key(|(Served { request, .. }, _)| {
        // Creation times are in whole seconds, and versions order the requests of one second.
        let version = request.metadata.resource_version.as_ref().and_then(|version| version.parse::<u64>().ok());
        (Reverse(state.cluster.request_priority(request)), request.created(), version)
    });
    let (mut agenda, mut waiting) = (Agenda::default(), Vec::new());
    for (served, work) in due {
        match work {
            Due::Purchase => agenda.purchases.push_back(served),
            Due::Repair => agenda.repairs.push_back(served),
            Due::Decision => waiting.push(served),
        }
    }
    Agenda { queue: Queue::new(waiting), ..agenda }
}

fn served_requests(context: &Context, cluster: &ClusterState, memory: &mut RequestMemory) -> Vec<Served> {
    let mut all = Vec::new();
    for (key, request) in cluster.requests() {
        match request.class(&context.settings.requests.instance) {
            Ok(class) => all.push(Served { key: key.clone(), request: request.clone(), class }),
            Err(Foreign::Instance) => {}
            Err(Foreign::Class) => {
                if !std::mem::replace(&mut memory.notes.entry(request.uid().into()).or_default().is_warned_of, true) {
                    let class = &request.spec.provisioning_class_name;
                    tracing::warn!(provisioningrequest = %key, class, "leaving alone a request of an unknown class");
                }
            }
        }
    }
    all
}

fn forget_deleted(context: &Context, state: &mut State, memory: &mut RequestMemory) {
    let requests = state.cluster.requests();
    let uids: FxHashSet<_> = requests.values().map(|request| request.uid()).collect();
    for (uid, _) in memory.notes.extract_if(.., |uid, _| !uids.contains(uid.as_str())) {
        memory.backoffs.forget(&uid);
    }
    let bookings = state.cluster.bookings().iter();
    let deleted =
        bookings.filter(|(key, booking)| requests.get(*key).is_none_or(|request| request.uid() != booking.uid));
    for key in deleted.map(|(key, _)| key.clone()).collect_vec() {
        booking::end(context, state, memory, &key);
    }
}

/// Gives the request the booking that its status says it has, or takes away one that it does not.
fn align_booking(context: &Context, state: &mut State, memory: &mut RequestMemory, served: &Served) {
    let (key, has_booking) = (&served.key, state.cluster.bookings().contains_key(&served.key));
    match served.request.stage() {
        Stage::Booked(since) => {
            memory.backoffs.forget(served.request.uid());
            memory.purchases.remove(key);
            let is_missing = !has_booking && context.since(since) < context.settings.requests.booking_time;
            if is_missing
                && let Some(Err(error @ (Unbuildable::Missing(_) | Unbuildable::Invalid(_)))) =
                    booking::begin(context, state, memory, served)
                && !tonnage_state::is_spent(&served.request)
            {
                memory.answer(served, Outcome::Failed("FailedToBookCapacity", error.to_string()));
            }
            state.cluster.open_booking(key, true);
            if is_missing {
                state.cluster.rule_out_preemption(key);
            }
        }
        Stage::New | Stage::Refused(_) | Stage::Provisioning if memory.purchases.contains_key(key) => {
            state.cluster.open_booking(key, false)
        }
        Stage::Provisioning if served.class == Class::Atomic => {
            // Until every machine is known, it keeps those that it can name.
            let knows_all = state.knows_all_machines(context);
            let has_begun =
                (knows_all || !has_booking) && booking::begin(context, state, memory, served) == Some(Ok(()));
            if has_begun && knows_all {
                memory.purchases.insert(key.clone(), PurchaseProgress::new(context, false));
                memory.note_provisional(&state.cluster, key);
            }
        }
        Stage::Ended(_) => {
            memory.backoffs.forget(served.request.uid());
            booking::end(context, state, memory, key);
        }
        _ => booking::end(context, state, memory, key),
    }
}

/// Answers at once what needs no search for room.
fn work_for(context: &Context, state: &mut State, memory: &mut RequestMemory, served: &Served) -> Option<Due> {
    match served.request.stage() {
        Stage::Ended(since) if context.since(since) >= LIFETIME => memory.answer(served, Outcome::Obsolete),
        Stage::Ended(_) if served.request.is_true(FAILED) => {}
        Stage::Ended(_) => fail_if_stuck(context, &state.cluster, memory, served),
        Stage::Booked(since) => return follow_booking(context, &state.cluster, memory, served, since),
        _ if let Some(failure) = overdue(context, served) => {
            booking::end(context, state, memory, &served.key);
            memory.answer(served, failure);
        }
        _ if memory.purchases.contains_key(&served.key) => return Some(Due::Purchase),
        Stage::Refused(since) if context.since(since) < memory.backoffs.wait(served.request.uid()) => {}
        Stage::Undecided => {}
        Stage::New | Stage::Refused(_) | Stage::Provisioning => return Some(Due::Decision),
    }
    None
}

/// After its booking a consumer gets no node, so only a failure lets a job that lacks one start over.
fn fail_if_stuck(context: &Context, cluster: &ClusterState, memory: &mut RequestMemory, served: &Served) {
    let stranded = cluster.stranded_consumers(&served.key).count();
    let placed = cluster.consumers_of(&served.key).filter(|(_, pod)| pod.node.is_some()).count();
    let is_short = stranded > 0 && (placed as i64) < served.request.spec.pod_sets.iter().map(|set| set.count).sum();
    let (patience, since) = (context.settings.requests.booking_time, &mut memory.note(served).stranded_since);
    *since = is_short.then(|| since.unwrap_or(context.now));
    if since.is_some_and(|since| context.since(since) >= patience) {
        let why = format!(
            "Its booking has expired, and {stranded} of its consumers have had no room for {} s.",
            patience.as_secs()
        );
        memory.answer(served, Outcome::Failed("FailedToBookCapacity", why));
    }
}

fn follow_booking(
    context: &Context,
    cluster: &ClusterState,
    memory: &mut RequestMemory,
    served: &Served,
    since: Timestamp,
) -> Option<Due> {
    let need = cluster.need_of(&served.key);
    let is_spent = cluster.bookings().get(&served.key).is_some_and(|booking| booking.is_spent());
    if context.since(since) >= context.settings.requests.booking_time {
        let stranded = need.pods.iter().map(Vec::len).sum();
        memory.answer(served, Outcome::BookingExpired { stranded, are_oversized: need.is_oversized });
    } else if is_spent && !tonnage_state::is_spent(&served.request) {
        memory.answer(served, Outcome::BookingChanged);
    } else if need.demands.is_empty() {
        booking::tell_stranded_consumers(context, cluster, &served.key);
    } else {
        let is_due =
            |(at, had_consumers): (Timestamp, bool)| at <= context.now || (need.has_consumers() && !had_consumers);
        return memory.note(served).next_repair.is_none_or(is_due).then_some(Due::Repair);
    }
    None
}

/// The failure of a request that is not provisioned, if it has run out of time.
fn overdue(context: &Context, served: &Served) -> Option<Outcome> {
    let valid_for = match served.request.valid_for() {
        _ if served.class == Class::Check => None,
        Ok(span) => span.filter(|span| *span < LIFETIME),
        Err(error) => return Some(Outcome::Failed("InvalidParameter", error.to_string())),
    };
    if context.since(served.request.created()) < valid_for.unwrap_or(LIFETIME) {
        return None;
    }
    let limit = valid_for.map_or("7 days".into(), |span| format!("its ValidUntilSeconds of {}", span.as_secs()));
    let last = served.request.condition(PROVISIONED).map_or("", |last| &last.message);
    Some(Outcome::Failed("Expired", format!("It was not provisioned within {limit}. {last}").trim_end().into()))
}
