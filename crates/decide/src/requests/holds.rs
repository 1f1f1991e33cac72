//! Holds the booked machines that the scheduler must not fill. Placement binds the consumers, and lifts each hold.

use std::ops::ControlFlow;
use std::ops::ControlFlow::Continue;

use itertools::Itertools;
use tonnage_model::Name;

use super::memory::RequestMemory;
use crate::context::Context;
use crate::context::schedule::Next;
use crate::ownership;
use crate::state::State;
use crate::state::holds::HoldOwner;
use crate::writes::converge::Converge;
use crate::writes::hold;
use crate::writes::hold::HoldKind;

/// Takes over the holds that an earlier process has left on booked machines.
pub fn resume(context: &Context, state: &mut State) {
    let cluster = &mut state.cluster;
    cluster.find_tight_bookings();
    for node in cluster
        .nodes()
        .values()
        .filter(|node| node.is_held() && cluster.is_held_for_booking(&cluster.host_of(&node.name)))
    {
        state.holds.renew(&node.name, context.now);
    }
}

pub struct HoldChanges {
    /// By node: the hold that it is to get, or `None` if it is to be opened.
    nodes: Vec<(Name, Option<HoldKind>)>,
    writes: Converge,
}

impl HoldChanges {
    /// Each machine is held once. If its hold then gives way to a pod that we cannot bind, it stays open.
    pub fn new(context: &Context, state: &mut State, memory: &mut RequestMemory) -> Self {
        if std::mem::take(&mut memory.has_new_nominations) {
            state.cluster.find_tight_bookings();
        }
        state.holds.release(HoldOwner::Booking, |host| !state.cluster.is_held_for_booking(host));
        let cluster = &state.cluster;
        let hosts = cluster.booked_hosts().filter(|host| {
            state.may_bind
                && !state.holds.is_requested_by(HoldOwner::Booking, host)
                && cluster.is_held_for_booking(host)
                && cluster.has_come_up(host)
                && cluster.parts_of(host).0.is_some_and(|claim| ownership::is_ours(context, state, claim))
        });
        let hosts = hosts.cloned().collect_vec();
        // Pods that cannot be steered must find their nodes open.
        let bookings = memory.provisioned.drain(..).filter_map(|key| cluster.bookings().get(&key));
        let open = bookings.flat_map(|booking| &booking.bought).filter(|host| !cluster.is_held_for_booking(host));
        let open = open.filter_map(|host| cluster.parts_of(host).1).filter(|node| node.is_held());
        let mut nodes = open.map(|node| (node.name.clone(), None)).collect_vec();
        for host in &hosts {
            let kind = HoldKind::for_daemons(&mut state.cluster, host);
            nodes.extend(state.cluster.parts_of(host).1.map(|node| (node.name.clone(), Some(kind))));
        }
        state.holds.request(HoldOwner::Booking, hosts);
        Self { nodes, writes: Converge::default() }
    }

    pub fn run(&mut self, context: &Context, state: &mut State) -> ControlFlow<Next> {
        let failures = self.writes.run(context, state, |state| {
            let each = self.nodes.iter().filter_map(|(name, kind)| {
                let write = match kind {
                    Some(kind) => hold::close(context, &mut state.holds, state.cluster.nodes().get(name)?, *kind),
                    None => hold::release(state, name),
                };
                Some((name.clone(), write?))
            });
            each.collect()
        })?;
        for (node, error) in failures {
            tracing::warn!(%node, %error, "cannot change the hold of a booked node, so its consumers are left to the scheduler");
        }
        Continue(())
    }
}
