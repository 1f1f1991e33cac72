//! Keeps the hashes of pools and claims current, and the conditions that say whether a claim may be disrupted.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use kube::api::{Patch, PatchParams};
use rustc_hash::FxHashSet;
use serde_json::{Value, json};
use tonnage_api::crd::{NodeClaimStatus, NodePool};
use tonnage_api::marks;
use tonnage_api::objects::annotation;
use tonnage_model::Name;
use tonnage_state::convert::HASH_VERSION;
use tonnage_state::{ClaimRecord, NodeRecord};

use super::{CALLS_AT_ONCE, Standards, living, log_failure};
use crate::events::Subject;
use crate::state::State;
use crate::{Context, pools};

/// How far `lastPodEventTime` may lag.
const EVENT_GRAIN: SignedDuration = SignedDuration::from_secs(10);
const CONSISTENT: &str = "ConsistentStateFound";

enum Write {
    Hash(Value),
    Status(Box<NodeClaimStatus>),
}

fn hash_patch(hash: String) -> Value {
    json!({"metadata": {"annotations": BTreeMap::from(tonnage_state::convert::hash_annotations(hash))}})
}

/// A claim with another program's hash gets the pool's, unless that program's own hashes show it to have drifted.
fn restamp(state: &State, claim: &ClaimRecord, hash: &str) -> Option<Value> {
    let version = claim.annotation(marks::POOL_HASH_VERSION);
    (version != Some(HASH_VERSION)).then_some(())?;
    let pool = &state.inventory.pools().get(claim.pool()?)?.metadata;
    let was_behind = version == annotation(pool, marks::POOL_HASH_VERSION)
        && claim.annotation(marks::POOL_HASH) != annotation(pool, marks::POOL_HASH);
    let drifted =
        claim.conditions().and_then(|conditions| conditions.get("Drifted")).filter(|found| found.status == "True");
    // The other reasons that we know are judged afresh.
    let has_drifted = drifted.is_some_and(|found| found.reason != "RequirementsDrifted");
    Some(hash_patch(claim.annotation(marks::POOL_HASH).filter(|_| was_behind || has_drifted).unwrap_or(hash).into()))
}

fn shortfall(claim: &ClaimRecord, node: &NodeRecord) -> Option<String> {
    let asked = &claim.object.spec.resources.as_ref()?.requests;
    let is_short = |name: &str, expected: i64| {
        asked.contains_key(name) && (node.capacity.get(name) as f64) < 0.9 * expected as f64
    };
    let (name, expected) = claim.capacity.iter().find(|(name, expected)| is_short(name, *expected))?;
    let [found, expected] =
        [node.capacity.get(name), expected].map(|amount| tonnage_model::Resources::describe(name, amount));
    Some(format!("the node has {found}, where {expected} was expected"))
}

fn status(context: &Context, state: &State, standards: &Standards, claim: &ClaimRecord) -> Option<NodeClaimStatus> {
    let mut status = claim.object.status.clone()?;
    match standards.drift(state, claim) {
        Some((reason, message)) => {
            status.conditions.set("Drifted", Some(true), reason, &message, jiff::Timestamp::now())
        }
        None => status.conditions.remove("Drifted"),
    }
    if let Some(node) = state.inventory.nodes_of(claim).next().filter(|_| claim.has_reached("Initialized")) {
        let after = standards.of(claim).and_then(|standard| standard.rules.consolidate_after);
        let has_passed = |after: Duration| {
            after.is_zero()
                || state
                    .inventory
                    .quiet_since(Some(claim), node)
                    .checked_add(after)
                    .is_ok_and(|end| end <= Timestamp::now())
        };
        match after.is_some_and(has_passed) {
            true => status.conditions.set_true("Consolidatable", jiff::Timestamp::now()),
            false => status.conditions.remove("Consolidatable"),
        }
        let stored: Option<Timestamp> = status.last_pod_event_time.as_ref().and_then(|time| time.parse().ok());
        let is_news = |event: &Timestamp| stored.is_none_or(|stored| event.duration_since(stored) > EVENT_GRAIN);
        if let Some(event) = state.inventory.last_pod_event(Some(claim), node).filter(is_news) {
            status.last_pod_event_time = Some(event.strftime("%FT%TZ").to_string());
        }
        match shortfall(claim, node) {
            Some(message) if status.conditions.holds(CONSISTENT) != Some(false) => {
                status.conditions.set(
                    CONSISTENT,
                    Some(false),
                    "ConsistencyCheckFailed",
                    &message,
                    jiff::Timestamp::now(),
                );
                context.events.warning(Subject::claim(&claim.object.metadata), "FailedConsistencyCheck", message);
            }
            Some(_) => {}
            None => status.conditions.set_true(CONSISTENT, jiff::Timestamp::now()),
        }
    }
    status
        .conditions
        .0
        .iter_mut()
        .for_each(|condition| condition.observed_generation = claim.object.metadata.generation);
    (claim.object.status.as_ref() != Some(&status)).then_some(status)
}

