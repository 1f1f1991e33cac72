//! Pods with an affinity go first, and bring along the pods that they want to be near.
//!
//! Left to bulk packing, those would land in a zone, or on a full node, where their followers cannot join them.

use std::collections::HashMap;

use itertools::Itertools;

use super::eligible::Aim;
use super::fitting::Terms;
use super::{Packing, Place};
use crate::problem::{Mask, Rule, Test};

/// How long a chain of "near the pods that are near…" is followed.
const DEPTH: usize = 3;
/// The classes tried as a companion for one rule.
const CANDIDATES: usize = 8;

/// By counter, the classes that add to it.
type Raisers = HashMap<usize, Vec<usize>>;

impl Packing<'_, '_> {
    pub fn has_affinity(&self, class: usize) -> bool {
        let rules = &self.problem.classes[class].rules;
        rules.iter().any(|rule| rule.test == Test::Near && (!rule.counts_self || rule.is_on_host(self.problem)))
    }

    pub fn place_with_affinity(&mut self, classes: &[usize]) {
        let all = &self.problem.classes;
        let mut followers = classes.iter().copied().filter(|&class| self.has_affinity(class)).collect_vec();
        let sought = followers.iter().flat_map(|&class| &all[class].rules);
        let sought: Mask =
            sought.filter(|rule| rule.test == Test::Near && !rule.counts_self).map(|rule| rule.counter).collect();
        followers.sort_by_cached_key(|&class| all[class].raises.iter().any(|&counter| sought.contains(counter)));
        let raising = classes.iter().take_while(|_| !followers.is_empty());
        let raisers = raising.flat_map(|&class| all[class].raises.iter().map(move |&c| (c, class))).into_group_map();
        for class in followers {
            if let Some(aim) = self.aims[class].clone() {
                self.add_affinity_targets(class, &aim, &raisers);
            }
        }
    }

    fn add_affinity_targets(&mut self, class: usize, aim: &Aim, others: &Raisers) {
        let terms = Terms { class, within: &aim.may_join, soft: &aim.soft };
        let rules = &self.problem.classes[class].rules;
        let shares_hosts = rules.iter().any(|rule| rule.test == Test::Near && rule.is_on_host(self.problem));
        let lacks_affinity_target = |rule: &Rule| {
            rule.test == Test::Near
                && rule.weight.is_none()
                && !rule.counts_self
                && self.tallies[rule.counter].total == 0
        };
        if shares_hosts && !rules.iter().any(lacks_affinity_target) {
            for bin in self.planned().collect_vec() {
                if self.squeeze(bin, terms, u32::MAX) > 0 && self.remaining[class] == 0 {
                    break;
                }
            }
        }
        while self.remaining[class] > 0 {
            let is_open = |cell: usize| self.allowance(class, Place::Fresh(cell), &aim.soft) > 0;
            if !shares_hosts && self.cells_of(&aim.buy).into_iter().any(is_open) {
                return;
            }
            let accepts = &self.problem.classes[class].accepts;
            let opened = self.open_with_affinity(&aim.buy, terms, others);
            let Some(bin) =
                opened.or_else(|| self.open_with_affinity(accepts, Terms { within: accepts, ..terms }, others))
            else {
                return;
            };
            if shares_hosts {
                self.squeeze(bin, terms, u32::MAX);
            }
        }
    }

    /// For each cell, the cheapest of these offerings that could be launched for one pod. The cheapest comes first.
    pub fn cheapest_in_each_cell(&self, class: usize, among: &Mask) -> Vec<usize> {
        let open = self.launchable(class, among, &self.affordable());
        let cells = self.problem.classes[class].cells.iter();
        let cheapest = cells.filter_map(|&cell| self.by_cost[cell].iter().copied().find(|&o| open.contains(o)));
        cheapest.sorted_by(|a, b| self.cost[*a].total_cmp(&self.cost[*b])).collect()
    }

    /// Opens a node that holds one pod of the class and whatever it must be near.
    fn open_with_affinity(&mut self, among: &Mask, terms: Terms, others: &Raisers) -> Option<usize> {
        for offering in self.cheapest_in_each_cell(terms.class, among) {
            let mark = self.mark();
            let bin = self.open(offering);
            if self.bring(bin, terms, others, DEPTH) {
                return Some(bin);
            }
            self.roll_back(mark);
        }
        None
    }

    fn bring(&mut self, bin: usize, terms: Terms, others: &Raisers, depth: usize) -> bool {
        let all = &self.problem.classes;
        let mark = self.mark();
        for (at, rule) in all[terms.class].rules.iter().enumerate() {
            let applies = rule.test == Test::Near && (rule.weight.is_none() || terms.soft.contains(&at));
            if !applies || depth == 0 || self.rule_allowance(terms.class, at, Place::Bin(bin)) > 0 {
                continue;
            }
            let raisers = others.get(&rule.counter).into_iter().flatten().copied();
            let sought = raisers.filter(|&other| other != terms.class && self.remaining[other] > 0);
            for class in sought.take(CANDIDATES).collect_vec() {
                if self.bring(bin, Terms { class, within: &all[class].accepts, soft: &[] }, others, depth - 1) {
                    break;
                }
            }
        }
        let placed = self.squeeze(bin, terms, 1) > 0;
        if !placed {
            self.roll_back(mark);
        }
        placed
    }
}
