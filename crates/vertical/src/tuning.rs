//! The flags that turn a history into a recommendation.

use std::time::Duration;

use clap::{Args, ValueEnum};
use tonnage_model::Quantity;
use tonnage_state::convert::go_duration;
use tonnage_state::vertical::{Advice, CPU, Link, MEMORY, Pair, Policy, amount};

use crate::adaptive::SLOT;
use crate::history::{History, Tracker};
use crate::{floor, seconds};

/// No estimate is higher.
const MOST: f64 = 1e14;
/// In seconds.
const LOOK_EVERY: i64 = 6 * 3600;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Estimator {
    /// The Vertical Pod Autoscaler's: a percentile of the last days
    Histogram,
    /// It follows usage through the day, by resizes in place
    Adaptive,
}

#[derive(Debug, thiserror::Error)]
pub enum FlagError {
    #[error("write a number from {least} to {most}")]
    OutOfRange { least: u32, most: u32 },
    #[error("{0}")]
    NotDuration(#[source] tonnage_state::convert::DurationError),
    #[error("it must be a second or more")]
    TooShort,
}

pub fn between<const LEAST: u32, const MOST: u32>(text: &str) -> Result<f64, FlagError> {
    let number = text.parse().ok().filter(|number| (LEAST.into()..=MOST.into()).contains(number));
    number.ok_or(FlagError::OutOfRange { least: LEAST, most: MOST })
}

fn span(text: &str) -> Result<Duration, FlagError> {
    let span = go_duration(text).map_err(FlagError::NotDuration)?;
    if span.as_secs() > 0 { Ok(span) } else { Err(FlagError::TooShort) }
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Recommendations")]
pub struct Tuning {
    /// The share of CPU samples that the target covers
    #[arg(long, value_name = "SHARE", default_value = "0.9", value_parser = between::<0, 1>)]
    target_cpu_percentile: f64,
    /// The share of memory peaks that the target covers
    #[arg(long, value_name = "SHARE", default_value = "0.9", value_parser = between::<0, 1>)]
    target_memory_percentile: f64,
    /// The share of CPU samples that the lower bound covers
    #[arg(long, value_name = "SHARE", default_value = "0.5", value_parser = between::<0, 1>)]
    recommendation_lower_bound_cpu_percentile: f64,
    /// The share of memory peaks that the lower bound covers
    #[arg(long, value_name = "SHARE", default_value = "0.5", value_parser = between::<0, 1>)]
    recommendation_lower_bound_memory_percentile: f64,
    /// The share of CPU samples that the upper bound covers
    #[arg(long, value_name = "SHARE", default_value = "0.95", value_parser = between::<0, 1>)]
    recommendation_upper_bound_cpu_percentile: f64,
    /// The share of memory peaks that the upper bound covers
    #[arg(long, value_name = "SHARE", default_value = "0.95", value_parser = between::<0, 1>)]
    recommendation_upper_bound_memory_percentile: f64,
    /// What is added to each percentile
    #[arg(long, value_name = "SHARE", default_value = "0.15", value_parser = between::<0, 100>)]
    recommendation_margin_fraction: f64,
    /// The least CPU for a pod, split among its containers
    #[arg(long, value_name = "N", default_value = "25", value_parser = between::<0, 1_000_000_000>)]
    pod_recommendation_min_cpu_millicores: f64,
    /// The least memory for a pod in MiB, split among its containers
    #[arg(long, value_name = "N", default_value = "250", value_parser = between::<0, 1_000_000_000>)]
    pod_recommendation_min_memory_mb: f64,
    /// CPU is rounded up to a multiple of this
    #[arg(long, value_name = "N", default_value = "1")]
    round_cpu_millicores: u32,
    /// Memory is rounded up to a multiple of this
    #[arg(long, value_name = "N", default_value = "1")]
    round_memory_bytes: u64,
    /// The most CPU for a container whose policy has no maxAllowed
    #[arg(long, value_name = "QUANTITY")]
    container_recommendation_max_allowed_cpu: Option<Quantity>,
    /// The most memory for a container whose policy has no maxAllowed
    #[arg(long, value_name = "QUANTITY")]
    container_recommendation_max_allowed_memory: Option<Quantity>,
    /// With this much history, the upper bound of CPU is twice its percentile
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = span)]
    confidence_interval_cpu: Duration,
    /// With this much history, the upper bound of memory is twice its percentile
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = span)]
    confidence_interval_memory: Duration,
    /// No memory is lowered until a container's samples cover this long
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = go_duration)]
    min_history_to_lower_memory: Duration,
    /// A CPU sample of this age counts half
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = span)]
    cpu_histogram_decay_half_life: Duration,
    /// A memory peak of this age counts half
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = span)]
    memory_histogram_decay_half_life: Duration,
    /// Each container has one memory peak in this time
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = span)]
    memory_aggregation_interval: Duration,
    /// A history is dropped after this many of those without a sample
    #[arg(long, value_name = "N", default_value = "8", value_parser = clap::value_parser!(u32).range(1..))]
    memory_aggregation_interval_count: u32,
    /// A container that ran out of memory counts as having used this many times as much
    #[arg(long, value_name = "RATIO", default_value = "1.2", value_parser = between::<1, 100>)]
    oom_bump_up_ratio: f64,
    /// A container that ran out of memory counts as having used at least this many bytes more
    #[arg(long, value_name = "N", default_value = "104857600", value_parser = between::<0, { u32::MAX }>)]
    oom_min_bump_up_bytes: f64,
}

