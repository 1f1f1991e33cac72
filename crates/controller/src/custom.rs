//! Finds the kinds that users' objects refer to.

use std::time::Duration;

use kube::Client;
use kube::api::ApiResource;

use crate::cluster::Error;

const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(10);

/// Whether it is safe as a part of a path.
pub fn is_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '.')
}

pub async fn resource_of(client: &Client, group: &str, kind: &str) -> Result<Option<ApiResource>, Error> {
    match tokio::time::timeout(DISCOVERY_TIMEOUT, kube::discovery::group(client, group)).await {
        Ok(Ok(found)) => Ok(found.recommended_kind(kind).map(|(resource, _)| resource)),
        Ok(Err(kube::Error::Discovery(_))) => Ok(None),
        Ok(Err(error)) => Err(error.into()),
        Err(_) => Err(Error::NoAnswer("it was silent".into())),
    }
}
