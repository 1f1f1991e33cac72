//! The life of a group's machine that has a Node: hold it, wait until it has started, and open it after a failed drain.

use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use serde_json::{Value, json};
use tonnage_api::marks;
use tonnage_api::objects::Taint;
use tonnage_model::{Labels, keys};
use tonnage_state::{ClaimRecord, NodeRecord};

use super::{AGAIN, Step, WHEN_CHANGED, member_drain, termination};
use crate::cluster::Error;
use crate::events::Subject;
use crate::groups::{self, Readiness};
use crate::{Context, placement};

/// The process that drained a node may have asked for its removal, which a listing shows only after a moment.
const REMOVAL_SHOWS_AFTER: Duration = Duration::from_secs(20);

pub async fn step(context: &Context, claim: &ClaimRecord) -> Step {
    let Some(node) = context.state.lock().inventory.nodes_of(claim).next().cloned() else { return WHEN_CHANGED };
    if claim.is_deleting() {
        return member_drain::drain(context, claim, &node).await;
    }
    if !claim.is_chosen && (node.has_taint(marks::TO_BE_DELETED) || node.is_cordoned_for_drain) {
        let wait = REMOVAL_SHOWS_AFTER.saturating_sub(claim.age(jiff::Timestamp::now()));
        if !claim.has_reached("Registered") && !wait.is_zero() && !super::runs_pods(context, claim) {
            return Ok(wait);
        }
        reopen(context, &node).await?;
        context.events.normal(Subject::node(&node), "ClusterAutoscalerCleanup", "It is no longer being removed".into());
    }
    let is_registered = claim.has_reached("Registered");
    let hold = (!is_registered).then(|| placement::begin_hold(context, claim, &node)).flatten();
    let (labels, taints) = from_pool(context, claim);
    let edit = |node: &NodeRecord| {
        let added = taints.iter().filter(|taint| !is_registered && node.taints.iter().all(|own| !own.replaces(taint)));
        let taints = node.taints.iter().chain(added).cloned().collect_vec();
        let patch = pool_patch(context, node, &labels);
        match hold.is_some() || taints.len() > node.taints.len() {
            true => Some(placement::with_hold(node, (patch.unwrap_or(json!({})), taints), hold)),
            false => patch,
        }
    };
    context.edit_node(&node, edit).await?;
    if !is_registered {
        context.update_claim(claim, |status| status.conditions.set_true("Registered", jiff::Timestamp::now())).await?;
        return AGAIN;
    }
    if claim.has_reached("Initialized") { WHEN_CHANGED } else { initialize(context, claim, &node).await }
}

/// The labels of its NodePool, and its taints if the machine was bought for that pool.
fn from_pool(context: &Context, claim: &ClaimRecord) -> (Labels, Vec<Taint>) {
    let state = context.state.lock();
    let account = claim.group().and_then(|id| state.groups.accounts.get(id));
    let pool = account.and_then(|own| state.inventory.pools().get_key_value(own.pool.as_ref()?));
    let Some((account, (name, pool))) = account.zip(pool) else { return Default::default() };
    let taints = pool.spec.template.spec.taints.iter().filter(|_| claim.annotation(marks::PLANNED).is_some());
    (groups::pool_labels(account, name, pool), taints.cloned().collect())
}

/// Adds the labels that the node lacks, and takes back a pool's name that we gave it.
fn pool_patch(context: &Context, node: &NodeRecord, labels: &Labels) -> Option<Value> {
    let is_due = |key: &str, value| node.labels.get(key).is_none_or(|own| key == keys::NODE_POOL && own != value);
    let due: serde_json::Map<_, _> = labels
        .iter()
        .filter(|(key, value)| is_due(key, *value))
        .map(|(key, value)| (key.to_string(), value.as_str().into()))
        .collect();
    let is_released = labels.get(keys::NODE_POOL).is_none() && node.provider == context.provider.name();
    match due.is_empty() {
        true => is_released
            .then(|| json!({"metadata": {"labels": {keys::NODE_POOL: null}, "annotations": {marks::PROVIDER: null}}})),
        false => Some(json!({"metadata": {"labels": due, "annotations": {marks::PROVIDER: context.provider.name()}}})),
    }
}

/// A node that has had its time to start is taken as it is.
async fn initialize(context: &Context, claim: &ClaimRecord, node: &NodeRecord) -> Step {
    let rules = &context.settings.groups;
    let left = {
        let state = &mut *context.state.lock();
        let lifting = node.parsed_taints.iter().filter(|taint| rules.is_startup_taint(taint)).cloned().collect();
        state.inventory.edit_member(&claim.name, |record| record.startup_taints = lifting);
        let account = claim.group().and_then(|id| state.groups.accounts.get(id));
        let starting = account
            .filter(|own| own.readiness(node, rules) == Readiness::NotStarted || node.ephemeral_taint().is_some());
        starting.map(|own| own.startup_time(rules).saturating_sub(groups::age(node))).unwrap_or_default()
    };
    if !left.is_zero() {
        return Ok(left);
    }
    context.update_claim(claim, |status| status.conditions.set_true("Initialized", jiff::Timestamp::now())).await?;
    context.wake_placement.notify_one();
    context.wake_groups.notify_one();
    WHEN_CHANGED
}

/// Takes off the marks of a removal. A cordon is lifted only if it was ours.
pub async fn reopen(context: &Context, node: &NodeRecord) -> Result<(), Error> {
    let edit = |node: &NodeRecord| {
        let is_own = |taint: &Taint| {
            [marks::TO_BE_DELETED, marks::DELETION_CANDIDATE].contains(&taint.key.as_str())
                || (node.is_cordoned_for_drain && taint.key == tonnage_model::Taint::CORDON_KEY)
        };
        let taints = node.taints.iter().filter(|taint| !is_own(taint)).collect_vec();
        let mut patch = json!({"metadata": {"annotations": {marks::DRAINING: null}}, "spec": {"taints": taints}});
        if node.is_cordoned_for_drain {
            patch["spec"]["unschedulable"] = Value::Null;
        }
        (taints.len() < node.taints.len() || node.is_cordoned_for_drain).then_some(patch)
    };
    context.edit_node(node, edit).await
}

/// For a node whose group is no longer ours.
pub async fn abandon_member(context: Arc<Context>, node: NodeRecord) {
    if let Err(error) = reopen(&context, &node).await {
        tracing::warn!(node = %node.name, %error, "cannot open a node whose group is gone");
    }
}

/// Deletes the Node of a machine that is gone. A cloud controller would too, where there is one.
pub async fn bury(context: Arc<Context>, node: NodeRecord) {
    if let Err(error) = termination::remove_node(&context, &node).await {
        tracing::warn!(node = %node.name, %error, "cannot delete the Node of a machine that is gone");
    }
}
