//! Makes the claims of a group's machines, which exist only in memory.

use std::time::Instant;

use itertools::Itertools;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use tonnage_api::crd::{NodeClaim, ResourceRequests};
use tonnage_api::marks;
use tonnage_api::objects::Amount;
use tonnage_model::{Name, keys};
use tonnage_state::{ClaimRecord, ClusterState, Host, Template};

use super::account::{Account, Pipeline, REMOVED, TERMINATING};
use super::selection::pool_labels;
use crate::Context;
use crate::events::Subject;
use crate::provision::Purchase;
use crate::state::State;

/// A new node of the group, with what its NodePool adds.
pub fn blueprint(account: &Account, inventory: &ClusterState) -> Template {
    let mut template = account.learned.template.clone().unwrap_or_default();
    if let Some((name, pool)) = account.pool.as_ref().and_then(|name| inventory.pools().get_key_value(name)) {
        let own = std::mem::replace(&mut template.labels, pool_labels(account, name, pool));
        template.labels.extend(own.iter().filter(|(key, _)| *key != keys::NODE_POOL));
        let added = tonnage_state::convert::taints("", &pool.spec.template.spec.taints).unwrap_or_default();
        template.taints = template.taints.into_iter().chain(added).unique().collect();
    }
    template.labels.insert(keys::GROUP, account.group.id.clone());
    template
}

/// No object's name has a `#`.
pub fn add(account: &Account, inventory: &mut ClusterState, mut object: NodeClaim) -> NodeClaim {
    let name = format!("{}#{:012x}", account.group.id, fastrand::u64(..1 << 48));
    (object.metadata.name, object.metadata.creation_timestamp) = (Some(name.clone()), Some(Time(Timestamp::now())));
    inventory.add_member(&name.into(), object.clone(), blueprint(account, inventory));
    object
}

/// As [`crate::provision::reserve`] does for pools.
pub fn reserve(context: &Context, state: &mut State, purchase: Purchase) -> Vec<Option<NodeClaim>> {
    let claims = purchase.plan.new_nodes.iter().map(|node| {
        let account = state.groups.accounts.get_mut(&purchase.pools[node.pool].name);
        let is_open = |account: &&mut Account| {
            account.size().is_some() && account.hold().is_none() && account.target() < account.group.max
        };
        let Some(account) = account.filter(is_open) else {
            context.batch.trigger();
            return None;
        };
        let mut object = NodeClaim::default();
        let planned = (marks::PLANNED, format!("{} {}", account.group.id, node.launch.zone));
        object
            .annotations_mut()
            .extend(purchase.annotations.iter().cloned().chain([planned]).map(|(key, value)| (key.into(), value)));
        object.spec.resources = Some(ResourceRequests { requests: Amount::all_of(&node.requests) });
        let object = add(account, &mut state.inventory, object);
        account.pipeline.planned.push(object.name_any().into());
        Some(object)
    });
    claims.collect()
}

/// Lets a reserved claim's machine be asked for.
pub fn order(context: &Context, state: &mut State, claim: &str) {
    let group = state.inventory.claims().get(claim).and_then(ClaimRecord::group);
    if let Some(pipeline) =
        group.and_then(|group| state.groups.accounts.get_mut(group)).map(|account| &mut account.pipeline)
    {
        pipeline.ordered.extend(pipeline.planned.extract_if(.., |planned| planned == claim));
        context.wake_groups.notify_one();
    }
}

fn pipeline_of<'s>(state: &'s State, claim: &ClaimRecord) -> Option<&'s Pipeline> {
    Some(&state.groups.accounts.get(claim.group()?)?.pipeline)
}

/// Whether its provider has not been asked for its machine, so that forgetting the claim is the end of it.
pub fn can_cancel(state: &State, claim: &ClaimRecord) -> bool {
    pipeline_of(state, claim).is_some_and(|own| own.planned.contains(&claim.name) || own.ordered.contains(&claim.name))
}

/// Whether its provider is yet to grant its machine.
pub fn is_unsent(state: &State, claim: &ClaimRecord) -> bool {
    can_cancel(state, claim) || pipeline_of(state, claim).is_some_and(|own| own.sending.contains(&claim.name))
}

/// Their pods are planned again at once.
pub fn forget(context: &Context, inventory: &mut ClusterState, claims: impl IntoIterator<Item = Name>) {
    for claim in claims {
        if inventory.nominees(&Host::Claim(claim.clone())).next().is_some() {
            context.batch.trigger_now();
        }
        inventory.forget_claim(&claim);
    }
}

pub fn set_true(inventory: &mut ClusterState, claim: &Name, condition: &str) {
    inventory.edit_member(claim, |record| {
        record.object.status.get_or_insert_default().conditions.set_true(condition, jiff::Timestamp::now())
    });
}

/// Begins the drain of a machine that has a Node. One without cannot be named, so it comes and is judged like any other.
pub fn delete(inventory: &mut ClusterState, claim: &Name) {
    match inventory.claims().get(claim).and_then(ClaimRecord::provider_id) {
        Some(_) => inventory.edit_member(claim, |record| {
            _ = record.object.metadata.deletion_timestamp.get_or_insert(Time(Timestamp::now()))
        }),
        None => inventory.forget_claim(claim),
    }
}

/// Keeps a machine whose removal has failed. Its task then opens its node again.
pub fn give_up(context: &Context, inventory: &mut ClusterState, account: &mut Account, claim: &Name, why: &str) {
    let was_evicted =
        inventory.claims().get(claim).is_some_and(|own| own.has_reached(TERMINATING) && !own.has_reached("Drained"));
    match was_evicted {
        true => account.next_try[2] = Instant::now() + super::writes::CLEARING_PAUSE,
        false => account.history.failed_removal = Some(Instant::now()),
    }
    inventory.edit_member(claim, |record| {
        (record.object.metadata.deletion_timestamp, record.is_chosen) = (None, false);
        let conditions = &mut record.object.status.get_or_insert_default().conditions;
        ["DisruptionReason", "Occupied", "Drained", TERMINATING, REMOVED]
            .iter()
            .for_each(|kind| conditions.remove(kind));
    });
    context.metrics.groups.errors.with_label_values(&["cloudProviderError"]).inc();
    let Some(node) = inventory.parts_of(&Host::Claim(claim.clone())).1.cloned() else { return };
    tracing::warn!(node = %node.name, group = %account.group.id, cause = why, "a node stays, since its removal has failed");
    context.events.warning(Subject::node(&node), "ScaleDownFailed", why.into());
    let pods = inventory.pods_on(&node.name).map(|(key, _)| key.clone()).collect_vec();
    pods.iter().for_each(|key| inventory.withdraw(key));
}
