//! Goes through the held nodes: which must be released, which must wait, and which pods may be bound to them.

use std::time::Duration;

use itertools::Itertools;
use rustc_hash::FxHashSet;
use tonnage_api::marks;
use tonnage_model::{Name, Snapshot, Taint};
use tonnage_state::{Binding as Bindable, ClusterState, Host, PodRecord};

use super::bindings::{Binding, BindingCandidate, Choices};
use super::{bindings, nominations};
use crate::context::Context;
use crate::state::State;
use crate::state::holds::Exposure;
use crate::writes::hold::HoldKind;

/// A node is held this long for its daemons too, so that no stray pod takes the room that was kept for them.
const DAEMON_GRACE: Duration = Duration::from_secs(20);

/// By name of node.
#[derive(Default)]
pub struct HeldNodes {
    /// Those whose hold is over, whatever their pods do.
    pub stale: Vec<Name>,
    /// Those that are starting, and have a daemon which the taint keeps off.
    pub needing_cordon: Vec<Name>,
    pub ready: Vec<Name>,
    /// Of those, the ones that wait for their daemons, for the scheduler, or for the pods of a command or a booking.
    pub kept: FxHashSet<Name>,
    /// Whether more pods are to be bound than the present candidates.
    pub expects_more: bool,
}

/// A booking's hold has no timeout, but gives way to a pod that waits for the node and cannot be bound. A node that is
/// not Ready may need some other pod to become so.
fn is_booked(cluster: &ClusterState, host: &Host) -> bool {
    cluster.is_held_for_booking(host)
        && cluster.parts_of(host).1.is_some_and(|node| node.is_ready == Some(true))
        && !cluster.nominees(host).any(|(_, pod)| pod.is_waiting())
}

/// The scheduler puts these on a held node too, as soon as it has come up.
fn tolerates_hold(pod: &PodRecord) -> bool {
    let taints = [marks::HOLD, Taint::CORDON_KEY].map(Taint::no_schedule);
    pod.is_waiting() && taints.iter().any(|taint| pod.shape().node_rules.tolerates(taint))
}

impl HeldNodes {
    pub fn survey(context: &Context, state: &mut State, refused: &FxHashSet<Name>) -> (Self, Vec<BindingCandidate>) {
        let (mut found, now) = (Self::default(), context.now);
        state.holds.active.retain(|node, hold| {
            if is_booked(&state.cluster, &state.cluster.host_of(node)) {
                (hold.began, hold.renewed, hold.is_first) = (now, now, false);
            }
            state.may_bind && !hold.is_over(context.settings.hold_timeout, now)
        });
        let held =
            state.cluster.nodes().values().filter(|node| node.is_held()).map(|node| node.name.clone()).collect_vec();
        if held.is_empty() {
            return (found, Vec::new());
        }
        state.cluster.daemons();
        let is_contested = state.cluster.unbound_pods().any(|(_, pod)| tolerates_hold(pod));
        for node in held {
            found.add(context, state, node, is_contested);
        }

        let (cluster, mut candidates) = (&state.cluster, Vec::new());
        for name in &found.ready {
            let (host, node) = (cluster.host_of(name), &cluster.nodes()[name]);
            if !state.holds.active[name].may_bind(&state.scheduler, now) {
                found.expects_more |= cluster.nominees(&host).next().is_some();
                continue;
            }
            for (key, pod) in
                cluster.nominees(&host).filter(|(_, pod)| pod.node.is_none() && !refused.contains(&pod.uid))
            {
                if cluster.binding(pod, node) == Bindable::Possible
                    && let Some(shape) = cluster.bindable_shape(pod)
                {
                    let binding = Binding { pod: key.clone(), uid: pod.uid.clone(), node: name.clone() };
                    candidates.push(BindingCandidate { binding, shape });
                }
            }
        }
        found.expects_more |=
            nominations::awaits_machines(cluster) || cluster.bookings().values().any(|booking| booking.is_filling());
        (found, candidates)
    }

    fn add(&mut self, context: &Context, state: &mut State, name: Name, is_contested: bool) {
        let (cluster, now) = (&state.cluster, context.now);
        let (host, node) = (cluster.host_of(&name), &cluster.nodes()[&name]);
        let Some(hold) = state.holds.active.get_mut(&name) else { return self.stale.push(name) };
        hold.note_held(node.ephemeral_taint().is_some(), now);
        if cluster.is_departing(&host) {
            // A node that is about to be tainted must not be open in between.
            if node.has_removal_taint() || !cluster.parts_of(&host).0.is_some_and(|claim| claim.is_chosen) {
                self.stale.push(name);
            }
            return;
        }
        if !cluster.has_come_up(&host) {
            if HoldKind::on(node) == Some(HoldKind::Taint)
                && HoldKind::for_daemons(&mut state.cluster, &host) == HoldKind::Cordon
            {
                self.needing_cordon.push(name);
            }
            return;
        }
        if is_contested && hold.exposure == Exposure::None {
            hold.exposure = Exposure::ClosedAt(now);
        }
        let is_young = hold.is_first && context.since(hold.renewed) < DAEMON_GRACE;
        let waiting = || cluster.nominees(&host).map(|(_, pod)| pod).filter(|pod| pod.is_waiting());
        let is_unsettled = (!hold.may_bind(&state.scheduler, now) && waiting().next().is_some())
            || (is_young && waiting().any(|pod| cluster.binding(pod, node) == Bindable::Later))
            || !hold.may_release(state.is_binding, now)
            || cluster.pods_on(&name).any(|(_, pod)| pod.is_assumed);
        if is_unsettled
            || state.holds.awaits_evicted_pods(&host)
            || is_booked(cluster, &host)
            || (is_young && state.cluster.awaits_daemons(&host))
        {
            self.kept.insert(name.clone());
        }
        self.ready.push(name);
    }
}

/// The choice among the candidates, on the nodes as the scheduler would see them.
pub fn chooser(
    cluster: &mut ClusterState,
    candidates: Vec<BindingCandidate>,
) -> impl FnOnce() -> Choices + Send + use<> {
    let nodes = cluster.actual_nodes().into_iter().map(|(_, node)| node).collect();
    let snapshot = Snapshot { nodes, namespaces: cluster.namespace_labels(), ..Snapshot::default() };
    move || bindings::choose(&snapshot, &candidates)
}
