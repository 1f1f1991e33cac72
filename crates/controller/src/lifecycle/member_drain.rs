//! Drains a group's node by Cluster Autoscaler's rules: within a time limit, and given up if a pod will not go.

use std::time::Duration;

use futures::future::join_all;
use itertools::Itertools;
use jiff::Timestamp;
use serde_json::json;
use tonnage_api::marks;
use tonnage_api::objects::Taint;
use tonnage_state::{ClaimRecord, Host, Key, NodeRecord, Obstacle, PodRecord, Role};

use super::drain::{self, Drain};
use super::{AGAIN, Step, WHEN_CHANGED, termination};
use crate::Context;
use crate::events::Subject;
use crate::groups::{self, REMOVED, TERMINATING};
use crate::state::State;

/// The taint that goes before a drain.
pub fn doom() -> Taint {
    Taint { value: Timestamp::now().as_second().to_string(), ..Taint::new(marks::TO_BE_DELETED, "NoSchedule") }
}

fn began(claim: &ClaimRecord) -> Timestamp {
    claim.object.metadata.deletion_timestamp.as_ref().map_or_else(Timestamp::now, |time| time.0)
}

fn since(time: Timestamp) -> Duration {
    Timestamp::now().duration_since(time).try_into().unwrap_or_default()
}

/// The pods that have yet to leave. One that tolerates the taint and has come back would do so for ever.
fn lingering<'s>(state: &'s State, claim: &'s ClaimRecord) -> impl Iterator<Item = (&'s Key, &'s PodRecord)> {
    let taint = tonnage_model::Taint::no_schedule(marks::TO_BE_DELETED);
    let is_back = move |pod: &PodRecord| {
        pod.created > began(claim) && pod.has_controller() && pod.shape().node_rules.tolerates(&taint)
    };
    let pods = state.inventory.nodes_of(claim).flat_map(|node| state.inventory.pods_on(&node.name));
    pods.filter(move |(_, pod)| pod.role != Role::Static && !pod.is_long_gone(jiff::Timestamp::now()) && !is_back(pod))
}

/// Why a machine that waits for its removal must stay after all.
pub fn last_objection(context: &Context, state: &State, claim: &ClaimRecord) -> Option<String> {
    // Only a machine that the cloud has taken back is removed without a drain.
    if !claim.has_reached("Drained") {
        return state
            .inventory
            .nodes_of(claim)
            .any(|node| node.is_ready == Some(true))
            .then(|| "It is Ready again".into());
    }
    let landed = lingering(state, claim).find(|(_, pod)| pod.role != Role::Daemon);
    landed.map(|(key, _)| format!("Pod {key} has landed on it")).or_else(|| objection(context, state, claim))
}

fn give_up(context: &Context, claim: &ClaimRecord, why: &str) -> Step {
    let State { inventory, groups, moves, .. } = &mut *context.state.lock();
    if let Some(account) = claim.group().and_then(|id| groups.accounts.get_mut(id)) {
        groups::give_up(context, inventory, account, &claim.name, why);
        moves.note_failure(std::slice::from_ref(&claim.name), &[]);
    }
    AGAIN
}

async fn close(context: &Context, node: &NodeRecord) -> Result<(), crate::cluster::Error> {
    let edit = |node: &NodeRecord| {
        let taints =
            node.taints.iter().cloned().chain((!node.has_taint(marks::TO_BE_DELETED)).then(doom)).collect_vec();
        let cordons = context.settings.groups.cordon_node_before_terminating && !node.is_cordoned;
        let patch = json!({"metadata": {"annotations": {marks::DRAINING: "cordon"}}, "spec": {"taints": taints, "unschedulable": true}});
        if cordons {
            Some(patch)
        } else {
            (taints.len() > node.taints.len()).then(|| json!({"spec": {"taints": taints}}))
        }
    };
    context.edit_node(node, edit).await
}

