//! Makes the plan happen: hold a new node, bind its planned pods, release it.
//!
//! The scheduler does not know the plan. Left alone, it spreads pods over whichever nodes are ready, and strands
//! part of a tight packing. Pods are bound only to held nodes, where the scheduler cannot race for the same room.

mod bindings;
mod hold;
mod nominations;
mod scheduler;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use bindings::Candidate;
use futures::{StreamExt, stream};
use hold::Exposure;
pub use hold::{Hold, Term, begin_hold, hold_again, with_hold};
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use kube::Api;
use kube::api::PostParams;
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
pub use scheduler::SchedulerActivity;
use serde_json::{Value, json};
use tonnage_api::marks;
use tonnage_api::objects::Pod;
use tonnage_model::{Name, Snapshot, Taint};
use tonnage_state::{Binding, ClusterState, Host, NodeRecord, PodRecord};

use crate::Context;
use crate::state::State;

const TICK: Duration = Duration::from_secs(1);
/// While some node is held, since what it waits for is often just time.
const SHORT_TICK: Duration = Duration::from_millis(250);
/// Lets a flood of node events become one pass.
const SETTLE: Duration = Duration::from_millis(50);
/// A node is held this long for its daemons too, so that no stray pod takes the room that was kept for them.
const DAEMON_GRACE: Duration = Duration::from_secs(20);
const CALLS_AT_ONCE: usize = 150;

pub async fn check_permission(context: &Context) {
    if !ask_permission(context).await && context.settings.binds_pods {
        tracing::warn!("there is no permission to create pods/binding, so placement is left to the scheduler");
    }
}

/// A role may be mended, and an API server that is starting denies everything.
pub async fn regain_permission(context: Arc<Context>) -> String {
    loop {
        tokio::time::sleep(Duration::from_secs(60)).await;
        if !context.may_bind.load(Ordering::Relaxed) && ask_permission(&context).await {
            tracing::info!("pods may be bound again");
        }
    }
}

async fn ask_permission(context: &Context) -> bool {
    let text = |text: &str| Some(text.to_owned());
    let attributes = ResourceAttributes {
        verb: text("create"),
        resource: text("pods"),
        subresource: text("binding"),
        ..Default::default()
    };
    let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..Default::default() };
    let (review, api) = (SelfSubjectAccessReview { spec, ..Default::default() }, context.cluster.all());
    let may_bind = context.settings.binds_pods
        && match context.cluster.call(api.create(&PostParams::default(), &review)).await {
            Ok(answer) => answer.status.is_some_and(|status| status.allowed),
            Err(_) => true,
        };
    context.may_bind.store(may_bind, Ordering::Relaxed);
    may_bind
}

pub async fn run(context: Arc<Context>) -> String {
    // Pods whose binding the API server refused. They are the scheduler's.
    let refused = Mutex::default();
    loop {
        if !pass(&context, &refused).await {
            let tick = if context.state.lock().holds.is_empty() { TICK } else { SHORT_TICK };
            let _ = tokio::time::timeout(tick, context.wake_placement.notified()).await;
            tokio::time::sleep(SETTLE).await;
        }
    }
}

pub async fn release_all(context: &Context) {
    context.may_bind.store(false, Ordering::Relaxed);
    if context.state.lock().holds.values().any(|term| !term.may_release(false, Instant::now())) {
        tokio::time::sleep(scheduler::LAG).await;
    }
    let held: Vec<_> = {
        let state = &mut *context.state.lock();
        state.holds.clear();
        state.inventory.nodes().values().filter(|node| node.is_held()).cloned().collect()
    };
    futures::future::join_all(held.iter().map(|node| change_hold(context, node, None))).await;
}

/// The held nodes, and what to do about each.
#[derive(Default)]
struct Survey {
    /// Those whose hold must change whatever their pods do.
    changes: Vec<(NodeRecord, Option<Hold>)>,
    ready: Vec<(Host, NodeRecord)>,
    /// Those that wait for their daemons, for the scheduler, or for the pods of a move or a booking.
    kept: Vec<Host>,
    cluster: Snapshot,
    candidates: Vec<Candidate>,
    /// Whether more pods are to be bound than the candidates.
    expects_more: bool,
}

/// A booking's hold has no timeout, but gives way to a pod that waits for the node and cannot be bound.
fn is_booked(inventory: &ClusterState, host: &Host) -> bool {
    inventory.is_fenced(host)
        && // One that is not Ready may need some other pod to become so.
        inventory.parts_of(host).1.is_some_and(|node| node.is_ready == Some(true)) && !inventory.nominees(host).any(|(_, pod)| pod.is_waiting())
}

