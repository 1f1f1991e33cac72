//! How autoscalers and controllers enter and leave the inventory.

use std::sync::Arc;

use k8s_openapi::Resource;

use super::Owner;
use crate::crd::VerticalPodAutoscaler;
use crate::field::FieldError;
use crate::inventory::records::is_stale;
use crate::inventory::{Inventory, Key, Stored};
use crate::objects::*;
use crate::vertical::{Autoscaler, Link};

impl Stored for VerticalPodAutoscaler {
    fn store(&self, inventory: &mut Inventory) -> Result<(), FieldError> {
        let key = Key::namespaced(&self.metadata);
        let known = inventory.vertical.autoscalers.get(&key).map(|known| &known.object.metadata);
        let text = |field: &Option<String>| field.clone().unwrap_or_default();
        if known.is_some_and(|known| is_stale(&self.metadata, &text(&known.uid), &text(&known.resource_version))) {
            return Ok(());
        }
        Self::forget(inventory, &key);
        let autoscaler = Arc::new(Autoscaler::new(self.clone(), inventory.vertical.gates));
        let rivals =
            inventory.vertical.by_target.entry((key.namespace.clone(), autoscaler.target.clone())).or_default();
        rivals.push(autoscaler.clone());
        rivals.sort_by_key(|own| (own.object.metadata.creation_timestamp.clone(), own.key.name.clone()));
        inventory.vertical.autoscalers.insert(key, autoscaler);
        Ok(())
    }

    fn forget(inventory: &mut Inventory, key: &Key) {
        inventory.sizes_changed();
        let Some(old) = inventory.vertical.autoscalers.remove(key) else { return };
        let target = (key.namespace.clone(), old.target.clone());
        let mut rivals = inventory.vertical.by_target.remove(&target).unwrap_or_default();
        rivals.retain(|own| own.key != *key);
        inventory.vertical.by_target.extend((!rivals.is_empty()).then_some((target, rivals)));
    }

    fn keys(inventory: &Inventory) -> Vec<Key> {
        inventory.vertical.autoscalers.keys().cloned().collect()
    }
}

impl Stored for HorizontalPodAutoscaler {
    fn store(&self, inventory: &mut Inventory) -> Result<(), FieldError> {
        inventory.vertical.horizontal.insert(Key::namespaced(&self.metadata), self.spec.clone());
        Ok(())
    }

    fn forget(inventory: &mut Inventory, key: &Key) {
        inventory.vertical.horizontal.remove(key);
    }

    fn keys(inventory: &Inventory) -> Vec<Key> {
        inventory.vertical.horizontal.keys().cloned().collect()
    }
}

macro_rules! owners {
    ($($kind:ty),*) => {$(
        impl Stored for $kind {
            fn store(&self, inventory: &mut Inventory) -> Result<(), FieldError> {
                let (key, parent) = (Key::namespaced(&self.metadata), Link::to_controller_of(&self.metadata));
                let owner = Owner { parent, replicas: self.spec.replicas.or(self.status.desired_number_scheduled) };
                inventory.put_owner((key.namespace, Link::new("", Self::KIND, &key.name)), Some(owner));
                Ok(())
            }

            fn forget(inventory: &mut Inventory, key: &Key) {
                inventory.put_owner((key.namespace.clone(), Link::new("", Self::KIND, &key.name)), None);
            }

            fn keys(inventory: &Inventory) -> Vec<Key> {
                let own = inventory.vertical.owners.keys().filter(|(_, link)| link.kind == Self::KIND && link.is_built_in());
                own.map(|(namespace, link)| Key { namespace: namespace.clone(), name: link.name.clone() }).collect()
            }
        }
    )*};
}

owners!(DeploymentOwner, ReplicaSetOwner, StatefulSetOwner, DaemonSetOwner, ReplicationOwner, JobOwner, CronJobOwner);
