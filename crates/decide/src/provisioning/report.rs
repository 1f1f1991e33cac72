//! What provisioning tells people, without saying the same thing every ten seconds.

use std::collections::BTreeMap;
use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;
use rustc_hash::FxHashMap;
use tonnage_api::marks;
use tonnage_model::{Operator, Plan, Pool, PreferencePolicy, Shape, Snapshot, keys};
use tonnage_state::{ClusterState, Host, Key, View, WhyIgnored};

use crate::action::Action;
use crate::context::Context;
use crate::events::Subject;
use crate::metric;
use crate::state::State;
use crate::supply::group_offerings;
use crate::supply::market::{Market, Source};

const MINUTE: Duration = Duration::from_mins(1);
const HOUR: Duration = Duration::from_hours(1);
const PODS_IN_LOG: usize = 5;
const PROVISIONER: &[&str] = &["provisioner"];

pub fn unschedulable(context: &Context, cluster: &ClusterState, key: &Key, reason: &str) {
    let Some(pod) = cluster.pod(key) else { return };
    let subject = Subject::pod(key, &pod.uid);
    if context.suppliers.has_pools() {
        context.warning(subject, "FailedScheduling", reason);
    } else {
        context.normal(subject, "NotTriggerScaleUp", format!("pod didn't trigger scale-up: {reason}"));
    }
}

/// In the words of the peer that would have launched the machine.
pub fn nominated(context: &Context, cluster: &ClusterState, key: &Key, host: &Host) {
    let ((claim, node), Some(pod)) = (cluster.parts_of(host), cluster.pod(key)) else { return };
    let subject = Subject::pod(key, &pod.uid);
    match claim.and_then(|claim| Some((claim, claim.group()?))) {
        Some((claim, _)) if claim.provider_id().is_some() => {}
        Some((claim, group)) if claim.annotation(marks::PLANNED).is_some() => {
            context.normal(subject, "TriggeredScaleUp", format!("pod triggered scale-up: [{{{group}}}]"));
        }
        Some((_, group)) => {
            let message =
                format!("pod didn't trigger scale-up: it waits for a machine of {group} that has no Node yet");
            context.normal(subject, "NotTriggerScaleUp", message);
        }
        None if context.suppliers.has_pools() => {
            let claim = claim.map(|claim| format!("nodeclaim/{}", claim.name));
            let places = claim.into_iter().chain(node.map(|node| format!("node/{}", node.name))).join(", ");
            context.normal(subject, "Nominated", format!("Pod should schedule on: {places}"));
        }
        None => {}
    }
}

/// The one zone that a pod's own rules and volumes leave it, or `flexible`.
fn effective_zone(shape: &Shape) -> &str {
    let rules = &shape.node_rules;
    let lone_terms = rules.volume_terms.iter().chain([&rules.terms]).filter(|terms| terms.len() == 1).flatten();
    let mut on_zone =
        lone_terms.chain([&rules.selector]).flat_map(|term| &term.0).filter(|rule| rule.key == keys::ZONE);
    let pinned = on_zone.find_map(|rule| match &rule.operator {
        Operator::In(zones) if zones.len() == 1 => Some(zones[0].as_str()),
        _ => None,
    });
    pinned.unwrap_or("flexible")
}

#[derive(Default)]
pub struct PlanReporter {
    /// By topic.
    quiet_until: FxHashMap<String, Timestamp>,
    /// The count of ignored pods that the gauges show, while they show nothing to plan.
    idle_with: Option<usize>,
}

impl PlanReporter {
    fn is_due(&mut self, context: &Context, topic: String, quiet: Duration) -> bool {
        let until = self.quiet_until.entry(topic).or_insert(context.now);
        let is_due = *until <= context.now;
        if is_due {
            *until = context.after(quiet);
        }
        is_due
    }

    pub fn nothing_to_plan(&mut self, context: &Context, ignored: usize) {
        if self.idle_with.replace(ignored) != Some(ignored) {
            context.measure(&metric::IGNORED, &[], ignored as f64);
            context.measure(&metric::UNSCHEDULABLE, PROVISIONER, 0.0);
            context.act(Action::Reset(&metric::PENDING_BY_ZONE));
        }
    }

    /// Returns whether there are any pods to plan for.
    pub fn found(&mut self, context: &Context, state: &State, market: &Market) -> bool {
        let view = &market.view;
        self.quiet_until.retain(|_, until| *until > context.now);
        for ignored in view.ignored.iter().filter(|ignored| ignored.why == WhyIgnored::Unsupported) {
            if let Some(key) = &ignored.pod {
                unschedulable(context, &state.cluster, key, &ignored.reason);
            }
            if self.is_due(context, format!("ignored {}", ignored.workload), HOUR) {
                tracing::info!(workload = %ignored.workload, reason = ignored.reason, "ignoring pods");
            }
        }
        let count: usize = view.snapshot.demands.iter().map(|demand| demand.count as usize).sum();
        if count == 0 {
            return false;
        }
        let pods = view.pods.iter().flatten().take(PODS_IN_LOG).join(", ");
        if self.is_due(context, format!("found {count} {pods}"), MINUTE) {
            tracing::info!(count, pods, "found provisionable pods");
        }
        if market.source == Source::Pools {
            self.warn_of_pools(context, market);
            if view.snapshot.policy.preferences == PreferencePolicy::Respect {
                self.warn_of_soft_rules(context, view);
            }
        }
        true
    }

