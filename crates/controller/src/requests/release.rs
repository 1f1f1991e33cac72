//! Removes the machines that were bought for a request which has no more use for them, unless a pod has come.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use rustc_hash::FxHashSet;
use tonnage_api::marks;
use tonnage_api::requests::PROVISIONED;
use tonnage_model::Name;
use tonnage_state::{ClaimRecord, ClusterState, Host, Key};

use super::Desk;
use crate::cluster::Error;
use crate::state::State;
use crate::{Context, disruption, groups, lifecycle};

/// An older machine has been kept by its pool's own rules.
const ORPHANED_WITHIN: Duration = Duration::from_secs(24 * 3600);

fn is_in_use(inventory: &ClusterState, claim: &ClaimRecord) -> bool {
    let mut nodes = inventory.nodes_of(claim);
    nodes.any(|node| {
        node.is_protected
            || node.is_scale_down_disabled
            || inventory.pods_on(&node.name).any(|(_, pod)| !pod.is_fixture())
    })
}

impl Desk {
    /// The machines of requests that went, or failed, while no process was there to release them.
    pub(super) fn note_orphans(&mut self, state: &State) {
        let inventory = &state.inventory;
        let provisioned = inventory.requests().iter().filter(|(_, request)| request.is_true(PROVISIONED));
        let provisioned: FxHashSet<_> = provisioned.map(|(key, _)| key.to_string()).collect();
        let orphans = inventory.claims().values().filter(|claim| {
            claim.annotation(marks::REQUEST).is_some_and(|request| !provisioned.contains(request))
                && lifecycle::is_ours(&self.context, state, claim)
                && inventory.nodes_of(claim).all(|node| inventory.last_pod_event(Some(claim), node).is_none())
                && claim.age(jiff::Timestamp::now()) < ORPHANED_WITHIN
        });
        self.provisional.extend(orphans.map(|claim| claim.name.clone()));
    }

    pub(super) fn note_provisional(&mut self, state: &State, request: &Key) {
        for host in state.inventory.bookings().get(request).iter().flat_map(|booking| &booking.bought) {
            if let Host::Claim(claim) = host {
                self.provisional.insert(claim.clone());
            }
        }
    }

    /// Marks them as departing in the step that frees them, so that their holds stand until they are closed for good.
    pub(super) fn choose_surplus(&mut self, state: &mut State) {
        self.provisional.retain(|name| {
            let (inventory, host) = (&state.inventory, Host::Claim(name.clone()));
            let Some(claim) = inventory.claims().get(name).filter(|claim| !claim.is_deleting()) else { return false };
            let is_provided = |request: &Key| inventory.requests().get(request).is_some_and(|own| own.is_provisioned());
            if is_in_use(inventory, claim) || inventory.bookings_on(&host).any(|(request, _)| is_provided(request)) {
                return false;
            }
            let may_go = match claim.group().and_then(|group| state.groups.accounts.get(group)) {
                _ if claim.is_chosen || inventory.is_awaited(&host) || state.moves.has_failed_lately(name) => false,
                None => claim.object.metadata.uid.is_some(),
                // A group's machine can be named only once it has a Node.
                Some(_) if claim.provider_id().is_none() => groups::can_cancel(state, claim),
                Some(account) if account.group.overrides.is_all_or_nothing => return false,
                Some(account) => account.room_to_shrink(inventory) > 0,
            };
            if may_go && claim.group().is_some() && claim.provider_id().is_none() {
                state.inventory.forget_claim(name);
            } else if may_go {
                state.inventory.choose(name, true);
                self.surplus.push(name.clone());
            }
            true
        });
    }
}

pub async fn release_all(context: &Arc<Context>, claims: Vec<Name>) {
    let results = join_all(claims.iter().map(|claim| release(context, claim))).await;
    let state = &mut *context.state.lock();
    for (claim, result) in claims.iter().zip(results) {
        if let Err(error) = result {
            tracing::warn!(nodeclaim = %claim, %error, "cannot release a machine that its request does not need");
            state.moves.note_failure(std::slice::from_ref(claim), &[]);
        }
        state.inventory.choose(claim, false);
        lifecycle::wake(context, state, claim);
    }
}

async fn release(context: &Context, name: &Name) -> Result<(), Error> {
    let node = context.state.lock().inventory.parts_of(&Host::Claim(name.clone())).1.cloned();
    if let Some(node) = node {
        disruption::close(context, &node).await?;
        tokio::time::sleep(disruption::BINDINGS_LAND).await;
    }
    let unused = context.claim(name).filter(|claim| !is_in_use(&context.state.lock().inventory, claim));
    if let Some(claim) = unused {
        context.remove_claim(&claim, "provisioning_request").await?;
        tracing::info!(nodeclaim = %name, "released a machine that its request does not need");
    }
    Ok(())
}
