//! The provisioning loop: batch, snapshot, solve, check, create claims.

mod batch;
mod claim;
mod intent;
mod report;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use batch::Batch;
use itertools::Itertools;
use kube::ResourceExt;
use kube::api::PostParams;
use report::Reporter;
use tonnage_api::crd::{NodeClaim, NodePool};
use tonnage_api::{Host, Key, Pending, Stored, View, marks};
use tonnage_model::{Name, Plan, Target, keys};

use crate::events::Subject;
use crate::state::State;
use crate::{Context, lifecycle, pools};

const CREATE_ATTEMPTS: u32 = 3;
const TYPES_IN_LOG: usize = 5;

fn pending(context: &Context) -> Pending {
    Pending::Unschedulable { with_resource_claims: context.settings.plans_resource_claims }
}

/// Carries on with the plans that an earlier process made.
pub fn resume(context: &Context) {
    let inventory = &mut context.state.lock().inventory;
    let view = inventory.view(pending(context), Vec::new(), context.settings.policy);
    intent::restore(inventory, &view);
}

pub async fn run(context: Arc<Context>) -> String {
    let mut reporter = Reporter::default();
    context.batch.trigger();
    loop {
        context.batch.closed(context.settings.batch_idle, context.settings.batch_max).await;
        provision(&context, &mut reporter).await;
    }
}

async fn provision(context: &Arc<Context>, reporter: &mut Reporter) {
    let started = Instant::now();
    let (view, objects, skipped) = {
        let state = &mut *context.state.lock();
        lifecycle::discount_foreign_claims(context, state);
        let (usable, skipped): (Vec<_>, Vec<_>) =
            pools::candidates(context, state).into_iter().partition_map(|(object, pool)| match pool {
                Ok(pool) => itertools::Either::Left((object, pool)),
                Err(cause) => itertools::Either::Right((object.name_any(), cause)),
            });
        let (objects, pools): (Vec<_>, Vec<_>) = usable.into_iter().unzip();
        (Arc::new(state.inventory.view(pending(context), pools, context.settings.policy)), objects, skipped)
    };
    reporter.found(context, &view, &objects, &skipped);
    if view.snapshot.demands.is_empty() {
        return context.metrics.planned(&view, &Plan::default(), None);
    }

    let question = view.clone();
    let plan = match tokio::task::spawn_blocking(move || tonnage_solver::solve_checked(&question.snapshot)).await {
        Ok(Ok(plan)) => plan,
        Ok(Err(fault)) => {
            return tracing::error!(fault = fault.message, "a plan failed its check, so nothing is launched");
        }
        Err(error) => return tracing::error!(%error, "the solver failed, so nothing is launched"),
    };
    context.metrics.planned(&view, &plan, Some(started.elapsed()));
    reporter.planned(&view, &plan, started.elapsed());

    let state = &mut *context.state.lock();
    let claims = reserve(context, state, &view, &plan, &objects);
    nominate(context, state, &view, &plan, &claims);
    for claim in claims.into_iter().flatten() {
        tokio::spawn(create(context.clone(), claim));
    }
    context.wake_placement.notify_one();
}

/// Puts each claim into the state before it is created, so that no later plan buys its pods a second node.
fn reserve(
    context: &Context,
    state: &mut State,
    view: &View,
    plan: &Plan,
    objects: &[NodePool],
) -> Vec<Option<NodeClaim>> {
    let mut usage = state.inventory.usage();
    let claims = plan.new_nodes.iter().zip(intent::of_plan(view, plan)).map(|(node, intent)| {
        let (object, pool) = (&objects[node.pool], &view.snapshot.pools[node.pool]);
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
        used.add_all(&kind.capacity, 1);
        used.add(keys::NODES, 1);
        let is_free =
            |name: &Name| !state.inventory.claims().contains_key(name) && !state.inventory.nodes().contains_key(name);
        let name = std::iter::repeat_with(|| claim::random_name(&pool.name)).find(is_free)?;
        let mut claim = claim::for_node(&name, object, pool, node, context.provider.name());
        claim.annotations_mut().insert(marks::PLANNED_PODS.into(), intent);
        claim.store(&mut state.inventory).ok().map(|()| claim)
    });
    claims.collect()
}

fn nominate(context: &Context, state: &mut State, view: &View, plan: &Plan, claims: &[Option<NodeClaim>]) {
    let mut pods = view.pods.iter().map(|pods| pods.iter()).collect_vec();
    for placement in &plan.placements {
        let host = match placement.target {
            Target::Existing(index) => Some(view.hosts[index].clone()),
            Target::New(index) => claims[index].as_ref().map(|claim| Host::Claim(claim.name_any().into())),
        };
        for key in pods[placement.demand].by_ref().take(placement.count as usize) {
            let Some((host, pod)) = host.as_ref().zip(state.inventory.pod(key)) else { continue };
            if pod.node.is_none() {
                let (claim, node) = state.inventory.parts_of(host);
                let places = [claim.map(|c| format!("nodeclaim/{}", c.name)), node.map(|n| format!("node/{}", n.name))];
                let message = format!("Pod should schedule on: {}", places.into_iter().flatten().join(", "));
                context.events.normal(Subject::pod(key, &pod.uid), "Nominated", message);
                state.decided.entry(key.clone()).or_insert_with(|| {
                    context.metrics.pod_decided(pod);
                    Instant::now()
                });
            }
            state.inventory.nominate(key, host);
            state.left_to_scheduler.remove(host);
        }
    }
    for unplaced in &plan.unplaced {
        for key in pods[unplaced.demand].by_ref().take(unplaced.count as usize) {
            report::failed_scheduling(context, state, key, &unplaced.reason);
        }
    }
}

async fn create(context: Arc<Context>, claim: NodeClaim) {
    let (api, name) = (context.cluster.all::<NodeClaim>(), Name::from(claim.name_any()));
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
            context.metrics.claims_created.with_label_values(&["provisioned", pool, relaxed]).inc();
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
