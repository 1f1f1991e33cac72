//! Removes the machine of a deleted claim: close its node, drain it, wait for its volumes, and terminate it.
//!
//! The peers' rules differ in how long that may take. A pool's drain waits for ever or until its deadline, and a
//! group's is given up if a pod will not go.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;
use serde_json::json;
use tonnage_api::marks;
use tonnage_model::keys;
use tonnage_provider::MachineRef;
use tonnage_state::{ClaimRecord, Host, NodeRecord, PodRecord, Role};

use super::drain::Drain;
use super::step::{DRAIN_POLL, Flow, Memory, RESYNC, Round, Step, TERMINATION_POLL, claim_machine, send};
use super::{drain, interruption};
use crate::conditions::{DISRUPTION_REASON, DRAINED, OCCUPIED, REMOVED, TERMINATING};
use crate::context::Context;
use crate::context::schedule::Task;
use crate::events::Subject;
use crate::groups::removal;
use crate::metric::Metric;
use crate::state::State;
use crate::writes::{claim, node};
use crate::{metric, ownership};

/// The scheduler may have chosen the node just before it was tainted, so an empty one is looked at again.
const SHORTEST_DRAIN: Duration = Duration::from_secs(5);

/// `nodes` are those with the claim's provider ID.
pub fn terminate(
    context: &Context,
    state: &mut State,
    claim: &ClaimRecord,
    nodes: &[NodeRecord],
    round: &Round,
    memory: &mut Memory,
) -> Flow<Duration> {
    let is_in_group = claim.group().is_some();
    if !is_in_group && !ownership::has_finalizer(claim) {
        return Continue(RESYNC);
    }
    if is_in_group || !claim.has_reached(TERMINATING) {
        for node in nodes {
            send(node::close_for_drain(context, node, is_in_group))?;
        }
    }
    if !claim.has_reached(TERMINATING) {
        let wait = match is_in_group {
            true => drain_member(context, state, claim, &nodes[0], round, memory)?,
            false => drain(context, state, claim, nodes, round)?,
        };
        if let Some(wait) = wait {
            return Continue(wait);
        }
        send(claim::set_true(context, &mut state.cluster, claim, TERMINATING))?;
        context.wake(Task::GroupSync);
        return Continue(DRAIN_POLL);
    }
    if is_in_group {
        Continue(await_removal(context, state, claim, &nodes[0]))
    } else {
        finalize(context, claim, nodes, round, memory)
    }
}

/// When the drain ends whatever the pods say.
fn deadline(claim: &ClaimRecord) -> Option<Timestamp> {
    let deleted = claim.object.metadata.deletion_timestamp.as_ref()?.0;
    let stated = claim.annotation(marks::DRAIN_DEADLINE).and_then(|text| text.parse().ok());
    stated.or_else(|| deleted.checked_add(claim.grace_period()?).ok())
}

/// For a drain that Tonnage has not chosen. Whoever has deleted the node wants it gone, and waits only so long.
fn may_wait_for_replicas(context: &Context, state: &State, claim: &ClaimRecord) -> bool {
    let pool = claim.pool().and_then(|pool| state.cluster.pools().get(pool));
    let has_expired = claim
        .lifetime()
        .is_some_and(|lifetime| lifetime <= claim.age(removal::drain_began(context, claim) + Duration::from_secs(1)));
    pool.is_some_and(|pool| pool.metadata.deletion_timestamp.is_none() && pool.spec.replicas != Some(0))
        && (has_expired || context.since(removal::drain_began(context, claim)) < drain::REPLICA_STARTS_WITHIN)
}

/// Evicts the pods that a drain had released before it was given up. Returns how long to wait if some are left.
pub fn finish_surges(context: &Context, state: &mut State, node: &NodeRecord, round: &Round) -> Flow<Option<Duration>> {
    let released = state.cluster.pods_on(&node.name).filter(|(_, pod)| pod.is_released && pod.deleted.is_none());
    let pods = released.map(|(key, _)| (node, key.clone())).collect_vec();
    let drain = Drain {
        reason: "Surge",
        is_voluntary: false,
        is_steered: false,
        is_in_group: false,
        spares_last_replica: true,
        began: context.now,
        deadline: None,
        most_grace: None,
    };
    drain.remove_pods(context, state, round, &pods)?;
    Continue((!pods.is_empty()).then_some(DRAIN_POLL))
}

