//! A move that has been planned, and is yet to be accepted.

use tonnage_model::{Plan, Price, Reason, Snapshot};

pub struct Trial {
    /// The same for a later trial of these nodes, as long as they have the same pods.
    pub key: u64,
    pub reason: Reason,
    pub removed: Vec<usize>,
    /// It was planned on the shortlist, so it shows the price, but its new nodes lack their fallback types.
    pub is_estimate: bool,
    /// With those nodes emptied and departing.
    pub snapshot: Snapshot,
    pub tenants: Vec<Vec<(usize, usize)>>,
    pub plan: Plan,
    pub removed_price: Price,
    pub disturbance: Price,
}

impl Trial {
    /// What it saves beyond what it must, in dollars an hour.
    pub fn gain(&self) -> f64 {
        self.removed_price.dollars() - self.plan.price().dollars() - self.disturbance.dollars()
    }
}
