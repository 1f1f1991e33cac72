//! Whether a command is still right for the cluster as it is now.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tonnage_model::{Name, Reason};
use tonnage_state::convert::Consolidation;
use tonnage_state::{ClaimRecord, ClusterState, Host, Key, Obstacle, PodRecord};

use super::destinations::{self, Choice};
use crate::events::Subject;
use crate::ownership;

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
    /// This claim's node can no longer go, which says nothing against the others.
    #[error("{1}")]
    Stays(Name, String),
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

/// Gives its pods new places where they need them, and leaves out the nodes that can no longer go.
pub fn validate(context: &Context, state: &mut State, command: &mut Command) -> Result<(), ValidationError> {
    loop {
        match validate_whole(context, state, command) {
            Err(ValidationError::Stays(claim, why)) => {
                let node = state.cluster.parts_of(&Host::Claim(claim.clone())).1;
                command.saving -= node.and_then(|node| state.cluster.price_of_node(node)).unwrap_or_default().dollars();
                let is_worth_it = command.reason != Reason::Underutilized || command.saving > 0.0;
                if remaining(&state.cluster, command).count() < 2 || !is_worth_it {
                    return Err(ValidationError::Outdated(why));
                }
                tracing::info!(nodeclaim = %claim, cause = why, "left a node out of its move");
                command.removed.retain(|other| *other != claim);
                state.commands.steered.remove(&claim);
                keep_node(context, state, &claim, &why);
            }
            outcome => return outcome,
        }
    }
}

fn validate_whole(context: &Context, state: &mut State, command: &mut Command) -> Result<(), ValidationError> {
    let errors = [replacements(&state.cluster, command), permission(context, state, command)];
    worst(errors.into_iter().flatten()).map_or_else(|| pods(context, state, command), Err)
}

/// Takes a node out of its command. Its lifecycle then takes its taint off.
pub fn keep_node(context: &Context, state: &mut State, name: &Name, why: &str) {
    let (cluster, host) = (&mut state.cluster, Host::Claim(name.clone()));
    cluster.cancel_move(name);
    context.wake_claim(name);
    let (Some(claim), Some(node)) = cluster.parts_of(&host) else { return };
    if claim.is_deleting() {
        return;
    }
    if claim.group().is_some() {
        context.warning(Subject::node(node), "ScaleDownFailed", format!("Its removal is rolled back: {why}"));
    }
    context.on_machine(cluster, &host, "DisruptionBlocked", &format!("Its move is rolled back: {why}"));
    cluster.withdraw_pods_on(&node.name.clone());
}

/// The claims to drain next: as many of each pool as its budget allows at once.
pub fn next_wave(context: &Context, state: &State, command: &Command) -> Vec<Name> {
    let (valid, allowances) = (ValidPools::new(context, state), state.cluster.allowances(context.now));
    let mut taken = FxHashMap::<_, usize>::default();
    let wave = remaining(&state.cluster, command).filter(|claim| {
        let Some((pool, ValidPool { disruption: rules, .. })) = claim.pool().zip(valid.of(claim)) else { return true };
        let taken = taken.entry(pool).or_default();
        *taken += 1;
        *taken <= rules.allowed(command.reason, allowances.get(pool).map_or(0, |left| left.nodes), context.now)
    });
    wave.map(|claim| claim.name.clone()).collect()
}

/// The pods that need a place, on the nodes that have not begun to drain.
pub fn moving_pods<'c>(cluster: &'c ClusterState, command: &Command) -> impl Iterator<Item = (&'c Key, &'c PodRecord)> {
    let nodes = remaining(cluster, command).filter_map(|claim| cluster.nodes_of(claim).next());
    nodes.flat_map(|node| cluster.pods_on(&node.name)).filter(|(_, pod)| pod.comes_back())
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
fn permission(context: &Context, state: &State, command: &Command) -> Option<ValidationError> {
    let claims = remaining(&state.cluster, command).collect_vec();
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
            Reason::Drifted => valid.drift(context, state, claim).is_some(),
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
            _ if allowed == 0 => Some(ValidationError::Outdated(format!("the budget of NodePool {pool} has shrunk"))),
            Some(Obstacle::Protected(why)) => Some(ValidationError::Stays(claim.name.clone(), why)),
            Some(Obstacle::PodBudget(why)) => Some(ValidationError::Blocked(why)),
            None if allowance.out_of_service - allowance.chosen + committed + leaving.min(allowed) > allowed => {
                Some(ValidationError::Blocked(format!("the budget of NodePool {pool} is spent")))
            }
            None => None,
        }
    });
    worst(each)
}

