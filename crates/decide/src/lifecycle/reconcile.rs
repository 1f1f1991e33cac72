//! Finds which phase a machine is in, and takes that phase's next step.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use itertools::Itertools;
use serde_json::json;
use tonnage_api::marks;
use tonnage_provider::Outcome;
use tonnage_state::{ClaimRecord, Host, NodeRecord};

use super::step::{Flow, Memory, RESYNC, Round, Step, send};
use super::{creation, garbage, interruption, launch, registration, termination, timeouts};
use crate::conditions::{DISRUPTION_REASON, REGISTERED};
use crate::context::Context;
use crate::events::Subject;
use crate::groups::removal;
use crate::ownership;
use crate::state::State;
use crate::state::commands::{StoredCommand, StoredPhase};
use crate::writes::{claim, node};

/// The process that drained a group's node may have asked for its removal, which a listing shows only after a moment.
const REMOVAL_SHOWS_AFTER: Duration = Duration::from_secs(20);

pub fn step(
    context: &Context,
    state: &mut State,
    host: &Host,
    round: &mut Round,
    memory: &mut Memory,
) -> Flow<Duration> {
    let name = match host {
        Host::Claim(name) => name,
        Host::Node(name) => return garbage::node_without_claim(context, state, name, round, memory),
    };
    let Some(claim) = state.cluster.claims().get(name).cloned() else {
        interruption::forget_notice(context, state, name);
        state.to_create.remove(name);
        return Break(Step::Done);
    };
    if claim.group().is_none() && claim.object.metadata.uid.is_none() {
        return creation::create_claim(context, state, &claim, round, memory);
    }
    if let Some(reason) = state.to_create.remove(name) {
        creation::report_creation(context, &state.cluster, &claim, reason);
    }
    if !ownership::is_ours(context, state, &claim) {
        return Break(Step::Done);
    }
    if let Some(error) = round.failure.take() {
        return timeouts::after_failed_write(context, state, &claim, error);
    }
    let nodes = state.cluster.nodes_of(&claim).cloned().collect_vec();
    let is_in_group = claim.group().is_some();
    if is_in_group && nodes.is_empty() {
        return Continue(RESYNC);
    }
    if !is_in_group {
        adopt(context, &claim, &nodes)?;
    }
    interruption::act_on_notice(context, state, &claim)?;
    // A machine that has just been launched is recorded first, since its cloud may not list it yet.
    let is_unrecorded = claim.provider_id().is_none() && matches!(round.launched, Some(Ok(Outcome::Launched(_))));
    if claim.is_deleting() && !is_unrecorded {
        return termination::terminate(context, state, &claim, &nodes, round, memory);
    }
    if claim.provider_id().is_none() {
        return launch::launch(context, state, &claim, round, memory);
    }
    if claim.annotation(marks::LAUNCH_ATTEMPT).is_some() {
        send(claim::patch(&claim, json!({"metadata": {"annotations": {marks::LAUNCH_ATTEMPT: null}}})))?;
    }
    match &nodes[..] {
        [node] if node.is_deleting && !is_in_group => send(claim::delete(context, &mut state.cluster, &claim))?,
        // The others still speak for the machine.
        [_, _, ..] if let Some(node) = nodes.iter().find(|node| node.is_deleting && node::has_finalizer(node)) => {
            return garbage::duplicate_node(context, state, node, round);
        }
        [node, ..] if !claim.is_chosen => {
            if let Some(wait) = clear_stale_command(context, state, &claim, node)? {
                return Continue(wait);
            }
        }
        _ => {}
    }
    let mut wait = registration::start_up(context, state, &claim, &nodes)?;
    if let Some(node) = nodes.first() {
        wait = termination::finish_surges(context, state, node, round)?.map_or(wait, |poll| poll.min(wait));
    }
    if is_in_group {
        return Continue(wait);
    }
    Continue(wait.min(garbage::claim_without_machine(context, state, &claim, &nodes, round)?))
}

/// Marks a claim and its node as ours. The finalizer comes before the machine, so that no deletion can leave one behind.
fn adopt(context: &Context, claim: &ClaimRecord, nodes: &[NodeRecord]) -> Flow {
    let Some((_, supplier)) = context.suppliers.of_class(&claim.object.spec.node_class_ref) else {
        return Continue(());
    };
    if claim.annotation(marks::PROVIDER).is_none() || (!ownership::has_finalizer(claim) && !claim.is_deleting()) {
        let mut patch = json!({"metadata": {"annotations": {marks::PROVIDER: supplier.name}}});
        if !claim.is_deleting() {
            patch["metadata"]["finalizers"] = node::with_finalizer(claim.object.metadata.finalizers.iter().flatten());
        }
        let (name, was_launched) = (claim.name.clone(), claim.provider_id().is_some());
        send(claim::patch(claim, patch).on_success(move |_, _| {
            if was_launched {
                tracing::info!(nodeclaim = %name, "adopted nodeclaim");
            }
        }))?;
    }
    match nodes {
        [node] => garbage::adopt_node(node, supplier),
        _ => Continue(()),
    }
}

/// For a node with the marks of a command that this process is not carrying out. A command that an earlier leader had
/// begun to drain is taken up again, and any other is rolled back. Returns how long to wait if it is too early to say.
fn clear_stale_command(
    context: &Context,
    state: &mut State,
    claim: &ClaimRecord,
    node: &NodeRecord,
) -> Flow<Option<Duration>> {
    let is_in_group = claim.group().is_some();
    if node::is_marked_for_removal(node, is_in_group) {
        let wait = REMOVAL_SHOWS_AFTER.saturating_sub(claim.age(context.now));
        if is_in_group
            && !claim.has_reached(REGISTERED)
            && !wait.is_zero()
            && !timeouts::runs_pods(&state.cluster, claim)
        {
            return Continue(Some(wait));
        }
        let stored = StoredCommand::on(node).filter(|stored| stored.phase == StoredPhase::Draining);
        let stored = stored.filter(|_| !is_in_group || removal::may_scale_down(context, state));
        if let Some(stored) = stored.filter(|stored| state.commands.may_resume(stored, &claim.name)) {
            state.commands.resume(context, &mut state.cluster, claim, stored.reason());
            return Continue(None);
        }
        state.cluster.cancel_move(&claim.name);
        let subject = is_in_group.then(|| Subject::node(node));
        send(node::reopen(node, is_in_group).map(|write| {
            write.on_success(|context, _| {
                if let Some(subject) = subject {
                    context.normal(subject, "ClusterAutoscalerCleanup", "It is no longer being removed");
                }
            })
        }))?;
    }
    if claim.moving_pods.is_some() {
        state.cluster.choose(&claim.name, false);
    }
    if claim.has_reached(DISRUPTION_REASON) {
        send(claim::update_status(context, &mut state.cluster, claim, |status| {
            status.conditions.remove(DISRUPTION_REASON)
        }))?;
    }
    Continue(None)
}
