//! From a snapshot to a plan, and from a plan to claims. Provisioning, requests and resizing all go this way.

pub mod intent;
pub mod node_claim;
pub mod planner;
pub mod purchase;
pub mod room;
