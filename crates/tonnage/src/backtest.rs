//! `tonnage backtest`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use itertools::Itertools;
use serde::Serialize;
use tonnage_manifests::{InputError, text};
use tonnage_model::Quantity;
use tonnage_state::convert::go_duration;
use tonnage_vertical::backtest::{self, Replayed, Score};
use tonnage_vertical::{Estimator, Tuning};

use crate::requests::Requests;

use crate::terminal::{self, Format, Progress};

const FILE_MIB: u64 = 256;

#[derive(Args)]
pub struct Options {
    /// A CSV file of one container's usage, or a folder of them. Its header names columns for time, cpu and memory
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// The form of the answer
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    /// What sizes the pod
    #[arg(long, value_name = "NAME", default_value = "histogram")]
    estimator: Estimator,
    /// How much of each series is only learned from
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = go_duration)]
    warm_up: Duration,
    /// The CPU of which a column whose name ends in _pct is a percentage
    #[arg(long, value_name = "QUANTITY", default_value = "16")]
    machine_cpu: Quantity,
    /// The memory of which a column whose name ends in _pct is a percentage
    #[arg(long, value_name = "QUANTITY", default_value = "64Gi")]
    machine_memory: Quantity,
    #[command(flatten)]
    tuning: Tuning,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Scored {
    name: String,
    samples: usize,
    empty_cells: usize,
    cpu: Score,
    memory: Score,
    /// The estimator's after the last sample, and the size that `plan --rightsize` would give. The mean has neither.
    #[serde(skip_serializing_if = "Option::is_none")]
    target: Option<Requests>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lasting: Option<Requests>,
}

#[derive(Serialize)]
struct Report {
    series: Vec<Scored>,
    mean: Scored,
}

fn files(path: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
    let found = entries
        .filter(|file| file.extension().is_some_and(|end| end.eq_ignore_ascii_case("csv")))
        .sorted()
        .collect_vec();
    if found.is_empty() { vec![path.into()] } else { found }
}

fn score(file: &Path, options: &Options) -> Result<Scored, InputError> {
    let name = file.display().to_string();
    let fault = |line, message| InputError { file: name.clone(), line, message };
    if file.is_dir() {
        return Err(fault(None, "there is no .csv file in it".into()));
    }
    let text = text::read_file(file, FILE_MIB)?;
    let series = backtest::parse(&text, [options.machine_cpu.millis(), options.machine_memory.units()]);
    let series = series.map_err(|(line, cause)| fault(line, cause.to_string()))?;
    let warm_up = options.warm_up.as_secs().try_into().unwrap_or(i64::MAX);
    let replayed = backtest::score(&series, &options.tuning, options.estimator, warm_up);
    let Replayed { scores: [cpu, memory], target, lasting } = replayed.ok_or_else(|| {
        let warm_up = jiff::SignedDuration::try_from(options.warm_up).unwrap_or_default();
        fault(None, format!("it has no sample after --warm-up, {warm_up:#}"))
    })?;
    let [target, lasting] = [target, lasting].map(|size| Some(size.into()));
    Ok(Scored { name, samples: series.samples.len(), empty_cells: series.empty_cells, cpu, memory, target, lasting })
}

/// A bad file is reported, and the others are scored all the same.
pub fn execute(options: &Options) -> anyhow::Result<ExitCode> {
    let progress = Progress::start();
    let (mut series, mut errors) = (Vec::new(), Vec::new());
    for file in options.paths.iter().flat_map(|path| files(path)) {
        progress.say(&file.to_string_lossy());
        match score(&file, options) {
            Ok(scored) => series.push(scored),
            Err(error) => errors.push(error),
        }
    }
    progress.end();
    for error in &errors {
        terminal::report_error(&error.to_string());
    }
    let mean = |of: fn(&Scored) -> Score| {
        let average = |part: fn(Score) -> f64| series.iter().map(of).map(part).sum::<f64>() / series.len() as f64;
        Score {
            slack: average(|score| score.slack),
            time_over: average(|score| score.time_over),
            changes_per_day: average(|score| score.changes_per_day),
        }
    };
    let samples = series.iter().map(|scored| scored.samples).sum();
    let mean = Scored {
        name: format!("Mean of {}", series.len()),
        samples,
        empty_cells: series.iter().map(|scored| scored.empty_cells).sum(),
        cpu: mean(|scored| scored.cpu),
        memory: mean(|scored| scored.memory),
        target: None,
        lasting: None,
    };
    let rows = series.iter().chain((series.len() > 1).then_some(&mean)).map(
        |Scored { name, samples, cpu, memory, .. }| {
            let [[a, b, c], [d, e, f]] = [cpu, memory].map(|Score { slack, time_over, changes_per_day }| {
                [
                    format!("{:.1}%", 100.0 * slack),
                    format!("{:.2}%", 100.0 * time_over),
                    format!("{changes_per_day:.1}"),
                ]
            });
            [name.clone(), samples.to_string(), a, b, c, d, e, f]
        },
    );
    match options.output {
        _ if series.is_empty() => {}
        Format::Table => {
            let header = [
                "SERIES",
                "SAMPLES",
                "CPU SLACK",
                "TIME OVER",
                "CHANGES/DAY",
                "MEMORY SLACK",
                "TIME OVER",
                "CHANGES/DAY",
            ];
            let notes = series.iter().filter(|scored| scored.empty_cells > 0).map(|scored| {
                let (name, cells) =
                    (terminal::inert(&scored.name), terminal::counted(scored.empty_cells, "empty cell"));
                format!(
                    "Note: {name} has {cells}. Where a row has one value, the other is taken from the row before.\n"
                )
            });
            terminal::print(&(terminal::table(header, 1, rows) + "\n" + &notes.collect::<String>()))?;
        }
        Format::Json => terminal::print(&(serde_json::to_string_pretty(&Report { series, mean })? + "\n"))?,
    }
    Ok(ExitCode::from(if errors.is_empty() { 0 } else { 2 }))
}
