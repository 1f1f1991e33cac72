//! Writes each answer into its request's status.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use itertools::Itertools;
use jiff::Timestamp;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use serde_json::{Map, Value, json};
use tonnage_api::crd::{Conditions, NodeClaim, ProvisioningRequest};
use tonnage_api::marks;
use tonnage_api::requests::{ACCEPTED, BOOKING_EXPIRED, FAILED, PROVISIONED, PROVISIONING, Stage};
use tonnage_state::Stored;

use super::{Case, Desk, seating};
use crate::Context;
use crate::cluster::{Error, same_object};
use crate::state::State;

pub const NOT_FOUND: &str = "CapacityIsNotFound";
const WRITE_TIMEOUT: Duration = Duration::from_secs(4);
const WRITES_AT_ONCE: usize = 64;
/// After a write that met a newer version, and after one that failed otherwise.
const PAUSES: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(5)];

/// Most carry a message, and some a reason before it.
pub enum Outcome {
    Provisioned(&'static str, String),
    /// The claims are created only once they are on record, so that a restart knows whose they are.
    Provisioning(String, Vec<NodeClaim>),
    Refused(String),
    Unplanned,
    Failed(&'static str, String),
    /// Only its booking has changed.
    Record,
    BookingExpired {
        stranded: usize,
        are_oversized: bool,
    },
    Obsolete,
}

pub struct Answer {
    case: Case,
    outcome: Outcome,
}

pub fn nodes(count: usize) -> String {
    format!("{count} node{}", if count == 1 { "" } else { "s" })
}

impl Outcome {
    /// Each as type, status, reason and message.
    fn conditions(&self) -> Vec<(&'static str, bool, &'static str, String)> {
        match self {
            Self::Provisioned(reason, message) => vec![(PROVISIONED, true, reason, message.clone())],
            Self::Provisioning(message, _) => vec![(PROVISIONED, false, PROVISIONING, message.clone())],
            Self::Refused(why) => vec![(PROVISIONED, false, NOT_FOUND, why.clone())],
            Self::Unplanned => {
                vec![(PROVISIONED, false, "FailedToCheckCapacity", "The solver has failed; see Tonnage's log.".into())]
            }
            Self::Failed(reason, why) => vec![(FAILED, true, reason, why.clone())],
            Self::BookingExpired { stranded, are_oversized } => {
                let expired =
                    (BOOKING_EXPIRED, true, "CapacityReservationTimeExpired", "Its room is no longer kept.".into());
                // A failure makes Kueue queue the job again, which would otherwise wait for ever.
                let hint = if *are_oversized { " Some ask for more than their PodTemplate." } else { "" };
                let why = format!("Its booking has expired with no room for {stranded} of its consumers.{hint}");
                [expired]
                    .into_iter()
                    .chain((*stranded > 0).then_some((FAILED, true, "FailedToBookCapacity", why)))
                    .collect()
            }
            Self::Record | Self::Obsolete => Vec::new(),
        }
    }
}

impl Answer {
    fn conditions(&self) -> Conditions {
        let request = &self.case.request;
        let mut conditions = request.status.as_ref().map(|status| status.conditions.clone()).unwrap_or_default();
        let mut changes = self.outcome.conditions();
        if !request.is_true(PROVISIONED) {
            changes.insert(0, (ACCEPTED, true, ACCEPTED, "Tonnage serves it.".into()));
        }
        if request.stage() == Stage::Provisioning && matches!(self.outcome, Outcome::Failed(..)) {
            changes.push((PROVISIONED, false, NOT_FOUND, "It has failed.".into()));
        }
        for (kind, holds, reason, message) in changes {
            // The time of a refusal is that of its last try, from which the next is counted.
            conditions.remove(kind);
            conditions.set(kind, Some(holds), reason, &message, jiff::Timestamp::now());
            conditions.0.last_mut().into_iter().for_each(|new| new.observed_generation = request.metadata.generation);
        }
        conditions
    }

    /// A merge patch for the version that was decided on. Details of other programs stay.
    fn patch(&self, state: &State) -> Value {
        let request = &self.case.request;
        let before = request.status.iter().flat_map(|status| status.provisioning_class_details.keys());
        let mut details: Map<_, _> =
            before.filter(|key| key.starts_with(marks::BOOKING)).map(|key| (key.clone(), Value::Null)).collect();
        if matches!(self.outcome, Outcome::Provisioned(..) | Outcome::Provisioning(..) | Outcome::Record) {
            details.extend(state.inventory.record_of(&self.case.key).into_iter().map(|(key, page)| (key, page.into())));
        }
        let mut status = json!({"conditions": self.conditions()});
        if !details.is_empty() {
            status["provisioningClassDetails"] = details.into();
        }
        json!({"metadata": {"resourceVersion": request.metadata.resource_version}, "status": status})
    }

    async fn write(&self, context: &Context) -> Result<(), Error> {
        let Case { key, request, .. } = &self.case;
        let (resource, patch) = {
            let state = context.state.lock();
            (resource(&state.request_version), Patch::Merge(self.patch(&state)))
        };
        let api = Api::<DynamicObject>::namespaced_with(context.cluster.client.clone(), &key.namespace, &resource);
        if matches!(self.outcome, Outcome::Obsolete) {
            context.cluster.call_within(WRITE_TIMEOUT, api.delete(&key.name, &same_object(request.uid()))).await?;
            return Ok(());
        }
        let written = context
            .cluster
            .call_within(WRITE_TIMEOUT, api.patch_status(&key.name, &PatchParams::default(), &patch))
            .await?;
        let inventory = &mut context.state.lock().inventory;
        if inventory.requests().get(key).is_some_and(|known| known.uid() == request.uid()) {
            let _ = ProvisioningRequest::decode(&written).and_then(|written| written.store(inventory));
        }
        Ok(())
    }

    fn report(&self, context: &Context) {
        let (Case { key, request, class }, metrics) = (&self.case, &context.metrics.requests);
        let is_progress = matches!(&self.outcome, Outcome::Provisioning(..)) && request.stage() == Stage::Provisioning;
        for (condition, holds, reason, detail) in self.outcome.conditions().into_iter().filter(|_| !is_progress) {
            tracing::info!(provisioningrequest = %key, condition, holds, reason, detail, "answered a request");
            metrics.answers.with_label_values(&[class.label(), condition, reason]).inc();
        }
        if matches!(self.outcome, Outcome::Provisioned(..)) {
            let waited = Timestamp::now().duration_since(request.created()).as_secs_f64().max(0.0);
            metrics.waits.with_label_values(&[class.label()]).observe(waited);
        }
    }
}

pub fn resource(version: &str) -> ApiResource {
    let newest = ApiResource::erase::<ProvisioningRequest>(&());
    ApiResource { version: version.into(), api_version: format!("{}/{version}", newest.group), ..newest }
}

impl Desk {
    pub(super) fn answer(&mut self, case: &Case, outcome: Outcome) {
        self.answers.push(Answer { case: case.clone(), outcome });
    }

    /// A seat may have been lost since it was planned.
    pub(super) fn provide_if_whole(&mut self, state: &mut State, case: &Case) {
        state.inventory.check_seats_of(&case.key);
        if !state.inventory.need_of(&case.key).demands.is_empty() {
            return;
        }
        // Consumers may come before the write returns.
        state.inventory.open_booking(&case.key, true);
        state.inventory.rule_out_preemption(&case.key);
        self.provided.push(case.key.clone());
        let Some(booking) = state.inventory.bookings().get(&case.key) else { return };
        let (all, new) =
            (booking.hosts().count(), booking.hosts().filter(|host| booking.bought.contains(host)).count());
        let room = format!("There is room for all pods, {} in all, on {}", booking.pods(), nodes(all));
        let outcome = match new {
            0 => Outcome::Provisioned("CapacityIsFound", format!("{room}.")),
            _ => Outcome::Provisioned("CapacityIsProvisioned", format!("{room}, {new} of them new.")),
        };
        self.answer(case, outcome);
    }

    pub(super) async fn send_answers(&mut self) {
        let (context, answers) = (self.context.clone(), std::mem::take(&mut self.answers));
        let timer = (!answers.is_empty())
            .then(|| context.metrics.requests.durations.with_label_values(&["write"]).start_timer());
        let sent = answers.into_iter().map(|answer| send(context.clone(), answer)).collect_vec();
        let pauses: Vec<_> = stream::iter(sent).buffer_unordered(WRITES_AT_ONCE).collect().await;
        drop(timer);
        for (case, pause) in pauses.into_iter().flatten() {
            self.note(&case).paused_until = Some(Instant::now() + pause);
        }
    }
}

/// Returns how long the request must then be left alone, if at all.
async fn send(context: Arc<Context>, answer: Answer) -> Option<(Case, Duration)> {
    let result = answer.write(&context).await;
    result.iter().for_each(|()| answer.report(&context));
    let Answer { case, outcome } = answer;
    let is_obsolete = matches!(outcome, Outcome::Obsolete);
    let claims = if let Outcome::Provisioning(_, claims) = outcome { claims } else { Vec::new() };
    let Err(error) = result else {
        seating::create(&context, claims).await;
        // A finalizer may keep it.
        return is_obsolete.then_some((case, PAUSES[1] * 60));
    };
    crate::provision::unreserve(&mut context.state.lock(), claims.iter());
    if !error.is_outdated() {
        tracing::warn!(provisioningrequest = %case.key, %error, "cannot write a request's status");
    }
    Some((case, PAUSES[usize::from(error.code() != Some(409))]))
}
