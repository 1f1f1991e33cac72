//! A supplier's claims, as it is shown them.

use tonnage_provider::LaunchedClaim;
use tonnage_state::ClaimRecord;

use crate::conditions::DRIFTED;
use crate::context::Context;
use crate::state::State;

pub fn of_supplier<'s>(context: &Context, state: &'s State, supplier: usize) -> impl Iterator<Item = &'s ClaimRecord> {
    state.cluster.claims().values().filter(move |claim| {
        let of_class = context.suppliers.of_class(&claim.object.spec.node_class_ref);
        claim.group().is_none() && of_class.is_some_and(|(position, _)| position == supplier)
    })
}

pub fn launched(context: &Context, state: &State, supplier: usize) -> Vec<LaunchedClaim> {
    let group = &context.suppliers.machines[supplier].class_kind.group;
    let is_of_group = |key: &str| key.split_once('/').is_some_and(|(domain, _)| domain.ends_with(group));
    let each = of_supplier(context, state, supplier).filter_map(|claim| {
        let status = claim.object.status.as_ref()?;
        let annotations = claim.object.metadata.annotations.iter().flatten().filter(|(key, _)| is_of_group(key));
        let drifted = status.conditions.get(DRIFTED).filter(|condition| condition.status == "True");
        Some(LaunchedClaim {
            name: claim.name.clone(),
            class: claim.object.spec.node_class_ref.name.as_str().into(),
            provider_id: claim.provider_id()?.into(),
            image_id: status.image_id.clone(),
            node: status.node_name.as_deref().map(Into::into),
            labels: claim.labels.clone(),
            annotations: annotations.map(|(key, value)| (key.clone(), value.clone())).collect(),
            drifted: drifted.map(|condition| condition.reason.as_str().into()),
            is_deleting: claim.is_deleting(),
            age: claim.machine_age(context.now),
        })
    });
    each.collect()
}
