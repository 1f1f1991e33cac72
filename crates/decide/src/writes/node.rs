//! Changes to a Node that close it for its removal, open it again, or delete it.

use itertools::Itertools;
use serde_json::{Value, json};
use tonnage_api::marks;
use tonnage_api::objects::Taint;
use tonnage_state::NodeRecord;

use super::write::Write;
use crate::api::{Kind, Request, Verb};
use crate::context::Context;
use crate::state::commands::StoredCommand;

const EXCLUDE_FROM_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

pub fn patch(node: &NodeRecord, mut patch: Value) -> Write {
    patch["metadata"]["resourceVersion"] = node.version.as_str().into();
    Write::new(Request::named(Kind::Node, &node.name, Verb::Patch(patch)))
}

pub fn has_finalizer(node: &NodeRecord) -> bool {
    node.finalizers.iter().any(|finalizer| finalizer == marks::FINALIZER)
}

pub fn with_finalizer<'a>(finalizers: impl Iterator<Item = &'a String>) -> Value {
    finalizers.map(String::as_str).filter(|name| *name != marks::FINALIZER).chain([marks::FINALIZER]).collect()
}

pub fn without_finalizer<'a>(finalizers: impl Iterator<Item = &'a String>) -> Value {
    finalizers.map(String::as_str).filter(|name| *name != marks::FINALIZER).collect()
}

/// The node's taints with the one that goes before a drain, unless it has that already. Each peer has its own.
fn with_removal_taint(context: &Context, node: &NodeRecord, is_in_group: bool) -> Option<Vec<Taint>> {
    let taint = match is_in_group {
        true => Taint { value: context.now.as_second().to_string(), ..Taint::new(marks::TO_BE_DELETED, "NoSchedule") },
        false => Taint::new(marks::DISRUPTED, "NoSchedule"),
    };
    (!node.has_taint(&taint.key)).then(|| node.taints.iter().cloned().chain([taint]).collect())
}

/// Keeps new pods off a node that is chosen for removal, and stores its command there.
pub fn taint_for_removal(
    context: &Context,
    node: &NodeRecord,
    is_in_group: bool,
    command: Option<&StoredCommand>,
) -> Option<Write> {
    let mut change = json!({});
    if let Some(taints) = with_removal_taint(context, node, is_in_group) {
        change["spec"]["taints"] = json!(taints);
    }
    if let Some(command) = command.filter(|command| StoredCommand::on(node).as_ref() != Some(command)) {
        change["metadata"]["annotations"][marks::COMMAND] = json!(command).to_string().into();
    }
    (change != json!({})).then(|| patch(node, change))
}

/// Keeps pods and traffic off a node whose drain has begun.
pub fn close_for_drain(context: &Context, node: &NodeRecord, is_in_group: bool) -> Option<Write> {
    let mut change = json!({});
    if let Some(taints) = with_removal_taint(context, node, is_in_group) {
        change["spec"]["taints"] = json!(taints);
    }
    if is_in_group && context.settings.groups.cordon_node_before_terminating && !node.is_cordoned {
        change["metadata"]["annotations"][marks::DRAINING] = "cordon".into();
        change["spec"]["unschedulable"] = true.into();
    } else if !is_in_group && node.labels.get(EXCLUDE_FROM_BALANCERS).is_none() {
        change["metadata"]["labels"][EXCLUDE_FROM_BALANCERS] = "karpenter".into();
    }
    (change != json!({})).then(|| patch(node, change))
}

/// Whether it has any of the marks that [`reopen`] is for.
pub fn is_marked_for_removal(node: &NodeRecord, is_in_group: bool) -> bool {
    let taint = if is_in_group { marks::TO_BE_DELETED } else { marks::DISRUPTED };
    node.has_taint(taint) || node.command.is_some() || (is_in_group && node.is_cordoned_for_drain)
}

/// Takes off the marks of a removal. A cordon is lifted only if it was ours.
pub fn reopen(node: &NodeRecord, is_in_group: bool) -> Option<Write> {
    let uncordons = is_in_group && node.is_cordoned_for_drain;
    let keys = if is_in_group { &[marks::TO_BE_DELETED, marks::DELETION_CANDIDATE][..] } else { &[marks::DISRUPTED] };
    let is_lifted = |key: &str| keys.contains(&key) || (uncordons && key == tonnage_model::Taint::CORDON_KEY);
    let taints = node.taints.iter().filter(|taint| !is_lifted(&taint.key)).collect_vec();
    let mut change = json!({"metadata": {"annotations": {marks::COMMAND: null}}, "spec": {"taints": taints}});
    if uncordons {
        change["metadata"]["annotations"][marks::DRAINING] = Value::Null;
        change["spec"]["unschedulable"] = Value::Null;
    }
    (taints.len() < node.taints.len() || uncordons || node.command.is_some()).then(|| patch(node, change))
}

/// Cluster Autoscaler's soft taint, which steers the scheduler away from a node that is not needed.
pub fn set_deletion_candidate(context: &Context, node: &NodeRecord, is_candidate: bool) -> Option<Write> {
    set_soft_taint(node, marks::DELETION_CANDIDATE, is_candidate.then(|| context.now.as_second().to_string()))
}

/// The same for a pool's node that should empty.
pub fn set_spare(node: &NodeRecord, is_spare: bool) -> Option<Write> {
    set_soft_taint(node, marks::SPARE, is_spare.then(String::new))
}

fn set_soft_taint(node: &NodeRecord, key: &str, value: Option<String>) -> Option<Write> {
    if node.has_taint(key) == value.is_some() {
        return None;
    }
    let mut taints = node.taints.iter().filter(|taint| taint.key != key).cloned().collect_vec();
    taints.extend(value.map(|value| Taint { value, ..Taint::new(key, "PreferNoSchedule") }));
    Some(patch(node, json!({"spec": {"taints": taints}})))
}

/// The next of the two calls that remove a Node: its deletion, then that of our finalizer.
pub fn remove(node: &NodeRecord) -> Option<Write> {
    if !node.is_deleting {
        let delete = Verb::Delete { uid: Some(node.uid.clone()), grace_period: None };
        return Some(Write::new(Request::named(Kind::Node, &node.name, delete)));
    }
    let finalizers = without_finalizer(node.finalizers.iter());
    has_finalizer(node).then(|| patch(node, json!({"metadata": {"finalizers": finalizers}})))
}
