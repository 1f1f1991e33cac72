//! Gives up on a claim that will not give a working node.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use tonnage_model::Name;
use tonnage_state::{ClaimRecord, ClusterState};

use super::step::{Flow, RESYNC, Step, send};
use crate::api::ApiError;
use crate::conditions::REGISTERED;
use crate::context::Context;
use crate::context::schedule::Task;
use crate::state::State;
use crate::writes::claim;

/// Whether the machine has any pod but its daemons. Such a machine is never removed for failing to start.
pub fn runs_pods(cluster: &ClusterState, claim: &ClaimRecord) -> bool {
    cluster.nodes_of(claim).flat_map(|node| cluster.pods_on(&node.name)).any(|(_, pod)| !pod.is_fixture())
}

/// When the pods of a claim that is given up are planned again.
#[derive(Clone, Copy, PartialEq)]
pub enum Replan {
    NextBatch,
    /// Safe only after a wait, or if the plan will differ: a claim that fails at once could fail without end.
    Now,
}

pub struct GiveUp {
    /// The label of the metrics.
    pub reason: &'static str,
    pub detail: String,
    pub replan: Replan,
    /// The reason of the pool's `NodeRegistrationHealthy`, if this counts against it.
    pub counts_as: Option<&'static str>,
}

impl GiveUp {
    pub fn new(reason: &'static str, detail: impl Into<String>, replan: Replan) -> Self {
        Self { reason, detail: detail.into(), replan, counts_as: None }
    }

    pub fn delete(self, context: &Context, state: &mut State, claim: &ClaimRecord) -> Flow<Duration> {
        let (name, pool) = (claim.name.clone(), claim.pool().cloned());
        let Self { reason, detail, replan, counts_as } = self;
        send(claim::disrupt(context, &mut state.cluster, claim, reason).map(|write| {
            write.on_success(move |context, state| {
                tracing::warn!(nodeclaim = %name, reason, detail, "deleted a nodeclaim that gave no node");
                if replan == Replan::Now {
                    context.plan_now();
                }
                if let Some(reason) = counts_as {
                    note_registration(context, state, pool, Some((reason, detail)));
                }
            })
        }))?;
        Continue(RESYNC)
    }
}

/// `failure` is a condition's reason and message.
pub fn note_registration(
    context: &Context,
    state: &mut State,
    pool: Option<Name>,
    failure: Option<(&'static str, String)>,
) {
    if let Some(pool) = pool {
        state.registrations.entry(pool).or_default().record(failure);
        context.wake(Task::PoolStatus);
    }
}

/// The timeouts hold for a step that the API server keeps refusing, too.
pub fn after_failed_write(
    context: &Context,
    state: &mut State,
    claim: &ClaimRecord,
    error: ApiError,
) -> Flow<Duration> {
    let (timeout, reason) = match claim.provider_id() {
        None => (context.settings.launch_timeout, "launch_timeout"),
        Some(_) => (context.settings.registration_timeout, "registration_timeout"),
    };
    if error.is_refusal() && claim.group().is_none() && !claim.is_deleting() && claim.age(context.now) >= timeout {
        if !claim.has_reached(REGISTERED) && !runs_pods(&state.cluster, claim) {
            return GiveUp::new(reason, error.to_string(), Replan::Now).delete(context, state, claim);
        }
        state.cluster.give_up_waiting(&claim.name);
    }
    Break(Step::Fail(error.into()))
}
