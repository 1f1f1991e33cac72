//! Finds an order in which the scheduler, which sees one pod at a time, accepts the whole packing.

use itertools::Itertools;

use super::state::Load;
use super::{Packing, Place};
use crate::problem::Test;

pub struct Step {
    pub bin: usize,
    pub class: usize,
    pub count: u32,
}

impl Packing<'_, '_> {
    /// Places every pod again, with all the nodes up and nothing borrowed. Pods that no order admits stay unplaced.
    pub fn sequence(&mut self) -> Vec<Step> {
        self.may_borrow = false;
        self.replica_caps.lift();
        self.survey_domains();
        self.domains.shared_by_group.clear();
        let mut loads: Vec<Vec<(usize, Load)>> = vec![Vec::new(); self.problem.classes.len()];
        for bin in self.bins.iter().positions(|bin| !bin.loads.is_empty()).collect_vec() {
            for load in self.empty(bin) {
                loads[load.class].push((bin, load));
            }
        }
        // Pods that test a count go before those that only add to it, which can never be too late.
        let has_rules = |class: usize| self.problem.classes[class].rules.iter().any(|rule| rule.test != Test::Absent);
        let mut classes = (0..loads.len()).sorted_by_key(|&class| !has_rules(class)).collect_vec();

        let mut steps = Vec::new();
        loop {
            let before = steps.len();
            for &class in &classes {
                while self.place_once(&mut loads[class], &mut steps) {}
            }
            classes.retain(|&class| !loads[class].is_empty());
            if steps.len() == before {
                return steps;
            }
        }
    }

    fn place_once(&mut self, loads: &mut Vec<(usize, Load)>, steps: &mut Vec<Step>) -> bool {
        let before = steps.len();
        loads.retain_mut(|(bin, load)| {
            let count = load.count.min(self.allowance(load.class, Place::Bin(*bin), &[]));
            if count > 0 {
                self.place(*bin, Load { count, ..load.clone() });
                steps.push(Step { bin: *bin, class: load.class, count });
                load.count -= count;
            }
            load.count > 0
        });
        steps.len() > before
    }
}
