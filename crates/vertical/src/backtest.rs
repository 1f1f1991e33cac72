//! Replays one container's usage, and scores each sample against what was recommended just before it.

use serde::Serialize;
use tonnage_api::vertical::{MEMORY, Pair, Policy, RESOURCES, amount};
use tonnage_model::Quantity;

use crate::Tuning;
use crate::history::Tracker;

/// Series may count from zero, which to a history means "never".
const EPOCH: i64 = 20_000 * 86_400;
/// In seconds, some 3,000 years.
const LATEST: f64 = 1e11;

/// Seconds, and what was used then.
pub type Series = Vec<(i64, Pair)>;

#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Score {
    /// The share of what was recommended that went unused.
    pub slack: f64,
    /// The share of the time in which more was used than recommended.
    pub time_over: f64,
}

fn time(cell: &str) -> Option<i64> {
    let number = cell
        .parse::<f64>()
        .ok()
        .filter(|seconds| (0.0..LATEST).contains(seconds))
        .map(|seconds| EPOCH + seconds as i64);
    number.or_else(|| Some(EPOCH + cell.parse::<jiff::Timestamp>().ok()?.as_second().max(0)))
}

/// A CSV text with a header, and columns for time, CPU and memory. A column whose name ends in `_pct` holds
/// percentages of `machine`. The error comes with its line.
pub fn parse(text: &str, machine: Pair) -> Result<Series, (u64, String)> {
    let mut reader = csv::ReaderBuilder::new().trim(csv::Trim::All).flexible(true).from_reader(text.as_bytes());
    let header = reader.headers().map_err(|error| (1, error.to_string()))?.clone();
    let column = |starts: &[&str]| {
        let found = header.iter().position(|name| starts.iter().any(|start| name.to_lowercase().starts_with(start)));
        found.ok_or_else(|| (1, format!("no column's name starts with {}", starts.join(" or "))))
    };
    let (at_time, columns) = (column(&["time", "t_"])?, [column(&["cpu"])?, column(&["mem"])?]);
    let mut series = Series::new();
    for row in reader.records() {
        let row = row.map_err(|error| (error.position().map_or(0, csv::Position::line), error.to_string()))?;
        if row.iter().all(str::is_empty) {
            continue;
        }
        let cell = |at: usize| row.get(at).unwrap_or_default();
        let fault = |at: usize, cause: String| {
            (row.position().map_or(0, csv::Position::line), format!("{}: {cause}", &header[at]))
        };
        let unreadable = || {
            fault(at_time, format!("{:?} is neither seconds nor a time such as 2026-01-31T12:00:00Z", cell(at_time)))
        };
        let time = time(cell(at_time)).ok_or_else(unreadable)?;
        if series.last().is_some_and(|(last, _)| time <= *last) {
            return Err(fault(at_time, "it is not after the row before".into()));
        }
        let [cpu, memory] = [0, 1].map(|resource| {
            let at = columns[resource];
            let used = cell(at).parse::<Quantity>().map_err(|error| fault(at, error.to_string()))?;
            let share = header[at].to_lowercase().ends_with("_pct").then(|| used.nanos() as f64 / 1e11);
            Ok(share.map_or(amount(resource, used), |share| (share * machine[resource] as f64) as i64))
        });
        series.push((time, [cpu?, memory?]));
    }
    Ok(series)
}

/// For CPU and memory. The first `warm_up` seconds are learned from and not scored. `None` if that leaves nothing.
pub fn score(series: &Series, tuning: &Tuning, warm_up: i64) -> Option<[Score; 2]> {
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
