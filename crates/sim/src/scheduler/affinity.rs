//! The InterPodAffinity plugin.

use std::collections::BTreeMap;

use tonnage_model::{Name, Shape};

use super::cache::{Cache, Placed};
use crate::store::Node;

/// What a placed pod's required affinity adds to the score of a pod that it selects.
const HARD_AFFINITY_WEIGHT: i64 = 1;

/// A number for each value of each topology key.
#[derive(Default)]
pub struct Domains<'c>(BTreeMap<&'c Name, BTreeMap<&'c Name, i64>>);

impl<'c> Domains<'c> {
    fn add(&mut self, key: &'c Name, placed: &'c Placed, weight: i64) {
        for value in placed.pods.values().filter_map(|(node, _)| node.labels.get(key)) {
            *self.0.entry(key).or_default().entry(value).or_default() += weight;
        }
    }

    fn get(&self, key: &Name, node: &Node) -> Option<i64> {
        self.0.get(key)?.get(node.labels.get(key)?).copied()
    }

    /// Over all the domains that the node is in.
    pub fn sum(&self, node: &Node) -> i64 {
        self.0.keys().filter_map(|key| self.get(key, node)).sum()
    }
}

pub struct AffinityFilter<'c> {
    pod: &'c Shape,
    /// The pods that it must not be near, and those that must not be near it.
    repelling: Domains<'c>,
    attracting: Domains<'c>,
    /// The first of a set of pods that must be together may go anywhere.
    is_first: bool,
}

impl<'c> AffinityFilter<'c> {
    pub fn new(cache: &'c Cache, pod: &'c Shape) -> Self {
        let (mut repelling, mut attracting) = (Domains::default(), Domains::default());
        for term in &pod.anti_affinity {
            for placed in cache.selected_by(term) {
                repelling.add(&term.topology_key, placed, 1);
            }
        }
        for placed in cache.with_affinity() {
            for term in placed.template.shape.anti_affinity.iter().filter(|term| cache.selects(term, pod)) {
                repelling.add(&term.topology_key, placed, 1);
            }
        }
        // One pod must meet all the terms.
        let meets_all = |other: &Shape| pod.affinity.iter().all(|term| cache.selects(term, other));
        for term in &pod.affinity {
            for placed in cache.selected_by(term).into_iter().filter(|placed| meets_all(&placed.template.shape)) {
                attracting.add(&term.topology_key, placed, 1);
            }
        }
        Self { pod, is_first: attracting.0.is_empty() && meets_all(pod), repelling, attracting }
    }

    pub fn accepts(&self, node: &Node) -> bool {
        let is_met = |key: &Name| match self.is_first {
            true => node.labels.get(key).is_some(),
            false => self.attracting.get(key, node).is_some(),
        };
        self.repelling.sum(node) == 0 && self.pod.affinity.iter().all(|term| is_met(&term.topology_key))
    }
}

/// How much the pod is drawn to each domain.
pub fn weights<'c>(cache: &'c Cache, pod: &'c Shape) -> Domains<'c> {
    let preferences = |shape: &'c Shape| {
        let near = shape.preferred_affinity.iter().map(|preferred| (&preferred.term, i64::from(preferred.weight)));
        let far = shape.preferred_anti_affinity.iter().map(|preferred| (&preferred.term, -i64::from(preferred.weight)));
        near.chain(far)
    };
    let mut weights = Domains::default();
    for (term, weight) in preferences(pod) {
        for placed in cache.selected_by(term) {
            weights.add(&term.topology_key, placed, weight);
        }
    }
    for placed in cache.with_affinity() {
        let shape = &placed.template.shape;
        let required = shape.affinity.iter().map(|term| (term, HARD_AFFINITY_WEIGHT));
        for (term, weight) in preferences(shape).chain(required).filter(|(term, _)| cache.selects(term, pod)) {
            weights.add(&term.topology_key, placed, weight);
        }
    }
    weights
}