/// Whether each pod has a destination that is ready.
fn pods(context: &Context, state: &mut State, command: &mut Command) -> Result<(), ValidationError> {
    let (cluster, must_go) = (&state.cluster, command.reason == Reason::Drifted);
    // One that is no demand is removed at its drifted node's deadline all the same.
    let moving =
        moving_pods(cluster, command).filter(|(_, pod)| !must_go || pod.nominated.is_some() || cluster.will_move(pod));
    let moving = moving.map(|(key, _)| key.clone()).collect_vec();
    let stays = |cluster: &ClusterState, key: &Key, why: String| {
        let (Host::Claim(claim) | Host::Node(claim)) = cluster.host_of(cluster.pod(key)?.node.as_ref()?);
        Some(ValidationError::Stays(claim, why))
    };
    let has_landed =
        |cluster: &ClusterState, key: &Key| cluster.pod(key).is_some_and(|pod| !command.pods.contains(&pod.uid));
    // Nothing has been bought for such a move, so the next review may as well plan it afresh.
    let is_free = command.replacements.is_empty();
    let is_unwelcome = |key: &&Key| {
        let is_evicted = cluster.pod(key).is_some_and(PodRecord::is_evicted);
        !must_go && has_landed(cluster, key) && (is_free || !is_evicted)
    };
    if let Some(error) =
        moving.iter().find(is_unwelcome).and_then(|key| stays(cluster, key, format!("Pod {key} has landed on it")))
    {
        return Err(error);
    }
    if moving.is_empty() {
        return Ok(());
    }

    let is_topped_up = |key: &Key| state.cluster.pod(key).is_some_and(|pod| command.bought_for.contains(&pod.uid));
    let choice = if must_go || moving.iter().any(|key| is_topped_up(key) && state.cluster.needs_room(key)) {
        Choice::None
    } else if is_free {
        Choice::Running
    } else {
        Choice::RunningOrStarting
    };
    let left = destinations::mend(context, state, &moving, choice);
    for key in left.iter().filter(|_| !must_go) {
        let Some(pod) = state.cluster.pod(key).filter(|pod| !command.bought_for.contains(&pod.uid)) else { continue };
        let price = price_of_room(&state.cluster, pod);
        let why = match has_landed(&state.cluster, key) {
            true => format!("Pod {key} has landed on it"),
            false if is_free || price >= command.saving => format!("Pod {key} no longer fits its place"),
            false => {
                command.saving -= price;
                command.bought_for.insert(pod.uid.clone());
                continue;
            }
        };
        return stays(&state.cluster, key, why).map_or(Ok(()), Err);
    }
    let uids = moving.iter().filter_map(|key| state.cluster.pod(key)).map(|pod| pod.uid.clone());
    command.pods.extend(uids.collect_vec());
    let hosts = destinations::of(&state.cluster, &moving);
    if let Some(key) = left.first() {
        context.plan_soon();
        return Err(ValidationError::Blocked(format!("Pod {key} has nowhere to go")));
    }
    if !command.held.is_empty() {
        let is_ours =
            |host: &Host| state.cluster.parts_of(host).0.is_some_and(|claim| ownership::is_ours(context, state, claim));
        let added = hosts
            .iter()
            .filter(|host| {
                !must_go && !command.held.contains(host) && is_ours(host) && state.cluster.is_initialized(host)
            })
            .cloned()
            .collect_vec();
        command.held.extend(added);
    }
    if hosts.iter().all(|host| state.cluster.is_initialized(host)) { Ok(()) } else { Err(ValidationError::Starting) }
}

/// In dollars an hour: its largest share of its node, at that node's price.
fn price_of_room(cluster: &ClusterState, pod: &PodRecord) -> f64 {
    let Some(node) = pod.node.as_ref().and_then(|node| cluster.nodes().get(node)) else { return 0.0 };
    let shares =
        pod.shape().requests.iter().map(|(name, asked)| asked as f64 / node.allocatable.get(name).max(1) as f64);
    shares.fold(0.0, f64::max) * cluster.price_of_node(node).unwrap_or_default().dollars()
}
