//! A quick share of the run that `examples/faults.rs` makes in full.

use tonnage_sim::{FaultCounts, Generated, Outcome, generate, simulate};

const SEEDS: u64 = 8;

fn run(seed: u64) -> Outcome {
    let Generated { scenario, timeline, options } = generate(seed).unwrap();
    let outcome = simulate(&scenario, &timeline, &options, &mut |_| {}).unwrap();
    assert_eq!(outcome.faults.as_ref().map(|faults| faults.total), Some(options.faults.into()));
    outcome
}

fn run_on_threads(seeds: impl Iterator<Item = u64>) -> Vec<Outcome> {
    let threads: Vec<_> = seeds.map(|seed| std::thread::spawn(move || run(seed))).collect();
    threads.into_iter().map(|thread| thread.join().unwrap()).collect()
}

#[test]
fn generated_clusters_stay_safe_and_settle_under_every_kind_of_fault() {
    let mut counts = FaultCounts::default();
    for outcome in run_on_threads(0..SEEDS) {
        let replay = format!("cargo run -p tonnage-sim --example faults -- --replay {}", outcome.seed);
        assert_eq!((outcome.violations, outcome.pending_at_end), (Vec::new(), 0), "{replay}");
        counts.add(&outcome.faults.unwrap());
    }
    assert!(counts.by_kind.values().all(|count| *count > 0), "{:?}", counts.by_kind);
    for (machine, phases) in &counts.by_phase {
        assert!(phases.values().any(|count| *count > 0), "no fault struck {machine}");
    }
}

/// Each thread has its own keys for the standard hash tables, so this fails if a decision follows their order.
#[test]
fn a_seed_gives_the_same_run_on_any_thread() {
    let evicting = (SEEDS..4 * SEEDS).find(|seed| run(*seed).figures.evictions > 0).unwrap();
    let outcomes = run_on_threads([evicting; 2].into_iter());
    assert_eq!(outcomes[0], outcomes[1]);
}
