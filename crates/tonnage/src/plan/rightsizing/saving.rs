//! What applying every recommendation would save. Both sides are packed afresh, so that only the sizes differ.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use serde::Serialize;
use tonnage_manifests::files::Trigger;
use tonnage_model::{Daemon, Demand, Name, Plan, Policy, Shape, Snapshot};
use tonnage_state::ClusterState;
use tonnage_state::vertical::RESOURCES;

use crate::plan::counts::summed;
use crate::requests::Requests;
use crate::scene::solve;

/// More search lowers a plan's price by about this share at most.
const NOISE: f64 = 0.03;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Saving {
    pub current: Packed,
    pub recommended: Packed,
    /// Zero if the difference is within the noise.
    pub saving_per_hour: f64,
    pub noise_per_hour: f64,
    pub workloads: Vec<Workload>,
    /// Those that are left as they are, since no node could hold them.
    #[serde(skip)]
    pub outgrown: Vec<Name>,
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
fn requests(shape: &Shape) -> Requests {
    RESOURCES.map(|resource| shape.requests.get(resource)).into()
}

fn pack(snapshot: &Snapshot, demands: Vec<Demand>, daemons: Vec<Daemon>) -> anyhow::Result<Plan> {
    // With no search at all, the noise would be larger.
    let policy = Policy { effort: snapshot.policy.effort.max(1), ..snapshot.policy };
    solve(&Snapshot { demands, daemons, policy, nodes: Vec::new(), ..snapshot.clone() })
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
) -> anyhow::Result<Saving> {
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
    let outgrown = outgrown.iter().map(|left| demands[left.demand].0.workload.clone()).collect_vec();
    if !outgrown.is_empty() {
        recommended = repack(&demands)?;
    }
    // The sign turns only if a better packing of the dearer side exists, which its floor limits.
    let dearer = std::cmp::max_by_key(&current, &recommended, |plan| plan.price());
    let noise = (dearer.price().dollars() - dearer.lower_bound.dollars()).clamp(0.0, NOISE * dearer.price().dollars());
    let (current, recommended) = (packed(&current), packed(&recommended));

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
    let [difference, noise_per_hour] =
        [current.price_per_hour - recommended.price_per_hour, noise].map(|it| (it * 1e9).round() / 1e9);
    let shows = recommended.unplaced_pods <= current.unplaced_pods && difference.abs() > noise_per_hour;
    let saving_per_hour = if shows { difference } else { 0.0 };
    Ok(Saving { current, recommended, saving_per_hour, noise_per_hour, workloads, outgrown })
}
