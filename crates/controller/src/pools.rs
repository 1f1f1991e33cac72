//! Decides which pools may launch, and keeps their status current.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use kube::api::{DynamicObject, Patch, PatchParams};
use serde_json::{Value, json};
use tonnage_api::crd::{Conditions, NodeClassRef, NodePool, NodePoolStatus};
use tonnage_api::objects::Amount;
use tonnage_model::{Name, Pool, Resources, keys};

use crate::Context;
use crate::events::Subject;
use crate::state::State;

/// Changes come in floods while nodes start, and one write covers them all.
const SETTLE: Duration = Duration::from_millis(250);
const RESYNC: Duration = Duration::from_secs(10);
const REGISTRATION_HEALTHY: &str = "NodeRegistrationHealthy";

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
            [(reason, message), _, ..] => conditions.set(REGISTRATION_HEALTHY, Some(false), reason, message),
            _ if self.0.contains(&None) => conditions.set_true(REGISTRATION_HEALTHY),
            _ => {}
        }
    }
}

impl Context {
    pub fn serves(&self, class: &NodeClassRef) -> bool {
        let kind = self.provider.class_kind();
        class.group == kind.group && class.kind == kind.kind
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
    match tonnage_api::pool(pool, context.provider.catalog()) {
        Ok(_) => conditions.set_true("ValidationSucceeded"),
        Err(error) => {
            conditions.set("ValidationSucceeded", Some(false), "NodePoolValidationFailed", &error.to_string())
        }
    }
    let class_name = pool.spec.template.spec.node_class_ref.name.as_str();
    let class = state.classes.get(class_name);
    match class_readiness(class, class_name) {
        Ok(()) => conditions.set_true("NodeClassReady"),
        Err((reason, message)) => conditions.set("NodeClassReady", Some(false), &reason, &message),
    }
    let known_generation = conditions.get(REGISTRATION_HEALTHY).map(|healthy| healthy.observed_generation);
    if known_generation != Some(pool.metadata.generation) || class_was_edited(state, pool) {
        conditions.set(REGISTRATION_HEALTHY, None, "AwaitingReconciliation", "no node has registered yet");
    }
    state.registrations.get(name).inspect(|registrations| registrations.report(&mut conditions));
    conditions.conclude(&NodePool::READY_WHEN, pool.metadata.generation);
    conditions
}

fn class_generation(state: &State, pool: &NodePool) -> Option<i64> {
    state.classes.get(pool.spec.template.spec.node_class_ref.name.as_str())?.metadata.generation
}

fn class_was_edited(state: &State, pool: &NodePool) -> bool {
    let observed = pool.status.as_ref().and_then(|status| status.node_class_observed_generation);
    observed.is_some() && observed != class_generation(state, pool)
}

/// Each pool of our provider, as the solver sees it or with the reason why it cannot launch.
///
/// Readiness is judged here and now, since the stored condition may be a moment old.
pub fn candidates(context: &Context, state: &mut State) -> Vec<(NodePool, Result<Pool, String>)> {
    let catalog = state.stock.catalog();
    let ours =
        state.inventory.pools().iter().filter(|(_, pool)| context.serves(&pool.spec.template.spec.node_class_ref));
    let judged = ours.map(|(name, pool)| {
        let mut object = pool.clone();
        object.status.get_or_insert_default().conditions = conditions(context, state, name, pool);
        let spec = &mut object.spec.template.spec;
        let added: Vec<_> =
            context.provider.taints().into_iter().filter(|t| !spec.taints.iter().any(|own| own.replaces(t))).collect();
        spec.taints.extend(added);
        let class = state.classes.get(spec.node_class_ref.name.as_str());
        let unresolved = || class.and_then(|class| context.provider.check_class(class).err());
        let pool = match object
            .obstacle()
            .or_else(|| Some(format!("its instance types cannot be resolved: {}", unresolved()?)))
        {
            Some(cause) => Err(cause),
            None => tonnage_api::pool(&object, catalog.clone()).map_err(|error| error.to_string()),
        };
        (object, pool)
    });
    judged.collect()
}

/// The first limit that one more machine of this capacity would pass.
pub fn passed_limit(limits: &Resources, used: &Resources, capacity: &Resources) -> Option<Name> {
    let added = |resource: &str| if resource == keys::NODES { 1 } else { capacity.get(resource) };
    limits
        .iter()
        .find(|(name, limit)| used.get(name).saturating_add(added(name)) > *limit)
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
    let ours =
        state.inventory.pools().iter().filter(|(_, pool)| context.serves(&pool.spec.template.spec.node_class_ref));
    let patches = ours.filter_map(|(name, pool)| {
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
        for kind in NodePool::READY_WHEN.into_iter().filter(|kind| old.conditions.holds(kind) != Some(false)) {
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
                Err(error) if !matches!(error.code(), Some(404 | 409)) => {
                    tracing::warn!(nodepool = %name, %error, "cannot write a NodePool's status");
                }
                _ => {}
            }
        }
        tokio::time::sleep(SETTLE).await;
        let _ = tokio::time::timeout(RESYNC, context.wake_pools.notified()).await;
    }
}
