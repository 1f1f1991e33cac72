//! A move that has been planned, and is yet to be accepted.

use tonnage_model::{Plan, Price, Reason, Snapshot};

pub struct Trial {
    pub reason: Reason,
    pub removed: Vec<usize>,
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
