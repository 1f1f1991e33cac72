//! Replays one container's usage, and scores each sample against what was recommended just before it.

mod error;
mod series;
mod times;
mod units;

use serde::Serialize;
pub use series::{Series, parse};
use tonnage_state::vertical::{MEMORY, Policy, RESOURCES};

use crate::Tuning;
use crate::history::Tracker;

#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Score {
    /// The share of what was recommended that went unused.
    pub slack: f64,
    /// The share of the time in which more was used than recommended.
    pub time_over: f64,
}

/// For CPU and memory. The first `warm_up` seconds are learned from and not scored. `None` if that leaves nothing.
pub fn score(Series { samples: series, .. }: &Series, tuning: &Tuning, warm_up: i64) -> Option<[Score; 2]> {
    let (mut history, mut tracker, policy) = (tuning.history(), Tracker::default(), Policy::default());
    // Each in seconds times the amount.
    let (mut scored, mut recommended, mut unused, mut over) = (0.0, [0.0; 2], [0.0; 2], [0.0; 2]);
    for pair in series.windows(2) {
        let [(before, earlier), (time, used)] = [pair[0], pair[1]];
        history.add_sample(&mut tracker, before, [earlier[0], earlier[MEMORY].max(1)], tuning.interval(&policy));
        let span = if time - series[0].0 > warm_up { (time - before) as f64 } else { 0.0 };
        scored += span;
        for resource in 0..RESOURCES.len() {
            let target = tuning.clamp(&policy, resource, tuning.estimate(&history, resource, 1)?).target;
            recommended[resource] += span * target as f64;
            unused[resource] += span * (target - used[resource]).max(0) as f64;
            over[resource] += if used[resource] > target { span } else { 0.0 };
        }
    }
    (scored > 0.0)
        .then(|| [0, 1].map(|at| Score { slack: unused[at] / recommended[at].max(1.0), time_over: over[at] / scored }))
}