pub(crate) fn defaults<Flags: Args>() -> Flags {
    let matches = Flags::augment_args(clap::Command::new("")).get_matches_from([""]);
    Flags::from_arg_matches(&matches).expect("every flag has a default")
}

impl Default for Tuning {
    fn default() -> Self {
        defaults()
    }
}

impl Tuning {
    pub(crate) fn history(&self) -> History {
        History::new([self.cpu_histogram_decay_half_life, self.memory_histogram_decay_half_life].map(seconds))
    }

    /// In seconds, as is the next.
    pub(crate) fn interval(&self, policy: &Policy) -> i64 {
        seconds(policy.interval.unwrap_or(self.memory_aggregation_interval))
    }

    pub(crate) fn lifetime(&self, policy: &Policy) -> i64 {
        self.interval(policy).saturating_mul(policy.intervals.unwrap_or(self.memory_aggregation_interval_count).into())
    }

    /// Work that runs now and then counts from its first run to its last.
    pub(crate) fn is_short(&self, history: Option<&History>, target: &Link) -> bool {
        let of_runs = |history: &History| history.span.map_or(0, |(first, last)| last - first);
        let covered = history.map_or(0, if target.is_job() { of_runs } else { History::covered });
        covered < seconds(self.min_history_to_lower_memory)
    }

    /// Raised to a container's share of the pod's minimum, and rounded up.
    fn rounded(&self, resource: usize, containers: usize, wanted: f64) -> i64 {
        let least =
            [self.pod_recommendation_min_cpu_millicores, self.pod_recommendation_min_memory_mb * f64::from(1 << 20)];
        let step = [self.round_cpu_millicores.into(), self.round_memory_bytes as f64][resource].max(1.0);
        let wanted = wanted.min(MOST).trunc().max((least[resource] / containers.max(1) as f64).trunc());
        ((wanted / step).ceil() * step).min(MOST) as i64
    }

    pub(crate) fn with_margin(&self, amount: i64) -> f64 {
        amount as f64 + (amount as f64 * self.recommendation_margin_fraction).trunc()
    }

    /// The adaptive size, before its policy. `None` until that has a history of its own.
    pub(crate) fn follow(&self, history: &History, resource: usize, containers: usize) -> Option<i64> {
        let is_known = history.adaptive.covered() + SLOT >= seconds(self.min_history_to_lower_memory);
        let needed =
            history.repeated_need().filter(|_| resource == MEMORY).map_or(0.0, |bytes| self.with_margin(bytes));
        let size = history.adaptive.size(resource).filter(|_| is_known)?;
        Some(self.rounded(resource, containers, size.max(needed).ceil()))
    }

