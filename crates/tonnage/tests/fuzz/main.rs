//! Seeded mutations of good input, for each parser. None may panic or overflow. `TONNAGE_TEST_SEEDS` tries more.

mod clouds;
mod manifests;
mod mutate;
mod values;
mod vertical;

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use itertools::Itertools;
use serde_json::{Value, json};
use tonnage_testbed::manifests::*;

/// `accepts` says whether the input was taken. Some must be and some not, or the mutations reach nothing.
fn fuzz<T: std::fmt::Display>(default: u64, make: impl Fn(&mut Rng) -> T, accepts: impl Fn(&T) -> bool) {
    let seeds = 0..std::env::var("TONNAGE_TEST_SEEDS").map_or(default, |count| count.parse().unwrap());
    let outcomes = seeds.map(|seed| {
        let input = make(&mut Rng::with_seed(seed));
        catch_unwind(AssertUnwindSafe(|| accepts(&input))).unwrap_or_else(|_| panic!("seed {seed}:\n{input}"))
    });
    assert_eq!(outcomes.counts().len(), 2);
}

fn fuzz_text(default: u64, examples: &[&str], accepts: impl Fn(&str) -> bool) {
    fuzz(default, |random| mutate::text(examples[random.usize(..examples.len())], random), |text| accepts(text));
}

fn fuzz_tree(default: u64, example: &Value, accepts: impl Fn(&Value) -> bool) {
    fuzz(default, |random| mutate::tree(example.clone(), random), accepts);
}
