//! Compares every pod with its recommendation, and queues the changes that the tolerances and budgets allow.

use std::time::Duration;

use rustc_hash::FxHashSet;
use tonnage_state::vertical::Mode;
use tonnage_state::{ClusterState, ControllerPods, PodRecord};
use tonnage_vertical::{Action, Proposal, Tolerance};

use super::queue;
use super::queue::{BeforeEviction, Change, ChangeQueue, ControllerId};
use crate::context::Context;
use crate::events::Subject;
use crate::settings::VerticalSettings;

/// After an eviction that has changed nothing.
const PAUSE_AFTER_NO_EFFECT: Duration = Duration::from_hours(1);

/// Returns the changes that need room first, which are not queued.
pub fn choose(
    context: &Context,
    cluster: &ClusterState,
    settings: &VerticalSettings,
    queue: &mut ChangeQueue,
) -> Vec<Change> {
    for autoscaler in cluster.autoscalers().values() {
        if let Some(conflict) = autoscaler.conflict() {
            context.warning(Subject::autoscaler(autoscaler), "HorizontalConflict", conflict);
        }
    }
    queue.paused.retain(|_, since| context.since(*since) < PAUSE_AFTER_NO_EFFECT);
    let queued: FxHashSet<_> = queue.waiting.iter().map(|change| change.proposal.uid.clone()).collect();
    let mut headroom = queue.headroom(context.now);
    for change in &queue.waiting {
        headroom.take_budget(change.budget(cluster));
    }

    let (mut changes, mut refused_and_alive) = (Vec::new(), FxHashSet::default());
    for (id, siblings) in cluster.controller_pods() {
        refused_and_alive
            .extend(siblings.pods.iter().map(|(_, pod)| &pod.uid).filter(|uid| queue.refused.contains_key(*uid)));
        let sizing = siblings
            .pods
            .iter()
            .find_map(|(_, pod)| pod.sizing())
            .filter(|_| siblings.is_sized && siblings.autoscaler.mode != Mode::Off);
        if let Some(why) = sizing.and_then(|sizing| cluster.why_capped(siblings.autoscaler, sizing)) {
            queue::report_blocked(context, siblings.autoscaler, why);
        }
        let proposals = tonnage_vertical::propose(&siblings, cluster, &settings.updates, &queue.refused, context.now);
        if proposals.is_empty() {
            continue;
        }
        if came_back_unchanged(queue, &id, &siblings, &proposals)
            && queue.paused.insert(id.clone(), context.now).is_none()
        {
            let why = "A pod came back without its new size, so no other is evicted for an hour. Check that the API server reaches the webhook";
            queue::report_blocked(context, siblings.autoscaler, format!("{}: {why}", id.1));
        }
        let is_busy = |pod: &PodRecord| queued.contains(&pod.uid) || queue.has_changed(pod, context.now);
        let mut tolerance = Tolerance::of(&siblings, cluster, &settings.updates, is_busy);
        for proposal in proposals {
            let Some(pod) = cluster.pod(&proposal.pod).filter(|pod| !is_busy(pod)) else { continue };
            let action = &proposal.action;
            if let Some(why) = tonnage_vertical::why_held(cluster, (&id, &siblings), &tolerance, &proposal, pod) {
                queue::report_blocked(context, siblings.autoscaler, format!("Pod {} {why}", proposal.pod.name));
            } else if !(action.evicts() && queue.paused.contains_key(&id))
                && (!action.restarts() || headroom.may_restart(cluster, pod))
                && (!proposal.disturbs || tolerance.take(pod, action))
            {
                let autoscaler = siblings.autoscaler.clone();
                let change =
                    Change { proposal, controller: id.clone(), autoscaler, destination: None, queued: context.now };
                headroom.take_budget(change.budget(cluster));
                changes.push(change);
            }
        }
    }
    queue.refused.retain(|uid, _| refused_and_alive.contains(uid));
    changes.sort_by(|a, b| b.proposal.urgency.partial_cmp(&a.proposal.urgency).unwrap_or(std::cmp::Ordering::Equal));

    let needs_room = |change: &Change| {
        let is_bound = cluster.pod(&change.proposal.pod).is_some_and(|pod| pod.node.is_some());
        change.proposal.action == Action::Evict { grows: true } && is_bound && !settings.trusts_node_autoscaler
    };
    let (growing, others): (Vec<_>, Vec<_>) = changes.into_iter().partition(needs_room);
    queue.waiting.extend(others);
    growing
}

/// Whether a pod that we evicted has come back as it was, as when the API server cannot reach the webhook.
fn came_back_unchanged(
    queue: &ChangeQueue,
    id: &ControllerId,
    siblings: &ControllerPods,
    proposals: &[Proposal],
) -> bool {
    let is_due = |pod: &PodRecord| {
        proposals.iter().any(|proposal| {
            proposal.uid == pod.uid && proposal.obstacle.is_none() && proposal.action.evicts() && !proposal.makes_way
        })
    };
    let mut evicted = queue.recent.values().filter(|change| change.controller == *id).flat_map(|change| &change.before);
    evicted.any(|BeforeEviction { asks, newest: (time, uids) }| {
        let mut successors = siblings.pods.iter().filter(|(_, pod)| pod.created >= *time && !uids.contains(&pod.uid));
        successors.any(|(_, pod)| is_due(pod) && pod.sizing().is_some_and(|sizing| sizing.asks().eq(asks)))
    })
}
