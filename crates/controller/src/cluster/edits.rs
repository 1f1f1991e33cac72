//! Changes to claims and nodes, folded into the state as soon as they answer.

use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use tonnage_api::crd::{NodeClaim, NodeClaimStatus};
use tonnage_api::objects::Node;
use tonnage_model::Name;
use tonnage_state::{ClaimRecord, Key, NodeRecord, Stored};

use super::{Error, same_object};
use crate::Context;

/// Attempts at a change to a node that others keep changing too.
const EDIT_ATTEMPTS: usize = 5;

impl Context {
    /// Stores an answer, unless the watch has meanwhile reported the object gone.
    fn note_claim(&self, name: &Name, answer: Result<NodeClaim, Error>) -> Result<(), Error> {
        let inventory = &mut self.state.lock().inventory;
        match &answer {
            Ok(claim) if inventory.claims().contains_key(name) => _ = claim.store(inventory),
            Err(error) if error.code() == Some(404) => {
                NodeClaim::forget(inventory, &Key { name: name.clone(), ..Key::default() })
            }
            _ => {}
        }
        answer.map(drop)
    }

    /// A merge patch that applies only to the version of the claim that was looked at.
    pub async fn patch_claim(&self, claim: &ClaimRecord, mut patch: Value) -> Result<(), Error> {
        patch["metadata"]["resourceVersion"] = json!(claim.object.metadata.resource_version);
        let (api, params) = (self.cluster.all::<NodeClaim>(), PatchParams::default());
        let answer = if patch.get("status").is_some() {
            self.cluster.call(api.patch_status(&claim.name, &params, &Patch::Merge(patch))).await
        } else {
            self.cluster.call(api.patch(&claim.name, &params, &Patch::Merge(patch))).await
        };
        self.note_claim(&claim.name, answer)
    }

    /// Writes the claim's status as `edit` leaves it, if that is any different.
    pub async fn update_claim(
        &self,
        claim: &ClaimRecord,
        edit: impl FnOnce(&mut NodeClaimStatus),
    ) -> Result<(), Error> {
        if claim.group().is_some() {
            // A drain that has been given up meanwhile must not go on.
            let is_same =
                |now: &ClaimRecord| now.object.metadata.deletion_timestamp == claim.object.metadata.deletion_timestamp;
            self.state.lock().inventory.edit_member(&claim.name, |now| {
                _ = is_same(now).then(|| edit(now.object.status.get_or_insert_default()))
            });
            return Ok(());
        }
        let mut status = claim.object.status.clone().unwrap_or_default();
        edit(&mut status);
        status.conditions.conclude(&NodeClaim::READY_WHEN, claim.object.metadata.generation, jiff::Timestamp::now());
        if claim.object.status.as_ref() != Some(&status) {
            self.patch_claim(claim, json!({"status": status})).await?;
            self.metrics.conditions_changed("nodeclaim", claim.conditions(), &status.conditions);
        }
        Ok(())
    }

    pub fn claim(&self, name: &str) -> Option<ClaimRecord> {
        self.state.lock().inventory.claims().get(name).cloned()
    }

    /// Deletes a claim of our own accord, and counts it. `reason` is the label of the metrics.
    pub async fn remove_claim(&self, claim: &ClaimRecord, reason: &str) -> Result<(), Error> {
        self.delete_claim(claim).await?;
        self.metrics.claim_disrupted(&self.state.lock().inventory, claim, reason);
        Ok(())
    }

    pub async fn delete_claim(&self, claim: &ClaimRecord) -> Result<(), Error> {
        if claim.group().is_some() {
            self.cluster.ensure_mandate()?;
            let state = &mut *self.state.lock();
            crate::groups::delete_claim(&mut state.inventory, &claim.name);
            state.claim_tasks.get(&claim.name).inspect(|task| task.notify_one());
            return Ok(());
        }
        let only_it = same_object(claim.object.metadata.uid.as_deref().unwrap_or_default());
        match self.cluster.call(self.cluster.all::<NodeClaim>().delete(&claim.name, &only_it)).await {
            Ok(answer) => answer.left().map_or(Ok(()), |deleting| self.note_claim(&claim.name, Ok(deleting))),
            Err(error) => self.note_claim(&claim.name, Err(error)),
        }
    }

    /// Applies the merge patch that `edit` makes from the node's newest version, if it makes any.
    pub async fn edit_node(&self, node: &NodeRecord, edit: impl Fn(&NodeRecord) -> Option<Value>) -> Result<(), Error> {
        let api = self.cluster.all::<Node>();
        let mut result = Ok(());
        for _ in 0..EDIT_ATTEMPTS {
            let current =
                self.state.lock().inventory.nodes().get(&node.name).filter(|now| now.uid == node.uid).cloned();
            let Some((mut patch, current)) = current.and_then(|current| Some((edit(&current)?, current))) else {
                return Ok(());
            };
            patch["metadata"]["resourceVersion"] = current.version.as_str().into();
            let answer = self.cluster.call(api.patch(&node.name, &PatchParams::default(), &Patch::Merge(patch))).await;
            let newest;
            (newest, result) = match answer {
                Ok(changed) => (changed, Ok(())),
                Err(error) if error.code() == Some(409) => (self.cluster.call(api.get(&node.name)).await?, Err(error)),
                Err(error) => return Err(error),
            };
            let inventory = &mut self.state.lock().inventory;
            if inventory.nodes().contains_key(&node.name) {
                let _ = newest.store(inventory);
            }
            if result.is_ok() {
                break;
            }
        }
        result
    }
}
