//! What each pool asks of its claims, and whether a claim is still what its pool would launch.

use std::collections::BTreeMap;
use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;
use tonnage_api::marks;
use tonnage_model::{Daemon, InstanceType, Name, Pool, Resources, Shape, keys};
use tonnage_state::{ClaimRecord, Host, convert};

use crate::conditions::{DRIFTED, LAUNCHED};
use crate::context::Context;
use crate::ownership;
use crate::state::State;

/// A catalog that lacks a type for a moment must not replace the nodes that were just launched.
const TYPE_MAY_VANISH_AFTER: Duration = Duration::from_hours(1);

pub struct ValidPool {
    pub hash: String,
    pub disruption: tonnage_state::convert::Disruption,
    pool: Pool,
}

/// Our pools that are valid. An invalid one asks nothing, so it drifts nothing.
pub struct ValidPools(pub BTreeMap<Name, ValidPool>);

impl ValidPools {
    pub fn new(context: &Context, state: &State) -> Self {
        // The pool's status tells what is wrong with one that is left out.
        let valid = ownership::served_pools(context, state).filter_map(|(name, object)| {
            let pool = convert::pool(object, state.cluster.catalog_of(name)).ok()?;
            let disruption = convert::disruption(object).ok()?;
            Some((name.clone(), ValidPool { hash: convert::template_hash(object), disruption, pool }))
        });
        Self(valid.collect())
    }

    pub fn of(&self, claim: &ClaimRecord) -> Option<&ValidPool> {
        self.0.get(claim.pool()?)
    }

    /// The reason and message of the claim's `Drifted` condition.
    pub fn drift(&self, context: &Context, state: &State, claim: &ClaimRecord) -> Option<(&'static str, String)> {
        if claim.group().is_some() {
            let is_outdated = self.of(claim).is_some() && claim.has_reached(DRIFTED);
            return is_outdated.then(|| ("NodeGroupDrifted", "its group now makes machines differently".into()));
        }
        let ValidPool { hash, pool, .. } = self.of(claim).filter(|_| claim.has_reached(LAUNCHED))?;
        let is_comparable = claim.annotation(marks::POOL_HASH_VERSION) == Some(convert::HASH_VERSION);
        if is_comparable && claim.annotation(marks::POOL_HASH).is_some_and(|launched_with| launched_with != hash) {
            return Some(("NodePoolDrifted", "the pool's template has changed".into()));
        }
        if let Some(rule) = pool.requirements.0.iter().find(|rule| !rule.allows(claim.labels.get(&rule.key))) {
            return Some(("RequirementsDrifted", format!("the pool now requires {rule}")));
        }
        if let Some(drift) = state.verdict(context, claim).and_then(|verdict| verdict.drift.as_ref()) {
            return Some((drift.reason, drift.message.clone()));
        }
        let supplier = context.suppliers.of_class(&claim.object.spec.node_class_ref);
        // An adopted machine may come from a catalog that ours does not cover.
        let is_from_catalog = supplier.is_none_or(|(_, supplier)| supplier.has_fixed_catalog)
            && claim.annotation(marks::PLANNED).is_some()
            && claim.age(state.cluster.now()) > TYPE_MAY_VANISH_AFTER;
        if is_from_catalog && pool.catalog.offer_of(&claim.labels).is_none() {
            return Some((
                "InstanceTypeNotFound",
                format!("{} is no longer on sale", claim.labels.text(keys::INSTANCE_TYPE)),
            ));
        }
        let daemon = state.crowded_out.get(&claim.name)?;
        Some(("DaemonSetDoesNotFit", format!("the node is too full for DaemonSet {daemon}")))
    }

    /// The condition is written a moment after the cause, and may outlast it by a moment.
    pub fn drifted_since(&self, context: &Context, state: &State, claim: &ClaimRecord) -> Option<Timestamp> {
        claim.conditions()?.true_since(DRIFTED).filter(|_| self.drift(context, state, claim).is_some())
    }

    /// The claims whose node has no room for one of its daemons, where some machine of the pool would.
    pub fn crowded_out(&self, state: &mut State) -> BTreeMap<Name, Name> {
        let (cluster, mut found) = (&mut state.cluster, state.crowded_out.clone());
        let all_daemons = cluster.daemons().to_vec();
        // A departing node expects no daemon, and yet its command goes on for that reason.
        found.retain(|claim, _| cluster.claims().get(claim).is_some_and(|claim| claim.is_chosen));
        for host in cluster.hosts().iter() {
            let Host::Claim(name) = host else { continue };
            if !cluster.is_initialized(host) || !cluster.awaits_daemons(host) {
                continue;
            }
            let node = cluster.actual_node(host);
            let Some(ValidPool { pool, .. }) = node.pool().and_then(|pool| self.0.get(pool)) else { continue };
            let daemons = all_daemons.iter().filter(|daemon| daemon.runs_on(&node.labels, &node.taints)).collect_vec();
            let mut needed = Resources::default();
            for daemon in &daemons {
                needed.add_all(&daemon.shape.requests, 1);
            }
            let pods = || cluster.pods_on(&node.name).map(|(_, pod)| pod);
            let is_short = |(name, _): (&Name, i64)| node.residents.requested().get(name) > node.allocatable.get(name);
            let missing = daemons.iter().find(|Daemon { name, shape }| {
                shape.is_daemon
                    && shape.requests.iter().any(is_short)
                    && !pods().any(|pod| pod.workload().strip_prefix("DaemonSet/") == Some(name))
                    && !pods().any(|pod| !pod.is_fixture() && preempts(pod.shape(), shape, pool, &needed))
            });
            if let Some(missing) = missing.filter(|_| could_hold(pool, &needed)) {
                found.insert(name.clone(), missing.name.clone());
            }
        }
        found
    }
}

/// Whether the claim's `Drifted` condition has a reason that only its supplier can confirm or rule out.
pub fn is_for_supplier_to_judge(context: &Context, claim: &ClaimRecord) -> bool {
    let drifted = claim.conditions().and_then(|conditions| conditions.get(DRIFTED));
    let supplier = context.suppliers.of_class(&claim.object.spec.node_class_ref);
    drifted.zip(supplier).is_some_and(|(found, (_, supplier))| supplier.drift_reasons.contains(&found.reason.as_str()))
}

/// Whether the pod would push the daemon off a new node too, so that replacing its node gains nothing.
fn preempts(pod: &Shape, daemon: &Shape, pool: &Pool, all_daemons: &Resources) -> bool {
    let mut together = all_daemons.clone();
    together.add_all(&pod.requests, 1);
    pod.can_preempt(daemon.priority) && (daemon.priority < tonnage_solver::EXPENDABLE || !could_hold(pool, &together))
}

fn could_hold(pool: &Pool, requests: &Resources) -> bool {
    let rules = || pool.requirements.0.iter().filter(|rule| pool.catalog.sets(&rule.key));
    let has_room = |kind: &&InstanceType| {
        tonnage_model::Node { allocatable: kind.allocatable.clone(), ..Default::default() }.has_room_for(requests)
    };
    let roomy = pool.catalog.types.iter().filter(has_room);
    let mut machines = roomy.flat_map(|kind| kind.offers.iter().map(|offer| kind.node_labels(offer)));
    machines.any(|labels| rules().all(|rule| rule.allows(labels.get(&rule.key))))
}
