//! Creates a reserved claim, and gets it a machine, one offering at a time.

use std::collections::BTreeMap;
use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use itertools::Itertools;
use kube_core::ResourceExt;
use serde_json::json;
use tonnage_api::marks;
use tonnage_api::objects::Amount;
use tonnage_model::{CapacityType, Name, Offer, keys};
use tonnage_provider::{Error as ProviderError, Machine};
use tonnage_state::convert::Choice;
use tonnage_state::{ClaimRecord, ClusterState, Host, convert};

use super::step::{Flow, Memory, RESYNC, Round, Step, send};
use super::timeouts::{GiveUp, Replan};
use crate::action::LaunchOrder;
use crate::api::{Kind, Request, Verb};
use crate::conditions::{INITIALIZED, LAUNCHED, REGISTERED};
use crate::context::Context;
use crate::events::Subject;
use crate::metric;
use crate::state::State;
use crate::supply::pools;
use crate::writes::claim;
use crate::writes::write::Write;

const CREATE_ATTEMPTS: u32 = 3;
const CREATE_PAUSE: Duration = Duration::from_millis(250);
const TYPES_IN_LOG: usize = 5;
/// A planned claim falls back to offerings up to this much dearer. Past that, a fresh plan is likely to be cheaper.
const FALLBACK_MARKUP: f64 = 1.25;
/// How long a launch that is due to time out may still take to report a machine that it has already made.
const LAST_CHANCE: Duration = Duration::from_secs(1);

/// The claim's name is fixed, so repeating a call whose answer was lost cannot make a second claim.
pub fn create_claim(
    context: &Context,
    state: &mut State,
    claim: &ClaimRecord,
    round: &mut Round,
    memory: &mut Memory,
) -> Flow<Duration> {
    if !state.to_create.contains_key(&claim.name) {
        return Continue(RESYNC);
    }
    let Some(error) = round.failure.take() else {
        return Break(Step::Write(Write::new(Request::named(
            Kind::NodeClaim,
            &claim.name,
            Verb::Create(json!(claim.object)),
        ))));
    };
    memory.failed_creations += 1;
    if error.is_transient() && memory.failed_creations < CREATE_ATTEMPTS {
        return Continue(CREATE_PAUSE * (memory.failed_creations + 1));
    }
    let pool = claim.labels.text(keys::NODE_POOL);
    tracing::error!(nodeclaim = %claim.name, nodepool = pool, %error, "cannot create a nodeclaim");
    if let Some(object) = state.cluster.pools().get(pool) {
        // Without the random name, repeated failures are one event.
        context.warning(Subject::pool(&object.metadata), "FailedCreate", error.to_string().replace(&*claim.name, "…"));
    }
    state.to_create.remove(&claim.name);
    state.cluster.forget_claim(&claim.name);
    Break(Step::Done)
}

/// `reason` is the label of the metric.
pub fn report_creation(context: &Context, cluster: &ClusterState, claim: &ClaimRecord, reason: &str) {
    let types = claim.object.spec.requirements.first().map_or(&[][..], |requirement| &requirement.values);
    let mut instance_types = types.iter().take(TYPES_IN_LOG).join(", ");
    if types.len() > TYPES_IN_LOG {
        instance_types += &format!(" and {} more", types.len() - TYPES_IN_LOG);
    }
    let (pool, pods) = (claim.labels.text(keys::NODE_POOL), cluster.nominees(&Host::Claim(claim.name.clone())).count());
    tracing::info!(nodeclaim = %claim.name, nodepool = pool, pods, instance_types, "created nodeclaim");
    let relaxed = claim.annotation(marks::MIN_VALUES_RELAXED).unwrap_or_default();
    context.count(&metric::CLAIMS_CREATED, &[reason, pool, relaxed]);
}

pub struct Attempt {
    pub supplier: usize,
    pub kind: Name,
    pub offer: Offer,
}

pub fn note_answer(
    context: &Context,
    state: &mut State,
    round: &mut Round,
    attempt: &Attempt,
    answer: Result<Machine, ProviderError>,
) {
    let Attempt { supplier, kind, offer } = attempt;
    if let Err(ProviderError::OutOfStock) = answer {
        tracing::warn!(instance_type = %kind, zone = %offer.zone, capacity_type = %offer.capacity_type, "out of stock");
        state.unavailable[*supplier].insert(kind, offer, context.settings.stock_out_duration, context.now);
        round.out_of_stock.push((kind.clone(), offer.clone()));
    } else {
        round.launched = Some(answer);
    }
}

