//! Whether a command is still right for the cluster as it is now.

use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tonnage_model::{Name, Reason, Snapshot};
use tonnage_solver::Scheduler;
use tonnage_state::convert::Consolidation;
use tonnage_state::{ClaimRecord, ClusterState, Host, Obstacle};

use crate::context::Context;
use crate::drift::{ValidPool, ValidPools};
use crate::groups::removal;
use crate::state::State;
use crate::state::commands::Command;

/// Why a command cannot drain yet, or at all. Later variants matter more.
#[derive(Debug, PartialEq, thiserror::Error, strum::EnumDiscriminants)]
#[strum_discriminants(name(Severity), derive(PartialOrd, Ord))]
pub enum ValidationError {
    /// It may pass.
    #[error("{0}")]
    Blocked(String),
    #[error("its replacement was not ready in time")]
    Starting,
    /// The cluster has changed.
    #[error("{0}")]
    Outdated(String),
    #[error("{0}")]
    Failed(String),
    /// A write for this claim has failed, which says nothing against the others.
    #[error("{1}")]
    Refused(Name, String),
}

/// The last among equals.
fn worst(errors: impl Iterator<Item = ValidationError>) -> Option<ValidationError> {
    errors.max_by_key(|error| Severity::from(error))
}

pub fn validate(context: &Context, state: &mut State, command: &Command) -> Result<(), ValidationError> {
    let claims = remaining(&state.cluster, command).collect_vec();
    let errors = [
        replacements(&state.cluster, command),
        permission(context, state, command, &claims),
        pods(&state.cluster, command, &claims),
    ];
    if let Some(error) = worst(errors.into_iter().flatten()) {
        return Err(error);
    }
    let nodes =
        claims.iter().filter_map(|claim| Some(state.cluster.nodes_of(claim).next()?.name.clone())).collect_vec();
    destinations(&mut state.cluster, command, &nodes)
}

/// The claims of the command that nobody has deleted meanwhile.
pub fn remaining<'c>(cluster: &'c ClusterState, command: &Command) -> impl Iterator<Item = &'c ClaimRecord> {
    command.removed.iter().filter_map(|name| cluster.claims().get(name)).filter(|claim| !claim.is_deleting())
}

fn replacements(cluster: &ClusterState, command: &Command) -> Option<ValidationError> {
    let each = command.replacements.iter().filter_map(|name| {
        let host = Host::Claim(name.clone());
        match cluster.parts_of(&host) {
            (None, _) => Some(ValidationError::Failed(format!("its replacement {name} gave no node"))),
            _ if cluster.is_departing(&host) => {
                Some(ValidationError::Failed(format!("its replacement {name} is leaving")))
            }
            (_, Some(node)) if cluster.is_initialized(&host) && node.is_ready == Some(true) => None,
            _ => Some(ValidationError::Starting),
        }
    });
    worst(each)
}

/// Whether the pools, the nodes and their pods still allow it.
fn permission(context: &Context, state: &State, command: &Command, claims: &[&ClaimRecord]) -> Option<ValidationError> {
    let (cluster, reason) = (&state.cluster, command.reason);
    let (valid, allowances) = (ValidPools::new(context, state), cluster.allowances(context.now));
    let each = claims.iter().filter_map(|claim| {
        let obstacle = cluster.obstacle(&Host::Claim(claim.name.clone()), reason == Reason::Drifted);
        if let Some(why) = removal::objection(context, state, claim) {
            return Some(ValidationError::Outdated(why));
        }
        if claim.group().is_some() && claim.pool().is_none() {
            return obstacle
                .map(|(Obstacle::Protected(why) | Obstacle::PodBudget(why))| ValidationError::Outdated(why));
        }
        let Some((pool, ValidPool { disruption: rules, .. })) = claim.pool().zip(valid.of(claim)) else {
            return Some(ValidationError::Outdated("its NodePool is gone or invalid".into()));
        };
        let is_due = match reason {
            Reason::Drifted => valid.drift(state, claim).is_some(),
            Reason::Empty => rules.consolidate_after.is_some(),
            Reason::Underutilized => rules.consolidate_after.is_some() && rules.policy != Consolidation::WhenEmpty,
        };
        let allowance = allowances.get(pool).copied().unwrap_or_default();
        let allowed = rules.allowed(reason, allowance.nodes, context.now);
        let leaving = claims.iter().filter(|other| other.pool() == Some(pool)).count();
        let committed = state.commands.committed.iter().filter_map(|name| cluster.claims().get(name));
        let committed =
            committed.filter(|other| other.is_chosen && !other.is_deleting() && other.pool() == Some(pool)).count();
        match obstacle {
            _ if !is_due => Some(ValidationError::Outdated(format!("NodePool {pool} has changed"))),
            _ if allowed < leaving => {
                Some(ValidationError::Outdated(format!("the budget of NodePool {pool} has shrunk")))
            }
            Some(Obstacle::Protected(why)) => Some(ValidationError::Outdated(why)),
            Some(Obstacle::PodBudget(why)) => Some(ValidationError::Blocked(why)),
            None if allowance.out_of_service - allowance.chosen + committed + leaving > allowed => {
                Some(ValidationError::Blocked(format!("the budget of NodePool {pool} is spent")))
            }
            None => None,
        }
    });
    worst(each)
}

