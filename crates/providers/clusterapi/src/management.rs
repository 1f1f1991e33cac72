//! Calls to the management cluster.

use std::time::Duration;

use itertools::Itertools;
use kube::Client;
use kube::api::{ListParams, Patch, PatchParams};
use kube::core::Request;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tonnage_provider::groups::Error;

use crate::objects::{Object, text};

const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const PAGE: u32 = 500;
pub const NOT_FOUND: &str = "NotFound";
pub const CONFLICT: &str = "Conflict";

pub struct Management {
    client: Client,
    pub group: String,
    version: Mutex<Option<String>>,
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

fn collection(group: &str, version: &str, kind: &str, namespace: Option<&str>) -> Result<Request, Error> {
    let scope = namespace.map(checked).transpose()?.map(|name| format!("/namespaces/{name}")).unwrap_or_default();
    Ok(Request::new(format!(
        "/apis/{}/{}{scope}/{}s",
        checked(group)?,
        checked(version)?,
        checked(kind)?.to_lowercase()
    )))
}

impl Management {
    pub fn new(client: Client, group: String, version: Option<String>) -> Self {
        Self { client, version: Mutex::new(version), group }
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

    /// The preferred one first.
    async fn versions_of(&self, group: &str) -> Result<Vec<String>, Error> {
        let found: Value = self.send(Request::new("/apis").get(checked(group)?, &Default::default())).await?;
        let all = [&found["preferredVersion"]].into_iter().chain(found["versions"].as_array().into_iter().flatten());
        Ok(all.map(|served| text(&served["version"]).to_owned()).unique().collect())
    }

    async fn collection(&self, kind: &str, namespace: Option<&str>) -> Result<Request, Error> {
        let known = self.version.lock().clone();
        let version = match known {
            Some(known) => known,
            None => self.versions_of(&self.group).await?.into_iter().next().unwrap_or_default(),
        };
        *self.version.lock() = Some(version.clone());
        collection(&self.group, &version, kind, namespace)
    }

    pub async fn list(&self, kind: &str, namespace: Option<&str>) -> Result<Vec<Object>, Error> {
        let collection = self.collection(kind, namespace).await?;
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

    /// Follows a reference into another API group, whose kinds need not all have the same versions.
    pub async fn follow(&self, reference: &Value, namespace: &str) -> Result<Object, Error> {
        let group =
            reference["apiGroup"].as_str().or(text(&reference["apiVersion"]).split('/').next()).unwrap_or_default();
        let (kind, name) = (text(&reference["kind"]), checked(text(&reference["name"]))?);
        for version in self.versions_of(group).await? {
            match self.send(collection(group, &version, kind, Some(namespace))?.get(name, &Default::default())).await {
                Err(error) if is(&error, NOT_FOUND) => {}
                found => return found,
            }
        }
        Err(Error::refused(NOT_FOUND, format!("there is no {kind} {namespace}/{name}")))
    }

    pub async fn annotate(&self, machine: &Object, annotations: Value) -> Result<(), Error> {
        let patch = serde_json::json!({"metadata": {"uid": machine.metadata.uid, "annotations": annotations}});
        let collection = self.collection("Machine", Some(machine.namespace())).await?;
        self.send::<Value>(collection.patch(machine.name(), &PatchParams::default(), &Patch::Merge(patch)))
            .await
            .map(drop)
    }

    /// Applies only to the version of the object that was looked at.
    pub async fn scale(&self, kind: &str, object: &Object, replicas: u32) -> Result<(), Error> {
        let patch = serde_json::json!({"metadata": {"resourceVersion": object.metadata.resource_version}, "spec": {"replicas": replicas}});
        let collection = self.collection(kind, Some(object.namespace())).await?;
        let request =
            collection.patch_subresource("scale", object.name(), &PatchParams::default(), &Patch::Merge(patch));
        self.send::<Value>(request).await.map(drop)
    }
}
