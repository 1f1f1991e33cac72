//! Local search on the tail: takes the worst nodes apart, and keeps any new arrangement that is cheaper.

use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::Packing;
use super::fitting::Terms;
use crate::problem::Test;

/// The most wasteful nodes, among which moves are sought.
const TAIL: usize = 12;
const PASSES: usize = 4;
/// How many nodes of the tail are packed afresh together.
const GROUP_SIZES: [usize; 3] = [2, 4, TAIL];

impl Packing<'_, '_> {
    /// Returns whether anything changed.
    pub fn polish(&mut self) -> bool {
        let start = self.mark();
        let anchors = self.anchors();
        for _ in 0..PASSES {
            let before = self.mark();
            let tail = self.tail(&anchors);
            for (&from, &into) in tail.iter().cartesian_product(&tail).filter(|(from, into)| from != into) {
                if self.bins[from].is_open && self.bins[into].is_open {
                    self.keep_if_cheaper(&[from], Some(into), |packing, classes| packing.merge(classes, into));
                }
            }
            for size in GROUP_SIZES {
                let tail = self.tail(&anchors);
                self.keep_if_cheaper(&tail[..size.min(tail.len())], None, |packing, classes| {
                    packing.fill_planned(classes);
                    packing.pack_in_bulk(classes);
                });
                if size >= tail.len() {
                    break;
                }
            }
            if self.mark() == before {
                break;
            }
        }
        self.mark() > start
    }

    /// The classes that must stay put, because pods that cannot follow them were placed to be near them.
    fn anchors(&self) -> Vec<bool> {
        let classes = &self.problem.classes;
        let near = || classes.iter().flat_map(|class| &class.rules).filter(|rule| rule.test == Test::Near);
        let sought: FxHashSet<usize> = near().map(|rule| rule.counter).collect();
        let pinning = near().filter(|rule| !rule.counts_self || rule.is_on_host(self.problem));
        let pinning: FxHashSet<usize> = pinning.map(|rule| rule.counter).collect();
        let anchors = classes.iter().enumerate().map(|(index, class)| {
            let follows =
                |counter: usize| class.rules.iter().any(|rule| rule.test == Test::Near && rule.counter == counter);
            let holds_others =
                |counter: &usize| pinning.contains(counter) || (sought.contains(counter) && !follows(*counter));
            self.needs_company(index) || class.raises.iter().any(holds_others)
        });
        anchors.collect()
    }

    fn tail(&self, anchors: &[bool]) -> Vec<usize> {
        // A class that has since aimed lower would not come back to where it is, so its nodes stay too.
        let is_free = |bin: &usize| {
            self.bins[*bin].loads.iter().all(|load| {
                let aim = self.aims[load.class].as_ref();
                !anchors[load.class]
                    && self.remaining[load.class] == 0
                    && aim.is_some()
                    && !self.has_lowered_aim[load.class]
            })
        };
        let waste = self.planned().filter(is_free).map(|bin| (bin, self.cost_of(bin) * (1.0 - self.efficiency(bin))));
        waste.sorted_by(|a, b| b.1.total_cmp(&a.1)).take(TAIL).map(|(bin, _)| bin).collect()
    }

    fn merge(&mut self, classes: &[usize], into: usize) {
        for &class in classes {
            let Some(aim) = self.aims[class].clone() else { return };
            self.squeeze(into, Terms { class, within: &aim.ride, soft: &aim.soft }, u32::MAX);
            if self.remaining[class] > 0 {
                return;
            }
        }
    }

    /// Closes the `victims`, and lets `replace` place their pods on new nodes, in spare room or on `grown`.
    fn keep_if_cheaper(&mut self, victims: &[usize], grown: Option<usize>, replace: impl Fn(&mut Self, &[usize])) {
        let (mark, first_new) = (self.mark(), self.bins.len());
        let before: f64 = victims.iter().chain(&grown).map(|&bin| self.cost_of(bin)).sum();
        let mut classes = victims.iter().flat_map(|&bin| self.empty(bin)).map(|load| load.class).unique().collect_vec();
        victims.iter().for_each(|&bin| self.close(bin));
        classes.sort_by(|a, b| self.values[*b].total_cmp(&self.values[*a]));
        let values = classes.iter().map(|&class| self.values[class]).collect_vec();

        replace(self, &classes);
        classes.iter().zip(values).for_each(|(&class, value)| self.values[class] = value);
        let after: f64 = (first_new..self.bins.len()).chain(grown).map(|bin| self.cost_of(bin)).sum();
        if after >= before - 1e-9 || classes.iter().any(|&class| self.remaining[class] > 0) {
            self.roll_back(mark);
        }
    }
}