    fn warn_of_pools(&mut self, context: &Context, market: &Market) {
        for (name, cause) in &market.skipped {
            if self.is_due(context, format!("skipped {name} {cause}"), MINUTE) {
                tracing::warn!(nodepool = %name, %cause, "skipping nodepool");
            }
        }
        if market.objects.is_empty() && self.is_due(context, "no pools".into(), MINUTE) {
            let class = context.suppliers.machines.iter().map(|supplier| &supplier.class_kind.kind).join(", ");
            tracing::warn!(class, "no nodepools found that are ready");
        }
        for (object, pool) in market.objects.iter().zip(&market.view.snapshot.pools) {
            let Some(cause) = tonnage_solver::why_empty(pool) else { continue };
            if self.is_due(context, format!("empty {} {cause}", pool.name), MINUTE) {
                tracing::warn!(nodepool = %pool.name, cause, "skipping nodepool");
            }
            context.warning(Subject::pool(&object.metadata), "NoCompatibleInstanceTypes", cause);
        }
    }

    fn warn_of_soft_rules(&mut self, context: &Context, view: &View) {
        for demand in &view.snapshot.demands {
            for (applies, rule) in [
                (!demand.shape.preferred_anti_affinity.is_empty(), "preferred anti-affinity"),
                (demand.shape.spreads.iter().any(|spread| !spread.required), "ScheduleAnyway spread"),
            ] {
                if applies && self.is_due(context, format!("{rule} {}", demand.workload), HOUR) {
                    tracing::warn!(workload = %demand.workload, rule, "a soft rule is being kept, which can hinder consolidation");
                }
            }
        }
    }

    pub fn planned(&mut self, context: &Context, state: &State, market: &Market, plan: &mut Plan, took: Duration) {
        let demands = &market.view.snapshot.demands;
        self.idle_with = None;
        context.measure(&metric::SCHEDULING, PROVISIONER, took.as_secs_f64());
        context.measure(&metric::IGNORED, &[], market.view.ignored.len() as f64);
        context.measure(
            &metric::UNSCHEDULABLE,
            PROVISIONER,
            plan.unplaced.iter().map(|left| left.count).sum::<u32>().into(),
        );
        context.act(Action::Reset(&metric::PENDING_BY_ZONE));
        let mut by_zone = BTreeMap::<_, f64>::new();
        for demand in demands {
            *by_zone.entry(effective_zone(&demand.shape)).or_default() += f64::from(demand.count);
        }
        for (zone, count) in by_zone {
            context.measure(&metric::PENDING_BY_ZONE, &[PROVISIONER[0], zone], count);
        }

        if market.source == Source::Groups {
            context.measure(&metric::GROUP_DURATIONS, &["scaleUp"], took.as_secs_f64());
            explain_scale_up(context, state, &market.view.snapshot, plan);
        } else if !plan.new_nodes.is_empty() {
            tracing::info!(
                nodeclaims = plan.new_nodes.len(),
                pods = plan.placements.iter().map(|placement| placement.count).sum::<u32>(),
                price_per_hour = plan.price().dollars(),
                lower_bound_per_hour = plan.lower_bound.dollars(),
                seconds = took.as_secs_f64(),
                "planned new nodes"
            );
        }
        for first in plan.unplaced.iter().unique_by(|unplaced| &unplaced.reason).take(PODS_IN_LOG) {
            let (reason, workload) = (&first.reason, &demands[first.demand].workload);
            if self.is_due(context, format!("unplaced {reason}"), MINUTE) {
                let pods: u32 =
                    plan.unplaced.iter().filter(|other| other.reason == *reason).map(|other| other.count).sum();
                tracing::warn!(pods, %workload, reason, "cannot place pods");
            }
        }
    }
}

/// Logs a plan for groups, and names each bound that it has run into.
fn explain_scale_up(context: &Context, state: &State, snapshot: &Snapshot, plan: &mut Plan) {
    let Snapshot { pools, quotas, demands, .. } = snapshot;
    if plan.new_nodes.is_empty() && plan.unplaced.is_empty() {
        return;
    }
    if !plan.new_nodes.is_empty() {
        let groups = plan.new_nodes.iter().map(|node| &pools[node.pool].name).sorted();
        let price: Option<f64> = groups.clone().map(|id| Some(state.cluster.group_prices.get(id)?.dollars())).sum();
        tracing::info!(
            groups = groups.dedup_with_count().map(|(count, id)| format!("{id}+{count}")).join(" "),
            pods = plan.placements.iter().map(|placement| placement.count).sum::<u32>(),
            price_per_hour = price.filter(|_| state.groups.is_priced),
            "planned new nodes"
        );
    }
    for quota in quotas {
        let left =
            plan.new_nodes.iter().fold(quota.left, |left, node| left.saturating_sub(quota.charge(&pools[node.pool])));
        let is_barred = |pool: &Pool| {
            quota.charge(pool) > left.max(0)
                && demands.iter().any(|demand| group_offerings::accepts(pool, &demand.shape))
        };
        if let Some(reason) = quota.event.filter(|_| pools.iter().any(is_barred)) {
            context.warning(context.status_map(), reason, quota.reason.clone());
            context.count(&metric::SKIPPED_SCALINGS, &["up", reason]);
        }
    }
    if pools.is_empty() {
        let cause = state.groups.scan_error.as_deref().unwrap_or("none was found that has a template or a node");
        for left in &mut plan.unplaced {
            left.reason = format!("No node group can grow: {cause}.");
        }
    }
}
