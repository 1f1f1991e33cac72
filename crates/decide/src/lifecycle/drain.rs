//! Evicts a node's pods. Every drain goes through here, whoever supplies the machine and whatever began it.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use jiff::Timestamp;
use tonnage_api::marks;
use tonnage_model::Reason;
use tonnage_state::{ClusterState, Eviction, Key, NodeRecord, PodRecord, Role};

use super::step::{Flow, PodRemoval, RemovalKind, Round, Step};
use crate::api::{ApiError, Guard, Kind, Request, Verb};
use crate::context::Context;
use crate::events::Subject;
use crate::state::State;
use crate::state::evictions::EvictionAnswer;
use crate::writes::write::Write;
use crate::{metric, time};

/// A pod that its kubelet has not finished by then never will be.
const STUCK_AFTER: Duration = Duration::from_mins(1);

/// A replica that is not Ready by then may never be.
pub const REPLICA_STARTS_WITHIN: Duration = Duration::from_mins(10);

pub struct Drain<'d> {
    /// For events and metrics.
    pub reason: &'d str,
    /// Whether Tonnage has chosen it, as opposed to being told to or forced.
    pub is_voluntary: bool,
    /// Whether nodes are held for its pods. A critical pod that found every node held would preempt others.
    pub is_steered: bool,
    pub is_in_group: bool,
    /// Whether a workload's last serving pod waits for another to serve.
    pub spares_last_replica: bool,
    pub began: Timestamp,
    /// When the pods that are left are deleted, whatever their budgets and annotations say.
    pub deadline: Option<Timestamp>,
    pub most_grace: Option<u32>,
}

pub fn is_long_past(time: Option<Timestamp>, now: Timestamp) -> bool {
    time.is_some_and(|time| crate::time::since(time, now) > STUCK_AFTER)
}

/// Whether a pool's drain waits for the pod to go. A protected one holds the node even if it would not be evicted.
pub fn awaits(pod: &PodRecord, now: Timestamp) -> bool {
    pod.role != Role::Static && !is_long_past(pod.deleted, now) && (pod.is_protected(now) || pod.is_evicted())
}

/// Says what a pod's `do-not-disrupt` has been taken to mean, where that is not plain.
pub fn announce_protection(context: &Context, key: &Key, pod: &PodRecord) {
    let subject = Subject::pod(key, &pod.uid);
    match pod.protected_until {
        Some(until) if until == Timestamp::MIN => {
            let message =
                format!("{} is ignored, since it is neither true nor a duration such as 30m", marks::DO_NOT_DISRUPT);
            context.warning(subject, "InvalidDoNotDisruptAnnotation", message);
        }
        Some(until) if until != Timestamp::MAX && pod.is_protected(context.now) => {
            context.normal(subject, "DoNotDisruptUntil", format!("Protected until {}", until.strftime("%FT%TZ")));
        }
        _ => {}
    }
}

/// The end of a sentence about the pod, if the drain must leave it for now.
fn objection(cluster: &ClusterState, pod: &PodRecord, is_voluntary: bool) -> Option<String> {
    if pod.is_protected(cluster.now()) {
        return Some(format!("has the annotation {}", marks::DO_NOT_DISRUPT));
    }
    if is_voluntary { cluster.why_lost(pod) } else { None }
}

/// Asked again just before the call is sent.
pub fn may_evict(cluster: &ClusterState, pod: &PodRecord, is_voluntary: bool) -> bool {
    pod.deleted.is_none() && !cluster.is_resizing(pod) && objection(cluster, pod, is_voluntary).is_none()
}

