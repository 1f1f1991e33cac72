//! Calls to the management cluster.

use std::collections::HashMap;
use std::time::Duration;

use kube::Client;
use kube::api::{ListParams, Patch, PatchParams};
use kube::core::Request;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::objects::{Object, text};
use crate::groups::Error;

const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const PAGE: u32 = 500;
pub const NOT_FOUND: &str = "NotFound";
pub const CONFLICT: &str = "Conflict";

pub struct Management {
    client: Client,
    pub group: String,
    /// By API group.
    versions: Mutex<HashMap<String, String>>,
}

#[derive(serde::Deserialize)]
struct Page {
    metadata: kube::api::ListMeta,
    items: Vec<Object>,
}

pub fn is(error: &Error, code: &str) -> bool {
    matches!(error, Error::Refused(failure) if failure.code == code)
}

/// These become parts of a path, and some are read from other people's objects.
fn checked(part: &str) -> Result<&str, Error> {
    let is_plain = part.starts_with(|c: char| c.is_ascii_alphanumeric())
        && part.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c));
    if is_plain { Ok(part) } else { Err(Error::refused("Invalid", format!("{part:?} is not a name"))) }
}

impl Management {
    pub fn new(client: Client, group: String, version: Option<String>) -> Self {
        Self {
            client,
            versions: Mutex::new(version.map(|version| (group.clone(), version)).into_iter().collect()),
            group,
        }
    }

    async fn send<T: DeserializeOwned>(
        &self,
        request: Result<http::Request<Vec<u8>>, kube::core::request::Error>,
    ) -> Result<T, Error> {
        let request = request.map_err(|error| Error::refused("Invalid", error))?;
        match tokio::time::timeout(CALL_TIMEOUT, self.client.request(request)).await {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(kube::Error::Api(status))) => Err(match status.code {
                404 => Error::refused(NOT_FOUND, status.message),
                429 => Error::Later(Duration::from_secs(2), status.message),
                500.. => Error::Unknown(status.message),
                _ => Error::refused(&status.reason, status.message),
            }),
            Ok(Err(error)) => Err(Error::Unknown(error.to_string())),
            Err(_) => Err(Error::Unknown("the management cluster did not answer".into())),
        }
    }

    pub async fn version_of(&self, group: &str) -> Result<String, Error> {
        if let Some(known) = self.versions.lock().get(group) {
            return Ok(known.clone());
        }
        let found: Value = self.send(Request::new("/apis").get(checked(group)?, &Default::default())).await?;
        let version = text(&found["preferredVersion"]["version"]).to_owned();
        self.versions.lock().insert(group.into(), version.clone());
        Ok(version)
    }

    async fn collection(&self, group: &str, kind: &str, namespace: Option<&str>) -> Result<Request, Error> {
        let scope = namespace.map(checked).transpose()?.map(|name| format!("/namespaces/{name}")).unwrap_or_default();
        let (version, plural) = (self.version_of(group).await?, checked(kind)?.to_lowercase() + "s");
        Ok(Request::new(format!("/apis/{group}/{}{scope}/{plural}", checked(&version)?)))
    }

    pub async fn list(&self, kind: &str, namespace: Option<&str>) -> Result<Vec<Object>, Error> {
        let collection = self.collection(&self.group, kind, namespace).await?;
        let (mut all, mut params) = (Vec::new(), ListParams::default().limit(PAGE));
        loop {
            let page: Page = self.send(collection.list(&params)).await?;
            all.extend(page.items);
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(all);
            }
        }
    }

    /// Follows a reference to an object of another API group.
    pub async fn follow(&self, reference: &Value, namespace: &str) -> Result<Object, Error> {
        let group =
            reference["apiGroup"].as_str().or(text(&reference["apiVersion"]).split('/').next()).unwrap_or_default();
        let collection = self.collection(group, text(&reference["kind"]), Some(namespace)).await?;
        self.send(collection.get(checked(text(&reference["name"]))?, &Default::default())).await
    }

    pub async fn annotate(&self, machine: &Object, annotations: Value) -> Result<(), Error> {
        let patch = serde_json::json!({"metadata": {"uid": machine.metadata.uid, "annotations": annotations}});
        let collection = self.collection(&self.group, "Machine", Some(machine.namespace())).await?;
        self.send::<Value>(collection.patch(machine.name(), &PatchParams::default(), &Patch::Merge(patch)))
            .await
            .map(drop)
    }

    /// Applies only to the version of the object that was looked at.
    pub async fn scale(&self, kind: &str, object: &Object, replicas: u32) -> Result<(), Error> {
        let patch = serde_json::json!({"metadata": {"resourceVersion": object.metadata.resource_version}, "spec": {"replicas": replicas}});
        let collection = self.collection(&self.group, kind, Some(object.namespace())).await?;
        let request =
            collection.patch_subresource("scale", object.name(), &PatchParams::default(), &Patch::Merge(patch));
        self.send::<Value>(request).await.map(drop)
    }
}
