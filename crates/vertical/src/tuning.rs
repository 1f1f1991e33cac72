//! The flags that turn a history into a recommendation.

use std::time::Duration;

use clap::Args;
use tonnage_model::Quantity;
use tonnage_state::convert::go_duration;
use tonnage_state::vertical::{Advice, MEMORY, Policy, amount};

use crate::history::History;
use crate::{floor, seconds};

/// No estimate is higher.
const MOST: f64 = 1e14;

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

impl Default for Tuning {
    fn default() -> Self {
        let matches = Self::augment_args(clap::Command::new("")).get_matches_from([""]);
        clap::FromArgMatches::from_arg_matches(&matches).expect("every flag has a default")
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

    pub(crate) fn is_short(&self, history: Option<&History>) -> bool {
        history.map_or(0, History::covered) < seconds(self.min_history_to_lower_memory)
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
        let least = pick([
            self.pod_recommendation_min_cpu_millicores,
            self.pod_recommendation_min_memory_mb * f64::from(1 << 20),
        ]);
        let step = pick([self.round_cpu_millicores.into(), self.round_memory_bytes as f64]).max(1.0);
        let at = |shares: [f64; 2], multiplier: f64| {
            let used = history.histograms[resource].percentile(pick(shares))? as f64;
            let wanted = ((used + (used * self.recommendation_margin_fraction).trunc()) * multiplier).min(MOST).trunc();
            Some(((wanted.max((least / containers.max(1) as f64).trunc()) / step).ceil() * step).min(MOST) as i64)
        };
        let target = at([self.target_cpu_percentile, self.target_memory_percentile], 1.0)?;
        let lower = [self.recommendation_lower_bound_cpu_percentile, self.recommendation_lower_bound_memory_percentile];
        let upper = [self.recommendation_upper_bound_cpu_percentile, self.recommendation_upper_bound_memory_percentile];
        let (lower, upper) = (at(lower, (1.0 + 0.001 / confidence).powi(-2))?, at(upper, 1.0 + 1.0 / confidence)?);
        // Among many replicas the percentile passes over one that keeps being killed.
        let needed =
            history.repeated_need().filter(|_| resource == MEMORY).map_or(0.0, |bytes| (bytes as f64).min(MOST));
        let with_margin = ((needed * (1.0 + self.recommendation_margin_fraction) / step).ceil() * step).min(MOST);
        Some(floor::raise(Advice { target, lower, upper, uncapped: target }, with_margin as i64, needed as i64))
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
