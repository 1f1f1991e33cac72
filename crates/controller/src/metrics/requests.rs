//! The metrics of ProvisioningRequests.

use prometheus::{HistogramVec, IntCounterVec};
use tonnage_api::requests::{FAILED, Stage};

use super::{Family, NO_LABELS, Result};
use crate::Context;

pub struct Requests {
    pub answers: IntCounterVec,
    pub waits: HistogramVec,
    pub durations: HistogramVec,
}

impl Requests {
    pub(super) fn new(all: &Family) -> Result<Self> {
        let name = |end: &str| format!("tonnage_provisioning_request_{end}");
        Ok(Self {
            answers: all.counter(&name("answers_total"), "Conditions written.", &["class", "condition", "reason"])?,
            waits: all.seconds(
                &name("wait_seconds"),
                "From a request's creation until it is provisioned.",
                &["class"],
            )?,
            durations: all.seconds(
                &name("round_seconds"),
                "Time that a round takes to decide, and to write.",
                &["step"],
            )?,
        })
    }
}

pub fn describe(context: &Context, all: &Family) -> Result<()> {
    let inventory = &context.state.lock().inventory;
    let requests =
        all.gauge("tonnage_provisioning_requests", "The requests that Tonnage serves.", &["class", "state"])?;
    for request in inventory.requests().values() {
        let Ok(class) = request.class(&context.settings.requests.instance) else { continue };
        let state = match request.stage() {
            Stage::New | Stage::Undecided => "pending",
            Stage::Refused(_) => "refused",
            Stage::Provisioning => "provisioning",
            Stage::Booked(_) => "booked",
            Stage::Ended(_) if request.is_true(FAILED) => "failed",
            Stage::Ended(_) => "expired",
        };
        requests.with_label_values(&[class.label(), state]).inc();
    }
    let seats: u64 = inventory.bookings().values().map(|booking| u64::from(booking.seats())).sum();
    let booked = all.gauge("tonnage_booked_pods", "Pods for which room is kept, and which are yet to come.", &[])?;
    booked.with_label_values(NO_LABELS).set(seats as f64);
    Ok(())
}