/// Returns whether the nodes have no pod left that a pool's drain waits for.
pub fn evict_pods(
    context: &Context,
    state: &mut State,
    claim: Option<&ClaimRecord>,
    nodes: &[NodeRecord],
    round: &Round,
) -> Flow<bool> {
    let chosen_for = claim.and_then(|claim| claim.conditions()?.get(DISRUPTION_REASON));
    let drain = Drain {
        reason: chosen_for.map_or("Forceful", |condition| &condition.reason),
        is_voluntary: chosen_for.is_some(),
        is_steered: claim.is_some_and(|claim| state.commands.steered.contains(&claim.name)),
        is_in_group: false,
        spares_last_replica: claim
            .filter(|claim| !interruption::is_about_to_end(context, claim))
            .is_some_and(|claim| chosen_for.is_some() || may_wait_for_replicas(context, state, claim)),
        began: claim.map_or(context.now, |claim| removal::drain_began(context, claim)),
        deadline: claim.and_then(deadline),
        most_grace: None,
    };
    let awaited = nodes.iter().flat_map(|node| {
        let pods = state.cluster.pods_on(&node.name).filter(|(_, pod)| drain::awaits(pod, context.now));
        pods.map(move |(key, _)| (node, key.clone()))
    });
    let pods = awaited.collect_vec();
    drain.remove_pods(context, state, round, &pods)?;
    if pods.is_empty() && drain.deadline.is_none_or(|deadline| context.now < deadline) {
        // Such a pod's successor may land on the draining node itself, so this wait must end.
        let awaits_replicas = drain.spares_last_replica && context.since(drain.began) < drain::REPLICA_STARTS_WITHIN;
        for node in nodes {
            let lost = if drain.is_voluntary { state.cluster.why_not_terminated(node) } else { None };
            let stopped = if awaits_replicas { state.cluster.why_termination_stops_workload(node) } else { None };
            if let Some(why) = lost.or(stopped) {
                context.warning(Subject::node(node), "FailedDraining", why);
                return Continue(false);
            }
        }
    }
    Continue(pods.is_empty() || drain::is_long_past(drain.deadline, context.now))
}

/// Gets the pods and then the volumes off a pool's machine. Returns how long to wait if some are left.
fn drain(
    context: &Context,
    state: &mut State,
    claim: &ClaimRecord,
    nodes: &[NodeRecord],
    round: &Round,
) -> Flow<Option<Duration>> {
    let deadline = deadline(claim);
    if let Some(deadline) = deadline.filter(|_| claim.annotation(marks::DRAIN_DEADLINE).is_none()) {
        let (host, message) =
            (Host::Claim(claim.name.clone()), format!("All pods will be deleted by {}", deadline.strftime("%FT%TZ")));
        send(claim::set_drain_deadline(claim, deadline).on_success(move |context, state| {
            context.on_machine(&state.cluster, &host, "TerminationGracePeriodExpiring", &message);
        }))?;
    }
    // A Node stays Ready for most of a minute after its machine has gone.
    let is_down =
        nodes.iter().all(|node| node.is_ready == Some(false)) || interruption::is_past_its_end(context, claim);
    if nodes.is_empty() || (is_down && !round.machine_exists(context, claim)?) {
        return Continue(None);
    }
    if interruption::awaits_replacements(context, state, claim) {
        return Continue(Some(DRAIN_POLL / 4));
    }
    let is_empty = evict_pods(context, state, Some(claim), nodes, round)?;
    let drained = claim.conditions().and_then(|conditions| conditions.get(DRAINED));
    let has_looked_again = drained.is_some_and(|drained| {
        drained.status == "True" || context.since(drained.last_transition_time.0) >= SHORTEST_DRAIN
    });
    if !is_empty || !has_looked_again {
        send(claim::update_status(context, &mut state.cluster, claim, |status| {
            status.conditions.set(DRAINED, None, "Draining", "the node's pods are being evicted", context.now);
        }))?;
        return Continue(Some(DRAIN_POLL));
    }

    let attached = nodes
        .iter()
        .flat_map(|node| state.cluster.attached_volumes(&node.name, |pod| !drain::awaits(pod, context.now)));
    let attached = attached.sorted().join(", ");
    let is_overdue = deadline.is_some_and(|deadline| deadline <= context.now);
    let message = format!("Volumes are still attached: {attached}");
    let write = claim::update_status(context, &mut state.cluster, claim, |status| {
        let (conditions, now) = (&mut status.conditions, context.now);
        conditions.set_true(DRAINED, now);
        match (attached.is_empty(), is_overdue) {
            (true, _) => conditions.set_true("VolumesDetached", now),
            (false, true) => {
                conditions.set("VolumesDetached", Some(false), "TerminationGracePeriodElapsed", &message, now)
            }
            (false, false) => conditions.set("VolumesDetached", None, "AwaitingVolumeDetachment", &message, now),
        }
    });
    let sample =
        (!claim.has_reached(DRAINED)).then(|| metric::NODES_DRAINED.sample(&[claim.labels.text(keys::NODE_POOL)], 1.0));
    send(write.map(|write| write.with_samples(Vec::from_iter(sample))))?;
    if attached.is_empty() || is_overdue {
        return Continue(None);
    }
    for node in nodes {
        context.normal(Subject::node(node), "AwaitingVolumeDetachment", &message);
    }
    Continue(Some(DRAIN_POLL))
}

