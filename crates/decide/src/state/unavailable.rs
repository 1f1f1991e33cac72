//! Remembers which of a supplier's offerings were out of stock, or at risk, a short while ago.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tonnage_model::{Catalog, InstanceType, Offer};
use tonnage_provider::Shortage;

use crate::time;

/// A disruption avoids an offering this many times as long as a launch for pending pods does.
const DISRUPTIONS_WAIT_LONGER: u32 = 5;

#[derive(Default)]
pub struct UnavailableOfferings {
    until: BTreeMap<Shortage, Timestamp>,
    for_disruptions_until: BTreeMap<Shortage, Timestamp>,
    /// Rises whenever `until` gains or loses a key.
    version: u64,
}

impl UnavailableOfferings {
    /// Why the offering is not to be launched now.
    pub fn cause(&self, class: &str, kind: &InstanceType, offer: &Offer, now: Timestamp) -> Option<&str> {
        let found = self.until.iter().find(|(shortage, until)| now < **until && shortage.covers(class, kind, offer));
        found.map(|(shortage, _)| shortage.cause.as_str())
    }

    pub fn insert(&mut self, shortage: Shortage, span: Duration, now: Timestamp) {
        let longer = span.saturating_mul(DISRUPTIONS_WAIT_LONGER);
        self.for_disruptions_until.insert(shortage.clone(), time::add(now, longer));
        self.version += u64::from(self.until.insert(shortage, time::add(now, span)).is_none());
    }

    /// Forgets what is over. Catalogs are as they were for as long as the result is the same.
    pub fn version(&mut self, now: Timestamp) -> u64 {
        self.version += self.until.extract_if(.., |_, until| *until <= now).count() as u64;
        self.for_disruptions_until.retain(|_, until| now < *until);
        self.version
    }

    pub fn withdraw(&self, class: &str, catalog: &mut Arc<Catalog>) {
        withdraw(&self.until, class, catalog);
    }

    /// A disruption is optional, and one whose replacement cannot be launched has closed nodes in vain.
    pub fn withdraw_for_disruption(&self, class: &str, catalog: &mut Arc<Catalog>) {
        withdraw(&self.for_disruptions_until, class, catalog);
    }
}

fn withdraw(shortages: &BTreeMap<Shortage, Timestamp>, class: &str, catalog: &mut Arc<Catalog>) {
    if shortages.is_empty() {
        return;
    }
    for kind in &mut Arc::make_mut(catalog).types {
        for shortage in shortages.keys() {
            if !shortage.concerns(class, kind) {
                continue;
            }
            for offer in kind.offers.iter_mut().filter(|offer| shortage.matches(offer)) {
                // No overlay's price may put it back on sale.
                (offer.available, offer.lacks_price) = (false, false);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn withdrawn(unavailable: &UnavailableOfferings, class: &str, catalog: &Arc<Catalog>) -> Vec<Offer> {
        let mut catalog = catalog.clone();
        unavailable.withdraw(class, &mut catalog);
        catalog.types.iter().flat_map(|kind| &kind.offers).filter(|offer| !offer.available).cloned().collect()
    }

    #[test]
    fn only_the_one_offering_is_out_and_only_while_it_is_remembered() {
        let (catalog, now) = (Arc::new(tonnage_manifests::catalog::load("kwok").unwrap()), Timestamp::UNIX_EPOCH);
        let (mut unavailable, kind) = (UnavailableOfferings::default(), &catalog.types[0]);
        unavailable.insert(Shortage::of(&kind.name, &kind.offers[1], ""), Duration::from_secs(60), now);
        unavailable.insert(Shortage::of(&kind.name, &kind.offers[2], ""), Duration::from_secs(10), now);
        assert_ne!(unavailable.version(now), unavailable.version(now + Duration::from_secs(10)));
        assert_eq!(withdrawn(&unavailable, "any", &catalog), [Offer { available: false, ..kind.offers[1].clone() }]);
    }

    #[test]
    fn a_shortage_in_one_class_leaves_the_others_alone() {
        let catalog = Arc::new(tonnage_manifests::catalog::load("kwok").unwrap());
        let (mut unavailable, zone) = (UnavailableOfferings::default(), catalog.types[0].offers[0].zone.clone());
        let full = Shortage { zone: Some(zone.clone()), class: Some("small".into()), ..Shortage::default() };
        unavailable.insert(full, Duration::from_secs(60), Timestamp::UNIX_EPOCH);
        let out = withdrawn(&unavailable, "small", &catalog);
        assert!(out.len() >= catalog.types.len() && out.iter().all(|offer| offer.zone == zone));
        assert_eq!(withdrawn(&unavailable, "large", &catalog), []);
    }
}
