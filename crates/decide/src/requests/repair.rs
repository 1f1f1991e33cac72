//! Finds room again for a booking that has lost some.

use std::time::Duration;

use tonnage_api::requests::Class;
use tonnage_state::Need;

use super::answer::{Outcome, Served};
use super::memory::RequestMemory;
use super::search::{Search, SearchPurpose};
use super::{answer, booking};
use crate::context::Context;
use crate::events::Subject;
use crate::planning::room::Room;
use crate::state::State;

/// Between two repairs of one booking: after one that cost nothing, and after any other.
const SHORT_PAUSE: Duration = Duration::from_secs(1);
const LONG_PAUSE: Duration = Duration::from_secs(10);

/// Nodes are bought only once a consumer waits, and only for as much as the request was given.
pub fn start(context: &Context, state: &mut State, served: &Served) -> Box<Search> {
    let need = state.cluster.need_of(&served.key);
    let may_buy = served.class == Class::Atomic && need.has_consumers() && !need.is_oversized;
    Search::start(context, state, served, need, SearchPurpose::Repair, may_buy)
}

pub fn finish(
    context: &Context,
    state: &mut State,
    memory: &mut RequestMemory,
    served: &Served,
    need: &Need,
    room: Option<Room>,
) {
    let mut pause = LONG_PAUSE;
    if let Some(room) = room {
        let claims = booking::book(context, state, &served.key, need, &room).unwrap_or_default();
        let subject = Subject::request(&served.request.metadata);
        if let Some(why) = room.shortfall() {
            context.warning(subject, "BookedCapacityLost", why);
        } else if claims.is_empty() {
            pause = SHORT_PAUSE;
        } else {
            let message = format!("Launching {} to replace booked room that was lost", answer::nodes(claims.len()));
            context.normal(subject, "BookedCapacityReplaced", message);
        }
        if !room.plan.placements.is_empty() {
            memory.has_new_nominations = true;
            memory.answer(served, Outcome::BookingChanged);
        }
        booking::tell_stranded_consumers(context, &state.cluster, &served.key);
        crate::planning::purchase::order(context, state, &claims, booking::REASON);
    }
    memory.note(served).next_repair = Some((context.after(pause), need.has_consumers()));
}