/// Terminates a pool's machine, and lets its Node and then its claim go.
fn finalize(
    context: &Context,
    claim: &ClaimRecord,
    nodes: &[NodeRecord],
    round: &Round,
    memory: &Memory,
) -> Flow<Duration> {
    let Some((supplier, _)) = context.suppliers.of_class(&claim.object.spec.node_class_ref) else {
        return Break(Step::Done);
    };
    let deleted = claim.object.metadata.deletion_timestamp.as_ref().map(|time| time.0);
    let is_open =
        claim.annotation(marks::LAUNCH_ATTEMPT).is_some_and(|it| memory.refused_attempt.as_deref() != Some(it));
    let abandoned_for = deleted.filter(|_| is_open).map(|time| context.since(time));
    if !round.is_gone(supplier, || MachineRef { abandoned_for, ..claim_machine(context, claim) })? {
        return Continue(TERMINATION_POLL);
    }
    let [pool, capacity_type, zone] =
        [keys::NODE_POOL, keys::CAPACITY_TYPE, keys::ZONE].map(|key| claim.labels.text(key));
    let seconds = |metric: &'static Metric, since: Option<Timestamp>| {
        since.map(|since| metric.sample(&[pool], context.since(since).as_secs_f64()))
    };
    let finalized =
        |subject| move |context: &Context, _: &mut State| context.normal(subject, "Finalized", "Its machine is gone");
    for node in nodes {
        let Some(mut write) = node::remove(node) else { continue };
        let is_last_call = node.is_deleting || !node::has_finalizer(node);
        if is_last_call {
            let durations =
                [seconds(&metric::NODE_TERMINATION, deleted), seconds(&metric::NODE_LIFETIME, node.created)];
            let samples = durations.into_iter().flatten().chain([metric::NODES_TERMINATED.sample(&[pool, zone], 1.0)]);
            write = write.with_samples(samples.collect()).on_success(finalized(Subject::node(node)));
        }
        send(write)?;
    }
    // Somebody else's finalizer may keep the Node, and the claim shows why it has no machine.
    if !nodes.is_empty() {
        return Continue(RESYNC);
    }
    let terminating = claim.conditions().and_then(|conditions| conditions.true_since(TERMINATING));
    let durations = [seconds(&metric::CLAIM_TERMINATION, deleted), seconds(&metric::INSTANCE_TERMINATION, terminating)];
    let samples =
        durations.into_iter().flatten().chain([metric::CLAIMS_TERMINATED.sample(&[pool, capacity_type, zone], 1.0)]);
    let (name, finalizers) =
        (claim.name.clone(), node::without_finalizer(claim.object.metadata.finalizers.iter().flatten()));
    let write = claim::patch(claim, json!({"metadata": {"finalizers": finalizers}})).with_samples(samples.collect());
    let write = write.on_success(finalized(Subject::claim(claim)));
    Break(Step::Write(write.on_success(move |_, _| tracing::info!(nodeclaim = %name, "terminated nodeclaim"))))
}

