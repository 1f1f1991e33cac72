//! Takes a provider's answer to a change into the state.

use std::time::Duration;

use itertools::Itertools;
use tonnage_model::Name;
use tonnage_provider::groups::{Error as GroupError, Failure, Grant, Member, State as InstanceState};
use tonnage_state::{ClusterState, Host};

use super::removal::{self, CLEANUP_PAUSE};
use super::report;
use crate::action::{GroupChange, GroupChangeResult};
use crate::conditions::TERMINATING;
use crate::context::Context;
use crate::metric;
use crate::state::State;
use crate::state::groups::group::{NodeGroupState, Removal, UnansweredGrowth};
use crate::state::leftovers::Leftover;
use crate::writes::claim;

/// How long a scale-up that got no answer has to show in the target.
const ANSWER_MAY_LAG: Duration = Duration::from_secs(45);
/// Pods wait this long for a provider that says "later", before they try another group.
const GROWTH_PATIENCE: Duration = Duration::from_secs(30);
/// A drained node waits this long for it.
const REMOVAL_PATIENCE: Duration = Duration::from_mins(10);
/// How long a node stays closed for a removal that was accepted, and for one that got no answer.
const REMOVAL_TAKES: Duration = Duration::from_mins(30);
const UNANSWERED_REMOVAL_TAKES: Duration = Duration::from_mins(5);

pub fn apply(context: &Context, state: &mut State, id: &Name, change: &GroupChange, result: GroupChangeResult) {
    let State { cluster, groups, leftovers, .. } = state;
    let Some(group) = groups.by_id.get_mut(id) else {
        if let (GroupChange::Remove(members), Err(GroupError::Later(..) | GroupError::Refused(_))) = (change, &result) {
            for node in members.iter().filter_map(|member| cluster.nodes().get(&member.node)) {
                leftovers.add(context, node, Leftover::Reopen);
            }
        }
        return;
    };

    (group.is_changing, group.revision) = (false, group.revision + 1);
    match change {
        GroupChange::Grow(count) => {
            let (granted, charges) = (growth(context, cluster, group, *count, result), group.listed.quotas.clone());
            for quota in groups.by_id.values_mut().flat_map(|group| &mut group.listed.quotas) {
                let charge = charges.iter().find(|charge| charge.name == quota.name);
                quota.left -= charge.map_or(0, |charge| charge.each * i64::from(granted));
            }
        }
        GroupChange::Remove(members) => removal_of_drained(context, cluster, group, members, result.map(drop)),
        GroupChange::RemoveUnregistered { members, .. } => cleanup(context, group, members, result.map(drop)),
        GroupChange::Cancel(_) => cleanup(context, group, &[], result.map(drop)),
    }
}

/// Returns how many machines the target has gained.
fn growth(
    context: &Context,
    cluster: &mut ClusterState,
    group: &mut NodeGroupState,
    asked: u32,
    result: GroupChangeResult,
) -> u32 {
    let mut sent = std::mem::take(&mut group.pending.sending);
    let is_certain = result.is_ok();
    let (count, failure) = match result {
        Ok(Grant { count, shortfall }) => {
            if let Some(unanswered) = &mut group.unanswered {
                unanswered.target += count;
            }
            (count, shortfall)
        }
        Err(GroupError::Refused(failure)) => (0, Some(failure)),
        Err(GroupError::Unknown(cause)) => {
            let target = group.size().map_or(0, |size| size.target) + asked;
            group.unanswered = Some(UnansweredGrowth { target, until: context.after(ANSWER_MAY_LAG), cause });
            (asked, None)
        }
        Err(GroupError::Later(wait, cause)) => {
            tracing::warn!(group = %group.id(), cause, "a scale-up must wait");
            let ages = sent.iter().filter_map(|name| cluster.claims().get(name)).map(|claim| claim.age(context.now));
            if ages.max().unwrap_or_default().saturating_add(wait) <= GROWTH_PATIENCE {
                group.not_before.growth = context.after(wait);
                group.pending.ordered.append(&mut sent);
            } else {
                group.backoff.pause(Failure::new("Unavailable", cause), context.after(wait));
            }
            (0, None)
        }
    };
    claim::forget_all(context, cluster, sent.split_off(sent.len().min(count as usize)));
    group.pending.awaited.append(&mut sent);
    if let Ok(size) = &mut group.listed.size {
        size.target = size.target.saturating_add(count);
    }
    if count > 0 && is_certain {
        report::grown(context, group, count);
    }
    if let Some(failure) = failure {
        report::growth_failed(context, group, failure);
    }
    count
}

