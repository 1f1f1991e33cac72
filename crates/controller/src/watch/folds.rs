//! Puts each kind of object into the state, and wakes the loops that it concerns.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use kube::api::DynamicObject;
use kube::core::DeserializeGuard;
use tonnage_api::crd::{CapacityBuffer, NodeClaim, NodeOverlay, NodePool, ProvisioningRequest};
use tonnage_api::field::FieldError;
use tonnage_api::objects::{Node, Pod, PodDisruptionBudget, PodTemplateObject};
use tonnage_state::{Host, Key, Stored};

use crate::state::State;
use crate::{Context, lifecycle, placement, provision, requests, vertical};

pub fn plain<K: Stored>(_: &Arc<Context>, state: &mut State, key: &Key, object: Option<&K>) -> Result<(), FieldError> {
    match object {
        Some(object) => object.store(&mut state.inventory)?,
        None => K::forget(&mut state.inventory, key),
    }
    Ok(())
}

pub fn pod(context: &Arc<Context>, state: &mut State, key: &Key, object: Option<&Pod>) -> Result<(), FieldError> {
    let before = state.inventory.pod(key).cloned();
    plain(context, state, key, object)?;
    if let Some(pod) = object.filter(|_| context.settings.vertical.runs(vertical::Part::Recommender)) {
        state.inventory.note_kills(pod);
    }
    let after = state.inventory.pod(key);
    if let Some(gone) = before.as_ref().filter(|before| after.is_none_or(|after| after.uid != before.uid)) {
        state.evictions.forget(&gone.uid);
        state.scheduler.forget(&gone.uid);
    }
    let before = before.filter(|before| after.is_none_or(|after| after.uid == before.uid));
    if let Some(after) = after.filter(|_| state.synced) {
        placement::note_pod(&mut state.scheduler, &mut state.holds, &state.inventory, before.as_ref(), after);
        if before.is_none() {
            state.canaries.note_new_pod(after.workload(), Instant::now());
        }
    }
    if let Some(pod) = after.filter(|pod| pod.is_waiting() && !before.as_ref().is_some_and(|pod| pod.is_waiting())) {
        match &pod.nominated {
            Some(host) => {
                provision::announce(context, &state.inventory, key, host);
                context.wake_placement.notify_one();
            }
            None if state.inventory.is_consumer(pod) && !pod.is_successor => {
                requests::consumer_waits(context, state, key)
            }
            None => context.batch.trigger(),
        }
    }
    if let Some(pod) = after.filter(|pod| before.as_ref().and_then(|old| old.protected_until) != pod.protected_until) {
        lifecycle::announce_protection(context, key, pod);
    }
    if let Some((before, after)) = before.as_ref().zip(after) {
        context.metrics.pod_changed(before, after, state.decided.get(key).copied());
    }
    if after.is_none_or(|pod| pod.is_running) {
        state.decided.remove(key);
    }
    // A drain waits for each pod to go.
    let left = before.filter(|_| after.is_none()).and_then(|pod| pod.node).map(|node| state.inventory.host_of(&node));
    if let Some(Host::Claim(claim)) = left.filter(|host| state.inventory.is_departing(host)) {
        lifecycle::wake(context, state, &claim);
    }
    Ok(())
}

pub fn pod_budget(
    context: &Arc<Context>,
    state: &mut State,
    key: &Key,
    object: Option<&PodDisruptionBudget>,
) -> Result<(), FieldError> {
    plain(context, state, key, object)?;
    let hosts: BTreeSet<_> = state.evictions.nodes_awaiting(key).map(|node| state.inventory.host_of(node)).collect();
    for host in hosts {
        if let Host::Claim(claim) = host {
            lifecycle::wake(context, state, &claim);
        }
    }
    Ok(())
}

/// Wakes whatever depends on a machine, and plans for its pods if it has begun to leave.
fn machine_changed(context: &Arc<Context>, state: &mut State, host: &Host, was_staying: bool) {
    if let Host::Claim(claim) = host {
        lifecycle::wake(context, state, claim);
    }
    if was_staying && state.inventory.is_departing(host) {
        context.batch.trigger();
    }
    context.wake_pools.notify_one();
    context.wake_placement.notify_one();
}

pub fn node(context: &Arc<Context>, state: &mut State, key: &Key, object: Option<&Node>) -> Result<(), FieldError> {
    let old_host = state.inventory.host_of(&key.name);
    let was_staying = !state.inventory.is_departing(&old_host);
    let identity = |state: &State| state.inventory.nodes().get(&key.name).map(|node| node.provider_id.clone());
    let before = identity(state);
    plain(context, state, key, object)?;
    // A new node must be matched with its group before the scheduler fills it.
    if identity(state) != before {
        context.wake_groups.notify_one();
        context.wake_scan.notify_one();
    }
    let host = if object.is_some() { state.inventory.host_of(&key.name) } else { old_host };
    machine_changed(context, state, &host, was_staying);
    Ok(())
}

pub fn claim(
    context: &Arc<Context>,
    state: &mut State,
    key: &Key,
    object: Option<&DeserializeGuard<NodeClaim>>,
) -> Result<(), FieldError> {
    let host = Host::Claim(key.name.clone());
    let was_staying = !state.inventory.is_departing(&host);
    plain(context, state, key, object)?;
    machine_changed(context, state, &host, was_staying);
    Ok(())
}

pub fn pool(
    context: &Arc<Context>,
    state: &mut State,
    key: &Key,
    object: Option<&DeserializeGuard<NodePool>>,
) -> Result<(), FieldError> {
    let generation = |state: &State| state.inventory.pools().get(&key.name).map(|pool| pool.metadata.generation);
    let before = generation(state);
    plain(context, state, key, object)?;
    if generation(state) != before {
        state.registrations.remove(&key.name);
        state.inventory.retry_refused_workloads(jiff::Timestamp::now());
        context.batch.trigger();
    }
    context.wake_pools.notify_one();
    Ok(())
}

pub fn class(
    context: &Arc<Context>,
    state: &mut State,
    key: &Key,
    object: Option<&DynamicObject>,
) -> Result<(), FieldError> {
    match object {
        Some(class) => state.classes.insert(key.name.clone(), class.clone()),
        None => state.classes.remove(&key.name),
    };
    context.batch.trigger();
    context.wake_pools.notify_one();
    Ok(())
}

pub fn overlay(
    context: &Arc<Context>,
    state: &mut State,
    key: &Key,
    object: Option<&DeserializeGuard<NodeOverlay>>,
) -> Result<(), FieldError> {
    context.batch.trigger();
    context.wake_pools.notify_one();
    plain(context, state, key, object)
}

pub fn buffer(
    context: &Arc<Context>,
    state: &mut State,
    key: &Key,
    object: Option<&DeserializeGuard<CapacityBuffer>>,
) -> Result<(), FieldError> {
    context.wake_buffers.notify_one();
    plain(context, state, key, object)
}

pub fn template(
    context: &Arc<Context>,
    state: &mut State,
    key: &Key,
    object: Option<&PodTemplateObject>,
) -> Result<(), FieldError> {
    context.wake_requests.notify_one();
    plain(context, state, key, object)
}

pub fn request(
    context: &Arc<Context>,
    state: &mut State,
    key: &Key,
    object: Option<&DynamicObject>,
) -> Result<(), FieldError> {
    context.wake_requests.notify_one();
    if let Some((_, version)) = object.and_then(|object| object.types.as_ref()?.api_version.split_once('/')) {
        state.request_version = version.into();
    }
    plain(context, state, key, object.map(ProvisioningRequest::decode).transpose()?.as_ref())
}
