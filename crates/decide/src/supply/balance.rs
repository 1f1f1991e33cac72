//! Gives each new node of a plan to the smallest of the groups that are alike.

use itertools::Itertools;
use tonnage_model::{NewNode, Plan, Pool, Price, Quota, Resources, Shape, Snapshot, Target, keys};

use super::group_offerings::{accepts, machine};
use crate::settings::groups::GroupRules;
use crate::state::groups::template;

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
        template::is_zonal(key)
            || key == "lifecycle"
            || NAMES_A_GROUP.iter().any(|end| key.ends_with(end))
            || rules.balancing_ignore_label.iter().any(|ignored| ignored == key)
    };
    let [first_free, second_free] = pools.map(|pool| {
        let mut free = machine(pool).allocatable.clone();
        for daemon in snapshot.daemons.iter().filter(|daemon| daemon.runs_on(&machine(pool).labels, &pool.taints)) {
            free.add_all(&daemon.shape.requests, -1);
        }
        free
    });
    let capacity_ratio = |name: &str| if name == keys::MEMORY { rules.memory_difference_ratio } else { 0.0 };
    first.labels.iter().chain(second.labels.iter()).all(|(key, _)| is_ignored(key) || agree(key))
        && are_close(&first.capacity, &second.capacity, capacity_ratio)
        && are_close(&first.allocatable, &second.allocatable, |_| rules.max_allocatable_difference_ratio)
        && are_close(&first_free, &second_free, |_| rules.max_free_difference_ratio)
}

/// For each new node, the pools that could give it, its own first.
fn alternatives(snapshot: &Snapshot, plan: &Plan, rules: &GroupRules) -> Vec<Vec<usize>> {
    let pools = &snapshot.pools;
    let alike = |pool| pools.iter().positions(|other| are_alike(snapshot, [pool, other], rules)).collect_vec();
    let alike = pools.iter().map(alike).collect_vec();
    let mut shapes = vec![Vec::new(); plan.new_nodes.len()];
    for placement in &plan.placements {
        if let Target::New(node) = placement.target {
            shapes[node].push(&*snapshot.demands[placement.demand].shape);
        }
    }
    let each = plan.new_nodes.iter().zip(shapes).map(|(node, shapes)| {
        let serves = |other: &usize| {
            let [planned, kind] = [node.pool, *other].map(|pool| machine(&pools[pool]));
            let keeps_rules = |shape: &Shape| {
                let mut preferred = shape.node_rules.preferred.iter();
                preferred.all(|liked| liked.term.matches(&planned.labels) <= liked.term.matches(&kind.labels))
                    && shape
                        .terms()
                        .all(|term| planned.labels.get(&term.topology_key) == kind.labels.get(&term.topology_key))
            };
            node.requests.iter().all(|(name, asked)| asked <= kind.allocatable.get(name))
                && shapes.iter().all(|shape| accepts(&pools[*other], shape) && keeps_rules(shape))
        };
        [node.pool].into_iter().chain(alike[node.pool].iter().copied().filter(serves)).unique().collect_vec()
    });
    each.collect()
}

/// `sizes` are by pool. A plan that would no longer pass its check stays as it is.
pub fn balance(snapshot: &Snapshot, plan: &mut Plan, mut sizes: Vec<u32>, rules: &GroupRules) {
    let (pools, choices) = (&snapshot.pools, alternatives(snapshot, plan, rules));
    // Each node keeps its share of its own group's quotas until it finds a better group.
    let spent = |quota: &Quota| plan.new_nodes.iter().map(|node| quota.charge(&pools[node.pool])).sum::<i64>();
    let mut left = snapshot.quotas.iter().map(|quota| quota.left.saturating_sub(spent(quota))).collect_vec();
    let mut balanced = Plan { lower_bound: Price(0), ..plan.clone() };
    for at in (0..choices.len()).sorted_by_key(|at| choices[*at].len()) {
        let from = plan.new_nodes[at].pool;
        let extra =
            |to: usize| snapshot.quotas.iter().map(move |quota| quota.charge(&pools[to]) - quota.charge(&pools[from]));
        let is_affordable = |to: &usize| extra(*to).zip(&left).all(|(extra, left)| extra <= 0 || extra <= *left);
        let to = choices[at].iter().copied().filter(is_affordable).min_by_key(|to| sizes[*to]).unwrap_or(from);
        for (left, extra) in left.iter_mut().zip(extra(to)) {
            *left = left.saturating_sub(extra);
        }
        sizes[to] += 1;
        let kind = machine(&pools[to]);
        let (zone, launch) = (kind.offers[0].zone.clone(), tonnage_model::Launch::of(kind, &kind.offers[0]));
        balanced.new_nodes[at] = NewNode { pool: to, launch, zones: vec![zone], ..plan.new_nodes[at].clone() };
    }
    if tonnage_solver::check(snapshot, &balanced).is_ok() {
        *plan = balanced;
    }
}
