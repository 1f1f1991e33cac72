//! The labels under which CSI drivers repeat a node's zone. A new node gets them only once its driver runs.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::FxHashSet;
use tonnage_model::{Labels, Name, Operator, Requirement, Shape, keys};

const WELL_KNOWN: [&str; 3] =
    ["topology.ebs.csi.aws.com/zone", "topology.disk.csi.azure.com/zone", "topology.gke.io/zone"];

/// Nothing is forgotten with its nodes, since a pool may scale to zero.
#[derive(Default)]
pub(in crate::cluster) struct ZoneKeys {
    /// Some node has had its zone under the key.
    matching: BTreeSet<Name>,
    /// Some node has had another value.
    differing: BTreeSet<Name>,
    /// So that replicas still share one shape.
    rewritten: RefCell<FxHashSet<Arc<Shape>>>,
}

impl ZoneKeys {
    /// `listed` are the topology keys of the node's CSINode. Returns whether anything was learnt.
    pub fn learn(&mut self, labels: &Labels, listed: &[Name]) -> bool {
        let Some(zone) = labels.get(keys::ZONE) else { return false };
        let is_drivers = |key: &Name| listed.contains(key) || (key.starts_with("topology.") && key.contains(".csi."));
        let mut has_learnt = false;
        for (key, value) in
            labels.iter().filter(|(key, value)| *key != keys::ZONE && !value.is_empty() && is_drivers(key))
        {
            has_learnt |= if value == zone { &mut self.matching } else { &mut self.differing }.insert(key.clone());
        }
        has_learnt
    }

    pub fn contains(&self, key: &str) -> bool {
        (WELL_KNOWN.contains(&key) || self.matching.contains(key)) && !self.differing.contains(key)
    }

    pub fn is_about_zones(&self, rule: &Requirement) -> bool {
        // Azure gives what is in no zone the empty value, which the standard label never has.
        let is_zoneless = matches!(&rule.operator, Operator::In(values) if values.contains(&Name::default()));
        self.contains(&rule.key) && !is_zoneless && rule.operator != Operator::DoesNotExist
    }

    /// Puts the standard key in the place of each of these.
    pub fn rewrite(&self, shape: &mut Shape) {
        let rules = &mut shape.node_rules;
        let selectors = [&mut rules.selector].into_iter().chain(&mut rules.terms);
        let selectors = selectors.chain(rules.volume_terms.iter_mut().flatten());
        let selectors = selectors.chain(rules.preferred.iter_mut().map(|preference| &mut preference.term));
        for rule in selectors.flat_map(|selector| &mut selector.0).filter(|rule| self.is_about_zones(rule)) {
            rule.key = keys::ZONE.into();
        }
        let preferred = shape.preferred_affinity.iter_mut().chain(&mut shape.preferred_anti_affinity);
        let terms = shape
            .affinity
            .iter_mut()
            .chain(&mut shape.anti_affinity)
            .chain(preferred.map(|preference| &mut preference.term));
        for term in terms.chain(shape.spreads.iter_mut().map(|spread| &mut spread.term)) {
            if self.contains(&term.topology_key) {
                term.topology_key = keys::ZONE.into();
            }
        }
    }

    /// The same shape, unless it names one of these.
    pub fn rewritten(&self, shape: &Arc<Shape>) -> Arc<Shape> {
        let rules = &shape.node_rules;
        let selectors = rules.required().chain(rules.preferred.iter().map(|preference| &preference.term));
        let named = selectors.flat_map(|selector| &selector.0).map(|rule| &rule.key);
        if !named.chain(shape.terms().map(|term| &term.topology_key)).any(|key| self.contains(key)) {
            return shape.clone();
        }
        let (mut changed, mut known) = (Shape::clone(shape), self.rewritten.borrow_mut());
        self.rewrite(&mut changed);
        known.get(&changed).cloned().unwrap_or_else(|| {
            if known.len() == known.capacity() {
                known.retain(|shape| Arc::strong_count(shape) > 1);
            }
            let changed = Arc::new(changed);
            known.insert(changed.clone());
            changed
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drivers_key_is_a_zone_while_every_node_agrees() {
        let (mut known, listed) = (ZoneKeys::default(), ["disks.example.com/site".into()]);
        let node =
            |zone, site| [(keys::ZONE, zone), ("disks.example.com/site", site), ("zone", zone)].into_iter().collect();
        assert!(known.learn(&node("a", "a"), &listed) && !known.learn(&node("b", "b"), &listed));
        assert!(known.contains("disks.example.com/site") && !known.contains("zone"));
        assert!(known.learn(&node("c", "a"), &listed) && !known.contains("disks.example.com/site"));
    }
}
