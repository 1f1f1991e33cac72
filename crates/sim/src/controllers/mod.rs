//! The workload controllers of kube-controller-manager.

mod admission;
mod daemon_set;
mod deployment;
mod job;
mod replica_set;
mod stateful_set;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub use admission::Webhook;
use admission::{Admission, PatchedTemplates};
use tonnage_api::field::FieldError;
use tonnage_model::Name;

use crate::store::{Change, OwnerId, OwnerKind, Pod, Store};
use crate::time::Time;

/// How long a controller takes to answer a change.
const SYNC_TIME: Duration = Duration::from_millis(30);

#[derive(Default)]
pub struct Controllers {
    /// The owners to look at, each with its pods that have failed meanwhile.
    owners: BTreeMap<OwnerId, u32>,
    /// The nodes whose daemons to look at.
    nodes: BTreeSet<Name>,
    due: Option<Time>,
    daemon_sets: Vec<OwnerId>,
    patched: PatchedTemplates,
}

impl Controllers {
    pub fn note(&mut self, store: &Store, change: &Change) {
        match change {
            Change::Pod { before: Some(before), after } => self.note_pod(before, after.as_deref()),
            Change::Node { before, after } => {
                self.nodes.extend(after.as_ref().or(before.as_ref()).map(|node| node.name.clone()));
            }
            Change::Owner { before: None, after: Some(set) } if set.kind == OwnerKind::DaemonSet => {
                self.daemon_sets.push(set.id);
                self.nodes.extend(store.objects.nodes().keys().cloned());
            }
            Change::Owner { before, after: Some(owner) }
                if before
                    .as_ref()
                    .is_none_or(|old| (old.replicas, old.revision) != (owner.replicas, owner.revision)) =>
            {
                self.owners.entry(if owner.deployment.is_some() { owner.workload } else { owner.id }).or_default();
            }
            _ => {}
        }
        if !self.owners.is_empty() || !self.nodes.is_empty() {
            self.due.get_or_insert(store.log.now + SYNC_TIME);
        }
    }

    fn note_pod(&mut self, before: &Pod, after: Option<&Pod>) {
        let state = |pod: &Pod| (pod.is_serving(), pod.is_terminating(), pod.is_orphan);
        if after.map(state) == Some(state(before)) {
            return;
        }
        match before.owner_kind {
            OwnerKind::DaemonSet => self.nodes.extend(before.daemon_node.clone().filter(|_| after.is_none())),
            OwnerKind::Job => {
                let has_failed = !before.is_terminating() && after.is_none_or(Pod::is_terminating);
                *self.owners.entry(before.owner).or_default() += u32::from(has_failed);
            }
            _ => {
                self.owners.entry(before.workload).or_default();
            }
        }
    }

    pub fn next_due(&self) -> Option<Time> {
        self.due
    }

    pub fn run<'w>(&'w mut self, store: &mut Store, webhook: Option<&'w Webhook<'w>>) -> Result<(), FieldError> {
        let now = store.log.now;
        if self.due.take_if(|due| *due <= now).is_none() {
            return Ok(());
        }
        let admission = &mut Admission { webhook, patched: &mut self.patched };
        for node in std::mem::take(&mut self.nodes) {
            daemon_set::sync_node(store, admission, &self.daemon_sets, &node)?;
        }
        for (id, failures) in std::mem::take(&mut self.owners) {
            let Some(owner) = store.owners.get(id).cloned() else { continue };
            match owner.kind {
                OwnerKind::Deployment => {
                    for set in deployment::sync(store, &owner)? {
                        if let Some(set) = store.owners.get(set).cloned() {
                            replica_set::sync(store, admission, &set)?;
                        }
                    }
                }
                OwnerKind::ReplicaSet => replica_set::sync(store, admission, &owner)?,
                OwnerKind::StatefulSet => stateful_set::sync(store, admission, &owner)?,
                OwnerKind::Job => job::sync(store, admission, &owner, failures)?,
                OwnerKind::Pod if owner.status.pods == 0 => {
                    let pod = Pod::new(&owner, owner.key.name.clone(), owner.template.clone(), now);
                    store.pods.create(&mut store.log, pod);
                    store.owners.update(&mut store.log, id, |owner| owner.status.pods = 1);
                }
                // Nothing brings back a pod that has no controller.
                OwnerKind::Pod if store.pods.of_owner(id).next().is_none() => store.owners.remove(&mut store.log, id),
                OwnerKind::Pod | OwnerKind::DaemonSet => {}
            }
        }
        Ok(())
    }
}
