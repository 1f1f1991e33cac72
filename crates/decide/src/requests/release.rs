//! Removes the machines that were bought for a request which has no more use for them, unless a pod has come.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;
use rustc_hash::FxHashSet;
use tonnage_api::marks;
use tonnage_api::requests::PROVISIONED;
use tonnage_model::Name;
use tonnage_state::{ClaimRecord, ClusterState, Host, Key};

use super::booking;
use super::memory::RequestMemory;
use crate::api::ApiError;
use crate::context::Context;
use crate::context::schedule::Next;
use crate::ownership;
use crate::state::{State, scheduler};
use crate::writes::converge::Converge;
use crate::writes::write::Write;
use crate::writes::{claim, node};

/// An older machine has been kept by its pool's own rules.
const ORPHANED_WITHIN: Duration = Duration::from_hours(24);

fn is_in_use(cluster: &ClusterState, claim: &ClaimRecord) -> bool {
    cluster.nodes_of(claim).any(|node| {
        node.is_protected
            || node.is_scale_down_disabled
            || cluster.pods_on(&node.name).any(|(_, pod)| !pod.is_fixture())
    })
}

/// The machines of requests that went, or failed, while no process was there to release them.
pub fn note_orphans(context: &Context, state: &State, memory: &mut RequestMemory) {
    let cluster = &state.cluster;
    let provisioned = cluster.requests().iter().filter(|(_, request)| request.is_true(PROVISIONED));
    let provisioned: FxHashSet<_> = provisioned.map(|(key, _)| key.to_string()).collect();
    let orphans = cluster.claims().values().filter(|claim| {
        claim.annotation(marks::REQUEST).is_some_and(|request| !provisioned.contains(request))
            && ownership::is_ours(context, state, claim)
            && cluster.nodes_of(claim).all(|node| cluster.last_pod_event(Some(claim), node).is_none())
            && claim.age(context.now) < ORPHANED_WITHIN
    });
    memory.provisional.extend(orphans.map(|claim| claim.name.clone()));
}

/// Marks them as departing in the step that frees them, so that their holds stand until they are closed for good.
pub fn choose_surplus(context: &Context, state: &mut State, memory: &mut RequestMemory) {
    memory.provisional.retain(|name| {
        let (cluster, host) = (&state.cluster, Host::Claim(name.clone()));
        let Some(claim) = cluster.claims().get(name).filter(|claim| !claim.is_deleting()) else { return false };
        let is_provisioned = |key: &Key| cluster.requests().get(key).is_some_and(|request| request.is_provisioned());
        if is_in_use(cluster, claim) || cluster.bookings_on(&host).any(|(request, _)| is_provisioned(request)) {
            return false;
        }
        let may_go = match state.groups.of(claim) {
            _ if claim.is_chosen
                || cluster.is_awaited(&host)
                || state.commands.has_failed_recently(name, context.now) =>
            {
                false
            }
            None => claim.object.metadata.uid.is_some(),
            // A group's machine can be named only once it has a Node.
            Some(_) if claim.provider_id().is_none() => state.groups.can_cancel(claim),
            Some(group) if group.is_all_or_nothing() => return false,
            Some(group) => group.room_to_shrink(cluster) > 0,
        };
        if may_go && claim.group().is_some() && claim.provider_id().is_none() {
            state.cluster.forget_claim(name);
        } else if may_go {
            state.cluster.choose(name, true);
            memory.surplus.push(name.clone());
        }
        true
    });
}

/// Taints the nodes, lets the scheduler's late bindings show, and deletes the claims that are still unused.
pub struct Release {
    claims: Vec<Name>,
    delete_at: Option<Timestamp>,
    writes: Converge,
    failures: BTreeMap<Name, ApiError>,
}

impl Release {
    pub fn new(claims: Vec<Name>) -> Self {
        Self { claims, delete_at: None, writes: Converge::default(), failures: BTreeMap::new() }
    }

    pub fn run(&mut self, context: &Context, state: &mut State) -> ControlFlow<Next> {
        let claims = &self.claims;
        let with_nodes = |cluster: &ClusterState| {
            let parts = claims.iter().map(|name| cluster.parts_of(&Host::Claim(name.clone())));
            parts
                .filter_map(|(claim, node)| {
                    Some((claim?.name.clone(), node::taint_for_removal(context, node?, claim?.group().is_some(), None)))
                })
                .collect_vec()
        };
        if self.delete_at.is_none() {
            let taints = |state: &mut State| {
                with_nodes(&state.cluster).into_iter().filter_map(|(name, write)| Some((name, write?))).collect()
            };
            self.failures = self.writes.run(context, state, taints)?;
            self.delete_at =
                Some(if with_nodes(&state.cluster).is_empty() { context.now } else { context.after(scheduler::LAG) });
        }
        if let Some(later) = self.delete_at.filter(|at| context.now < *at) {
            return Break(Next::Pause(context.until(later)));
        }
        let mut failures = self.writes.run(context, state, |state| {
            let tainted = claims.iter().filter(|name| !self.failures.contains_key(*name));
            tainted
                .filter_map(|name| Some((name.clone(), delete_if_unused(context, &mut state.cluster, name)?)))
                .collect()
        })?;
        failures.append(&mut self.failures);
        for claim in claims {
            if let Some(error) = failures.get(claim) {
                tracing::warn!(nodeclaim = %claim, %error, "cannot release a machine that its request does not need");
                state.commands.note_failure(std::slice::from_ref(claim), &[], context.now);
            } else if state.cluster.claims().get(claim).is_none_or(ClaimRecord::is_deleting) {
                tracing::info!(nodeclaim = %claim, "released a machine that its request does not need");
            }
            state.cluster.cancel_move(claim);
            context.wake_claim(claim);
        }
        Continue(())
    }
}

fn delete_if_unused(context: &Context, cluster: &mut ClusterState, name: &Name) -> Option<Write> {
    let claim = cluster
        .claims()
        .get(name)
        .filter(|claim| claim.is_chosen && !claim.is_deleting() && !is_in_use(cluster, claim))?
        .clone();
    claim::disrupt(context, cluster, &claim, booking::REASON)
}