fn survey(context: &Context, state: &mut State, refused: &FxHashSet<Name>) -> Survey {
    let mut survey = Survey::default();
    let timeout = context.settings.hold_timeout;
    let State { holds, inventory, .. } = state;
    holds
        .iter_mut()
        .filter(|(node, _)| is_booked(inventory, &inventory.host_of(node)))
        .for_each(|(_, term)| (term.began, term.renewed, term.is_first) = (Instant::now(), Instant::now(), false));
    state.holds.retain(|_, term| !term.is_over(timeout, Instant::now()) && context.may_bind.load(Ordering::Relaxed));
    let held: Vec<_> = state.inventory.nodes().values().filter(|node| node.is_held()).cloned().collect();
    if !held.is_empty() {
        state.inventory.daemons();
    }
    let now = Instant::now();
    // The scheduler puts these on a held node too, as soon as it has come up.
    let tolerates_hold = |pod: &PodRecord| {
        let taints = [marks::HOLD, Taint::CORDON_KEY].map(Taint::no_schedule);
        pod.is_waiting() && taints.iter().any(|taint| pod.shape().node_rules.tolerates(taint))
    };
    let is_contested = !held.is_empty() && state.inventory.unbound_pods().any(|(_, pod)| tolerates_hold(pod));
    for node in held {
        let host = state.inventory.host_of(&node.name);
        let Some(term) = state.holds.get_mut(&node.name) else {
            survey.changes.push((node, None));
            continue;
        };
        term.note_held(node.ephemeral_taint().is_some(), now);
        if state.inventory.is_departing(&host) {
            // A node that is about to be tainted must not be open in between.
            let is_closing =
                !node.has_removal_taint() && state.inventory.parts_of(&host).0.is_some_and(|claim| claim.is_chosen);
            survey.changes.extend((!is_closing).then_some((node, None)));
        } else if state.inventory.has_come_up(&host) {
            if is_contested && term.exposure == Exposure::None {
                term.exposure = Exposure::ClosedAt(now);
            }
            let is_young = term.is_first && term.renewed.elapsed() < DAEMON_GRACE;
            let inventory = &mut state.inventory;
            let waiting = || inventory.nominees(&host).map(|(_, pod)| pod).filter(|pod| pod.is_waiting());
            let is_unsettled = (!term.may_bind(&state.scheduler, now) && waiting().next().is_some())
                || (is_young && waiting().any(|pod| inventory.binding(pod, &node) == Binding::Later))
                || !term.may_release(state.is_binding, now)
                || inventory.pods_on(&node.name).any(|(_, pod)| pod.is_assumed);
            if is_unsettled
                || state.moves.keeps(&host)
                || is_booked(inventory, &host)
                || (is_young && inventory.awaits_daemons(&host))
            {
                survey.kept.push(host.clone());
            }
            survey.ready.push((host, node));
        } else if Hold::on(&node) == Some(Hold::Taint) && Hold::fitting(&mut state.inventory, &host) == Hold::Cordon {
            survey.changes.push((node, Some(Hold::Cordon)));
        }
    }
    if survey.ready.is_empty() {
        return survey;
    }
    let (hosts, nodes): (Vec<_>, Vec<_>) = state.inventory.actual_nodes().into_iter().unzip();
    let positions: FxHashMap<_, _> = hosts.iter().zip(0..).collect();
    let inventory = &state.inventory;
    let (settled, unsettled): (Vec<_>, Vec<_>) =
        survey.ready.iter().partition(|(_, node)| state.holds[&node.name].may_bind(&state.scheduler, now));
    for (host, node) in settled {
        let is_ours =
            |pod: &PodRecord| !refused.contains(&pod.uid) && inventory.binding(pod, node) == Binding::Possible;
        for (key, pod) in inventory.nominees(host).filter(|(_, pod)| is_ours(pod)) {
            let (pod, uid, shape) = (key.clone(), pod.uid.clone(), inventory.bindable_shape(pod));
            survey.candidates.extend(shape.map(|shape| Candidate {
                pod,
                uid,
                shape,
                host: host.clone(),
                node: positions[host],
            }));
        }
    }
    survey.expects_more = awaits_machines(inventory)
        || unsettled.iter().any(|(host, _)| inventory.nominees(host).next().is_some())
        || inventory.bookings().values().any(|booking| booking.is_filling());
    survey.cluster = Snapshot { nodes, namespaces: inventory.namespace_labels(), ..Snapshot::default() };
    survey
}

