//! `--rightsize`: on the folder's usage series, a reading of Prometheus and a simulated week.

use std::fmt::Write;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, anyhow, ensure};
use itertools::Itertools;
use serde_json::{Value, json};
use tonnage_state::vertical::Pair;
use tonnage_testbed::manifests::{self, deployment};
use tonnage_testbed::{ContainerRun, Prometheus, name, text};

use crate::scenario::Scenario;
use crate::{TONNAGE, offline, print_table, usage};

const STEP: i64 = 300;
const DAY: usize = 288;
const WORKLOADS: usize = 1000;
const REPLICAS: usize = 5;
/// The days of each series that the simulated recommender starts from. The week follows them.
const WARM_UP_DAYS: usize = 3;

fn series_in(folder: &Path) -> anyhow::Result<Vec<Vec<Pair>>> {
    let files: Vec<_> = std::fs::read_dir(folder)?.map_ok(|entry| entry.path()).try_collect()?;
    let each = files.iter().sorted().map(|file| {
        let parsed = tonnage_vertical::backtest::parse(&std::fs::read_to_string(file)?, [4000, 16 << 30]);
        let samples = parsed.map_err(|(_, cause)| anyhow!("{}: {cause}", file.display()))?.samples;
        Ok(samples.into_iter().map(|(_, used)| used).collect())
    });
    each.collect()
}

/// Each workload has one rollout, at a time of its own.
fn prometheus(all: &[Vec<Pair>], scratch: &Path) -> anyhow::Result<()> {
    let (server, end) = (Prometheus::receiving(&[]), jiff::Timestamp::now().as_second() / STEP * STEP);
    let mut objects = String::new();
    for workload in 0..WORKLOADS {
        writeln!(objects, "---\n{}", deployment(&format!("w{workload}"), REPLICAS as u32, "cpu: 2, memory: 8Gi"))?;
        for (replica, letter) in ('b'..='z').filter(|letter| !"eiouy".contains(*letter)).take(REPLICAS).enumerate() {
            let used = all[workload % all.len()].iter().cycle().skip(workload + replica).take(14 * DAY);
            let samples =
                used.zip((0..14 * DAY as i64).rev()).map(|(used, back)| (end - back * STEP, *used)).collect_vec();
            let (before, after) = samples.split_at(1 + workload * (samples.len() - 2) / WORKLOADS);
            for (hash, samples) in [("5db84d7f96", before), ("66765646f6", after)] {
                let pod = format!("w{workload}-{hash}-rk4p{letter}");
                server.write(&ContainerRun { pod: &pod, container: "main", samples, reset: None });
            }
        }
    }
    let file = scratch.join("rightsizing.yaml");
    std::fs::write(&file, objects)?;
    let (before, url) = (usage::cpu_seconds(server.process_id())?, server.url());
    let own = offline::meter(&[
        "plan",
        "--rightsize",
        "--prometheus",
        &url,
        "--catalog",
        "aws",
        "-o",
        "csv",
        "-f",
        &file.to_string_lossy(),
    ])?;
    let theirs = usage::cpu_seconds(server.process_id())? - before;
    let figures = [own.seconds, own.mib, own.cpu_seconds, theirs].map(|figure| format!("{figure:.0}"));
    let [seconds, mib, cpu, their_cpu] = figures;
    print_table(
        ["Containers", "Seconds", "Peak MiB", "CPU s", "Prometheus's CPU s", "Ratio"],
        [[
            (WORKLOADS * REPLICAS).to_string(),
            seconds,
            mib,
            cpu,
            their_cpu,
            format!("{:.2}", own.cpu_seconds / theirs),
        ]],
    );
    Ok(())
}

