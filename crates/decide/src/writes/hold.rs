//! Changes to a Node's hold, which keeps the scheduler off it while Tonnage binds pods there.

use serde_json::{Value, json};
use tonnage_api::marks;
use tonnage_api::objects::Taint;
use tonnage_model::Name;
use tonnage_state::{ClaimRecord, ClusterState, Host, NodeRecord};

use super::node;
use super::write::Write;
use crate::context::Context;
use crate::state::State;
use crate::state::holds::{ActiveHold, Exposure, Holds};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HoldKind {
    Taint,
    /// Every DaemonSet tolerates a cordon, whatever its template says.
    Cordon,
}

impl HoldKind {
    pub fn on(node: &NodeRecord) -> Option<Self> {
        node.is_held().then_some(if node.is_held_by_cordon { Self::Cordon } else { Self::Taint })
    }

    /// The kind that lets all of the machine's daemons through, since it may need any of them to start.
    pub fn for_daemons(cluster: &mut ClusterState, host: &Host) -> Self {
        let (node, taint) = (cluster.planned_node(host), tonnage_model::Taint::no_schedule(marks::HOLD));
        let mut daemons = cluster.known_daemons().iter().filter(|daemon| daemon.runs_on(&node.labels, &node.taints));
        if daemons.all(|daemon| daemon.shape.node_rules.tolerates(&taint)) { Self::Taint } else { Self::Cordon }
    }
}

/// The hold that a node should get as it registers: none if we have no pod to bind there.
pub fn begin(context: &Context, state: &mut State, claim: &ClaimRecord, node: &NodeRecord) -> Option<HoldKind> {
    let (cluster, host) = (&mut state.cluster, Host::Claim(claim.name.clone()));
    let has_work = state.holds.awaits_evicted_pods(&host)
        || cluster.is_held_for_booking(&host)
        || cluster.nominees(&host).any(|(_, pod)| cluster.bindable_shape(pod).is_some());
    // Somebody else's cordon must not become ours to lift.
    if !state.may_bind || !has_work || (node.is_cordoned && !node.is_held_by_cordon) {
        return None;
    }
    // Only the write that adds the hold takes this taint off.
    let exposure = if node.has_taint(marks::UNREGISTERED) { Exposure::None } else { Exposure::Open };
    state.holds.active.insert(node.name.clone(), ActiveHold { exposure, ..ActiveHold::new(true, context.now) });
    cluster.daemons();
    Some(HoldKind::for_daemons(cluster, &host))
}

/// Closes a running node. Somebody must have requested its hold, or placement lifts it again.
pub fn close(context: &Context, holds: &mut Holds, node: &NodeRecord, kind: HoldKind) -> Option<Write> {
    holds.renew(&node.name, context.now);
    (!node.is_held()).then(|| set(node, Some(kind)))
}

/// Lifts the hold, unless a command or a resize has requested it meanwhile.
pub fn release(state: &mut State, node: &Name) -> Option<Write> {
    let host = state.cluster.host_of(node);
    let is_requested = state.holds.active.contains_key(node) && state.holds.awaits_evicted_pods(&host);
    if is_requested && !state.cluster.is_departing(&host) {
        return None;
    }
    state.holds.active.remove(node);
    state.cluster.nodes().get(node).filter(|node| node.is_held()).map(|node| set(node, None))
}

pub fn set(node: &NodeRecord, kind: Option<HoldKind>) -> Write {
    node::patch(node, extend_patch(node, json!({}), node.taints.clone(), kind))
}

/// Extends a patch so that the node ends with these taints and just this hold.
pub fn extend_patch(node: &NodeRecord, mut patch: Value, mut taints: Vec<Taint>, kind: Option<HoldKind>) -> Value {
    let kind = kind.filter(|kind| *kind == HoldKind::Taint || !node.is_cordoned || node.is_held_by_cordon);
    taints.retain(|taint| taint.key != marks::HOLD);
    if kind == Some(HoldKind::Taint) {
        taints.push(Taint::new(marks::HOLD, "NoSchedule"));
    }
    if kind == Some(HoldKind::Cordon) {
        patch["spec"]["unschedulable"] = true.into();
    } else if node.is_held_by_cordon {
        patch["spec"]["unschedulable"] = Value::Null;
        taints.retain(|taint| taint.key != tonnage_model::Taint::CORDON_KEY);
    }
    patch["spec"]["taints"] = json!(taints);
    patch["metadata"]["annotations"][marks::HOLD] =
        json!((kind == Some(HoldKind::Cordon)).then_some(marks::HELD_BY_CORDON));
    patch
}

/// The patch for `tonnage cleanup`. A taint that a peer writes too is lifted only beside a mark that shows it to be
/// Tonnage's.
pub fn cleanup_patch(node: &NodeRecord) -> Option<Value> {
    let is_of_drain = |key: &str| {
        node.is_cordoned_for_drain && [marks::TO_BE_DELETED, tonnage_model::Taint::CORDON_KEY].contains(&key)
    };
    let is_of_command = |key: &str| {
        node.command.is_some() && !node.is_deleting && [marks::TO_BE_DELETED, marks::DISRUPTED].contains(&key)
    };
    let taints = node
        .taints
        .iter()
        .filter(|taint| !is_of_drain(&taint.key) && !is_of_command(&taint.key) && taint.key != marks::SPARE)
        .cloned()
        .collect();
    let annotations = json!({marks::DRAINING: null, marks::COMMAND: null});
    let mut patch = json!({"metadata": {"resourceVersion": node.version, "annotations": annotations}});
    if node.is_cordoned_for_drain {
        patch["spec"]["unschedulable"] = Value::Null;
    }
    let is_closed =
        node.is_held() || node.is_cordoned_for_drain || node.command.is_some() || node.has_taint(marks::SPARE);
    is_closed.then(|| extend_patch(node, patch, taints, None))
}
