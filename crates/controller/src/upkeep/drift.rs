//! Whether a claim is still what its pool would launch.

use std::collections::BTreeMap;
use std::time::Duration;

use tonnage_api::marks;
use tonnage_model::{Daemon, Name, Node, Pool, Resources, Shape, keys};
use tonnage_state::convert::{Disruption, HASH_VERSION};
use tonnage_state::{ClaimRecord, Host};

use crate::state::State;
use crate::{Context, pools};

/// A catalog that lacks a type for a moment must not replace the nodes that were just launched.
const TYPE_MAY_VANISH_AFTER: Duration = Duration::from_secs(3600);

pub struct Standard {
    pub hash: String,
    pub rules: Disruption,
    pool: Pool,
}

/// What each valid pool of ours asks of its claims. An invalid one asks nothing, so it drifts nothing.
pub struct Standards(pub BTreeMap<Name, Standard>);

impl Standards {
    pub fn new(context: &Context, state: &State) -> Self {
        let valid = pools::ours(context, state).filter_map(|(name, object)| {
            let pool = tonnage_state::convert::pool(object, state.inventory.catalog_of(name)).ok()?;
            let rules = tonnage_state::convert::disruption(object).ok()?;
            Some((name.clone(), Standard { hash: tonnage_state::convert::template_hash(object), rules, pool }))
        });
        Self(valid.collect())
    }

    pub fn of(&self, claim: &ClaimRecord) -> Option<&Standard> {
        self.0.get(claim.pool()?)
    }

    /// The reason and message of the claim's `Drifted` condition.
    pub fn drift(&self, state: &State, claim: &ClaimRecord) -> Option<(&'static str, String)> {
        let Standard { hash, pool, .. } = self.of(claim).filter(|_| claim.has_reached("Launched"))?;
        let is_comparable = claim.annotation(marks::POOL_HASH_VERSION) == Some(HASH_VERSION);
        if is_comparable && claim.annotation(marks::POOL_HASH).is_some_and(|own| own != hash) {
            return Some(("NodePoolDrifted", "the pool's template has changed".into()));
        }
        if let Some(rule) = pool.requirements.0.iter().find(|rule| !rule.allows(claim.labels.get(&rule.key))) {
            return Some(("RequirementsDrifted", format!("the pool now requires {rule}")));
        }
        // An adopted machine may come from a catalog that ours does not cover.
        let is_from_catalog =
            claim.annotation(marks::PLANNED).is_some() && claim.age(jiff::Timestamp::now()) > TYPE_MAY_VANISH_AFTER;
        if is_from_catalog && pool.catalog.offer_of(&claim.labels).is_none() {
            return Some((
                "InstanceTypeNotFound",
                format!("{} is no longer on sale", claim.labels.text(keys::INSTANCE_TYPE)),
            ));
        }
        let daemon = state.moves.crowded_out.get(&claim.name)?;
        Some(("DaemonSetDoesNotFit", format!("the node is too full for DaemonSet {daemon}")))
    }

    /// The claims whose node has no room for one of its daemons, where some machine of the pool would.
    pub fn crowded_out(&self, state: &mut State) -> BTreeMap<Name, Name> {
        let daemons = state.inventory.daemons().to_vec();
        // A departing node expects no daemon, and yet its move goes on for that reason.
        let mut found = state.moves.crowded_out.clone();
        found.retain(|claim, _| state.inventory.claims().get(claim).is_some_and(|claim| claim.is_chosen));
        for host in state.inventory.hosts().iter() {
            let Host::Claim(name) = host else { continue };
            if !state.inventory.is_initialized(host) || !state.inventory.awaits_daemons(host) {
                continue;
            }
            let node = state.inventory.actual_node(host);
            let is_short = |(name, _): (&Name, i64)| node.residents.requested().get(name) > node.allocatable.get(name);
            let own: Vec<_> = daemons.iter().filter(|daemon| daemon.runs_on(&node.labels, &node.taints)).collect();
            let mut needed = Resources::default();
            own.iter().for_each(|daemon| needed.add_all(&daemon.shape.requests, 1));
            let is_absent = |name: &Name| {
                !state
                    .inventory
                    .pods_on(&node.name)
                    .any(|(_, pod)| pod.workload().strip_prefix("DaemonSet/") == Some(name))
            };
            let Some(standard) = node.pool().and_then(|pool| self.0.get(pool)) else { continue };
            let pods = state.inventory.pods_on(&node.name).filter(|(_, pod)| !pod.is_fixture());
            let was_preempted =
                |daemon| pods.clone().any(|(_, pod)| preempts(pod.shape(), daemon, &standard.pool, &needed));
            let Some(missing) = own.iter().find(|Daemon { name, shape }| {
                shape.is_daemon && shape.requests.iter().any(is_short) && is_absent(name) && !was_preempted(shape)
            }) else {
                continue;
            };
            if could_hold(&standard.pool, &needed) {
                found.insert(name.clone(), missing.name.clone());
            }
        }
        found
    }
}

/// Whether the pod would push the daemon off a new node too, so that replacing its node gains nothing.
fn preempts(pod: &Shape, daemon: &Shape, pool: &Pool, all_daemons: &Resources) -> bool {
    let mut together = all_daemons.clone();
    together.add_all(&pod.requests, 1);
    pod.can_preempt(daemon.priority) && (daemon.priority < tonnage_solver::EXPENDABLE || !could_hold(pool, &together))
}

fn could_hold(pool: &Pool, requests: &Resources) -> bool {
    let rules = || pool.requirements.0.iter().filter(|rule| pool.catalog.sets(&rule.key));
    let roomy = pool
        .catalog
        .types
        .iter()
        .filter(|kind| Node { allocatable: kind.allocatable.clone(), ..Node::default() }.has_room_for(requests));
    let mut machines = roomy.flat_map(|kind| kind.offers.iter().map(|offer| kind.node_labels(offer)));
    machines.any(|labels| rules().all(|rule| rule.allows(labels.get(&rule.key))))
}
