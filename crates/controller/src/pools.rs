//! Decides which pools may launch, and keeps their status current.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use kube::api::{DynamicObject, Patch, PatchParams};
use serde_json::{Value, json};
use tonnage_api::crd::{Conditions, NodeClassRef, NodePool, NodePoolStatus};
use tonnage_api::objects::Amount;
use tonnage_model::{Name, Pool, Resources, keys};
use tonnage_state::{ClaimRecord, NodeRecord};

use crate::Context;
use crate::events::Subject;
use crate::state::State;

/// Changes come in floods while nodes start, and one write covers them all.
const SETTLE: Duration = Duration::from_millis(250);
const RESYNC: Duration = Duration::from_secs(10);
const REGISTRATION_HEALTHY: &str = "NodeRegistrationHealthy";

/// False or absent. It is no part of Ready: a pool with a bad schedule still launches, and only removes nothing.
const DISRUPTION_VALID: &str = "DisruptionValid";

/// How a pool's last four claims ended: `None` if it registered, else the reason and message.
#[derive(Default)]
pub struct Registrations(VecDeque<Option<(String, String)>>);

impl Registrations {
    pub fn record(&mut self, failure: Option<(String, String)>) {
        self.0.push_front(failure);
        self.0.truncate(4);
    }

    fn report(&self, conditions: &mut Conditions) {
        let failures: Vec<_> = self.0.iter().flatten().collect();
        match failures.as_slice() {
            [(reason, message), _, ..] => {
                conditions.set(REGISTRATION_HEALTHY, Some(false), reason, message, jiff::Timestamp::now())
            }
            _ if self.0.contains(&None) => conditions.set_true(REGISTRATION_HEALTHY, jiff::Timestamp::now()),
            _ => {}
        }
    }
}

impl Context {
    pub fn serves(&self, class: &NodeClassRef) -> bool {
        let kind = self.provider.class_kind();
        self.follows_any_class() || (class.group == kind.group && class.kind == kind.kind)
    }
}

/// Whether the class is Ready, and if not the reason and message.
pub fn class_readiness(class: Option<&DynamicObject>, name: &str) -> Result<(), (String, String)> {
    let unready = |reason: &str, state: &str| Err((reason.into(), format!("NodeClass {name} {state}")));
    let Some(class) = class else { return unready("NodeClassNotFound", "does not exist") };
    if class.metadata.deletion_timestamp.is_some() {
        return unready("NodeClassTerminating", "is being deleted");
    }
    let mut conditions = class.data["status"]["conditions"].as_array().into_iter().flatten();
    let ready = conditions.find(|condition| condition["type"] == "Ready").unwrap_or(&Value::Null);
    match (ready["status"].as_str(), ready["reason"].as_str()) {
        (Some("True"), _) => Ok(()),
        (Some("False"), reason) => unready(
            reason.filter(|reason| !reason.is_empty()).unwrap_or("NodeClassNotReady"),
            &format!("is not Ready: {}", ready["message"].as_str().unwrap_or_default()),
        ),
        _ => unready("NodeClassReadinessUnknown", "has not said whether it is Ready"),
    }
}

