//! The workloads whose replicas a plan could leave on one node or in one zone.
//!
//! A class may hold the pods of many workloads. Each of those needs one of the class's pods outside any one domain,
//! so a domain may have no more than the rest. Which pod is whose is settled after packing.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tonnage_model::{Concentration, Name, Snapshot, keys};

use super::classes::Class;
use super::counters::{Counters, ZONE};
use super::mask::Mask;
use super::sites::Sites;
use crate::whereabouts::whereabouts;

/// Where a workload's running replicas are, among nodes or among zones.
#[derive(Clone, Copy, PartialEq)]
pub enum Beside {
    /// In several, or it does not matter.
    Anywhere,
    /// There are none, so two of its new pods must be apart.
    Nowhere,
    /// All in this one, so one of its new pods must be elsewhere.
    Only(u32),
}

pub struct Exposed {
    /// Its demands in one class.
    pub demands: Vec<usize>,
    pub node: Beside,
    pub zone: Beside,
}

/// The most pods of a class that one domain may get.
#[derive(Default)]
pub struct Cap {
    most: u32,
    /// For some domains, how many fewer.
    fewer: FxHashMap<u32, u32>,
}

impl Cap {
    fn new(count: u32, workloads: impl Iterator<Item = Beside>) -> Self {
        let mut cap = Self { most: count, ..Self::default() };
        for beside in workloads {
            match beside {
                Beside::Anywhere => {}
                Beside::Nowhere => cap.most -= 1,
                Beside::Only(domain) => *cap.fewer.entry(domain).or_default() += 1,
            }
        }
        cap
    }

    pub fn of(&self, domain: Option<u32>) -> u32 {
        self.most - domain.and_then(|domain| self.fewer.get(&domain)).copied().unwrap_or(0)
    }
}

#[derive(Default)]
pub struct Replicas {
    /// By class, as is the next. Both are empty if no workload is exposed.
    pub exposed: Vec<Vec<Exposed>>,
    /// For nodes, and for zones.
    pub caps: Vec<[Cap; 2]>,
    /// How many nodes that stay could run some exposed pod, up to two.
    pub usable_nodes: usize,
    zone_key: usize,
    /// With one for the nodes that have none.
    pub zones: usize,
}

impl Replicas {
    pub fn is_empty(&self) -> bool {
        self.exposed.is_empty()
    }

    pub fn zone_of(&self, sites: &Sites, site: usize) -> u32 {
        sites.list[site].domains[self.zone_key].min(self.zones as u32 - 1)
    }

    pub fn find(snapshot: &Snapshot, classes: &[Class], counters: &Counters, sites: &Sites) -> Self {
        let Some(zone_key) = counters.keys.get_index_of(&&ZONE).filter(|_| snapshot.policy.spreads_replicas) else {
            return Self::default();
        };
        let mut replicas = Self { zone_key, zones: sites.domain_names[zone_key].len() + 1, ..Self::default() };
        let count = |demands: &[usize]| demands.iter().map(|&demand| snapshot.demands[demand].count).sum::<u32>();
        let mut workloads: indexmap::IndexMap<&Name, Vec<(usize, Vec<usize>)>, rustc_hash::FxBuildHasher> =
            Default::default();
        for (index, class) in classes.iter().enumerate() {
            for &demand in &class.demands {
                let Some(workload) = &snapshot.demands[demand].shape.replica_of else { continue };
                let parts = workloads.entry(workload).or_default();
                match parts.last_mut().filter(|(last, _)| *last == index) {
                    Some((_, demands)) => demands.push(demand),
                    None => parts.push((index, vec![demand])),
                }
            }
        }
        let running = whereabouts(&snapshot.nodes, Some(&workloads.keys().copied().collect()));
        let mut exposed = classes.iter().map(|_| Vec::new()).collect_vec();
        for (workload, parts) in workloads {
            let Some((class, demands)) = parts.into_iter().max_by_key(|(_, demands)| count(demands)) else { continue };
            let (mut node, mut zone) = match running.get(workload) {
                None if count(&demands) > 1 => (Beside::Nowhere, Beside::Nowhere),
                Some(found) if found.is_in_one_zone => (
                    if found.is_on_one_node { Beside::Only(found.node as u32) } else { Beside::Anywhere },
                    Beside::Only(replicas.zone_of(sites, sites.of_node[found.node])),
                ),
                _ => continue,
            };
            let shape = &classes[class].shape;
            let to_itself = || shape.affinity.iter().filter(|term| term.selector.matches(&shape.labels));
            let concentration = snapshot.concentrated.get(workload);
            if concentration == Some(&Concentration::OneNode)
                || to_itself().any(|term| term.topology_key == keys::HOSTNAME)
            {
                node = Beside::Anywhere;
            }
            if concentration.is_some()
                || to_itself().next().is_some()
                || !replicas.has_two_zones(&classes[class], sites)
            {
                zone = Beside::Anywhere;
            }
            if [node, zone] != [Beside::Anywhere; 2] {
                exposed[class].push(Exposed { demands, node, zone });
            }
        }
        let exposed_classes =
            || classes.iter().zip(&exposed).filter(|(_, all)| !all.is_empty()).map(|(class, _)| class);
        if exposed_classes().next().is_none() {
            return replicas;
        }
        let usable = snapshot.nodes.iter().filter(|node| {
            !node.departing
                && exposed_classes().any(|class| {
                    let rules = &class.shape.node_rules;
                    rules.selects(&node.labels) && rules.repelled_by(&node.taints).is_none()
                })
        });
        replicas.usable_nodes = usable.take(2).count();
        let caps = classes.iter().zip(&exposed).map(|(class, all)| {
            [
                Cap::new(class.count, all.iter().map(|one| one.node)),
                Cap::new(class.count, all.iter().map(|one| one.zone)),
            ]
        });
        replicas.caps = caps.collect();
        replicas.exposed = exposed;
        replicas
    }

    /// Among the nodes that it may use, and those that could be launched for it.
    fn has_two_zones(&self, class: &Class, sites: &Sites) -> bool {
        let existing = class.access.nodes.iter().map(|&node| sites.of_node[node]);
        let mut zones = Mask::default();
        class.cells.iter().copied().chain(existing).any(|site| {
            zones.insert(self.zone_of(sites, site) as usize);
            zones.count() > 1
        })
    }
}
