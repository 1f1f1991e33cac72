//! The gauges of ProvisioningRequests.

use tonnage_api::requests::{FAILED, Stage};
use tonnage_decide::State;

use crate::context::Context;
use crate::registry::Registry;

pub fn describe(context: &Context, state: &mut State, all: &mut Registry) -> prometheus::Result<()> {
    let requests =
        all.gauge("tonnage_provisioning_requests", "The requests that Tonnage serves.", &["class", "state"])?;
    for request in state.cluster.requests().values() {
        let Ok(class) = request.class(&context.settings.deciding.requests.instance) else { continue };
        let stage = match request.stage() {
            Stage::New | Stage::Undecided => "pending",
            Stage::Refused(_) => "refused",
            Stage::Provisioning => "provisioning",
            Stage::Booked(_) => "booked",
            Stage::Ended(_) if request.is_true(FAILED) => "failed",
            Stage::Ended(_) => "expired",
        };
        requests.with_label_values(&[class.label(), stage]).inc();
    }
    let booked: f64 =
        state.cluster.bookings().values().fold(0.0, |sum, booking| sum + f64::from(booking.nominations()));
    all.set("tonnage_booked_pods", "Pods for which room is kept, and which are yet to come.", booked)
}
