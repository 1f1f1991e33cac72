//! A quick share of the run that `examples/faults.rs` makes in full.

use tonnage_sim::{FaultCounts, Generated, Outcome, generate, simulate};

const SEEDS: u64 = 24;
const FAULTS_EACH: u32 = 50;

fn run(seed: u64, faults: u32) -> Outcome {
    let Generated { scenario, timeline, options } = generate(seed, faults).unwrap();
    simulate(&scenario, &timeline, &options, &mut |_| {}).unwrap()
}

#[test]
fn generated_clusters_stay_safe_and_settle_under_every_kind_of_fault() {
    let mut counts = FaultCounts::default();
    for seed in 0..SEEDS {
        let outcome = run(seed, FAULTS_EACH);
        let replay = format!("cargo run -p tonnage-sim --example faults -- --replay {seed} --faults-each {FAULTS_EACH}");
        assert_eq!((outcome.violations, outcome.pending_at_end), (Vec::new(), 0), "{replay}");
        counts.add(&outcome.faults.unwrap());
    }
    assert_eq!(counts.total, SEEDS * u64::from(FAULTS_EACH));
    assert!(counts.by_kind.values().all(|count| *count > 0), "{:?}", counts.by_kind);
    for (machine, phases) in &counts.by_phase {
        assert!(phases.values().any(|count| *count > 0), "no fault struck {machine}");
    }
}

/// Each thread has its own keys for the standard hash tables, so this fails if a decision follows their order.
#[test]
fn a_seed_gives_the_same_run_on_any_thread() {
    for seed in 0..4 {
        let elsewhere = std::thread::spawn(move || run(seed, FAULTS_EACH));
        assert_eq!(run(seed, FAULTS_EACH), elsewhere.join().unwrap(), "seed {seed}");
    }
}