/// The pool's conditions as they should be now.
fn conditions(context: &Context, state: &State, name: &Name, pool: &NodePool) -> Conditions {
    let status = pool.status.clone().unwrap_or_default();
    let mut conditions = status.conditions;
    match tonnage_state::convert::pool(pool, context.provider.catalog()) {
        Ok(_) => conditions.set_true("ValidationSucceeded", jiff::Timestamp::now()),
        Err(error) => conditions.set(
            "ValidationSucceeded",
            Some(false),
            "NodePoolValidationFailed",
            &error.to_string(),
            jiff::Timestamp::now(),
        ),
    }
    match tonnage_state::convert::disruption(pool) {
        Ok(_) => conditions.remove(DISRUPTION_VALID),
        Err(error) => conditions.set(
            DISRUPTION_VALID,
            Some(false),
            "InvalidDisruption",
            &error.to_string(),
            jiff::Timestamp::now(),
        ),
    }
    let class_name = pool.spec.template.spec.node_class_ref.name.as_str();
    let class = state.classes.get(class_name);
    let selects = || class.filter(|_| context.has_groups()).map_or(Ok(()), |class| context.provider.check_class(class));
    match class_readiness(class, class_name)
        .and_then(|()| selects().map_err(|cause| ("NodeClassInvalid".into(), cause)))
    {
        Ok(()) => conditions.set_true("NodeClassReady", jiff::Timestamp::now()),
        Err((reason, message)) => {
            conditions.set("NodeClassReady", Some(false), &reason, &message, jiff::Timestamp::now())
        }
    }
    let known_generation = conditions.get(REGISTRATION_HEALTHY).map(|healthy| healthy.observed_generation);
    if known_generation != Some(pool.metadata.generation) || class_was_edited(state, pool) {
        conditions.set(
            REGISTRATION_HEALTHY,
            None,
            "AwaitingReconciliation",
            "no node has registered since the pool or its class last changed",
            jiff::Timestamp::now(),
        );
    }
    state.registrations.get(name).inspect(|registrations| registrations.report(&mut conditions));
    conditions.conclude(&NodePool::READY_WHEN, pool.metadata.generation, jiff::Timestamp::now());
    conditions
}

fn class_generation(state: &State, pool: &NodePool) -> Option<i64> {
    state.classes.get(pool.spec.template.spec.node_class_ref.name.as_str())?.metadata.generation
}

fn class_was_edited(state: &State, pool: &NodePool) -> bool {
    let observed = pool.status.as_ref().and_then(|status| status.node_class_observed_generation);
    observed.is_some() && observed != class_generation(state, pool)
}

pub fn ours<'s>(context: &Context, state: &'s State) -> impl Iterator<Item = (&'s Name, &'s NodePool)> {
    state.inventory.pools().iter().filter(|(_, pool)| context.serves(&pool.spec.template.spec.node_class_ref))
}

/// Pools of our provider that may launch, as objects and as the solver sees them.
#[derive(Default)]
pub struct Usable {
    pub objects: Vec<NodePool>,
    pub pools: Vec<Pool>,
    /// The name of each other one, and the cause.
    pub skipped: Vec<(String, String)>,
}

/// The static pools, or the others. Readiness is judged here and now, since the stored condition may be a moment old.
pub fn usable(context: &Context, state: &mut State, are_static: bool) -> Usable {
    state.take_stock();
    let mut usable = Usable::default();
    for (name, stored) in ours(context, state).filter(|(_, pool)| pool.spec.replicas.is_some() == are_static) {
        let mut object = stored.clone();
        let spec = &mut object.spec.template.spec;
        let added = context.provider.taints().into_iter().filter(|t| !spec.taints.iter().any(|own| own.replaces(t)));
        spec.taints.extend(added.collect::<Vec<_>>());
        let class = state.classes.get(spec.node_class_ref.name.as_str());
        let judge = || {
            if object.metadata.deletion_timestamp.is_some() {
                return Err("it is being deleted".into());
            }
            let unready = |reason: &str, message: String| format!("it is not Ready ({reason}: {message})");
            let pool = tonnage_state::convert::pool(&object, state.inventory.catalog_of(name));
            let pool = pool.map_err(|error| unready("NodePoolValidationFailed", error.to_string()))?;
            if context.follows_any_class() {
                return object.obstacle().map_or(Ok(pool), Err);
            }
            let class_name = &object.spec.template.spec.node_class_ref.name;
            class_readiness(class, class_name).map_err(|(reason, message)| unready(&reason, message))?;
            let unresolved = class.and_then(|class| context.provider.check_class(class).err());
            unresolved.map_or(Ok(pool), |cause| Err(format!("its instance types cannot be resolved: {cause}")))
        };
        match judge() {
            Ok(pool) => {
                // The provider's taints are no part of the template.
                let hash = tonnage_state::convert::template_hash(stored);
                object.spec.template.metadata.annotations.extend(tonnage_state::convert::hash_annotations(hash));
                usable.objects.push(object);
                usable.pools.push(pool);
            }
            Err(cause) => usable.skipped.push((name.to_string(), cause)),
        }
    }
    usable
}

