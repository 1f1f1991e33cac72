//! Serves lists and watches of the objects that it is given, for clusters too large for a real control plane.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ops::Bound;
use std::path::Path;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use futures::channel::mpsc;
use http::{Method, StatusCode, Uri};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::manifests::merge;
use crate::proxy::{refusal, serve};
use crate::{name, text};

#[derive(Default)]
struct Kind {
    /// By name, which must be unique over all namespaces.
    objects: BTreeMap<String, String>,
    watchers: Vec<mpsc::UnboundedSender<Bytes>>,
}

#[derive(Default)]
struct Store {
    /// By plural.
    kinds: BTreeMap<String, Kind>,
    version: u64,
}

impl Store {
    fn change(&mut self, mut object: Value, is_deleted: bool) -> String {
        self.version += 1;
        object["metadata"]["resourceVersion"] = self.version.to_string().into();
        let plural =
            kube::api::ApiResource::from_gvk(&kube::api::GroupVersionKind::gvk("", "", text(&object["kind"]))).plural;
        let (kind, written) = (self.kinds.entry(plural).or_default(), object.to_string());
        let event = match is_deleted {
            true => kind.objects.remove(name(&object)).map_or("", |_| "DELETED"),
            false => kind.objects.insert(name(&object).into(), written.clone()).map_or("ADDED", |_| "MODIFIED"),
        };
        let line = Bytes::from(format!("{{\"type\":\"{event}\",\"object\":{written}}}\n"));
        kind.watchers.retain(|watcher| event.is_empty() || watcher.unbounded_send(line.clone()).is_ok());
        written
    }
}

pub struct Replay {
    store: Arc<Mutex<Store>>,
    _runtime: tokio::runtime::Runtime,
}

impl Replay {
    pub fn start(kubeconfig: &Path) -> anyhow::Result<Self> {
        let (store, runtime) = (Arc::<Mutex<Store>>::default(), tokio::runtime::Runtime::new()?);
        serve(&runtime, axum::Router::new().fallback(answer).with_state(store.clone()), kubeconfig)?;
        Ok(Self { store, _runtime: runtime })
    }

    pub fn put(&self, object: Value) {
        self.store.lock().change(object, false);
    }

    pub fn delete(&self, object: Value) {
        self.store.lock().change(object, true);
    }

    /// The changes so far.
    pub fn events(&self) -> u64 {
        self.store.lock().version
    }
}

/// It takes patches, and lets nothing be created but events and reviews.
async fn answer(State(store): State<Arc<Mutex<Store>>>, method: Method, uri: Uri, body: Bytes) -> Response {
    let (store, sent) = (&mut *store.lock(), serde_json::from_slice(&body).unwrap_or(Value::Null));
    let mut path = uri.path().split('/').skip(if uri.path().starts_with("/apis") { 4 } else { 3 });
    let (plural, named) = (path.next().unwrap_or_default(), path.next());
    let query = |key: &str| uri.query()?.split('&').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='));
    let (version, kind) = (store.version.to_string(), store.kinds.entry(plural.into()).or_default());
    match (method, named.map(|name| kind.objects.get(name).cloned())) {
        _ if uri.path() == "/version" => "{}".into_response(),
        _ if uri.path().ends_with("/events") => body.into_response(),
        _ if plural.ends_with("reviews") => {
            json!({"spec": {}, "status": {"allowed": true}}).to_string().into_response()
        }
        (Method::GET, None) if query("watch").is_some() => {
            let (sender, events) = mpsc::unbounded();
            kind.watchers.push(sender);
            Body::from_stream(events.map(Ok::<_, Infallible>)).into_response()
        }
        (Method::GET, None) => {
            let limit = query("limit").and_then(|limit| limit.parse().ok()).unwrap_or(usize::MAX);
            let rest = kind
                .objects
                .range::<str, _>((Bound::Excluded(query("continue").unwrap_or_default()), Bound::Unbounded));
            let (names, page): (Vec<_>, Vec<_>) =
                rest.take(limit).map(|(name, object)| (name, object.as_str())).unzip();
            let metadata =
                json!({"resourceVersion": version, "continue": names.last().filter(|_| page.len() == limit)});
            format!(r#"{{"metadata": {metadata}, "items": [{}]}}"#, page.join(",")).into_response()
        }
        (Method::GET, Some(Some(object))) => object.into_response(),
        (Method::PATCH, Some(Some(object))) => {
            let mut object = object.parse().unwrap_or(Value::Null);
            merge(&mut object, sent);
            store.change(object, false).into_response()
        }
        (Method::GET | Method::PATCH, _) => refusal(StatusCode::NOT_FOUND, "NotFound"),
        _ => refusal(StatusCode::FORBIDDEN, "Forbidden"),
    }
}
