//! Cluster Autoscaler's expanders, as the weights and prices that the solver goes by.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use regex::RegexSet;
use tonnage_model::{Name, Node, Pool, Price, Resources, Shape, Snapshot};

use super::offer::{bulk, machine};
use super::rules::Expander;
use crate::Context;
use crate::events::Subject;

const PRIORITY_MAP: &str = "cluster-autoscaler-priority-expander";
/// An expander that follows one which sets prices changes them by at most this share, so it only breaks ties.
const NUDGE: f64 = 1e-4;

/// By group, for those that the priority ConfigMap matches.
pub type Priorities = BTreeMap<Name, i64>;

fn rules_of(map: &ConfigMap) -> Result<Vec<(i64, RegexSet)>, String> {
    priority_rules(map.data.as_ref().and_then(|data| data.get("priorities")).ok_or("it is missing")?)
}

/// Each priority, with the patterns of the groups that have it.
pub fn priority_rules(text: &str) -> Result<Vec<(i64, RegexSet)>, String> {
    let written: BTreeMap<String, Option<Vec<String>>> = tonnage_manifests::files::parse_one(text)?;
    let rule = |(priority, patterns): (&String, &Option<Vec<String>>)| {
        let set = RegexSet::new(patterns.iter().flatten())
            .map_err(|_| format!("{priority}: one of its items is not a regular expression"))?;
        Ok((priority.parse().map_err(|_| format!("{priority:?} is not a whole number"))?, set))
    };
    written.iter().map(rule).collect()
}

/// A map that is missing or invalid prefers no group.
pub async fn priorities(context: &Context, groups: &[Pool]) -> Priorities {
    let namespace = &context.settings.groups.namespace;
    let api = Api::<ConfigMap>::namespaced(context.cluster.client.clone(), namespace);
    let warn = |reason, message| context.events.warning(Subject::config_map(namespace, PRIORITY_MAP), reason, message);
    let map = context.cluster.call(api.get(PRIORITY_MAP)).await.map_err(|error| error.to_string());
    let rules = map.and_then(|map| rules_of(&map).map_err(|cause| format!("data.priorities: {cause}")));
    let Ok(rules) = rules.map_err(|cause| warn("PriorityConfigMapInvalid", cause)) else { return Priorities::new() };
    let highest =
        |name: &Name| rules.iter().filter(|(_, patterns)| patterns.is_match(name)).map(|(priority, _)| *priority).max();
    let found: Priorities = groups.iter().filter_map(|pool| Some((pool.name.clone(), highest(&pool.name)?))).collect();
    match groups.iter().map(|pool| &pool.name).filter(|name| !found.contains_key(*name)).join(", ") {
        unmatched if unmatched.is_empty() => {}
        _ if found.is_empty() => {
            warn("PriorityConfigMapNoGroupMatched", "No group matches, so none is preferred".into())
        }
        unmatched => warn(
            "PriorityConfigMapNotMatchedGroup",
            format!("These are used only where no other group serves: {unmatched}"),
        ),
    }
    found
}

/// Whether one such pod could run on a new node of the group, other pods aside.
pub fn accepts(pool: &Pool, shape: &Shape) -> bool {
    let (rules, kind) = (&shape.node_rules, machine(pool));
    rules.selects(&kind.labels)
        && rules.reaches_volumes(&kind.labels)
        && rules.repelled_by(&pool.taints).is_none()
        && Node { allocatable: kind.allocatable.clone(), ..Node::default() }.has_room_for(&shape.requests)
}

/// Lower is better.
fn scores(expander: Expander, snapshot: &Snapshot, priorities: &Priorities) -> Vec<f64> {
    let mut wanted = Resources::default();
    snapshot.demands.iter().for_each(|demand| wanted.add_all(&demand.shape.requests, demand.count.into()));
    let score = |pool: &Pool| match expander {
        Expander::Price => machine(pool).offers[0].price.dollars(),
        // The requests are given, so the least capacity leaves the least unused.
        Expander::LeastWaste => {
            bulk(&machine(pool).capacity).iter().zip(bulk(&wanted)).map(|(has, asked)| has / asked.max(0.1)).sum()
        }
        Expander::LeastNodes | Expander::Grpc => 1.0,
        Expander::MostPods => -snapshot
            .demands
            .iter()
            .filter(|own| accepts(pool, &own.shape))
            .map(|own| f64::from(own.count))
            .sum::<f64>(),
        Expander::Priority => priorities.get(&pool.name).map_or(f64::INFINITY, |priority| -(*priority as f64)),
        Expander::Random => fastrand::f64(),
    };
    snapshot.pools.iter().map(score).collect()
}

/// For each, how many distinct values are below it.
fn ranks<T: PartialOrd>(values: &[T]) -> Vec<usize> {
    let distinct =
        values.iter().sorted_by(|a, b| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal)).dedup().collect_vec();
    values.iter().map(|value| distinct.partition_point(|other| *other < value)).collect()
}

/// Those that rank groups become weights, until the first that measures a whole plan sets the prices.
pub fn apply(
    snapshot: &mut Snapshot,
    named: &[Expander],
    priorities: &Priorities,
    is_priced: bool,
    is_last_resort: impl Fn(&Name) -> bool,
) {
    let fallback = if is_priced { Expander::Price } else { Expander::LeastWaste };
    let chain = named
        .iter()
        .filter(|own| **own != Expander::Grpc)
        .map(|own| if *own == Expander::Price { fallback } else { *own });
    let chain = chain.chain([fallback]).unique_by(|own| *own as u8).collect_vec();
    let measure = chain
        .iter()
        .position(|own| [Expander::Price, Expander::LeastWaste, Expander::LeastNodes].contains(own))
        .unwrap_or(0);
    let scores = chain.iter().map(|expander| scores(*expander, snapshot, priorities)).collect_vec();
    let of = |pool: usize, scores: &[Vec<f64>]| scores.iter().map(|all| all[pool]).collect_vec();
    let pools = snapshot.pools.iter().enumerate();
    let standing = ranks(
        &pools
            .clone()
            .map(|(at, pool)| (-pool.weight, of(at, &scores[..measure]), is_last_resort(&pool.name)))
            .collect_vec(),
    );
    let ties = ranks(&pools.map(|(at, _)| of(at, &scores[measure + 1..])).collect_vec());
    let unit =
        if chain[measure] == Expander::Price { 1.0 } else { scores[measure].iter().copied().fold(1e-9, f64::max) };
    for (at, pool) in snapshot.pools.iter_mut().enumerate() {
        pool.weight = -(standing[at] as i32);
        let price = scores[measure][at] / unit * (1.0 + NUDGE * ties[at] as f64 / ties.len() as f64);
        Arc::make_mut(&mut pool.catalog).types[0].offers[0].price = Price::from_dollars(price);
    }
}
