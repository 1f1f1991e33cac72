//! Takes the changes that are ready out of the queue. Each is judged again at this last moment.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tonnage_state::vertical::RESOURCES;
use tonnage_state::{ClusterState, ControllerPods, PodRecord, Role};
use tonnage_vertical::{Action, Proposal, Tolerance};

use super::headroom::Growth;
use super::queue::{BeforeEviction, COMES_BACK_WITHIN, Change, ChangeQueue, LONGEST_WAIT, RecentChange};
use crate::context::Context;
use crate::settings::VerticalSettings;
use crate::state::State;
use crate::state::holds::HoldOwner;

/// Few enough that the judgement is still fresh for the last.
pub const MOST_AT_ONCE: usize = 16;

pub fn take(context: &Context, state: &mut State, settings: &VerticalSettings, queue: &mut ChangeQueue) -> Vec<Change> {
    let kept_for = COMES_BACK_WITHIN.max(settings.updater_interval * 2);
    queue.recent.retain(|_, change| context.since(change.made) < kept_for);
    let due = if queue.is_idle(context.now) { Vec::new() } else { judge_all(context, state, settings, queue) };
    let away = queue.recent.values().filter(|change| change.is_away(context.now));
    state.cluster.vertical.resizing = away.map(|change| change.controller.clone()).collect();
    state.cluster.drop_expired_nominations();
    state.holds.release(HoldOwner::Resize, |host| !state.cluster.is_awaited(host));
    due
}

/// Whether its destination is up. `None` if it never will be.
fn is_ready(context: &Context, cluster: &ClusterState, change: &Change, pod: &PodRecord) -> Option<bool> {
    let Some(host) = &change.destination else { return Some(true) };
    let is_up =
        cluster.is_initialized(host) && cluster.parts_of(host).1.is_some_and(|node| node.is_ready != Some(false));
    let is_kept = pod.nominated.as_ref() == Some(host) && !cluster.is_departing(host);
    (is_kept && context.since(change.queued) < LONGEST_WAIT).then_some(is_up)
}

fn growth_of(cluster: &ClusterState, change: &Change, pod: &PodRecord) -> Option<Growth> {
    let Proposal { action, total, uid, .. } = &change.proposal;
    let node = match &change.destination {
        Some(host) => &cluster.parts_of(host).1?.name,
        None if matches!(action, Action::Resize { .. }) || pod.role == Role::Daemon => pod.node.as_ref()?,
        None => return None,
    };
    let grows = RESOURCES.into_iter().zip(total).any(|(resource, total)| *total > pod.shape().requests.get(resource));
    (grows || change.destination.is_some()).then(|| Growth {
        node: node.clone(),
        uid: uid.clone(),
        total: *total,
        is_for_successor: action.evicts(),
    })
}

/// The pod's present proposal, if it is still the change that was queued.
fn still_proposed<'p>(change: &Change, siblings: &ControllerPods, proposals: &'p [Proposal]) -> Option<&'p Proposal> {
    let now = proposals.iter().find(|now| now.uid == change.proposal.uid)?;
    let is_alike = match (&now.action, &change.proposal.action) {
        (Action::Evict { grows }, Action::Evict { grows: has_room }) => !grows || *has_room,
        (now, then) => std::mem::discriminant(now) == std::mem::discriminant(then),
    };
    // Its room is for the size that was recommended then.
    let is_outgrown = change.destination.is_some() && change.autoscaler.grows_under(siblings.autoscaler);
    (is_alike && !is_outgrown).then_some(now)
}

