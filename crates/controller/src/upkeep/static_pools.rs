//! Keeps each static pool at its number of replicas.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use itertools::Itertools;
use tonnage_model::{
    Demand, Name, NodeRules, Plan, Pool, Requirement, Resources, Selector, Shape, Snapshot, Toleration, Weighted, keys,
};
use tonnage_state::{ClaimRecord, Host, Obstacle};

use super::log_failure;
use crate::events::Subject;
use crate::provision::{self, Purchase};
use crate::state::State;
use crate::{Context, lifecycle, pools};

/// A mistyped number of replicas is then still a trickle.
const MOST_AT_ONCE: usize = 100;
/// Between two purchases for one pool, so that launches which fail at once are not repeated in a tight loop.
const PAUSE: Duration = Duration::from_secs(5);

fn claims_of<'s>(state: &'s State, pool: &'s Name) -> impl Iterator<Item = &'s ClaimRecord> {
    state.inventory.claims().values().filter(move |claim| claim.pool() == Some(pool))
}

/// How many more claims `limits.nodes` allows. Here it counts those that are leaving too.
pub fn spare_places(state: &State, pool: &Pool) -> usize {
    let limit = pool.limits.stated(keys::NODES).map_or(usize::MAX, |limit| limit.max(0) as usize);
    limit.saturating_sub(claims_of(state, &pool.name).count())
}

/// A plan with the pool's cheapest node for a pod of this shape, or the reason why there is none.
fn one_node(context: &Context, state: &mut State, pool: &Pool, mut shape: Shape) -> Result<Plan, String> {
    shape.node_rules.tolerations.push(Toleration::default());
    // Reservations are counted from the nodes.
    let nodes = state.inventory.hosts().iter().map(|host| state.inventory.planned_node(host)).collect_vec();
    let snapshot = Snapshot {
        demands: vec![Demand { workload: "a node".into(), shape: Arc::new(shape), count: 1 }],
        closed: (0..nodes.len()).collect(),
        nodes,
        pools: vec![Pool { limits: Resources::default(), ..pool.clone() }],
        daemons: state.inventory.daemons().to_vec(),
        policy: context.settings.policy,
        ..Snapshot::default()
    };
    let mut plan = tonnage_solver::solve_checked(&snapshot).map_err(|fault| fault.message)?;
    plan.placements.clear();
    plan.unplaced.pop().map_or(Ok(plan), |left| Err(left.reason))
}

fn smallest() -> Shape {
    let mut shape = Shape::default();
    shape.requests.add(keys::PODS, 1);
    shape
}

/// One node in place of this one: in its zone and large enough for its pods, as far as the pool allows.
pub fn replacement(context: &Context, state: &mut State, pool: &Pool, claim: &ClaimRecord) -> Result<Plan, String> {
    let zone = Selector(vec![Requirement::equals(keys::ZONE, claim.labels.text(keys::ZONE))]);
    let node_rules = NodeRules { preferred: vec![Weighted { weight: 1, term: zone }], ..NodeRules::default() };
    let (bare, mut requests) = (Shape { node_rules, ..smallest() }, smallest().requests);
    let pods = state.inventory.nodes_of(claim).flat_map(|node| state.inventory.pods_on(&node.name));
    pods.filter(|(_, pod)| pod.comes_back()).for_each(|(_, pod)| requests.add_all(&pod.shape().requests, 1));
    one_node(context, state, pool, Shape { requests, ..bare.clone() }).or_else(|_| one_node(context, state, pool, bare))
}

/// Lower goes first: unlaunched, then starting, then empty, then the least disruptive, and `do-not-disrupt` last.
fn rank(state: &State, claim: &ClaimRecord) -> impl Ord + use<> {
    let (inventory, host) = (&state.inventory, Host::Claim(claim.name.clone()));
    let pods =
        inventory.nodes_of(claim).flat_map(|node| inventory.pods_on(&node.name)).filter(|(_, pod)| pod.comes_back());
    let cost: f64 = pods.map(|(_, pod)| 1.0 + pod.cost()).sum();
    let obstacle = inventory.obstacle(&host, false);
    let is_protected = matches!(obstacle, Some(Obstacle::Protected(_)));
    let is_current = !claim.has_reached("Drifted");
    (
        claim.provider_id().is_some(),
        inventory.nodes_of(claim).any(|node| inventory.has_do_not_disrupt(node)),
        is_protected,
        obstacle.is_some(),
        (cost * 1e3) as u64,
        inventory.is_initialized(&host),
        is_current,
    )
}

pub async fn resize(context: &Arc<Context>) {
    let mut surplus = Vec::new();
    {
        let state = &mut *context.state.lock();
        let usable = pools::usable(context, state, true);
        for (object, pool) in usable.objects.iter().zip(&usable.pools) {
            let wanted = object.spec.replicas.unwrap_or(0).max(0) as usize;
            let staying =
                claims_of(state, &pool.name).filter(|claim| !claim.is_deleting() && !claim.is_chosen).collect_vec();
            let missing = wanted.saturating_sub(staying.len()).min(spare_places(state, pool)).min(MOST_AT_ONCE);
            if pool.limits.stated(keys::NODES).is_some_and(|limit| limit < wanted as i64) {
                let message = "spec.limits.nodes is below spec.replicas, so the pool stays smaller".into();
                context.events.warning(Subject::pool(&object.metadata), "NodeLimitReached", message);
            }
            // While a node is being replaced, its replacement would be the first to go.
            if !claims_of(state, &pool.name).any(|claim| claim.is_chosen && !claim.is_deleting()) {
                let own = staying.iter().filter(|claim| lifecycle::is_ours(context, state, claim));
                let first = own.sorted_by_cached_key(|claim| rank(state, claim));
                surplus.extend(first.take(staying.len().saturating_sub(wanted)).map(|claim| (*claim).clone()));
            }
            if missing == 0 || state.moves.last_purchase.get(&pool.name).is_some_and(|last| last.elapsed() < PAUSE) {
                continue;
            }
            state.moves.last_purchase.insert(pool.name.clone(), Instant::now());
            let mut plan = match one_node(context, state, pool, smallest()) {
                Ok(plan) => plan,
                Err(reason) => {
                    context.events.warning(Subject::pool(&object.metadata), "NoCompatibleInstanceTypes", reason);
                    continue;
                }
            };
            // Only the solver counts reservations, so those are taken one at a time.
            let is_reserved =
                plan.new_nodes.iter().any(|new| new.launch.capacity_type == tonnage_model::CapacityType::Reserved);
            plan.new_nodes =
                plan.new_nodes.iter().cycle().take(if is_reserved { 1 } else { missing }).cloned().collect();
            let (pools, objects) = (std::slice::from_ref(pool), std::slice::from_ref(object));
            let purchase = Purchase { plan: &plan, demands: &[], pools, objects, annotations: Vec::new() };
            for claim in provision::reserve(context, state, purchase).into_iter().flatten() {
                context.tasks.spawn(provision::create(context.clone(), claim, "provisioned".into()));
            }
        }
    }
    join_all(surplus.iter().map(|claim| scale_down(context, claim))).await;
}

async fn scale_down(context: &Context, claim: &ClaimRecord) {
    let result = context.delete_claim(claim).await;
    let logged =
        result.inspect(|()| tracing::info!(nodeclaim = %claim.name, "deleted a surplus nodeclaim of a static pool"));
    log_failure(claim, "delete a nodeclaim", logged);
}
