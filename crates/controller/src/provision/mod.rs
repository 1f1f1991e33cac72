//! The provisioning loop: batch, snapshot, solve, check, create claims.

mod batch;
mod claim;
pub mod intent;
mod purchase;
mod report;
mod room;

use std::sync::Arc;
use std::time::Instant;

pub use batch::Batch;
pub use intent::{planned_count, planned_pods};
use itertools::Itertools;
use kube::ResourceExt;
pub use purchase::{Purchase, create, reserve};
pub use report::Reporter;
pub use room::{Reservation, Room, create_all, market, plan, unreserve};
use tonnage_api::crd::{NodeClaim, NodePool};
use tonnage_api::marks;
use tonnage_model::{Plan, Target};
use tonnage_state::{ClusterState, Host, Key, Pending, View, market_of};

use crate::buffers::Progress;
use crate::events::Subject;
use crate::state::State;
use crate::{Context, groups, lifecycle, pools};

pub fn pending(context: &Context) -> Pending {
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
        let _turn = context.planning.lock().await;
        match context.has_groups() {
            true => groups::scale_up(&context, &mut reporter).await,
            false => provision(&context, &mut reporter).await,
        }
        let progress = &mut context.state.lock().buffers;
        if *progress == Progress::Planning {
            *progress = Progress::Seated;
        }
    }
}

async fn provision(context: &Arc<Context>, reporter: &mut Reporter) {
    let started = Instant::now();
    let (view, objects, skipped) = {
        let state = &mut *context.state.lock();
        lifecycle::discount_foreign_claims(context, state);
        let pools::Usable { objects, pools, skipped } = pools::for_growth(context, state);
        if state.buffers == Progress::Sized {
            state.buffers = Progress::Planning;
        }
        (Arc::new(state.inventory.view(pending(context), pools, context.settings.policy)), objects, skipped)
    };
    reporter.found(context, &view, &objects, &skipped);
    if view.snapshot.demands.is_empty() {
        return context.metrics.planned(&view, &Plan::default(), None);
    }

    let Some(plan) = solve(view.clone()).await else { return };
    context.metrics.planned(&view, &plan, Some(started.elapsed()));
    reporter.planned(&view, &plan, started.elapsed());
    for claim in book(context, &mut context.state.lock(), &view, &plan, &objects, &market_of(&view.snapshot)) {
        context.tasks.spawn(create(context.clone(), claim, "provisioned".into()));
    }
}

pub async fn solve(view: Arc<View>) -> Option<Plan> {
    let solved = tokio::task::spawn_blocking(move || tonnage_solver::solve_checked(&view.snapshot)).await;
    let checked =
        solved.inspect_err(|error| tracing::error!(%error, "the solver failed, so nothing is launched")).ok()?;
    checked
        .inspect_err(|fault| tracing::error!(fault = fault.message, "a plan failed its check, so nothing is launched"))
        .ok()
}

/// Reserves the plan's claims and nominates its pods. Returns the claims, which are yet to be created.
pub fn book(
    context: &Context,
    state: &mut State,
    view: &View,
    plan: &Plan,
    objects: &[NodePool],
    market: &str,
) -> Vec<NodeClaim> {
    let annotations = vec![(marks::COHORT, format!("{market}-{:x}", fastrand::u32(..)))];
    let (demands, pools) = (&view.snapshot.demands, &view.snapshot.pools);
    let claims = reserve(context, state, Purchase { plan, demands, pools, objects, annotations });
    nominate(context, state, view, plan, &claims);
    context.wake_placement.notify_one();
    claims.into_iter().flatten().collect()
}

fn nominate(context: &Context, state: &mut State, view: &View, plan: &Plan, claims: &[Option<NodeClaim>]) {
    let mut pods = view.pods.iter().map(|pods| pods.iter()).collect_vec();
    for placement in &plan.placements {
        let host = match placement.target {
            Target::Existing(index) => Some(view.hosts[index].clone()),
            Target::New(index) => claims[index].as_ref().map(|claim| Host::Claim(claim.name_any().into())),
        };
        if let Some(host) = &host {
            state.inventory.keep_room(&view.snapshot.demands[placement.demand].workload, host, placement.count);
        }
        for key in pods[placement.demand].by_ref().take(placement.count as usize) {
            let Some((host, pod)) = host.as_ref().zip(state.inventory.pod(key)) else { continue };
            if pod.node.is_none() {
                announce(context, &state.inventory, key, host);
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

pub fn announce(context: &Context, inventory: &ClusterState, key: &Key, host: &Host) {
    let ((claim, node), Some(pod)) = (inventory.parts_of(host), inventory.pod(key)) else { return };
    if context.has_groups() {
        return claim.into_iter().for_each(|claim| groups::triggered(context, inventory, key, claim));
    }
    let places = [claim.map(|c| format!("nodeclaim/{}", c.name)), node.map(|n| format!("node/{}", n.name))];
    let message = format!("Pod should schedule on: {}", places.into_iter().flatten().join(", "));
    context.events.normal(Subject::pod(key, &pod.uid), "Nominated", message);
}
