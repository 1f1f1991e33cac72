//! The order in which nodes should empty, so that they do so without evictions.
//!
//! The scheduler puts a new pod on the emptiest node, and a ReplicaSet that shrinks takes pods off the fullest. Left to
//! themselves, they keep every node half full.

use std::hash::BuildHasher;

use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use tonnage_api::marks;
use tonnage_model::{Name, keys};

use super::{ClusterState, Key, NodeRecord, PodRecord};

const SIZES: [&str; 2] = [keys::CPU, keys::MEMORY];
/// A spare node counts as this much emptier, so that two like nodes do not take turns.
const HYSTERESIS: f64 = 0.1;
/// The start of 2020, the seconds in one step of cost, and the costs in each. So costs stay above the lowest allowed.
const EPOCH: i64 = 1_577_836_800;
const STEP: i64 = 32;
const TIES: u64 = 32;

/// A node that pods may be steered away from.
pub struct Ranked<'c> {
    pub record: &'c NodeRecord,
    pub node: &'c tonnage_model::Node,
}

/// A serving pod, with the cost for its node.
struct Replica<'c> {
    cost: i32,
    zone: &'c str,
    key: &'c Key,
    pod: &'c PodRecord,
}

impl Ranked<'_> {
    fn used(&self, size: usize) -> f64 {
        self.node.residents.requested().get(SIZES[size]) as f64
    }

    fn allocatable(&self, size: usize) -> f64 {
        self.node.allocatable.get(SIZES[size]).max(1) as f64
    }

    /// Spare nodes empty first, and then the newest, so that a swell takes away the nodes that it brought. A pod's
    /// cost changes only with its node's taint. It is always below the default of 0.
    fn deletion_cost(&self) -> i32 {
        let steps = (self.record.created.map_or(0, |time| time.as_second()) - EPOCH).max(0) / STEP + 1;
        let factor = if self.record.has_taint(marks::SPARE) { -2 } else { -1 };
        // Nodes that came together would otherwise all lose pods alike, and none would empty.
        let tie = FxBuildHasher.hash_one(&self.record.name) % TIES;
        ((steps * TIES as i64 + tie as i64) * factor).max(i32::MIN.into()) as i32
    }
}

/// Of one pool's nodes, the emptiest, as far as the pool has free room. Two are always left.
pub fn spare_nodes<'c>(nodes: &[Ranked<'c>]) -> FxHashSet<&'c Name> {
    let filled = |node: &Ranked| {
        let share = (node.used(0) / node.allocatable(0)).max(node.used(1) / node.allocatable(1));
        share - if node.record.has_taint(marks::SPARE) { HYSTERESIS } else { 0.0 }
    };
    let mut free = [0, 1].map(|size| nodes.iter().map(|node| node.allocatable(size) - node.used(size)).sum::<f64>());
    let emptiest_first = nodes.iter().map(|node| (filled(node), node)).sorted_by(|a, b| a.0.total_cmp(&b.0));
    let spare = emptiest_first.take(nodes.len().saturating_sub(2)).take_while(|(_, node)| {
        let has_room = free.iter().all(|free| *free > 0.0);
        free = [0, 1].map(|size| free[size] - node.allocatable(size));
        has_room
    });
    spare.map(|(_, node)| &node.record.name).collect()
}

/// For each of one workload's pods, whether it keeps the default cost and so goes last. Those are in two zones, or
/// failing that on two nodes. With a spread constraint, they are half of each zone's share.
fn go_last(dearest_first: &[Replica]) -> Vec<bool> {
    let zones = dearest_first.iter().map(|replica| replica.zone).unique().count();
    let (most, in_each) = match dearest_first[0].pod.shape().spreads.is_empty() || zones == 1 {
        true => (2, 1),
        false => (usize::MAX, (dearest_first.len() / zones / 2).max(1)),
    };
    let (mut kept, mut in_domain) = (0, FxHashMap::<&str, usize>::default());
    let each = dearest_first.iter().map(|replica| {
        let count = in_domain
            .entry(if zones > 1 { replica.zone } else { replica.pod.node.as_deref().unwrap_or_default() })
            .or_default();
        let is_kept = kept < most && *count < in_each;
        (kept, *count) = (kept + usize::from(is_kept), *count + usize::from(is_kept));
        is_kept
    });
    each.collect()
}

impl ClusterState {
    /// The pods whose deletion cost should change, each with its new one. `None` takes ours off.
    pub fn deletion_costs(&self, nodes: &[Ranked], unranked: &[&NodeRecord]) -> Vec<(Key, Option<i32>)> {
        let marked = |node: &NodeRecord| self.pods_on(&node.name).filter(|(_, pod)| pod.our_deletion_cost().is_some());
        // An earlier leader has seen these scale.
        let steered: FxHashSet<&Name> =
            nodes.iter().flat_map(|node| marked(node.record)).map(|(_, pod)| pod.workload()).collect();
        let mut workloads: FxHashMap<&Name, Option<Vec<Replica>>> = FxHashMap::default();
        for node in nodes {
            let (cost, zone) = (node.deletion_cost(), node.record.labels.text(keys::ZONE));
            for (key, pod) in self.pods_on(&node.record.name).filter(|(_, pod)| pod.is_serving()) {
                let Some(workload) = &pod.shape().replica_of else { continue };
                if let Some(replicas) = workloads
                    .entry(workload)
                    .or_insert_with(|| (steered.contains(workload) || self.is_scaled(pod)).then(Vec::new))
                {
                    replicas.push(Replica { cost, zone, key, pod });
                }
            }
        }
        let mut changes =
            unranked.iter().flat_map(|node| marked(node)).map(|(key, _)| (key.clone(), None)).collect_vec();
        for mut replicas in workloads.into_values().flatten() {
            let is_users = replicas.iter().any(|replica| replica.pod.has_users_deletion_cost());
            replicas.sort_by_key(|replica| -i64::from(replica.cost));
            for (Replica { cost, key, pod, .. }, goes_last) in replicas.iter().zip(go_last(&replicas)) {
                let wanted = Some(*cost).filter(|_| !goes_last && !is_users);
                if wanted != pod.our_deletion_cost() {
                    changes.push(((*key).clone(), wanted));
                }
            }
        }
        changes.sort();
        changes
    }

    /// Whether it is a ReplicaSet's, and its workload's replicas have been seen to change.
    fn is_scaled(&self, pod: &PodRecord) -> bool {
        pod.shared.owner.as_ref().is_some_and(|(kind, _)| kind == "ReplicaSet")
            && self.owner(&pod.shape().namespace, &self.workload_of(&pod.shared)).is_some_and(|owner| owner.was_scaled)
    }
}
