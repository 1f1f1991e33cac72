//! The PodTopologySpread plugin.

use std::collections::{BTreeMap, BTreeSet};

use tonnage_model::{Name, Namespaces, PodTerm, Shape, Spread, keys};

use super::cache::Cache;
use crate::store::{Node, Pod};

/// The soft constraints of a pod that has none, as topology key and `maxSkew`.
const SYSTEM_DEFAULTS: [(&str, u32); 2] = [(keys::HOSTNAME, 3), (keys::ZONE, 5)];

fn is_eligible(pod: &Shape, spread: &Spread, node: &Node) -> bool {
    (!spread.honors_affinity || pod.node_rules.selects(&node.labels))
        && (!spread.honors_taints || pod.node_rules.repelled_by(&node.taints).is_none())
}

fn has_keys(spreads: &[&Spread], node: &Node) -> bool {
    spreads.iter().all(|spread| node.labels.get(&spread.term.topology_key).is_some())
}

/// The selected pods in each domain that has some, on the nodes that count.
fn pods_by_domain<'c>(cache: &'c Cache, spread: &Spread, counts: impl Fn(&Node) -> bool) -> BTreeMap<&'c Name, i64> {
    let mut domains = BTreeMap::new();
    let pods = cache.selected_by(&spread.term).into_iter().flat_map(|placed| placed.pods.values());
    // The cache of nodes has their current taints.
    let nodes = pods.filter(|(_, is_terminating)| !is_terminating).filter_map(|(node, _)| match spread.honors_taints {
        true => cache.nodes.get(&node.name).map(|info| &info.node),
        false => Some(node),
    });
    for value in nodes.filter(|node| counts(node)).filter_map(|node| node.labels.get(&spread.term.topology_key)) {
        *domains.entry(value).or_default() += 1;
    }
    domains
}

struct Constraint<'c> {
    key: &'c Name,
    pods: BTreeMap<&'c Name, i64>,
    /// The most pods that a domain may have before this one.
    most: i64,
}

pub struct SpreadFilter<'c>(Vec<Constraint<'c>>);

impl<'c> SpreadFilter<'c> {
    pub fn new(cache: &'c Cache, pod: &'c Shape) -> Self {
        let required: Vec<&Spread> = pod.spreads.iter().filter(|spread| spread.required).collect();
        let constraints = required.iter().map(|spread| {
            let key = &spread.term.topology_key;
            let counts = |node: &Node| has_keys(&required, node) && is_eligible(pod, spread, node);
            let pods = pods_by_domain(cache, spread, counts);
            let nodes = cache.nodes.values().map(|info| &info.node);
            let mut in_empty_domain =
                nodes.filter(|node| node.labels.get(key).is_some_and(|value| !pods.contains_key(value)));
            let fewest = match pods.len() < spread.min_domains as usize || in_empty_domain.any(|node| counts(node)) {
                true => 0,
                false => pods.values().copied().min().unwrap_or(0),
            };
            let itself = i64::from(spread.term.selector.matches(&pod.labels));
            Constraint { key, pods, most: fewest + i64::from(spread.max_skew) - itself }
        });
        Self(constraints.collect())
    }

    pub fn accepts(&self, node: &Node) -> bool {
        self.0.iter().all(|Constraint { key, pods, most }| {
            node.labels.get(key).is_some_and(|value| pods.get(value).unwrap_or(&0) <= most)
        })
    }
}

fn system_defaults(pod: &Pod) -> Vec<Spread> {
    let Some(selector) = pod.selector.as_deref().filter(|_| pod.template.shape.spreads.is_empty()) else {
        return Vec::new();
    };
    let spread = |(key, max_skew): (&'static str, u32)| Spread {
        term: PodTerm {
            topology_key: Name::new_static(key),
            selector: selector.clone(),
            namespaces: Namespaces::only(pod.key.namespace.clone()),
        },
        max_skew,
        min_domains: 1,
        required: false,
        honors_affinity: true,
        honors_taints: false,
    };
    SYSTEM_DEFAULTS.map(spread).into()
}

/// From 0 to 100 for each of the nodes.
pub fn scores(cache: &Cache, pod: &Pod, nodes: &[&Node]) -> Vec<i64> {
    let (shape, defaults) = (&pod.template.shape, system_defaults(pod));
    let soft: Vec<&Spread> = shape.spreads.iter().filter(|spread| !spread.required).chain(&defaults).collect();
    // Only the defaults apply to a node that lacks one of their keys.
    let is_scored = |node: &Node| !defaults.is_empty() || has_keys(&soft, node);
    let mut crowding: Vec<Option<f64>> = nodes.iter().map(|node| is_scored(node).then_some(0.0)).collect();
    for spread in &soft {
        let key = &spread.term.topology_key;
        let pods = pods_by_domain(cache, spread, |node| is_scored(node) && is_eligible(shape, spread, node));
        let values: BTreeSet<_> =
            nodes.iter().filter(|node| is_scored(node)).map(|node| node.labels.get(key)).collect();
        let weight = (values.len() as f64 + 2.0).ln();
        for (node, total) in nodes.iter().zip(&mut crowding) {
            if let (Some(value), Some(total)) = (node.labels.get(key), total) {
                *total += *pods.get(value).unwrap_or(&0) as f64 * weight + f64::from(spread.max_skew.saturating_sub(1));
            }
        }
    }
    let crowding: Vec<Option<i64>> = crowding.iter().map(|total| total.map(|total| total.round() as i64)).collect();
    let least = crowding.iter().flatten().min().copied().unwrap_or(0);
    let most = crowding.iter().flatten().max().copied().unwrap_or(0);
    let score = |total: i64| if most == 0 { 100 } else { 100 * (most + least - total) / most };
    crowding.into_iter().map(|total| total.map_or(0, score)).collect()
}
