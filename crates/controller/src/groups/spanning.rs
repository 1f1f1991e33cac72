//! Groups that span zones. A resize cannot choose among them, so a plan sees their new nodes in none.
//!
//! That would leave every pod with a zone spread pending. So pods that would take any of a group's zones get a second
//! plan, as if its nodes came evenly. Nothing counts on that: each pod is bound only where its rules then allow.

use std::sync::Arc;

use itertools::Itertools;
use tonnage_model::{Labels, Name, Pool, Shape, keys};
use tonnage_state::{ClusterState, Host};

use super::Ledger;
use super::offer::machine;

/// A group that spans zones, as one pool for each.
pub struct Span(Vec<Pool>);

/// Leaves out a group that has an idle node for each zone, since its nodes evidently land where they do not help.
pub fn spans(pools: &[Pool], ledger: &Ledger, inventory: &ClusterState) -> Vec<Span> {
    let span = |pool: &Pool| {
        let account = ledger.accounts.get(&pool.name).filter(|account| account.learned.zones.len() > 1)?;
        let idle = account.nodes(inventory).filter(|(claim, node)| {
            !inventory.is_awaited(&Host::Claim(claim.name.clone()))
                && inventory.pods_on(&node.name).all(|(_, pod)| pod.is_fixture())
        });
        let in_zone = |zone: &Name| {
            let mut pool = pool.clone();
            let kind = &mut Arc::make_mut(&mut pool.catalog).types[0];
            kind.labels.insert(keys::ZONE, zone.clone());
            kind.offers[0].zone = zone.clone();
            pool
        };
        (idle.count() < account.learned.zones.len()).then(|| Span(account.learned.zones.iter().map(in_zone).collect()))
    };
    pools.iter().filter_map(span).collect()
}

/// Whether the pod looks at zones, and yet would take a node in any zone of these groups that it would take in one.
pub fn is_indifferent(shape: &Shape, spans: &[Span]) -> bool {
    let rules = &shape.node_rules;
    let selectors = rules.required().chain(rules.volume_terms.iter().flatten());
    let looks = selectors
        .flat_map(|term| &term.0)
        .map(|rule| &rule.key)
        .chain(shape.terms().map(|term| &term.topology_key))
        .contains(&Name::from(keys::ZONE));
    let suits = |labels: &Labels| rules.selects(labels) && rules.reaches_volumes(labels);
    looks
        && shape.affinity.iter().all(|term| term.topology_key != keys::ZONE)
        && spans.iter().all(|span| span.0.iter().map(|pool| suits(&machine(pool).labels)).all_equal())
        && spans.iter().any(|span| span.0.iter().any(|pool| super::expanders::accepts(pool, shape)))
}

pub fn pools(spans: Vec<Span>) -> Vec<Pool> {
    spans.into_iter().flat_map(|span| span.0).collect()
}
