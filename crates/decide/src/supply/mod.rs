//! What can be launched: the pools and the groups, as the solver sees them.

pub mod balance;
pub mod expanders;
pub mod group_offerings;
pub mod group_selector;
pub mod limits;
pub mod market;
pub mod pools;
pub mod spanning;
