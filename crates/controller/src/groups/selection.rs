//! Which NodePool, if any, selects each group.

use std::cmp::Reverse;

use itertools::Itertools;
use kube::ResourceExt;
use kube::api::DynamicObject;
use regex::RegexSet;
use tonnage_api::crd::{NodeGroupClassSpec, NodePool};
use tonnage_model::{CapacityType, Labels, Name, Requirement, Selector, keys};

use super::account::Account;
use crate::state::State;
use crate::{Context, pools};

pub struct Choice {
    names: RegexSet,
    labels: Selector,
}

/// The error names the class and its field.
pub fn choice(class: &DynamicObject) -> Result<Choice, String> {
    let wrong = |field: &str, cause: String| format!("NodeGroupClass {}: {field}: {cause}", class.name_any());
    let spec: Option<NodeGroupClassSpec> =
        serde_json::from_value(class.data["spec"].clone()).map_err(|error| wrong("spec", error.to_string()))?;
    let NodeGroupClassSpec { names, match_labels } = spec.unwrap_or_default();
    if let Some((at, name)) = names.iter().find_position(|name| regex::Regex::new(name).is_err()) {
        return Err(wrong(&format!("spec.names[{at}]"), format!("{name:?} is not a regular expression")));
    }
    Ok(Choice {
        names: RegexSet::new(names.iter().map(|name| format!("^(?:{name})$")))
            .map_err(|error| wrong("spec.names", error.to_string()))?,
        labels: Selector(
            match_labels.iter().map(|(key, value)| Requirement::equals(keys::stable(key), value)).collect(),
        ),
    })
}

/// The labels that a node of the group gets from its NodePool, where it has none of that key.
pub fn pool_labels(account: &Account, name: &Name, pool: &NodePool) -> Labels {
    let mut labels = tonnage_state::convert::node_labels(&pool.spec.template.metadata.labels);
    let capacity_type = if account.group.is_spot { CapacityType::Spot } else { CapacityType::OnDemand };
    labels.extend([(keys::NODE_POOL, name.as_str()), (keys::CAPACITY_TYPE, capacity_type.as_str())]);
    labels
}

/// `None` if that cannot be told now.
fn selects(account: &Account, name: &Name, pool: &NodePool, choice: Option<&Choice>) -> Option<bool> {
    let Choice { names, labels: wanted } = choice?;
    if !names.is_empty() && !names.is_match(&account.group.id) {
        return Some(false);
    }
    let requirements = tonnage_state::convert::selector_of_requirements(&pool.spec.template.spec.requirements).ok()?;
    let mut labels = pool_labels(account, name, pool);
    match &account.learned.template {
        Some(template) => labels.extend(template.labels.iter()),
        None if wanted.0.is_empty() && requirements.0.is_empty() => {}
        None => return None,
    }
    let holds = |labels: &Labels| wanted.matches(labels) && requirements.matches(labels);
    let in_zone = |zone: &Name| labels.iter().chain([(&keys::ZONE.into(), zone)]).collect();
    Some(if account.learned.zones.len() > 1 {
        account.learned.zones.iter().all(|zone| holds(&in_zone(zone)))
    } else {
        holds(&labels)
    })
}

/// A pool that is broken keeps its groups. They would otherwise lose its budgets, and its mistake would remove nodes.
pub fn select(context: &Context, state: &mut State) {
    let pools = pools::ours(context, state).sorted_by_key(|(_, pool)| Reverse(pool.spec.weight)).map(|(name, pool)| {
        let class = state.classes.get(pool.spec.template.spec.node_class_ref.name.as_str());
        (name, pool, class.and_then(|class| choice(class).ok()))
    });
    let pools = pools.collect_vec();
    let chosen = state.groups.accounts.values().map(|account| {
        let had = |name: &Name| {
            account.pool.as_ref() == Some(name)
                || account.nodes(&state.inventory).any(|(_, node)| node.pool() == Some(name))
        };
        let first = pools
            .iter()
            .find(|(name, pool, choice)| selects(account, name, pool, choice.as_ref()).unwrap_or_else(|| had(name)));
        first.map(|(name, ..)| (*name).clone())
    });
    let chosen = chosen.collect_vec();
    for (account, pool) in
        state.groups.accounts.values_mut().zip(chosen).filter(|(account, pool)| account.pool != *pool)
    {
        tracing::info!(group = %account.group.id, nodepool = pool.as_deref(), "a group has changed its NodePool");
        account.pool = pool;
        context.batch.trigger();
        context.wake_groups.notify_one();
    }
}
