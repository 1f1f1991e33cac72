//! Where a node stands with respect to every rule between pods.
//!
//! Nodes that no such rule can tell apart share a site. For offerings that is called a cell, so a
//! planned node may change its type within its cell without moving any count.

use rustc_hash::FxHashMap;
use tonnage_model::{Name, Node, Operator, Requirement, Snapshot};

use super::counters::{Counters, HOST, Scope};
use super::{Interner, Mask, Offerings, intersect, mask_of};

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
    pub offerings: Mask,
    /// The counters that a node's daemons add to, once for each daemon.
    pub raised_by_daemons: Vec<usize>,
}

pub struct Sites {
    /// The cells, then the sites of existing nodes.
    pub list: Vec<Site>,
    pub cells: Vec<Cell>,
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

impl Sites {
    pub fn survey<'a>(snapshot: &'a Snapshot, offerings: &Offerings, counters: &Counters<'a>) -> Self {
        let columns: Vec<_> = counters.keys.iter().map(|key| offerings.column(key)).collect();
        let scoped: Vec<Mask> = counters.scopes.iter().map(|scope| offerings_in(scope, offerings, counters)).collect();
        let raised: Vec<_> =
            snapshot.daemons.iter().map(|daemon| counters.raised_by(snapshot, &daemon.shape)).collect();

        let mut cell_of = vec![0; offerings.list.len()];
        refine(&mut cell_of, |o| {
            let offering = &offerings.list[o];
            (offering.labelling, &offering.offer.zone, offering.offer.capacity_type)
        });
        columns[HOST + 1..].iter().for_each(|column| refine(&mut cell_of, |o| column.value_of[o]));
        let counted_daemons = offerings.with_daemon.iter().zip(&raised).filter(|(_, raised)| !raised.is_empty());
        for mask in scoped.iter().chain(counted_daemons.map(|(mask, _)| mask)).collect::<Interner<_>>() {
            refine(&mut cell_of, |o| mask.contains(o));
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
                let daemons = offerings.with_daemon.iter().zip(&raised).filter(|(mask, _)| mask.contains(o));
                let raised_by_daemons = daemons.flat_map(|(_, raised)| raised).copied().collect();
                cells.push(Cell { pool: offerings.list[o].pool, offerings: offerings.none(), raised_by_daemons });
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
        Self { list, cells, cell_of, of_node, domain_names }
    }
}

fn offerings_in(scope: &Scope, offerings: &Offerings, counters: &Counters) -> Mask {
    let has_key = |&key: &usize| Requirement { key: counters.keys[key].clone(), operator: Operator::Exists };
    let keyed = offerings.matching(&tonnage_model::Selector(scope.needs_keys.iter().map(has_key).collect()));
    let selected = scope.selected_by.map(|rules| offerings.selected_by(rules));
    let tolerated = scope.tolerated_by.map(|rules| offerings.tolerated_by(rules));
    selected.iter().chain(&tolerated).fold(keyed, |mask, narrower| intersect(&mask, narrower))
}

fn includes(scope: &Scope, node: &Node, domains: &[u32]) -> bool {
    scope.needs_keys.iter().all(|&key| domains[key] != NO_DOMAIN)
        && scope.selected_by.is_none_or(|rules| rules.selects(&node.labels))
        && scope.tolerated_by.is_none_or(|rules| rules.repelled_by(&node.taints).is_none())
}
