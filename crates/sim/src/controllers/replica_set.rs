//! Keeps a number of interchangeable pods.

use std::cmp::Reverse;
use std::rc::Rc;

use itertools::Itertools;
use tonnage_api::field::FieldError;

use super::admission::Admission;
use crate::store::{Owner, OwnerStatus, Pod, Store};
use crate::time::Time;

const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";

pub fn sync(store: &mut Store, admission: &mut Admission, set: &Owner) -> Result<(), FieldError> {
    let active =
        store.pods.of_owner(set.id).filter(|pod| !pod.is_terminating() && !pod.is_orphan).cloned().collect_vec();
    let wanted = set.replicas as usize;
    for _ in active.len()..wanted {
        let pod = admission.new_pod(store, set, None)?;
        store.pods.create(&mut store.log, pod);
    }
    if active.len() > wanted {
        let surplus = active.len() - wanted;
        for pod in in_deletion_order(store, set, active).into_iter().take(surplus) {
            store.pods.delete(&mut store.log, pod.id, None);
        }
    }
    let status = OwnerStatus { pods: set.replicas, ..set.status };
    if status != set.status {
        store.owners.update(&mut store.log, set.id, |set| set.status = status);
    }
    Ok(())
}

/// As the ReplicaSet controller ranks them: unbound, not started, not ready, cheap, crowded, and then young pods first.
fn in_deletion_order(store: &Store, set: &Owner, mut pods: Vec<Rc<Pod>>) -> Vec<Rc<Pod>> {
    let workload = store.owners.get(set.workload).filter(|workload| workload.id != set.id);
    let related_sets = workload.map_or(vec![set.id], |deployment| deployment.replica_sets.clone());
    let related = related_sets.into_iter().flat_map(|id| store.pods.of_owner(id)).filter(|pod| !pod.is_terminating());
    let pods_on_node = related.counts_by(|pod| pod.node.clone());
    // Ages count only by their power of two, and ties go by UID, which is random.
    let age = |since: Time| (store.log.now - since).as_nanos().checked_ilog2();
    pods.sort_by_cached_key(|pod| {
        let cost: i32 = pod.template.annotation(DELETION_COST).and_then(|cost| cost.parse().ok()).unwrap_or(0);
        let progress = (pod.node.is_some(), pod.started.is_some(), pod.ready.is_some());
        let uid_order = fastrand::Rng::with_seed(pod.id.0).u64(..);
        (
            progress,
            cost,
            Reverse(pods_on_node.get(&pod.node).copied()),
            age(pod.ready.unwrap_or(pod.created)),
            uid_order,
        )
    });
    pods
}
