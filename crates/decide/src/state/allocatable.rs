//! Corrects a catalog's estimates of what nodes offer by what real ones report.

use std::collections::BTreeMap;
use std::sync::Arc;

use tonnage_model::{Catalog, InstanceType, Name, Resources, keys};

/// A node that lacks some of these shows that every type will, since the kubelet's settings are the same for all.
const SHARED_SHORTFALLS: [&str; 3] = [keys::CPU, keys::MEMORY, keys::EPHEMERAL_STORAGE];

/// By instance type and resource, the least capacity and allocatable amount that a node has reported.
#[derive(Default)]
pub struct LearnedAllocatable(BTreeMap<Name, BTreeMap<&'static str, (i64, i64)>>);

impl LearnedAllocatable {
    /// Returns whether that is news.
    pub fn note(&mut self, kind: &Name, resource: &'static str, capacity: i64, allocatable: i64) -> bool {
        // A plugin may not have reported it yet.
        if capacity <= 0 {
            return false;
        }
        let known = self.0.entry(kind.clone()).or_default();
        let least =
            known.get(resource).map_or((capacity, allocatable), |old| (old.0.min(capacity), old.1.min(allocatable)));
        known.insert(resource, least) != Some(least)
    }

    pub fn correct(&self, estimates: &Arc<Catalog>) -> Arc<Catalog> {
        if self.0.is_empty() {
            return estimates.clone();
        }
        let seen = estimates.types.iter().filter_map(|kind| Some((kind, self.0.get(&kind.name)?)));
        let seen: Vec<_> = seen.collect();
        let mut catalog = Catalog::clone(estimates);
        for kind in &mut catalog.types {
            match self.0.get(&kind.name) {
                Some(known) => {
                    for (resource, (capacity, allocatable)) in known {
                        set(&mut kind.capacity, resource, *capacity);
                        set(&mut kind.allocatable, resource, *allocatable);
                    }
                }
                None => {
                    for resource in SHARED_SHORTFALLS {
                        let each = seen.iter().filter_map(|(other, known)| {
                            Some(shortfall(kind, other, resource, known.get(resource)?.1))
                        });
                        let expected = each.max().unwrap_or(0).clamp(0, kind.allocatable.get(resource).max(0));
                        kind.allocatable.add(resource, -expected);
                    }
                }
            }
        }
        Arc::new(catalog)
    }
}

fn set(amounts: &mut Resources, resource: &str, amount: i64) {
    amounts.add(resource, amount - amounts.get(resource));
}

/// The least that `kind` will lack, whether what `seen` lacks is a fixed amount or a share.
fn shortfall(kind: &InstanceType, seen: &InstanceType, resource: &str, reported: i64) -> i64 {
    let share = kind.capacity.get(resource) as f64 / seen.capacity.get(resource).max(1) as f64;
    ((seen.allocatable.get(resource) - reported) as f64 * share.min(1.0)) as i64
}

#[cfg(test)]
mod tests {
    use super::*;

    fn memory_after(reports: &[(&str, i64)]) -> Vec<i64> {
        let kind = |name: &str, memory| {
            let mut kind = InstanceType { name: name.into(), ..InstanceType::default() };
            kind.add_capacity(keys::MEMORY, memory);
            kind
        };
        let types = vec![kind("small", 400), kind("medium", 800), kind("large", 1600)];
        let mut learned = LearnedAllocatable::default();
        for (name, amount) in reports {
            learned.note(&(*name).into(), keys::MEMORY, *amount, *amount);
        }
        let catalog = learned.correct(&Arc::new(Catalog { types, ..Catalog::default() }));
        catalog.types.iter().map(|kind| kind.allocatable.get(keys::MEMORY)).collect()
    }

    #[test]
    fn a_shortfall_lowers_the_other_types_and_a_surplus_raises_only_its_own() {
        assert_eq!(memory_after(&[("medium", 700)]), [350, 700, 1500]);
        assert_eq!(memory_after(&[("medium", 900)]), [400, 900, 1600]);
    }

    #[test]
    fn the_least_report_counts_and_none_at_all_does_not() {
        assert_eq!(memory_after(&[("large", 1500), ("large", 1700), ("small", 0)]), [375, 750, 1500]);
    }
}
