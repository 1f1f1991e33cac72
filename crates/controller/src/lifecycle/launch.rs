//! Gets a claim its machine, one offering at a time.

use kube::api::DynamicObject;
use serde_json::{Map, json};
use tonnage_api::marks;
use tonnage_api::objects::{Amount, annotation};
use tonnage_model::{CapacityType, keys};
use tonnage_provider::{Error as CloudError, Machine, Order};
use tonnage_state::ClaimRecord;
use tonnage_state::convert::{Choice, choices, resources};

use super::{AGAIN, Step, abandon, note_registration, time_out};
use crate::events::Subject;
use crate::state::State;
use crate::{Context, cluster, pools};

/// A planned claim falls back to offerings up to this much dearer. Past that, a fresh plan is likely to be cheaper.
const FALLBACK_MARKUP: f64 = 1.25;
/// How long a launch that is due to time out may still take to report a machine that it has already made.
const LAST_CHANCE: std::time::Duration = std::time::Duration::from_secs(1);

pub async fn launch(context: &Context, claim: &ClaimRecord) -> Step {
    let class_name = claim.object.spec.node_class_ref.name.as_str();
    let class = context.state.lock().classes.get(class_name).cloned();
    let class = match (pools::class_readiness(class.as_ref(), class_name), class) {
        (Ok(()), Some(class)) => class,
        (unready, class) => {
            let message = unready.err().unwrap_or_default().1;
            return match class {
                Some(_) => abandon(context, claim, "nodeclass_not_ready", &message).await,
                None => out_of_capacity(context, claim, message).await,
            };
        }
    };
    let catalog = context.state.lock().inventory.catalog_of(claim.labels.text(keys::NODE_POOL));
    let all = choices(&claim.object, &catalog).map_err(|error| error.to_string());
    let left = context.settings.launch_timeout.saturating_sub(claim.age(jiff::Timestamp::now()));
    let message = match tokio::time::timeout(left.max(LAST_CHANCE), first_in_stock(context, claim, &class, &all)).await
    {
        Ok(Ok(Some(machine))) => return record(context, claim, machine).await,
        Ok(Ok(None)) => {
            let message = "no offering that suits it is in stock, within its pool's limits and near the planned price";
            let step = out_of_capacity(context, claim, message.into()).await?;
            // Only then would a new plan choose otherwise.
            let planned = all.iter().flatten().find(|choice| choice.is_planned);
            if planned.is_some_and(|planned| context.state.lock().stock.is_out(planned.kind, planned.offer)) {
                context.batch.trigger_now();
            }
            return Ok(step);
        }
        Ok(Err(error)) if !left.is_zero() => {
            context
                .update_claim(claim, |status| {
                    status.conditions.set("Launched", None, "LaunchFailed", &error.to_string(), jiff::Timestamp::now())
                })
                .await?;
            return Err(error.into());
        }
        Ok(Err(error)) => error.to_string(),
        Err(_) => "the provider did not answer".into(),
    };
    let step = time_out(context, claim, "launch_timeout", &message).await?;
    note_registration(context, claim, Some(("LaunchFailed".into(), message)));
    Ok(step)
}

async fn out_of_capacity(context: &Context, claim: &ClaimRecord, message: String) -> Step {
    context.events.warning(Subject::claim(&claim.object.metadata), "InsufficientCapacityError", message.clone());
    abandon(context, claim, "insufficient_capacity", &message).await
}