fn judge_all(
    context: &Context,
    state: &mut State,
    settings: &VerticalSettings,
    queue: &mut ChangeQueue,
) -> Vec<Change> {
    let (may_resize, cluster, now) = (state.may_resize(), &state.cluster, context.now);
    let (controller_pods, mut judged) = (cluster.controller_pods(), FxHashMap::default());
    for change in queue.recent.values_mut().filter(|change| !change.is_fresh(now)) {
        let is_whole = |siblings: &ControllerPods| {
            Some(siblings.pods.iter().filter(|(_, pod)| pod.is_ready).count()) >= siblings.configured
        };
        change.is_back |= controller_pods.get(&change.controller).is_some_and(is_whole);
    }
    let (mut due, mut dropped, mut headroom) = (Vec::new(), Vec::new(), queue.headroom(now));
    for mut change in std::mem::take(&mut queue.waiting) {
        let pod = cluster.pod(&change.proposal.pod).filter(|pod| pod.uid == change.proposal.uid && may_resize);
        let found = pod.and_then(|pod| {
            Some((pod, controller_pods.get(&change.controller)?, is_ready(context, cluster, &change, pod)?))
        });
        let Some((pod, siblings, is_ready)) = found else {
            dropped.push(change);
            continue;
        };
        if !is_ready || due.len() == MOST_AT_ONCE {
            queue.waiting.push(change);
            continue;
        }
        let (proposals, tolerance) = judged.entry(change.controller.clone()).or_insert_with(|| {
            let proposals = tonnage_vertical::propose(siblings, cluster, &settings.updates, &queue.refused, now);
            (proposals, Tolerance::of(siblings, cluster, &settings.updates, |pod| queue.has_changed(pod, now)))
        });
        let Some(proposal) = still_proposed(&change, siblings, proposals) else {
            dropped.push(change);
            continue;
        };
        change.proposal = proposal.clone();
        let (action, mut left, growth) = (&proposal.action, *tolerance, growth_of(cluster, &change, pod));
        let crowded = growth.as_ref().filter(|growth| !headroom.has_room(cluster, growth));
        let is_over_budget = action.restarts() && !headroom.may_restart(cluster, pod);
        // Room that was made for it is worth keeping while a budget recovers.
        let is_kept =
            action.restarts() && cluster.why_kept(pod).is_some() && !(is_over_budget && change.destination.is_some());
        if !headroom.has_quota(&change.controller.0, proposal.quota_share) {
            queue.waiting.push(change);
        } else if is_kept
            || proposal.obstacle.is_some()
            || crowded.is_some_and(|growth| !headroom.is_unsettled(cluster, growth))
            || context.since(change.queued) >= LONGEST_WAIT
        {
            dropped.push(change);
        } else if crowded.is_some()
            || is_over_budget
            || (action.evicts() && !state.canaries.allow_eviction(pod.workload(), now))
            || (proposal.disturbs && !left.take(pod, action))
            || !queue.rate.try_take(now)
        {
            queue.waiting.push(change);
        } else {
            *tolerance = left;
            if action.evicts() {
                state.canaries.note_eviction(pod.workload(), pod.grace_period, now);
            }
            headroom.take_room(growth.clone());
            headroom.take_budget(change.budget(cluster));
            headroom.take_quota(&change.controller.0, proposal.quota_share);
            queue.recent.insert(pod.uid.clone(), record_of(cluster, &change, pod, siblings, growth));
            due.push(change);
        }
    }
    for change in dropped {
        change.abandon(&mut state.cluster);
    }
    // Their replacements then count as their successors.
    for change in due.iter().filter(|change| change.proposal.action.evicts()) {
        state.cluster.outgrow(&change.proposal.pod, true);
    }
    due
}

fn record_of(
    cluster: &ClusterState,
    change: &Change,
    pod: &PodRecord,
    siblings: &ControllerPods,
    growth: Option<Growth>,
) -> RecentChange {
    let Proposal { action, disturbs, quota_share, .. } = &change.proposal;
    let before = pod.sizing().filter(|_| action.evicts()).map(|sizing| {
        let newest = siblings.pods.iter().max_set_by_key(|(_, pod)| pod.created);
        let uids = newest.iter().map(|(_, pod)| pod.uid.clone()).collect();
        BeforeEviction { asks: sizing.asks().copied().collect(), newest: (newest[0].1.created, uids) }
    });
    RecentChange {
        controller: change.controller.clone(),
        made: cluster.now(),
        disturbs: *disturbs,
        is_evicted: action.evicts(),
        before,
        growth,
        quota_share: *quota_share,
        budget: change.budget(cluster),
        is_back: false,
    }
}
