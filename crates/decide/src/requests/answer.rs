//! What a request is told, and the write that puts it into its status.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Map, Value, json};
use tonnage_api::crd::{Conditions, ProvisioningRequest};
use tonnage_api::marks;
use tonnage_api::requests::{ACCEPTED, BOOKING_EXPIRED, Class, FAILED, PROVISIONED, PROVISIONING, Stage};
use tonnage_model::Name;
use tonnage_state::Key;

use crate::api::{Kind, Request, Verb};
use crate::context::Context;
use crate::metric;
use crate::state::State;
use crate::writes::write::Write;

pub const NOT_FOUND: &str = "CapacityIsNotFound";

/// A request that is ours to serve.
#[derive(Clone)]
pub struct Served {
    pub key: Key,
    pub request: Arc<ProvisioningRequest>,
    pub class: Class,
}

/// Most carry a message, and some a reason before it.
pub enum Outcome {
    Provisioned(&'static str, String),
    /// Its reserved claims are ordered only once they are on record, so that a new leader knows whose they are.
    Provisioning(String, Vec<Name>),
    Refused(String),
    SolverFailed,
    Failed(&'static str, String),
    BookingChanged,
    BookingExpired {
        stranded: usize,
        are_oversized: bool,
    },
    /// It has ended long ago, and is deleted.
    Obsolete,
}

pub struct Answer {
    pub served: Served,
    pub outcome: Outcome,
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
            Self::SolverFailed => {
                vec![(PROVISIONED, false, "FailedToCheckCapacity", "The solver has failed; see Tonnage's log.".into())]
            }
            Self::Failed(reason, why) => vec![(FAILED, true, reason, why.clone())],
            Self::BookingExpired { stranded, are_oversized } => {
                let mut all = vec![(
                    BOOKING_EXPIRED,
                    true,
                    "CapacityReservationTimeExpired",
                    "Its room is no longer kept.".into(),
                )];
                // A failure makes Kueue queue the job again, which would otherwise wait for ever.
                if *stranded > 0 {
                    let hint = if *are_oversized { " Some ask for more than their PodTemplate." } else { "" };
                    let why = format!("Its booking has expired with no room for {stranded} of its consumers.{hint}");
                    all.push((FAILED, true, "FailedToBookCapacity", why));
                }
                all
            }
            Self::BookingChanged | Self::Obsolete => Vec::new(),
        }
    }
}

impl Answer {
    fn conditions(&self, now: Timestamp) -> Conditions {
        let request = &self.served.request;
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
            conditions.set(kind, Some(holds), reason, &message, now);
            if let Some(new) = conditions.0.last_mut() {
                new.observed_generation = request.metadata.generation;
            }
        }
        conditions
    }

    /// For the version that was decided on. Details of other programs stay.
    pub fn write(&self, context: &Context, state: &State) -> Write {
        let Served { key, request, .. } = &self.served;
        let call = |verb| {
            Write::new(Request::new(
                Kind::ProvisioningRequest { version: state.request_version.clone() },
                key.clone(),
                verb,
            ))
        };
        if let Outcome::Obsolete = self.outcome {
            return call(Verb::Delete { uid: Some(request.uid().into()), grace_period: None });
        }
        let before = request.status.iter().flat_map(|status| status.provisioning_class_details.keys());
        let mut details: Map<_, _> =
            before.filter(|key| key.starts_with(marks::BOOKING)).map(|key| (key.clone(), Value::Null)).collect();
        if matches!(self.outcome, Outcome::Provisioned(..) | Outcome::Provisioning(..) | Outcome::BookingChanged) {
            details.extend(state.cluster.record_of(key).into_iter().map(|(key, page)| (key, page.into())));
        }
        let mut status = json!({"conditions": self.conditions(context.now)});
        if !details.is_empty() {
            status["provisioningClassDetails"] = details.into();
        }
        call(Verb::PatchStatus(
            json!({"metadata": {"resourceVersion": request.metadata.resource_version}, "status": status}),
        ))
    }

    /// For an answer that has been written.
    pub fn report(&self, context: &Context) {
        let Served { key, request, class } = &self.served;
        if matches!(self.outcome, Outcome::Provisioning(..)) && request.stage() == Stage::Provisioning {
            return;
        }
        for (condition, holds, reason, detail) in self.outcome.conditions() {
            tracing::info!(provisioningrequest = %key, condition, holds, reason, detail, "answered a request");
            context.count(&metric::REQUEST_ANSWERS, &[class.label(), condition, reason]);
        }
        if let Outcome::Provisioned(..) = self.outcome {
            context.measure_since(&metric::REQUEST_WAIT, &[class.label()], request.created());
        }
    }
}
