//! Takes what a type really offers from its nodes.

use tonnage_model::{Name, keys};

use crate::context::Context;
use crate::state::State;

/// Only a node that its class would launch today says anything about the next one.
pub fn learn_from(context: &Context, state: &mut State, claim: &Name) {
    let Some(claim) = state.cluster.claims().get(claim) else { return };
    let reference = &claim.object.spec.node_class_ref;
    let is_current = state.verdict(context, claim).is_some_and(|verdict| verdict.drift.is_none());
    let node = state.cluster.nodes_of(claim).next().filter(|node| is_current && node.is_ready == Some(true));
    let Some(((supplier, _), node)) = context.suppliers.of_class(reference).zip(node) else { return };
    let class = state.supplies[supplier].classes.get_mut(reference.name.as_str());
    let Some((class, kind)) = class.zip(claim.labels.get(keys::INSTANCE_TYPE)) else { return };
    // An overlay takes these out of the catalog's memory again.
    let declared = claim.capacity.iter().filter(|(name, _)| keys::is_huge_pages(name));
    let huge_pages: i64 = declared.map(|(name, _)| node.capacity.get(name)).sum();
    for &resource in class.resolved.estimated {
        let allocatable = node.allocatable.get(resource) + if resource == keys::MEMORY { huge_pages } else { 0 };
        if class.learned.note(kind, resource, node.capacity.get(resource), allocatable) {
            class.offered = None;
        }
    }
}
