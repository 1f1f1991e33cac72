//! What a leader is in the middle of, as far as the cluster shows it. The commands that only read have no other way
//! to know which room is spoken for.

use std::sync::Arc;

use itertools::Itertools;
use jiff::Timestamp;
use tonnage_state::{ClusterState, ControllerPods, Host, Key, PodRecord};

use crate::provision::intent;
use crate::vertical::steps::{COMES_BACK_WITHIN, LONGEST_WAIT};

/// Whether a pod of it has just been taken, and its replacement is not ready yet.
fn is_being_resized(siblings: &ControllerPods, now: Timestamp) -> bool {
    let is_new = |pod: &PodRecord| pod.created.checked_add(COMES_BACK_WITHIN).is_ok_and(|end| now < end);
    let pods = || siblings.pods.iter().map(|(_, pod)| pod);
    let is_short = Some(pods().filter(|pod| pod.is_ready).count()) < siblings.configured;
    let sizes = pods().map(|pod| &pod.shape().requests).unique().count();
    is_short && sizes > 1 && pods().any(|pod| is_new(pod) && !pod.is_ready)
}

/// Keeps room for each pod that is to be moved or to grow on the machine that was bought for it, and marks the
/// workloads that a resize has taken a pod of.
pub fn infer_in_flight(inventory: &mut ClusterState, now: Timestamp) {
    let controller_pods =
        inventory.controller_pods().into_iter().filter(|(_, siblings)| is_being_resized(siblings, now));
    inventory.vertical.resizing = controller_pods.map(|(id, _)| id).collect();

    let is_leaving =
        |pod: &PodRecord| pod.node.as_ref().is_some_and(|node| inventory.is_departing(&inventory.host_of(node)));
    let changes = |pod: &PodRecord| pod.sizing().is_some() && !Arc::ptr_eq(&inventory.next_shape(pod), pod.shape());
    let pods = inventory.all_pods().filter(|(_, pod)| pod.node.is_some() && pod.comes_back());
    let pods = pods.filter(|(_, pod)| if is_leaving(pod) { inventory.will_move(pod) } else { changes(pod) });
    let pods: Vec<(Key, bool, _)> =
        pods.map(|(key, pod)| (key.clone(), is_leaving(pod), inventory.whole_next_shape(pod))).collect();
    let among = |is_leaving: bool| {
        let own = pods.iter().filter(move |own| own.1 == is_leaving).sorted_by_key(|(key, ..)| key);
        intent::candidates(own.map(|(key, _, shape)| (&**shape, std::iter::once(key))))
    };
    let (mut leaving, mut growing) = (among(true), among(false));
    if pods.is_empty() {
        return;
    }
    inventory.daemons();
    for claim in inventory
        .claims()
        .values()
        .filter(|claim| claim.age(jiff::Timestamp::now()) < LONGEST_WAIT)
        .cloned()
        .collect_vec()
    {
        let host = Host::Claim(claim.name.clone());
        for (candidates, is_growing) in [(&mut leaving, false), (&mut growing, true)] {
            let machine = inventory.planned_node(&host);
            for key in (!machine.departing).then(|| intent::missing(&claim, &machine, candidates)).into_iter().flatten()
            {
                let shape = inventory.pod(key).map(|pod| inventory.next_shape(pod)).unwrap_or_default();
                if inventory.planned_node(&host).has_room_for(&shape.requests) {
                    inventory.outgrow(key, is_growing);
                    inventory.nominate(key, &host);
                }
            }
        }
    }
}
