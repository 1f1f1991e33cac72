//! Evicts a node's pods in waves: ordinary pods, ordinary daemons, critical pods, critical daemons.

use std::time::Instant;

use futures::future::join_all;
use jiff::{SignedDuration, Timestamp};
use kube::Api;
use tonnage_api::marks;
use tonnage_api::objects::Pod;
use tonnage_state::{ClaimRecord, ClusterState, Key, NodeRecord, PodRecord, Role};

use super::evictions::Answer;
use crate::Context;
use crate::cluster::{self, same_object};
use crate::events::Subject;

/// A pod that its kubelet has not finished by then never will be.
const STUCK_AFTER: SignedDuration = SignedDuration::from_mins(1);

#[derive(Clone, Copy)]
pub struct Drain<'d> {
    /// For events and metrics.
    pub reason: &'d str,
    /// Whether Tonnage has chosen it, as opposed to being told to or forced.
    pub is_chosen: bool,
    pub most_grace: Option<u32>,
}

fn is_long_past(time: Option<Timestamp>) -> bool {
    time.is_some_and(|time| Timestamp::now().duration_since(time) > STUCK_AFTER)
}

/// Whether a drain waits for the pod to go. A protected one holds the node even if it would not be evicted.
pub fn awaits(pod: &PodRecord) -> bool {
    pod.role != Role::Static
        && !is_long_past(pod.deleted)
        && (pod.is_protected(jiff::Timestamp::now()) || pod.is_evicted())
}

/// Says what a pod's `do-not-disrupt` has been taken to mean, where that is not plain.
pub fn announce_protection(context: &Context, key: &Key, pod: &PodRecord) {
    let subject = Subject::pod(key, &pod.uid);
    match pod.protected_until {
        Some(until) if until == Timestamp::MIN => {
            let message =
                format!("{} is ignored, since it is neither true nor a duration such as 30m", marks::DO_NOT_DISRUPT);
            context.events.warning(subject, "InvalidDoNotDisruptAnnotation", message);
        }
        Some(until) if until != Timestamp::MAX && pod.is_protected(jiff::Timestamp::now()) => {
            context.events.normal(
                subject,
                "DoNotDisruptUntil",
                format!("Protected until {}", until.strftime("%FT%TZ")),
            );
        }
        _ => {}
    }
}

/// Returns how many pods the node still waits for.
pub async fn next_wave(
    context: &Context,
    node: &NodeRecord,
    claim: Option<&ClaimRecord>,
    deadline: Option<Timestamp>,
) -> usize {
    let (pods, is_steered) = {
        let state = context.state.lock();
        let pods = state.inventory.pods_on(&node.name).filter(|(_, pod)| awaits(pod));
        let pods: Vec<(Key, PodRecord)> = pods.map(|(key, pod)| (key.clone(), pod.clone())).collect();
        (pods, claim.is_some_and(|claim| state.moves.steers(&claim.name)))
    };
    let chosen_for = claim.and_then(|claim| claim.conditions()?.get("DisruptionReason"));
    let reason = chosen_for.map_or("Forceful", |found| &found.reason);
    let drain = Drain { reason, is_chosen: chosen_for.is_some(), most_grace: None };
    let wave = |pod: &PodRecord| (pod.is_critical(), pod.role == Role::Daemon);
    // A critical pod that found every node held would preempt others.
    let first = pods.iter().map(|(_, pod)| wave(pod)).min().filter(|(is_critical, _)| !is_critical || !is_steered);
    let seconds_left = deadline.map(|deadline| deadline.duration_since(Timestamp::now()).as_secs());
    let each = pods.iter().map(|(key, pod)| async move {
        match seconds_left.filter(|left| *left < pod.grace_period.into() || *left <= 0) {
            Some(left)
                if pod.deleted.is_none_or(|end| {
                    Some(end - SignedDuration::from_secs(2)) > deadline.max(Some(Timestamp::now()))
                }) =>
            {
                delete(context, node, (key, pod), left.max(1) as u32, reason).await
            }
            _ if Some(wave(pod)) == first && pod.deleted.is_none() => _ = evict(context, node, (key, pod), drain).await,
            _ => {}
        }
    });
    join_all(each).await;
    let may_wait = drain.is_chosen && pods.is_empty() && seconds_left.is_none_or(|left| left > 0);
    if let Some(why) = may_wait.then(|| context.state.lock().inventory.why_not_terminated(node)).flatten() {
        context.events.warning(Subject::node(node), "FailedDraining", why);
        return 1;
    }
    if is_long_past(deadline) { 0 } else { pods.len() }
}

fn note_failure(context: &Context, node: &NodeRecord, key: &Key, cause: &str) {
    context.events.warning(Subject::node(node), "FailedDraining", format!("Pod {key}: {cause}"));
}

