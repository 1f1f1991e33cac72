//! Groups that span zones. A resize cannot choose among them, so a plan sees their new nodes in none.
//!
//! That would leave every pod with a zone spread pending. So pods that would take any of a group's zones get a second
//! plan, as if its nodes came evenly. Nothing counts on that: each pod is bound only where its rules then allow.

use std::sync::Arc;

use itertools::Itertools;
use tonnage_model::{Name, Pool, Shape, keys};
use tonnage_state::Host;

use super::group_offerings;
use crate::state::State;

/// Each group that spans zones, as one pool for each zone.
#[derive(Clone, Default)]
pub struct ZonalPools(Vec<Vec<Pool>>);

fn in_zone(pool: &Pool, zone: &Name) -> Pool {
    let mut pool = pool.clone();
    let kind = &mut Arc::make_mut(&mut pool.catalog).types[0];
    kind.labels.insert(keys::ZONE, zone.clone());
    kind.offers[0].zone = zone.clone();
    pool
}

impl ZonalPools {
    /// Leaves out a group that has an idle node for each zone, since its nodes evidently land where they do not help.
    pub fn new(pools: &[Pool], state: &State) -> Self {
        let cluster = &state.cluster;
        let split = |pool: &Pool| {
            let group = state.groups.by_id.get(&pool.name).filter(|group| group.learned.zones.len() > 1)?;
            let idle = group.nodes(cluster).filter(|(claim, node)| {
                !cluster.is_awaited(&Host::Claim(claim.name.clone()))
                    && cluster.pods_on(&node.name).all(|(_, pod)| pod.is_fixture())
            });
            let zones = &group.learned.zones;
            (idle.count() < zones.len()).then(|| zones.iter().map(|zone| in_zone(pool, zone)).collect())
        };
        Self(pools.iter().filter_map(split).collect())
    }

    /// Whether the pod looks at zones, and yet would take a node in any zone of these groups that it would take in one.
    pub fn suit(&self, shape: &Shape) -> bool {
        let rules = &shape.node_rules;
        let selectors = rules.required().chain(rules.volume_terms.iter().flatten());
        let label_keys = selectors.flat_map(|term| &term.0).map(|rule| &rule.key);
        let looks_at_zones =
            label_keys.chain(shape.terms().map(|term| &term.topology_key)).any(|key| key == keys::ZONE);
        let is_selected = |pool: &Pool| {
            let labels = &group_offerings::machine(pool).labels;
            rules.selects(labels) && rules.reaches_volumes(labels)
        };
        looks_at_zones
            && shape.affinity.iter().all(|term| term.topology_key != keys::ZONE)
            && self.0.iter().all(|zones| zones.iter().map(is_selected).all_equal())
            && self.0.iter().flatten().any(|pool| group_offerings::accepts(pool, shape))
    }

    pub fn into_pools(self) -> Vec<Pool> {
        self.0.into_iter().flatten().collect()
    }
}
