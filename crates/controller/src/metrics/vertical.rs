//! The gauges of vertical autoscaling.

use tonnage_decide::State;

use crate::context::Context;
use crate::registry::Registry;

pub fn describe(_: &Context, state: &mut State, all: &mut Registry) -> prometheus::Result<()> {
    let objects = all.gauge("tonnage_vpa_objects", "VerticalPodAutoscalers.", &["mode", "has_recommendation"])?;
    for autoscaler in state.cluster.autoscalers().values() {
        objects
            .with_label_values(&[format!("{:?}", autoscaler.mode), (!autoscaler.advice.is_empty()).to_string()])
            .inc();
    }
    all.set("tonnage_vpa_webhook_alive", "1 while the webhook's Lease is valid.", f64::from(state.is_webhook_alive()))
}
