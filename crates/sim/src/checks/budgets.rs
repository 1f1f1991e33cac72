//! No more of a pool's nodes are disrupted at once than its budgets allow.

use std::collections::VecDeque;
use std::time::Duration;

use serde_json::Value;
use tonnage_model::{Name, keys};
use tonnage_state::convert::{Schedule, go_duration};

use super::violation::{Finding, Rule};
use crate::store::{Count, NODE_CLAIM, NODE_POOL, Node, is_deleting, named, true_condition};
use crate::time::{Time, of_timestamp, timestamp};
use crate::world::World;

/// A disruption is validated some time before its claims are deleted, so the budget of this long ago counts too.
const VALIDATED_WITHIN: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Budgets {
    /// The pool of each node that has gone lately.
    removed: VecDeque<(Time, Name)>,
}

/// Why the claim is being disrupted, if that is the autoscaler's own choice.
pub fn disruption_reason(claim: &Value) -> Option<&str> {
    true_condition(claim, "DisruptionReason")?["reason"].as_str()
}

/// Such a claim is deleted whatever the budget says, even if a disruption has chosen it.
pub fn has_expired(claim: &Value, now: Time) -> bool {
    let created = claim["metadata"]["creationTimestamp"].as_str().and_then(|text| text.parse().ok()).map(of_timestamp);
    let lifetime = claim["spec"]["expireAfter"].as_str().and_then(|text| go_duration(text).ok());
    created.zip(lifetime).is_some_and(|(created, lifetime)| created + lifetime <= now)
}

/// The same.
pub fn is_interrupted(claim: &Value) -> bool {
    claim["metadata"]["annotations"][tonnage_api::marks::INTERRUPTED].is_string()
}

fn is_active(budget: &Value, now: Time) -> bool {
    let schedule = budget["schedule"].as_str().and_then(|text| text.parse::<Schedule>().ok());
    let duration = budget["duration"].as_str().and_then(|text| go_duration(text).ok());
    let zone = budget["timeZone"].as_str().and_then(|name| tonnage_state::convert::time_zone(name).ok());
    let zone = zone.unwrap_or(jiff::tz::TimeZone::UTC);
    schedule.zip(duration).is_none_or(|(schedule, duration)| {
        [now, now.saturating_sub(VALIDATED_WITHIN)]
            .into_iter()
            .all(|time| schedule.is_active(duration, &zone, timestamp(time)))
    })
}

fn allowed(pool: &Value, reason: &str, nodes: u32, now: Time) -> u32 {
    let default = Count::Percent(10);
    let Some(budgets) = pool["spec"]["disruption"]["budgets"].as_array() else { return default.rounded_up(nodes) };
    let is_for_reason = |budget: &Value| {
        budget["reasons"]
            .as_array()
            .is_none_or(|reasons| reasons.is_empty() || reasons.iter().any(|named| named == reason))
    };
    let sizes = budgets.iter().filter(|budget| is_for_reason(budget) && is_active(budget, now)).map(|budget| {
        let text = budget["nodes"].as_str().map_or_else(|| budget["nodes"].to_string(), String::from);
        Count::parse(&text).unwrap_or(default).rounded_up(nodes)
    });
    sizes.min().unwrap_or(u32::MAX)
}

impl Budgets {
    pub fn note_removal(&mut self, now: Time, node: &Node) {
        self.removed.retain(|(time, _)| now <= *time + VALIDATED_WITHIN);
        self.removed.extend(node.labels.get(keys::NODE_POOL).map(|pool| (now, pool.clone())));
    }

    /// For a claim that the autoscaler has just deleted.
    pub fn check_deletion(&self, world: &World, claim: &Value) -> Option<Finding> {
        let (objects, now, reason) = (&world.store.objects, world.now(), disruption_reason(claim)?);
        let pool = claim["metadata"]["labels"][keys::NODE_POOL].as_str()?;
        let is_draining = |name: &str, other: &Value| {
            other["metadata"]["labels"][keys::NODE_POOL] == pool
                && is_deleting(other)
                && disruption_reason(other).is_some()
                && !has_expired(other, now)
                && !is_interrupted(other)
                && world.cloud.machines.of_claim(name).next().is_some()
        };
        // One whose machine has vanished goes whatever the budget says.
        is_draining(claim["metadata"]["name"].as_str()?, claim).then_some(())?;
        let draining = objects.list(NODE_CLAIM).filter(|(key, other)| is_draining(&key.name, other)).count() as u32;
        let present = objects.nodes().values().filter(|node| node.labels.text(keys::NODE_POOL) == pool).count();
        let gone =
            self.removed.iter().filter(|(time, of_pool)| of_pool == pool && now <= *time + VALIDATED_WITHIN).count();
        let allowed = allowed(objects.get(NODE_POOL, &named(pool))?, reason, (present + gone) as u32, now);
        let message = format!(
            "{draining} of the {present} nodes of NodePool {pool} are being drained, and its budget for {reason} is {allowed}"
        );
        (draining > allowed).then_some((Rule::DisruptionBudget, message))
    }
}