fn note_removed(context: &Context, group: &mut NodeGroupState, members: &[Member], is_certain: bool) {
    let until = context.after(if is_certain { REMOVAL_TAKES } else { UNANSWERED_REMOVAL_TAKES });
    group.removals.extend(members.iter().map(|member| (member.id.clone(), Removal { until, is_certain })));
    let Some(size) = group.listed.size.as_mut().ok().filter(|_| is_certain) else { return };
    for instance in size.instances.iter_mut().filter(|instance| members.iter().any(|member| member.id == instance.id)) {
        if std::mem::replace(&mut instance.state, InstanceState::Deleting) != InstanceState::Deleting {
            size.target = size.target.saturating_sub(1);
        }
    }
}

fn removal_of_drained(
    context: &Context,
    cluster: &mut ClusterState,
    group: &mut NodeGroupState,
    members: &[Member],
    result: Result<(), GroupError>,
) {
    match &result {
        Ok(()) => {
            group.history.removal = Some(context.now);
            note_removed(context, group, members, true);
            for member in members {
                report::removed(context, group, member);
            }
        }
        Err(GroupError::Later(wait, _)) => group.not_before.removal = context.after(*wait),
        Err(error) => {
            tracing::warn!(group = %group.id(), %error, "cannot remove drained nodes");
            if matches!(error, GroupError::Unknown(_)) {
                note_removed(context, group, members, false);
            }
        }
    }
    group.removing.clear();
    for name in members.iter().filter_map(|member| group.members.get(&member.id).cloned()).collect_vec() {
        context.wake_claim(&name);
        let (Some(claim), Some(_)) = cluster.parts_of(&Host::Claim(name.clone())) else { continue };
        let since = claim.conditions().and_then(|conditions| conditions.true_since(TERMINATING));
        match &result {
            Ok(()) | Err(GroupError::Unknown(_)) => {}
            Err(GroupError::Later(..)) if since.is_none_or(|since| context.since(since) < REMOVAL_PATIENCE) => {}
            Err(error) => {
                removal::give_up(context, cluster, group, &name, &format!("Its machine cannot be removed: {error}"))
            }
        }
    }
}

/// Without `members`, it was the target that was to be lowered.
fn cleanup(context: &Context, group: &mut NodeGroupState, members: &[Member], result: Result<(), GroupError>) {
    let id = group.id().clone();
    let pause = match result {
        Ok(()) if members.is_empty() => CLEANUP_PAUSE,
        Ok(()) => {
            let machines = members.iter().map(|member| &member.id).join(", ");
            tracing::warn!(group = %id, machines, "removed machines that had no Node");
            let message = format!("Removed machines of {id} that had no Node: {machines}");
            context.normal(context.status_map(), "DeleteUnregistered", message);
            context.measure(&metric::UNREGISTERED_REMOVED, &[], members.len() as f64);
            return note_removed(context, group, members, true);
        }
        Err(GroupError::Later(wait, _)) => wait,
        Err(error) => {
            let reason = if members.is_empty() { "FailedToRevertScaleUp" } else { "DeleteUnregisteredFailed" };
            tracing::warn!(group = %id, %error, "cannot clear away machines that never came");
            context.warning(context.status_map(), reason, format!("{id}: {error}"));
            CLEANUP_PAUSE
        }
    };
    group.not_before.cleanup = context.after(pause);
}
