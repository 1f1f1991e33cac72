//! Prometheus registries, and the metrics that count what has happened.

use prometheus::core::Collector;
use prometheus::{CounterVec, GaugeVec, HistogramOpts, HistogramVec, Opts};
use rustc_hash::FxHashMap;
use tonnage_decide::metric::{self, Metric, MetricKind, Sample};

/// For the reference.
#[derive(Clone)]
pub struct MetricInfo {
    pub name: String,
    pub kind: &'static str,
    pub help: String,
    pub labels: Vec<String>,
}

#[derive(Default)]
pub struct Registry {
    pub inner: prometheus::Registry,
    pub declared: Vec<MetricInfo>,
}

impl Registry {
    pub fn register(&mut self, kind: &'static str, collector: Box<dyn Collector>) -> prometheus::Result<()> {
        for described in collector.desc() {
            let (name, help, labels) =
                (described.fq_name.clone(), described.help.clone(), described.variable_labels.clone());
            self.declared.push(MetricInfo { name, kind, help, labels });
        }
        self.inner.register(collector)
    }

    fn add<C: Collector + Clone + 'static>(&mut self, kind: &'static str, collector: C) -> prometheus::Result<C> {
        self.register(kind, Box::new(collector.clone())).map(|()| collector)
    }

    pub fn gauge(&mut self, name: &str, help: &str, labels: &[&str]) -> prometheus::Result<GaugeVec> {
        self.add("gauge", GaugeVec::new(Opts::new(name, help), labels)?)
    }

    /// A gauge without labels. It has no series while its value is not known.
    pub fn set(&mut self, name: &str, help: &str, value: impl Into<Option<f64>>) -> prometheus::Result<()> {
        let gauge = self.gauge(name, help, &[])?;
        if let Some(value) = value.into() {
            gauge.with_label_values(&[""; 0]).set(value);
        }
        Ok(())
    }
}

enum Series {
    Counter(CounterVec),
    Gauge(GaugeVec),
    Histogram(HistogramVec),
}

pub struct Measurements {
    pub registry: Registry,
    by_name: FxHashMap<&'static str, Series>,
}

impl Measurements {
    pub fn new() -> prometheus::Result<Self> {
        let (mut registry, mut by_name) = (Registry::default(), FxHashMap::default());
        for Metric { name, kind, help, labels } in metric::ALL {
            let series = match kind {
                MetricKind::Counter => {
                    Series::Counter(registry.add("counter", CounterVec::new(Opts::new(*name, *help), labels)?)?)
                }
                MetricKind::Gauge => Series::Gauge(registry.gauge(name, help, labels)?),
                MetricKind::Histogram(buckets) => {
                    let options = HistogramOpts::new(*name, *help).buckets(buckets.to_vec());
                    Series::Histogram(registry.add("histogram", HistogramVec::new(options, labels)?)?)
                }
            };
            by_name.insert(*name, series);
        }
        Ok(Self { registry, by_name })
    }

    pub fn record(&self, Sample { metric, labels, value, .. }: &Sample) {
        match &self.by_name[metric.name] {
            Series::Counter(counter) => counter.with_label_values(labels).inc_by(*value),
            Series::Gauge(gauge) => gauge.with_label_values(labels).set(*value),
            Series::Histogram(histogram) => histogram.with_label_values(labels).observe(*value),
        }
    }

    pub fn measure(&self, metric: &'static Metric, labels: &[&str], value: f64) {
        self.record(&metric.sample(labels, value));
    }

    pub fn reset(&self, metric: &Metric) {
        if let Series::Gauge(gauge) = &self.by_name[metric.name] {
            gauge.reset();
        }
    }
}
