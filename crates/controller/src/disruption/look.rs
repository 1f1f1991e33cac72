//! The second look: whether a move is still right for the cluster as it is now.

use std::sync::Arc;

use itertools::Itertools;
use jiff::Timestamp;
use rustc_hash::FxHashMap;
use tonnage_model::{Name, Reason, Snapshot};
use tonnage_solver::Scheduler;
use tonnage_state::convert::Consolidation;
use tonnage_state::{Host, Key, Obstacle};

use super::moves::Undertaking;
use crate::state::State;
use crate::upkeep::Standards;
use crate::{Context, groups};

/// Why a move cannot drain yet, or at all.
pub enum Hitch {
    /// A replacement is on its way.
    Starting,
    /// It may pass.
    Waiting(String),
    /// The cluster has changed.
    Outdated(String),
    Failed(String),
    /// A write for this claim has failed, which says nothing against the others.
    Refused(Name, String),
}

/// The hitch that matters most.
pub fn look(context: &Context, state: &mut State, undertaking: &Undertaking) -> Result<(), Hitch> {
    if !state.is_leading {
        return Err(Hitch::Outdated("this process no longer leads".into()));
    }
    let checks = [replacements(state, undertaking), permission(context, state, undertaking), pods(state, undertaking)];
    let weight = |hitch: &Hitch| match hitch {
        Hitch::Waiting(_) => 0,
        Hitch::Starting => 1,
        Hitch::Outdated(_) => 2,
        Hitch::Failed(_) | Hitch::Refused(..) => 3,
    };
    checks.into_iter().flatten().max_by_key(weight).map_or_else(|| places(state, undertaking), Err)
}

/// The machines of the move that nobody has deleted meanwhile.
fn remaining(state: &State, undertaking: &Undertaking) -> impl Iterator<Item = Host> {
    let claims = undertaking.removed.iter().filter_map(|name| state.inventory.claims().get(name));
    claims.filter(|claim| !claim.is_deleting()).map(|claim| Host::Claim(claim.name.clone()))
}

fn replacements(state: &State, undertaking: &Undertaking) -> Vec<Hitch> {
    let each = undertaking.replacements.iter().filter_map(|name| {
        let host = Host::Claim(name.clone());
        match state.inventory.parts_of(&host) {
            (None, _) => Some(Hitch::Failed(format!("its replacement {name} gave no node"))),
            _ if state.inventory.is_departing(&host) => {
                Some(Hitch::Failed(format!("its replacement {name} is leaving")))
            }
            (_, Some(node)) if state.inventory.is_initialized(&host) && node.is_ready == Some(true) => None,
            _ => Some(Hitch::Starting),
        }
    });
    each.collect()
}

/// Whether the pools, the nodes and their pods still allow it.
fn permission(context: &Context, state: &State, undertaking: &Undertaking) -> Vec<Hitch> {
    let (inventory, reason, now) = (&state.inventory, undertaking.reason, Timestamp::now());
    let (standards, allowances) = (Standards::new(context, state), inventory.allowances(now));
    let hosts = remaining(state, undertaking).collect_vec();
    let leaving = hosts.iter().filter_map(|host| inventory.parts_of(host).0?.pool()).counts();
    let committed = state.moves.committed.iter().filter_map(|name| inventory.claims().get(name));
    let committed =
        committed.filter(|claim| claim.is_chosen && !claim.is_deleting()).filter_map(|claim| claim.pool()).counts();
    let each = hosts.iter().filter_map(|host| {
        let claim = inventory.parts_of(host).0?;
        if claim.group().is_some() {
            let obstacle = || inventory.obstacle(host, false).filter(|_| claim.pool().is_none());
            let objection = groups::objection(context, state, claim)
                .or_else(|| obstacle().map(|(Obstacle::Protected(why) | Obstacle::PodBudget(why))| why));
            if objection.is_some() || claim.pool().is_none() {
                return objection.map(Hitch::Outdated);
            }
        }
        let Some((pool, standard)) = claim.pool().zip(standards.of(claim)) else {
            return Some(Hitch::Outdated("its NodePool is gone or invalid".into()));
        };
        let is_due = match reason {
            Reason::Drifted => standards.drift(state, claim).is_some(),
            Reason::Empty => standard.rules.consolidate_after.is_some(),
            Reason::Underutilized => {
                standard.rules.consolidate_after.is_some() && standard.rules.policy != Consolidation::WhenEmpty
            }
        };
        let allowance = allowances.get(pool).copied().unwrap_or_default();
        let allowed = standard.rules.allowed(reason, allowance.nodes, now);
        match inventory.obstacle(host, reason == Reason::Drifted) {
            _ if !is_due => Some(Hitch::Outdated(format!("NodePool {pool} has changed"))),
            _ if allowed < leaving[pool] => Some(Hitch::Outdated(format!("the budget of NodePool {pool} has shrunk"))),
            Some(Obstacle::Protected(why)) => Some(Hitch::Outdated(why)),
            Some(Obstacle::PodBudget(why)) => Some(Hitch::Waiting(why)),
            None => (allowance.out_of_service - allowance.chosen + committed.get(pool).unwrap_or(&0) + leaving[pool]
                > allowed)
                .then(|| Hitch::Waiting(format!("the budget of NodePool {pool} is spent"))),
        }
    });
    each.collect()
}

