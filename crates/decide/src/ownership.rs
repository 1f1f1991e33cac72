//! Which pools and claims are this process's to manage.

use itertools::Itertools;
use tonnage_api::crd::{NodeClassRef, NodePool};
use tonnage_api::marks;
use tonnage_model::Name;
use tonnage_state::{ClaimRecord, Host};

use crate::conditions::REGISTERED;
use crate::context::Context;
use crate::state::State;

pub fn has_finalizer(claim: &ClaimRecord) -> bool {
    claim.object.metadata.finalizers.iter().flatten().any(|finalizer| finalizer == marks::FINALIZER)
}

/// A claim is ours if our provider launched it, is asked to and nobody else has begun, or may take it over.
pub fn is_ours(context: &Context, state: &State, claim: &ClaimRecord) -> bool {
    if claim.group().is_some() || context.suppliers.follows_any_class {
        return true;
    }
    let Some((_, supplier)) = context.suppliers.of_class(&claim.object.spec.node_class_ref) else { return false };
    if claim.object.metadata.uid.is_none() {
        return false;
    }
    // It shows what it would do once it had taken over.
    if context.settings.is_dry {
        return true;
    }
    if let Some(provider) = claim.annotation(marks::PROVIDER) {
        return provider == supplier.name;
    }
    let is_untouched = claim.provider_id().is_none() && !has_finalizer(claim) && !claim.is_deleting();
    // No program guards it, and it says that it has a Node where there is none.
    let is_abandoned =
        || !has_finalizer(claim) && claim.has_reached(REGISTERED) && state.cluster.nodes_of(claim).next().is_none();
    is_untouched
        || (state.may_adopt && (claim.provider_id().is_none_or(|id| supplier.recognizes(id)) || is_abandoned()))
}

/// Our claims of pools' machines that are not being deleted.
pub fn live_claims<'s>(context: &Context, state: &'s State) -> impl Iterator<Item = &'s ClaimRecord> {
    let all = state.cluster.claims().values();
    all.filter(move |claim| claim.group().is_none() && !claim.is_deleting() && is_ours(context, state, claim))
}

pub fn served_pools<'s>(context: &Context, state: &'s State) -> impl Iterator<Item = (&'s Name, &'s NodePool)> {
    state.cluster.pools().iter().filter(|(_, pool)| context.suppliers.serves(&pool.spec.template.spec.node_class_ref))
}

/// The pools that no supplier serves, as `name (Kind)`, or failing those one such claim.
pub fn foreign_pools(context: &Context, state: &State) -> Vec<String> {
    let describe = |name: &Name, class: &NodeClassRef| {
        (!context.suppliers.serves(class)).then(|| format!("{name} ({})", class.kind))
    };
    let pools = state.cluster.pools().iter();
    let pools = pools.filter_map(|(name, pool)| describe(name, &pool.spec.template.spec.node_class_ref)).collect_vec();
    if !pools.is_empty() {
        return pools;
    }
    let mut claims = state.cluster.claims().values().filter(|claim| claim.group().is_none());
    Vec::from_iter(claims.find_map(|claim| describe(&claim.name, &claim.object.spec.node_class_ref)))
}

/// Stops keeping pods for other programs' claims that show no sign of giving a node. We cannot time those out.
pub fn discount_foreign_claims(context: &Context, state: &mut State) {
    let doubtful = state.cluster.claims().values().filter(|claim| {
        claim.object.metadata.uid.is_some()
            && !state.cluster.has_started(&Host::Claim(claim.name.clone()))
            && !(state.is_leading && is_ours(context, state, claim))
            && (claim.provider_id().is_none() || claim.age(context.now) > context.settings.registration_timeout)
    });
    for name in doubtful.map(|claim| claim.name.clone()).collect_vec() {
        state.cluster.give_up_waiting(&name);
    }
}
