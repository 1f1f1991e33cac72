//! What applying every recommendation would save. Both sides are packed afresh, so that only the sizes differ.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use serde::Serialize;
use tonnage_manifests::files::Trigger;
use tonnage_model::{Daemon, Demand, Name, Plan, Shape, Snapshot};
use tonnage_state::ClusterState;
use tonnage_state::vertical::RESOURCES;

use super::counts::summed;
use crate::scene::solve;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Rightsizing {
    pub current: Packed,
    pub recommended: Packed,
    pub saving_per_hour: f64,
    pub workloads: Vec<Workload>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Packed {
    pub nodes: usize,
    pub price_per_hour: f64,
    pub unplaced_pods: u32,
}

#[derive(Serialize)]
pub struct Workload {
    pub workload: Name,
    /// `None` for a DaemonSet.
    pub pods: Option<u32>,
    pub current: Requests,
    pub recommended: Requests,
}

/// Of one pod.
#[derive(Clone, Copy, Serialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "camelCase")]
pub struct Requests {
    pub cpu_millicores: i64,
    pub memory_bytes: i64,
}

fn requests(shape: &Shape) -> Requests {
    let [cpu_millicores, memory_bytes] = RESOURCES.map(|resource| shape.requests.get(resource));
    Requests { cpu_millicores, memory_bytes }
}

fn pack(snapshot: &Snapshot, demands: Vec<Demand>, daemons: Vec<Daemon>) -> anyhow::Result<Plan> {
    solve(&Snapshot { demands, daemons, nodes: Vec::new(), ..snapshot.clone() })
}

fn packed(plan: &Plan) -> Packed {
    let unplaced_pods = plan.unplaced.iter().map(|left| left.count).sum();
    Packed { nodes: plan.new_nodes.len(), price_per_hour: plan.price().dollars(), unplaced_pods }
}

pub fn compare(
    cluster: &ClusterState,
    snapshot: &Snapshot,
    scheduled: &BTreeMap<Name, Trigger>,
    notes: &mut Vec<String>,
) -> anyhow::Result<Rightsizing> {
    let mut demands = cluster.all_demands();
    let left_out = demands.extract_if(.., |(demand, _)| scheduled.contains_key(&demand.workload));
    let resized = left_out.filter(|(_, resized)| resized.is_some()).map(|(demand, _)| demand.workload).unique();
    notes.extend(resized.map(|workload| format!("Rightsizing leaves out {workload}, which does not run all month.")));
    let daemons = snapshot.daemons.iter().map(|daemon| (daemon, cluster.rightsized_daemon(daemon))).collect_vec();
    let either = |resized: &Option<Arc<Shape>>, shape: &Arc<Shape>| resized.as_ref().unwrap_or(shape).clone();
    let current = pack(snapshot, demands.iter().map(|(demand, _)| demand.clone()).collect(), snapshot.daemons.clone())?;
    let repack = |demands: &[(Demand, _)]| {
        pack(
            snapshot,
            demands
                .iter()
                .map(|(demand, resized)| Demand { shape: either(resized, &demand.shape), ..demand.clone() })
                .collect(),
            daemons
                .iter()
                .map(|(daemon, resized)| Daemon { shape: either(resized, &daemon.shape), name: daemon.name.clone() })
                .collect(),
        )
    };
    let mut recommended = repack(&demands)?;
    // A pod that has no place costs nothing, which is no saving.
    let newly =
        recommended.unplaced.iter().filter(|left| current.unplaced.iter().all(|before| before.demand != left.demand));
    let outgrown = newly.filter(|left| demands[left.demand].1.take().is_some()).collect_vec();
    notes.extend(outgrown.iter().map(|left| {
        let workload = &demands[left.demand].0.workload;
        format!("{workload} is left as it is, since it would have no place at its recommendation. {}", left.reason)
    }));
    if !outgrown.is_empty() {
        recommended = repack(&demands)?;
    }
    let (current, recommended) = (packed(&current), packed(&recommended));
    notes.extend(cluster.unused_advice());

    let counts = demands.iter().filter_map(|(demand, resized)| {
        Some(((demand.workload.clone(), requests(&demand.shape), requests(resized.as_ref()?)), demand.count))
    });
    let of_pods = summed(counts).map(|(sizes, count)| (sizes, Some(count)));
    let of_daemons = daemons.iter().filter_map(|(daemon, resized)| {
        Some((
            (format!("DaemonSet/{}", daemon.name).into(), requests(&daemon.shape), requests(resized.as_ref()?)),
            None,
        ))
    });
    let workloads = of_pods.chain(of_daemons).map(|((workload, current, recommended), pods)| Workload {
        workload,
        pods,
        current,
        recommended,
    });
    let workloads = workloads.collect_vec();
    if workloads.is_empty() {
        notes.push("No pod has a VerticalPodAutoscaler with a recommendation that applies.".into());
    }
    let is_comparable = recommended.unplaced_pods <= current.unplaced_pods;
    let saving_per_hour = if is_comparable { current.price_per_hour - recommended.price_per_hour } else { 0.0 };
    let saving_per_hour = (saving_per_hour * 1e9).round() / 1e9;
    Ok(Rightsizing { current, recommended, saving_per_hour, workloads })
}
