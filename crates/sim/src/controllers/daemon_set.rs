//! Keeps one pod of each DaemonSet on each node that it accepts.

use tonnage_api::field::FieldError;
use tonnage_model::Name;

use super::admission::Admission;
use crate::store::{OwnerId, Pod, Store};

/// A pod whose node has gained a `NoSchedule` taint stays, but is not replaced.
pub fn sync_node(
    store: &mut Store,
    admission: &mut Admission,
    sets: &[OwnerId],
    name: &Name,
) -> Result<(), FieldError> {
    let node = store.objects.nodes().get(name).cloned();
    for id in sets {
        let Some(set) = store.owners.get(*id).cloned() else { continue };
        let key = tonnage_state::Key { name: format!("{}-{name}", set.key.name).into(), ..set.key.clone() };
        let rules = &set.template.shape.node_rules;
        match (&node, store.pods.named(&key)) {
            (Some(node), None) if rules.selects(&node.labels) && rules.repelled_by(&node.taints).is_none() => {
                let pod = admission.new_pod(store, &set, Some(key.name.into()))?;
                store.pods.create(&mut store.log, Pod { daemon_node: Some(name.clone()), ..pod });
            }
            (None, Some(pod)) => {
                let id = pod.id;
                store.pods.delete(&mut store.log, id, None);
            }
            _ => {}
        }
    }
    Ok(())
}
