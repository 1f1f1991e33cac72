//! The cheapest way to hold a handful of pods, by dynamic programming over how many of each class are left.
//!
//! It knows sizes, node rules and who may not share a host. Its nodes are then built under all the rules.

use std::cell::{RefCell, RefMut};
use std::rc::Rc;

use itertools::Itertools;

use super::fitting::Terms;
use super::frontier::Model;
use super::node_builder::Turns;
use super::{Packing, Place};
use crate::problem::{Mask, fits};

/// Pairs of a selection and a part of it, which is what the search visits.
const MOST_STEPS: u64 = 60_000;

pub fn is_small(counts: impl Iterator<Item = u32>) -> bool {
    counts.map(u64::from).fold(1, |steps: u64, count| steps.saturating_mul((count + 1) * (count + 2) / 2)) <= MOST_STEPS
}

/// Every selection of the waiting pods, numbered so that taking a part away is a subtraction.
struct Selections(Vec<Vec<u32>>, RefCell<Vec<usize>>);

impl Selections {
    fn up_to(counts: impl Iterator<Item = u32>) -> Self {
        Self(counts.map(|count| 0..=count).multi_cartesian_product().collect(), RefCell::default())
    }

    /// In a buffer that is used again, since this is called for every selection.
    fn parts_of(&self, whole: usize) -> RefMut<'_, Vec<usize>> {
        let (mut parts, mut stride) = (self.1.borrow_mut(), 1);
        parts.clear();
        parts.push(0);
        for (&count, &most) in self.0[whole].iter().zip(&self.0[self.0.len() - 1]).rev() {
            let known = parts.len();
            for at in known..known * (count as usize + 1) {
                let part = parts[at - known] + stride;
                parts.push(part);
            }
            stride *= most as usize + 1;
        }
        parts
    }

    /// The part whose own cost and the rest's are least together. Ties go to the largest.
    fn best_part(&self, whole: usize, cost_of_part: impl Fn(usize) -> f64, rest: &[f64]) -> (f64, usize) {
        let parts = self.parts_of(whole);
        let costs = parts
            .iter()
            .rev()
            .map(|&part| (cost_of_part(part) + rest.get(whole - part).unwrap_or(&f64::INFINITY), part));
        costs.min_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or((f64::INFINITY, 0))
    }
}

impl Packing<'_, '_> {
    /// What these pods take together, if no rule keeps any two of them off one host.
    fn together(&self, classes: &[usize], counts: &[u32]) -> Option<Vec<i64>> {
        let present =
            || classes.iter().map(|&class| &self.problem.classes[class]).zip(counts).filter(|(_, count)| **count > 0);
        let mut used = vec![0_i64; self.problem.dimensions.len()];
        for (class, &count) in present() {
            for rule in class.rules.iter().filter(|rule| rule.bars_host(self.problem)) {
                let counted: u32 = present().map(|(other, count)| rule.count_in(&other.raises) * count).sum();
                (counted <= u32::from(rule.counts_self)).then_some(())?;
            }
            for (sum, asked) in used.iter_mut().zip(&class.request) {
                *sum = sum.saturating_add(asked.saturating_mul(count.into()));
            }
        }
        Some(used)
    }

    /// Places what it can of these classes, on new nodes and on the `existing` ones.
    pub fn pack_exactly(&mut self, classes: &[usize], existing: &[usize]) {
        let aims = classes.iter().filter_map(|&class| self.aims[class].clone()).collect_vec();
        if aims.len() < classes.len() {
            return;
        }
        let selections = Selections::up_to(classes.iter().map(|&class| self.remaining[class]));
        let sizes = selections.0.iter().map(|counts| self.together(classes, counts)).collect_vec();
        let masks: Vec<&Mask> = aims.iter().map(|aim| Rc::as_ref(&aim.buy)).collect();
        let demand = self.demand_of(classes.iter().copied());
        let cells = masks.iter().map(|mask| self.cells_of(mask)).collect_vec();
        let mut models = self.models(&cells, &masks, &demand);
        models.sort_by(|a, b| self.cost[a.offerings[0]].total_cmp(&self.cost[b.offerings[0]]));
        let most_on_one = itertools::izip!(classes, &aims, &cells).map(|(&class, aim, cells)| {
            cells.iter().map(|&cell| self.allowance(class, Place::Fresh(cell), &aim.soft)).max().unwrap_or(0)
        });
        let most_on_one = most_on_one.collect_vec();
        let cheapest = selections.0.iter().zip(&sizes).map(|(counts, used)| {
            let used = used.as_ref().filter(|_| counts.iter().zip(&most_on_one).all(|(count, most)| count <= most))?;
            let suits = |model: &&Model| {
                fits(used, &model.room)
                    && counts.iter().positions(|count| *count > 0).all(|at| model.masks.contains(at))
            };
            models.iter().find(suits)
        });
        let cheapest = cheapest.collect_vec();

        let alone = |part: usize| cheapest[part].map_or(f64::INFINITY, |model| self.cost[model.offerings[0]]);
        let (mut costs, mut on_new) = (vec![0.0], vec![0]);
        for whole in 1..sizes.len() {
            let (cost, part) = selections.best_part(whole, alone, &costs);
            costs.push(cost);
            on_new.push(part);
        }
        let on_existing = existing.iter().map(|&bin| {
            let terms = |class: usize| Terms { class, within: &self.problem.classes[class].accepts, soft: &[] };
            let is_open = |class: usize| self.problem.classes[class].access.open.contains(bin);
            let most = classes
                .iter()
                .map(|&c| if is_open(c) { self.room_for(bin, terms(c), u32::MAX) } else { 0 })
                .collect_vec();
            let holds = |part: usize| {
                sizes[part].as_ref().is_some_and(|used| fits(used, &self.bins[bin].free))
                    && selections.0[part].iter().zip(&most).all(|(count, most)| count <= most)
            };
            let free = (0..sizes.len()).map(|part| if holds(part) { 0.0 } else { f64::INFINITY }).collect_vec();
            let parts: Vec<usize>;
            (costs, parts) =
                (0..sizes.len()).map(|whole| selections.best_part(whole, |part| free[part], &costs)).unzip();
            (bin, parts)
        });
        let on_existing = on_existing.collect_vec();

        let mut left = sizes.len() - 1;
        for (bin, parts) in on_existing.into_iter().rev() {
            for (&class, &count) in classes.iter().zip(&selections.0[parts[left]]) {
                self.put(bin, Terms { class, within: &self.problem.classes[class].accepts, soft: &[] }, count);
            }
            left -= parts[left];
        }
        while let Some(model) = cheapest[on_new[left]].filter(|_| on_new[left] > 0) {
            self.open_exactly(model, classes, &selections.0[on_new[left]]);
            left -= on_new[left];
        }
    }

    /// Opens a node of this model for just these pods, in the first cell whose rules allow that.
    fn open_exactly(&mut self, model: &Model, classes: &[usize], counts: &[u32]) {
        let mut offerings = Turns::new(model);
        while let Some(offering) = offerings.next(self) {
            let (mark, bin) = (self.mark(), self.open(offering));
            if classes.iter().zip(counts).all(|(&class, &count)| self.put_as_aimed(bin, class, count) == count) {
                return;
            }
            self.roll_back(mark);
        }
    }
}
