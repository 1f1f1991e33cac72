//! One decision on which groups to grow for the pending pods.

use std::sync::Arc;
use std::time::Instant;

use itertools::Itertools;
use kube::ResourceExt;
use tonnage_model::{Plan, Snapshot};
use tonnage_state::View;

use super::offer::{Supply, supply};
use super::rules::Expander;
use super::{balance, claims, expanders, report, spanning};
use crate::Context;
use crate::provision::{self, Reporter};
use crate::state::State;

pub async fn scale_up(context: &Arc<Context>, reporter: &mut Reporter) {
    if decide(context, reporter, false).await {
        decide(context, reporter, true).await;
    }
}

/// Applies the expanders. Returns each group's target size.
async fn rank(context: &Context, snapshot: &mut Snapshot, is_priced: bool) -> Vec<u32> {
    let rules = &context.settings.groups;
    let priorities = match rules.expander.contains(&Expander::Priority) {
        true => expanders::priorities(context, &snapshot.pools).await,
        false => expanders::Priorities::new(),
    };
    let accounts = &context.state.lock().groups.accounts;
    let is_all_or_nothing = |id: &_| accounts.get(id).is_some_and(|own| own.group.overrides.is_all_or_nothing);
    expanders::apply(snapshot, &rules.expander, &priorities, is_priced, is_all_or_nothing);
    snapshot.pools.iter().map(|pool| accounts.get(&pool.name).map_or(0, |own| own.target())).collect()
}

/// A plan that counts on no zone of a group that spans several.
pub async fn plan(context: &Context, mut view: View, is_priced: bool) -> Option<(Arc<View>, Plan)> {
    let sizes = rank(context, &mut view.snapshot, is_priced).await;
    let view = Arc::new(view);
    let mut plan = provision::solve(view.clone()).await?;
    if context.settings.groups.balance_similar_node_groups {
        balance::balance(&view.snapshot, &mut plan, sizes, &context.settings.groups);
    }
    Some((view, plan))
}

/// For a plan that is not booked: takes out the unplaced pods that any zone of a group suits, and plans those.
pub async fn plan_across_zones(context: &Context, view: &View, plan: &mut Plan) -> Option<(Arc<View>, Plan)> {
    let spans = {
        let State { groups, inventory, .. } = &*context.state.lock();
        spanning::spans(&view.snapshot.pools, groups, inventory)
    };
    let mut snapshot = view.snapshot.clone();
    snapshot.demands.iter_mut().for_each(|demand| demand.count = 0);
    let is_indifferent = |demand: usize| spanning::is_indifferent(&view.snapshot.demands[demand].shape, &spans);
    for left in plan.unplaced.extract_if(.., |left| is_indifferent(left.demand)) {
        snapshot.demands[left.demand].count += left.count;
    }
    (snapshot.pools, snapshot.closed) = (spanning::pools(spans), (0..snapshot.nodes.len()).collect());
    let view = Arc::new(View { snapshot, ..View::default() });
    Some((view.clone(), provision::solve(view).await?))
}

/// Returns whether some pods are left for a plan across zones.
async fn decide(context: &Arc<Context>, reporter: &mut Reporter, is_across_zones: bool) -> bool {
    let (started, rules) = (Instant::now(), &context.settings.groups);
    let (mut view, is_priced, market) = {
        let state = &mut *context.state.lock();
        if state.groups.scanned.is_none() {
            return false;
        }
        if state.buffers == crate::buffers::Progress::Sized {
            state.buffers = crate::buffers::Progress::Planning;
        }
        crate::lifecycle::discount_foreign_claims(context, state);
        let Supply { pools, quotas, is_priced } = supply(context, state);
        let mut view = state.inventory.view(provision::pending(context), pools, context.settings.policy);
        view.snapshot.quotas = quotas;
        let market = tonnage_state::market_of(&view.snapshot);
        (view, is_priced, market)
    };
    if !reporter.found_pods(context, &view) {
        context.metrics.planned(&view, &Plan::default(), None);
        return false;
    }
    let sizes = rank(context, &mut view.snapshot, is_priced).await;
    let spans = {
        let State { groups, inventory, .. } = &*context.state.lock();
        spanning::spans(&view.snapshot.pools, groups, inventory)
    };
    let is_indifferent =
        view.snapshot.demands.iter().map(|demand| spanning::is_indifferent(&demand.shape, &spans)).collect_vec();
    if is_across_zones {
        view.snapshot.pools = spanning::pools(spans);
        view.snapshot
            .demands
            .iter_mut()
            .zip(&is_indifferent)
            .filter(|(_, is)| !**is)
            .for_each(|(demand, _)| demand.count = 0);
    }
    let view = Arc::new(view);
    let Some(mut plan) = provision::solve(view.clone()).await else { return false };
    if rules.balance_similar_node_groups && !is_across_zones {
        balance::balance(&view.snapshot, &mut plan, sizes, rules);
    }
    let has_more = !is_across_zones && plan.unplaced.extract_if(.., |left| is_indifferent[left.demand]).count() > 0;
    context.metrics.planned(&view, &plan, Some(started.elapsed()));
    context.metrics.groups.durations.with_label_values(&["scaleUp"]).observe(started.elapsed().as_secs_f64());

    let state = &mut *context.state.lock();
    explain(context, state, &view, &mut plan);
    reporter.unplaced(&view, &plan);
    for claim in provision::book(context, state, &view, &plan, &[], &market) {
        claims::order(context, state, &claim.name_any());
    }
    has_more
}

/// Logs the plan, and names each bound that it has run into.
fn explain(context: &Context, state: &State, view: &View, plan: &mut Plan) {
    let Snapshot { pools, quotas, demands, .. } = &view.snapshot;
    if !plan.new_nodes.is_empty() {
        let by_group = plan.new_nodes.iter().counts_by(|node| &pools[node.pool].name);
        let price =
            by_group.iter().map(|(id, count)| Some(state.inventory.group_prices.get(*id)?.dollars() * *count as f64));
        tracing::info!(
            groups = by_group.iter().sorted().map(|(id, count)| format!("{id}+{count}")).join(" "),
            pods = plan.placements.iter().map(|placement| placement.count).sum::<u32>(),
            price_per_hour = price.sum::<Option<f64>>().filter(|_| state.groups.is_priced),
            "planned new nodes"
        );
    }
    for quota in quotas.iter().filter(|_| !plan.new_nodes.is_empty() || !plan.unplaced.is_empty()) {
        let left =
            plan.new_nodes.iter().fold(quota.left, |left, node| left.saturating_sub(quota.charge(&pools[node.pool])));
        let is_shut = |pool: &tonnage_model::Pool| {
            quota.charge(pool) > left.max(0) && demands.iter().any(|own| expanders::accepts(pool, &own.shape))
        };
        if let Some(reason) = quota.event.filter(|_| pools.iter().any(is_shut)) {
            context.events.warning(report::status_map(context), reason, quota.reason.clone());
            context.metrics.groups.skipped.with_label_values(&["up", reason]).inc();
        }
    }
    if pools.is_empty() {
        let cause = state.groups.fault.as_deref().unwrap_or("none was found that has a template or a node");
        plan.unplaced.iter_mut().for_each(|left| left.reason = format!("No node group can grow: {cause}."));
    }
}
