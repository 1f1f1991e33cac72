//! Every node that could be launched, and the sets of them that label rules select.

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use tonnage_model::{InstanceType, Labels, Name, NodeRules, Offer, Pool, Requirement, Selector, Snapshot, keys};

use super::labellings::{Mentions, labellings};
use super::{Dimension, Interner, Mask, intersect, mask_of};

/// A new node's name is not known, so it equals no name that a pod could list.
static UNNAMED: Name = Name::new_static("$new");
static CAPACITY_TYPES: [Name; 3] =
    [Name::new_static("reserved"), Name::new_static("spot"), Name::new_static("on-demand")];

/// One instance type, in one zone and capacity type, labelled one way by one pool.
#[derive(Clone, Copy)]
pub struct Offering<'a> {
    pub pool: usize,
    /// A position in [`Offerings::labellings`].
    pub labelling: usize,
    /// The type's position in the pool's catalog.
    pub position: usize,
    pub kind: &'a InstanceType,
    pub offer: &'a Offer,
}

/// The value of one label key on each offering.
pub struct Column {
    pub values: Vec<Option<Name>>,
    pub value_of: Vec<u32>,
}

pub struct Offerings<'a> {
    pools: &'a [Pool],
    pub list: Vec<Offering<'a>>,
    pub labellings: Vec<Labels>,
    pub of_pool: Vec<Mask>,
    pub in_stock: Mask,
    /// Where each of the snapshot's daemons runs.
    pub with_daemon: Vec<Mask>,
    /// The offerings large enough for their own daemons.
    pub hold_daemons: Mask,
    /// False if some combination of custom labels that could matter is left out.
    pub is_complete: bool,
    width: usize,
    rooms: Vec<i64>,
    columns: RefCell<FxHashMap<Name, Rc<Column>>>,
    matches: RefCell<FxHashMap<Requirement, Mask>>,
}

/// The value that the machine itself gives a label.
fn machine_label<'a>(kind: &'a InstanceType, offer: &'a Offer, key: &str) -> Option<&'a Name> {
    match key {
        _ if kind.is_group => kind.labels.get(key),
        keys::INSTANCE_TYPE => Some(&kind.name),
        keys::CAPACITY_TYPE => Some(&CAPACITY_TYPES[offer.capacity_type as usize]),
        keys::ZONE => Some(&offer.zone).filter(|zone| !zone.is_empty()),
        _ => kind.labels.get(key),
    }
}

impl<'a> Offerings<'a> {
    pub fn list(snapshot: &'a Snapshot, dimensions: &[Dimension], mentions: &Mentions) -> Self {
        let (mut list, mut all_labellings, mut is_complete) = (Vec::new(), Vec::new(), true);
        for (index, pool) in snapshot.pools.iter().enumerate() {
            let (own, has_all) = labellings(pool, mentions);
            is_complete &= has_all;
            for labels in own {
                let labelling = all_labellings.len();
                for (position, kind) in pool.catalog.types.iter().enumerate() {
                    let allowed =
                        kind.offers.iter().filter(|offer| Self::refusal(pool, &labels, kind, offer).is_none());
                    list.extend(allowed.map(|offer| Offering { pool: index, labelling, position, kind, offer }));
                }
                all_labellings.push(labels);
            }
        }
        let offered =
            |o: &Offering<'a>| dimensions.iter().map(|d| d.offered(&o.kind.allocatable, &o.kind.attach_limits));
        let mut offerings = Self {
            pools: &snapshot.pools,
            labellings: all_labellings,
            is_complete,
            of_pool: (0..snapshot.pools.len()).map(|pool| mask_of(list.len(), |o| list[o].pool == pool)).collect(),
            in_stock: mask_of(list.len(), |o| list[o].offer.available),
            with_daemon: Vec::new(),
            hold_daemons: Mask::new(),
            width: dimensions.len(),
            rooms: list.iter().flat_map(offered).collect(),
            list,
            columns: RefCell::default(),
            matches: RefCell::default(),
        };
        offerings.reserve_for_daemons(snapshot, dimensions);
        offerings
    }

