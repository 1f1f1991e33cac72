//! Adds up counts of pods.

use itertools::Itertools;

/// Sorted by key, with the counts of equal keys added up.
pub fn summed<K: Ord>(counts: impl IntoIterator<Item = (K, u32)>) -> impl Iterator<Item = (K, u32)> {
    let sorted = counts.into_iter().sorted_unstable();
    sorted.coalesce(|a, b| if a.0 == b.0 { Ok((a.0, a.1 + b.1)) } else { Err((a, b)) })
}
