//! Removes the machine of a deleted claim: taint, drain, detach, terminate, release.

use std::time::Duration;

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tonnage_api::marks;
use tonnage_api::objects::{Node, Taint};
use tonnage_state::{ClaimRecord, Host, NodeRecord};

use super::{AGAIN, Error, Step, WHEN_CHANGED, drain, without_finalizer};
use crate::Context;
use crate::cluster::same_object;
use crate::events::Subject;

const EXCLUDE_FROM_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
pub const RETRY: Duration = Duration::from_secs(2);
/// The scheduler may have chosen the node just before it was tainted, so an empty one is looked at again.
const SHORTEST_DRAIN: SignedDuration = SignedDuration::from_secs(5);
const TERMINATING: &str = "InstanceTerminating";

/// `nodes` are those with the claim's provider ID.
pub async fn terminate(context: &Context, claim: &ClaimRecord, nodes: &[NodeRecord]) -> Step {
    if !claim.has_reached(TERMINATING) {
        if let Some(wait) = empty(context, claim, nodes).await? {
            return Ok(wait);
        }
        let claim = context.claim(&claim.name).unwrap_or_else(|| claim.clone());
        context.update_claim(&claim, |status| status.conditions.set_true(TERMINATING, jiff::Timestamp::now())).await?;
        return AGAIN;
    }
    context.cluster.ensure_mandate()?;
    let ending = context.provider.machines()?.terminate(&claim.name, claim.provider_id());
    context.metrics.time_provider(context.provider.name(), "Delete", ending).await?;
    for node in nodes {
        if is_guarded(node) || !node.is_deleting {
            context.events.normal(Subject::node(node), "Finalized", "Its machine is gone".into());
            remove_node(context, node).await?;
            context.metrics.node_terminated(claim, node);
        }
    }
    // Somebody else's finalizer may keep the Node, and the claim shows why it has no machine.
    if context.state.lock().inventory.nodes_of(claim).next().is_some() {
        return WHEN_CHANGED;
    }
    let finalizers = without_finalizer(claim.object.metadata.finalizers.iter().flatten());
    context.patch_claim(claim, json!({"metadata": {"finalizers": finalizers}})).await?;
    tracing::info!(nodeclaim = %claim.name, "terminated nodeclaim");
    context.events.normal(Subject::claim(&claim.object.metadata), "Finalized", "Its machine is gone".into());
    context.metrics.claim_terminated(claim);
    WHEN_CHANGED
}

/// When the drain ends whatever the pods say.
fn deadline(claim: &ClaimRecord) -> Option<Timestamp> {
    let deleted = claim.object.metadata.deletion_timestamp.as_ref()?.0;
    let stated = claim.annotation(marks::DRAIN_DEADLINE).and_then(|text| text.parse().ok());
    stated.or_else(|| deleted.checked_add(claim.grace_period()?).ok())
}

pub fn deadline_patch(deadline: Timestamp) -> Value {
    json!({"metadata": {"annotations": {marks::DRAIN_DEADLINE: deadline.strftime("%FT%TZ").to_string()}}})
}

