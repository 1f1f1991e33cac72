//! Times `tonnage simulate` on each timeline of a folder.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, ensure};
use itertools::Itertools;
use serde_json::{Value, json};

use crate::scenario::{self, Scenario};
use crate::{TONNAGE, print_table};

fn row(name: &str, timeline: &Path, scenario: &Scenario) -> anyhow::Result<[String; 8]> {
    let mut command = Command::new(TONNAGE);
    command.args(["simulate", "-o", "json", "--consolidate-after", "30s", "--catalog", &scenario.catalog]);
    command.arg("-f").arg(&scenario.file).arg("--timeline").arg(timeline);
    let started = Instant::now();
    let output = command.output()?;
    let seconds = started.elapsed().as_secs_f64();
    // The status is 1 for pods that are pending at the end too, as some are if demand changes until then.
    let outcome: Value = serde_json::from_slice(&output.stdout)
        .with_context(|| format!("{name}: {}", String::from_utf8_lossy(&output.stderr)))?;
    ensure!(outcome["violations"] == json!([]), "{name}: {}", outcome["violations"]);
    let figure = |field: &str| outcome[field].as_f64().with_context(|| format!("{name}: there is no {field}"));
    Ok([
        name.into(),
        format!("{seconds:.1}"),
        format!("{:.0} ×", figure("seconds")? / seconds),
        format!("{:.2}", figure("meanPricePerHour")?),
        format!("{:.2}", figure("meanFloorPerHour")?),
        figure("launched")?.to_string(),
        figure("evictions")?.to_string(),
        format!("{:.0}", figure("pendingPodSeconds")?),
    ])
}

/// `timelines/NAME.SPAN.csv` is played on the scenario `NAME`, or on `timelines/NAME.yaml` and `catalog`.
pub fn run(
    folder: &Path,
    scenarios: &[Scenario],
    catalog: &str,
    is_wanted: impl Fn(&str) -> bool,
) -> anyhow::Result<()> {
    let folder = folder.join("timelines");
    let beside = scenario::in_folder(&folder, catalog)?;
    let files: Vec<_> = std::fs::read_dir(&folder)?.map_ok(|entry| entry.path()).try_collect()?;
    let mut rows = Vec::new();
    for file in files.iter().filter(|file| file.extension().is_some_and(|extension| extension == "csv")).sorted() {
        let name = file.file_stem().unwrap_or_default().to_string_lossy();
        let base = name.split('.').next().unwrap_or_default();
        if is_wanted(base) {
            let scenario = scenarios.iter().chain(&beside).find(|scenario| scenario.name == base);
            rows.push(row(&name, file, scenario.with_context(|| format!("{name}: there is no {base}.yaml"))?)?);
        }
    }
    let header = [
        "Timeline",
        "Seconds",
        "Faster than real time",
        "Mean $/hour",
        "Floor",
        "Launched",
        "Evictions",
        "Pending pod-seconds",
    ];
    print_table(header, rows);
    Ok(())
}
