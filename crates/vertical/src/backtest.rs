//! Replays one container's usage, and scores each sample against what was recommended just before it.

use itertools::Itertools;
use serde::Serialize;
use tonnage_api::sheet::{Sheet, line_of};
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

/// In millicores or bytes, if the last word of a column's name is one.
fn unit(heading: &str, machine: i64) -> Option<f64> {
    Some(match heading.to_lowercase().rsplit(['_', ' ', '(', ')', '-']).find(|word| !word.is_empty())? {
        "pct" | "percent" | "%" => machine as f64 / 100.0,
        "m" | "millicores" => 1.0,
        "kb" => 1e3,
        "mb" => 1e6,
        "gb" => 1e9,
        "ki" | "kib" => 1024.0,
        "mi" | "mib" => 1024.0 * 1024.0,
        "gi" | "gib" => 1024.0 * 1024.0 * 1024.0,
        _ => return None,
    })
}

/// A CSV text with a header, and columns for time, CPU and memory. Percentages are of `machine`. The error comes with
/// its line.
pub fn parse(text: &str, machine: Pair) -> Result<Series, (Option<usize>, String)> {
    let sheet = Sheet::find(text, |cell| cell.to_lowercase().starts_with("cpu"));
    let sheet = sheet.ok_or((Some(1), "there is no header row with columns for time, cpu and memory".into()))?;
    let header = &sheet.header;
    let column = |starts: &[&str]| {
        let found = header.iter().positions(|name| starts.iter().any(|start| name.to_lowercase().starts_with(start)));
        found.exactly_one().map_err(|all| {
            (line_of(header, text), format!("one column's name must start with {}, not {}", starts[0], all.count()))
        })
    };
    let (at_time, columns) = (column(&["time", "t_"])?, [column(&["cpu"])?, column(&["mem"])?]);
    let units = [0, 1].map(|resource| unit(&header[columns[resource]], machine[resource]));
    let mut series = Series::new();
    for row in sheet.rows() {
        let cell = |at: usize| row.get(at).unwrap_or_default();
        let fault = |at: usize, cause: String| (line_of(&row, text), format!("{}: {cause}", &header[at]));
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
            Ok(units[resource].map_or(amount(resource, used), |unit| (used.nanos() as f64 * unit / 1e9) as i64))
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
