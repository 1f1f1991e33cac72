//! Finds destinations for the pods of a command that an earlier leader began, among the nodes that are running.

use std::cmp::Reverse;
use std::sync::Arc;

use itertools::Itertools;
use tonnage_model::{Reason, Snapshot, keys};
use tonnage_solver::Scheduler;
use tonnage_state::{Host, PodRecord, Role};

use super::validate;
use super::validate::ValidationError;
use crate::context::Context;
use crate::ownership;
use crate::state::State;
use crate::state::commands::Command;

/// Provisioning does this for a drifted node, which must go even if that takes a new one.
pub fn find_destinations(context: &Context, state: &mut State, command: &mut Command) -> Result<(), ValidationError> {
    let cluster = &state.cluster;
    let nodes = validate::remaining(cluster, command).flat_map(|claim| cluster.nodes_of(claim));
    let pods = nodes.flat_map(|node| cluster.pods_on(&node.name)).filter(|(_, pod)| pod.comes_back()).collect_vec();
    if command.reason == Reason::Drifted || pods.is_empty() {
        return Ok(());
    }
    // A pod that finds its destination held would preempt any pod of a lower priority.
    let others = cluster.all_pods().filter(|(_, pod)| pod.role != Role::Static);
    let lowest = others.map(|(_, pod)| pod.shape().priority).min();
    let is_unsteerable =
        |pod: &PodRecord| !state.may_bind || !cluster.can_steer(pod) || Some(pod.shape().priority) > lowest;
    if let Some((key, _)) = pods.iter().find(|(_, pod)| command.reason == Reason::Empty || is_unsteerable(pod)) {
        return Err(ValidationError::Outdated(format!("the leader has changed, and pod {key} needs a new plan")));
    }
    command.pods = pods.iter().map(|(_, pod)| pod.uid.clone()).collect();
    let pods = pods.into_iter().map(|(key, pod)| (key.clone(), cluster.whole_next_shape(pod)));
    let pods = pods
        .sorted_by_key(|(_, shape)| Reverse((shape.requests.get(keys::CPU), shape.requests.get(keys::MEMORY))))
        .collect_vec();
    let hosts = cluster.hosts();
    let is_open = |host: &Host| match cluster.parts_of(host) {
        (Some(claim), Some(node)) => {
            cluster.is_initialized(host) && node.is_ready == Some(true) && ownership::is_ours(context, state, claim)
        }
        _ => false,
    };
    let open = hosts.iter().positions(is_open).collect_vec();

    let cluster = &mut state.cluster;
    cluster.daemons();
    for (key, _) in &pods {
        cluster.withdraw(key);
    }
    let machines = hosts.iter().map(|host| cluster.planned_node(host)).collect_vec();
    let snapshot = Snapshot { namespaces: cluster.namespace_labels(), ..Snapshot::default() };
    let mut scheduler = Scheduler::new(&snapshot, machines.iter().map(Arc::as_ref).collect());
    for (key, shape) in &pods {
        let Some(&node) = open.iter().find(|node| scheduler.admits(shape, **node).is_ok()) else {
            return Err(ValidationError::Outdated(format!(
                "the leader has changed, and no running node takes pod {key}"
            )));
        };
        scheduler.add(shape, node, 1);
        cluster.nominate(key, &hosts[node]);
        if !command.held.contains(&hosts[node]) {
            command.held.push(hosts[node].clone());
        }
    }
    Ok(())
}
