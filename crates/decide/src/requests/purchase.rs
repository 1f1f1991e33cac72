//! Takes an atomic request from its plan to ready nodes. A part that fails is replaced, or else all is given up.
//!
//! A purchase reserves all of its machines in one step and never waits for more, so two cannot each hold half of a
//! limit. A cloud's stock cannot be reserved, so purchases also take turns at launching.

use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;
use tonnage_api::requests::Stage;
use tonnage_model::Name;
use tonnage_state::{ClaimRecord, Host, Need};

use super::answer::{Outcome, Served};
use super::memory::RequestMemory;
use super::search::{Search, SearchPurpose};
use super::{answer, booking, release};
use crate::context::Context;
use crate::planning::room::Room;
use crate::state::State;

/// Longer than a machine may take to start, so that one which never does can be replaced once.
const LONGEST: Duration = Duration::from_hours(1);
const MOST_PLANS: u32 = 20;
/// Lets the failures of one launch become one plan.
const BETWEEN_PLANS: Duration = Duration::from_secs(1);
const BETWEEN_REPORTS: Duration = Duration::from_secs(5);

/// Returns the search for the room that it lacks, if one is due.
pub fn advance(
    context: &Context,
    state: &mut State,
    memory: &mut RequestMemory,
    served: &Served,
) -> Option<Box<Search>> {
    let (need, progress) = (state.cluster.need_of(&served.key), memory.purchases.get_mut(&served.key)?);
    if context.since(progress.began) > LONGEST {
        give_up(
            context,
            state,
            memory,
            served,
            Outcome::Refused("Its nodes were not all ready within an hour.".into()),
        );
    } else if need.demands.is_empty() {
        await_nodes(context, state, memory, served, Vec::new());
    } else if progress.last_plan.is_some_and(|last| context.since(last) < BETWEEN_PLANS) {
    } else if progress.plans == MOST_PLANS {
        let why = format!("Some of its machines failed under each of {MOST_PLANS} plans, so the others are released.");
        give_up(context, state, memory, served, Outcome::Refused(why));
    } else {
        let is_first =
            progress.last_plan.replace(context.now).is_none() && served.request.stage() != Stage::Provisioning;
        return Some(Search::start(context, state, served, need, SearchPurpose::Purchase { is_first }, true));
    }
    None
}

pub fn finish(
    context: &Context,
    state: &mut State,
    memory: &mut RequestMemory,
    served: &Served,
    need: &Need,
    room: Option<Room>,
    is_first: bool,
) {
    let Some(room) = room else { return give_up(context, state, memory, served, Outcome::SolverFailed) };
    if let Some(why) = room.shortfall() {
        let lead =
            if is_first { "" } else { "Part of its room was lost and cannot be replaced, so the rest is released. " };
        return give_up(context, state, memory, served, Outcome::Refused(format!("{lead}{why}")));
    }
    let Some(claims) = booking::book(context, state, &served.key, need, &room) else { return };
    memory.has_new_nominations = true;
    memory.note_provisional(&state.cluster, &served.key);
    if let Some(progress) = memory.purchases.get_mut(&served.key).filter(|_| !claims.is_empty()) {
        progress.plans += 1;
        let price_per_hour = room.plan.price().dollars();
        tracing::info!(provisioningrequest = %served.key, nodes = claims.len(), price_per_hour, "planned nodes for a request");
    }
    await_nodes(context, state, memory, served, claims);
}

/// `claims` have just been reserved.
fn await_nodes(context: &Context, state: &mut State, memory: &mut RequestMemory, served: &Served, claims: Vec<Name>) {
    let cluster = &state.cluster;
    let (Some(booking), Some(progress)) = (cluster.bookings().get(&served.key), memory.purchases.get_mut(&served.key))
    else {
        return;
    };
    let is_ready = |host: &Host| {
        (cluster.is_initialized(host) || cluster.has_started(host))
            && cluster.parts_of(host).1.is_some_and(|node| node.is_ready != Some(false))
    };
    let is_unlaunched = |claim: &ClaimRecord| {
        claim.provider_id().is_none() && (claim.group().is_none() || state.groups.is_unsent(claim))
    };
    let hosts = || cluster.hosts_booked_for(&served.key);
    let awaited = hosts().filter(|host| !is_ready(host)).collect_vec();
    progress.has_several_machines = booking.bought.len() > 1;
    progress.is_launching = awaited.iter().any(|host| cluster.parts_of(host).0.is_some_and(is_unlaunched));
    if awaited.is_empty() {
        return booking::provision_if_whole(state, memory, served);
    }
    let is_news = |(at, count): (Timestamp, usize)| count != awaited.len() && context.since(at) >= BETWEEN_REPORTS;
    if !claims.is_empty() || progress.reported.is_none_or(is_news) {
        progress.reported = Some((context.now, awaited.len()));
        let message = format!("It waits for {} of its {} to be ready.", awaited.len(), answer::nodes(hosts().count()));
        memory.answer(served, Outcome::Provisioning(message, claims));
    }
}

fn give_up(context: &Context, state: &mut State, memory: &mut RequestMemory, served: &Served, outcome: Outcome) {
    booking::end(context, state, memory, &served.key);
    release::choose_surplus(context, state, memory);
    memory.answer(served, outcome);
}