/// For purchases that are no part of a move. A node whose move may yet be rolled back leaves them none of its limit.
pub fn for_growth(context: &Context, state: &mut State) -> Usable {
    let (mut usable, inventory) = (usable(context, state, false), &state.inventory);
    let may_return = |claim: &&ClaimRecord| {
        !claim.is_deleting() && (claim.is_chosen || inventory.nodes_of(claim).any(NodeRecord::has_removal_taint))
    };
    for claim in inventory.claims().values().filter(may_return) {
        for pool in usable.pools.iter_mut().filter(|pool| claim.pool() == Some(&pool.name)) {
            for (name, limit) in pool.limits.clone().iter() {
                pool.limits.add(name, -claim.capacity.charge(name).min(limit));
            }
        }
    }
    usable
}

/// The first limit that one more machine of this capacity would pass.
pub fn passed_limit(limits: &Resources, used: &Resources, capacity: &Resources) -> Option<Name> {
    limits
        .iter()
        .find(|(name, limit)| used.get(name).saturating_add(capacity.charge(name)) > *limit)
        .map(|(name, _)| name.clone())
}

fn status_patches(context: &Context) -> Vec<(Name, Value)> {
    let state = &mut *context.state.lock();
    let usage = state.inventory.usage();
    let edited =
        state.inventory.pools().iter().filter(|(_, pool)| class_was_edited(state, pool)).map(|(name, _)| name.clone());
    for name in edited.collect::<Vec<_>>() {
        state.registrations.remove(&name);
    }
    let patches = ours(context, state).filter_map(|(name, pool)| {
        if pool.spec.replicas.is_some() && context.has_groups() {
            let message = "spec.replicas is not supported for node groups, so they are left as they are";
            context.events.warning(Subject::pool(&pool.metadata), "Unsupported", message.into());
        } else if pool.spec.replicas.is_some() && !context.settings.gates.static_capacity {
            let message = "spec.replicas does nothing without --feature-gates StaticCapacity=true";
            context.events.warning(Subject::pool(&pool.metadata), "FeatureGateOff", message.into());
        }
        let mut used = usage.get(name).cloned().unwrap_or_default();
        [keys::CPU, keys::MEMORY, keys::PODS, keys::EPHEMERAL_STORAGE, keys::NODES]
            .iter()
            .for_each(|key| used.add(key, 0));
        let old = pool.status.clone().unwrap_or_default();
        let new = NodePoolStatus {
            resources: Amount::all_of(&used),
            nodes: used.get(keys::NODES),
            node_class_observed_generation: class_generation(state, pool),
            conditions: conditions(context, state, name, pool),
        };
        (new != old).then_some(())?;
        for kind in NodePool::READY_WHEN
            .into_iter()
            .chain([DISRUPTION_VALID])
            .filter(|kind| old.conditions.holds(kind) != Some(false))
        {
            if let Some(failed) = new.conditions.get(kind).filter(|condition| condition.status == "False") {
                context.events.warning(Subject::pool(&pool.metadata), kind, failed.message.clone());
            }
        }
        context.metrics.conditions_changed("nodepool", Some(&old.conditions), &new.conditions);
        let mut status = json!(new);
        status["nodeClassObservedGeneration"] = json!(new.node_class_observed_generation);
        for gone in old.resources.keys().filter(|resource| !new.resources.contains_key(*resource)) {
            status["resources"][gone.as_str()] = Value::Null;
        }
        Some((name.clone(), json!({"metadata": {"resourceVersion": pool.metadata.resource_version}, "status": status})))
    });
    patches.collect()
}

pub async fn run(context: Arc<Context>) -> String {
    let api = context.cluster.all::<NodePool>();
    loop {
        for (name, patch) in status_patches(&context) {
            match context.cluster.call(api.patch_status(&name, &PatchParams::default(), &Patch::Merge(patch))).await {
                Err(error) if !error.is_outdated() => {
                    tracing::warn!(nodepool = %name, %error, "cannot write a NodePool's status");
                }
                _ => {}
            }
        }
        crate::overlays::report(&context).await;
        tokio::time::sleep(SETTLE).await;
        let _ = tokio::time::timeout(RESYNC, context.wake_pools.notified()).await;
    }
}
