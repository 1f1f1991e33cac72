//! From a launched machine to a node that can run its pods.

use std::time::Duration;

use jiff::Timestamp;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};
use tonnage_api::marks;
use tonnage_api::objects::Taint;
use tonnage_model::keys;
use tonnage_state::convert::resources;
use tonnage_state::{ClaimRecord, ClusterState, NodeRecord};

use super::{AGAIN, Step, WHEN_CHANGED, note_registration, runs_pods, stop_counting_on, time_out, with_finalizer};
use crate::events::Subject;
use crate::{Context, placement};

pub async fn register(context: &Context, claim: &ClaimRecord, nodes: &[NodeRecord]) -> Step {
    let [node] = nodes else {
        if nodes.len() > 1 {
            let message = format!("{} nodes have its provider ID", nodes.len());
            context
                .update_claim(claim, |status| {
                    status.conditions.set(
                        "Registered",
                        Some(false),
                        "MultipleNodesFound",
                        &message,
                        jiff::Timestamp::now(),
                    )
                })
                .await?;
            // It is not known which of them is the machine, so none may be removed.
            stop_counting_on(context, claim);
            return WHEN_CHANGED;
        }
        let left = context.settings.registration_timeout.saturating_sub(claim.age(jiff::Timestamp::now()));
        if !left.is_zero() {
            return Ok(left);
        }
        let message = "its node did not join the cluster in time";
        let step = time_out(context, claim, "registration_timeout", message).await?;
        note_registration(context, claim, Some(("RegistrationFailed".into(), message.into())));
        return Ok(step);
    };

    let is_new = |node: &NodeRecord| node.labels.get(keys::REGISTERED).is_none();
    if is_new(node) && !node.has_taint(marks::UNREGISTERED) {
        let message = format!(
            "node {} joined without the {} taint, so pods may have landed early",
            node.name,
            marks::UNREGISTERED
        );
        context.events.warning(Subject::claim(&claim.object.metadata), "UnregisteredTaintMissing", message);
    }
    let hold = is_new(node).then(|| placement::begin_hold(context, claim, node)).flatten();
    context
        .edit_node(node, |node| is_new(node).then(|| placement::with_hold(node, adoption(claim, node), hold)))
        .await?;
    context
        .update_claim(claim, |status| {
            status.node_name = Some(node.name.to_string());
            status.conditions.set_true("Registered", jiff::Timestamp::now());
            status.conditions.set(
                "Initialized",
                None,
                "NodeNotReady",
                "the node has only just registered",
                jiff::Timestamp::now(),
            );
        })
        .await?;
    tracing::info!(nodeclaim = %claim.name, node = %node.name, "registered nodeclaim");
    let label = |key| claim.labels.text(key);
    context.metrics.nodes_created.with_label_values(&[label(keys::NODE_POOL), label(keys::ZONE)]).inc();
    note_registration(context, claim, None);
    AGAIN
}

/// The patch that makes a node the claim's, and the taints that it should then have.
fn adoption(claim: &ClaimRecord, node: &NodeRecord) -> (Value, Vec<Taint>) {
    let spec = &claim.object.spec;
    let mut taints: Vec<_> = node.taints.iter().filter(|taint| taint.key != marks::UNREGISTERED).cloned().collect();
    if node.labels.get(marks::DO_NOT_SYNC_TAINTS).is_none_or(|value| value != "true") {
        for taint in spec.taints.iter().chain(&spec.startup_taints) {
            if !taints.iter().any(|own| own.replaces(taint)) {
                taints.push(taint.clone());
            }
        }
    }
    let mut labels = claim.object.labels().clone();
    labels.insert(keys::REGISTERED.into(), "true".into());
    labels.insert(spec.node_class_ref.label_key(), spec.node_class_ref.name.clone());
    let mut annotations = claim.object.annotations().clone();
    annotations.retain(|key, _| {
        ![marks::PLANNED, marks::PLANNED_PODS, marks::COHORT, marks::REPLACES].contains(&key.as_str())
    });
    let mut owner = json!(claim.object.owner_ref(&()));
    owner["blockOwnerDeletion"] = true.into();
    let metadata = json!({
        "labels": labels,
        "annotations": annotations,
        "finalizers": with_finalizer(node.finalizers.iter()),
        "ownerReferences": [owner],
    });
    (json!({"metadata": metadata}), taints)
}

/// What the node still waits for, as a condition's reason and message.
fn outstanding(inventory: &ClusterState, claim: &ClaimRecord, node: &NodeRecord) -> Option<(&'static str, String)> {
    let spec = &claim.object.spec;
    if node.is_ready != Some(true) {
        return Some(("NodeNotReady", "the node is not Ready".into()));
    }
    if let Some(taint) = spec.startup_taints.iter().find(|taint| node.taints.iter().any(|own| own.replaces(taint))) {
        return Some(("StartupTaintsExist", format!("the node still has the taint {}:{}", taint.key, taint.effect)));
    }
    if let Some(taint) = node.ephemeral_taint() {
        return Some(("KnownEphemeralTaintsExist", format!("the node still has the taint {taint}")));
    }
    let requested = resources("", &spec.resources.as_ref()?.requests).ok()?;
    // A node never reports a resource that its devices back.
    let mut missing = requested.iter().filter(|(name, asked)| *asked > 0 && node.allocatable.get(name) == 0);
    let (missing, _) = missing.find(|(name, _)| !inventory.is_backed_by_devices(name))?;
    Some(("ResourceNotRegistered", format!("the node reports no {missing} yet")))
}

pub async fn initialize(context: &Context, claim: &ClaimRecord, node: &NodeRecord) -> Step {
    let outstanding = outstanding(&context.state.lock().inventory, claim, node);
    if let Some((reason, message)) = outstanding.filter(|_| !node.is_initialized()) {
        let registered = claim.conditions().and_then(|conditions| conditions.get("Registered"));
        let waited = registered.map(|registered| Timestamp::now().duration_since(registered.last_transition_time.0));
        let waited = waited.and_then(|waited| Duration::try_from(waited).ok()).unwrap_or_default();
        let left = context.settings.initialization_timeout.saturating_sub(waited);
        if left.is_zero() {
            if !runs_pods(context, claim) {
                return time_out(context, claim, "initialization_timeout", &message).await;
            }
            stop_counting_on(context, claim);
        }
        context
            .update_claim(claim, |status| {
                status.conditions.set("Initialized", None, reason, &message, jiff::Timestamp::now())
            })
            .await?;
        return if left.is_zero() { WHEN_CHANGED } else { Ok(left) };
    }
    let label = json!({"metadata": {"labels": {keys::INITIALIZED: "true"}}});
    context.edit_node(node, |node| (!node.is_initialized()).then(|| label.clone())).await?;
    context.wake_placement.notify_one();
    context.update_claim(claim, |status| status.conditions.set_true("Initialized", jiff::Timestamp::now())).await?;
    tracing::info!(nodeclaim = %claim.name, node = %node.name, "initialized nodeclaim");
    AGAIN
}
