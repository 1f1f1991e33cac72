//! Takes one move through: taint, launch, wait, hold, look again, delete, steer. Until the delete it can roll back.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use itertools::Itertools;
use serde_json::json;
use tonnage_api::crd::NodeClaim;
use tonnage_api::marks;
use tonnage_api::objects::Taint;
use tonnage_model::Name;
use tonnage_state::{ClaimRecord, Host, Key, NodeRecord, Stored};

use super::look::{Hitch, look};
use super::moves::Undertaking;
use super::roll_back::roll_back;
use super::steering::steer;
use crate::cluster::Error;
use crate::events::Subject;
use crate::{Context, lifecycle, placement, provision};

pub const POLL: Duration = Duration::from_millis(500);
/// The scheduler may have chosen a node just before it was closed, and this lets that binding show.
pub const BINDINGS_LAND: Duration = Duration::from_secs(1);
/// How long a move whose replacements are ready waits for a budget or a place.
const PATIENCE: Duration = Duration::from_secs(120);
const ATTEMPTS: usize = 5;
pub const CONDITION: &str = "DisruptionReason";

fn node_of(context: &Context, host: &Host) -> Option<NodeRecord> {
    context.state.lock().inventory.parts_of(host).1.cloned()
}

pub async fn run(context: Arc<Context>, undertaking: Undertaking, claims: Vec<NodeClaim>) {
    let result = attempt(&context, &undertaking, claims).await;
    context.state.lock().moves.let_go(&undertaking.held_from_the_start());
    context.wake_placement.notify_one();
    if let Err(hitch) = result {
        roll_back(&context, &undertaking, hitch).await;
    }
}

async fn attempt(context: &Arc<Context>, undertaking: &Undertaking, claims: Vec<NodeClaim>) -> Result<(), Hitch> {
    let marked = join_all(undertaking.removed.iter().map(|claim| mark(context, claim, undertaking))).await;
    if let Err(hitch) = blame(undertaking, marked, "taint") {
        let inventory = &mut context.state.lock().inventory;
        claims.iter().for_each(|claim| NodeClaim::forget(inventory, &Key::of(&claim.metadata)));
        return Err(hitch);
    }
    let [_, reason, _] = undertaking.labels();
    join_all(claims.into_iter().map(|claim| provision::create(context.clone(), claim, reason.clone()))).await;
    for claim in
        undertaking.replacements.iter().filter_map(|name| context.claim(name).filter(|claim| claim.group().is_none()))
    {
        let subject = || Subject::claim(&claim.object.metadata);
        context.events.normal(
            subject(),
            "DisruptionLaunching",
            format!("Launching for a move: {}", undertaking.reason),
        );
        context.events.normal(subject(), "DisruptionWaitingReadiness", "The move waits for it to be ready".into());
    }

    if context.has_groups() {
        tokio::time::sleep(context.settings.groups.node_delete_delay_after_taint).await;
    }
    let (started, mut waiting_since) = (Instant::now(), None);
    loop {
        let mut outcome = look(context, &mut context.state.lock(), undertaking);
        if outcome.is_ok() {
            outcome = drain(context, undertaking).await;
        }
        match outcome {
            Err(Hitch::Starting) if started.elapsed() < context.settings.replacement_timeout => waiting_since = None,
            Err(Hitch::Waiting(_)) if waiting_since.get_or_insert_with(Instant::now).elapsed() < PATIENCE => {}
            outcome => return outcome,
        }
        tokio::time::sleep(POLL).await;
    }
}

/// `results` are for the claims that the move removes, in order.
fn blame(undertaking: &Undertaking, results: Vec<Result<(), Error>>, action: &str) -> Result<(), Hitch> {
    let refused = |claim: &Name, error| Hitch::Refused(claim.clone(), format!("cannot {action} {claim}: {error}"));
    undertaking
        .removed
        .iter()
        .zip(results)
        .try_for_each(|(claim, result)| result.map_err(|error| refused(claim, error)))
}

/// Gives the node the taint that goes before its removal.
pub async fn close(context: &Context, node: &NodeRecord) -> Result<(), Error> {
    let taint = if context.has_groups() { lifecycle::doom() } else { Taint::new(marks::DISRUPTED, "NoSchedule") };
    let tainted = |node: &NodeRecord| {
        let taints = node.taints.iter().chain([&taint]);
        (!node.has_taint(&taint.key)).then(|| json!({"spec": {"taints": taints.collect_vec()}}))
    };
    context.edit_node(node, tainted).await
}

async fn mark(context: &Context, name: &Name, undertaking: &Undertaking) -> Result<(), Error> {
    if let Some(node) = node_of(context, &Host::Claim(name.clone())) {
        close(context, &node).await?;
        if context.has_groups() {
            context.events.normal(
                Subject::node(&node),
                "ScaleDown",
                format!("Marked for removal: {}", undertaking.reason),
            );
        }
    }
    let reason = undertaking.reason.as_str();
    persist(context, name, |claim| async move {
        context
            .update_claim(&claim, |status| {
                status.conditions.set(CONDITION, Some(true), reason, reason, jiff::Timestamp::now())
            })
            .await
    })
    .await
}

/// Repeats a write, on the claim's newest version, while its failure may pass.
pub async fn persist<F: Future<Output = Result<(), Error>>>(
    context: &Context,
    name: &Name,
    write: impl Fn(ClaimRecord) -> F,
) -> Result<(), Error> {
    let mut result = Ok(());
    for _ in 0..ATTEMPTS {
        let Some(claim) = context.claim(name).filter(|claim| !claim.is_deleting()) else { return Ok(()) };
        result = write(claim).await;
        if !result.as_ref().is_err_and(|error| !error.is_refusal()) {
            break;
        }
        tokio::time::sleep(POLL).await;
    }
    result
}

async fn drain(context: &Context, undertaking: &Undertaking) -> Result<(), Hitch> {
    let Undertaking { fence, removed, .. } = undertaking;
    {
        let moves = &mut context.state.lock().moves;
        moves.keep(fence);
        moves.steered.extend(removed.iter().filter(|_| !fence.is_empty()).cloned());
    }
    let result = async {
        let nodes = fence.iter().filter_map(|host| node_of(context, host)).collect_vec();
        let held =
            join_all(nodes.iter().map(|node| placement::hold_again(context, node, placement::Hold::Taint))).await;
        if let Some(error) = held.into_iter().filter_map(Result::err).find(|error| error.code() != Some(404)) {
            return Err(Hitch::Failed(format!("cannot hold a node: {error}")));
        }
        tokio::time::sleep(BINDINGS_LAND).await;
        {
            let state = &mut *context.state.lock();
            look(context, state, undertaking)?;
            state.moves.committed.extend(removed.iter().cloned());
        }
        let deleted = join_all(removed.iter().map(|claim| delete(context, claim, undertaking))).await;
        steer(context, undertaking).await;
        blame(undertaking, deleted, "delete")
    };
    let result = result.await;
    let moves = &mut context.state.lock().moves;
    moves.let_go(fence);
    for claim in removed {
        moves.steered.remove(claim);
        moves.committed.remove(claim);
    }
    context.wake_placement.notify_one();
    result
}

async fn delete(context: &Context, name: &Name, undertaking: &Undertaking) -> Result<(), Error> {
    let [_, reason, _] = &undertaking.labels();
    persist(context, name, |claim| async move { context.remove_claim(&claim, reason).await }).await?;
    let (host, message) = (Host::Claim(name.clone()), format!("Disrupting: {}", undertaking.reason));
    context.events.on_machine(&context.state.lock().inventory, &host, "DisruptionTerminating", &message);
    Ok(())
}
