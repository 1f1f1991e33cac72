//! Places the classes of a problem on existing and new nodes.
//!
//! Work goes in stages. Each class aims at the best offerings still open to it, by pool weight, preferences and
//! capacity type, and takes as much of them as it can. What is left aims again, lower.

mod aim;
mod bulk;
mod company;
mod exact;
mod fallbacks;
mod fitting;
mod frontier;
mod kinds;
mod node_builder;
mod polish;
mod refill;
mod rules;
mod sequence;
mod spare_room;
mod state;
mod tuning;

use std::cmp::Reverse;

pub use frontier::frontier;
use itertools::Itertools;
pub use kinds::{Crowd, Entry, Kind, crowds, group};
pub use rules::Place;
pub use sequence::Step;
pub use state::Packing;
pub use tuning::Tuning;

use tonnage_model::Price;

use crate::problem::{Problem, Rule, Test};

/// How much dearer a node counts for the share of a pool limit that it takes. The mildest that places the most wins.
const SCARCITY: [f64; 3] = [1e4, 1.0, 0.1];
const RETRIES_AFTER_SEQUENCING: usize = 3;

/// Attempts in which the classes that lost a contested domain go first.
const REORDERINGS: usize = 3;

/// The classes that may join those in each attempt.
const MOST_FIRST: usize = 64;

pub type Rank = (Vec<u64>, Price);
type Outcome<'p, 'a> = (Packing<'p, 'a>, Vec<Step>);

#[derive(Clone, Copy, Default)]
struct Approach<'f> {
    scarcity: f64,
    by_priority: bool,
    /// Classes that are placed one by one, before the rest.
    first: &'f [usize],
}

fn keep_better<'p, 'a>(best: &mut Outcome<'p, 'a>, other: Outcome<'p, 'a>) -> bool {
    let is_better = other.0.rank() < best.0.rank();
    if is_better {
        *best = other;
    }
    is_better
}

/// The packing, and an order in which the scheduler would accept it.
pub fn pack<'p, 'a>(problem: &'p Problem<'a>, tuning: Tuning) -> Outcome<'p, 'a> {
    let mut approach = Approach::default();
    let mut best = attempt(problem, tuning, approach);
    if best.0.is_held_back_by_budgets() {
        // The cheapest nodes were not enough, so the limits must be spent with care, and on high priorities first.
        for scarcity in SCARCITY.into_iter().chain([0.0]) {
            let careful = Approach { scarcity, by_priority: true, first: &[] };
            if keep_better(&mut best, attempt(problem, tuning, careful)) {
                approach = careful;
            }
        }
    }
    let (mut first, mut losers) = (Vec::new(), best.0.outbid_classes());
    for _ in 0..REORDERINGS {
        if losers.is_empty() {
            break;
        }
        first = losers.into_iter().chain(first).unique().collect();
        let other = attempt(problem, tuning, Approach { first: &first, ..approach });
        losers = other.0.outbid_classes();
        keep_better(&mut best, other);
    }
    best
}

fn attempt<'p, 'a>(problem: &'p Problem<'a>, tuning: Tuning, approach: Approach) -> Outcome<'p, 'a> {
    let Approach { scarcity, by_priority, first } = approach;
    let mut packing = Packing::new(problem, tuning, scarcity);
    let all = (0..problem.classes.len()).collect_vec();
    let priority = |class: &usize| problem.classes[*class].shape.priority;
    first.iter().for_each(|&class| packing.place_all(&[class]));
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
    packing.tidy();
    packing.widen_choices();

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
            if self.tuning.repacks {
                self.refill_existing(&active)
            } else {
                self.fill_existing(&active)
            }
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

    /// Waiting classes that other planned pods keep out of their domains, the one with the least choice first.
    fn outbid_classes(&self) -> Vec<usize> {
        let classes = &self.problem.classes;
        let placed = |class: usize| classes[class].count - self.remaining[class];
        let mut planned = vec![0; self.tallies.len()];
        for (index, class) in classes.iter().enumerate() {
            class.raises.iter().for_each(|&counter| planned[counter] += placed(index));
        }
        let is_outbid = |&index: &usize| {
            let class = &classes[index];
            let is_contested = |rule: &Rule| {
                let by_others = planned[rule.counter] > if rule.counts_self { placed(index) } else { 0 };
                rule.weight.is_none() && rule.test != Test::Near && !rule.is_on_host(self.problem) && by_others
            };
            self.remaining[index] > 0 && !class.accepts.is_disjoint(&class.fits) && class.rules.iter().any(is_contested)
        };
        let losers = (0..classes.len()).filter(is_outbid);
        losers.sorted_by_cached_key(|&class| classes[class].accepts.count_ones(..)).take(MOST_FIRST).collect()
    }

    /// Lower is better: the pods left out at each priority, highest first, and then the price.
    pub fn rank(&self) -> Rank {
        let mut left = std::collections::BTreeMap::new();
        for (class, &count) in self.problem.classes.iter().zip(&self.remaining) {
            *left.entry(Reverse(class.shape.priority)).or_default() += u64::from(count);
        }
        (left.into_values().collect(), self.price())
    }

    /// Whether some waiting pod could have had an offering that this packing's own nodes put out of reach.
    fn is_held_back_by_budgets(&self) -> bool {
        let mut spent = self.problem.budgets.affordable.clone();
        spent.difference_with(&self.problem.budgets.affordable_with(&self.balance));
        let waiting = self.problem.classes.iter().zip(&self.remaining).filter(|(_, count)| **count > 0);
        // No node helps a pod that must be near pods of which there are none.
        let is_lonely = |rule: &Rule| {
            let tally = &self.tallies[rule.counter];
            rule.test == Test::Near && rule.weight.is_none() && tally.total + tally.waiting == 0
        };
        let waiting = waiting.filter(|(class, _)| !class.rules.iter().any(is_lonely));
        !spent.is_clear() && waiting.into_iter().any(|(class, _)| !(&*class.accepts & &*class.fits).is_disjoint(&spent))
    }
}
