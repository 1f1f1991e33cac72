//! The same timeline with rightsizing switched on for the whole cluster.

use std::time::Duration;

use clap::Args;
use serde::Serialize;
use tonnage_decide::VerticalSettings;
use tonnage_sim::{Fit, Options, Outcome, Scenario, Timeline};
use tonnage_state::vertical::Gates;
use tonnage_vertical::{Estimator, Tuning, switch};

use super::totals::Totals;
use crate::terminal::signed;

#[derive(Args)]
#[command(next_help_heading = "Rightsizing")]
pub struct Flags {
    /// Also play the timeline as under `run --vpa --rightsize`, and show both bills. It needs usage rows
    #[arg(long)]
    pub rightsize: bool,
    /// For the workloads that have no VerticalPodAutoscaler
    #[arg(long, value_name = "NAME", default_value = "adaptive", requires = "rightsize")]
    estimator: Estimator,
    /// How much of each usage series lies before its row, as history that the recommender starts from [default: none]
    #[arg(long, value_name = "TIME", value_parser = tonnage_controller::prometheus_flags::span)]
    warm_up: Option<Duration>,
    #[command(flatten)]
    tuning: Tuning,
}

/// One of the two runs.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Side {
    #[serde(flatten)]
    pub totals: Totals,
    cpu: Fit,
    memory: Fit,

    /// For each period.
    pub prices_per_hour: Vec<f64>,
}

#[derive(Serialize)]
pub struct Comparison {
    without: Side,
    pub with: Side,
}

impl Flags {
    pub fn notes(&self, timeline: &Timeline) -> impl Iterator<Item = String> {
        let (played, empty) =
            (timeline.end + self.warm_up.unwrap_or_default(), timeline.usage().map(|it| it.empty_cells).sum::<usize>());
        let repeated = timeline.usage().filter(|series| series.seconds < played.as_secs()).count();
        let notes = [
            (empty > 0)
                .then(|| format!("Empty cells in the usage series, which the row before stands in for: {empty}.")),
            (repeated > 0).then(|| {
                format!("Usage series that repeat, since they are shorter than --warm-up and the timeline: {repeated}.")
            }),
            (self.rightsize && self.warm_up.is_none()).then(|| {
                "Rightsizing lowers nothing on its first day. To start it with a history, pass --warm-up.".into()
            }),
        ];
        notes.into_iter().flatten()
    }

    pub fn of_simulator(&self) -> tonnage_sim::Rightsizing {
        tonnage_sim::Rightsizing { warm_up: self.warm_up.unwrap_or_default(), tuning: self.tuning.clone() }
    }

    pub fn play(
        &self,
        scenario: &Scenario,
        timeline: &Timeline,
        options: &Options,
        gates: Gates,
    ) -> anyhow::Result<Outcome> {
        let switch = switch::Rules { covers_cluster: true, estimator: self.estimator, ..switch::Rules::default() };
        let mut options = Options { skips_floor: true, ..options.clone() };
        options.settings.vertical = Some(VerticalSettings { switch, gates, ..VerticalSettings::default() });
        tonnage_sim::simulate(scenario, timeline, &options, &mut |_| {}).map_err(|error| anyhow::anyhow!("{error}"))
    }
}

impl Side {
    fn new(outcome @ Outcome { figures, fit, .. }: &Outcome) -> Self {
        let [cpu, memory] = fit.unwrap_or_default();
        Self {
            totals: Totals::of(outcome),
            cpu,
            memory,
            prices_per_hour: figures.periods.iter().map(|period| period.price_per_hour).collect(),
        }
    }
}

impl Comparison {
    pub const HEADER: [&str; 3] = ["RIGHTSIZING", "WITHOUT", "WITH"];

    pub fn new(without: &Outcome, with: &Outcome) -> Self {
        Self { without: Side::new(without), with: Side::new(with) }
    }

    pub fn headline(&self) -> String {
        let change = 100.0 * (self.with.totals.cost / self.without.totals.cost.max(1e-9) - 1.0);
        format!(
            "With rightsizing it costs {}, {:.1}% {}.",
            signed(self.with.totals.cost),
            change.abs(),
            if change < 0.0 { "less" } else { "more" }
        )
    }

    pub fn rows(&self) -> impl Iterator<Item = [String; 3]> {
        let row = |name: &str, of: &dyn Fn(&Side) -> String| [name.into(), of(&self.without), of(&self.with)];
        let percent = |share: f64| format!("{:.2}%", 100.0 * share);
        [
            row("Price an hour", &|side| signed(side.totals.mean_price_per_hour)),
            row("Nodes launched", &|side| side.totals.launched.to_string()),
            row("Evictions", &|side| side.totals.evictions.to_string()),
            row("Outages", &|side| side.totals.outages().to_string()),
            row("Pending pod-seconds", &|side| format!("{:.0}", side.totals.pending_pod_seconds)),
            row("CPU unused", &|side| percent(side.cpu.slack)),
            row("Time over the CPU request", &|side| percent(side.cpu.time_over)),
            row("Memory unused", &|side| percent(side.memory.slack)),
            row("Time over the memory request", &|side| percent(side.memory.time_over)),
        ]
        .into_iter()
    }
}
