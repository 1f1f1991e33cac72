//! What a leader is in the middle of, as far as the cluster shows it. The commands that only read have no other way
//! to know which room is spoken for.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use jiff::Timestamp;
use tonnage_state::{ClusterState, ControllerPods, Host};

use crate::planning::intent;
use crate::resize::queue::{COMES_BACK_WITHIN, LONGEST_WAIT};
use crate::time;

/// Whether a pod of it has just been taken, and its replacement is not ready yet.
fn is_being_resized(siblings: &ControllerPods, now: Timestamp) -> bool {
    let pods = || siblings.pods.iter().map(|(_, pod)| pod);
    let is_short = Some(pods().filter(|pod| pod.is_ready).count()) < siblings.configured;
    let has_two_sizes = !pods().map(|pod| &pod.shape().requests).all_equal();
    is_short && has_two_sizes && pods().any(|pod| !pod.is_ready && now < time::add(pod.created, COMES_BACK_WITHIN))
}

/// Keeps room for each pod that is to be moved or to grow on the machine that was bought for it, and marks the
/// workloads that a resize has taken a pod of.
pub fn infer_in_flight(cluster: &mut ClusterState, now: Timestamp) {
    let resizing = cluster.controller_pods().into_iter().filter(|(_, siblings)| is_being_resized(siblings, now));
    cluster.vertical.resizing = resizing.map(|(id, _)| id).collect();

    let (mut leaving, mut growing) = (BTreeMap::new(), BTreeMap::new());
    for (key, pod) in cluster.all_pods().filter(|(_, pod)| pod.comes_back()) {
        let Some(node) = &pod.node else { continue };
        if cluster.is_departing(&cluster.host_of(node)) {
            if cluster.will_move(pod) {
                leaving.insert(key.clone(), cluster.whole_next_shape(pod));
            }
        } else if pod.sizing().is_some() && !Arc::ptr_eq(&cluster.next_shape(pod), pod.shape()) {
            growing.insert(key.clone(), cluster.whole_next_shape(pod));
        }
    }
    if leaving.is_empty() && growing.is_empty() {
        return;
    }
    let [mut leaving, mut growing] = [&leaving, &growing]
        .map(|pods| intent::candidates(pods.iter().map(|(key, shape)| (&**shape, std::iter::once(key)))));
    cluster.daemons();
    for claim in cluster.claims().values().filter(|claim| claim.age(now) < LONGEST_WAIT).cloned().collect_vec() {
        let host = Host::Claim(claim.name.clone());
        for (candidates, is_growing) in [(&mut leaving, false), (&mut growing, true)] {
            let machine = cluster.planned_node(&host);
            if machine.departing {
                continue;
            }
            for key in intent::missing(&claim, &machine, candidates) {
                let shape = cluster.pod(key).map(|pod| cluster.next_shape(pod)).unwrap_or_default();
                if cluster.planned_node(&host).has_room_for(&shape.requests) {
                    cluster.outgrow(key, is_growing);
                    cluster.nominate(key, &host);
                }
            }
        }
    }
}
