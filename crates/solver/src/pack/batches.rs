//! Splits the waiting pods into batches that share no node, so that each gets a small LP of its own.
//!
//! One LP for a thousand teams would have a row for each team and a column for each team's every type.

use std::rc::Rc;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::Packing;
use crate::problem::Interner;

/// Up to this many sets of offerings, or tenants, are packed together.
const FEW: usize = 16;
/// A set with more cells than this would join many others into one.
const MOST_CELLS: usize = 48;

/// Disjoint sets of numbers.
pub struct Partition {
    parents: Vec<Option<usize>>,
}

impl Partition {
    pub fn new(len: usize) -> Self {
        Self { parents: (0..len).map(Some).collect() }
    }

    /// Joins the lists that share a cell. A long list is in no part.
    pub fn by_cells(lists: &[Vec<usize>]) -> Self {
        let (mut partition, mut first_in) = (Self::new(lists.len()), FxHashMap::default());
        for (at, cells) in lists.iter().enumerate() {
            if cells.len() > MOST_CELLS {
                partition.parents[at] = None;
            } else {
                for cell in cells {
                    partition.join(at, *first_in.entry(cell).or_insert(at));
                }
            }
        }
        partition
    }

    /// The least member of its part.
    pub fn part_of(&self, mut member: usize) -> Option<usize> {
        while self.parents[member]? != member {
            member = self.parents[member]?;
        }
        Some(member)
    }

    pub fn join(&mut self, a: usize, b: usize) {
        if let Some((of_a, of_b)) = self.part_of(a).zip(self.part_of(b)) {
            for member in [a, b, of_a, of_b] {
                self.parents[member] = Some(of_a.min(of_b));
            }
        }
    }
}

pub struct Batches {
    pub separate: Vec<Vec<usize>>,
    /// The classes that could join those of many batches. They fill the gaps first.
    pub last: Vec<usize>,
}

impl Packing<'_, '_> {
    pub fn batches(&self, classes: Vec<usize>) -> Batches {
        let keys = self.parts_by_offerings(&classes).into_iter().zip(self.tenants(&classes));
        let (mut positions, mut batches) = (Interner::default(), Batches { separate: Vec::new(), last: Vec::new() });
        for (class, key) in classes.into_iter().zip(keys) {
            if key == (None, None) {
                batches.last.push(class);
            } else {
                let at = positions.insert_full(key).0;
                batches.separate.resize(positions.len(), Vec::new());
                batches.separate[at].push(class);
            }
        }
        batches
    }

    fn parts_by_offerings(&self, classes: &[usize]) -> Vec<Option<usize>> {
        let masks = || classes.iter().filter_map(|&class| Some(&self.aims[class].as_ref()?.buy));
        let distinct = masks().unique_by(|mask| Rc::as_ptr(mask)).collect_vec();
        if distinct.len() <= FEW {
            return vec![None; classes.len()];
        }
        let partition = Partition::by_cells(&distinct.iter().map(|mask| self.cells_of(mask)).collect_vec());
        let ids: Interner<_> = distinct.into_iter().map(Rc::as_ptr).collect();
        masks().map(|mask| partition.part_of(ids.get_index_of(&Rc::as_ptr(mask))?)).collect()
    }

    /// For a class that shares a host with no other tenant: the counter of its own tenant's pods.
    fn tenants(&self, classes: &[usize]) -> Vec<Option<usize>> {
        let tenants = classes.iter().map(|&class| {
            let class = &self.problem.classes[class];
            let mut exceptions =
                class.rules.iter().filter(|rule| rule.bars_host(self.problem)).filter_map(|r| r.except);
            exceptions.find(|except| class.raises.binary_search(except).is_ok())
        });
        let tenants = tenants.collect_vec();
        if tenants.iter().unique().count() <= FEW { vec![None; classes.len()] } else { tenants }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_joined_through_shared_cells_but_not_through_a_long_one() {
        let lists = [vec![0], vec![1], (0..=MOST_CELLS).collect(), vec![2, 3], vec![1, 3], vec![4]];
        let partition = Partition::by_cells(&lists);
        let parts = (0..lists.len()).map(|list| partition.part_of(list)).collect_vec();
        assert_eq!(parts, [Some(0), Some(1), None, Some(1), Some(1), Some(5)]);
    }
}
