//! Injects faults into generated clusters, one for each seed, and counts them by kind and by phase.

use std::error::Error;
use std::ops::Range;
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc;
use std::time::Duration;

use clap::Parser;
use tonnage_sim::{FaultCounts, Generated, Outcome, clock, generate, simulate};

/// Exits with 1 if a safety rule is broken, a pod stays pending, or no fault strikes some phase.
#[derive(Parser)]
struct Arguments {
    /// Seeds are run until there have been this many
    #[arg(long, default_value = "100000")]
    faults: u64,
    #[arg(long, default_value = "0")]
    first_seed: u64,
    /// Run this seed alone, and log every call. With --log-level trace, every change too
    #[arg(long, value_name = "SEED")]
    replay: Option<u64>,
    #[arg(long, default_value = "debug")]
    log_level: tracing::Level,
    /// Stop at the first seed that breaks this rule
    #[arg(long, value_name = "RULE")]
    until: Option<String>,
}

fn run(seed: u64) -> Result<Outcome, Box<dyn Error + Send + Sync>> {
    let Generated { scenario, timeline, options } = generate(seed)?;
    Ok(simulate(&scenario, &timeline, &options, &mut |_| {})?)
}

fn seeds_for(first: u64, faults: u64) -> Range<u64> {
    let (mut end, mut total) = (first, 0);
    while total < faults {
        total += generate(end).map_or(faults, |generated| generated.options.faults.into());
        end += 1;
    }
    first..end
}

fn problems(outcome: &Outcome) -> Vec<String> {
    let broken = outcome.violations.iter().map(|violation| {
        format!("{} at {}: {}", violation.rule, clock(Duration::from_secs_f64(violation.seconds)), violation.message)
    });
    let pending = (outcome.pending_at_end > 0).then(|| format!("{} pods stay pending", outcome.pending_at_end));
    broken.chain(pending).collect()
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let seeds =
        arguments.replay.map_or_else(|| seeds_for(arguments.first_seed, arguments.faults), |seed| seed..seed + 1);
    if arguments.replay.is_some() {
        tracing_subscriber::fmt().with_max_level(arguments.log_level).without_time().with_ansi(false).init();
    }
    let (next_seed, (sender, outcomes)) = (AtomicU64::new(seeds.start), mpsc::channel());
    let (mut counts, mut failed_seeds) = (FaultCounts::default(), 0);
    std::thread::scope(|scope| {
        for sender in vec![sender; std::thread::available_parallelism().map_or(1, usize::from)] {
            let (next_seed, end) = (&next_seed, seeds.end);
            scope.spawn(move || {
                let seeds = std::iter::repeat_with(|| next_seed.fetch_add(1, Ordering::Relaxed));
                for seed in seeds.take_while(|seed| *seed < end) {
                    if sender.send((seed, run(seed))).is_err() {
                        break;
                    }
                }
            });
        }
        for (seed, outcome) in outcomes {
            let problems =
                outcome.as_ref().map_or_else(|error| vec![format!("{error}: {:?}", error.source())], problems);
            for problem in &problems {
                println!("{problem}; replay it with --replay {seed}");
            }
            if let Ok(Outcome { faults: Some(faults), .. }) = &outcome {
                counts.add(faults);
            }
            failed_seeds += u32::from(!problems.is_empty());
            if arguments.until.as_ref().is_some_and(|rule| problems.iter().any(|problem| problem.starts_with(rule))) {
                break;
            }
        }
    });

    for (fault, count) in &counts.by_kind {
        println!("{:40}{count:8}", fault.to_string());
    }
    for (machine, phase, count) in counts.phases() {
        println!("{machine:16}{phase:24}{count:8}");
    }
    let missed = counts.phases().filter(|(.., count)| *count == 0 && arguments.replay.is_none()).count();
    println!(
        "{} faults in the seeds {seeds:?}; seeds that failed: {failed_seeds}; phases with no fault: {missed}",
        counts.total
    );
    ExitCode::from(u8::from(failed_seeds > 0 || missed > 0))
}