/// Whether each pod has a destination that is ready. Only a drifted node is worth finding new ones for.
fn pods(cluster: &ClusterState, command: &Command, claims: &[&ClaimRecord]) -> Option<ValidationError> {
    let must_go = command.reason == Reason::Drifted;
    let nodes = claims.iter().filter_map(|claim| cluster.nodes_of(claim).next());
    let pods = nodes.flat_map(|node| cluster.pods_on(&node.name)).filter(|(_, pod)| pod.comes_back());
    let each = pods.filter_map(|(key, pod)| match pod.nominated.as_ref().filter(|host| !cluster.is_departing(host)) {
        _ if !must_go && !command.pods.contains(&pod.uid) => {
            Some(ValidationError::Outdated(format!("Pod {key} has landed on it")))
        }
        Some(host) => (!cluster.is_initialized(host)).then_some(ValidationError::Starting),
        // It is no demand, and the node's deadline removes it all the same.
        None if must_go && !cluster.will_move(pod) => None,
        None if must_go => Some(ValidationError::Blocked(format!("Pod {key} has nowhere to go"))),
        None => Some(ValidationError::Outdated(format!("Pod {key} has lost its place"))),
    });
    worst(each)
}

/// Replays the pods onto their destinations, through the scheduler's filters. One that fails loses its nomination.
fn destinations(cluster: &mut ClusterState, command: &Command, nodes: &[Name]) -> Result<(), ValidationError> {
    let pods = nodes.iter().flat_map(|node| cluster.pods_on(node));
    let pods = pods
        .filter_map(|(key, pod)| Some((key.clone(), pod.nominated.clone()?, cluster.whole_next_shape(pod))))
        .collect_vec();
    if pods.is_empty() {
        return Ok(());
    }
    for (key, ..) in &pods {
        cluster.withdraw(key);
    }
    let hosts = cluster.hosts();
    let machines = hosts.iter().map(|host| cluster.planned_node(host)).collect_vec();
    let snapshot = Snapshot { namespaces: cluster.namespace_labels(), ..Snapshot::default() };
    let positions: FxHashMap<_, _> = hosts.iter().zip(0..).collect();
    let (known, lost): (Vec<_>, Vec<_>) = pods.iter().partition(|(_, host, _)| positions.contains_key(host));
    let replay = known.iter().map(|(_, host, shape)| (&**shape, positions[host])).collect_vec();
    let refused = Scheduler::new(&snapshot, machines.iter().map(Arc::as_ref).collect()).add_all(&replay);
    for (_, (key, host, _)) in known.iter().enumerate().filter(|(at, _)| !refused.contains(at)) {
        cluster.nominate(key, host);
    }
    let Some((key, ..)) = refused.first().map(|&at| known[at]).or(lost.first().copied()) else { return Ok(()) };
    let why = format!("Pod {key} no longer fits its place");
    Err(if command.reason == Reason::Drifted { ValidationError::Blocked(why) } else { ValidationError::Outdated(why) })
}
