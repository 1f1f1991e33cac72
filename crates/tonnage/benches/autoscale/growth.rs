//! How the time and memory of `tonnage plan` grow, on inputs that are large in one dimension.

use std::fs::File;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, ensure};
use itertools::Itertools;

use crate::offline::{Usage, median, meter};
use crate::print_table;

const FACTOR: u32 = 10;
/// What an input that is [`FACTOR`] times larger may take, unless it takes under a second.
const MOST_GROWTH: f64 = 15.0;
const RUNS: usize = 3;
/// A shape with this prefix is a running cluster.
const RUNNING: &str = "c_";

/// The names that the generator compares its first argument with.
fn shapes(source: &str) -> Vec<&str> {
    source.split("case == \"").skip(1).filter_map(|rest| Some(rest.split_once('"')?.0)).unique().collect()
}

fn measure(generator: &Path, shape: &str, size: u32, is_fresh: bool) -> anyhow::Result<Usage> {
    let folder = tempfile::tempdir()?;
    let input = folder.path().join("input.json");
    let mut generate = Command::new("python3");
    generate.arg(generator).args([shape, &size.to_string()]).args(is_fresh.then_some("fresh"));
    ensure!(generate.stdout(File::create(&input)?).status()?.success(), "the generator failed");

    let mut arguments = vec!["plan", "-o", "json", "--catalog", "aws", "-f", input.to_str().context("a bad path")?];
    if shape.starts_with(RUNNING) && !is_fresh {
        arguments.push("--consolidate");
    }
    let runs: Vec<_> = (0..RUNS).map(|_| meter(&arguments)).try_collect()?;
    let of = |figure: fn(&Usage) -> f64| median(runs.iter().map(figure));
    Ok(Usage { seconds: of(|run| run.seconds), cpu_seconds: of(|run| run.cpu_seconds), mib: of(|run| run.mib) })
}

/// Fails if some shape grows too fast.
pub fn run(generator: &Path, sizes: &[u32], is_wanted: impl Fn(&str) -> bool) -> anyhow::Result<()> {
    let source = std::fs::read_to_string(generator).with_context(|| generator.display().to_string())?;
    let shapes = shapes(&source).into_iter().filter(|shape| is_wanted(shape));
    let inputs = shapes.cartesian_product([false, true]).filter(|(shape, fresh)| !fresh || shape.starts_with(RUNNING));
    let (mut rows, mut too_fast) = (Vec::new(), Vec::new());
    for ((shape, is_fresh), &size) in inputs.cartesian_product(sizes) {
        let name = format!("{shape}{}", if is_fresh { ", fresh" } else { "" });
        let at = |size| measure(generator, shape, size, is_fresh).with_context(|| format!("{name} at {size}"));
        let (small, large) = (at(size)?, at(size * FACTOR)?);
        let (time, memory) = (large.cpu_seconds / small.cpu_seconds, large.mib / small.mib);
        let is_met = large.cpu_seconds < 1.0 || time.max(memory) <= MOST_GROWTH;
        if !is_met {
            too_fast.push(format!("{name} from {size}"));
        }
        rows.push([
            name,
            format!("{size}, {}", size * FACTOR),
            format!("{:.2}, {:.2}", small.cpu_seconds, large.cpu_seconds),
            format!("{time:.1} ×"),
            format!("{:.0}, {:.0}", small.mib, large.mib),
            format!("{memory:.1} ×"),
            if is_met { "yes" } else { "NO" }.into(),
        ]);
    }
    ensure!(!rows.is_empty(), "{} has no such shape", generator.display());
    print_table(["Shape", "Sizes", "CPU, s", "Growth", "Peak MiB", "Growth", "Met"], rows);
    ensure!(too_fast.is_empty(), "these grow more than {MOST_GROWTH} times: {}", too_fast.join("; "));
    Ok(())
}
