//! The requests and limits of containers, and the LimitRanges that bound them.

mod heap;
mod limit_range;
mod pod;

pub use heap::{Heap, declared_heap};
pub use limit_range::LimitRanges;
pub use pod::{ContainerResources, PodResources, Quantities, Side, Stage};
use tonnage_model::{Quantity, Resources, keys};

/// The two that are sized, in the order of every pair.
pub const RESOURCES: [&str; 2] = [keys::CPU, keys::MEMORY];
pub const CPU: usize = 0;
pub const MEMORY: usize = 1;

/// Millicores and bytes.
pub type Pair = [i64; 2];

pub fn amount(resource: usize, quantity: Quantity) -> i64 {
    Resources::amount_of(RESOURCES[resource], quantity)
}

pub fn quantity(resource: usize, amount: i64) -> Quantity {
    Resources::quantity_of(RESOURCES[resource], amount)
}
