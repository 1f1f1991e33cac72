//! `minValues`: how many distinct values of a label a set of offerings leaves open.

use rustc_hash::FxHashMap;
use tonnage_model::{Snapshot, keys};

use super::Offerings;

/// One `minValues` rule of one pool.
pub struct Need {
    pub count: usize,
    /// The values that each of the pool's offerings stands for. For zone and capacity type that is all those in
    /// which the pool allows its type, since the rule is about instance types.
    values: FxHashMap<usize, Vec<u32>>,
}

impl Need {
    pub fn values_of(&self, offering: usize) -> &[u32] {
        self.values.get(&offering).map_or(&[], Vec::as_slice)
    }
}

pub struct Variety {
    /// By pool, in the order of the pool's own list.
    pub needs: Vec<Vec<Need>>,
}

impl Variety {
    pub fn new(snapshot: &Snapshot, offerings: &Offerings) -> Self {
        let needs = snapshot.pools.iter().zip(&offerings.of_pool).map(|(pool, members)| {
            let needs = pool.min_values.iter().map(|rule| {
                let column = offerings.column(&rule.key);
                let mut of_type: FxHashMap<usize, Vec<u32>> = FxHashMap::default();
                for offering in members.ones().filter(|_| pool.catalog.sets(&rule.key) || rule.key == keys::NODE_POOL) {
                    let value = column.value_of[offering];
                    let values = of_type.entry(offerings.list[offering].position).or_default();
                    if column.values[value as usize].is_some() && !values.contains(&value) {
                        values.push(value);
                    }
                }
                let values =
                    members.ones().filter_map(|o| Some((o, of_type.get(&offerings.list[o].position)?.clone())));
                Need { count: rule.count, values: values.collect() }
            });
            needs.collect()
        });
        Self { needs: needs.collect() }
    }

    pub fn binds_any(&self) -> bool {
        self.needs.iter().any(|needs| !needs.is_empty())
    }

    /// For each of the pool's rules, the distinct values among these offerings, counted no further than needed.
    pub fn among(&self, pool: usize, offerings: impl Iterator<Item = usize>) -> Vec<usize> {
        let needs = &self.needs[pool];
        let mut seen = vec![Vec::new(); needs.len()];
        for offering in offerings {
            if needs.iter().zip(&seen).all(|(need, seen)| seen.len() >= need.count) {
                break;
            }
            for (need, seen) in needs.iter().zip(&mut seen) {
                for value in need.values_of(offering) {
                    if seen.len() < need.count && !seen.contains(value) {
                        seen.push(*value);
                    }
                }
            }
        }
        seen.iter().map(Vec::len).collect()
    }

    pub fn is_met(&self, pool: usize, found: &[usize]) -> bool {
        self.needs[pool].iter().zip(found).all(|(need, found)| *found >= need.count)
    }
}
