//! Keeps the hashes of pools and claims current, and the conditions that say whether a claim may be disrupted.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use rustc_hash::FxHashSet;
use serde_json::{Value, json};
use tonnage_api::crd::NodeClaimStatus;
use tonnage_api::{marks, objects};
use tonnage_model::{Name, Resources};
use tonnage_state::convert::HASH_VERSION;
use tonnage_state::{ClaimRecord, NodeRecord, convert};

use crate::api::{Kind, Request, Verb};
use crate::conditions::{DRIFTED, INITIALIZED, LAUNCHED};
use crate::context::Context;
use crate::context::schedule::Next;
use crate::drift::{ValidPool, ValidPools, is_for_supplier_to_judge};
use crate::events::Subject;
use crate::state::State;
use crate::writes::claim;
use crate::writes::write::{Write, Writes};
use crate::{ownership, time};

/// How far `lastPodEventTime` may lag.
const EVENT_GRAIN: Duration = Duration::from_secs(10);
const CONSISTENT: &str = "ConsistentStateFound";
const CALLS_AT_ONCE: usize = 16;
/// A patch takes some KiB, so those of a large cluster are made a part at a time.
const WRITES_IN_A_PART: usize = 200;

enum Written {
    Claim(Name),
    Pool(Subject),
}

pub struct ClaimConditions {
    writes: Writes<Written>,
    /// The claim at which the next part of this pass starts.
    resume_at: Option<Name>,
}

impl Default for ClaimConditions {
    fn default() -> Self {
        Self { writes: Writes::limited(CALLS_AT_ONCE), resume_at: None }
    }
}

impl ClaimConditions {
    pub fn run(&mut self, context: &Context, state: &mut State) -> Next {
        if self.writes.is_idle() {
            self.begin(context, state);
        }
        let Some(errors) = self.writes.take_errors(context, state) else { return Next::Reply };
        for (written, error) in errors.into_iter().filter(|(_, error)| !error.is_outdated()) {
            match written {
                Written::Claim(claim) => tracing::warn!(nodeclaim = %claim, %error, "cannot update a nodeclaim"),
                Written::Pool(pool) if error.is_refusal() => context.warning(pool, "FailedAnnotate", error.to_string()),
                Written::Pool(pool) => tracing::warn!(nodepool = %pool.key, %error, "cannot annotate a NodePool"),
            }
        }
        if self.resume_at.is_some() { Next::NOW } else { context.poll_pods(&state.cluster) }
    }

    fn begin(&mut self, context: &Context, state: &mut State) {
        let valid = ValidPools::new(context, state);
        if context.settings.drifts_for_daemons {
            state.crowded_out = valid.crowded_out(state);
        }
        // A pool keeps the other program's hash for as long as any claim must be compared with it.
        let is_foreign = |version: Option<&str>| version.is_some_and(|version| version != HASH_VERSION);
        let claims = state.cluster.claims().values();
        let claims =
            claims.filter(|claim| !claim.is_deleting() && is_foreign(claim.annotation(marks::POOL_HASH_VERSION)));
        let compared: FxHashSet<_> = claims.filter_map(ClaimRecord::pool).collect();
        for (name, ValidPool { hash, .. }) in valid.0.iter().filter(|(name, _)| !compared.contains(name)) {
            let pool = &state.cluster.pools()[name];
            let stated =
                [marks::POOL_HASH, marks::POOL_HASH_VERSION].map(|key| objects::annotation(&pool.metadata, key));
            let has_claims = context.suppliers.of_class(&pool.spec.template.spec.node_class_ref).is_some();
            if has_claims
                && (state.may_adopt || !is_foreign(stated[1]))
                && stated != [Some(hash.as_str()), Some(HASH_VERSION)]
            {
                let mut patch = hash_patch(hash);
                patch["metadata"]["resourceVersion"] = json!(pool.metadata.resource_version);
                let write = Write::new(Request::named(Kind::NodePool, name, Verb::Patch(patch)));
                self.writes.add(context, Written::Pool(Subject::pool(&pool.metadata)), write);
            }
        }
        let (first, mut count) = (self.resume_at.take().unwrap_or_default(), 0);
        let claims = ownership::live_claims(context, state).skip_while(|claim| claim.name < first);
        for claim in claims.filter(|claim| claim.has_reached(LAUNCHED)) {
            if count == WRITES_IN_A_PART {
                self.resume_at = Some(claim.name.clone());
                break;
            }
            let write = match valid.of(claim).and_then(|pool| new_hash(context, state, claim, &pool.hash)) {
                Some(hash) => Some(claim::patch(claim, hash_patch(hash))),
                None => status(context, state, &valid, claim)
                    .and_then(|status| claim::replace_status(context, claim, status)),
            };
            count += usize::from(write.is_some());
            self.writes.add(context, Written::Claim(claim.name.clone()), write);
        }
    }
}

