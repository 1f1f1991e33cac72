//! Remembers which offerings were out of stock a short while ago.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use tonnage_model::{CapacityType, Catalog, InstanceType, Name, Offer};

type Offering = (Name, Name, CapacityType);

const DOUBT_LASTS_LONGER: u32 = 5;

pub struct Stock {
    /// With each offer's `available` kept current.
    catalog: Arc<Catalog>,
    out_until: FxHashMap<Offering, Instant>,
    /// Until when a move should not count on it.
    doubtful_until: FxHashMap<Offering, Instant>,
}

fn offering(kind: &Name, offer: &Offer) -> Offering {
    (kind.clone(), offer.zone.clone(), offer.capacity_type)
}

impl Stock {
    pub fn new(catalog: Arc<Catalog>) -> Self {
        Self { catalog, out_until: FxHashMap::default(), doubtful_until: FxHashMap::default() }
    }

    pub fn is_out(&self, kind: &InstanceType, offer: &Offer) -> bool {
        self.out_until.get(&offering(&kind.name, offer)).is_some_and(|until| Instant::now() < *until)
    }

    pub fn mark_out(&mut self, kind: &InstanceType, offer: &Offer, memory: Duration) {
        self.out_until.insert(offering(&kind.name, offer), Instant::now() + memory);
        self.doubtful_until.insert(offering(&kind.name, offer), Instant::now() + memory * DOUBT_LASTS_LONGER);
        self.refresh();
    }

    /// Takes what was lately out of stock off sale. A move is optional, and one that fails has closed nodes in vain.
    pub fn avoid_doubtful(&mut self, catalog: &mut Arc<Catalog>) {
        self.doubtful_until.retain(|_, until| Instant::now() < *until);
        if !self.doubtful_until.is_empty() {
            withdraw(catalog, &self.doubtful_until);
        }
    }

    pub fn catalog(&mut self) -> Arc<Catalog> {
        let (now, before) = (Instant::now(), self.out_until.len());
        self.out_until.retain(|_, until| now < *until);
        if self.out_until.len() < before {
            self.refresh();
        }
        self.catalog.clone()
    }

    fn refresh(&mut self) {
        withdraw(&mut self.catalog, &self.out_until);
    }
}

/// Leaves all but these offerings on sale.
fn withdraw(catalog: &mut Arc<Catalog>, offerings: &FxHashMap<Offering, Instant>) {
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
        let catalog = Arc::new(tonnage_manifests::catalog::load("kwok").unwrap());
        let (mut stock, kind) = (Stock::new(catalog.clone()), &catalog.types[0]);
        stock.mark_out(kind, &kind.offers[1], Duration::from_secs(3600));
        stock.mark_out(kind, &kind.offers[2], Duration::ZERO);
        let current = stock.catalog();
        let out: Vec<_> = current.types.iter().flat_map(|kind| &kind.offers).filter(|offer| !offer.available).collect();
        assert_eq!(out, [&Offer { available: false, ..kind.offers[1].clone() }]);
    }
}
