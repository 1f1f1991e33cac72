//! What the API server would add to a pod on admission.

use std::collections::BTreeMap;

use tonnage_model::Name;

use super::Key;
use crate::objects::{LimitRange, PodSpec, PriorityClass, RuntimeClass};

#[derive(Default)]
pub(crate) struct Defaults {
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
        let ranges = self.ranges_in(namespace);
        for limit in
            ranges.flat_map(|range| range.spec.limits.iter().flatten()).filter(|limit| limit.r#type == "Container")
        {
            for container in spec.containers.iter_mut().chain(&mut spec.init_containers) {
                // A range without a default request takes it from its default limit, then its maximum or minimum.
                for (name, amount) in
                    [&limit.default_request, &limit.default, &limit.max, &limit.min].into_iter().flatten()
                {
                    if !container.resources.limits.contains_key(name) {
                        container.resources.requests.entry(name.clone()).or_insert_with(|| amount.clone());
                    }
                }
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
        if spec.priority.is_none() && !spec.priority_class_name.is_empty() {
            unknown.push(format!("PriorityClass {}", spec.priority_class_name));
        }
        unknown
    }

    pub fn priority(&self, spec: &PodSpec) -> Option<i32> {
        let priority = match spec.priority_class_name.as_str() {
            "system-node-critical" => Some(2_000_001_000),
            "system-cluster-critical" => Some(2_000_000_000),
            "" => self.priority_classes.values().filter(|class| class.global_default).map(|class| class.value).min(),
            name => self.priority_classes.get(name).map(|class| class.value),
        };
        spec.priority.or(priority)
    }
}
