//! Whether a group's machine may go, and what happens when it must stay after all.

use std::collections::BTreeMap;
use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;
use rustc_hash::FxHashSet;
use tonnage_api::marks;
use tonnage_model::{Name, Taint, keys};
use tonnage_provider::groups::Member;
use tonnage_state::{ClaimRecord, ClusterState, Host, Key, PodRecord, Role, Survey};

use crate::conditions::{DISRUPTION_REASON, DRAINED, OCCUPIED, REMOVED, TERMINATING};
use crate::context::Context;
use crate::events::Subject;
use crate::metric;
use crate::state::State;
use crate::state::groups::group::NodeGroupState;
use crate::supply::limits;
use crate::supply::limits::Limit;

/// Between two tries at removing machines that have failed or never came.
pub const CLEANUP_PAUSE: Duration = Duration::from_secs(60);

pub fn may_scale_down(context: &Context, state: &State) -> bool {
    let rules = &context.settings.groups;
    rules.scale_down_enabled && state.groups.counts(&state.cluster, rules).is_healthy(rules)
}

/// Why a machine that has been chosen, or is being drained, must stay for its group's sake or by the group flags.
pub fn objection(context: &Context, state: &State, claim: &ClaimRecord) -> Option<String> {
    let (cluster, rules) = (&state.cluster, &context.settings.groups);
    let Some(group) = state.groups.by_id.get(claim.group()?) else { return Some("its group is gone".into()) };
    if group.pool.as_ref() != claim.pool() || (!claim.is_deleting() && group.room_to_shrink(cluster) < 0) {
        return Some(format!("{} is at its minimum, or cannot shrink now", group.id()));
    }
    if group.is_all_or_nothing() && group.claims(cluster).any(|other| !other.is_chosen && !other.is_deleting()) {
        return Some(format!("{} shrinks only as a whole", group.id()));
    }
    let node = cluster.nodes_of(claim).next().filter(|_| group.pool.is_none())?;
    cluster.blocking_pod(node, &rules.blockers(&state.groups.controllers))
}

/// The same for a drain, with what protects its node and pods. Budgets are left to the Eviction API.
pub fn objection_to_drain(context: &Context, state: &State, claim: &ClaimRecord) -> Option<String> {
    state.cluster.why_drain_must_end(&Host::Claim(claim.name.clone())).or_else(|| objection(context, state, claim))
}

pub fn drain_began(context: &Context, claim: &ClaimRecord) -> Timestamp {
    claim.object.metadata.deletion_timestamp.as_ref().map_or(context.now, |time| time.0)
}

/// The pods that have yet to leave. One that tolerates the taint and has come back would do so for ever.
pub fn remaining_pods<'c>(
    context: &Context,
    cluster: &'c ClusterState,
    claim: &'c ClaimRecord,
) -> impl Iterator<Item = (&'c Key, &'c PodRecord)> + use<'c> {
    let (taint, began) = (Taint::no_schedule(marks::TO_BE_DELETED), drain_began(context, claim));
    let is_back =
        move |pod: &PodRecord| pod.created > began && pod.has_controller() && pod.shape().node_rules.tolerates(&taint);
    let pods = cluster.nodes_of(claim).flat_map(|node| cluster.pods_on(&node.name));
    pods.filter(move |(_, pod)| pod.role != Role::Static && !pod.is_long_gone(cluster.now()) && !is_back(pod))
}

/// Why a machine that waits for its provider to remove it must stay after all.
pub fn objection_to_removal(context: &Context, state: &State, claim: &ClaimRecord) -> Option<String> {
    // Only a machine that the cloud has taken back is removed without a drain.
    if !claim.has_reached(DRAINED) {
        return state
            .cluster
            .nodes_of(claim)
            .any(|node| node.is_ready == Some(true))
            .then(|| "It is Ready again".into());
    }
    let landed = remaining_pods(context, &state.cluster, claim).find(|(_, pod)| pod.role != Role::Daemon);
    landed.map(|(key, _)| format!("Pod {key} has landed on it")).or_else(|| objection_to_drain(context, state, claim))
}

/// Whether the machines are still as unused as when their removal was decided.
pub fn are_still_unused(context: &Context, state: &State, group: &str, members: &[Member]) -> bool {
    let Some(group) = state.groups.by_id.get(group) else { return false };
    members.iter().all(|member| match group.members.get(&member.id).and_then(|name| state.cluster.claims().get(name)) {
        Some(claim) => claim.has_reached(TERMINATING) && objection_to_removal(context, state, claim).is_none(),
        None => member.node.is_empty() && group.unregistered.get(&member.id).is_some_and(|machine| machine.is_absent),
    })
}

/// Keeps a machine whose removal has failed. Its lifecycle then opens its node again.
pub fn give_up(context: &Context, cluster: &mut ClusterState, group: &mut NodeGroupState, claim: &Name, why: &str) {
    let is_spot_eviction = |claim: &ClaimRecord| claim.has_reached(TERMINATING) && !claim.has_reached(DRAINED);
    if cluster.claims().get(claim).is_some_and(is_spot_eviction) {
        group.not_before.cleanup = context.after(CLEANUP_PAUSE);
    } else {
        group.history.failed_removal = Some(context.now);
    }
    cluster.edit_member(claim, |member| {
        member.object.metadata.deletion_timestamp = None;
        for condition in [DISRUPTION_REASON, OCCUPIED, DRAINED, TERMINATING, REMOVED] {
            member.object.status.get_or_insert_default().conditions.remove(condition);
        }
    });
    cluster.cancel_move(claim);
    context.count(&metric::GROUP_ERRORS, &["cloudProviderError"]);
    context.wake_claim(claim);
    let Some(node) = cluster.parts_of(&Host::Claim(claim.clone())).1 else { return };
    tracing::warn!(node = %node.name, group = %group.id(), cause = why, "a node stays, since its removal has failed");
    context.warning(Subject::node(node), "ScaleDownFailed", why);
    cluster.withdraw_pods_on(&node.name.clone());
}

/// Keeps a NodePool's commands from taking a group below its minimum, or the cluster below its own.
pub fn keep_minimums(context: &Context, state: &mut State, survey: &mut Survey) {
    let rules = &context.settings.groups;
    let mut limits = limits::cluster_limits(&mut state.cluster, rules);
    let may_shrink = may_scale_down(context, state);
    let shrinking = state.groups.by_id.iter().filter(|(_, group)| may_shrink && !group.is_all_or_nothing());
    let mut room: BTreeMap<_, _> = shrinking.map(|(id, group)| (id, group.room_to_shrink(&state.cluster))).collect();

    let (nodes, mut kept) = (&survey.review.snapshot.nodes, FxHashSet::default());
    let candidates = survey.review.candidates.iter().map(|candidate| candidate.node);
    for at in candidates.sorted_by_key(|at| nodes[*at].residents.requested().get(keys::CPU)) {
        let Some(id) = nodes[at].labels.get(keys::GROUP) else { continue };
        let charge = |limit: &Limit| limit.charge(&nodes[at].labels, &nodes[at].capacity);
        let is_above_limits = limits.iter().all(|limit| limit.min == 0 || limit.staying - charge(limit) >= limit.min);
        match room.get_mut(id).filter(|room| **room > 0 && is_above_limits) {
            Some(room) => {
                *room -= 1;
                for limit in &mut limits {
                    limit.staying -= charge(limit);
                }
            }
            None => {
                kept.insert(at);
            }
        }
    }
    let why = "Its group or the cluster is at its minimum, or cannot shrink now.";
    survey.retain(|candidate, _| kept.contains(&candidate.node).then_some(why));
}
