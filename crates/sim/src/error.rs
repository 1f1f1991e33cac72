//! Why a simulation cannot go on.

use tonnage_api::field::FieldError;

use crate::scenario::ObjectError;
use crate::store::Refusal;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Object(#[from] ObjectError),
    #[error("a simulated controller cannot make a pod")]
    Template(#[from] FieldError),
    #[error("the simulated API server refused a write of the simulator's own")]
    Refused(#[from] Refusal),
}
