//! Gauges that are read off the state at each scrape, so that none outlives its object.

use itertools::Itertools;
use prometheus::GaugeVec;
use tonnage_api::{Role, resources};
use tonnage_model::{Name, Reason, Resources, keys};

use super::{Family, NO_LABELS, Result, seconds_since};
use crate::Context;
use crate::state::State;

const WELL_KNOWN: [&str; 7] =
    [keys::NODE_POOL, keys::CAPACITY_TYPE, keys::ZONE, keys::REGION, keys::ARCH, keys::OS, keys::INSTANCE_TYPE];

fn truth(holds: bool) -> &'static str {
    if holds { "true" } else { "false" }
}

/// One series for each resource, whose name is the last label.
fn set_each(gauge: &GaugeVec, labels: &[&str], amounts: &Resources) {
    for (resource, amount) in amounts.iter() {
        let units = if resource == keys::CPU { amount as f64 / 1000.0 } else { amount as f64 };
        gauge.with_label_values(&[labels, &[&resource.replace('-', "_")]].concat()).set(units);
    }
}

pub fn describe(context: &Context, all: &Family) -> Result<()> {
    let state = &mut *context.state.lock();
    let unsynced = if state.synced { 0.0 } else { state.started.elapsed().as_secs_f64() };
    for (name, help, value) in [
        ("synced", "1 once every cache is loaded.", f64::from(state.synced)),
        ("node_count", "Nodes, and claims without one.", state.inventory.hosts().len() as f64),
        ("unsynced_time_seconds", "How long the caches have been loading.", unsynced),
    ] {
        all.gauge(&format!("karpenter_cluster_state_{name}"), help, &[])?.with_label_values(NO_LABELS).set(value);
    }
    let leader = all.gauge("leader_election_master_status", "1 while this replica leads.", &["name"])?;
    let lease = context.settings.lease.as_ref().map_or("", |lease| &lease.name);
    leader.with_label_values(&[lease]).set(f64::from(state.is_leading));
    pools(state, all)?;
    budgets(state, all)?;
    if context.settings.reports_cluster_state {
        nodes(context, state, all)?;
        pods(state, all)?;
        conditions(state, all)?;
    }
    Ok(())
}

fn pools(state: &mut State, all: &Family) -> Result<()> {
    let usage =
        all.gauge("karpenter_nodepools_usage", "Summed capacity of a pool's nodes.", &["nodepool", "resource_type"])?;
    let limit = all.gauge("karpenter_nodepools_limit", "A pool's limits.", &["nodepool", "resource_type"])?;
    let cost = all.gauge("karpenter_nodepools_cost_total", "Hourly price of a pool's machines.", &["nodepool"])?;
    let used = state.inventory.usage();
    for (name, pool) in state.inventory.pools() {
        set_each(&usage, &[name], used.get(name).unwrap_or(&Resources::default()));
        set_each(&limit, &[name], &resources("", &pool.spec.limits).unwrap_or_default());
        cost.with_label_values(&[name]).set(0.0);
    }
    for claim in state.inventory.claims().values().filter(|claim| claim.provider_id().is_some()) {
        if let Some((pool, price)) = claim.pool().zip(state.inventory.price_of(&claim.labels)) {
            cost.with_label_values(&[pool]).add(price.dollars());
        }
    }
    Ok(())
}

fn budgets(state: &State, all: &Family) -> Result<()> {
    let (labels, now) = (["nodepool", "reason"], jiff::Timestamp::now());
    let allowed =
        all.gauge("karpenter_nodepools_allowed_disruptions", "How many more nodes may leave now.", &labels)?;
    let used =
        all.gauge("karpenter_nodepools_nodes_consuming_budgets", "Nodes that are leaving or not Ready.", &labels)?;
    let allowances = state.inventory.allowances(now);
    for (name, pool) in state.inventory.pools() {
        let (allowance, rules) = (allowances.get(name).copied().unwrap_or_default(), tonnage_api::disruption(pool));
        for reason in Reason::ALL {
            let left = rules.as_ref().map_or(0, |rules| allowance.left(rules, reason, now));
            allowed.with_label_values(&[name, reason.as_str()]).set(left as f64);
            used.with_label_values(&[name, reason.as_str()]).set(allowance.out_of_service as f64);
        }
    }
    Ok(())
}

