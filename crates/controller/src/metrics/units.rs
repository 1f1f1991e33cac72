//! Amounts and times in Prometheus' base units.

use jiff::Timestamp;
use tonnage_model::{Resources, keys};

/// Each as a value of `resource_type`, and its amount in cores, bytes or pieces.
pub fn in_units(amounts: &Resources) -> impl Iterator<Item = (String, f64)> {
    amounts
        .iter()
        .map(|(name, amount)| (name.replace('-', "_"), amount as f64 / if name == keys::CPU { 1e3 } else { 1.0 }))
}

pub fn seconds_since(time: Timestamp) -> f64 {
    Timestamp::now().duration_since(time).as_secs_f64().max(0.0)
}