/// Whether each pod has a place that is ready. Only a drifted node is worth finding new places for.
fn pods(state: &State, undertaking: &Undertaking) -> Vec<Hitch> {
    let (inventory, must_go) = (&state.inventory, undertaking.reason == Reason::Drifted);
    let nodes =
        remaining(state, undertaking).filter_map(|host| inventory.parts_of(&host).1.map(|node| node.name.clone()));
    let nodes = nodes.collect_vec();
    let on_them = nodes.iter().flat_map(|node| inventory.pods_on(node)).filter(|(_, pod)| pod.comes_back());
    let each =
        on_them.filter_map(|(key, pod)| match pod.nominated.as_ref().filter(|host| !inventory.is_departing(host)) {
            _ if !must_go && !undertaking.pods.contains_key(&pod.uid) => {
                Some(Hitch::Outdated(format!("Pod {key} has landed on it")))
            }
            Some(host) => (!inventory.is_initialized(host)).then_some(Hitch::Starting),
            // It is no demand, and the node's deadline removes it all the same.
            None if must_go && !inventory.will_move(pod) => None,
            None if must_go => Some(Hitch::Waiting(format!("Pod {key} has nowhere to go"))),
            None => Some(Hitch::Outdated(format!("Pod {key} has lost its place"))),
        });
    each.collect()
}

/// Replays the pods onto their places, through the scheduler's filters.
fn places(state: &mut State, undertaking: &Undertaking) -> Result<(), Hitch> {
    let nodes = remaining(state, undertaking)
        .filter_map(|host| Some(state.inventory.parts_of(&host).1?.name.clone()))
        .collect_vec();
    let pods = nodes.iter().flat_map(|node| state.inventory.pods_on(node));
    let seats: Vec<(Key, Host, _)> = pods
        .filter_map(|(key, pod)| Some((key.clone(), pod.nominated.clone()?, state.inventory.whole_next_shape(pod))))
        .collect();
    if seats.is_empty() {
        return Ok(());
    }
    let inventory = &mut state.inventory;
    seats.iter().for_each(|(key, ..)| inventory.withdraw(key));
    let hosts = inventory.hosts();
    let machines = hosts.iter().map(|host| inventory.planned_node(host)).collect_vec();
    let cluster = Snapshot { namespaces: inventory.namespace_labels(), ..Snapshot::default() };
    let positions: FxHashMap<_, _> = hosts.iter().zip(0..).collect();
    let (known, lost): (Vec<_>, Vec<_>) = seats.iter().partition(|(_, host, _)| positions.contains_key(host));
    let replay = known.iter().map(|(_, host, shape)| (&**shape, positions[host])).collect_vec();
    let refused = Scheduler::new(&cluster, machines.iter().map(Arc::as_ref).collect()).seat_all(&replay);
    for (_, (key, host, _)) in known.iter().enumerate().filter(|(at, _)| !refused.contains(at)) {
        inventory.nominate(key, host);
    }
    let Some((key, ..)) = refused.first().map(|&at| known[at]).or(lost.first().copied()) else { return Ok(()) };
    let why = format!("Pod {key} no longer fits its place");
    Err(if undertaking.reason == Reason::Drifted { Hitch::Waiting(why) } else { Hitch::Outdated(why) })
}