/// Gets the pods, the volumes and then the daemons off a group's machine. Returns how long to wait if some are left.
fn drain_member(
    context: &Context,
    state: &mut State,
    claim: &ClaimRecord,
    node: &NodeRecord,
    round: &Round,
    memory: &mut Memory,
) -> Flow<Option<Duration>> {
    let rules = &context.settings.groups;
    if let Some(why) = removal::objection_to_drain(context, state, claim) {
        return Continue(Some(keep_member(context, state, claim, &why)));
    }
    let drain = Drain {
        reason: "ScaleDown",
        is_voluntary: true,
        is_steered: state.commands.steered.contains(&claim.name),
        is_in_group: true,
        spares_last_replica: true,
        began: removal::drain_began(context, claim),
        deadline: None,
        most_grace: Some(rules.max_graceful_termination_sec),
    };
    let remaining = removal::remaining_pods(context, &state.cluster, claim);
    let (daemons, others): (Vec<_>, Vec<_>) = remaining.partition(|(_, pod)| pod.role == Role::Daemon);
    if !others.is_empty() {
        // A pod that waits for another of its workload has not been asked to leave yet.
        let is_progress = |pod: &PodRecord| {
            pod.deleted.is_some()
                || !state.canaries.allow_eviction(pod.workload(), context.now)
                || (state.cluster.is_last_serving(pod) && context.since(drain.began) < drain::REPLICA_STARTS_WITHIN)
        };
        let has_failed = others.iter().any(|(_, pod)| pod.deleted.is_none() && state.evictions.has_failed(&pod.uid));
        if !has_failed && others.iter().any(|(_, pod)| is_progress(pod)) {
            memory.drain_progressed = Some(context.now);
        }
        let waits_since = removal::drain_began(context, claim).max(memory.drain_progressed.unwrap_or(Timestamp::MIN));
        let is_overdue = claim.has_reached(OCCUPIED)
            && !round.has_removed_pods
            && context.since(waits_since) > rules.max_pod_eviction_time;
        if let Some((key, pod)) = others.iter().find(|(_, pod)| is_overdue && pod.deleted.is_none()) {
            context.warning(Subject::pod(key, &pod.uid), "ScaleDownFailed", "It could not be evicted in time");
            let why = format!("Pod {key} could not be evicted within --max-pod-eviction-time");
            return Continue(Some(keep_member(context, state, claim, &why)));
        }
        let pods = others.into_iter().map(|(key, _)| (node, key.clone())).collect_vec();
        if !claim.has_reached(OCCUPIED) {
            claim::mark_member(context, &mut state.cluster, &claim.name, OCCUPIED);
        }
        drain.remove_pods(context, state, round, &pods)?;
        return Continue(Some(DRAIN_POLL));
    }
    let Some(drained) = claim.conditions().and_then(|conditions| conditions.true_since(DRAINED)) else {
        claim::mark_member(context, &mut state.cluster, &claim.name, DRAINED);
        return Continue(Some(Duration::ZERO));
    };
    let has_volumes = !state.cluster.attached_volumes(&node.name, PodRecord::is_fixture).is_empty();
    if (node.delays_deletion || has_volumes) && context.since(drained) < rules.node_deletion_delay_timeout {
        return Continue(Some(DRAIN_POLL));
    }

    // Daemons are given the chance to end well, but keep no node.
    let by_default = match claim.has_reached(OCCUPIED) {
        true => rules.daemonset_eviction_for_occupied_nodes,
        false => rules.daemonset_eviction_for_empty_nodes,
    };
    let daemons =
        daemons.into_iter().filter(|(_, pod)| pod.created <= drained && pod.daemon_eviction().unwrap_or(by_default));
    let is_ending = |pod: &PodRecord| match pod.deleted {
        Some(_) => node.is_ready == Some(true),
        None => state.evictions.is_evicted(&pod.uid),
    };
    let (pods, ending): (Vec<_>, Vec<_>) = daemons.map(|(key, pod)| ((node, key.clone()), is_ending(pod))).unzip();
    Drain { is_steered: false, ..drain }.remove_pods(context, state, round, &pods)?;
    Continue((round.has_evicted || ending.contains(&true)).then_some(DRAIN_POLL))
}

/// Its group's next change removes a drained machine, unless something turns against that first.
fn await_removal(context: &Context, state: &mut State, claim: &ClaimRecord, node: &NodeRecord) -> Duration {
    let group = state.groups.of(claim);
    let is_unsent =
        || group.is_some_and(|group| group.unremoved_nodes(&state.cluster).any(|other| other.name == node.name));
    match removal::objection_to_removal(context, state, claim).filter(|_| is_unsent()) {
        Some(why) => keep_member(context, state, claim, &why),
        None if claim.has_reached(REMOVED) => RESYNC,
        None => DRAIN_POLL,
    }
}

/// Returns the time until the next step.
fn keep_member(context: &Context, state: &mut State, claim: &ClaimRecord, why: &str) -> Duration {
    if let Some(group) = claim.group().and_then(|id| state.groups.by_id.get_mut(id)) {
        removal::give_up(context, &mut state.cluster, group, &claim.name, why);
        state.commands.note_failure(std::slice::from_ref(&claim.name), &[], context.now);
    }
    DRAIN_POLL
}