/// What has turned against the removal since the node was chosen. Evictions are left to meet the budgets.
fn objection(context: &Context, state: &State, claim: &ClaimRecord) -> Option<String> {
    match state.inventory.obstacle(&Host::Claim(claim.name.clone()), false) {
        Some(Obstacle::Protected(why)) => Some(why),
        _ => groups::objection(context, state, claim),
    }
}

pub async fn drain(context: &Context, claim: &ClaimRecord, node: &NodeRecord) -> Step {
    let rules = &context.settings.groups;
    close(context, node).await?;
    if claim.has_reached(TERMINATING) {
        let stays = {
            let state = context.state.lock();
            let account = claim.group().and_then(|id| state.groups.accounts.get(id));
            let is_unsent =
                || account.is_some_and(|own| own.still_there(&state.inventory).any(|other| other.name == node.name));
            last_objection(context, &state, claim).filter(|_| is_unsent())
        };
        return match stays {
            Some(why) => give_up(context, claim, &why),
            None if claim.has_reached(REMOVED) => WHEN_CHANGED,
            None => Ok(termination::RETRY),
        };
    }
    let (pods, objection, is_steered, has_volumes) = {
        let state = context.state.lock();
        let pods = lingering(&state, claim).map(|(key, pod)| (key.clone(), pod.clone())).collect_vec();
        let has_volumes = !state.inventory.attached_volumes(&node.name, PodRecord::is_fixture).is_empty();
        (pods, objection(context, &state, claim), state.moves.steers(&claim.name), has_volumes)
    };
    if let Some(why) = objection {
        return give_up(context, claim, &why);
    }
    let (mut daemons, others): (Vec<_>, Vec<_>) = pods.into_iter().partition(|(_, pod)| pod.role == Role::Daemon);
    let evict = async |(key, pod): &(Key, PodRecord)| {
        let most_grace = Some(rules.max_graceful_termination_sec);
        drain::evict(context, node, (key, pod), Drain { reason: "ScaleDown", is_chosen: true, most_grace }).await
    };
    let stuck = others.iter().find(|(_, pod)| pod.deleted.is_none());
    if let Some((key, pod)) =
        stuck.filter(|_| claim.has_reached("Occupied") && since(began(claim)) > rules.max_pod_eviction_time)
    {
        context.events.warning(
            Subject::pod(key, &pod.uid),
            "ScaleDownFailed",
            "It could not be evicted in time".into(),
        );
        return give_up(context, claim, &format!("Pod {key} could not be evicted within --max-pod-eviction-time"));
    }
    if !others.is_empty() {
        context.update_claim(claim, |status| status.conditions.set_true("Occupied", jiff::Timestamp::now())).await?;
        // A critical pod that found every node held would preempt others.
        join_all(
            others.iter().filter(|(_, pod)| pod.deleted.is_none() && !(is_steered && pod.is_critical())).map(&evict),
        )
        .await;
        return Ok(termination::RETRY);
    }

    let Some(drained) = claim.conditions().and_then(|conditions| conditions.true_since("Drained")) else {
        context.update_claim(claim, |status| status.conditions.set_true("Drained", jiff::Timestamp::now())).await?;
        return AGAIN;
    };
    if (node.delays_deletion || has_volumes) && since(drained) < rules.node_deletion_delay_timeout {
        return Ok(termination::RETRY);
    }
    // Daemons are given the chance to end well, but keep no node.
    let by_default = if claim.has_reached("Occupied") {
        rules.daemonset_eviction_for_occupied_nodes
    } else {
        rules.daemonset_eviction_for_empty_nodes
    };
    daemons.retain(|(_, pod)| pod.created <= drained && pod.daemon_eviction().unwrap_or(by_default));
    let evicted = join_all(daemons.iter().filter(|(_, pod)| pod.deleted.is_none()).map(&evict)).await;
    if evicted.contains(&true) || daemons.iter().any(|(_, pod)| pod.deleted.is_some() && node.is_ready == Some(true)) {
        return Ok(termination::RETRY);
    }
    context.update_claim(claim, |status| status.conditions.set_true(TERMINATING, jiff::Timestamp::now())).await?;
    context.wake_groups.notify_one();
    Ok(termination::RETRY)
}
