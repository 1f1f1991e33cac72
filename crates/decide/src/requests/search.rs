//! A search for the room that one request lacks.

use tonnage_state::Need;

use super::answer::Served;
use crate::context::Context;
use crate::planning::room::RoomSearch;
use crate::state::State;

#[derive(Clone, Copy)]
pub enum SearchPurpose {
    Purchase { is_first: bool },
    Repair,
    Check,
}

pub struct Search {
    pub served: Served,
    pub need: Need,
    pub purpose: SearchPurpose,
    pub room: RoomSearch,
}

impl Search {
    pub fn start(
        context: &Context,
        state: &mut State,
        served: &Served,
        need: Need,
        purpose: SearchPurpose,
        may_buy: bool,
    ) -> Box<Self> {
        let room = RoomSearch::start(context, state, need.demands.clone(), may_buy);
        Box::new(Self { served: served.clone(), need, purpose, room })
    }
}
