//! Chooses a group's next change. A group has one at a time.

use std::collections::BTreeMap;

use itertools::Itertools;
use tonnage_api::crd::NodeClaim;
use tonnage_model::Name;
use tonnage_provider::groups::{Failure, Member, State as InstanceState};
use tonnage_state::{ClaimRecord, ClusterState, Host, NodeRecord};

use super::removal::CLEANUP_PAUSE;
use crate::action::GroupChange;
use crate::conditions::{REMOVED, TERMINATING};
use crate::context::Context;
use crate::state::groups::group::NodeGroupState;
use crate::supply::limits;
use crate::writes::claim;

/// In one change.
const MOST_FOR_A_MINIMUM: u32 = 1000;

fn member(id: &Name, node: &NodeRecord) -> Member {
    let (provider_id, labels) = (node.provider_id.clone(), node.labels.clone());
    Member { id: id.clone(), provider_id, node: node.name.clone(), labels, annotations: BTreeMap::new() }
}

/// How many more of the group's machines the cluster's limits allow.
fn within_limits(context: &Context, cluster: &mut ClusterState, group: &NodeGroupState) -> u32 {
    let template = group.new_node(cluster);
    let each = limits::cluster_limits(cluster, &context.settings.groups).into_iter().filter_map(|limit| {
        limit.max.saturating_sub(limit.used).checked_div(limit.charge(&template.labels, &template.capacity))
    });
    each.min().unwrap_or(0).clamp(0, u32::MAX.into()) as u32
}

fn growth(
    context: &Context,
    cluster: &mut ClusterState,
    group: &mut NodeGroupState,
    is_healthy: bool,
) -> Option<GroupChange> {
    let (rules, short) = (&context.settings.groups, group.listed.min.saturating_sub(group.target()));
    if rules.enforce_node_group_min_size
        && short > 0
        && is_healthy
        && group.can_grow(context.now)
        && group.counts(cluster, rules).is_healthy(rules)
    {
        for _ in 0..short.min(within_limits(context, cluster, group)).min(MOST_FOR_A_MINIMUM) {
            let name = group.add_claim(context, cluster, NodeClaim::default());
            group.pending.ordered.push(name);
        }
    }
    let count = Some(group.pending.ordered.len() as u32).filter(|count| *count > 0)?;
    let rest = if group.is_all_or_nothing() { group.listed.max.saturating_sub(group.target()) } else { 0 };
    if rest > 0 && rest > within_limits(context, cluster, group) {
        let failure =
            Failure::new("ResourceLimitReached", "it grows only as a whole, which would pass the cluster's limits");
        group.backoff.pause(failure, context.after(CLEANUP_PAUSE));
        claim::forget_all(context, cluster, std::mem::take(&mut group.pending.ordered));
        return None;
    }
    group.pending.sending = std::mem::take(&mut group.pending.ordered);
    Some(GroupChange::Grow(count + rest))
}

fn removal_of_drained(context: &Context, cluster: &ClusterState, group: &mut NodeGroupState) -> Option<GroupChange> {
    let drained = group.members.iter().filter_map(|(id, name)| match cluster.parts_of(&Host::Claim(name.clone())) {
        (Some(claim), Some(node)) if !claim.has_reached(REMOVED) => {
            Some((claim.conditions()?.true_since(TERMINATING)?, member(id, node)))
        }
        _ => None,
    });
    let (since, members): (Vec<_>, Vec<_>) = drained.unzip();
    let is_draining = |claim: &ClaimRecord| (claim.is_chosen || claim.is_deleting()) && !claim.has_reached(TERMINATING);
    if context.since(since.into_iter().min()?) < context.settings.groups.node_deletion_batcher_interval
        || (group.is_all_or_nothing() && group.claims(cluster).any(is_draining))
    {
        return None;
    }
    let each =
        members.iter().map(|member| (member.id.clone(), super::report::kind_of_scale_down(cluster, group, member)));
    group.removing = each.collect();
    Some(GroupChange::Remove(members))
}

/// For machines that have failed or never came.
fn cleanup(context: &Context, cluster: &ClusterState, group: &NodeGroupState) -> Option<GroupChange> {
    let (rules, size) = (&context.settings.groups, group.size().filter(|_| group.listed.keeps_machines.is_none())?);
    let above_minimum = |count: u32| count.saturating_sub(group.listed.min) as usize;
    for (are_failed, ignores_minimum) in
        [(true, rules.force_delete_failed_nodes), (false, rules.force_delete_unregistered_nodes)]
    {
        let dead = size.instances.iter().filter(|instance| {
            let machine = group.unregistered.get(&instance.id).filter(|_| !group.removals.contains_key(&instance.id));
            machine.filter(|machine| machine.is_absent).is_some_and(|machine| match instance.state {
                InstanceState::Failed(_) | InstanceState::Evicted => are_failed,
                InstanceState::Creating | InstanceState::Running => {
                    !are_failed && context.since(machine.since) >= group.provision_time(rules)
                }
                InstanceState::Deleting | InstanceState::Stopped => false,
            })
        });
        let dead = dead.take(if ignores_minimum { usize::MAX } else { above_minimum(size.living()) });
        let members = dead.map(|instance| Member { id: instance.id.clone(), ..Member::default() }).collect_vec();
        if !members.is_empty() {
            let unmatched =
                cluster.nodes().values().filter(|node| node.is_ready == Some(true) && cluster.claim_of(node).is_none());
            let unmatched = unmatched.map(|node| member(&node.provider_id, node)).collect();
            return Some(GroupChange::RemoveUnregistered { members, ignores_minimum, unmatched });
        }
    }
    let count = group.written_off.min(above_minimum(size.target)) as u32;
    (count > 0).then_some(GroupChange::Cancel(count))
}

/// `is_healthy` is of the whole cluster.
pub fn next(
    context: &Context,
    cluster: &mut ClusterState,
    group: &mut NodeGroupState,
    is_healthy: bool,
) -> Option<GroupChange> {
    if group.not_before.growth <= context.now
        && let Some(change) = growth(context, cluster, group, is_healthy)
    {
        return Some(change);
    }
    if group.not_before.removal <= context.now
        && let Some(change) = removal_of_drained(context, cluster, group)
    {
        return Some(change);
    }
    let is_ours_to_clean = context.settings.groups.scale_down_enabled || group.history.growth.is_some();
    if group.not_before.cleanup <= context.now && is_healthy && is_ours_to_clean {
        cleanup(context, cluster, group)
    } else {
        None
    }
}
