//! Work that runs only now and then. It is planned last, and each workload is priced by the hour that it runs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;
use serde::Serialize;
use tonnage_manifests::files::Trigger;
use tonnage_model::{Demand, Name, Plan, Snapshot, Target, Unplaced};
use tonnage_state::View;
use tonnage_state::convert::Schedule;

use super::requests::{carry_out, floor_of};
use crate::scene::solve;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    pub workload: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hook: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runs_per_month: Option<f64>,
    pub pods: u32,
    /// How many it needs when no other scheduled work runs.
    pub nodes: usize,
    pub price_per_hour: f64,
}

/// The plan without its scheduled work.
#[derive(Clone, Copy)]
pub struct Steady {
    /// They are the first of the plan's.
    pub new_nodes: usize,
    pub price_per_hour: f64,
    pub floor_per_hour: f64,
}

impl Steady {
    pub fn of(plan: &Plan) -> Self {
        let (price_per_hour, floor_per_hour) = (plan.price().dollars(), plan.lower_bound.dollars());
        Self { new_nodes: plan.new_nodes.len(), price_per_hour, floor_per_hour }
    }
}

/// Takes the scheduled workloads' pods out of the view.
pub fn take(view: &mut View, triggers: &BTreeMap<Name, Trigger>) -> Vec<Demand> {
    let all = std::mem::take(&mut view.snapshot.demands).into_iter().zip(std::mem::take(&mut view.pods));
    let (scheduled, steady): (Vec<_>, Vec<_>) = all.partition(|(demand, _)| triggers.contains_key(&demand.workload));
    (view.snapshot.demands, view.pods) = steady.into_iter().unzip();
    scheduled.into_iter().map(|(demand, _)| demand).collect()
}

fn run(workload: Name, trigger: &Trigger, pods: u32, alone: &Plan) -> Run {
    let (schedule, hook) = match trigger.clone() {
        Trigger::Schedule(schedule) => (Some(schedule), None),
        Trigger::Hook(hook) => (None, Some(hook)),
    };
    let runs = schedule.as_ref().and_then(|text| text.parse::<Schedule>().ok()).map(|cron| cron.firings_in_a_month());
    let runs_per_month = runs.map(|runs| (runs * 100.0).round() / 100.0);
    let (nodes, price_per_hour) = (alone.new_nodes.len(), alone.price().dollars());
    Run { workload, schedule, hook, runs_per_month, pods, nodes, price_per_hour }
}

/// Adds all the scheduled work to the plan, as if it ran at once. The snapshot's demands from `first_moved` on are
/// those of the moves, which remove these nodes.
pub fn extend(
    demands: Vec<Demand>,
    triggers: &BTreeMap<Name, Trigger>,
    (first_moved, removed): (usize, BTreeSet<&str>),
    snapshot: &mut Snapshot,
    plan: &mut Plan,
) -> anyhow::Result<Vec<Run>> {
    if demands.is_empty() {
        return Ok(Vec::new());
    }
    let mut cluster = snapshot.clone();
    carry_out(&mut cluster, plan)?;
    for node in cluster.nodes.iter_mut().filter(|node| removed.contains(&*node.name)) {
        Arc::make_mut(node).departing = true;
    }
    cluster.demands = demands.clone();
    let together = solve(&cluster)?;

    let on_new_nodes = together
        .placements
        .iter()
        .filter(|placement| matches!(placement.target, Target::New(_)))
        .map(|placement| placement.demand);
    let lack_room: BTreeSet<_> = on_new_nodes.chain(together.unplaced.iter().map(|left| left.demand)).collect();
    let by_workload = demands.iter().enumerate().into_group_map_by(|(_, demand)| &demand.workload);
    let mut runs = Vec::new();
    for (workload, members) in by_workload.iter().sorted_by_key(|(workload, _)| *workload) {
        cluster.demands = members.iter().map(|(_, demand)| (*demand).clone()).collect();
        let alone = match members.iter().any(|(at, _)| lack_room.contains(at)) {
            true if by_workload.len() == 1 => together.clone(),
            true => solve(&cluster)?,
            false => Plan::default(),
        };
        let wanted: u32 = cluster.demands.iter().map(|demand| demand.count).sum();
        let pods = wanted - alone.unplaced.iter().map(|left| left.count).sum::<u32>();
        if pods > 0 {
            runs.push(run((*workload).clone(), &triggers[*workload], pods, &alone));
        }
    }

    let (first, adds_nodes) = (snapshot.demands.len(), !together.new_nodes.is_empty());
    let unplaced = together.unplaced.iter().map(|left| Unplaced { demand: first + left.demand, ..left.clone() });
    plan.unplaced.extend(unplaced);
    plan.append(together, first, snapshot.nodes.len());
    snapshot.demands.extend(demands);
    if adds_nodes {
        plan.lower_bound = floor_of(snapshot, plan, |demand| !(first_moved..first).contains(&demand))?;
    }
    Ok(runs)
}
