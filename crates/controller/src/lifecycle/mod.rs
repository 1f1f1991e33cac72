//! Takes each claim through launch, registration, initialisation and removal.
//!
//! Every claim has a task of its own, so that a slow one blocks nothing else. Each step reads the state afresh and
//! is safe to repeat, so a restart carries on where the last process stopped.

mod collection;
mod drain;
mod evictions;
mod launch;
mod member;
mod member_drain;
mod startup;
mod termination;

use std::sync::Arc;
use std::time::Duration;

pub use collection::{collect_machines, release_orphans};
pub use drain::announce_protection;
pub use evictions::Evictions;
pub use member::{abandon_member, bury, reopen};
pub use member_drain::{doom, last_objection};
use serde_json::{Value, json};
pub use termination::deadline_patch;
use tokio::sync::Notify;
use tonnage_api::marks;
use tonnage_model::{Name, keys};
use tonnage_state::{ClaimRecord, Host, NodeRecord};

use crate::state::State;
use crate::{Context, cluster, disruption};

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Cluster(#[from] cluster::Error),
    #[error(transparent)]
    Cloud(#[from] tonnage_provider::Error),
}

/// How long until the claim needs another look, if nothing about it changes first.
type Step = Result<Duration, Error>;
const AGAIN: Step = Ok(Duration::ZERO);
const WHEN_CHANGED: Step = Ok(Duration::from_secs(300));

pub fn start(context: &Arc<Context>) {
    let state = &mut *context.state.lock();
    for name in state.inventory.claims().keys().cloned().collect::<Vec<_>>() {
        wake(context, state, &name);
    }
}

pub fn wake(context: &Arc<Context>, state: &mut State, claim: &Name) {
    if let Some(task) = state.claim_tasks.get(claim) {
        task.notify_one();
    } else if own_claim(context, state, claim).is_some() {
        let task = Arc::new(Notify::new());
        state.claim_tasks.insert(claim.clone(), task.clone());
        context.tasks.spawn(tend(context.clone(), claim.clone(), task));
    }
}

/// A claim is ours if our provider launched it, is asked to and nobody else has begun, or may take it over.
pub fn is_ours(context: &Context, state: &State, claim: &ClaimRecord) -> bool {
    let Ok(provider) = context.provider.machines() else {
        return claim.group().is_some() || context.follows_any_class();
    };
    let is_untouched = || claim.provider_id().is_none() && !has_finalizer(claim) && !claim.is_deleting();
    // No program guards it, and it says that it has a Node where there is none.
    let is_debris =
        || !has_finalizer(claim) && claim.has_reached("Registered") && state.inventory.nodes_of(claim).next().is_none();
    let is_adoptable =
        || state.may_adopt && (claim.provider_id().is_none_or(|id| provider.recognizes(id)) || is_debris());
    claim.object.metadata.uid.is_some()
        && context.serves(&claim.object.spec.node_class_ref)
        && claim
            .annotation(marks::PROVIDER)
            .map_or_else(|| is_untouched() || is_adoptable(), |maker| maker == context.provider.name())
}

fn own_claim<'s>(context: &Context, state: &'s State, name: &Name) -> Option<&'s ClaimRecord> {
    state.inventory.claims().get(name).filter(|claim| state.is_leading && is_ours(context, state, claim))
}

/// Stops keeping pods for other programs' claims that show no sign of giving a node. We cannot time those out.
pub fn discount_foreign_claims(context: &Context, state: &mut State) {
    let doubtful = state.inventory.claims().values().filter(|claim| {
        claim.object.metadata.uid.is_some()
            && !state.inventory.has_started(&Host::Claim(claim.name.clone()))
            && own_claim(context, state, &claim.name).is_none()
            && (claim.provider_id().is_none()
                || claim.age(jiff::Timestamp::now()) > context.settings.registration_timeout)
    });
    for name in doubtful.map(|claim| claim.name.clone()).collect::<Vec<_>>() {
        state.inventory.give_up_waiting(&name);
    }
}

fn has_finalizer(claim: &ClaimRecord) -> bool {
    claim.object.metadata.finalizers.iter().flatten().any(|finalizer| finalizer == marks::FINALIZER)
}

async fn tend(context: Arc<Context>, name: Name, woken: Arc<Notify>) {
    let mut backoff = FIRST_BACKOFF;
    loop {
        let claim = {
            let state = &mut *context.state.lock();
            let Some(claim) = own_claim(&context, state, &name).cloned() else {
                state.claim_tasks.remove(&name);
                return;
            };
            claim
        };
        let result = match Box::pin(step(&context, &claim)).await {
            Err(Error::Cluster(error)) if error.is_refusal() && claim.group().is_none() => {
                Box::pin(refused(&context, &claim, error)).await
            }
            result => result,
        };
        drop(claim);
        match result {
            Ok(wait) => {
                backoff = FIRST_BACKOFF;
                if !wait.is_zero() {
                    let _ = tokio::time::timeout(wait, woken.notified()).await;
                }
            }
            Err(error) => {
                if !matches!(&error, Error::Cluster(error) if error.is_outdated()) {
                    tracing::warn!(nodeclaim = %name, %error, "a step failed and will be repeated");
                }
                tokio::time::sleep(backoff).await;
                backoff = LONGEST_BACKOFF.min(backoff * 2);
            }
        }
    }
}

