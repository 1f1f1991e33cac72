//! Gives each new node of a plan to the smallest of the groups that are alike.

use itertools::Itertools;
use tonnage_model::{Launch, NewNode, Plan, Pool, Price, Resources, Snapshot, Target, keys};

use super::GroupRules;
use super::expanders::accepts;
use super::learning::is_zonal;
use super::offer::machine;

/// The ends of the keys by which providers name a group, or one of its nodes.
const NAMES_A_GROUP: [&str; 14] = [
    keys::GROUP,
    keys::REGION,
    "agentpool",
    "poolName",
    "creationSource",
    "resourceNameSuffix",
    "aksEngineVersion",
    "kubernetes.azure.com/node-image-version",
    "kubernetes.azure.com/consolidated-additional-properties",
    "nodegroup",
    "nodegroup-name",
    "instance-id",
    "eniConfig",
    "gke-nodepool",
];

fn are_close(first: &Resources, second: &Resources, ratio: impl Fn(&str) -> f64) -> bool {
    first.iter().chain(second.iter()).all(|(name, _)| {
        let [a, b] = [first.get(name) as f64, second.get(name) as f64];
        (a - b).abs() <= a.max(b) * ratio(name)
    })
}

fn are_alike(snapshot: &Snapshot, pools: [&Pool; 2], rules: &GroupRules) -> bool {
    let [first, second] = pools.map(machine);
    let agree = |key: &str| first.labels.get(key) == second.labels.get(key);
    if !rules.balancing_label.is_empty() {
        return rules.balancing_label.iter().all(|key| first.labels.get(key).is_some() && agree(key));
    }
    let is_ignored = |key: &str| {
        is_zonal(key)
            || NAMES_A_GROUP.iter().any(|end| key.ends_with(end))
            || rules.balancing_ignore_label.iter().any(|own| own == key)
    };
    let [first_free, second_free] = pools.map(|pool| {
        let mut free = machine(pool).allocatable.clone();
        let daemons = snapshot.daemons.iter().filter(|daemon| daemon.runs_on(&machine(pool).labels, &pool.taints));
        daemons.for_each(|daemon| free.add_all(&daemon.shape.requests, -1));
        free
    });
    first.labels.iter().chain(second.labels.iter()).all(|(key, _)| is_ignored(key) || agree(key))
        && are_close(&first.capacity, &second.capacity, |name| {
            if name == keys::MEMORY { rules.memory_difference_ratio } else { 0.0 }
        })
        && are_close(&first.allocatable, &second.allocatable, |_| rules.max_allocatable_difference_ratio)
        && are_close(&first_free, &second_free, |_| rules.max_free_difference_ratio)
}

/// `sizes` are by pool. A plan that would no longer pass its check stays as it is.
pub fn balance(snapshot: &Snapshot, plan: &mut Plan, mut sizes: Vec<u32>, rules: &GroupRules) {
    let pools = &snapshot.pools;
    let on_node = plan.placements.iter().into_group_map_by(|placement| placement.target);
    let alike = pools
        .iter()
        .map(|own| pools.iter().positions(|other| are_alike(snapshot, [own, other], rules)).collect_vec())
        .collect_vec();
    let choices = plan.new_nodes.iter().enumerate().map(|(at, node)| {
        let shapes = on_node
            .get(&Target::New(at))
            .into_iter()
            .flatten()
            .map(|own| &*snapshot.demands[own.demand].shape)
            .collect_vec();
        let serves = |other: &usize| {
            let [own, kind] = [node.pool, *other].map(|pool| machine(&pools[pool]));
            let keeps_rules = |shape: &tonnage_model::Shape| {
                let preferences = shape
                    .node_rules
                    .preferred
                    .iter()
                    .all(|liked| liked.term.matches(&own.labels) <= liked.term.matches(&kind.labels));
                preferences
                    && shape
                        .terms()
                        .all(|term| own.labels.get(&term.topology_key) == kind.labels.get(&term.topology_key))
            };
            node.requests.iter().all(|(name, asked)| asked <= kind.allocatable.get(name))
                && shapes.iter().all(|shape| accepts(&pools[*other], shape) && keeps_rules(shape))
        };
        [node.pool].into_iter().chain(alike[node.pool].iter().copied().filter(serves)).unique().collect_vec()
    });
    let choices = choices.collect_vec();

    // Each node keeps its claim on its own group's quotas until it finds a better one.
    let spent =
        |quota: &tonnage_model::Quota| plan.new_nodes.iter().map(|node| quota.charge(&pools[node.pool])).sum::<i64>();
    let mut left = snapshot.quotas.iter().map(|quota| quota.left.saturating_sub(spent(quota))).collect_vec();
    let mut balanced = Plan { lower_bound: Price(0), ..plan.clone() };
    for at in (0..choices.len()).sorted_by_key(|at| choices[*at].len()) {
        let from = plan.new_nodes[at].pool;
        let extra =
            |to: usize| snapshot.quotas.iter().map(move |quota| quota.charge(&pools[to]) - quota.charge(&pools[from]));
        let affordable = choices[at]
            .iter()
            .copied()
            .filter(|to| extra(*to).zip(&left).all(|(extra, left)| extra <= 0 || extra <= *left));
        let to = affordable.min_by_key(|to| sizes[*to]).unwrap_or(from);
        left.iter_mut().zip(extra(to)).for_each(|(left, extra)| *left = left.saturating_sub(extra));
        sizes[to] += 1;
        let (kind, offer) = (machine(&pools[to]), &machine(&pools[to]).offers[0]);
        let launch = Launch {
            instance_type: kind.name.clone(),
            zone: offer.zone.clone(),
            capacity_type: offer.capacity_type,
            price: offer.price,
        };
        balanced.new_nodes[at] =
            NewNode { pool: to, launch, zones: vec![offer.zone.clone()], ..plan.new_nodes[at].clone() };
    }
    if tonnage_solver::check(snapshot, &balanced).is_ok() {
        *plan = balanced;
    }
}
