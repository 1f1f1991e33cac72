//! Deletes the claim of a machine that its cloud is about to take away, and paces its drain.

use std::ops::ControlFlow::Continue;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tonnage_api::marks;
use tonnage_provider::Response;
use tonnage_state::ClaimRecord;

use super::step::{Flow, send};
use crate::context::Context;
use crate::context::schedule::Task;
use crate::groups::removal;
use crate::ownership;
use crate::state::State;
use crate::writes::claim;

/// The longest that a drain waits for the machines that will take its pods to be launched.
const LAUNCHED_WITHIN: Duration = Duration::from_secs(15);
/// Before the machine ends, so that a workload's last replica still gets its grace period.
const LAST_REPLICA_LEAVES: Duration = Duration::from_secs(45);

fn time_in(claim: &ClaimRecord, annotation: &str) -> Option<Timestamp> {
    claim.annotation(annotation)?.parse().ok()
}

pub fn act_on_notice(context: &Context, state: &mut State, claim: &ClaimRecord) -> Flow {
    let Some(notice) = state.notices.get(&claim.name).cloned() else { return Continue(()) };
    let ends = match notice.response {
        Response::Drain(ends) => ends.and_then(|ends| Timestamp::from_second(ends.as_second()).ok()),
        _ => None,
    };
    let is_sooner = ends.is_some_and(|ends| time_in(claim, marks::INTERRUPTED).is_none_or(|known| ends < known));
    if is_sooner || (claim.annotation(marks::INTERRUPTED).is_none() && !claim.is_deleting()) {
        let text = ends.map_or("unknown".into(), |ends| ends.to_string());
        send(claim::patch(claim, json!({"metadata": {"annotations": {marks::INTERRUPTED: text}}})))?;
    }
    if !claim.is_deleting() {
        let name = claim.name.clone();
        send(claim::disrupt(context, &mut state.cluster, claim, notice.cause).map(|write| {
            write.on_success(move |context, _| {
                tracing::warn!(nodeclaim = %name, reason = notice.reason, "deleted a nodeclaim whose machine is interrupted");
                context.plan_now();
            })
        }))?;
    }
    // The deadline comes second, so that a claim whose deletion fails does not keep it.
    if notice.response == Response::Force
        && time_in(claim, marks::DRAIN_DEADLINE).is_none_or(|known| context.now < known)
    {
        send(claim::set_drain_deadline(claim, context.now))?;
    }
    forget_notice(context, state, &claim.name);
    Continue(())
}

pub fn forget_notice(context: &Context, state: &mut State, claim: &str) {
    if state.notices.remove(claim).is_some() {
        for supplier in 0..context.suppliers.machines.len() {
            context.wake(Task::Interruptions(supplier));
        }
    }
}

/// Whether the drain should wait a moment more, so that its pods' next machines start first.
pub fn awaits_replacements(context: &Context, state: &State, claim: &ClaimRecord) -> bool {
    let began = removal::drain_began(context, claim);
    let is_launching = |other: &ClaimRecord| other.provider_id().is_none() && other.age(context.now) < LAUNCHED_WITHIN;
    claim.annotation(marks::INTERRUPTED).is_some()
        && context.since(began) < LAUNCHED_WITHIN
        && (context.batch.get().is_some()
            || state.planned_at < began
            || !state.to_create.is_empty()
            || ownership::live_claims(context, state).any(is_launching))
}

/// Whether the machine ends too soon for any pod to wait for another.
pub fn is_about_to_end(context: &Context, claim: &ClaimRecord) -> bool {
    time_in(claim, marks::INTERRUPTED).is_some_and(|ends| context.until(ends) <= LAST_REPLICA_LEAVES)
}

/// Whether the time that the cloud gave for the machine's end has come.
pub fn is_past_its_end(context: &Context, claim: &ClaimRecord) -> bool {
    time_in(claim, marks::INTERRUPTED).is_some_and(|ends| ends <= context.now)
}