/// Gives the workloads the series in turn, each scaled so that its peak in the week is half of the requests.
fn timeline_with_usage(
    all: &[Vec<Pair>],
    scenario: &Scenario,
    week: &Path,
    skipped: usize,
    scratch: &Path,
) -> anyhow::Result<String> {
    let content = std::fs::read_to_string(week)?;
    let (header, rows) = content.split_once('\n').context("the timeline is empty")?;
    let mut timeline = format!("{header}\n");
    let workloads = manifests::read(&scenario.file)
        .into_iter()
        .filter(|object| object["spec"]["template"]["spec"]["containers"].is_array());
    for (workload, series) in workloads.zip(all.iter().cycle()) {
        let played = series.iter().skip(WARM_UP_DAYS * DAY).take(7 * DAY);
        let peak = [0, 1].map(|at| played.clone().map(|used| used[at]).max().unwrap_or(1) as f64);
        let lines = series.iter().skip(skipped).zip(0..).map(|(used, at)| {
            let [cpu, memory] = [0, 1].map(|at| 50.0 * used[at] as f64 / peak[at]);
            format!("{},{cpu:.2},{memory:.2}\n", at * STEP)
        });
        let (kind, name) = (text(&workload["kind"]), name(&workload));
        std::fs::write(
            scratch.join(format!("{kind}-{name}.csv")),
            format!("t_s,cpu_pct,mem_pct\n{}", { lines }.join("")),
        )?;
        writeln!(timeline, "0,{kind}/{name},usage,{kind}-{name}.csv")?;
    }
    Ok(timeline + rows)
}

fn week(all: &[Vec<Pair>], scenario: &Scenario, week: &Path, scratch: &Path) -> anyhow::Result<Vec<[String; 9]>> {
    let mut rows = Vec::new();
    for (label, days, estimator) in [
        ("adaptive", WARM_UP_DAYS, "adaptive"),
        ("adaptive, no history", 0, "adaptive"),
        ("histogram", WARM_UP_DAYS, "histogram"),
    ] {
        let timeline = scratch.join("timeline.csv");
        std::fs::write(&timeline, timeline_with_usage(all, scenario, week, (WARM_UP_DAYS - days) * DAY, scratch)?)?;
        let mut command = Command::new(TONNAGE);
        command.args([
            "simulate",
            "--rightsize",
            "-o",
            "json",
            "--consolidate-after",
            "30s",
            "--catalog",
            &scenario.catalog,
        ]);
        command.args(["--estimator", estimator]).args((days > 0).then(|| format!("--warm-up={days}d")));
        let output = command.arg("-f").arg(&scenario.file).arg("--timeline").arg(timeline).output()?;
        let outcome: Value = serde_json::from_slice(&output.stdout)
            .with_context(|| String::from_utf8_lossy(&output.stderr).into_owned())?;
        let [without, with] = ["without", "with"].map(|side| &outcome["rightsizing"][side]);
        for (label, side) in rows.is_empty().then_some(("none", without)).into_iter().chain([(label, with)]) {
            ensure!(side["violations"] == json!([]), "{label}: {}", side["violations"]);
            let figure = |of: &Value, path: &str| of.pointer(path).and_then(Value::as_f64).unwrap_or(f64::NAN);
            rows.push([
                scenario.name.clone(),
                label.into(),
                format!("{:.2}", figure(side, "/meanPricePerHour")),
                format!("{:.1}%", 100.0 * (1.0 - figure(side, "/cost") / figure(without, "/cost"))),
                side["launched"].to_string(),
                side["evictions"].to_string(),
                (figure(side, "/outages/single") + figure(side, "/outages/replicated")).to_string(),
                format!("{:.2}%", 100.0 * figure(side, "/cpu/timeOver")),
                format!("{:.3}%", 100.0 * figure(side, "/memory/timeOver")),
            ]);
        }
    }
    Ok(rows)
}

/// Each scenario that has a `timelines/NAME.week.csv` is played.
pub fn run(folder: &Path, scenarios: &[Scenario], scratch: &Path, reads_prometheus: bool) -> anyhow::Result<()> {
    let (all, mut rows) = (series_in(&folder.join("usage"))?, Vec::new());
    for scenario in scenarios {
        let timeline = folder.join(format!("timelines/{}.week.csv", scenario.name));
        if timeline.is_file() {
            rows.extend(week(&all, scenario, &timeline, scratch)?);
        }
    }
    print_table(
        ["Week", "Rightsizing", "Mean $/hour", "Saved", "Launched", "Evictions", "Outages", "CPU over", "Memory over"],
        rows,
    );
    if reads_prometheus { prometheus(&all, scratch) } else { Ok(()) }
}