/// Gets the pods and then the volumes off the machine. Returns how long to wait if some are left.
async fn empty(context: &Context, claim: &ClaimRecord, nodes: &[NodeRecord]) -> Result<Option<Duration>, Error> {
    for node in nodes {
        context.edit_node(node, closing).await?;
    }
    let deadline = deadline(claim);
    if let Some(deadline) = deadline.filter(|_| claim.annotation(marks::DRAIN_DEADLINE).is_none()) {
        context.patch_claim(claim, deadline_patch(deadline)).await?;
        let message = format!("All pods will be deleted by {}", deadline.strftime("%FT%TZ"));
        let host = Host::Claim(claim.name.clone());
        context.events.on_machine(&context.state.lock().inventory, &host, "TerminationGracePeriodExpiring", &message);
        return Ok(Some(Duration::ZERO));
    }
    let is_down = nodes.iter().all(|node| node.is_ready == Some(false));
    match claim.provider_id() {
        _ if nodes.is_empty() => return Ok(None),
        Some(id) if is_down && !context.provider.machines()?.exists(id).await.unwrap_or(true) => return Ok(None),
        _ => {}
    }

    let mut left = 0;
    for node in nodes {
        left += drain::next_wave(context, node, Some(claim), deadline).await;
    }
    let drained = claim.conditions().and_then(|conditions| conditions.get("Drained"));
    let has_looked_again = drained.is_some_and(|drained| {
        drained.status == "True" || Timestamp::now().duration_since(drained.last_transition_time.0) >= SHORTEST_DRAIN
    });
    if left > 0 || !has_looked_again {
        let message = "the node's pods are being evicted";
        context
            .update_claim(claim, |status| {
                status.conditions.set("Drained", None, "Draining", message, jiff::Timestamp::now())
            })
            .await?;
        return Ok(Some(RETRY));
    }

    let attached = {
        let inventory = &context.state.lock().inventory;
        let each = nodes.iter().flat_map(|node| inventory.attached_volumes(&node.name, |pod| !drain::awaits(pod)));
        each.sorted().join(", ")
    };
    let is_overdue = deadline.is_some_and(|deadline| deadline <= Timestamp::now());
    let message = format!("Volumes are still attached: {attached}");
    let edit = context.update_claim(claim, |status| {
        status.conditions.set_true("Drained", jiff::Timestamp::now());
        match (attached.is_empty(), is_overdue) {
            (true, _) => status.conditions.set_true("VolumesDetached", jiff::Timestamp::now()),
            (false, true) => status.conditions.set(
                "VolumesDetached",
                Some(false),
                "TerminationGracePeriodElapsed",
                &message,
                jiff::Timestamp::now(),
            ),
            (false, false) => status.conditions.set(
                "VolumesDetached",
                None,
                "AwaitingVolumeDetachment",
                &message,
                jiff::Timestamp::now(),
            ),
        }
    });
    edit.await?;
    if !claim.has_reached("Drained") {
        context.metrics.node_drained(claim);
    }
    if attached.is_empty() || is_overdue {
        return Ok(None);
    }
    nodes
        .iter()
        .for_each(|node| context.events.normal(Subject::node(node), "AwaitingVolumeDetachment", message.clone()));
    Ok(Some(RETRY))
}

/// The patch that keeps pods and traffic off a node that is leaving.
pub fn closing(node: &NodeRecord) -> Option<Value> {
    let others = node.taints.iter().filter(|taint| taint.key != marks::DISRUPTED).cloned();
    let taints: Vec<_> = others.chain([Taint::new(marks::DISRUPTED, "NoSchedule")]).collect();
    let patch = json!({"metadata": {"labels": {EXCLUDE_FROM_BALANCERS: "karpenter"}}, "spec": {"taints": taints}});
    (!node.has_taint(marks::DISRUPTED) || node.labels.get(EXCLUDE_FROM_BALANCERS).is_none()).then_some(patch)
}

/// Whether it has our finalizer.
pub fn is_guarded(node: &NodeRecord) -> bool {
    node.finalizers.iter().any(|own| own == marks::FINALIZER)
}

pub async fn remove_node(context: &Context, node: &NodeRecord) -> Result<(), Error> {
    let removal = async {
        context.cluster.call(context.cluster.all::<Node>().delete(&node.name, &same_object(&node.uid))).await?;
        let release = |node: &NodeRecord| {
            is_guarded(node).then(|| json!({"metadata": {"finalizers": without_finalizer(node.finalizers.iter())}}))
        };
        context.edit_node(node, release).await
    };
    match removal.await {
        Err(error) if error.code() == Some(404) => Ok(()),
        result => Ok(result?),
    }
}
