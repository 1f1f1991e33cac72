//! The types of a claim's conditions.

pub const LAUNCHED: &str = "Launched";
pub const REGISTERED: &str = "Registered";
pub const INITIALIZED: &str = "Initialized";
pub const DRIFTED: &str = "Drifted";
pub const DISRUPTION_REASON: &str = "DisruptionReason";
pub const DRAINED: &str = "Drained";
/// It is drained, and its machine may go.
pub const TERMINATING: &str = "InstanceTerminating";
/// Only in a group, as is the next: its drain has found pods to evict.
pub const OCCUPIED: &str = "Occupied";
/// Its provider has been asked to remove its machine, or is doing so anyway.
pub const REMOVED: &str = "InstanceRemoved";