async fn step(context: &Context, claim: &ClaimRecord) -> Step {
    if claim.group().is_some() {
        return member::step(context, claim).await;
    }
    // The finalizer comes before the machine, so that no deletion can leave one behind.
    if claim.annotation(marks::PROVIDER).is_none() || (!has_finalizer(claim) && !claim.is_deleting()) {
        let mut patch = json!({"metadata": {"annotations": {marks::PROVIDER: context.provider.name()}}});
        if !claim.is_deleting() {
            patch["metadata"]["finalizers"] = with_finalizer(claim.object.metadata.finalizers.iter().flatten());
        }
        context.patch_claim(claim, patch).await?;
        claim.provider_id().inspect(|_| tracing::info!(nodeclaim = %claim.name, "adopted nodeclaim"));
        return AGAIN;
    }
    let nodes: Vec<_> = context.state.lock().inventory.nodes_of(claim).cloned().collect();
    if let [node] = &nodes[..] {
        adopt(context, node).await?;
    }
    if claim.is_deleting() {
        return if has_finalizer(claim) { termination::terminate(context, claim, &nodes).await } else { WHEN_CHANGED };
    }
    if claim.provider_id().is_none() {
        return launch::launch(context, claim).await;
    }
    let is_marked = |node: &NodeRecord| node.has_taint(marks::DISRUPTED) || claim.has_reached("DisruptionReason");
    match nodes.as_slice() {
        [node] if node.is_deleting => context.delete_claim(claim).await.map_err(Error::from).and(AGAIN),
        // The others still speak for the machine.
        [_, _, ..] if let Some(node) = nodes.iter().find(|node| node.is_deleting && termination::is_guarded(node)) => {
            collection::let_go(context, node).await.map(|_| termination::RETRY)
        }
        [node] if is_marked(node) && !claim.is_chosen => {
            disruption::spare(context, claim, node).await.map_err(Error::from).and(AGAIN)
        }
        _ if !claim.has_reached("Registered") => startup::register(context, claim, &nodes).await,
        [] => collection::without_node(context, claim).await,
        [node, ..] if !claim.has_reached("Initialized") => {
            let wait = startup::initialize(context, claim, node).await?;
            // No timeout removes a node that has pods.
            let is_stuck = node.is_ready == Some(false) && runs_pods(context, claim);
            if is_stuck { Ok(wait.min(collection::without_machine(context, claim).await?)) } else { Ok(wait) }
        }
        [node] if node.is_ready == Some(false) => collection::without_machine(context, claim).await,
        _ => WHEN_CHANGED,
    }
}

/// Marks a node that another program registered as ours.
async fn adopt(context: &Context, node: &NodeRecord) -> Result<(), cluster::Error> {
    let own = json!({"metadata": {"annotations": {marks::PROVIDER: context.provider.name()}}});
    let is_unmarked = |node: &NodeRecord| node.provider.is_empty() && node.labels.get(keys::REGISTERED).is_some();
    context.edit_node(node, |node| is_unmarked(node).then(|| own.clone())).await
}

fn with_finalizer<'a>(finalizers: impl Iterator<Item = &'a String>) -> Value {
    finalizers.map(String::as_str).filter(|own| *own != marks::FINALIZER).chain([marks::FINALIZER]).collect()
}

fn without_finalizer<'a>(finalizers: impl Iterator<Item = &'a String>) -> Value {
    finalizers.map(String::as_str).filter(|own| *own != marks::FINALIZER).collect()
}

/// The timeouts hold for a step that the API server keeps refusing, too.
async fn refused(context: &Context, claim: &ClaimRecord, error: cluster::Error) -> Step {
    let settings = &context.settings;
    let (timeout, reason) = match claim.provider_id() {
        None => (settings.launch_timeout, "launch_timeout"),
        Some(_) => (settings.registration_timeout, "registration_timeout"),
    };
    if claim.is_deleting() || claim.age(jiff::Timestamp::now()) < timeout {
        return Err(error.into());
    }
    if claim.has_reached("Registered") || runs_pods(context, claim) {
        stop_counting_on(context, claim);
        return Err(error.into());
    }
    time_out(context, claim, reason, &error.to_string()).await
}

/// Whether the machine has any pod but its daemons. Such a machine is never removed for failing to start.
fn runs_pods(context: &Context, claim: &ClaimRecord) -> bool {
    let inventory = &context.state.lock().inventory;
    inventory.nodes_of(claim).flat_map(|node| inventory.pods_on(&node.name)).any(|(_, pod)| !pod.is_fixture())
}

/// Keeps the machine as it is, and lets the pods that wait for it get another.
fn stop_counting_on(context: &Context, claim: &ClaimRecord) {
    context.state.lock().inventory.give_up_waiting(&claim.name);
}

/// Deletes a claim that will not give a working node. Its pods are in the next plan.
async fn abandon(context: &Context, claim: &ClaimRecord, reason: &'static str, detail: &str) -> Step {
    context.remove_claim(claim, reason).await?;
    tracing::warn!(nodeclaim = %claim.name, reason, detail, "deleted a nodeclaim that gave no node");
    AGAIN
}

/// The same, and plans at once. That is safe only after a wait: a claim that failed at once could fail without end.
async fn time_out(context: &Context, claim: &ClaimRecord, reason: &'static str, detail: &str) -> Step {
    abandon(context, claim, reason, detail).await.inspect(|_| context.batch.trigger_now())
}

/// `failure` is a condition's reason and message.
fn note_registration(context: &Context, claim: &ClaimRecord, failure: Option<(String, String)>) {
    if let Some(pool) = claim.pool() {
        context.state.lock().registrations.entry(pool.clone()).or_default().record(failure);
        context.wake_pools.notify_one();
    }
}
