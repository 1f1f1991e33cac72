//! Gauges that are read off the state at each scrape, so that none outlives its object.

use prometheus::GaugeVec;
use tonnage_model::{Price, Reason, Resources, keys};
use tonnage_state::convert::resources;

use super::{Family, NO_LABELS, Result, seconds_since};
use crate::Context;
use crate::state::State;

/// Each as a value of `resource_type`, and its amount in cores, bytes or pieces.
pub fn in_units(amounts: &Resources) -> impl Iterator<Item = (String, f64)> {
    amounts
        .iter()
        .map(|(name, amount)| (name.replace('-', "_"), amount as f64 / if name == keys::CPU { 1e3 } else { 1.0 }))
}

fn set_each(gauge: &GaugeVec, pool: &str, amounts: &Resources) {
    in_units(amounts).for_each(|(resource, units)| gauge.with_label_values(&[pool, &resource]).set(units));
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
    pools(state, all)?;
    budgets(state, all)?;
    utilization(state, all)?;
    waiting(state, all)
}

pub fn describe_process(context: &Context, all: &Family) -> Result<()> {
    let build = all.gauge("tonnage_build_info", "1 for each replica.", &["version", "dry_run"])?;
    build.with_label_values(&[env!("CARGO_PKG_VERSION"), &context.settings.is_dry.to_string()]).set(1.0);
    let leader = all.gauge("leader_election_master_status", "1 while this replica has the Lease.", &["name"])?;
    let lease = context.settings.lease.as_ref().map_or("", |lease| &lease.name);
    let state = context.state.lock();
    if context.has_nodes() {
        leader.with_label_values(&[lease]).set((state.is_leading && context.cluster.mandate.holds()).into());
    }
    for (name, (_, tenure)) in &state.part_leases {
        leader.with_label_values(&[name]).set(tenure.holds().into());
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
        set_each(&usage, name, used.get(name).unwrap_or(&Resources::default()));
        set_each(&limit, name, &resources("", &pool.spec.limits).unwrap_or_default());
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
        let (allowance, rules) =
            (allowances.get(name).copied().unwrap_or_default(), tonnage_state::convert::disruption(pool));
        for reason in Reason::ALL {
            let left = rules.as_ref().map_or(0, |rules| allowance.left(rules, reason, now));
            allowed.with_label_values(&[name, reason.as_str()]).set(left as f64);
            used.with_label_values(&[name, reason.as_str()]).set(allowance.out_of_service as f64);
        }
    }
    Ok(())
}

fn utilization(state: &State, all: &Family) -> Result<()> {
    let (mut offered, mut asked) = (Resources::default(), Resources::default());
    for node in state.inventory.nodes().values() {
        offered.add_all(&node.allocatable, 1);
        state.inventory.pods_on(&node.name).for_each(|(_, pod)| asked.add_all(&pod.shape().requests, 1));
    }
    let gauge = all.gauge("karpenter_cluster_utilization_percent", "Requests over allocatable.", &["resource_type"])?;
    for (resource, amount) in offered.iter().filter(|(_, amount)| *amount > 0) {
        gauge.with_label_values(&[resource.replace('-', "_")]).set(100.0 * asked.get(resource) as f64 / amount as f64);
    }
    Ok(())
}

fn waiting(state: &State, all: &Family) -> Result<()> {
    let ages =
        state.inventory.all_pods().filter(|(_, pod)| pod.is_waiting()).map(|(_, pod)| seconds_since(pod.created));
    let (count, oldest) = ages.fold((0.0, 0.0), |(count, oldest), age| (count + 1.0, age.max(oldest)));
    let held = state.inventory.nodes().values().filter(|node| node.is_held()).count();
    let leaving = state.inventory.nodes().values().filter(|node| node.has_removal_taint()).count();
    let prices = state.inventory.nodes().values().filter_map(|node| state.inventory.price_of_node(node));
    let price = prices.sum::<Price>().dollars();
    let is_priced = state.inventory.group_demand.is_none() || state.groups.is_priced;
    for (name, help, value) in [
        ("pending_pods", "Pods that the scheduler has found no room for.", Some(count)),
        ("oldest_pending_pod_seconds", "The age of the oldest of those.", Some(oldest)),
        ("held_nodes", "Nodes that are kept for their planned pods.", Some(held as f64)),
        ("leaving_nodes", "Nodes that are tainted for removal.", Some(leaving as f64)),
        ("nodes_dollars_per_hour", "The price of all nodes whose price is known.", is_priced.then_some(price)),
    ] {
        let gauge = all.gauge(&format!("tonnage_{name}"), help, &[])?;
        value.inspect(|value| gauge.with_label_values(NO_LABELS).set(*value));
    }
    Ok(())
}
