//! Reads containers' past usage from cAdvisor's series in Prometheus, one stretch of time after another.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use tonnage_model::Name;
use tonnage_state::vertical::{CPU, MEMORY};
use tonnage_transport::prometheus::{self, Error, Prometheus, Sample, matcher};
use tonnage_vertical::past::{Past, Period, Series};

use crate::prometheus_flags::PrometheusFlags;

pub const METRICS: [&str; 2] = ["container_cpu_usage_seconds_total", "container_memory_working_set_bytes"];
/// In millicores and bytes.
const UNITS: [f64; 2] = [1000.0, 1.0];
/// The points in time of the first query, and of any.
const FIRST_POINTS: i64 = 12;
const MOST_POINTS: i64 = 576;
/// A stretch is made as long as gives about this many samples.
const SAMPLES_AT_ONCE: usize = 600_000;
/// The longest list of names in a query, which keeps its URL within a proxy's usual 8 KiB.
const LONGEST_PATTERN: usize = 3000;

/// A namespace, a pod and a container.
type Container = [Name; 3];
/// For each point of a stretch, the highest CPU and memory. NaN is none.
type Points = Vec<[f64; 2]>;

struct Reader<'r> {
    server: &'r Prometheus,
    flags: &'r PrometheusFlags,
    period: Period,
    matchers: Vec<String>,
}

/// How many samples of each of [`METRICS`] were found.
pub type Found = [usize; 2];

/// Each matches some of the names.
fn patterns<'n>(names: impl Iterator<Item = &'n str>) -> Vec<String> {
    let join =
        |a: String, b: String| if a.len() + b.len() < LONGEST_PATTERN { Ok(format!("{a}|{b}")) } else { Err((a, b)) };
    names.map(regex::escape).coalesce(join).collect()
}

impl Reader<'_> {
    fn labels(&self) -> [&str; 3] {
        let flags = self.flags;
        [&flags.container_namespace_label, &flags.container_pod_name_label, &flags.container_name_label]
    }

    /// Each run of a container has its own `id`, and so its own first and last sample.
    async fn ask(
        &self,
        function: &str,
        resource: usize,
        more: Option<String>,
        [start, end]: [i64; 2],
    ) -> Result<Vec<(Container, Vec<Sample>)>, Error> {
        let (metric, step, labels) = (METRICS[resource], self.period.step, self.labels());
        let matchers = self.matchers.iter().chain(&more).join(",");
        // Before version 3, a window includes its start, so one sample of memory would count for two steps.
        let window = 1000 * step - i64::from(resource == MEMORY);
        let query = format!("max by ({},id) ({function}({metric}{{{matchers}}}[{window}ms]))", labels.join(","));
        let each = self.server.query_range(metric, &query, [start, end, step]).await?.into_iter();
        let named = |prometheus::Series { metric, values }| {
            (labels.map(|label| metric.get(label).map(Name::from).unwrap_or_default()), values)
        };
        Ok(each.map(named).collect())
    }

    /// Whether it begins, ends or pauses between these times.
    fn has_edge(&self, samples: &[Sample], [start, end]: [i64; 2]) -> bool {
        (samples.len() as i64) < (end - start) / self.period.step + 1
    }

    async fn stretch(
        &self,
        past: &Past,
        range @ [start, end]: [i64; 2],
    ) -> Result<(BTreeMap<Container, Points>, Found), Error> {
        let (step, mut all) = (self.period.step, BTreeMap::<Container, Points>::new());
        let mut add = |resource: usize, series: Vec<(Container, Vec<Sample>)>| {
            let count = series.iter().map(|(_, samples)| samples.len()).sum();
            for (container, samples) in
                series.into_iter().filter(|([namespace, pod, _], _)| past.has_pod(namespace, pod))
            {
                let points =
                    all.entry(container).or_insert_with(|| vec![[f64::NAN; 2]; ((end - start) / step + 1) as usize]);
                for Sample(time, value) in
                    samples.into_iter().filter(|sample| (start as f64..=end as f64).contains(&sample.0))
                {
                    let point = &mut points[((time as i64 - start) / step) as usize][resource];
                    *point = point.max(value * UNITS[resource]);
                }
            }
            count
        };
        // A rate is diluted where its series covers only a part of the step. There, the last two scrapes count too.
        let around = [start - step, (end + step).min(self.period.end)];
        let rates = self.ask("rate", CPU, None, around).await?;
        let partial = rates
            .iter()
            .filter(|([namespace, pod, _], samples)| self.has_edge(samples, around) && past.has_pod(namespace, pod));
        let partial =
            partial.map(|(container, samples)| (container.clone(), edges(samples, around, step))).into_group_map();
        let found_cpu = add(CPU, rates);
        let pods: BTreeSet<_> = partial.keys().map(|[_, pod, _]| pod.as_str()).collect();
        for pattern in patterns(pods.into_iter()) {
            let mut latest = self.ask("irate", CPU, Some(matcher(self.labels()[1], "=~", &pattern)), range).await?;
            for (container, samples) in &mut latest {
                let runs = partial.get(container).map_or(&[][..], Vec::as_slice);
                samples.retain(|sample| runs.iter().flatten().contains(&(sample.0 as i64)));
            }
            add(CPU, latest);
        }
        let found_memory = add(MEMORY, self.ask("max_over_time", MEMORY, None, range).await?);
        Ok((all, [found_cpu, found_memory]))
    }
}

