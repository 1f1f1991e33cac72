//! The error at the end of a chain of sources.

use std::error::Error;

/// It names the cause, where the errors around it say only "transport error".
pub fn root_cause(error: &dyn Error) -> &dyn Error {
    error.source().map_or(error, |source| root_cause(source))
}
