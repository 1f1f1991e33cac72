//! Replays one container's usage, and scores each sample against the size that its pod had just before it.

mod error;
mod series;
mod times;
mod units;

use std::time::Duration;

use serde::Serialize;
pub use series::{Series, parse};
use tonnage_state::vertical::{Advice, MEMORY, Pair, Policy, RESOURCES};

use crate::history::Tracker;
use crate::update::differs;
use crate::{Estimator, Tuning, UpdateRules};

/// A sample stands for the time since the one before it, up to this.
const MOST_MINUTES: i64 = 60;

#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Score {
    /// The share of the pod's request that went unused.
    pub slack: f64,
    /// The share of the time in which more was used than requested.
    pub time_over: f64,
    pub changes_per_day: f64,
}

pub struct Replayed {
    /// For CPU and memory.
    pub scores: [Score; 2],
    /// After the last sample.
    pub target: Pair,
    /// What `plan` would give a template.
    pub lasting: Pair,
}

/// The first `warm_up` seconds are learned from and not scored. `None` if that leaves nothing.
pub fn score(Series { samples, .. }: &Series, tuning: &Tuning, estimator: Estimator, warm_up: i64) -> Option<Replayed> {
    let (mut history, mut tracker, policy, rules) =
        (tuning.history(), Tracker::default(), Policy::default(), UpdateRules::default());
    // Each in seconds times the amount.
    let (mut scored, mut had, mut unused, mut over, mut changes) = (0.0, [0.0; 2], [0.0; 2], [0.0; 2], [0.0; 2]);
    let (mut size, mut target, mut since) = ([0; 2], [0; 2], 0);
    for (at, &(time, used)) in samples.iter().enumerate() {
        let (next, before) = (samples.get(at + 1), samples[at.saturating_sub(1)].0);
        let step = if at == 0 { next?.0 - time } else { time - before };
        let minutes = (step / 60).clamp(1, MOST_MINUTES);
        tuning.replay(&mut history, &mut tracker, (time, minutes), [used[0], used[MEMORY].max(1)]);
        let [cpu, memory] = [0, 1].map(|at| Some(tuning.clamp(&policy, at, tuning.estimate(&history, at, 1)?)));
        let advice = [cpu?, memory?];
        let followed = [0, 1].map(|at| tuning.follow(&history, at, 1).filter(|_| estimator == Estimator::Adaptive));
        target = [0, 1].map(|at| {
            followed[at]
                .map_or(advice[at], |uncapped| tuning.clamp(&policy, at, Advice { uncapped, ..advice[at] }))
                .target
        });
        let Some(&(end, used)) = next else { break };
        let span = if end - samples[0].0 > warm_up { (end - time) as f64 } else { 0.0 };
        // The pod is made when the scoring starts, and then changes as the updater would change it.
        let is_due = scored == 0.0 || rules.is_off(size, advice, Duration::from_secs((time - since) as u64));
        since = if is_due { time } else { since };
        for at in 0..RESOURCES.len() {
            if (followed[at].is_some() || is_due) && differs(size[at], target[at]) {
                (size[at], changes[at]) = (target[at], changes[at] + f64::from(u8::from(scored > 0.0)));
            }
            had[at] += span * size[at] as f64;
            unused[at] += span * (size[at] - used[at]).max(0) as f64;
            over[at] += if used[at] > size[at] { span } else { 0.0 };
        }
        scored += span;
    }
    let scores = [0, 1].map(|at| Score {
        slack: unused[at] / had[at].max(1.0),
        time_over: over[at] / scored,
        changes_per_day: changes[at] * 86_400.0 / scored,
    });
    (scored > 0.0).then_some(Replayed { scores, target, lasting: tuning.lasting(&history, 1)? })
}
