//! `tonnage simulate`, as a user runs it. The catalog has one type: 4 cores for $0.20 an hour.

mod bad_input;
mod comparisons;
mod figures;
mod output;

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;
use tonnage_testbed::items;
use tonnage_testbed::manifests::*;

const CATALOG: &str = "name,zones,price:on-demand,capacity:cpu,allocatable:cpu,allocatable:memory,allocatable:pods
medium,a,0.2,4,4,16Gi,20
";
const PRICE: f64 = 0.2;
const ARGUMENTS: [&str; 7] = ["simulate", "-f", "in.yaml", "--timeline", "timeline.csv", "--catalog", "catalog.csv"];

struct Outcome {
    status: i32,
    stdout: String,
    stderr: String,
}

fn with_header(rows: &str) -> String {
    format!("seconds,workload,event,value\n{}\n", rows.replace("; ", "\n"))
}

/// Holds the files that [`ARGUMENTS`] names.
fn folder(objects: &[Value], timeline: &[u8]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let manifests: String = objects.iter().map(|object| format!("---\n{object}\n")).collect();
    for (name, content) in
        [("in.yaml", manifests.as_bytes()), ("timeline.csv", timeline), ("catalog.csv", CATALOG.as_bytes())]
    {
        std::fs::write(folder.path().join(name), content).unwrap();
    }
    folder
}

fn tonnage(folder: &Path, arguments: &[&str]) -> Outcome {
    let output =
        Command::new(env!("CARGO_BIN_EXE_tonnage")).env_clear().current_dir(folder).args(arguments).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Outcome { status: output.status.code().expect("it was killed by a signal"), stdout, stderr }
}

/// `rows` have `; ` between them.
fn simulate(flags: &[&str], objects: &[Value], rows: &str) -> Outcome {
    tonnage(folder(objects, with_header(rows).as_bytes()).path(), &[&ARGUMENTS, flags].concat())
}

/// The JSON of a run that ends with status 0.
#[track_caller]
fn figures(flags: &[&str], objects: &[Value], rows: &str) -> Value {
    let outcome = simulate(&[&["-o", "json"], flags].concat(), objects, rows);
    let figures: Value = outcome.stdout.parse().unwrap_or_else(|_| panic!("no JSON: {}", outcome.stderr));
    assert_eq!((outcome.status, &figures["violations"]), (0, &json!([])), "{}", figures["pendingAtEnd"]);
    figures
}

#[track_caller]
fn assert_between(figure: &Value, least: f64, most: f64) {
    assert!(
        figure.as_f64().is_some_and(|value| (least..=most).contains(&value)),
        "{figure} is not from {least} to {most}"
    );
}