/// Returns whether any pod was bound, in which case there may be more to do at once.
async fn pass(context: &Context, refused: &Mutex<FxHashSet<Name>>) -> bool {
    let Survey { mut changes, ready, kept, cluster, candidates, expects_more } = {
        let state = &mut *context.state.lock();
        state.inventory.drop_void_vacancies();
        state.inventory.seat_consumers();
        nominations::expire(context, state);
        survey(context, state, &refused.lock())
    };
    if ready.is_empty() {
        refused.lock().clear();
    }
    let verdict = bindings::choose(&cluster, &candidates);
    let mut busy: FxHashSet<&Host> = verdict.lanes.iter().flatten().map(|candidate| &candidate.host).collect();
    if expects_more || !busy.is_empty() {
        busy.extend(&verdict.waiting);
    }
    // While bindings go through, a node that waits its turn is making progress.
    let queued: Vec<_> =
        ready.iter().filter(|(host, _)| busy.contains(host)).map(|(_, node)| node.name.clone()).collect();
    busy.extend(&kept);
    changes.extend(ready.into_iter().filter(|(host, _)| !busy.contains(host)).map(|(_, node)| (node, None)));

    context.state.lock().is_binding = !verdict.lanes.is_empty();
    let lanes: Vec<_> = verdict.lanes.iter().map(|lane| bind_lane(context, &cluster, lane, refused)).collect();
    let bound = stream::iter(lanes).buffer_unordered(CALLS_AT_ONCE).collect::<Vec<_>>();
    let changes: Vec<_> = changes.iter().map(|(node, hold)| change_hold(context, node, *hold)).collect();
    let (bound, ()) = tokio::join!(bound, stream::iter(changes).buffer_unordered(CALLS_AT_ONCE).collect::<()>());
    let has_bound = bound.contains(&true);
    for node in queued.into_iter().filter(|_| has_bound) {
        context.state.lock().holds.entry(node).and_modify(|term| term.renewed = Instant::now());
    }
    has_bound
}

pub async fn change_hold(context: &Context, node: &NodeRecord, hold: Option<Hold>) {
    // A move may have asked for the node since it was looked at.
    let is_wanted =
        |state: &State| state.holds.contains_key(&node.name) && state.moves.keeps(&state.inventory.host_of(&node.name));
    if hold.is_none() {
        let state = &mut *context.state.lock();
        if !is_wanted(state) || state.inventory.is_departing(&state.inventory.host_of(&node.name)) {
            state.holds.remove(&node.name);
        }
    }
    let edit = |node: &NodeRecord| {
        let is_due = node.is_held() && (hold.is_some() || !is_wanted(&context.state.lock()));
        is_due.then(|| with_hold(node, (json!({}), node.taints.clone()), hold))
    };
    match context.edit_node(node, edit).await {
        Ok(()) if hold.is_none() => tracing::debug!(node = %node.name, "released node"),
        Err(error) if error.code() != Some(404) => {
            tracing::warn!(node = %node.name, %error, "cannot change a node's hold")
        }
        _ => {}
    }
}

/// Stops at the first failure, since the rest of the lane was chosen on the strength of it.
async fn bind_lane(
    context: &Context,
    cluster: &Snapshot,
    lane: &[&Candidate],
    refused: &Mutex<FxHashSet<Name>>,
) -> bool {
    for (done, Candidate { pod, uid, node, .. }) in lane.iter().enumerate() {
        let node = &cluster.nodes[*node].name;
        context.state.lock().holds.entry(node.clone()).and_modify(|term| term.last_binding = Some(Instant::now()));
        let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": pod.name, "uid": uid},
            "target": {"apiVersion": "v1", "kind": "Node", "name": node}});
        let (pods, params) =
            (Api::<Pod>::namespaced(context.cluster.client.clone(), &pod.namespace), PostParams::default());
        if let Err(error) =
            context.cluster.call(pods.create_subresource::<_, Value>("binding", &pod.name, &params, &binding)).await
        {
            if !error.is_outdated() {
                tracing::warn!(%pod, %node, %error, "cannot bind a pod");
            }
            if !error.is_passing() {
                refused.lock().insert(uid.clone());
            }
            if error.code() == Some(403) && context.may_bind.load(Ordering::Relaxed) {
                check_permission(context).await;
            }
            return done > 0;
        }
        let state = &mut *context.state.lock();
        if let Some(before) = state.inventory.pod(pod).filter(|before| before.node.is_none()) {
            context.metrics.pod_bound(before, state.decided.get(pod).copied());
        }
        state.inventory.note_bound(pod, uid, node);
        context.metrics.pods_bound.with_label_values(&[""; 0]).inc();
    }
    true
}

/// Follows each binding as the watch shows it.
pub fn note_pod(
    scheduler: &mut SchedulerActivity,
    holds: &mut FxHashMap<Name, Term>,
    inventory: &ClusterState,
    before: Option<&PodRecord>,
    pod: &PodRecord,
) {
    let now = Instant::now();
    match (before, &pod.node) {
        (None, None) => scheduler.note_arrival(&pod.uid, now),
        (Some(before), Some(node)) if !pod.is_assumed && (before.is_assumed || before.node.is_none()) => {
            // The watch may be quicker than the answer to our own call.
            let was_planned = before.nominated.as_ref().is_some_and(|host| *host == inventory.host_of(node));
            match holds.get_mut(node) {
                Some(term) if before.is_assumed || (was_planned && term.last_binding.is_some()) => {
                    term.last_binding = Some(now)
                }
                _ if before.is_assumed => {}
                _ => scheduler.note_binding(&pod.uid, now),
            }
            scheduler.forget(&pod.uid);
        }
        _ => {}
    }
}

/// Whether some machine with nominees is yet to take them.
fn awaits_machines(inventory: &ClusterState) -> bool {
    inventory.nominated_hosts().any(|host| !inventory.has_come_up(host) && inventory.nominees(host).next().is_some())
}
