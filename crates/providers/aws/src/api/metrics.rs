//! The provider's metrics, under the names that Karpenter's dashboards use.

use std::time::Duration;

use prometheus::core::Collector;
use prometheus::{CounterVec, HistogramOpts, HistogramVec, Opts};

use super::action::Action;

pub struct Metrics {
    requests: CounterVec,
    request_time: HistogramVec,
    batch_size: HistogramVec,
    batch_time: HistogramVec,
    pub received: CounterVec,
    pub deleted: CounterVec,
    pub queue_time: HistogramVec,
    pub unhealthy: CounterVec,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let counter = |name, help, labels: &[&str]| CounterVec::new(Opts::new(name, help), labels);
        let histogram = |name, help, labels: &[&str], buckets: &[f64]| {
            HistogramVec::new(HistogramOpts::new(name, help).buckets(buckets.into()), labels)
        };
        let (seconds, call) =
            (&[0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0], &["service", "action", "code"]);
        Ok(Self {
            requests: counter(
                "aws_sdk_go_request_total",
                "Requests to AWS, by HTTP status. It is 0 without an answer.",
                call,
            )?,
            request_time: histogram(
                "aws_sdk_go_request_duration_seconds",
                "Time for a request to AWS.",
                call,
                seconds,
            )?,
            batch_size: histogram(
                "karpenter_cloudprovider_batcher_batch_size",
                "Instances in one batched call.",
                &["batcher"],
                &[1.0, 2.0, 5.0, 10.0, 25.0, 50.0, 100.0, 250.0, 500.0],
            )?,
            batch_time: histogram(
                "karpenter_cloudprovider_batcher_batch_time_seconds",
                "Time for which a batch was open.",
                &["batcher"],
                seconds,
            )?,
            received: counter(
                "karpenter_interruption_received_messages_total",
                "Messages read from the queue.",
                &["message_type"],
            )?,
            deleted: counter("karpenter_interruption_deleted_messages_total", "Messages deleted from the queue.", &[])?,
            queue_time: histogram(
                "karpenter_interruption_message_queue_duration_seconds",
                "Time from an event until its message was read.",
                &[],
                seconds,
            )?,
            unhealthy: counter(
                "karpenter_interruption_instance_status_unhealthy_total",
                "Instances that a status check has found unhealthy.",
                &["category"],
            )?,
        })
    }

    /// Each with its kind.
    pub fn collectors(&self) -> Vec<(&'static str, Box<dyn Collector>)> {
        let counters = [&self.requests, &self.received, &self.deleted, &self.unhealthy];
        let histograms = [&self.request_time, &self.batch_size, &self.batch_time, &self.queue_time];
        let counters = counters.map(|counter| ("counter", Box::new(counter.clone()) as Box<dyn Collector>));
        counters
            .into_iter()
            .chain(histograms.map(|histogram| ("histogram", Box::new(histogram.clone()) as _)))
            .collect()
    }

    pub(crate) fn note_request(&self, action: Action, status: u16, took: Duration) {
        let labels = [action.service().id(), action.name(), &status.to_string()];
        self.requests.with_label_values(&labels).inc();
        self.request_time.with_label_values(&labels).observe(took.as_secs_f64());
    }

    pub(crate) fn note_batch(&self, batcher: &str, size: usize, open: Duration) {
        self.batch_size.with_label_values(&[batcher]).observe(size as f64);
        self.batch_time.with_label_values(&[batcher]).observe(open.as_secs_f64());
    }
}
