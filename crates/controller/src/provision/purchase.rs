//! Turns the new nodes of a plan into claims.

use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use kube::ResourceExt;
use kube::api::PostParams;
use tonnage_api::crd::{NodeClaim, NodePool};
use tonnage_api::marks;
use tonnage_model::{Demand, Name, Plan, Pool, keys};
use tonnage_state::{Host, Key, Stored};

use super::{claim, intent};
use crate::events::Subject;
use crate::state::State;
use crate::{Context, groups, lifecycle, pools};

const CREATE_ATTEMPTS: u32 = 3;
const TYPES_IN_LOG: usize = 5;

pub struct Purchase<'p> {
    pub plan: &'p Plan,
    pub demands: &'p [Demand],
    /// As the plan saw them, and the object of each.
    pub pools: &'p [Pool],
    pub objects: &'p [NodePool],
    /// For every claim.
    pub annotations: Vec<(&'static str, String)>,
}

/// Puts each claim into the state before it is created, so that no later plan buys its pods a second node.
pub fn reserve(context: &Context, state: &mut State, purchase: Purchase) -> Vec<Option<NodeClaim>> {
    if context.has_groups() {
        return groups::reserve(context, state, purchase);
    }
    let Purchase { plan, demands, pools, objects, annotations } = purchase;
    if plan.new_nodes.is_empty() {
        return Vec::new();
    }
    let mut usage = state.inventory.usage();
    let claims = plan.new_nodes.iter().zip(intent::of_plan(demands, plan)).map(|(node, intent)| {
        let (object, pool) = (&objects[node.pool], &pools[node.pool]);
        let version =
            |pool: &NodePool| (pool.uid(), pool.metadata.generation, pool.metadata.deletion_timestamp.is_some());
        if state.inventory.pools().get(&pool.name).map(version) != Some(version(object)) {
            context.batch.trigger();
            return None;
        }
        let kind = pool.catalog.types.iter().find(|kind| kind.name == node.launch.instance_type)?;
        let used = usage.entry(pool.name.clone()).or_default();
        if let Some(limit) = pools::passed_limit(&pool.limits, used, &kind.capacity) {
            tracing::warn!(nodepool = %pool.name, %limit, "a planned node no longer fits its pool's limit");
            return None;
        }
        used.add_machines(&kind.capacity, 1);
        let is_free =
            |name: &Name| !state.inventory.claims().contains_key(name) && !state.inventory.nodes().contains_key(name);
        let name = std::iter::repeat_with(|| claim::random_name(&pool.name)).find(is_free)?;
        let mut claim = claim::for_node(&name, object, pool, node, context.provider.name());
        let own = annotations.iter().cloned().chain([(marks::PLANNED_PODS, intent)]);
        claim.annotations_mut().extend(own.map(|(key, value)| (key.into(), value)));
        claim.store(&mut state.inventory).ok().map(|()| claim)
    });
    claims.collect()
}

/// `reason` is the label of the metric.
pub async fn create(context: Arc<Context>, claim: NodeClaim, reason: String) {
    let (api, name) = (context.cluster.all::<NodeClaim>(), Name::from(claim.name_any()));
    if context.has_groups() {
        return groups::order(&context, &mut context.state.lock(), &name);
    }
    let mut attempt = 1;
    // The name is fixed, so repeating a call whose answer was lost cannot make a second claim.
    let answer = loop {
        match context.cluster.call(api.create(&PostParams::default(), &claim)).await {
            Err(error) if error.code() == Some(409) && attempt > 1 => break context.cluster.call(api.get(&name)).await,
            Err(error) if error.is_passing() && attempt < CREATE_ATTEMPTS => attempt += 1,
            answer => break answer,
        }
        tokio::time::sleep(Duration::from_millis(250) * attempt).await;
    };
    let pool = claim.labels().get(keys::NODE_POOL).map_or("", String::as_str);
    let state = &mut *context.state.lock();
    let is_reserved = state.inventory.claims().get(&name).is_some_and(|known| known.object.metadata.uid.is_none());
    match answer {
        Ok(created) => {
            let types = &claim.spec.requirements[0].values;
            let more = types.len().checked_sub(TYPES_IN_LOG + 1).map(|more| format!(" and {} more", more + 1));
            let instance_types = types.iter().take(TYPES_IN_LOG).join(", ") + &more.unwrap_or_default();
            let pods = state.inventory.nominees(&Host::Claim(name.clone())).count();
            tracing::info!(nodeclaim = %name, nodepool = pool, pods, instance_types, "created nodeclaim");
            let relaxed = &claim.annotations()[marks::MIN_VALUES_RELAXED];
            context.metrics.claims_created.with_label_values(&[&reason, pool, relaxed]).inc();
            if is_reserved && created.store(&mut state.inventory).is_ok() {
                lifecycle::wake(&context, state, &name);
            }
        }
        Err(error) => {
            tracing::error!(nodeclaim = %name, nodepool = pool, %error, "cannot create a nodeclaim");
            if let Some(object) = state.inventory.pools().get(pool) {
                context.events.warning(
                    Subject::pool(&object.metadata),
                    "FailedCreate",
                    error.to_string().replace(&*name, "…"),
                );
            }
            if is_reserved {
                NodeClaim::forget(&mut state.inventory, &Key::of(&claim.metadata));
            }
        }
    }
}
