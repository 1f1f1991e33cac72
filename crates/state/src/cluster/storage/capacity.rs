//! Where a CSI driver that publishes its capacity has room for a new volume.

use itertools::{Either, Itertools};
use rustc_hash::FxHashMap;
use tonnage_api::field::{FieldError, Under};
use tonnage_api::objects::StorageCapacity;
use tonnage_model::{Labels, Name, Operator, Requirement, Selector, keys};

use crate::cluster::volume_objects::Volume;
use crate::convert::{label_selector, resources};

/// Stands for a node whose drivers have had the chance to publish. The `$` keeps it apart from every real label.
pub(in crate::cluster) const STARTED: &str = "$started";

#[derive(PartialEq)]
pub(in crate::cluster) struct Capacity {
    pub(super) class: Name,
    pub(super) nodes: Selector,
    largest_volume: i64,
    /// For all its volumes together.
    total: i64,
}

impl Capacity {
    pub fn of(object: &StorageCapacity) -> Result<Self, FieldError> {
        let stated = [("maximumVolumeSize", &object.maximum_volume_size), ("capacity", &object.capacity)];
        let stated = stated.into_iter().filter_map(|(field, size)| Some((field.into(), size.clone()?))).collect();
        let sizes = resources("", &stated)?;
        let size = |field: &str| stated.contains_key(field).then(|| sizes.get(field));
        let (largest_volume, total) =
            (size("maximumVolumeSize").or(size("capacity")).unwrap_or(0), size("capacity").unwrap_or(i64::MAX));
        let nodes = object.node_topology.as_ref().map(label_selector).transpose().under("nodeTopology")?;
        let mut nodes = nodes.unwrap_or_else(Selector::nothing);
        for rule in &mut nodes.0 {
            rule.key = keys::stable(&rule.key).into();
        }
        Ok(Self { class: object.storage_class_name.clone(), nodes, largest_volume, total })
    }
}

/// The key and the values of a selector that is just one `In`.
fn one_of(selector: &Selector) -> Option<(&Name, &[Name])> {
    selector.anchors().next().filter(|_| selector.0.len() == 1)
}

/// A new node publishes nothing until it runs, so it is taken to have room unless its zone is known to have none.
fn new_node(short: &[&Capacity], is_zone_key: impl Fn(&str) -> bool) -> Option<Selector> {
    let zones = short.iter().filter_map(|capacity| one_of(&capacity.nodes)).filter(|(key, _)| is_zone_key(key));
    let full = zones.flat_map(|(_, zones)| zones).unique().cloned().collect_vec();
    let new = Requirement { key: STARTED.into(), operator: Operator::DoesNotExist };
    let elsewhere = (!full.is_empty()).then(|| Requirement { key: keys::ZONE.into(), operator: Operator::NotIn(full) });
    short
        .iter()
        .all(|capacity| !capacity.nodes.0.is_empty())
        .then(|| Selector([new].into_iter().chain(elsewhere).collect()))
}

/// The terms of which a node must meet one, for one volume by itself.
pub(super) fn terms<'c>(
    published: impl Iterator<Item = &'c Capacity>,
    bytes: i64,
    is_zone_key: impl Fn(&str) -> bool,
) -> Vec<Selector> {
    let (enough, short): (Vec<_>, Vec<_>) = published.partition(|capacity| capacity.largest_volume >= bytes.max(1));
    // A driver may publish for each of thousands of nodes, which one list states more cheaply than as many terms.
    let (lists, mut terms): (Vec<_>, Vec<_>) = enough.iter().partition_map(|capacity| {
        one_of(&capacity.nodes).map_or_else(|| Either::Right(capacity.nodes.clone()), Either::Left)
    });
    for (key, values) in lists.into_iter().into_group_map().into_iter().sorted() {
        terms.push(Selector(vec![Requirement { key: key.clone(), operator: Operator::In(values.concat()) }]));
    }
    terms.extend(new_node(&short, is_zone_key));
    terms
}

/// What the new volumes of one pod take of one class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Need<'s> {
    pub class: &'s str,
    pub bytes: i64,
    pub largest: i64,
}

struct Account<'s> {
    capacity: &'s Capacity,
    left: i64,
    /// Whether it is that of a zone or of the whole cluster, which a new node can use too.
    is_shared: bool,
}

/// A class, and a label that the nodes of a capacity have if there is one.
type Place<'s> = (&'s str, Option<(&'s str, &'s str)>);

/// What is left of each published capacity while one plan makes volumes. Accounts are known by position.
#[derive(Default)]
pub(super) struct FreeCapacity<'s> {
    accounts: Vec<Account<'s>>,
    by_place: FxHashMap<Place<'s>, Vec<usize>>,
    /// By class, the most that one node has, used or not.
    largest_node: FxHashMap<&'s str, i64>,
}