    /// Adds a sample of a past that is replayed. It stands for so many minutes.
    pub(crate) fn replay(&self, history: &mut History, tracker: &mut Tracker, (time, minutes): (i64, i64), used: Pair) {
        // The histogram forgets within days, but a template must also serve the busiest day of the week.
        let is_due = |(first, last): (i64, i64)| {
            last - first >= 86_400 && (time - first) / LOOK_EVERY > (last - first) / LOOK_EVERY
        };
        if history.span.is_some_and(is_due) {
            history.busiest =
                history.busiest.max(history.histograms[CPU].percentile(self.target_cpu_percentile).unwrap_or(0));
        }
        history.add_sample(tracker, (time, minutes), used, self.interval(&Policy::default()));
    }

    /// For a template, which nothing will correct later: the highest target for CPU, and whole MiB that cover the
    /// highest sample too.
    pub(crate) fn lasting(&self, history: &History, containers: usize) -> Option<Pair> {
        let [cpu, memory] = [0, 1].map(|at| Some(self.estimate(history, at, containers)?.uncapped));
        let peak = self.rounded(MEMORY, containers, history.peak[MEMORY] as f64);
        let busiest = self.rounded(CPU, containers, self.with_margin(history.busiest));
        Some(self.capped([cpu?.max(busiest), (memory?.max(peak) + (1 << 20) - 1) >> 20 << 20]))
    }

    pub(crate) fn capped(&self, size: Pair) -> Pair {
        let exactly = |size| Advice { target: size, lower: size, upper: size, uncapped: size };
        [0, 1].map(|at| self.clamp(&Policy::default(), at, exactly(size[at])).target)
    }

    /// What a container is taken to need that ran out of memory with this much.
    pub(crate) fn bumped(&self, policy: &Policy, bytes: i64) -> i64 {
        let more = policy.oom_least.unwrap_or(self.oom_min_bump_up_bytes as i64);
        bytes.saturating_add(more).max((bytes as f64 * policy.oom_ratio.unwrap_or(self.oom_bump_up_ratio)) as i64)
    }

    /// For one of so many containers, before its policy. `None` without a sample of that resource.
    pub(crate) fn estimate(&self, history: &History, resource: usize, containers: usize) -> Option<Advice> {
        let pick = |both: [f64; 2]| both[resource];
        let confidence =
            history.confidence(seconds([self.confidence_interval_cpu, self.confidence_interval_memory][resource]));
        let at = |shares: [f64; 2], multiplier: f64| {
            let used = history.histograms[resource].percentile(pick(shares))?;
            Some(self.rounded(resource, containers, self.with_margin(used) * multiplier))
        };
        let target = at([self.target_cpu_percentile, self.target_memory_percentile], 1.0)?;
        let lower = [self.recommendation_lower_bound_cpu_percentile, self.recommendation_lower_bound_memory_percentile];
        let upper = [self.recommendation_upper_bound_cpu_percentile, self.recommendation_upper_bound_memory_percentile];
        let (lower, upper) = (at(lower, (1.0 + 0.001 / confidence).powi(-2))?, at(upper, 1.0 + 1.0 / confidence)?);
        // Among many replicas the percentile passes over one that keeps being killed.
        let advice = Advice { target, lower, upper, uncapped: target };
        let needed = history.repeated_need().filter(|_| resource == MEMORY).map(|bytes| bytes.min(MOST as i64));
        Some(needed.map_or(advice, |bytes| {
            floor::raise(advice, self.rounded(resource, containers, self.with_margin(bytes)), bytes)
        }))
    }

    pub(crate) fn clamp(&self, policy: &Policy, resource: usize, advice: Advice) -> Advice {
        let global =
            [self.container_recommendation_max_allowed_cpu, self.container_recommendation_max_allowed_memory][resource];
        let most = global
            .filter(|most| policy.max[resource].is_none() && *most > Quantity::ZERO)
            .map(|most| amount(resource, most));
        let clamp = |value: i64| policy.clamp(resource, value.min(most.unwrap_or(i64::MAX)));
        Advice { target: clamp(advice.uncapped), lower: clamp(advice.lower), upper: clamp(advice.upper), ..advice }
    }
}
