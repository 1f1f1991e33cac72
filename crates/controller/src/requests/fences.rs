//! Holds the booked machines that the scheduler must not fill. The placement loop binds the consumers, and lets go.

use std::sync::atomic::Ordering;

use futures::future::join_all;
use itertools::Itertools;
use tonnage_state::NodeRecord;

use super::Desk;
use crate::placement::{self, Hold, Term};
use crate::state::State;
use crate::{Context, lifecycle};

/// Takes over the holds that an earlier process has left on booked machines.
pub fn resume(state: &mut State) {
    state.inventory.find_tight_bookings();
    let State { inventory, holds, .. } = state;
    let held =
        inventory.nodes().values().filter(|node| node.is_held() && inventory.is_fenced(&inventory.host_of(&node.name)));
    holds.extend(held.map(|node| (node.name.clone(), Term::new(false))));
}

impl Desk {
    /// Each machine is held once. If its hold then gives way to a pod that we cannot bind, it stays open.
    pub(super) fn unfenced(&mut self, state: &mut State) -> Vec<(NodeRecord, Option<Hold>)> {
        if std::mem::take(&mut self.has_new_seats) {
            state.inventory.find_tight_bookings();
        }
        self.fenced.retain(|host| state.inventory.is_fenced(host));
        let (inventory, context) = (&state.inventory, &self.context);
        let hosts = inventory.booked_hosts().filter(|host| {
            context.may_bind.load(Ordering::Relaxed)
                && !self.fenced.contains(host)
                && inventory.is_fenced(host)
                && inventory.has_come_up(host)
                && inventory.parts_of(host).0.is_some_and(|claim| lifecycle::is_ours(context, state, claim))
        });
        let hosts = hosts.cloned().collect_vec();
        self.fenced.extend(hosts.iter().cloned());
        let each = hosts.iter().filter_map(|host| {
            Some((state.inventory.parts_of(host).1?.clone(), Some(Hold::fitting(&mut state.inventory, host))))
        });
        let mut changes = each.collect_vec();
        // Pods that cannot be steered must find their nodes open.
        let (inventory, provided) = (&state.inventory, std::mem::take(&mut self.provided));
        let hosts = provided.iter().filter_map(|key| inventory.bookings().get(key)).flat_map(|booking| &booking.bought);
        let open = hosts.filter(|host| !inventory.is_fenced(host)).filter_map(|host| inventory.parts_of(host).1);
        changes.extend(open.filter(|node| node.is_held()).map(|node| (node.clone(), None)));
        changes
    }
}

pub async fn close(context: &Context, nodes: Vec<(NodeRecord, Option<Hold>)>) {
    let change = async |(node, hold): &(NodeRecord, Option<Hold>)| match hold {
        Some(hold) => placement::hold_again(context, node, *hold).await,
        None => {
            placement::change_hold(context, node, None).await;
            Ok(())
        }
    };
    let results = join_all(nodes.iter().map(change).collect_vec()).await;
    for ((node, _), error) in nodes.iter().zip(results).filter_map(|(node, result)| Some((node, result.err()?))) {
        tracing::warn!(node = %node.name, %error, "cannot hold a booked node, so its consumers are left to the scheduler");
    }
}
