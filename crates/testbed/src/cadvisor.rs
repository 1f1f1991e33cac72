//! Writes a container's past usage into Prometheus, as the series that cAdvisor would have given.

use prost::Message;
use tonnage_state::vertical::{CPU, MEMORY, Pair};

use crate::Prometheus;

/// In seconds. Each sample of usage stands for the step that ends at its time.
const STEP: i64 = 300;
const SCRAPES_IN_A_STEP: i64 = 2;

/// One container of a pod in the namespace `default`, from its start to its end.
pub struct ContainerRun<'r> {
    pub pod: &'r str,
    pub container: &'r str,
    /// Each time is a multiple of five minutes. Where one is left out, nothing was scraped.
    pub samples: &'r [(i64, Pair)],
    /// Its counter starts again at this time.
    pub reset: Option<i64>,
}

#[derive(Message)]
struct WriteRequest {
    #[prost(message, repeated, tag = "1")]
    series: Vec<TimeSeries>,
}

#[derive(Message)]
struct TimeSeries {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<Label>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
}

#[derive(Message)]
struct Label {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct Sample {
    #[prost(double, tag = "1")]
    value: f64,
    #[prost(int64, tag = "2")]
    milliseconds: i64,
}

/// Dates the samples, so that the last is of the five minutes that have just ended.
pub fn until_now(used: impl IntoIterator<Item = Pair>) -> Vec<(i64, Pair)> {
    let used: Vec<_> = used.into_iter().collect();
    let first = (jiff::Timestamp::now().as_second() / STEP + 1 - used.len() as i64) * STEP;
    (first..).step_by(STEP as usize).zip(used).collect()
}

impl Prometheus {
    /// For so many hours until now.
    pub fn write_steady(&self, pod: &str, container: &str, hours: usize, used: Pair) {
        self.write(&ContainerRun { pod, container, samples: &until_now(vec![used; 12 * hours]), reset: None });
    }

    pub fn write(&self, run: &ContainerRun) {
        let interval = STEP / SCRAPES_IN_A_STEP;
        let scrapes = || {
            run.samples
                .iter()
                .flat_map(|(end, used)| (0..SCRAPES_IN_A_STEP).rev().map(move |back| (end - back * interval, used)))
        };
        let counter = scrapes().scan(0.0, |seconds, (time, used)| {
            *seconds = if run.reset == Some(time) { 0.0 } else { *seconds } + (used[CPU] * interval) as f64 / 1000.0;
            Some(Sample { value: *seconds, milliseconds: time * 1000 })
        });
        let gauge = scrapes().map(|(time, used)| Sample { value: used[MEMORY] as f64, milliseconds: time * 1000 });
        let series = |metric: &str, samples| {
            let id = format!("/kubepods/{}/{}", run.pod, run.container);
            let labels = [
                ("__name__", metric),
                ("container", run.container),
                ("id", &id),
                ("job", "kubelet"),
                ("namespace", "default"),
                ("pod", run.pod),
            ];
            TimeSeries {
                labels: labels.map(|(name, value)| Label { name: name.into(), value: value.into() }).into(),
                samples,
            }
        };
        let series = vec![
            series("container_cpu_usage_seconds_total", counter.collect()),
            series("container_memory_working_set_bytes", gauge.collect()),
        ];
        let body = snap::raw::Encoder::new().compress_vec(&WriteRequest { series }.encode_to_vec()).unwrap();
        let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
        let request = agent.post(format!("{}/api/v1/write", self.url())).header("Content-Encoding", "snappy");
        request.content_type("application/x-protobuf").send(body).unwrap();
    }
}