impl<'s> FreeCapacity<'s> {
    pub fn new(
        published: impl Iterator<Item = &'s Capacity>,
        volumes: impl Iterator<Item = &'s Volume>,
        is_zone_key: impl Fn(&str) -> bool,
    ) -> Self {
        let mut free_capacity = Self::default();
        for (at, capacity) in published.enumerate() {
            let is_shared = capacity.nodes.0.iter().all(|rule| is_zone_key(&rule.key));
            let labels = one_of(&capacity.nodes).filter(|_| !is_shared).into_iter();
            let labels = labels.flat_map(|(key, values)| values.iter().map(|value| Some((&**key, &**value))));
            for label in labels.pad_using(1, |_| None) {
                free_capacity.by_place.entry((&capacity.class, label)).or_default().push(at);
            }
            free_capacity.accounts.push(Account { capacity, left: capacity.total, is_shared });
        }
        let mut sizes = free_capacity.accounts.iter().map(|account| account.left).collect_vec();
        for volume in volumes {
            let rules = volume.disk.topology.iter().flatten().flat_map(Selector::anchors);
            let labels = rules.flat_map(|(key, values)| values.iter().map(move |value| Some((&**key, &**value))));
            if let Some(&at) =
                labels.filter_map(|label| free_capacity.by_place.get(&(&*volume.class, label))?.first()).next()
            {
                sizes[at] = sizes[at].saturating_add(volume.bytes);
            }
        }
        let of_nodes = free_capacity.accounts.iter().zip(sizes).filter(|(account, _)| !account.is_shared);
        free_capacity.largest_node = of_nodes
            .map(|(account, size)| (&*account.capacity.class, size))
            .into_grouping_map()
            .max()
            .into_iter()
            .collect();
        free_capacity
    }

    /// How many such pods a new node has storage for, if it is like the largest that there is and that has enough.
    pub fn pods_on_a_new_node(&self, need: Need) -> Option<i64> {
        self.largest_node.get(need.class)?.checked_div(need.bytes).filter(|pods| *pods > 0)
    }

    fn holds(&self, at: usize, need: Need) -> bool {
        let Account { capacity, left, .. } = self.accounts[at];
        capacity.largest_volume >= need.largest.max(1) && left >= need.bytes
    }

    fn shared(&self, class: &'s str) -> impl Iterator<Item = usize> {
        self.by_place.get(&(class, None)).into_iter().flatten().copied().filter(|at| self.accounts[*at].is_shared)
    }

    /// An account with room, that a running node with these labels can use.
    pub fn find_on(&self, need: Need<'s>, labels: &'s Labels) -> Option<usize> {
        let places = labels.iter().map(|(key, value)| Some((&**key, &**value))).chain([None]);
        let mut near = places.filter_map(|label| self.by_place.get(&(need.class, label))).flatten().copied();
        near.find(|at| self.holds(*at, need) && self.accounts[*at].capacity.nodes.matches(labels))
    }

    /// One that a new node could use: that with the most left.
    pub fn find_shared(&self, need: Need<'s>, is_wanted: impl Fn(&Selector) -> bool) -> Option<usize> {
        let open =
            self.shared(need.class).filter(|at| self.holds(*at, need) && is_wanted(&self.accounts[*at].capacity.nodes));
        open.max_by_key(|at| self.accounts[*at].left)
    }

    /// Takes the need from the account, if there is one. Returns the terms of which the pod's node must meet one.
    ///
    /// Every zone that has room stays open, since only the solver knows which ones the pod can go to.
    pub fn take(
        &mut self,
        account: Option<usize>,
        need: Need<'s>,
        is_zone_key: impl Fn(&str) -> bool,
    ) -> Vec<Selector> {
        let (enough, short): (Vec<_>, Vec<_>) = self.shared(need.class).partition(|at| self.holds(*at, need));
        let open = enough.into_iter().chain(account).unique().map(|at| self.accounts[at].capacity.nodes.clone());
        let new = new_node(&short.iter().map(|at| self.accounts[*at].capacity).collect_vec(), is_zone_key);
        let terms = open.chain(new).collect();
        if let Some(at) = account {
            self.accounts[at].left -= need.bytes;
        }
        terms
    }
}

/// Whether so many bytes of new volumes could use up one of these, so that it matters which goes where.
pub(super) fn is_scarce<'c>(mut published: impl Iterator<Item = &'c Capacity>, bytes: i64) -> bool {
    published.any(|capacity| capacity.total < bytes)
}
