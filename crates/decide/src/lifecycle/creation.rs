//! Creates the object of a claim that a plan has reserved.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use itertools::Itertools;
use serde_json::json;
use tonnage_api::marks;
use tonnage_model::keys;
use tonnage_state::{ClaimRecord, ClusterState, Host};

use super::step::{Flow, Memory, RESYNC, Round, Step};
use crate::api::{Kind, Request, Verb};
use crate::context::Context;
use crate::events::Subject;
use crate::metric;
use crate::state::State;
use crate::writes::write::Write;

const CREATE_ATTEMPTS: u32 = 3;
const CREATE_PAUSE: Duration = Duration::from_millis(250);
const TYPES_IN_LOG: usize = 5;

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
