//! Keeps a share of a workload's replicas, or of a pool's cores, off spot.

use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tonnage_model::{
    CapacityType, Demand, Launch, Name, NewNode, Node, Operator, Plan, Pool, Requirement, Selector, Shape, Snapshot,
    Target, keys,
};

use crate::check::check;

/// Of replicas or of millicores.
#[derive(Clone, Copy, Default)]
struct Share {
    percent: u8,
    all: i128,
    off_spot: i128,
}

impl Share {
    fn add(&mut self, amount: i64, is_spot: bool) {
        self.all += i128::from(amount);
        self.off_spot += if is_spot { 0 } else { amount.into() };
    }

    fn missing(self) -> i64 {
        ((self.all * i128::from(self.percent) + 99) / 100 - self.off_spot).clamp(0, i64::MAX.into()) as i64
    }
}

fn staying(nodes: &[Arc<Node>]) -> impl Iterator<Item = &Node> {
    nodes.iter().map(AsRef::as_ref).filter(|node| !node.departing)
}

fn of_workloads(nodes: &[Arc<Node>]) -> FxHashMap<&Name, Share> {
    let mut shares: FxHashMap<&Name, Share> = FxHashMap::default();
    for node in staying(nodes) {
        for pod in node.residents.iter().filter(|pod| pod.shape.least_on_demand > 0 && !pod.terminating) {
            let Some(workload) = &pod.shape.replica_of else { continue };
            let share = shares.entry(workload).or_default();
            share.percent = share.percent.max(pod.shape.least_on_demand);
            share.add(1, node.is_spot());
        }
    }
    shares
}

fn of_pool(pool: &Pool, nodes: &[Arc<Node>]) -> Share {
    let mut share = Share { percent: pool.pricing.least_on_demand, ..Share::default() };
    let counts = share.percent > 0 && !pool.is_group();
    for node in staying(nodes).take_while(|_| counts).filter(|node| node.pool() == Some(&pool.name)) {
        share.add(node.capacity.get(keys::CPU), node.is_spot());
    }
    share
}

/// The workloads that have too few replicas off spot, and the pools that have too few cores.
#[derive(Default)]
pub struct Shortfall {
    workloads: Vec<Name>,
    pools: Vec<Name>,
    pub replicas: i64,
    pub millicores: i64,
}

impl Shortfall {
    pub fn of(Snapshot { nodes, pools, .. }: &Snapshot) -> Self {
        let mut found = Self::default();
        for (workload, share) in of_workloads(nodes).into_iter().filter(|(_, share)| share.missing() > 0) {
            found.workloads.push(workload.clone());
            found.replicas += share.missing();
        }
        for (pool, missing) in pools.iter().map(|pool| (pool, of_pool(pool, nodes).missing())).filter(|it| it.1 > 0) {
            found.pools.push(pool.name.clone());
            found.millicores = found.millicores.saturating_add(missing);
        }
        found
    }

    /// The workloads and then the NodePools that have less on demand than they ask for.
    pub fn names(&self) -> Vec<String> {
        let pools = self.pools.iter().map(|name| format!("NodePool/{name}"));
        self.workloads.iter().map(Name::to_string).sorted().chain(pools).collect()
    }

    /// Whether replacing the node could lessen it.
    pub fn concerns(&self, node: &Node) -> bool {
        let mut workloads = node.residents.iter().filter_map(|pod| pod.shape.replica_of.as_ref());
        self.replicas.max(self.millicores) > 0
            && node.is_spot()
            && (node.pool().is_some_and(|pool| self.pools.contains(pool))
                || workloads.any(|workload| self.workloads.contains(workload)))
    }
}

/// The nodes that are not spot, by any cloud's label.
pub fn not_spot() -> Selector {
    let labels = keys::SPOT_LABELS.into_iter().chain([(keys::CAPACITY_TYPE, CapacityType::Spot.as_str())]);
    let rules =
        labels.map(|(key, value)| Requirement { key: key.into(), operator: Operator::NotIn(vec![value.into()]) });
    Selector(rules.collect())
}

/// The rule is stated as a volume's, since a node selector would also narrow the nodes that a spread counts.
fn off_spot(shape: &Shape) -> Arc<Shape> {
    let mut shape = shape.clone();
    shape.node_rules.volume_terms.push(vec![not_spot()]);
    Arc::new(shape)
}

/// The snapshot with further demands for the pods that must stay off spot, and the demand that each is taken from.
fn split(snapshot: &Snapshot) -> Option<(Snapshot, Vec<usize>)> {
    let asking = snapshot.demands.iter().positions(|demand| demand.shape.least_on_demand > 0).collect_vec();
    asking.first()?;
    let mut shares = of_workloads(&snapshot.nodes);
    let workload = |at: usize| snapshot.demands[at].shape.replica_of.as_ref().unwrap_or(&snapshot.demands[at].workload);
    for &at in &asking {
        let share = shares.entry(workload(at)).or_default();
        share.percent = share.percent.max(snapshot.demands[at].shape.least_on_demand);
        share.add(snapshot.demands[at].count.into(), true);
    }
    let (mut split, mut origins) = (snapshot.clone(), Vec::new());
    for at in asking {
        let (demand, share) = (&snapshot.demands[at], shares.entry(workload(at)).or_default());
        let count = share.missing().min(demand.count.into()) as u32;
        if count > 0 {
            share.off_spot += i128::from(count);
            split.demands[at].count -= count;
            split.demands.push(Demand { workload: demand.workload.clone(), shape: off_spot(&demand.shape), count });
            origins.push(at);
        }
    }
    (!origins.is_empty()).then_some((split, origins))
}