fn hash_patch(hash: &str) -> Value {
    json!({"metadata": {"annotations": BTreeMap::from(convert::hash_annotations(hash.into()))}})
}

/// A claim with another program's hash gets the pool's, unless that program's own hashes show it to have drifted.
fn new_hash<'a>(context: &Context, state: &State, claim: &'a ClaimRecord, of_pool: &'a str) -> Option<&'a str> {
    let version = claim.annotation(marks::POOL_HASH_VERSION);
    if version == Some(HASH_VERSION) {
        return None;
    }
    let pool = &state.cluster.pools().get(claim.pool()?)?.metadata;
    let was_behind = version == objects::annotation(pool, marks::POOL_HASH_VERSION)
        && claim.annotation(marks::POOL_HASH) != objects::annotation(pool, marks::POOL_HASH);
    let drifted =
        claim.conditions().and_then(|conditions| conditions.get(DRIFTED)).filter(|found| found.status == "True");
    // The other reasons that we know are judged afresh.
    let has_drifted =
        drifted.is_some_and(|found| found.reason != "RequirementsDrifted") && !is_for_supplier_to_judge(context, claim);
    Some(claim.annotation(marks::POOL_HASH).filter(|_| was_behind || has_drifted).unwrap_or(of_pool))
}

fn shortfall(claim: &ClaimRecord, node: &NodeRecord) -> Option<String> {
    let asked = &claim.object.spec.resources.as_ref()?.requests;
    let is_short = |name: &str, expected: i64| {
        asked.contains_key(name) && (node.capacity.get(name) as f64) < 0.9 * expected as f64
    };
    let (name, expected) = claim.capacity.iter().find(|(name, expected)| is_short(name, *expected))?;
    let [found, expected] = [node.capacity.get(name), expected].map(|amount| Resources::describe(name, amount));
    Some(format!("the node has {found}, where {expected} was expected"))
}

/// `None` if it is as it should be.
fn status(context: &Context, state: &State, valid: &ValidPools, claim: &ClaimRecord) -> Option<NodeClaimStatus> {
    let (old, now) = (claim.object.status.as_ref()?, context.now);
    let (mut conditions, mut last_pod_event) = (old.conditions.clone(), None);
    match valid.drift(context, state, claim) {
        Some((reason, message)) => conditions.set(DRIFTED, Some(true), reason, &message, now),
        None if is_for_supplier_to_judge(context, claim) && state.verdict(context, claim).is_none() => {}
        None => conditions.remove(DRIFTED),
    }
    if let Some(node) = state.cluster.nodes_of(claim).next().filter(|_| claim.has_reached(INITIALIZED)) {
        let after = valid.of(claim).and_then(|pool| pool.disruption.consolidate_after);
        if after.is_some_and(|after| {
            after.is_zero() || time::add(state.cluster.quiet_since(Some(claim), node), after) <= now
        }) {
            conditions.set_true("Consolidatable", now);
        } else {
            conditions.remove("Consolidatable");
        }
        let stored: Option<Timestamp> = old.last_pod_event_time.as_ref().and_then(|time| time.parse().ok());
        let is_news = |event: &Timestamp| stored.is_none_or(|stored| time::since(stored, *event) > EVENT_GRAIN);
        last_pod_event = state.cluster.last_pod_event(Some(claim), node).filter(is_news);
        match shortfall(claim, node) {
            Some(message) if conditions.holds(CONSISTENT) != Some(false) => {
                conditions.set(CONSISTENT, Some(false), "ConsistencyCheckFailed", &message, now);
                context.warning(Subject::claim(claim), "FailedConsistencyCheck", message);
            }
            Some(_) => {}
            None => conditions.set_true(CONSISTENT, now),
        }
    }
    for condition in &mut conditions.0 {
        condition.observed_generation = claim.object.metadata.generation;
    }
    if conditions == old.conditions && last_pod_event.is_none() {
        return None;
    }
    let last_pod_event_time =
        last_pod_event.map(|event| event.strftime("%FT%TZ").to_string()).or(old.last_pod_event_time.clone());
    Some(NodeClaimStatus { conditions, last_pod_event_time, ..old.clone() })
}