async fn first_in_stock(
    context: &Context,
    claim: &ClaimRecord,
    class: &DynamicObject,
    all: &Result<Vec<Choice<'_>>, String>,
) -> Result<Option<Machine>, CloudError> {
    let all = all.as_ref().map_err(|cause| CloudError::Failed(cause.clone()))?;
    let planned = all.first().filter(|_| annotation(&claim.object.metadata, marks::PLANNED).is_some());
    let ceiling = planned.map_or(f64::INFINITY, |planned| planned.offer.price.dollars() * FALLBACK_MARKUP);
    for choice in all.iter().filter(|choice| choice.offer.price.dollars() <= ceiling) {
        if !take(&mut context.state.lock(), claim, choice) {
            continue;
        }
        context.cluster.ensure_mandate().map_err(|error| CloudError::Failed(error.to_string()))?;
        let (kind, offer) = (choice.kind, choice.offer);
        let order = Order { claim: &claim.object, class, kind, offer, labels: choice.labels(&claim.object) };
        match context
            .metrics
            .time_provider(context.provider.name(), "Create", context.provider.machines()?.launch(order))
            .await
        {
            Err(CloudError::OutOfStock) => {
                tracing::warn!(instance_type = %kind.name, zone = %offer.zone, capacity_type = %offer.capacity_type, "out of stock");
                context.state.lock().stock.mark_out(kind, offer, context.settings.stock_out_memory);
            }
            result => return result.map(Some),
        }
    }
    Ok(None)
}

/// Counts the claim as this machine, if it is in stock and the pool's limits allow it.
fn take(state: &mut State, claim: &ClaimRecord, choice: &Choice) -> bool {
    if state.stock.is_out(choice.kind, choice.offer) {
        return false;
    }
    let Some(current) = state.inventory.claims().get(&claim.name) else { return false };
    if current.labels.get(keys::INSTANCE_TYPE) != Some(&choice.kind.name) {
        // Only the solver counts reservations.
        if choice.offer.capacity_type == CapacityType::Reserved && choice.kind.reserved_count.is_some() {
            return false;
        }
        let counted = current.capacity.clone();
        let pool = claim.pool().and_then(|pool| state.inventory.pools().get_key_value(pool));
        if let Some((name, limits)) = pool.map(|(name, pool)| (name.clone(), resources("", &pool.spec.limits))) {
            let mut used = state.inventory.usage().remove(&name).unwrap_or_default();
            used.add_machines(&counted, -1);
            if limits.is_err()
                || pools::passed_limit(&limits.unwrap_or_default(), &used, &choice.kind.capacity).is_some()
            {
                return false;
            }
        }
    }
    state.inventory.expect_machine(&claim.name, choice);
    true
}

async fn record(context: &Context, claim: &ClaimRecord, machine: Machine) -> Step {
    let current = || {
        let gone = || cluster::Error::Refused { code: 404, message: "the claim is gone".into() };
        context.claim(&claim.name).ok_or_else(gone)
    };
    let labels: Map<_, _> =
        machine.labels.iter().map(|(key, value)| (key.to_string(), value.as_str().into())).collect();
    let overlays = context.state.lock().inventory.overlay_marks(&machine.labels);
    let annotations: Map<_, _> = overlays.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
    context.patch_claim(&current()?, json!({"metadata": {"labels": labels, "annotations": annotations}})).await?;
    context
        .update_claim(&current()?, |status| {
            status.provider_id = Some(machine.provider_id.clone());
            (status.capacity, status.allocatable) =
                (Amount::all_of(&machine.capacity), Amount::all_of(&machine.allocatable));
            status.conditions.set_true("Launched", jiff::Timestamp::now());
            for next in ["Registered", "Initialized"] {
                status.conditions.set(
                    next,
                    None,
                    "NodeNotFound",
                    "the node has not joined the cluster",
                    jiff::Timestamp::now(),
                );
            }
        })
        .await?;
    let label = |key| machine.labels.get(key).map(|value| value.as_str());
    let price = context.state.lock().inventory.price_of(&machine.labels);
    tracing::info!(
        nodeclaim = %claim.name,
        provider_id = machine.provider_id,
        instance_type = label(keys::INSTANCE_TYPE),
        zone = label(keys::ZONE),
        capacity_type = label(keys::CAPACITY_TYPE),
        price_per_hour = price.map(|price| price.dollars()),
        "launched nodeclaim"
    );
    AGAIN
}
