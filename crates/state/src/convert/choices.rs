//! The machines that would satisfy a claim.

use rustc_hash::FxHashSet;
use tonnage_api::crd::NodeClaim;
use tonnage_api::field::{FieldError, Under};
use tonnage_api::marks;
use tonnage_api::objects::annotation;
use tonnage_model::{Catalog, InstanceType, Labels, Name, Offer, Operator, Requirement, Selector, keys};

use super::{node_labels, resources, selector_of_requirements};

#[derive(Clone, Copy)]
pub struct Choice<'a> {
    pub kind: &'a InstanceType,
    pub offer: &'a Offer,
    /// Whether it is the one that the plan counted on.
    pub is_planned: bool,
}

impl Choice<'_> {
    /// The labels of the claim once this machine is launched for it.
    pub fn labels(&self, claim: &NodeClaim) -> Labels {
        let mut labels = own_labels(claim, &selector_of_requirements(&claim.spec.requirements).unwrap_or_default());
        labels.extend(self.kind.node_labels(self.offer).iter());
        labels
    }
}

/// The claim's labels, and a value for each key that only its requirements mention.
fn own_labels(claim: &NodeClaim, requirements: &Selector) -> Labels {
    let mut labels = claim.metadata.labels.as_ref().map(node_labels).unwrap_or_default();
    for requirement in &requirements.0 {
        let candidates = match &requirement.operator {
            Operator::In(values) => values.clone(),
            Operator::Gt(bound) => vec![bound.saturating_add(1).to_string().into()],
            Operator::Lt(bound) => vec![bound.saturating_sub(1).to_string().into()],
            Operator::Exists => vec!["1".into()],
            _ => Vec::new(),
        };
        let suits = |value: &Name| requirements.0.iter().all(|r| r.key != requirement.key || r.allows(Some(value)));
        if labels.get(&requirement.key).is_none()
            && let Some(value) = candidates.into_iter().find(suits)
        {
            labels.insert(requirement.key.clone(), value);
        }
    }
    labels
}

/// The planned one first, then by capacity type and price. Those out of stock are included.
pub fn choices<'a>(claim: &NodeClaim, catalog: &'a Catalog) -> Result<Vec<Choice<'a>>, FieldError> {
    let mut requirements = selector_of_requirements(&claim.spec.requirements).under("spec")?;
    requirements.0.retain(|requirement| catalog.sets(&requirement.key));
    let offers = || catalog.types.iter().flat_map(|kind| &kind.offers);
    let is_of_offer = |key: &str| {
        let has_offer_labels = offers().next().is_some_and(|offer| offer.labels.is_some());
        [keys::ZONE, keys::CAPACITY_TYPE].contains(&key)
            || (has_offer_labels
                && catalog.types.iter().all(|kind| kind.labels.get(key).is_none())
                && key != keys::INSTANCE_TYPE)
    };
    let (of_offer, mut of_type): (Vec<_>, Vec<_>) = requirements.0.iter().partition(|rule| is_of_offer(&rule.key));
    let requests = claim.spec.resources.as_ref().map(|asked| resources("spec.resources.requests", &asked.requests));
    let requests = requests.transpose()?.unwrap_or_default();
    let planned = annotation(&claim.metadata, marks::PLANNED).and_then(|planned| planned.split_once(' '));

    let given = claim.metadata.labels.as_ref().map(node_labels).unwrap_or_default();

    // A planned claim lists hundreds of types, which are too many to go through for each type.
    let lists_types =
        |rule: &mut &Requirement| rule.key == keys::INSTANCE_TYPE && matches!(rule.operator, Operator::In(_));
    let lists = of_type.extract_if(.., lists_types).filter_map(|rule| match &rule.operator {
        Operator::In(names) => Some(names.iter().collect::<FxHashSet<_>>()),
        _ => None,
    });
    let lists: Vec<_> = lists.collect();

    let mut found = Vec::new();
    for kind in catalog.types.iter().filter(|kind| lists.iter().all(|list| list.contains(&kind.name))) {
        let label = |key: &str| {
            if key == keys::INSTANCE_TYPE { Some(&kind.name) } else { kind.labels.get(key).or(given.get(key)) }
        };
        if !requests.iter().all(|(resource, asked)| asked <= kind.allocatable.get(resource))
            || !of_type.iter().all(|requirement| requirement.allows(label(&requirement.key)))
        {
            continue;
        }
        for offer in &kind.offers {
            let (capacity_type, zone) = (offer.capacity_type.as_str().into(), Some(&offer.zone));
            let zone = zone.filter(|zone| !zone.is_empty());
            let label = |key: &str| match key {
                keys::ZONE => zone,
                keys::CAPACITY_TYPE => Some(&capacity_type),
                _ => offer.label(key).or(given.get(key)),
            };
            if of_offer.iter().all(|rule| rule.allows(label(&rule.key))) {
                found.push(Choice { kind, offer, is_planned: planned == Some((&kind.name, &offer.zone)) });
            }
        }
    }
    let is_elsewhere = |choice: &Choice| planned.is_some_and(|(_, zone)| choice.offer.zone != zone);
    found.sort_by_key(|c| (!c.is_planned, c.offer.capacity_type, c.offer.price, is_elsewhere(c)));
    Ok(found)
}
