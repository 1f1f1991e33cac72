//! The same timeline at each level of consolidation.

use serde::Serialize;
use tonnage_sim::{Options, Outages, Outcome, Scenario, Timeline, Violation};
use tonnage_state::convert::Level;

use crate::terminal::signed;

pub const HEADER: [&str; 7] = ["LEVEL", "PRICE/H", "COST", "LAUNCHED", "EVICTIONS", "OUTAGES", "PENDING POD-SECONDS"];

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AtLevel {
    level: u8,
    mean_price_per_hour: f64,
    cost: f64,
    launched: u64,
    evictions: u64,
    outages: Outages,
    pending_pod_seconds: f64,
    pub violations: Vec<Violation>,
}

/// Every pool gets each level in turn, whatever its own is.
pub fn compare(scenario: &Scenario, timeline: &Timeline, options: &Options) -> anyhow::Result<Vec<AtLevel>> {
    let play = |level: Level| {
        let (mut scenario, options) = (scenario.clone(), Options { skips_floor: true, ..options.clone() });
        scenario.set_level(level);
        let played = tonnage_sim::simulate(&scenario, timeline, &options, &mut |_| {});
        let Outcome { figures, violations, .. } = played.map_err(|error| anyhow::anyhow!("{error}"))?;
        Ok(AtLevel {
            level: level.number(),
            mean_price_per_hour: figures.mean_price_per_hour,
            cost: figures.cost,
            launched: figures.launched,
            evictions: figures.evictions,
            outages: figures.outages,
            pending_pod_seconds: figures.pending_pod_seconds,
            violations,
        })
    };
    std::thread::scope(|scope| {
        let running = Level::ALL.map(|level| scope.spawn(move || play(level)));
        running
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}

impl AtLevel {
    pub fn row(&self) -> [String; 7] {
        let name = match self.level {
            1 => " (calm)",
            3 => " (default)",
            5 => " (cheap)",
            _ => "",
        };
        [
            format!("{}{name}", self.level),
            signed(self.mean_price_per_hour),
            signed(self.cost),
            self.launched.to_string(),
            self.evictions.to_string(),
            (self.outages.single + self.outages.replicated).to_string(),
            format!("{:.0}", self.pending_pod_seconds),
        ]
    }
}
