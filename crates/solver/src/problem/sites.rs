//! Where a node stands with respect to every rule between pods.
//!
//! Nodes that no such rule can tell apart share a site. For offerings that is called a cell, so a
//! planned node may change its type within its cell without moving any count.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tonnage_model::{Name, Node, Operator, Requirement, Snapshot};

use super::counters::{Counters, HOST, Scope};
use super::{Interner, Mask, Offerings, mask_of};

/// The node lacks the topology key.
pub const NO_DOMAIN: u32 = u32::MAX;

pub struct Site {
    /// By topology key. The entry for the host key only says that there is one.
    pub domains: Vec<u32>,
    /// The spread scopes that include it.
    pub scopes: Mask,
}

pub struct Cell {
    pub pool: usize,
    /// The cells of one labelling are numbered in a row.
    pub labelling: usize,
    pub offerings: Mask,
    /// The counters that a node's daemons add to, once for each daemon.
    pub raised_by_daemons: Vec<usize>,
}

pub struct Sites {
    /// The cells, then the sites of existing nodes.
    pub list: Vec<Site>,
    pub cells: Vec<Cell>,
    /// The cells whose daemons add to some counter.
    pub with_counted_daemons: Vec<usize>,
    /// The cell of each offering.
    pub cell_of: Vec<usize>,
    /// The site of each existing node.
    pub of_node: Vec<usize>,
    /// By topology key.
    pub domain_names: Vec<Interner<Name>>,
}

/// Splits every part of a partition by one more property.
fn refine<T: std::hash::Hash + Eq>(parts: &mut [usize], property: impl Fn(usize) -> T) {
    let mut ids = FxHashMap::default();
    for (member, part) in parts.iter_mut().enumerate() {
        let next = ids.len();
        *part = *ids.entry((*part, property(member))).or_insert(next);
    }
}

/// Splits every part by membership of each mask. It leaves gaps in the numbers.
fn refine_by_masks<'m>(parts: &mut [usize], masks: impl Iterator<Item = &'m Mask>) {
    let mut next = parts.len();
    for mask in masks.unique() {
        let mut ids = FxHashMap::default();
        for member in mask.ones() {
            let fresh = next + ids.len();
            parts[member] = *ids.entry(parts[member]).or_insert(fresh);
        }
        next += ids.len();
    }
}

impl Sites {
    /// In rising order.
    pub fn cells_of(&self, offerings: &Mask) -> Vec<usize> {
        let mut cells = Mask::default();
        cells.extend(offerings.ones().map(|offering| self.cell_of[offering]));
        cells.ones().collect()
    }

    pub fn survey<'a>(snapshot: &'a Snapshot, offerings: &Offerings, counters: &Counters<'a>) -> Self {
        let columns: Vec<_> = counters.keys.iter().map(|key| offerings.column(key)).collect();
        let scoped: Vec<Mask> = counters.scopes.iter().map(|scope| offerings_in(scope, offerings, counters)).collect();
        let raised: Vec<_> =
            snapshot.daemons.iter().map(|daemon| counters.raised_by(snapshot, &daemon.shape)).collect();

        let counted_daemons = offerings.with_daemon.iter().zip(&raised).filter(|(_, raised)| !raised.is_empty());
        let counted_daemons = counted_daemons.collect_vec();

        let mut cell_of = vec![0; offerings.list.len()];
        refine_by_masks(&mut cell_of, scoped.iter().chain(counted_daemons.iter().map(|(mask, _)| *mask)));
        refine(&mut cell_of, |o| {
            let offering = &offerings.list[o];
            (offering.labelling, &offering.offer.zone, offering.offer.capacity_type)
        });
        for column in &columns[HOST + 1..] {
            refine(&mut cell_of, |o| column.value_of[o]);
        }

        let mut domain_names = vec![Interner::default(); columns.len()];
        let mut domain = |key: usize, value: Option<&Name>| match value {
            _ if key == HOST => 0,
            Some(value) => domain_names[key].insert_full(value.clone()).0 as u32,
            None => NO_DOMAIN,
        };
        let (mut list, mut cells) = (Vec::new(), Vec::<Cell>::new());
        for (o, &cell) in cell_of.iter().enumerate() {
            if cell == cells.len() {
                let values = columns.iter().map(|column| column.values[column.value_of[o] as usize].as_ref());
                let domains = values.enumerate().map(|(key, value)| domain(key, value)).collect();
                list.push(Site { domains, scopes: mask_of(scoped.len(), |scope| scoped[scope].contains(o)) });
                let daemons = counted_daemons.iter().filter(|(mask, _)| mask.contains(o));
                let raised_by_daemons = daemons.flat_map(|(_, raised)| *raised).copied().collect();
                let (pool, labelling) = (offerings.list[o].pool, offerings.list[o].labelling);
                cells.push(Cell { pool, labelling, offerings: Mask::default(), raised_by_daemons });
            }
            cells[cell].offerings.insert(o);
        }
        let mut known: FxHashMap<Vec<u32>, usize> = FxHashMap::default();
        let mut look = Vec::new();
        let of_node = snapshot.nodes.iter().map(|node| {
            look.clear();
            look.extend(
                counters
                    .keys
                    .iter()
                    .enumerate()
                    .map(|(key, name)| domain(key, (key != HOST).then(|| node.labels.get(name)).flatten())),
            );
            for scope in &counters.scopes {
                look.push(includes(scope, node, &look).into());
            }
            known.get(&look).copied().unwrap_or_else(|| {
                let (domains, scopes) = look.split_at(columns.len());
                list.push(Site {
                    domains: domains.to_vec(),
                    scopes: mask_of(scopes.len(), |scope| scopes[scope] == 1),
                });
                *known.entry(look.clone()).or_insert(list.len() - 1)
            })
        });
        let of_node = of_node.collect();
        let with_counted_daemons = cells.iter().positions(|cell| !cell.raised_by_daemons.is_empty()).collect();
        Self { list, cells, with_counted_daemons, cell_of, of_node, domain_names }
    }
}

fn offerings_in(scope: &Scope, offerings: &Offerings, counters: &Counters) -> Mask {
    let has_key = |&key: &usize| Requirement { key: counters.keys[key].clone(), operator: Operator::Exists };
    let selected = scope.selected_by.map_or_else(|| offerings.all.clone(), |rules| offerings.selected_by(rules));
    let keyed = offerings.matching(&tonnage_model::Selector(scope.needs_keys.iter().map(has_key).collect()), &selected);
    scope.tolerated_by.map(|rules| offerings.tolerated_by(rules, &keyed)).unwrap_or(keyed)
}

fn includes(scope: &Scope, node: &Node, domains: &[u32]) -> bool {
    scope.needs_keys.iter().all(|&key| domains[key] != NO_DOMAIN)
        && scope.selected_by.is_none_or(|rules| rules.selects(&node.labels))
        && scope.tolerated_by.is_none_or(|rules| rules.repelled_by(&node.taints).is_none())
}
