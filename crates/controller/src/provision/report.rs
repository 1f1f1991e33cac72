//! What a provisioning round tells people, without saying the same thing every ten seconds.

use std::time::{Duration, Instant};

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tonnage_api::crd::NodePool;
use tonnage_model::{Plan, PreferencePolicy};
use tonnage_state::{Key, View, WhyIgnored};

use crate::Context;
use crate::events::Subject;
use crate::state::State;

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);
const PODS_IN_LOG: usize = 5;

#[derive(Default)]
pub struct Reporter {
    quiet_until: FxHashMap<String, Instant>,
}

pub fn failed_scheduling(context: &Context, state: &State, key: &Key, reason: &str) {
    if let Some(pod) = state.inventory.pod(key) {
        let subject = Subject::pod(key, &pod.uid);
        match context.has_groups() {
            true => {
                context.events.normal(subject, "NotTriggerScaleUp", format!("pod didn't trigger scale-up: {reason}"))
            }
            false => context.events.warning(subject, "FailedScheduling", reason.into()),
        }
    }
}

impl Reporter {
    fn is_due(&mut self, topic: String, quiet: Duration) -> bool {
        let now = Instant::now();
        let until = self.quiet_until.entry(topic).or_insert(now);
        let is_due = *until <= now;
        if is_due {
            *until = now + quiet;
        }
        is_due
    }

    /// Returns whether there are any to plan for.
    pub fn found_pods(&mut self, context: &Context, view: &View) -> bool {
        let now = Instant::now();
        self.quiet_until.retain(|_, until| *until > now);
        for ignored in view.ignored.iter().filter(|ignored| ignored.why == WhyIgnored::Unsupported) {
            ignored.pod.iter().for_each(|key| failed_scheduling(context, &context.state.lock(), key, &ignored.reason));
            if self.is_due(format!("ignored {}", ignored.workload), HOUR) {
                tracing::info!(workload = %ignored.workload, reason = ignored.reason, "ignoring pods");
            }
        }
        let count: usize = view.snapshot.demands.iter().map(|demand| demand.count as usize).sum();
        let pods = view.pods.iter().flatten().take(PODS_IN_LOG).join(", ");
        if count > 0 && self.is_due(format!("found {count} {pods}"), MINUTE) {
            tracing::info!(count, pods, "found provisionable pods");
        }
        count > 0
    }

    pub fn found(&mut self, context: &Context, view: &View, pools: &[NodePool], skipped: &[(String, String)]) {
        if !self.found_pods(context, view) {
            return;
        }
        for (name, cause) in skipped {
            if self.is_due(format!("skipped {name} {cause}"), MINUTE) {
                tracing::warn!(nodepool = name, cause, "skipping nodepool");
            }
        }
        if pools.is_empty() && self.is_due("no pools".into(), MINUTE) {
            tracing::warn!(class = context.provider.class_kind().kind, "no nodepools found that are ready");
        }
        for (object, pool) in pools.iter().zip(&view.snapshot.pools) {
            if let Some(cause) = tonnage_solver::why_empty(pool) {
                if self.is_due(format!("empty {} {cause}", pool.name), MINUTE) {
                    tracing::warn!(nodepool = %pool.name, cause, "skipping nodepool");
                }
                context.events.warning(Subject::pool(&object.metadata), "NoCompatibleInstanceTypes", cause);
            }
        }
        if view.snapshot.policy.preferences == PreferencePolicy::Respect {
            self.warn_of_soft_rules(view);
        }
    }

    fn warn_of_soft_rules(&mut self, view: &View) {
        for demand in &view.snapshot.demands {
            let has_soft_spread = demand.shape.spreads.iter().any(|spread| !spread.required);
            let rules = [
                (!demand.shape.preferred_anti_affinity.is_empty(), "preferred anti-affinity"),
                (has_soft_spread, "ScheduleAnyway spread"),
            ];
            for (_, rule) in rules.into_iter().filter(|(applies, _)| *applies) {
                if self.is_due(format!("{rule} {}", demand.workload), HOUR) {
                    tracing::warn!(workload = %demand.workload, rule, "a soft rule is being kept, which can hinder consolidation");
                }
            }
        }
    }

    pub fn planned(&mut self, view: &View, plan: &Plan, took: Duration) {
        if !plan.new_nodes.is_empty() {
            tracing::info!(
                nodeclaims = plan.new_nodes.len(),
                pods = plan.placements.iter().map(|placement| placement.count).sum::<u32>(),
                price_per_hour = plan.price().dollars(),
                lower_bound_per_hour = plan.lower_bound.dollars(),
                seconds = took.as_secs_f64(),
                "planned new nodes"
            );
        }
        self.unplaced(view, plan);
    }

    pub fn unplaced(&mut self, view: &View, plan: &Plan) {
        for first in plan.unplaced.iter().unique_by(|unplaced| &unplaced.reason).take(PODS_IN_LOG) {
            let (reason, workload) = (&first.reason, &view.snapshot.demands[first.demand].workload);
            if self.is_due(format!("unplaced {reason}"), MINUTE) {
                let pods: u32 =
                    plan.unplaced.iter().filter(|other| other.reason == *reason).map(|other| other.count).sum();
                tracing::warn!(pods, %workload, reason, "cannot place pods");
            }
        }
    }
}
