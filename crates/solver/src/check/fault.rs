//! The ways in which a plan can be wrong.

use tonnage_model::Name;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    /// The demand at fault, if it is any one.
    pub demand: Option<usize>,
    pub message: String,
}

impl Fault {
    /// For a fault of no one demand.
    pub(super) fn of_plan(message: impl ToString) -> Self {
        Self { demand: None, message: message.to_string() }
    }
}

/// Why a plan's new node could not be launched. Each holds the node's position in the plan.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum LaunchError {
    #[error("new node {0} does not list its own type")]
    TypeNotListed(usize),
    #[error("new node {0} is not on sale at that price")]
    NotOnSale(usize),
    #[error("new node {index} is outside the requirements of {pool}")]
    OutsidePool { index: usize, pool: Name },
    #[error("new node {index} has too few values of {key}")]
    BelowMinValues { index: usize, key: Name },
}
