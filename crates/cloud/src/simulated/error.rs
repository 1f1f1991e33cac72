//! A failed call to the API server, as a provider's error.

use tonnage_provider::Error;

pub fn failed(error: kube::Error) -> Error {
    match error {
        kube::Error::Api(status) => Error::Failed(status.message),
        other => Error::Failed(other.to_string()),
    }
}