impl Drain<'_> {
    fn is_for_savings(&self) -> bool {
        self.is_voluntary && self.reason != Reason::Drifted.as_str()
    }

    /// A pool's pods go in waves: ordinary pods, ordinary daemons, critical pods, critical daemons.
    fn wave(&self, pod: &PodRecord) -> (bool, bool) {
        (pod.is_critical() && !self.is_in_group, pod.role == Role::Daemon)
    }

    /// The calls that are due for these pods of the node, once in a round.
    pub fn remove_pods(
        &self,
        context: &Context,
        state: &mut State,
        round: &Round,
        pods: &[(&NodeRecord, Key)],
    ) -> Flow {
        if round.has_removed_pods {
            return Continue(());
        }
        let State { cluster, evictions, canaries, .. } = state;
        let first_wave = pods.iter().filter_map(|(_, key)| cluster.pod(key)).map(|pod| self.wave(pod)).min();
        let mut removals = Vec::new();
        for (node, key) in pods {
            let Some(pod) = cluster.pod(key) else { continue };
            let (node_subject, is_in_group) = (Subject::node(node), self.is_in_group);
            let removal = PodRemoval {
                key: key.clone(),
                uid: pod.uid.clone(),
                node: node_subject,
                kind: RemovalKind::Deletion,
                is_in_group,
                canary_of: None,
            };
            if let Some(write) = self.deletion(context, node, key, pod) {
                removals.push((removal, write));
                continue;
            }
            if let Some(write) = removal_of_orphan(cluster, key, pod) {
                removals.push((removal, write));
                continue;
            }
            if Some(self.wave(pod)) != first_wave || pod.deleted.is_some() || (self.is_steered && pod.is_critical()) {
                continue;
            }
            if let Some(why) = objection(cluster, pod, self.is_voluntary) {
                note_failure(context, &removal, &format!("it {why}"));
                continue;
            }
            if self.spares_last_replica && cluster.is_last_serving(pod) {
                let message = format!("it waits for another replica of {} to be Ready", pod.workload());
                if context.since(self.began) < REPLICA_STARTS_WITHIN {
                    context.normal(removal.node, "AwaitingReplica", format!("Pod {key}: {message}"));
                } else {
                    note_failure(context, &removal, &message);
                }
                continue;
            }
            if let Some(write) = self.release(cluster, key, pod).filter(|_| !evictions.unreleasable.contains(&pod.uid))
            {
                removals.push((PodRemoval { kind: RemovalKind::Release, ..removal }, write));
                continue;
            }
            if self.is_for_savings() && cluster.must_stay_up(pod, node) {
                let why = format!("it has not been able to surge, and is under {}: false", marks::ALLOW_DOWNTIME);
                note_failure(context, &removal, &why);
                continue;
            }
            let may_wait = self.spares_last_replica && context.since(self.began) < REPLICA_STARTS_WITHIN;
            if may_wait && cluster.is_only_replica(pod) && cluster.awaits_quota(pod) {
                continue;
            }
            let has_successor = pod.has_controller() && !pod.is_fixture() && !pod.is_released;
            let canary_of = Some(pod.workload()).filter(|_| self.is_voluntary && has_successor);
            if cluster.is_resizing(pod)
                || canary_of.is_some_and(|workload| !canaries.allow_eviction(workload, context.now))
                || !evictions.begin(&pod.uid, &node.name, cluster.budget_state(pod), context.now)
            {
                continue;
            }
            if let Some(workload) = canary_of {
                canaries.note_eviction(workload, pod.grace_period, context.now);
            }
            let removal = PodRemoval { kind: RemovalKind::Eviction, canary_of: canary_of.cloned(), ..removal };
            removals.push((removal, self.eviction(context, node, key, pod)));
            cluster.note_evicting(key, true);
        }
        if removals.is_empty() { Continue(()) } else { Break(Step::RemovePods(removals)) }
    }

    /// For a Deployment's only pod. One whose budget refuses its eviction is meant to stay where it is.
    fn release(&self, cluster: &ClusterState, key: &Key, pod: &PodRecord) -> Option<Write> {
        let is_refused = || cluster.budget_state(pod).is_some_and(|budget| budget.eviction == Eviction::Refused);
        if !self.spares_last_replica || !cluster.is_only_replica(pod) || !cluster.can_surge(pod) || is_refused() {
            return None;
        }
        let request = Request {
            guard: self.guard(key),
            ..Request::new(Kind::Pod, key.clone(), Verb::Patch(pod.releasing_patch()?))
        };
        let subject = Subject::pod(key, &pod.uid);
        let message = "Released from its ReplicaSet. It is evicted once its successor is Ready";
        Some(Write::new(request).on_success(move |context, _| context.normal(subject, "Surging", message)))
    }

    fn guard(&self, pod: &Key) -> Guard {
        Guard::Drain {
            pod: pod.clone(),
            is_voluntary: self.is_voluntary,
            spares_last_replica: self.spares_last_replica,
        }
    }

    /// Past budgets and annotations, if that is needed for the pod to end by the deadline.
    fn deletion(&self, context: &Context, node: &NodeRecord, key: &Key, pod: &PodRecord) -> Option<Write> {
        let deadline = self.deadline?;
        let seconds_left = deadline.duration_since(context.now).as_secs();
        let ends_in_time =
            pod.deleted.is_some_and(|end| time::since(deadline.max(context.now), end) <= Duration::from_secs(2));
        if ends_in_time || (seconds_left >= pod.grace_period.into() && seconds_left > 0) {
            return None;
        }
        let grace_period = Some((seconds_left.max(1) as u32).min(pod.grace_period.max(1)));
        let write =
            Write::new(Request::new(Kind::Pod, key.clone(), Verb::Delete { uid: Some(pod.uid.clone()), grace_period }));
        if pod.deleted.is_some() {
            return Some(write);
        }
        let subject = Subject::pod(key, &pod.uid);
        let message = format!("Deleted, since node {} is at the end of its termination grace period", node.name);
        let write = write.with_samples(vec![metric::PODS_DRAINED.sample(&[self.reason], 1.0)]);
        Some(write.on_success(|context, _| context.normal(subject, "Disrupted", message)))
    }

    fn eviction(&self, context: &Context, node: &NodeRecord, key: &Key, pod: &PodRecord) -> Write {
        let subject = Subject::pod(key, &pod.uid);
        if pod.protected_until.is_some_and(|until| until != Timestamp::MIN) {
            context.normal(subject.clone(), "DoNotDisruptGracePeriodElapsed", "Its protection has run out");
        }
        let verb =
            Verb::Evict { uid: pod.uid.clone(), grace_period: self.most_grace.filter(|most| *most < pod.grace_period) };
        let guard = self.guard(key);
        let event = if self.is_in_group { "ScaleDown" } else { "Evicted" };
        let message = format!("Evicted from node {}: {}", node.name, self.reason);
        Write::new(Request { guard, ..Request::new(Kind::Pod, key.clone(), verb) })
            .with_samples(vec![metric::PODS_DRAINED.sample(&[self.reason], 1.0)])
            .on_success(move |context, _| context.normal(subject, event, message))
    }
}