pub fn launch(context: &Context, state: &mut State, claim: &ClaimRecord, round: &mut Round) -> Flow<Duration> {
    match &round.launched {
        None => {}
        Some(Ok(machine)) => return record(context, state, claim, machine),
        Some(Err(error)) => {
            report_failure(context, state, claim, &error.to_string())?;
            return Break(Step::Fail(ProviderError::Failed(error.to_string()).into()));
        }
    }
    let reference = &claim.object.spec.node_class_ref;
    let Some((supplier, _)) = context.suppliers.of_class(reference) else { return Break(Step::Done) };
    let class = match pools::ready_class(state, reference) {
        Ok(class) => class.clone(),
        Err(error) if state.class(reference).is_some() => {
            return GiveUp::new("nodeclass_not_ready", error.message, Replan::NextBatch).delete(context, state, claim);
        }
        Err(error) => return out_of_capacity(context, state, claim, error.message, Replan::NextBatch),
    };
    let catalog = state.cluster.catalog_for(&claim.object, claim.labels.text(keys::NODE_POOL));
    let choices = match convert::choices(&claim.object, &catalog) {
        Ok(choices) => choices,
        Err(error) => {
            report_failure(context, state, claim, &error.to_string())?;
            return Break(Step::Fail(error.into()));
        }
    };
    let is_out = |state: &State, choice: &Choice| {
        let was_tried = |(kind, offer): &(Name, Offer)| {
            *kind == choice.kind.name
                && (&offer.zone, offer.capacity_type) == (&choice.offer.zone, choice.offer.capacity_type)
        };
        state.unavailable[supplier].contains(choice.kind, choice.offer, context.now)
            || round.out_of_stock.iter().any(was_tried)
    };
    let planned = choices.first().filter(|_| claim.annotation(marks::PLANNED).is_some());
    let ceiling = planned.map_or(f64::INFINITY, |planned| planned.offer.price.dollars() * FALLBACK_MARKUP);
    for choice in choices.iter().filter(|choice| choice.offer.price.dollars() <= ceiling) {
        if !is_out(state, choice) && is_within_limits(&mut state.cluster, claim, choice) {
            state.cluster.expect_machine(&claim.name, choice);
            let order = LaunchOrder {
                claim: claim.object.clone(),
                class,
                kind: choice.kind.clone(),
                offer: choice.offer.clone(),
                labels: choice.labels(&claim.object),
                timeout: context.settings.launch_timeout.saturating_sub(claim.age(context.now)).max(LAST_CHANCE),
            };
            return Break(Step::Launch { supplier, order: Box::new(order) });
        }
    }
    // Only then would a new plan choose otherwise.
    let is_planned_out = choices
        .iter()
        .find(|choice| choice.is_planned)
        .is_some_and(|planned| state.unavailable[supplier].contains(planned.kind, planned.offer, context.now));
    let message = "no offering that suits it is in stock, within its pool's limits and near the planned price";
    out_of_capacity(context, state, claim, message.into(), if is_planned_out { Replan::Now } else { Replan::NextBatch })
}

/// Puts the cause into the claim's condition, or gives the claim up once its time is over.
fn report_failure(context: &Context, state: &mut State, claim: &ClaimRecord, message: &str) -> Flow {
    if claim.age(context.now) >= context.settings.launch_timeout {
        let give_up = GiveUp { counts_as: Some("LaunchFailed"), ..GiveUp::new("launch_timeout", message, Replan::Now) };
        give_up.delete(context, state, claim)?;
    }
    send(claim::update_status(context, &mut state.cluster, claim, |status| {
        status.conditions.set(LAUNCHED, None, "LaunchFailed", message, context.now);
    }))
}

fn out_of_capacity(
    context: &Context,
    state: &mut State,
    claim: &ClaimRecord,
    message: String,
    replan: Replan,
) -> Flow<Duration> {
    context.warning(Subject::claim(claim), "InsufficientCapacityError", &message);
    GiveUp::new("insufficient_capacity", message, replan).delete(context, state, claim)
}

/// Whether the claim may become this machine, where it is counted as another.
fn is_within_limits(cluster: &mut ClusterState, claim: &ClaimRecord, choice: &Choice) -> bool {
    if claim.labels.get(keys::INSTANCE_TYPE) == Some(&choice.kind.name) {
        return true;
    }
    // Only the solver counts reservations.
    if choice.offer.capacity_type == CapacityType::Reserved && choice.kind.reserved_count.is_some() {
        return false;
    }
    let Some((name, pool)) = claim.pool().and_then(|name| Some((name, cluster.pools().get(name)?))) else {
        return true;
    };
    // The pool's status tells what is wrong with its limits.
    let Ok(limits) = convert::resources("", &pool.spec.limits) else { return false };
    let mut used = cluster.usage().remove(name).unwrap_or_default();
    used.add_machines(&claim.capacity, -1);
    pools::passed_limit(&limits, &used, &choice.kind.capacity).is_none()
}

/// The labels come first, since the provider ID says that the launch is over.
fn record(context: &Context, state: &mut State, claim: &ClaimRecord, machine: &Machine) -> Flow<Duration> {
    let written = claim.object.labels();
    let annotations = state.cluster.overlay_marks(&machine.labels);
    if machine.labels.iter().any(|(key, value)| written.get(key.as_str()).is_none_or(|known| known != value))
        || annotations.iter().any(|(key, value)| claim.annotation(key) != Some(value))
    {
        let (labels, annotations) = (BTreeMap::from_iter(machine.labels.iter()), BTreeMap::from_iter(annotations));
        send(claim::patch(claim, json!({"metadata": {"labels": labels, "annotations": annotations}})))?;
    }
    let write = claim::update_status(context, &mut state.cluster, claim, |status| {
        status.provider_id = Some(machine.provider_id.clone());
        (status.capacity, status.allocatable) =
            (Amount::all_of(&machine.capacity), Amount::all_of(&machine.allocatable));
        status.conditions.set_true(LAUNCHED, context.now);
        for next in [REGISTERED, INITIALIZED] {
            status.conditions.set(next, None, "NodeNotFound", "the node has not joined the cluster", context.now);
        }
    });
    let (name, provider_id, labels) = (claim.name.clone(), machine.provider_id.clone(), machine.labels.clone());
    send(write.map(|write| {
        write.on_success(move |_, state| {
            let label = |key| labels.get(key).map(|value| value.as_str());
            tracing::info!(
                nodeclaim = %name,
                provider_id,
                instance_type = label(keys::INSTANCE_TYPE),
                zone = label(keys::ZONE),
                capacity_type = label(keys::CAPACITY_TYPE),
                price_per_hour = state.cluster.price_of(&labels).map(|price| price.dollars()),
                "launched nodeclaim"
            );
        })
    }))?;
    Continue(RESYNC)
}
