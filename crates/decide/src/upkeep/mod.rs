//! The rules that need no plan: claims' conditions, expiry and repair, stray machines, and the size of static pools.

pub mod claim_conditions;
pub mod deletion_order;
pub mod expiry;
pub mod static_pools;
pub mod stray_machines;
