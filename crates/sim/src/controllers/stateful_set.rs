//! Keeps one pod for each ordinal, and replaces them from the highest down.

use std::collections::BTreeMap;
use std::rc::Rc;

use tonnage_api::field::FieldError;

use super::admission::Admission;
use crate::store::{Owner, OwnerStatus, Pod, Store, Strategy};

pub fn sync(store: &mut Store, admission: &mut Admission, set: &Owner) -> Result<(), FieldError> {
    change_pods(store, admission, set)?;
    let pods = || store.pods.of_owner(set.id);
    let status = OwnerStatus {
        pods: pods().count() as u32,
        ready: pods().filter(|pod| pod.is_serving()).count() as u32,
        current_revision: pods().map(|pod| pod.revision).min().unwrap_or(set.revision),
        failed: 0,
    };
    if status != set.status {
        store.owners.update(&mut store.log, set.id, |set| set.status = status);
    }
    Ok(())
}

fn change_pods(store: &mut Store, admission: &mut Admission, set: &Owner) -> Result<(), FieldError> {
    let is_ordered = set.spec.pod_management_policy != "Parallel";
    let pods: BTreeMap<u32, Rc<Pod>> =
        store.pods.of_owner(set.id).filter_map(|pod| Some((pod.ordinal?, pod.clone()))).collect();
    let first = set.spec.ordinals.start.unsigned_abs();
    let wanted = first..first.saturating_add(set.replicas);

    let mut are_all_serving = true;
    for ordinal in wanted.clone() {
        if !pods.contains_key(&ordinal) {
            let pod = admission.new_pod(store, set, Some(format!("{}-{ordinal}", set.key.name)))?;
            store.pods.create(&mut store.log, Pod { ordinal: Some(ordinal), ..pod });
        }
        are_all_serving &= pods.get(&ordinal).is_some_and(|pod| pod.is_serving());
        if is_ordered && !are_all_serving {
            return Ok(());
        }
    }
    for pod in pods.range(wanted.end..).rev().map(|(_, pod)| pod) {
        if !pod.is_terminating() {
            store.pods.delete(&mut store.log, pod.id, None);
        }
        if is_ordered {
            return Ok(());
        }
    }
    if are_all_serving && set.strategy != Strategy::OnDelete {
        let partition = first.saturating_add(set.spec.update_strategy.rolling_update.partition.try_into().unwrap_or(0));
        let mut updatable = pods.range(wanted).rev().take_while(|(ordinal, _)| **ordinal >= partition);
        if let Some((_, pod)) = updatable.find(|(_, pod)| pod.revision != set.revision) {
            store.pods.delete(&mut store.log, pod.id, None);
        }
    }
    Ok(())
}
