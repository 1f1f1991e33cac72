//! The offerings and topology domains that a class of pods may use.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use tonnage_model::CapacityType;

use crate::problem::{Mask, Problem, fits};

/// A spot node is kept small enough for this many, whatever that costs, if its pods allow.
pub const SEVERAL: usize = 3;

#[derive(PartialEq)]
pub struct Aim {
    /// The offerings that may be launched for the class.
    pub buy: Rc<Mask>,
    /// The offerings whose spare room it may use: any capacity type, and heavier pools too.
    pub may_join: Rc<Mask>,
    /// The preferred rules that it holds to.
    pub soft: Vec<usize>,
}

/// The domains in which a node could be launched, as of the last survey.
#[derive(Default)]
pub struct Domains {
    /// By class and rule.
    pub of_rule: FxHashMap<(usize, usize), Rc<Mask>>,
    /// For a group that attracts itself, the domains open to all its members, if there are any.
    pub shared_by_group: FxHashMap<usize, Mask>,
    none: Mask,
}

impl Domains {
    pub fn launchable(&self, class: usize, rule: usize) -> &Mask {
        self.of_rule.get(&(class, rule)).map_or(&self.none, Rc::as_ref)
    }
}

/// The spot offerings that, when full, too few others of their cell could stand in for.
pub fn narrow_spot(problem: &Problem, by_cost: &[Vec<usize>]) -> Mask {
    let offerings = &problem.offerings;
    let mut narrow = Mask::default();
    for cell in by_cost {
        let stand_ins = |offering: usize| {
            cell.iter().rev().filter(move |&&other| fits(offerings.room(offering), offerings.room(other)))
        };
        let spot =
            cell.iter().copied().filter(|&offering| offerings.list[offering].offer.capacity_type == CapacityType::Spot);
        narrow.extend(spot.filter(|&offering| stand_ins(offering).nth(SEVERAL - 1).is_none()));
    }
    narrow
}