/// A budget expects no pods of a workload that is gone or scaled to zero, and so never lets its released pod go.
fn removal_of_orphan(cluster: &ClusterState, key: &Key, pod: &PodRecord) -> Option<Write> {
    let is_refused = || cluster.budget_state(pod).is_some_and(|budget| budget.eviction == Eviction::Refused);
    let is_orphan = pod.is_released && pod.deleted.is_none() && cluster.is_unwanted(pod) && is_refused();
    let verb = || Verb::Delete { uid: Some(pod.uid.clone()), grace_period: None };
    is_orphan.then(|| Write::new(Request::new(Kind::Pod, key.clone(), verb())))
}

fn note_failure(context: &Context, removal: &PodRemoval, cause: &str) {
    context.warning(removal.node.clone(), "FailedDraining", format!("Pod {}: {cause}", removal.key));
}

pub fn note_answer(context: &Context, state: &mut State, removal: &PodRemoval, error: Option<ApiError>) {
    if let Some(error) = error.as_ref().filter(|error| !error.is_outdated() && **error != ApiError::NotSent) {
        note_failure(context, removal, &error.to_string());
    }
    // Without the permission to patch pods, the drain would never end.
    if removal.kind == RemovalKind::Release && error.as_ref().is_some_and(ApiError::is_refusal) {
        state.evictions.unreleasable.insert(removal.uid.clone());
    }
    if removal.kind != RemovalKind::Eviction {
        return;
    }
    if error.as_ref().is_some_and(|error| !error.may_have_had_effect()) {
        state.cluster.note_evicting(&removal.key, false);
    }
    let answer = match &error {
        None => EvictionAnswer::Evicted,
        Some(ApiError::NotSent) => EvictionAnswer::NotSent,
        Some(ApiError::Refused { code: 429, message }) if message.contains("disruption budget") => {
            EvictionAnswer::RefusedByBudget
        }
        Some(_) => EvictionAnswer::Failed,
    };
    state.evictions.finish(&removal.uid, answer, context.now);
    if let Some(workload) = &removal.canary_of
        && error.as_ref().is_some_and(|error| !error.may_have_had_effect())
    {
        state.canaries.note_refusal(workload);
    }
    if removal.is_in_group && answer != EvictionAnswer::NotSent {
        context.count(&metric::GROUP_EVICTIONS, &[if error.is_none() { "succeeded" } else { "failed" }]);
    }
    if let Some(code) = error.map_or(Some(200), |error| error.code()) {
        context.count(&metric::EVICTION_REQUESTS, &[&code.to_string()]);
    }
}
