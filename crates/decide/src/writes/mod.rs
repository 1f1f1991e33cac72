//! The changes that state machines make to claims and nodes. Each applies only to the version that was looked at, and
//! is `None` if there is nothing to change, so a state machine can ask again until it is.

pub mod claim;
pub mod converge;
pub mod hold;
pub mod node;
pub mod write;