/// The times of the samples that have no neighbour on one side, within the range.
fn edges(samples: &[Sample], [start, end]: [i64; 2], step: i64) -> Vec<i64> {
    let times = [start - step].into_iter().chain(samples.iter().map(|sample| sample.0 as i64)).chain([end + step]);
    times.tuple_windows().filter(|(before, _, after)| after - before > 2 * step).map(|(_, time, _)| time).collect()
}

/// Where a point has only one resource, the container's highest stands in for the other.
fn filled([namespace, pod, container]: Container, points: &Points, start: i64, step: i64) -> Series {
    let highest = [CPU, MEMORY].map(|at| points.iter().map(|point| point[at]).fold(f64::NAN, f64::max));
    let each = points.iter().zip(0..).filter(|(point, _)| point.iter().any(|amount| !amount.is_nan()));
    let samples = each.map(|(point, position)| {
        let used = [CPU, MEMORY].map(|at| if point[at].is_nan() { highest[at] } else { point[at] });
        // The past drops and counts a sample with a negative amount.
        (start + position * step, used.map(|amount| if amount.is_nan() { -1 } else { amount.round() as i64 }))
    });
    Series { namespace, pod, container, samples: samples.collect() }
}

/// `report` gets the share that has been read.
pub async fn read(
    server: &Prometheus,
    flags: &PrometheusFlags,
    past: &mut Past,
    report: impl Fn(f64),
) -> Result<Found, Error> {
    let (period @ Period { end, step, .. }, container) = (past.period, &flags.container_name_label);
    let namespaces = patterns(past.namespaces().map(Name::as_str).unique()).into_iter().exactly_one().ok();
    let namespaces = namespaces.map(|pattern| matcher(&flags.container_namespace_label, "=~", &pattern));
    let of_containers = [matcher(container, "!=", ""), matcher(container, "!=", "POD")];
    let reader =
        Reader { server, flags, period, matchers: flags.matchers().chain(namespaces).chain(of_containers).collect() };
    let (mut start, mut points, mut most, mut found) = (period.start, FIRST_POINTS, MOST_POINTS, [0; 2]);
    while start <= end {
        let last = end.min(start + (points - 1) * step);
        let (containers, counts) = match reader.stretch(past, [start, last]).await {
            Err(error) if error.is_for_size() && last > start => {
                most = ((last - start) / step + 1) / 2;
                points = most;
                continue;
            }
            answer => answer?,
        };
        past.add(
            &containers.into_iter().map(|(container, points)| filled(container, &points, start, step)).collect_vec(),
        );
        found = [CPU, MEMORY].map(|at| found[at] + counts[at]);
        let fitting = points * SAMPLES_AT_ONCE as i64 / counts[CPU].max(counts[MEMORY]).max(1) as i64;
        (start, points) = (last + step, fitting.clamp(1, most.min(4 * points)));
        report((start - period.start) as f64 / (end + step - period.start) as f64);
    }
    Ok(found)
}

/// Words, if a whole metric was missing.
pub fn lack(found: Found) -> Option<String> {
    let hint = "Check that it scrapes cAdvisor, and the flags for its labels";
    match found {
        [0, 0] => Some(format!("it has no {} for these namespaces. {hint}", METRICS.join(" or "))),
        [0, _] => Some(format!("it has no rate of {}. --history-resolution must span two scrapes", METRICS[CPU])),
        [_, 0] => Some(format!("it has no {} for these namespaces. {hint}", METRICS[MEMORY])),
        _ => None,
    }
}
