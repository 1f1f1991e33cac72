//! Has room made for the pods that will come back larger, before they are evicted.

use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::FxBuildHasher;
use tonnage_model::Demand;
use tonnage_state::vertical::RESOURCES;
use tonnage_state::{ClusterState, Host, Key, Role};

use super::queue;
use super::queue::{Change, ChangeQueue};
use crate::context::Context;
use crate::planning::purchase;
use crate::planning::room::Room;
use crate::state::State;
use crate::state::holds::HoldOwner;

/// Whether the pod could come back larger on the node that it leaves.
fn fits_on_its_node(cluster: &mut ClusterState, key: &Key) -> bool {
    let Some((pod, node)) = cluster.pod(key).and_then(|pod| Some((pod, pod.node.as_ref()?))) else { return false };
    let (host, now, next) = (cluster.host_of(node), pod.shape().clone(), cluster.next_shape(pod));
    let node = cluster.planned_node(&host);
    RESOURCES.into_iter().all(|resource| {
        next.requests.get(resource) - now.requests.get(resource)
            <= node.allocatable.get(resource) - node.residents.requested().get(resource)
    })
}

/// Returns the demands, and the changes of each. A daemon can only come back on its node, so it is no demand.
pub fn demands(
    context: &Context,
    cluster: &mut ClusterState,
    queue: &mut ChangeQueue,
    growing: Vec<Change>,
) -> (Vec<Vec<Change>>, Vec<Demand>) {
    let mut by_shape: IndexMap<_, Vec<Change>, FxBuildHasher> = IndexMap::default();
    for change in growing {
        let Some(pod) = cluster.pod(&change.proposal.pod) else { continue };
        if pod.role != Role::Daemon {
            by_shape.entry((pod.workload().clone(), cluster.whole_next_shape(pod))).or_default().push(change);
        } else if fits_on_its_node(cluster, &change.proposal.pod) {
            queue.waiting.push(change);
        } else {
            let why = format!("The node of pod {} has no room for it to grow", change.proposal.pod.name);
            queue::report_blocked(context, &change.autoscaler, why);
        }
    }
    for change in by_shape.values().flatten() {
        cluster.outgrow(&change.proposal.pod, true);
    }
    let each = by_shape.into_iter().sorted_by_key(|((workload, _), _)| workload.clone()).map(
        |((workload, shape), changes)| {
            let demand = Demand { workload, shape, count: changes.len() as u32 };
            (changes, demand)
        },
    );
    each.unzip()
}

/// Queues the changes that have a destination, and orders the nodes for them.
pub fn book(
    context: &Context,
    state: &mut State,
    queue: &mut ChangeQueue,
    mut growing: Vec<Vec<Change>>,
    room: Option<Room>,
) {
    let reservation = room.as_ref().and_then(|room| room.reserve(context, state, Vec::new()));
    let (claims, places) = reservation.map(|reservation| (reservation.claims, reservation.places)).unwrap_or_default();
    // A pod that may stay on its node does, or two could each wait for the other's room.
    let staying = places.iter().map(|(demand, host, count)| {
        let node = state.cluster.parts_of(host).1.map(|node| &node.name);
        let is_there =
            |change: &mut Change| state.cluster.pod(&change.proposal.pod).is_some_and(|pod| pod.node.as_ref() == node);
        growing[*demand].extract_if(.., is_there).take(*count as usize).collect_vec()
    });
    for (staying, (demand, host, count)) in staying.collect_vec().into_iter().zip(places) {
        let is_new = matches!(&host, Host::Claim(name) if claims.contains(name));
        let moving = growing[demand].drain(..count as usize - staying.len());
        for change in staying.into_iter().chain(moving) {
            state.cluster.nominate(&change.proposal.pod, &host);
            if is_new && state.cluster.pod(&change.proposal.pod).is_some_and(|pod| state.cluster.can_steer(pod)) {
                state.holds.request(HoldOwner::Resize, [host.clone()]);
            }
            queue.waiting.push(Change { destination: Some(host.clone()), ..change });
        }
    }
    for (demand, changes) in growing.into_iter().enumerate() {
        let left = room.iter().flat_map(|room| &room.plan.unplaced).find(|left| left.demand == demand);
        if let Some((change, left)) = changes.first().zip(left) {
            let why = if context.suppliers.has_nodes() {
                &left.reason
            } else {
                "No node has room, and there is no --provider to add one."
            };
            let why = format!("Its pods are not evicted, since they would have no place at their new size. {why}");
            queue::report_blocked(context, &change.autoscaler, why);
        }
        for change in changes {
            state.cluster.outgrow(&change.proposal.pod, false);
        }
    }
    purchase::order(context, state, &claims, "resized");
}
