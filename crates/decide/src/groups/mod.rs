//! Keeps node groups and their claims in step. To the other state machines, a group's machines are claims like any.

pub mod changes;
pub mod membership;
pub mod removal;
pub mod report;
pub mod results;
pub mod scan;
pub mod selection;
pub mod status;
pub mod sync;
