//! What the API server would add to a pod on admission.

use std::collections::BTreeMap;

use tonnage_api::objects::{Amount, LimitRange, PodSpec, PriorityClass, ResourceRequirements, RuntimeClass};
use tonnage_model::Name;

use super::Key;
use crate::resources::LimitRanges;

#[derive(Default)]
pub struct Defaults {
    /// The scheduler's own, which must be set before any pod is stored.
    pub spread: super::default_spread::DefaultSpread,
    pub(super) limit_ranges: BTreeMap<Key, LimitRange>,
    pub(super) runtime_classes: BTreeMap<Name, RuntimeClass>,
    pub(super) priority_classes: BTreeMap<Name, PriorityClass>,
}

impl Defaults {
    pub fn ranges_in(&self, namespace: &Name) -> impl Iterator<Item = &LimitRange> {
        let from = Key { namespace: namespace.clone(), name: Name::default() };
        self.limit_ranges.range(from..).take_while(move |(key, _)| key.namespace == *namespace).map(|(_, range)| range)
    }

    /// Returns the classes that the pod names and that are not known.
    pub fn admit(&self, namespace: &Name, spec: &mut PodSpec) -> Vec<String> {
        let defaults = LimitRanges::new(self.ranges_in(namespace)).defaults;
        for container in spec.containers.iter_mut().chain(&mut spec.init_containers) {
            let ResourceRequirements { requests, limits } = &mut container.resources;
            // A container's own limit stands in for its request before any default does.
            for (name, default) in defaults.requests.iter().filter(|(name, _)| !limits.contains_key(*name)) {
                requests.entry(name.clone()).or_insert_with(|| Amount(default.to_string().into()));
            }
            for (name, default) in defaults.limits.iter() {
                limits.entry(name.clone()).or_insert_with(|| Amount(default.to_string().into()));
            }
        }

        let mut unknown = Vec::new();
        if let Some(class) = self.runtime_classes.get(&spec.runtime_class_name) {
            spec.overhead = class.overhead.pod_fixed.clone();
            spec.node_selector.extend(class.scheduling.node_selector.clone());
            spec.tolerations.extend(class.scheduling.tolerations.iter().cloned());
        } else if !spec.runtime_class_name.is_empty() {
            unknown.push(format!("RuntimeClass {}", spec.runtime_class_name));
        }
        spec.priority = self.priority(spec);
        if let Some(class) = self.priority_class(spec).filter(|_| spec.preemption_policy.is_empty()) {
            spec.preemption_policy = class.preemption_policy.clone();
        }
        if spec.priority.is_none() && !spec.priority_class_name.is_empty() {
            unknown.push(format!("PriorityClass {}", spec.priority_class_name));
        }
        unknown
    }

    fn priority_class(&self, spec: &PodSpec) -> Option<&PriorityClass> {
        match spec.priority_class_name.as_str() {
            "" => self.priority_classes.values().filter(|class| class.global_default).min_by_key(|class| class.value),
            name => self.priority_classes.get(name),
        }
    }

    pub fn priority(&self, spec: &PodSpec) -> Option<i32> {
        let priority = match spec.priority_class_name.as_str() {
            "system-node-critical" => Some(2_000_001_000),
            "system-cluster-critical" => Some(2_000_000_000),
            _ => self.priority_class(spec).map(|class| class.value),
        };
        spec.priority.or(priority)
    }
}
