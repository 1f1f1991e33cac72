//! The few offerings worth considering: those that no other beats on cost, room and reach at once.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::problem::{Mask, Problem};

/// Offerings that differ in their cell alone, such as one type in three zones.
pub struct Model {
    pub offerings: Vec<usize>,
    /// No more than the whole demand, so that a giant type does not survive on size that nobody needs.
    pub room: Vec<i64>,
    /// Which of the given masks include it.
    pub masks: Mask,
}

/// `groups` hold offerings by rising cost, and only those of one group are compared.
pub fn frontier(
    problem: &Problem,
    groups: &[Vec<usize>],
    masks: &[&Mask],
    demand: &[i64],
    mind_budgets: bool,
) -> Vec<Model> {
    let wanted = masks.iter().fold(problem.offerings.none(), |all, mask| &all | *mask);
    let charges = |offering: usize| if mind_budgets { &problem.budgets.charges[offering][..] } else { &[] };
    let mut models: Vec<Model> = Vec::new();
    let mut by_look: FxHashMap<_, usize> = FxHashMap::default();
    for group in groups {
        let mut kept: Vec<Model> = Vec::new();
        let Some((low, high)) = group.iter().copied().minmax().into_option() else { continue };
        let touching = (0..masks.len()).filter(|&mask| masks[mask].count_ones(low..high + 1) > 0).collect_vec();
        for &offering in group.iter().filter(|&&offering| wanted.contains(offering)) {
            let room =
                problem.offerings.room(offering).iter().zip(demand).map(|(room, all)| *room.min(all)).collect_vec();
            let mut included = Mask::with_capacity(masks.len());
            included.extend(touching.iter().copied().filter(|&mask| masks[mask].contains(offering)));
            let masks = included;
            let beats = |other: &Model| {
                let spares = |&(budget, amount): &(usize, i64)| {
                    charges(offering).iter().any(|&(b, own)| b == budget && own >= amount)
                };
                other.room.iter().zip(&room).all(|(theirs, own)| theirs >= own)
                    && masks.is_subset(&other.masks)
                    && charges(other.offerings[0]).iter().all(spares)
            };
            if !kept.iter().rev().any(beats) {
                kept.push(Model { offerings: vec![offering], room, masks });
            }
        }
        for model in kept {
            let offering = model.offerings[0];
            let price = problem.offerings.list[offering].offer.price;
            let look = (price, charges(offering), model.room.clone(), model.masks.clone());
            match by_look.get(&look) {
                Some(&same) => models[same].offerings.push(offering),
                None => {
                    by_look.insert(look, models.len());
                    models.push(model);
                }
            }
        }
    }
    models
}
