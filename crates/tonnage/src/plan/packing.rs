//! Each node before and after a plan, with what each namespace takes of it.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use tonnage_model::{Name, Node, Plan, Shape, keys};
use tonnage_state::vertical::RESOURCES;
use tonnage_state::{ClusterState, View};

use super::report::Report;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    New,
    Removed,
    Kept,
}

#[derive(Clone)]
pub struct Tile {
    pub name: Name,
    pub pool: Name,
    pub kind: Name,
    pub zone: Name,
    pub price: f64,
    pub fate: Fate,
    allocatable: [i64; 2],
    /// By namespace: its pods, and their shares of the CPU and of the memory.
    pub tenants: BTreeMap<Name, (u32, [f64; 2])>,
}

pub struct Packing {
    pub before: Vec<Tile>,
    pub after: Vec<Tile>,
}

impl Tile {
    fn new(node: &Node, price: f64, fate: Fate) -> Self {
        let [pool, kind, zone] =
            [keys::NODE_POOL, keys::INSTANCE_TYPE, keys::ZONE].map(|key| node.labels.text(key).into());
        let allocatable = RESOURCES.map(|resource| node.allocatable.get(resource));
        let mut tile =
            Self { name: node.name.clone(), pool, kind, zone, price, fate, allocatable, tenants: BTreeMap::new() };
        for resident in node.residents.iter() {
            tile.add_pods(&resident.shape, 1);
        }
        tile
    }

    fn add_pods(&mut self, shape: &Shape, count: u32) {
        let (pods, shares) = self.tenants.entry(shape.namespace.clone()).or_default();
        *pods += count;
        for (at, share) in shares.iter_mut().enumerate() {
            *share += f64::from(count) * shape.requests.get(RESOURCES[at]) as f64 / self.allocatable[at].max(1) as f64;
        }
    }

    /// Of the CPU, and of the memory.
    pub fn filled(&self) -> [f64; 2] {
        [0, 1].map(|at| self.tenants.values().map(|(_, shares)| shares[at]).fold(0.0, |a, b| a + b))
    }
}

impl Packing {
    pub fn new(cluster: &ClusterState, View { snapshot, .. }: &View, plan: &Plan, report: &Report) -> Self {
        let removed: BTreeSet<_> = report.removed_nodes.iter().map(|node| node.name.as_str()).collect();
        let before = snapshot.nodes.iter().map(|node| {
            let fate = if node.departing || removed.contains(&*node.name) { Fate::Removed } else { Fate::Kept };
            Tile::new(node, cluster.price_of(&node.labels).unwrap_or_default().dollars(), fate)
        });
        let launched = plan.new_nodes.iter().enumerate().map(|(at, new)| {
            Tile::new(
                &tonnage_solver::launch(snapshot, at, new).unwrap_or_default(),
                new.launch.price.dollars(),
                Fate::New,
            )
        });
        let before = before.collect_vec();
        let mut after = before.iter().cloned().chain(launched).collect_vec();
        for placement in &plan.placements {
            after[placement.target.position(before.len())]
                .add_pods(&snapshot.demands[placement.demand].shape, placement.count);
        }
        after.retain(|tile| tile.fate != Fate::Removed);
        Self { before, after }
    }
}

/// Dearest first.
pub fn ranked<'t>(prices: impl Iterator<Item = (&'t Name, f64)>) -> Vec<(&'t Name, f64)> {
    let sums = prices.into_grouping_map().sum().into_iter();
    sums.sorted_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(b.0))).collect()
}

pub fn by_pool(tiles: &[Tile]) -> Vec<(&Name, f64)> {
    ranked(tiles.iter().map(|tile| (&tile.pool, tile.price)))
}
