//! Which NodePool, if any, selects each group.

use std::cmp::Reverse;

use itertools::Itertools;
use tonnage_api::crd::NodePool;
use tonnage_model::{Labels, Name, keys};
use tonnage_state::convert;

use crate::context::Context;
use crate::context::schedule::Task;
use crate::state::State;
use crate::state::groups::group::NodeGroupState;
use crate::supply::group_selector::GroupSelector;

/// `None` if that cannot be told now.
fn selects(group: &NodeGroupState, name: &Name, pool: &NodePool, selector: Option<&GroupSelector>) -> Option<bool> {
    let GroupSelector { names, labels: wanted, .. } = selector?;
    if !names.is_empty() && !names.is_match(group.id()) {
        return Some(false);
    }
    let requirements = convert::selector_of_requirements(&pool.spec.template.spec.requirements).ok()?;
    let mut labels = group.pool_labels(name, pool);
    match &group.learned.template {
        Some(template) => labels.extend(template.labels.iter()),
        None if wanted.0.is_empty() && requirements.0.is_empty() => {}
        None => return None,
    }
    let holds = |labels: &Labels| wanted.matches(labels) && requirements.matches(labels);
    let in_zone = |zone: &Name| labels.iter().chain([(&keys::ZONE.into(), zone)]).collect();
    let zones = &group.learned.zones;
    Some(if zones.len() > 1 { zones.iter().all(|zone| holds(&in_zone(zone))) } else { holds(&labels) })
}

/// A pool that is broken keeps its groups. They would otherwise lose its budgets, and its mistake would remove nodes.
pub fn select_pools(context: &Context, state: &mut State) {
    let pools = state.cluster.pools().iter();
    let pools = pools.filter(|(_, pool)| context.suppliers.is_group_class(&pool.spec.template.spec.node_class_ref));
    let pools = pools.sorted_by_key(|(_, pool)| Reverse(pool.spec.weight)).map(|(name, pool)| {
        // The pool's status tells what is wrong with its class.
        let class = state.class(&pool.spec.template.spec.node_class_ref);
        (name, pool, class.and_then(|class| GroupSelector::of(class).ok()))
    });
    let pools = pools.collect_vec();
    for group in state.groups.by_id.values_mut() {
        let had = |name: &Name| {
            group.pool.as_ref() == Some(name) || group.nodes(&state.cluster).any(|(_, node)| node.pool() == Some(name))
        };
        let first = pools
            .iter()
            .find(|(name, pool, selector)| selects(group, name, pool, selector.as_ref()).unwrap_or_else(|| had(name)));
        let pool = first.map(|(name, ..)| (*name).clone());
        group.replaces_outdated =
            first.and_then(|(.., selector)| selector.as_ref()).is_some_and(|it| it.replaces_outdated);
        if group.pool != pool {
            tracing::info!(group = %group.id(), nodepool = pool.as_deref(), "a group has changed its NodePool");
            group.pool = pool;
            context.plan_soon();
            context.wake(Task::GroupSync);
        }
    }
}
