//! The metrics of node groups, under Cluster Autoscaler's names.

use std::time::Instant;

use prometheus::{HistogramVec, IntCounterVec};

use super::{Family, Result};
use crate::Context;
use crate::groups::{self, Readiness};
use crate::state::State;

const DEVICES: [&str; 3] = ["gpu_resource_name", "gpu_name", "dra_drivers"];

pub struct Groups {
    pub errors: IntCounterVec,
    pub scaled_up: IntCounterVec,
    pub scaled_down: IntCounterVec,
    pub failed_scale_ups: IntCounterVec,
    pub evictions: IntCounterVec,
    pub unregistered_removed: IntCounterVec,
    pub skipped: IntCounterVec,
    pub durations: HistogramVec,
}

impl Groups {
    pub(super) fn new(all: &Family) -> Result<Self> {
        let counter =
            |name: &str, help, labels: &[&str]| all.counter(&format!("cluster_autoscaler_{name}"), help, labels);
        let by_reason = [&["reason"][..], &DEVICES].concat();
        Ok(Self {
            errors: counter("errors_total", "Scans and removals that failed.", &["type"])?,
            scaled_up: counter("scaled_up_nodes_total", "Nodes added.", &DEVICES)?,
            scaled_down: counter("scaled_down_nodes_total", "Nodes removed.", &by_reason)?,
            failed_scale_ups: counter("failed_scale_ups_total", "Scale-ups that failed.", &by_reason)?,
            evictions: counter("evicted_pods_total", "Evictions.", &["eviction_result"])?,
            unregistered_removed: counter(
                "old_unregistered_nodes_removed_count",
                "Machines removed for having no Node.",
                &[],
            )?,
            skipped: counter("skipped_scale_events_count", "Decisions that met a limit.", &["direction", "reason"])?,
            durations: all.seconds(
                "cluster_autoscaler_function_duration_seconds",
                "Time for each part of the work.",
                &["function"],
            )?,
        })
    }
}

pub fn describe(context: &Context, all: &Family) -> Result<()> {
    let (state, rules) = (&mut *context.state.lock(), &context.settings.groups);
    let limits = groups::limits(&mut state.inventory, rules);
    let State { inventory, groups: ledger, .. } = &*state;
    let gauge =
        |name: &str, help: &str, labels: &[&str]| all.gauge(&format!("cluster_autoscaler_{name}"), help, labels);
    let series = |name, help, label: &str, values: &[(&str, f64)]| -> Result<()> {
        let gauge = gauge(name, help, &[label])?;
        values.iter().for_each(|(label, value)| gauge.with_label_values(&[label]).set(*value));
        Ok(())
    };
    let (counts, accounts) = (ledger.counts(inventory, rules), || ledger.accounts.values());
    let (cores, memory) = (&limits[1], &limits[2]);
    let most_nodes = accounts().map(|own| i64::from(own.group.max)).sum::<i64>().min(limits[0].max);
    let leaving = accounts().flat_map(|own| own.claims(inventory)).filter(|claim| groups::is_leaving(claim)).count();
    for (name, help, value) in [
        ("cluster_safe_to_autoscale", "0 while too many nodes are unready.", f64::from(counts.is_healthy(rules))),
        ("max_nodes_count", "The most nodes that the groups may have.", most_nodes as f64),
        ("cluster_cpu_current_cores", "The cluster's cores.", cores.staying as f64 / 1000.0),
        ("cluster_memory_current_bytes", "The cluster's memory.", memory.staying as f64),
        ("unneeded_nodes_count", "Nodes that are not needed.", ledger.findings.unneeded.len() as f64),
        ("scale_down_in_cooldown", "1 during a pause after a change.", f64::from(ledger.is_cooling_down(None, rules))),
        ("pending_node_deletions", "Nodes on their way out.", leaving as f64),
    ] {
        gauge(name, help, &[])?.with_label_values(super::NO_LABELS).set(value);
    }
    let states = [
        ("ready", counts.of(Readiness::Ready)),
        ("unready", counts.unready()),
        ("notStarted", counts.of(Readiness::NotStarted)),
        ("unregistered", counts.unregistered),
        ("longUnregistered", counts.long_unregistered),
    ];
    series("nodes_count", "Nodes and machines.", "state", &states.map(|(state, count)| (state, count as f64)))?;
    series(
        "node_groups_count",
        "Node groups.",
        "node_group_type",
        &[("autoscaled", accounts().count() as f64), ("autoprovisioned", 0.0)],
    )?;
    let waiting = inventory.all_pods().filter(|(_, pod)| pod.is_waiting()).count() as f64;
    series("unschedulable_pods_count", "Pods that the scheduler has failed.", "type", &[("unschedulable", waiting)])?;
    for (name, limit, unit) in [("cpu_limits_cores", cores, 1000.0), ("memory_limits_bytes", memory, 1.0)] {
        series(
            name,
            "The bounds on the cluster.",
            "direction",
            &[("minimum", limit.min as f64 / unit), ("maximum", limit.max as f64 / unit)],
        )?;
    }
    let unremovable: Vec<_> =
        ledger.findings.unremovable.iter().map(|(reason, count)| (*reason, *count as f64)).collect();
    series("unremovable_nodes_count", "Nodes that stay.", "reason", &unremovable)?;
    let activities = [
        ("main", ledger.scanned),
        ("autoscaling", ledger.listed),
        ("scaleUp", accounts().filter_map(|own| own.history.growth).max()),
        ("scaleDown", accounts().filter_map(|own| own.history.removal).max()),
    ];
    let unix = |time: Instant| jiff::Timestamp::now().as_second() as f64 - time.elapsed().as_secs() as f64;
    let activities: Vec<_> = activities.into_iter().filter_map(|(name, last)| Some((name, unix(last?)))).collect();
    series("last_activity", "When each last happened, in Unix seconds.", "activity", &activities)?;

    if rules.emit_per_nodegroup_metrics {
        let each = |name, help, value: &dyn Fn(&groups::Account) -> f64| {
            series(
                name,
                help,
                "node_group",
                &accounts().map(|own| (own.group.id.as_str(), value(own))).collect::<Vec<_>>(),
            )
        };
        each("node_group_min_count", "A group's minimum.", &|own| own.group.min.into())?;
        each("node_group_max_count", "A group's maximum.", &|own| own.group.max.into())?;
        each("node_group_target_count", "A group's target size.", &|own| own.target().into())?;
        each("node_group_healthiness", "0 while too many of its nodes are unready.", &|own| {
            own.counts(inventory, rules).is_healthy(rules).into()
        })?;
        let backoff = gauge("node_group_backoff_status", "1 while a group is avoided.", &["node_group", "reason"])?;
        for (id, hold) in accounts().map(|own| (own.group.id.as_str(), own.hold())) {
            backoff.with_label_values(&[id, hold.map_or("", |failure| &failure.code)]).set(hold.is_some().into());
        }
    }
    Ok(())
}
