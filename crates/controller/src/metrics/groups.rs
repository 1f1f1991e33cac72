//! The gauges of node groups, under Cluster Autoscaler's names.

use prometheus::Result;
use tonnage_decide::{GroupRules, NodeGroupState, Readiness, State};

use crate::context::Context;
use crate::registry::Registry;

fn series<'v>(
    all: &mut Registry,
    name: &str,
    help: &str,
    label: &str,
    values: impl IntoIterator<Item = (&'v str, f64)>,
) -> Result<()> {
    let gauge = all.gauge(&format!("cluster_autoscaler_{name}"), help, &[label])?;
    for (label, value) in values {
        gauge.with_label_values(&[label]).set(value);
    }
    Ok(())
}

pub fn describe(context: &Context, state: &mut State, all: &mut Registry) -> Result<()> {
    let rules = &context.settings.deciding.groups;
    let limits = tonnage_decide::cluster_limits(&mut state.cluster, rules);
    let (State { cluster, groups, .. }, (nodes, cores, memory)) = (&*state, (&limits[0], &limits[1], &limits[2]));
    let (counts, each) = (groups.counts(cluster, rules), || groups.by_id.values());
    let most_nodes = each().map(|group| i64::from(group.listed.max)).sum::<i64>().min(nodes.max);
    let leaving: usize = each().map(|group| group.leaving(cluster)).sum();
    for (name, help, value) in [
        ("cluster_safe_to_autoscale", "0 while too many nodes are unready.", f64::from(counts.is_healthy(rules))),
        ("max_nodes_count", "The most nodes that the groups may have.", most_nodes as f64),
        ("cluster_cpu_current_cores", "The cluster's cores.", cores.staying as f64 / 1000.0),
        ("cluster_memory_current_bytes", "The cluster's memory.", memory.staying as f64),
        ("unneeded_nodes_count", "Nodes that are not needed.", groups.unneeded.len() as f64),
        (
            "scale_down_in_cooldown",
            "1 during a pause after a change.",
            f64::from(groups.is_cooling_down(None, rules, cluster.now())),
        ),
        ("pending_node_deletions", "Nodes on their way out.", leaving as f64),
    ] {
        all.set(&format!("cluster_autoscaler_{name}"), help, value)?;
    }
    let states = [
        ("ready", counts.of(Readiness::Ready)),
        ("unready", counts.unready()),
        ("notStarted", counts.of(Readiness::NotStarted)),
        ("unregistered", counts.unregistered),
        ("longUnregistered", counts.long_unregistered),
    ];
    series(all, "nodes_count", "Nodes and machines.", "state", states.map(|(state, count)| (state, count as f64)))?;
    let types = [("autoscaled", each().count() as f64), ("autoprovisioned", 0.0)];
    series(all, "node_groups_count", "Node groups.", "node_group_type", types)?;
    let waiting = [("unschedulable", cluster.unbound_pods().filter(|(_, pod)| pod.is_waiting()).count() as f64)];
    series(all, "unschedulable_pods_count", "Pods that the scheduler has failed.", "type", waiting)?;
    for (name, limit, unit) in [("cpu_limits_cores", cores, 1000.0), ("memory_limits_bytes", memory, 1.0)] {
        let bounds = [("minimum", limit.min as f64 / unit), ("maximum", limit.max as f64 / unit)];
        series(all, name, "The bounds on the cluster.", "direction", bounds)?;
    }
    let unremovable = groups.unremovable.iter().map(|(reason, count)| (*reason, *count as f64));
    series(all, "unremovable_nodes_count", "Nodes that stay.", "reason", unremovable)?;
    let activities = [
        ("main", groups.scanned),
        ("autoscaling", groups.listed),
        ("scaleUp", each().filter_map(|group| group.history.growth).max()),
        ("scaleDown", each().filter_map(|group| group.history.removal).max()),
    ];
    let activities = activities.into_iter().filter_map(|(name, last)| Some((name, last?.as_second() as f64)));
    series(all, "last_activity", "When each last happened, in Unix seconds.", "activity", activities)?;
    if rules.emit_per_nodegroup_metrics { describe_each(state, rules, all) } else { Ok(()) }
}

fn describe_each(State { cluster, groups, .. }: &State, rules: &GroupRules, all: &mut Registry) -> Result<()> {
    let mut each = |name, help, value: &dyn Fn(&NodeGroupState) -> f64| {
        series(all, name, help, "node_group", groups.by_id.iter().map(|(id, group)| (id.as_str(), value(group))))
    };
    each("node_group_min_count", "A group's minimum.", &|group| group.listed.min.into())?;
    each("node_group_max_count", "A group's maximum.", &|group| group.listed.max.into())?;
    each("node_group_target_count", "A group's target size.", &|group| group.target().into())?;
    each("node_group_healthiness", "0 while too many of its nodes are unready.", &|group| {
        group.counts(cluster, rules).is_healthy(rules).into()
    })?;
    let backoff = all.gauge(
        "cluster_autoscaler_node_group_backoff_status",
        "1 while a group is avoided.",
        &["node_group", "reason"],
    )?;
    for (id, group) in &groups.by_id {
        let cause = group.backoff_cause(cluster.now());
        backoff
            .with_label_values(&[id.as_str(), cause.map_or("", |failure| &failure.code)])
            .set(cause.is_some().into());
    }
    Ok(())
}
