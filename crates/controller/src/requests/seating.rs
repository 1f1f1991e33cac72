//! Books a plan for what a request needs.

use std::sync::Arc;

use itertools::Itertools;
use tonnage_api::crd::NodeClaim;
use tonnage_api::marks;
use tonnage_state::{Key, Need};

use crate::Context;
use crate::provision::{self, Reservation, Room};
use crate::state::State;

/// Books all of the plan or none. Returns its claims, which are yet to be created.
pub fn book(context: &Context, state: &mut State, request: &Key, need: &Need, room: &Room) -> Option<Vec<NodeClaim>> {
    let Reservation { claims, bought, places } =
        room.reserve(context, state, vec![(marks::REQUEST, request.to_string())])?;
    let mut waiting = need.pods.iter().map(|pods| pods.iter()).collect_vec();
    for (demand, host, count) in places {
        if need.pods[demand].is_empty() {
            state.inventory.add_seats(request, &host, need.sets[demand], count);
        }
        for pod in waiting[demand].by_ref().take(count as usize) {
            state.inventory.nominate(pod, &host);
            state.left_to_scheduler.remove(&host);
            context.wake_placement.notify_one();
        }
    }
    state.inventory.note_bought(request, bought.into_iter());
    Some(claims)
}

pub async fn create(context: &Arc<Context>, claims: Vec<NodeClaim>) {
    provision::create_all(context, claims, "provisioning_request").await;
}
