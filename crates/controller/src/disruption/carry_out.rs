//! Takes one move through: taint, launch, wait, hold, look again, delete, steer. Until the delete it can roll back.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use itertools::Itertools;
use serde_json::json;
use tonnage_api::crd::NodeClaim;
use tonnage_api::objects::Taint;
use tonnage_api::{ClaimRecord, Host, Key, NodeRecord, Stored, marks};
use tonnage_model::Name;

use super::look::{Hitch, look};
use super::moves::Undertaking;
use crate::cluster::Error;
use crate::events::Subject;
use crate::state::State;
use crate::{Context, lifecycle, placement, provision};

const POLL: Duration = Duration::from_millis(500);
/// The scheduler may have chosen a node just before it was closed, and this lets that binding show.
const BINDINGS_LAND: Duration = Duration::from_secs(1);
/// How long a move whose replacements are ready waits for a budget or a place.
const PATIENCE: Duration = Duration::from_secs(120);
/// Running nodes are opened again once no pod has moved for this long, as when a budget makes the drain slow.
const STALL: Duration = Duration::from_secs(10);
/// And after this long in any case, with a little more for each pod.
const LONGEST_STEERING: [Duration; 2] = [Duration::from_secs(30), Duration::from_millis(50)];
const ATTEMPTS: usize = 5;
const CONDITION: &str = "DisruptionReason";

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
    for claim in undertaking.replacements.iter().filter_map(|name| context.claim(name)) {
        let subject = || Subject::claim(&claim.object.metadata);
        context.events.normal(
            subject(),
            "DisruptionLaunching",
            format!("Launching for a move: {}", undertaking.reason),
        );
        context.events.normal(subject(), "DisruptionWaitingReadiness", "The move waits for it to be ready".into());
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

async fn mark(context: &Context, name: &Name, undertaking: &Undertaking) -> Result<(), Error> {
    if let Some(node) = node_of(context, &Host::Claim(name.clone())) {
        let tainted = |node: &NodeRecord| {
            let taints = node.taints.iter().cloned().chain([Taint::new(marks::DISRUPTED, "NoSchedule")]);
            (!node.has_taint(marks::DISRUPTED)).then(|| json!({"spec": {"taints": taints.collect_vec()}}))
        };
        context.edit_node(&node, tainted).await?;
    }
    let reason = undertaking.reason.as_str();
    persist(context, name, |claim| async move {
        context.update_claim(&claim, |status| status.conditions.set(CONDITION, Some(true), reason, reason)).await
    })
    .await
}

/// Repeats a write, on the claim's newest version, while its failure may pass.
async fn persist<F: Future<Output = Result<(), Error>>>(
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
        let held = join_all(nodes.iter().map(|node| placement::hold_again(context, node))).await;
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

/// The steps that pods have yet to take to reach the held machines: eviction, coming back, binding.
fn steps_left(state: &State, fence: &[Host]) -> usize {
    let inventory = &state.inventory;
    let of_host = |host: &Host| {
        let pods = inventory.nominees(host).filter(|(_, pod)| inventory.can_steer(pod) && pod.is_evicted());
        let steps = pods.map(|(_, pod)| match &pod.node {
            Some(node) => {
                3 * usize::from(inventory.parts_of(&inventory.host_of(node)).0.is_some_and(ClaimRecord::is_deleting))
            }
            None => 1,
        });
        steps.sum::<usize>() + 2 * inventory.vacancies_on(host)
    };
    fence.iter().map(of_host).sum()
}

/// Waits while the placement loop binds the successors of the evicted pods.
async fn steer(context: &Context, undertaking: &Undertaking) {
    let longest = LONGEST_STEERING[0] + LONGEST_STEERING[1] * undertaking.pods.len() as u32;
    let (started, mut progressed, mut before) = (Instant::now(), Instant::now(), 0);
    while started.elapsed() < longest && progressed.elapsed() < STALL {
        match steps_left(&context.state.lock(), &undertaking.fence) {
            0 => return,
            left if left != before => (before, progressed) = (left, Instant::now()),
            _ => {}
        }
        tokio::time::sleep(POLL / 2).await;
    }
    tracing::info!(
        nodeclaims = undertaking.removed.join(", "),
        "a drain is slow, so its pods are left to the scheduler"
    );
}

async fn roll_back(context: &Arc<Context>, undertaking: &Undertaking, hitch: Hitch) {
    let (labels, metrics) = (undertaking.labels(), &context.metrics.disruption);
    metrics.failures.with_label_values(&labels).inc();
    let why = match &hitch {
        Hitch::Starting => "its replacement was not ready in time",
        Hitch::Waiting(why) | Hitch::Failed(why) | Hitch::Refused(_, why) => why,
        Hitch::Outdated(why) => {
            metrics.failed_validations.with_label_values(&labels[2..]).inc();
            why
        }
    };
    tracing::warn!(nodeclaims = undertaking.removed.join(", "), cause = why, "rolled back a move");
    let unused = {
        let state = &mut *context.state.lock();
        match &hitch {
            Hitch::Outdated(_) if undertaking.replacements.is_empty() => {}
            Hitch::Refused(claim, _) => state.moves.note_failure(std::slice::from_ref(claim), &undertaking.pools),
            _ => state.moves.note_failure(&undertaking.removed, &undertaking.pools),
        }
        for name in &undertaking.removed {
            let host = Host::Claim(name.clone());
            state.inventory.choose(name, false);
            let (Some(claim), Some(node)) = state.inventory.parts_of(&host) else { continue };
            if !claim.is_deleting() {
                let pods = state.inventory.pods_on(&node.name).map(|(key, _)| key.clone()).collect_vec();
                pods.iter().for_each(|key| state.inventory.withdraw(key));
                context.events.on_machine(
                    &state.inventory,
                    &host,
                    "DisruptionBlocked",
                    &format!("Its move is rolled back: {why}"),
                );
                lifecycle::wake(context, state, name);
            }
        }
        let inventory = &state.inventory;
        let is_unused = |claim: &&ClaimRecord| {
            let host = Host::Claim(claim.name.clone());
            let mut pods = inventory.nodes_of(claim).flat_map(|node| inventory.pods_on(&node.name));
            // One that is late is left to its own timeouts, so that it shows what it waits for.
            let is_late = matches!(hitch, Hitch::Starting) && !inventory.is_initialized(&host);
            let is_awaited = inventory.nominees(&host).next().is_some() || inventory.vacancies_on(&host) > 0;
            !claim.is_deleting() && !is_late && !is_awaited && pods.all(|(_, pod)| pod.is_fixture())
        };
        let claims = undertaking.replacements.iter().filter_map(|name| inventory.claims().get(name));
        claims.filter(is_unused).map(|claim| claim.name.clone()).collect_vec()
    };
    for name in &unused {
        if let Err(error) = persist(context, name, |claim| async move { context.delete_claim(&claim).await }).await {
            tracing::warn!(nodeclaim = %name, %error, "cannot delete the replacement of a move that was rolled back");
        }
    }
}

/// Takes the marks of a move off a machine that is in none.
pub async fn spare(context: &Context, claim: &ClaimRecord, node: &NodeRecord) -> Result<(), Error> {
    let is_free = || context.claim(&claim.name).is_some_and(|now| !now.is_chosen && !now.is_deleting());
    let untainted = |node: &NodeRecord| {
        let taints = node.taints.iter().filter(|taint| taint.key != marks::DISRUPTED).collect_vec();
        (node.has_taint(marks::DISRUPTED) && is_free()).then(|| json!({"spec": {"taints": taints}}))
    };
    context.edit_node(node, untainted).await?;
    context.update_claim(claim, |status| status.conditions.remove(CONDITION)).await
}

/// For a process that is about to stop.
pub async fn spare_all(context: &Context) {
    let chosen = {
        let inventory = &mut context.state.lock().inventory;
        let claims = inventory.claims().values().filter(|claim| claim.is_chosen && !claim.is_deleting());
        let chosen =
            claims.filter_map(|claim| Some((claim.clone(), inventory.nodes_of(claim).next()?.clone()))).collect_vec();
        chosen.iter().for_each(|(claim, _)| inventory.choose(&claim.name, false));
        chosen
    };
    join_all(chosen.iter().map(|(claim, node)| spare(context, claim, node))).await;
}
