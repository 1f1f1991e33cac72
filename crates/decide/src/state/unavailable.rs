//! Remembers which of a supplier's offerings were out of stock a short while ago.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rustc_hash::FxHashMap;
use tonnage_model::{CapacityType, Catalog, InstanceType, Name, Offer};

use crate::time;

type Offering = (Name, Name, CapacityType);

/// A disruption avoids an offering this many times as long as a launch for pending pods does.
const DISRUPTIONS_WAIT_LONGER: u32 = 5;

pub struct UnavailableOfferings {
    /// With each offer's `available` kept current.
    catalog: Arc<Catalog>,
    until: FxHashMap<Offering, Timestamp>,
    for_disruptions_until: FxHashMap<Offering, Timestamp>,
}

fn offering(kind: &Name, offer: &Offer) -> Offering {
    (kind.clone(), offer.zone.clone(), offer.capacity_type)
}

impl UnavailableOfferings {
    pub fn new(catalog: Arc<Catalog>) -> Self {
        Self { catalog, until: FxHashMap::default(), for_disruptions_until: FxHashMap::default() }
    }

    pub fn contains(&self, kind: &InstanceType, offer: &Offer, now: Timestamp) -> bool {
        self.until.get(&offering(&kind.name, offer)).is_some_and(|until| now < *until)
    }

    pub fn insert(&mut self, kind: &Name, offer: &Offer, span: Duration, now: Timestamp) {
        self.until.insert(offering(kind, offer), time::add(now, span));
        let longer = span.saturating_mul(DISRUPTIONS_WAIT_LONGER);
        self.for_disruptions_until.insert(offering(kind, offer), time::add(now, longer));
        withdraw(&mut self.catalog, &self.until);
    }

    /// A disruption is optional, and one whose replacement cannot be launched has closed nodes in vain.
    pub fn withdraw_for_disruption(&mut self, catalog: &mut Arc<Catalog>, now: Timestamp) {
        self.for_disruptions_until.retain(|_, until| now < *until);
        if !self.for_disruptions_until.is_empty() {
            withdraw(catalog, &self.for_disruptions_until);
        }
    }

    pub fn catalog(&mut self, now: Timestamp) -> Arc<Catalog> {
        if self.until.extract_if(|_, until| *until <= now).count() > 0 {
            withdraw(&mut self.catalog, &self.until);
        }
        self.catalog.clone()
    }
}

/// Leaves all but these offerings on sale.
fn withdraw(catalog: &mut Arc<Catalog>, offerings: &FxHashMap<Offering, Timestamp>) {
    for kind in &mut Arc::make_mut(catalog).types {
        for offer in &mut kind.offers {
            offer.available = !offerings.contains_key(&offering(&kind.name, offer));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_one_offering_is_out_and_only_while_it_is_remembered() {
        let (catalog, now) = (Arc::new(tonnage_manifests::catalog::load("kwok").unwrap()), Timestamp::UNIX_EPOCH);
        let (mut unavailable, kind) = (UnavailableOfferings::new(catalog.clone()), &catalog.types[0]);
        unavailable.insert(&kind.name, &kind.offers[1], Duration::from_secs(60), now);
        unavailable.insert(&kind.name, &kind.offers[2], Duration::from_secs(10), now);
        let current = unavailable.catalog(now + Duration::from_secs(10));
        let out: Vec<_> = current.types.iter().flat_map(|kind| &kind.offers).filter(|offer| !offer.available).collect();
        assert_eq!(out, [&Offer { available: false, ..kind.offers[1].clone() }]);
    }
}