fn nodes(context: &Context, state: &State, all: &Family) -> Result<()> {
    let catalog = context.provider.catalog();
    let short = |key: &str| key.rsplit('/').next().unwrap_or(key).replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let is_usable = |name: &str| {
        name.starts_with(char::is_alphabetic) && !["node_name", "phase", "managed", "resource_type"].contains(&name)
    };
    let keys = WELL_KNOWN.into_iter().chain(catalog.label_keys.iter().map(Name::as_str));
    let (keys, names): (Vec<_>, Vec<_>) = keys
        .map(|key| (key, short(key)))
        .filter(|(_, name)| is_usable(name))
        .unique_by(|(_, name)| name.clone())
        .unzip();
    let names = ["node_name", "phase", "managed"].into_iter().chain(names.iter().map(String::as_str)).collect_vec();
    let lifetime = all.gauge("karpenter_nodes_current_lifetime_seconds", "A node's age.", &names)?;
    let gauges: Vec<_> = [
        ("allocatable", "What pods can use."),
        ("system_overhead", "Capacity less allocatable."),
        ("total_pod_requests", "Requests of the pods that are no daemons."),
        ("total_pod_limits", "Limits of the pods that are no daemons."),
        ("total_daemon_requests", "Requests of DaemonSet pods."),
        ("total_daemon_limits", "Limits of DaemonSet pods."),
    ]
    .iter()
    .map(|(name, help)| all.gauge(&format!("karpenter_nodes_{name}"), help, &[&names[..], &["resource_type"]].concat()))
    .try_collect()?;

    let (mut offered, mut asked) = (Resources::default(), Resources::default());
    for node in state.inventory.nodes().values() {
        let head = [&*node.name, "", truth(state.inventory.claim_of(node).is_some())];
        let labels = head.into_iter().chain(keys.iter().map(|key| node.labels.text(key))).collect_vec();
        let mut sums: [Resources; 6] = Default::default();
        (sums[0], sums[1]) = (node.allocatable.clone(), node.capacity.clone());
        sums[1].add_all(&node.allocatable, -1);
        for (_, pod) in state.inventory.pods_on(&node.name) {
            let at = if pod.role == Role::Daemon { 4 } else { 2 };
            sums[at].add_all(&pod.shape().requests, 1);
            sums[at + 1].add_all(pod.limits(), 1);
            asked.add_all(&pod.shape().requests, 1);
        }
        offered.add_all(&node.allocatable, 1);
        gauges.iter().zip(&sums).for_each(|(gauge, amounts)| set_each(gauge, &labels, amounts));
        lifetime.with_label_values(&labels).set(node.created.map_or(0.0, seconds_since));
    }
    let utilization =
        all.gauge("karpenter_cluster_utilization_percent", "Requests over allocatable.", &["resource_type"])?;
    for (resource, amount) in offered.iter().filter(|(_, amount)| *amount > 0) {
        utilization
            .with_label_values(&[resource.replace('-', "_")])
            .set(100.0 * asked.get(resource) as f64 / amount as f64);
    }
    Ok(())
}

fn pods(state: &State, all: &Family) -> Result<()> {
    let names = [
        "name",
        "namespace",
        "owner",
        "node",
        "scheduled",
        "phase",
        "ready",
        "managed",
        "nodepool",
        "zone",
        "arch",
        "capacity_type",
        "instance_type",
    ];
    let states = all.gauge("karpenter_pods_state", "1 for each pod that has not finished.", &names)?;
    let waits: Vec<_> = [
        ("unbound", "Age of a pod without a node."),
        ("unstarted", "Age of a pod that is not running."),
        ("provisioning_unbound", "Time since the nomination of a pod without a node."),
        ("provisioning_unstarted", "Time since the nomination of a pod that is not running."),
        ("provisioning_scheduling_undecided", "Age of an unschedulable pod that has no nomination."),
    ]
    .iter()
    .map(|(name, help)| all.gauge(&format!("karpenter_pods_{name}_time_seconds"), help, &names[..2]))
    .try_collect()?;
    for (key, pod) in state.inventory.all_pods() {
        let node = pod.node.as_ref().and_then(|name| state.inventory.nodes().get(name));
        let place = [keys::NODE_POOL, keys::ZONE, keys::ARCH, keys::CAPACITY_TYPE, keys::INSTANCE_TYPE];
        let own = [
            &*key.name,
            &key.namespace,
            pod.workload(),
            pod.node.as_deref().unwrap_or_default(),
            truth(pod.node.is_some()),
            if pod.is_running { "Running" } else { "Pending" },
            truth(pod.is_ready),
            truth(node.is_some_and(|node| state.inventory.claim_of(node).is_some())),
        ];
        states
            .with_label_values(&[&own[..], &place.map(|key| node.map_or("", |node| node.labels.text(key)))].concat())
            .set(1.0);

        let (age, decided) =
            (Some(seconds_since(pod.created)), state.decided.get(key).map(|at| at.elapsed().as_secs_f64()));
        let (is_unbound, is_unstarted) = (pod.node.is_none(), !pod.is_running);
        let is_undecided = pod.is_waiting() && decided.is_none();
        let cases = [
            (is_unbound, age),
            (is_unstarted, age),
            (is_unbound, decided),
            (is_unstarted, decided),
            (is_undecided, age),
        ];
        for (gauge, (applies, seconds)) in waits.iter().zip(cases) {
            seconds.filter(|_| applies).inspect(|&seconds| gauge.with_label_values(&own[..2]).set(seconds));
        }
    }
    Ok(())
}

fn conditions(state: &State, all: &Family) -> Result<()> {
    let stored = state.inventory.claims().iter().filter(|(_, claim)| claim.group().is_none());
    let claims = stored.filter_map(|(name, claim)| Some((name, claim.conditions()?)));
    let pools =
        state.inventory.pools().iter().filter_map(|(name, pool)| Some((name, &pool.status.as_ref()?.conditions)));
    for (kind, objects) in [("nodeclaim", claims.collect_vec()), ("nodepool", pools.collect_vec())] {
        let (prefix, names) =
            (format!("operator_{kind}_status_condition"), ["name", "namespace", "type", "status", "reason"]);
        let count = all.gauge(&format!("{prefix}_count"), "1 for each condition.", &names)?;
        let age = all.gauge(&format!("{prefix}_current_status_seconds"), "How long it has had its status.", &names)?;
        for (name, condition) in objects.into_iter().flat_map(|(name, all)| all.0.iter().map(move |one| (name, one))) {
            let labels = [&**name, "", &condition.r#type, &condition.status, &condition.reason];
            count.with_label_values(&labels).set(1.0);
            age.with_label_values(&labels).set(seconds_since(condition.last_transition_time.0));
        }
    }
    Ok(())
}
