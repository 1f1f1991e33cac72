//! Why the API server turns a call down.

use tonnage_api::field::FieldError;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("it was not found")]
    NotFound,
    #[error("it already exists")]
    AlreadyExists,
    #[error("the object has been modified; please apply your changes to the latest version and try again")]
    Modified,
    #[error("the UID in the precondition does not match the UID in the record")]
    OtherUid,
    #[error("the pod is already assigned to a node, or is being deleted")]
    NotBindable,
    #[error("Cannot evict pod as it would violate the pod's disruption budget.")]
    DisruptionBudget,
    #[error("This pod has more than one PodDisruptionBudget, which the eviction subresource does not support.")]
    SeveralBudgets,
    #[error("it is invalid: {0}")]
    Invalid(#[from] FieldError),
    #[error("the simulator does not serve this verb for this kind")]
    NotServed,
}

impl Refusal {
    pub fn code(&self) -> u16 {
        match self {
            Self::NotFound => 404,
            Self::NotServed => 405,
            Self::AlreadyExists | Self::Modified | Self::OtherUid | Self::NotBindable => 409,
            Self::Invalid(_) => 422,
            Self::DisruptionBudget => 429,
            Self::SeveralBudgets => 500,
        }
    }
}
