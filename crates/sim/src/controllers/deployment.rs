//! Rolls a Deployment from its old ReplicaSets to the one of its current template.

use std::rc::Rc;

use serde_json::json;
use tonnage_api::field::FieldError;
use tonnage_model::{Requirement, Selector};
use tonnage_state::Key;

use crate::store::{Count, Owner, OwnerId, OwnerKind, OwnerStatus, Store, Strategy};

const HASH_LABEL: &str = "pod-template-hash";

/// One ReplicaSet while its next size is worked out.
struct Set {
    id: OwnerId,
    replicas: u32,
    available: u32,
    has_pods: bool,
}

/// Sets the replicas of its ReplicaSets, and returns those.
pub fn sync(store: &mut Store, deployment: &Owner) -> Result<Vec<OwnerId>, FieldError> {
    let mut ids = deployment.replica_sets.clone();
    let newest = ids.last().and_then(|id| store.owners.get(*id));
    if newest.is_none_or(|set| set.revision != deployment.revision) {
        ids.push(create_replica_set(store, deployment)?);
    }
    let sets = ids.iter().filter_map(|id| store.owners.get(*id)).map(|set| Set {
        id: set.id,
        replicas: set.replicas,
        available: set
            .replicas
            .min(store.pods.of_owner(set.id).filter(|pod| pod.is_serving() && !pod.is_orphan).count() as u32),
        has_pods: store.pods.of_owner(set.id).next().is_some(),
    });
    let mut sets: Vec<Set> = sets.collect();
    if let Some((new, old)) = sets.split_last_mut() {
        match deployment.strategy {
            Strategy::RollingUpdate { max_surge, max_unavailable } => {
                roll(deployment.replicas, max_surge, max_unavailable, new, old);
            }
            Strategy::Recreate | Strategy::OnDelete => recreate(deployment.replicas, new, old),
        }
    }
    for set in &sets {
        if set.replicas == 0 && !set.has_pods && Some(&set.id) != ids.last() {
            ids.retain(|id| *id != set.id);
            store.owners.remove(&mut store.log, set.id);
        } else if store.owners.get(set.id).is_some_and(|stored| stored.replicas != set.replicas) {
            store.owners.update(&mut store.log, set.id, |stored| stored.replicas = set.replicas);
        }
    }
    if ids != deployment.replica_sets {
        store.owners.update(&mut store.log, deployment.id, |deployment| deployment.replica_sets = ids.clone());
    }
    Ok(ids)
}

fn create_replica_set(store: &mut Store, deployment: &Owner) -> Result<OwnerId, FieldError> {
    let hash = Owner::revision_hash(deployment.revision);
    let template =
        store.templates.merged(&deployment.template, &json!({"metadata": {"labels": {HASH_LABEL: hash}}}))?;
    let mut selector = deployment.selector.as_deref().cloned().unwrap_or_else(Selector::default);
    selector.0.push(Requirement::equals(HASH_LABEL, hash.as_str()));
    let id = OwnerId(store.log.next_version());
    let set = Owner {
        id,
        kind: OwnerKind::ReplicaSet,
        key: Key { name: format!("{}-{hash}", deployment.key.name).into(), ..deployment.key.clone() },
        deployment: Some(deployment.key.name.clone()),
        replica_sets: Vec::new(),
        created: store.log.now,
        replicas: 0,
        template,
        selector: Some(Rc::new(selector)),
        status: OwnerStatus::default(),
        ..deployment.clone()
    };
    store.owners.put(&mut store.log, set);
    Ok(id)
}

fn recreate(desired: u32, new: &mut Set, old: &mut [Set]) {
    for set in old.iter_mut() {
        set.replicas = 0;
    }
    if old.iter().all(|set| !set.has_pods) {
        new.replicas = desired;
    }
}

fn roll(desired: u32, max_surge: Count, max_unavailable: Count, new: &mut Set, old: &mut [Set]) {
    let surge = max_surge.rounded_up(desired);
    // With neither, a rollout could never begin.
    let unavailable = max_unavailable.rounded_down(desired).max(u32::from(surge == 0));
    let min_available = desired.saturating_sub(unavailable);
    let old_replicas: u32 = old.iter().map(|set| set.replicas).sum();

    let room = desired.saturating_add(surge).saturating_sub(old_replicas + new.replicas);
    new.replicas = desired.min(new.replicas + room);
    new.available = new.available.min(new.replicas);

    // Old pods that are not available go first, as far as the new ones that are available make up for them.
    let mut removable = (old_replicas + new.available).saturating_sub(min_available);
    for set in old.iter_mut() {
        let unhealthy = removable.min(set.replicas - set.available);
        set.replicas -= unhealthy;
        removable -= unhealthy;
    }
    let available = new.available + old.iter().map(|set| set.available).sum::<u32>();
    let mut surplus = available.saturating_sub(min_available);
    for set in old {
        let removed = surplus.min(set.replicas);
        set.replicas -= removed;
        surplus -= removed;
    }
}