/// A pod gets a spot node rather than none.
pub fn plan(snapshot: &Snapshot, pack: impl Fn(&Snapshot) -> Plan) -> Plan {
    let mut plan = match split(snapshot) {
        None => pack(snapshot),
        Some((mut split, origins)) => {
            let (first, mut plan) = (snapshot.demands.len(), pack(&split));
            let refused = plan.unplaced.iter().filter(|left| left.demand >= first).collect_vec();
            for left in &refused {
                split.demands[left.demand].count -= left.count;
                split.demands[origins[left.demand - first]].count += left.count;
            }
            if !refused.is_empty() {
                plan = pack(&split);
            }
            // The pods that stay off spot may have taken the only places of others.
            if !plan.unplaced.is_empty() {
                let left = |plan: &Plan| plan.unplaced.iter().map(|left| left.count).sum::<u32>();
                plan = std::cmp::min_by_key(plan, pack(snapshot), left);
            }
            let placed = plan.placements.iter_mut().map(|placement| &mut placement.demand);
            for demand in placed.chain(plan.unplaced.iter_mut().map(|left| &mut left.demand)) {
                *demand = demand.checked_sub(first).map_or(*demand, |added| origins[added]);
            }
            plan
        }
    };
    for pool in snapshot.pools.iter().positions(|pool| pool.pricing.least_on_demand > 0) {
        // A limit, or a rule between pods, may allow only some of the changes. To check each takes long.
        let planned = plan.new_nodes.clone();
        keep_share_of_pool(snapshot, &mut plan, pool, |_| true);
        if plan.new_nodes != planned && check(snapshot, &plan).is_err() {
            plan.new_nodes = planned;
            keep_share_of_pool(snapshot, &mut plan, pool, |plan| check(snapshot, plan).is_ok());
        }
    }
    plan
}

/// The same node on demand, as the cheapest of its types that its pods accept. With its millicores.
fn on_demand(snapshot: &Snapshot, node: &NewNode, pods: &[&Shape]) -> Option<(NewNode, i64)> {
    let (pool, wanted) =
        (&snapshot.pools[node.pool], Launch { capacity_type: CapacityType::OnDemand, ..node.launch.clone() });
    let offers = node.instance_types.iter().filter_map(|&position| {
        let kind = &pool.catalog.types[position as usize];
        let offer = wanted.offer_among(kind).filter(|offer| offer.available)?;
        let mut labels = kind.node_labels(offer);
        labels.extend(pool.labels.iter().chain(node.custom_labels.iter()));
        let is_accepted = pool.requirements.matches(&labels) && pods.iter().all(|pod| pod.node_rules.selects(&labels));
        is_accepted.then_some((position, kind, offer))
    });
    let offers = offers.sorted_by_key(|(_, kind, offer)| pool.pricing.cost(kind, offer)).collect_vec();
    let (_, kind, offer) = offers.first()?;
    let (instance_types, zones) = (offers.iter().map(|offer| offer.0).collect(), vec![offer.zone.clone()]);
    Some((
        NewNode { launch: Launch::of(kind, offer), instance_types, zones, ..node.clone() },
        kind.capacity.get(keys::CPU),
    ))
}

/// Makes planned spot nodes on-demand ones: the largest first, and the smallest that is enough at the end.
fn keep_share_of_pool(snapshot: &Snapshot, plan: &mut Plan, pool: usize, is_valid: impl Fn(&Plan) -> bool) {
    let (mut share, mut spot) = (of_pool(&snapshot.pools[pool], &snapshot.nodes), Vec::new());
    for (at, node) in plan.new_nodes.iter().enumerate().filter(|(_, node)| node.pool == pool) {
        let (cores, is_spot) = (snapshot.charges_of(node).usage.cpu, node.launch.capacity_type == CapacityType::Spot);
        share.add(cores, is_spot);
        spot.extend(is_spot.then_some((cores, at)));
    }
    spot.sort_unstable();
    while share.missing() > 0 && !spot.is_empty() {
        let (cores, at) = spot.remove(spot.partition_point(|(cores, _)| *cores < share.missing()).min(spot.len() - 1));
        let placed = plan.placements.iter().filter(|placement| placement.target == Target::New(at));
        let pods = placed.map(|placement| &*snapshot.demands[placement.demand].shape).collect_vec();
        if let Some((node, new_cores)) = on_demand(snapshot, &plan.new_nodes[at], &pods) {
            let planned = std::mem::replace(&mut plan.new_nodes[at], node);
            if is_valid(plan) {
                share.add(-cores, true);
                share.add(new_cores, false);
            } else {
                plan.new_nodes[at] = planned;
            }
        }
    }
}
