//! The metrics of vertical autoscaling.

use prometheus::{HistogramVec, IntCounterVec};

use super::{Family, NO_LABELS, Result};
use crate::Context;

pub struct Vertical {
    pub admissions: IntCounterVec,
    pub updates: IntCounterVec,
    pub writes: IntCounterVec,
    pub dropped_samples: IntCounterVec,
    pub passes: HistogramVec,
}

impl Vertical {
    pub(super) fn new(all: &Family) -> Result<Self> {
        let counter = |name: &str, help, labels| all.counter(&format!("tonnage_vpa_{name}_total"), help, labels);
        Ok(Self {
            admissions: counter("admissions", "Reviews that the webhook has answered.", &["outcome"])?,
            updates: counter("pod_updates", "Pods evicted, resized or unboosted.", &["action"])?,
            writes: counter("writes", "Statuses and checkpoints written.", &["kind"])?,
            dropped_samples: counter("dropped_samples", "Samples that were stale, absurd or unreadable.", &[])?,
            passes: all.seconds("tonnage_vpa_pass_seconds", "Time for a pass, without its writes.", &["part"])?,
        })
    }
}

pub fn describe(context: &Context, all: &Family) -> Result<()> {
    let state = context.state.lock();
    let objects = all.gauge("tonnage_vpa_objects", "VerticalPodAutoscalers.", &["mode", "has_recommendation"])?;
    for autoscaler in state.inventory.autoscalers().values() {
        objects
            .with_label_values(&[format!("{:?}", autoscaler.mode), (!autoscaler.advice.is_empty()).to_string()])
            .inc();
    }
    let alive = all.gauge("tonnage_vpa_webhook_alive", "1 while the webhook's Lease is valid.", &[])?;
    alive.with_label_values(NO_LABELS).set((state.admits_until > Some(jiff::Timestamp::now())).into());
    Ok(())
}