    /// The pool's first rule that shuts this machine out.
    pub fn refusal(pool: &Pool, custom: &Labels, kind: &InstanceType, offer: &Offer) -> Option<Requirement> {
        let machine = |key: &str| machine_label(kind, offer, key);
        let clash = pool.labels.iter().find(|(key, value)| machine(key).is_some_and(|own| own != *value));
        let value = |key: &str| machine(key).or_else(|| pool.labels.get(key)).or_else(|| custom.get(key));
        clash.map(|(key, value)| Requirement::equals(key.clone(), value.clone())).or_else(|| {
            pool.requirements.0.iter().find(|requirement| !requirement.allows(value(&requirement.key))).cloned()
        })
    }

    fn reserve_for_daemons(&mut self, snapshot: &Snapshot, dimensions: &[Dimension]) {
        for daemon in &snapshot.daemons {
            let rules = &daemon.shape.node_rules;
            let runs_on = intersect(&self.selected_by(rules), &self.tolerated_by(rules));
            for (at, dimension) in dimensions.iter().enumerate() {
                let asked = dimension.asked(&daemon.shape);
                for offering in runs_on.ones() {
                    let room = &mut self.rooms[offering * self.width + at];
                    *room = room.saturating_sub(asked);
                }
            }
            self.with_daemon.push(runs_on);
        }
        self.hold_daemons = self.those(|offering| self.room(offering).iter().all(|room| *room >= 0));
    }

    /// What is left for pods once the daemons are in.
    pub fn room(&self, offering: usize) -> &[i64] {
        &self.rooms[offering * self.width..][..self.width]
    }

    pub fn those(&self, member: impl FnMut(usize) -> bool) -> Mask {
        mask_of(self.list.len(), member)
    }

    pub fn none(&self) -> Mask {
        Mask::with_capacity(self.list.len())
    }

    fn all(&self) -> Mask {
        let mut all = self.none();
        all.insert_range(..);
        all
    }

    pub fn column(&self, key: &Name) -> Rc<Column> {
        let build = || {
            let mut values = Interner::default();
            let value_of = self.list.iter().map(|o| {
                let value = machine_label(o.kind, o.offer, key)
                    .or_else(|| self.pools[o.pool].labels.get(key))
                    .or_else(|| self.labellings[o.labelling].get(key))
                    .or_else(|| keys::is_per_node(key).then_some(&UNNAMED));
                values.insert_full(value).0 as u32
            });
            let value_of = value_of.collect();
            Rc::new(Column { values: values.into_iter().map(|value| value.cloned()).collect(), value_of })
        };
        self.columns.borrow_mut().entry(key.clone()).or_insert_with(build).clone()
    }

    pub fn meeting(&self, requirement: &Requirement) -> Mask {
        let build = || {
            let column = self.column(&requirement.key);
            let allowed: Vec<bool> = column.values.iter().map(|value| requirement.allows(value.as_ref())).collect();
            self.those(|offering| allowed[column.value_of[offering] as usize])
        };
        self.matches.borrow_mut().entry(requirement.clone()).or_insert_with(build).clone()
    }

    pub fn matching(&self, selector: &Selector) -> Mask {
        selector.0.iter().fold(self.all(), |mask, requirement| intersect(&mask, &self.meeting(requirement)))
    }

    pub fn matching_any(&self, terms: &[Selector]) -> Mask {
        terms.iter().fold(self.none(), |mask, term| &mask | &self.matching(term))
    }

    /// By node selector and required node affinity.
    pub fn selected_by(&self, rules: &NodeRules) -> Mask {
        let selected = self.matching(&rules.selector);
        if rules.terms.is_empty() { selected } else { intersect(&selected, &self.matching_any(&rules.terms)) }
    }

    pub fn reaching_volumes(&self, rules: &NodeRules) -> Mask {
        rules.volume_terms.iter().fold(self.all(), |mask, terms| intersect(&mask, &self.matching_any(terms)))
    }

    pub fn tolerated_by(&self, rules: &NodeRules) -> Mask {
        self.of_pools(|pool| rules.repelled_by(&pool.taints).is_none())
    }

    pub fn of_pools(&self, wanted: impl Fn(&Pool) -> bool) -> Mask {
        let mut mask = self.none();
        for (_, offerings) in self.pools.iter().zip(&self.of_pool).filter(|(pool, _)| wanted(pool)) {
            mask.union_with(offerings);
        }
        mask
    }
}
