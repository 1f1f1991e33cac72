//! Removes the machine of a deleted claim: taint, evict, terminate, release.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use jiff::{SignedDuration, Timestamp};
use kube::Api;
use kube::api::PostParams;
use serde_json::{Value, json};
use tonnage_api::objects::{Node, Pod, Taint};
use tonnage_api::{ClaimRecord, Key, NodeRecord, PodRecord, Role, marks};
use tonnage_model::{Name, keys};

use super::{AGAIN, Error, Step, WHEN_CHANGED, abandon, update};
use crate::Context;
use crate::cluster::same_object;
use crate::events::Subject;

const EXCLUDE_FROM_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
const RETRY_EVICTIONS: Duration = Duration::from_secs(2);
/// The scheduler may have chosen the node just before it was tainted, so an empty one is looked at again.
const SHORTEST_DRAIN: SignedDuration = SignedDuration::from_secs(5);
/// A pod that its kubelet has not finished by then never will be.
const STUCK_AFTER: SignedDuration = SignedDuration::from_mins(1);
const CRITICAL_PRIORITY: i32 = 2_000_000_000;

/// A registered claim whose Node is gone has nothing left to offer. The API server is asked first.
pub async fn collect(context: &Context, claim: &ClaimRecord) -> Step {
    let Some(name) = claim.object.status.as_ref().and_then(|status| status.node_name.as_ref()) else {
        return WHEN_CHANGED;
    };
    match context.cluster.call(context.cluster.all::<Node>().get_opt(name)).await? {
        Some(_) => WHEN_CHANGED,
        None => abandon(context, claim, "garbage_collected", "its node is gone").await,
    }
}

pub async fn terminate(context: &Context, claim: &ClaimRecord) -> Step {
    let nodes: Vec<_> = context.state.lock().inventory.nodes_of(claim).cloned().collect();
    for node in &nodes {
        context.edit_node(node, closing).await?;
    }
    if !nodes.is_empty() && !claim.has_reached("Drained") {
        let mut left = 0;
        for node in &nodes {
            left += evict_next_wave(context, node).await;
        }
        let draining = claim.conditions().and_then(|conditions| conditions.get("Drained"));
        let has_looked_again =
            draining.is_some_and(|d| Timestamp::now().duration_since(d.last_transition_time.0) >= SHORTEST_DRAIN);
        if left > 0 || !has_looked_again {
            let message = "the node's pods are being evicted";
            update(context, claim, |status| status.conditions.set("Drained", None, "Draining", message)).await?;
            return Ok(RETRY_EVICTIONS);
        }
        update(context, claim, |status| status.conditions.set_true("Drained")).await?;
        return AGAIN;
    }

    context.metrics.time_provider(context.provider.name(), "Delete", context.provider.terminate(&claim.object)).await?;
    let label = |key| claim.labels.get(key).map_or("", Name::as_str);
    for node in &nodes {
        remove_node(context, node).await?;
        context.metrics.nodes_terminated.with_label_values(&[label(keys::NODE_POOL), label(keys::ZONE)]).inc();
    }
    context.patch_claim(claim, without_finalizer(claim.object.metadata.finalizers.iter().flatten())).await?;
    tracing::info!(nodeclaim = %claim.name, "terminated nodeclaim");
    let labels = [keys::NODE_POOL, keys::CAPACITY_TYPE, keys::ZONE].map(label);
    context.metrics.claims_terminated.with_label_values(&labels).inc();
    WHEN_CHANGED
}

/// Drains and lets go of our deleted nodes whose claim was removed by force, since no claim's task will.
pub async fn release_orphans(context: Arc<Context>) -> String {
    loop {
        let orphans: Vec<_> = {
            let inventory = &context.state.lock().inventory;
            let deleted =
                inventory.nodes().values().filter(|node| node.is_deleting && node.provider == context.provider.name());
            deleted.filter(|node| inventory.claim_of(node).is_none()).cloned().collect()
        };
        for node in &orphans {
            let release = async {
                context.edit_node(node, closing).await?;
                if evict_next_wave(&context, node).await == 0 { remove_node(&context, node).await } else { Ok(()) }
            };
            if let Err(error) = release.await {
                tracing::warn!(node = %node.name, %error, "cannot release a node that has no claim");
            }
        }
        tokio::time::sleep(RETRY_EVICTIONS).await;
    }
}

