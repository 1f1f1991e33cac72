//! An order for one machine, and what comes of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube_core::DynamicObject;
use tonnage_api::crd::NodeClaim;
use tonnage_api::marks;
use tonnage_api::objects::annotation;
use tonnage_model::{CapacityType, Catalog, InstanceType, Labels, Name, Offer, Resources};
use tonnage_state::convert::Choice;

/// The autoscaler has ranked the offerings, so that limits and prices hold whatever the provider.
pub struct Order {
    pub claim: NodeClaim,
    /// `None` only for an attempt that must be repeated although the class is gone.
    pub class: Option<DynamicObject>,
    pub catalog: Arc<Catalog>,
    /// Best first, each as the position of a type in `catalog` and of an offer in that type. It is empty only if there
    /// is an open attempt.
    pub ranked: Vec<(usize, usize)>,
    /// Whether the claim's recorded attempt is known to have given no machine.
    pub is_attempt_refused: bool,
}

impl Order {
    pub fn choices(&self) -> impl Iterator<Item = Choice<'_>> + Clone {
        self.ranked.iter().map(|&(kind, offer)| {
            let kind = &self.catalog.types[kind];
            Choice { kind, offer: &kind.offers[offer], is_planned: false }
        })
    }

    /// What the provider last gave as [`Outcome::Prepared`].
    pub fn attempt(&self) -> Option<&str> {
        annotation(&self.claim.metadata, marks::LAUNCH_ATTEMPT)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Machine {
    pub provider_id: String,
    pub image_id: Option<String>,
    pub labels: Labels,
    /// For its claim.
    pub annotations: BTreeMap<String, String>,
    pub capacity: Resources,
    pub allocatable: Resources,
}

#[derive(Debug)]
pub enum Outcome {
    Launched(Machine),
    /// Nothing was sent. The text is stored on the claim, and the order then comes again.
    Prepared(String),
    /// Nothing was launched, and another offering may do.
    Refused,
}

#[derive(Debug)]
pub struct LaunchResult {
    pub outcome: Outcome,
    /// There may be some beside a machine.
    pub shortages: Vec<Shortage>,
}

impl From<Outcome> for LaunchResult {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, shortages: Vec::new() }
    }
}

impl LaunchResult {
    pub fn out_of_stock(choice: &Choice) -> Self {
        Self {
            outcome: Outcome::Refused,
            shortages: vec![Shortage::of(&choice.kind.name, choice.offer, "out of stock")],
        }
    }
}

/// Offerings that cannot be launched for now. A field that is empty matches all.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shortage {
    /// In order.
    pub instance_types: Vec<Name>,
    pub zone: Option<Name>,
    pub capacity_type: Option<CapacityType>,
    pub reservation: Option<Name>,
    /// The name of the one NodeClass that it concerns.
    pub class: Option<Name>,
    pub cause: String,
}

impl Shortage {
    pub fn of(instance_type: &Name, offer: &Offer, cause: &str) -> Self {
        Self {
            instance_types: vec![instance_type.clone()],
            zone: Some(offer.zone.clone()),
            capacity_type: Some(offer.capacity_type),
            reservation: offer.reservation_id().cloned(),
            class: None,
            cause: cause.into(),
        }
    }

    pub fn concerns(&self, class: &str, kind: &InstanceType) -> bool {
        self.class.as_ref().is_none_or(|only| only == class)
            && (self.instance_types.is_empty() || self.instance_types.binary_search(&kind.name).is_ok())
    }

    pub fn covers(&self, class: &str, kind: &InstanceType, offer: &Offer) -> bool {
        self.concerns(class, kind) && self.matches(offer)
    }

    pub fn matches(&self, offer: &Offer) -> bool {
        self.zone.as_ref().is_none_or(|zone| *zone == offer.zone)
            && self.capacity_type.is_none_or(|capacity_type| capacity_type == offer.capacity_type)
            && self.reservation.as_ref().is_none_or(|id| offer.reservation_id() == Some(id))
    }
}