/// Returns how long it took to decide what to write.
pub async fn write(context: &Context) -> Duration {
    let started = Instant::now();
    let (claims, pools) = {
        let state = &mut *context.state.lock();
        let standards = Standards::new(context, state);
        if context.settings.drifts_for_daemons {
            state.moves.crowded_out = standards.crowded_out(state);
        }
        let claims = living(context, state).filter(|claim| claim.has_reached("Launched")).filter_map(|claim| {
            let hash = standards.of(claim).and_then(|standard| restamp(state, claim, &standard.hash)).map(Write::Hash);
            let write =
                hash.or_else(|| status(context, state, &standards, claim).map(|status| Write::Status(status.into())))?;
            Some((claim.name.clone(), claim.object.metadata.resource_version.clone(), write))
        });
        let claims: Vec<_> = claims.collect();
        // A pool keeps the other program's hash for as long as any claim must be compared with it.
        let is_foreign =
            |claim: &&ClaimRecord| claim.annotation(marks::POOL_HASH_VERSION).is_some_and(|v| v != HASH_VERSION);
        let all = state.inventory.claims().values().filter(|claim| !claim.is_deleting());
        let waiting: FxHashSet<_> = all.filter(is_foreign).filter_map(ClaimRecord::pool).collect();
        let pools =
            pools::ours(context, state).filter(|(name, _)| !waiting.contains(name)).filter_map(|(name, pool)| {
                let hash = &standards.0.get(name)?.hash;
                let stated = [marks::POOL_HASH, marks::POOL_HASH_VERSION].map(|key| annotation(&pool.metadata, key));
                let is_theirs = !state.may_adopt && stated[1].is_some_and(|version| version != HASH_VERSION);
                (!is_theirs && stated != [Some(hash.as_str()), Some(HASH_VERSION)])
                    .then(|| (pool.metadata.clone(), hash.clone()))
            });
        (claims, pools.collect::<Vec<_>>())
    };
    let busy = started.elapsed();

    let api = context.cluster.all::<NodePool>();
    for (metadata, hash) in pools {
        let mut patch = hash_patch(hash);
        patch["metadata"]["resourceVersion"] = json!(metadata.resource_version);
        let name = metadata.name.as_deref().unwrap_or_default();
        let answer = context.cluster.call(api.patch(name, &PatchParams::default(), &Patch::Merge(patch))).await;
        if let Some(error) = answer.err().filter(|error| error.is_refusal()) {
            context.events.warning(Subject::pool(&metadata), "FailedAnnotate", error.to_string());
        }
    }
    stream::iter(claims).for_each_concurrent(CALLS_AT_ONCE, |due| apply(context, due)).await;
    busy
}

/// Only to the version that it was decided for.
async fn apply(context: &Context, (name, version, write): (Name, Option<String>, Write)) {
    let Some(claim) = context.claim(&name).filter(|now| now.object.metadata.resource_version == version) else {
        return;
    };
    let result = match write {
        Write::Hash(patch) => context.patch_claim(&claim, patch).await,
        Write::Status(status) => context.update_claim(&claim, |old| *old = *status).await,
    };
    log_failure(&claim, "update a nodeclaim", result);
}
