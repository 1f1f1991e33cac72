//! Failed calls to the API server.

use kube::runtime::watcher;
use tonnage_provider::Error;

pub fn failed(error: kube::Error) -> Error {
    match error {
        kube::Error::Api(status) => Error::Failed(status.message),
        other => Error::Failed(other.to_string()),
    }
}

/// The item of a watch. A failure is only logged, since the watch restarts by itself.
pub fn watched<T>(item: watcher::Result<T>) -> Option<T> {
    item.inspect_err(|error| tracing::debug!(%error, "a watch of the simulated provider failed")).ok()
}
