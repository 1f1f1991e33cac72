//! Places the classes of a problem on existing and new nodes.
//!
//! Work goes in stages. Each class aims at the best offerings still open to it, by pool weight, preferences and
//! capacity type, and takes as much of them as it can. What is left aims again, lower.

mod aim;
mod bulk;
mod company;
mod fitting;
mod frontier;
mod kinds;
mod node_builder;
mod polish;
mod rules;
mod sequence;
mod spare_room;
mod state;

use std::cmp::Reverse;

pub use frontier::frontier;
use itertools::Itertools;
pub use kinds::{Crowd, Entry, Kind, crowds, group};
pub use rules::Place;
pub use sequence::Step;
pub use state::Packing;

use crate::problem::Problem;

/// How much dearer a node counts for the share of a pool limit that it takes. The mildest that places the most wins.
const SCARCITY: [f64; 3] = [1e4, 1.0, 0.1];
const RETRIES_AFTER_SEQUENCING: usize = 3;

/// The packing, and an order in which the scheduler would accept it.
pub fn pack<'p, 'a>(problem: &'p Problem<'a>) -> (Packing<'p, 'a>, Vec<Step>) {
    let mut best = attempt(problem, 0.0, false);
    if !best.0.is_held_back_by_budgets() {
        return best;
    }
    // The cheapest nodes were not enough, so the limits must be spent with care, and on high priorities first.
    for scarcity in SCARCITY.into_iter().chain([0.0]) {
        let other = attempt(problem, scarcity, true);
        if other.0.shortfall() < best.0.shortfall()
            || (other.0.shortfall() == best.0.shortfall() && other.0.price() < best.0.price())
        {
            best = other;
        }
    }
    best
}

fn attempt<'p, 'a>(problem: &'p Problem<'a>, scarcity: f64, by_priority: bool) -> (Packing<'p, 'a>, Vec<Step>) {
    let mut packing = Packing::new(problem, scarcity);
    let all = (0..problem.classes.len()).collect_vec();
    let priority = |class: &usize| problem.classes[*class].shape.priority;
    if by_priority {
        for least in all.iter().map(priority).sorted_by_key(|priority| Reverse(*priority)).dedup() {
            packing.place_all(&all.iter().copied().filter(|class| priority(class) >= least).collect_vec());
        }
    } else {
        packing.place_all(&all);
    }
    if packing.polish() {
        packing.place_all(&all);
    }

    // Sequencing takes back pods whose spread was never evened out. They try again, one safe step at a time.
    for retry in 0.. {
        packing.tidy();
        let waiting = packing.waiting();
        let steps = packing.sequence();
        if packing.waiting() == waiting {
            return (packing, steps);
        }
        if retry < RETRIES_AFTER_SEQUENCING {
            packing.tidy();
            packing.place_all(&all);
        }
    }
    unreachable!("once the retries are spent, each round leaves fewer pods placed")
}

impl Packing<'_, '_> {
    fn place_all(&mut self, classes: &[usize]) {
        loop {
            let before = self.waiting();
            let mut active = classes.iter().copied().filter(|&class| self.remaining[class] > 0).collect_vec();
            if active.is_empty() {
                return;
            }
            self.survey_domains();
            self.sort_hardest_first(&mut active);
            self.fill_existing(&active);
            active.retain(|&class| self.remaining[class] > 0);

            self.take_aim(&active, true);
            self.keep_company(&active);
            self.take_aim(&active, false);
            self.fill_planned(&active);
            self.pack_in_bulk(&active);
            self.grow_planned(&active);
            if self.waiting() == before {
                return;
            }
        }
    }

    /// Closes empty nodes, and gives the others the cheapest type that holds them.
    fn tidy(&mut self) {
        for bin in self.planned().collect_vec() {
            if self.bins[bin].loads.is_empty() { self.close(bin) } else { self.settle(bin) }
        }
    }

    fn waiting(&self) -> u64 {
        self.remaining.iter().map(|&count| u64::from(count)).sum()
    }

    /// The pods left out at each priority, highest first, so that comparing two of these ranks two packings.
    fn shortfall(&self) -> Vec<u64> {
        let mut left = std::collections::BTreeMap::new();
        for (class, &count) in self.problem.classes.iter().zip(&self.remaining) {
            *left.entry(Reverse(class.shape.priority)).or_default() += u64::from(count);
        }
        left.into_values().collect()
    }

    /// Whether some waiting pod could have had an offering that this packing's own nodes put out of reach.
    fn is_held_back_by_budgets(&self) -> bool {
        let mut spent = self.problem.budgets.affordable.clone();
        spent.difference_with(&self.problem.budgets.affordable_with(&self.balance));
        let waiting = self.problem.classes.iter().zip(&self.remaining).filter(|(_, count)| **count > 0);
        !spent.is_clear() && waiting.into_iter().any(|(class, _)| !(&*class.accepts & &*class.fits).is_disjoint(&spent))
    }
}