fn closing(node: &NodeRecord) -> Option<Value> {
    let taints: Vec<_> = node.taints.iter().cloned().chain([Taint::new(marks::DISRUPTED, "NoSchedule")]).collect();
    let patch = json!({"metadata": {"labels": {EXCLUDE_FROM_BALANCERS: "karpenter"}}, "spec": {"taints": taints}});
    (!node.has_taint(marks::DISRUPTED)).then_some(patch)
}

fn without_finalizer<'a>(finalizers: impl Iterator<Item = &'a String>) -> Value {
    json!({"metadata": {"finalizers": finalizers.filter(|own| *own != marks::FINALIZER).collect::<Vec<_>>()}})
}

async fn remove_node(context: &Context, node: &NodeRecord) -> Result<(), Error> {
    let removal = async {
        context.cluster.call(context.cluster.all::<Node>().delete(&node.name, &same_object(&node.uid))).await?;
        let is_ours = |node: &NodeRecord| node.finalizers.iter().any(|own| own == marks::FINALIZER);
        context.edit_node(node, |node| is_ours(node).then(|| without_finalizer(node.finalizers.iter()))).await
    };
    match removal.await {
        Err(error) if error.code() == Some(404) => Ok(()),
        result => Ok(result?),
    }
}

/// Returns how many pods the node still waits for.
async fn evict_next_wave(context: &Context, node: &NodeRecord) -> usize {
    let disrupted = tonnage_model::Taint::no_schedule(marks::DISRUPTED);
    // One that tolerates the taint would come straight back. A protected one still holds the node.
    let must_go = |pod: &PodRecord| {
        let is_stuck = pod.deleted.is_some_and(|deleted| Timestamp::now().duration_since(deleted) > STUCK_AFTER);
        pod.role != Role::Static && !is_stuck && (pod.is_protected() || !pod.shape().node_rules.tolerates(&disrupted))
    };
    let pods: Vec<(Key, PodRecord)> = {
        let inventory = &context.state.lock().inventory;
        inventory.pods_on(&node.name).filter(|(_, pod)| must_go(pod)).map(|(k, pod)| (k.clone(), pod.clone())).collect()
    };
    let wave = |pod: &PodRecord| (pod.shape().priority >= CRITICAL_PRIORITY, pod.role == Role::Daemon);
    let first = pods.iter().map(|(_, pod)| wave(pod)).min();
    let due = pods.iter().filter(|(_, pod)| Some(wave(pod)) == first && pod.deleted.is_none());
    join_all(due.map(|(key, pod)| evict(context, node, key, pod))).await;
    pods.len()
}

async fn evict(context: &Context, node: &NodeRecord, key: &Key, pod: &PodRecord) {
    let blocked =
        |cause: &str| context.events.warning(Subject::node(node), "FailedDraining", format!("Pod {key}: {cause}"));
    if pod.is_protected() {
        return blocked(&format!("it has the annotation {}", marks::DO_NOT_DISRUPT));
    }
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": key.name},
        "deleteOptions": {"preconditions": {"uid": pod.uid}}});
    let pods = Api::<Pod>::namespaced(context.cluster.client.clone(), &key.namespace);
    let params = PostParams::default();
    match context.cluster.call(pods.create_subresource::<_, Value>("eviction", &key.name, &params, &eviction)).await {
        Ok(_) => {
            context.events.normal(Subject::pod(key, &pod.uid), "Evicted", format!("Evicted from node {}", node.name))
        }
        Err(error) if matches!(error.code(), Some(404 | 409)) => {}
        Err(error) => blocked(&error.to_string()),
    }
}