/// Past budgets and annotations, in time for the pod to end by the deadline.
async fn delete(context: &Context, node: &NodeRecord, (key, pod): (&Key, &PodRecord), seconds: u32, reason: &str) {
    let pods = Api::<Pod>::namespaced(context.cluster.client.clone(), &key.namespace);
    let params = same_object(&pod.uid).grace_period(seconds.min(pod.grace_period.max(1)));
    match context.cluster.call(pods.delete(&key.name, &params)).await {
        Ok(_) if pod.deleted.is_none() => {
            let message = format!("Deleted, since node {} is at the end of its termination grace period", node.name);
            context.events.normal(Subject::pod(key, &pod.uid), "Disrupted", message);
            context.metrics.disruption.pods_drained.with_label_values(&[reason]).inc();
        }
        Err(error) if !error.is_outdated() => note_failure(context, node, key, &error.to_string()),
        _ => {}
    }
}

/// The end of a sentence about the pod, if the drain must leave it for now.
fn objection(inventory: &ClusterState, pod: &PodRecord, drain: Drain) -> Option<String> {
    let protected =
        pod.is_protected(jiff::Timestamp::now()).then(|| format!("has the annotation {}", marks::DO_NOT_DISRUPT));
    protected.or_else(|| drain.is_chosen.then(|| inventory.why_lost(pod))?)
}

fn kind_of(answer: &Result<bool, cluster::Error>) -> Answer {
    match answer {
        Ok(true) => Answer::Evicted,
        Ok(false) => Answer::NotSent,
        Err(cluster::Error::Refused { code: 429, message }) if message.contains("disruption budget") => {
            Answer::RefusedByBudget
        }
        Err(_) => Answer::Failed,
    }
}

/// Returns whether the pod has been evicted.
pub async fn evict(context: &Context, node: &NodeRecord, (key, pod): (&Key, &PodRecord), drain: Drain<'_>) -> bool {
    let is_replaced = drain.is_chosen && pod.has_controller() && !pod.is_fixture();
    {
        let (state, now) = (&mut *context.state.lock(), Instant::now());
        if let Some(why) = objection(&state.inventory, pod, drain) {
            note_failure(context, node, key, &format!("it {why}"));
            return false;
        }
        let is_there = state.inventory.pod(key).is_some_and(|now| now.uid == pod.uid);
        let is_due = is_there && (!is_replaced || state.canaries.allow_eviction(pod.workload(), now));
        if !is_due || !state.evictions.begin(&pod.uid, &node.name, state.inventory.budget_state(pod), now) {
            return state.evictions.is_evicted(&pod.uid);
        }
        if is_replaced {
            state.canaries.note_eviction(pod.workload(), pod.grace_period, now);
        }
    }
    let (subject, reason) = (|| Subject::pod(key, &pod.uid), drain.reason);
    if pod.protected_until.is_some_and(|until| until != Timestamp::MIN) {
        context.events.normal(subject(), "DoNotDisruptGracePeriodElapsed", "Its protection has run out".into());
    }
    // Its turn may be long in coming, and it may have been protected by then.
    let call = async {
        let must_wait = |inventory: &ClusterState| {
            let is_kept = |now| objection(inventory, now, drain).is_some() || inventory.is_resizing(now);
            inventory.pod(key).is_none_or(|now| now.deleted.is_some() || is_kept(now))
        };
        if must_wait(&context.state.lock().inventory) {
            return Ok(false);
        }
        let grace_period = drain.most_grace.filter(|most| *most < pod.grace_period);
        cluster::evict(&context.cluster.client, key, &pod.uid, grace_period).await.map(|()| true)
    };
    let answer = context.cluster.call(call).await;
    context.state.lock().evictions.finish(&pod.uid, kind_of(&answer), Instant::now());
    // A call that got no answer may have had its effect.
    if is_replaced && answer.as_ref().map_or_else(|error| error.code().is_some(), |is_sent| !is_sent) {
        context.state.lock().canaries.note_refusal(pod.workload());
    }
    let metrics = &context.metrics.disruption;
    if let Some(is_evicted) =
        answer.as_ref().map_or(Some(false), |is_sent| is_sent.then_some(true)).filter(|_| context.has_groups())
    {
        context.metrics.groups.evictions.with_label_values(&[if is_evicted { "succeeded" } else { "failed" }]).inc();
    }
    match &answer {
        Ok(false) => {}
        Ok(true) => {
            let event = if context.has_groups() { "ScaleDown" } else { "Evicted" };
            context.events.normal(subject(), event, format!("Evicted from node {}: {reason}", node.name));
            metrics.pods_drained.with_label_values(&[reason]).inc();
            metrics.evictions.with_label_values(&["200"]).inc();
        }
        Err(error) => {
            error.code().inspect(|code| metrics.evictions.with_label_values(&[code.to_string()]).inc());
            if !error.is_outdated() {
                note_failure(context, node, key, &error.to_string());
            }
        }
    }
    matches!(answer, Ok(true))
}
