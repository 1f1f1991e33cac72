//! The static pods that a pool's new node will run, as its present nodes show.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use tonnage_model::{Daemon, Name, NodeRules, Requirement, Selector, Shape, Toleration, keys};

use super::{ClusterState, Key, NodeRecord};

/// The name of its manifest, to which the kubelet has added that of the node.
pub(super) fn manifest_of(key: &Key, node: &str) -> String {
    let name = key.name.strip_suffix(node).and_then(|name| name.strip_suffix('-')).unwrap_or(&key.name);
    format!("{}/{name}", key.namespace)
}

impl ClusterState {
    /// One daemon for each that at least half of a pool's nodes run. Without pools, all workers count as one.
    pub(super) fn find_static_pods(&self) -> Vec<Daemon> {
        // A group's template has them taken out of its allocatable.
        if self.pods.statics.is_empty() || self.group_demand.is_some() {
            return Vec::new();
        }
        let has_pools = self.nodes.values().any(|node| node.pool().is_some());
        let counts = |node: &&NodeRecord| match node.pool() {
            Some(_) => self.has_started(&self.host_of(&node.name)),
            None => !has_pools && !node.is_control_plane(),
        };
        let sizes = self.nodes.values().filter(counts).counts_by(NodeRecord::pool);
        let mut found: BTreeMap<(Option<&Name>, String), Vec<&Shape>> = BTreeMap::new();
        for (key, pod) in self.pods.statics.iter().filter_map(|key| self.pods.all.get_key_value(key)) {
            if let Some(node) = pod.node.as_ref().and_then(|name| self.nodes.get(name)).filter(counts) {
                found.entry((node.pool(), manifest_of(key, &node.name))).or_default().push(pod.shape());
            }
        }
        let common = found.into_iter().filter(|((pool, _), all)| 2 * all.len() >= sizes[pool]);
        let daemons = common.filter_map(|((pool, name), all)| {
            let largest =
                all.into_iter().max_by_key(|pod| [keys::CPU, keys::MEMORY].map(|name| pod.requests.get(name)))?;
            let selector =
                Selector(pool.map(|pool| Requirement::equals(keys::NODE_POOL, pool.clone())).into_iter().collect());
            let node_rules = NodeRules { selector, tolerations: vec![Toleration::default()], ..NodeRules::default() };
            // No pod of higher priority gets its room, since the kubelet starts it again.
            Some(Daemon {
                name: name.into(),
                shape: Arc::new(Shape { node_rules, priority: i32::MAX, ..largest.clone() }),
            })
        });
        daemons.collect()
    }
}
