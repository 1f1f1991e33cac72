//! Stands between one replica and the API server. It injects faults, and notes each write by one that does not lead.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use http::{Method, StatusCode};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Notify;

use crate::control_plane::client_of;
use crate::{ControlPlane, name};

/// For this long before it expires, a watch brings nothing.
const STALL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    Throttle,
    /// As an API server does while it starts.
    Forbid,
    Delay(Duration),
    /// The write is made, and its answer is a timeout.
    LoseReply,
}

/// What the proxies of all replicas have seen.
#[derive(Default)]
pub struct Writers {
    /// The replica that last wrote a leader's Lease.
    pub leader: Option<usize>,
    pub renewals: usize,
    pub writes: usize,
    /// For the next calls of the leader.
    pub troubles: Vec<Trouble>,
    pub harm: Vec<String>,
    nodes: BTreeSet<String>,
}

#[derive(Clone)]
pub struct Proxy {
    replica: usize,
    upstream: kube::Client,
    writers: Arc<Mutex<Writers>>,
    expiry: Arc<Notify>,
    /// Makes `tonnage run` go through it.
    pub flag: String,
}

pub(crate) fn status(code: u16, reason: &str) -> Value {
    json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "reason": reason, "message": reason})
}

pub(crate) fn refusal(code: StatusCode, reason: &str) -> Response {
    (code, status(code.as_u16(), reason).to_string()).into_response()
}

/// Serves plain HTTP on loopback, and writes a kubeconfig for that.
pub(crate) fn serve(runtime: &tokio::runtime::Runtime, routes: axum::Router, kubeconfig: &Path) -> anyhow::Result<()> {
    let (listener, _entered) = (TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?, runtime.enter());
    let config = json!({
        "current-context": "own",
        "clusters": [{"name": "own", "cluster": {"server": format!("http://{}", listener.local_addr()?)}}],
        "contexts": [{"name": "own", "context": {"cluster": "own"}}],
    });
    listener.set_nonblocking(true)?;
    let listener = axum::serve::ListenerExt::tap_io(tokio::net::TcpListener::from_std(listener)?, |stream| {
        if let Err(error) = stream.set_nodelay(true) {
            eprintln!("the proxy cannot set TCP_NODELAY: {error}");
        }
    });
    runtime.spawn(axum::serve(listener, routes).into_future());
    Ok(std::fs::write(kubeconfig, config.to_string())?)
}

impl Proxy {
    /// It calls the API server as the user of that kubeconfig.
    pub fn start(plane: &ControlPlane, user: &Path, replica: usize, writers: Arc<Mutex<Writers>>) -> Self {
        let started = plane.runtime.block_on(client_of(user)).and_then(|upstream| {
            let file = plane.path(&format!("proxy-{replica}.kubeconfig"));
            let flag = format!("--kubeconfig={}", file.display());
            let proxy = Self { replica, upstream, writers, expiry: Arc::default(), flag };
            serve(&plane.runtime, axum::Router::new().fallback(relay).with_state(proxy.clone()), &file).map(|()| proxy)
        });
        started.unwrap_or_else(|error| panic!("the proxy did not start: {error:#}"))
    }

    /// Each open watch misses some events, and is then told that it is too old.
    pub fn expire_watches(&self) {
        self.expiry.notify_waiters();
    }

    fn until_expired(&self, events: kube::client::Body) -> Body {
        let (expiry, has_expired) = (self.expiry.clone(), Arc::new(Mutex::new(false)));
        let noted = has_expired.clone();
        let expired = async move {
            expiry.notified().await;
            *noted.lock() = true;
        };
        let last = stream::once(async move {
            let is_due = *has_expired.lock();
            tokio::time::sleep(if is_due { STALL } else { Duration::ZERO }).await;
            let event = json!({"type": "ERROR", "object": status(410, "Expired")});
            Ok(Bytes::from(if is_due { format!("{event}\n") } else { String::new() }))
        });
        Body::from_stream(events.into_data_stream().take_until(Box::pin(expired)).chain(last))
    }
}

async fn relay(State(proxy): State<Proxy>, request: Request) -> Response {
    let (mut head, body) = request.into_parts();
    let Ok(body) = axum::body::to_bytes(body, usize::MAX).await else { return StatusCode::BAD_REQUEST.into_response() };
    let call = format!("{} {}", head.method, head.uri);
    let is_election = call.contains("/leases") && !call.contains("kube-node-lease");
    let is_write = head.method != Method::GET && !call.contains("accessreviews");
    let trouble = {
        let writers = &mut *proxy.writers.lock();
        let leads = writers.leader == Some(proxy.replica);
        if is_write && !is_election {
            writers.writes += 1;
            if !leads {
                writers.harm.push(format!("replica {} does not lead, and sent {call}", proxy.replica));
            }
        }
        writers.troubles.pop_if(|next| leads && (is_write || *next != Trouble::LoseReply))
    };
    if trouble == Some(Trouble::Throttle) {
        return refusal(StatusCode::TOO_MANY_REQUESTS, "TooManyRequests");
    }
    if trouble == Some(Trouble::Forbid) {
        return refusal(StatusCode::FORBIDDEN, "Forbidden");
    }
    head.headers.remove(http::header::HOST);
    let Ok(answer) = proxy.upstream.send(http::Request::from_parts(head, body.clone().into())).await else {
        return refusal(StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailable");
    };
    if is_write && answer.status().is_success() {
        let (writers, sent) = (&mut *proxy.writers.lock(), serde_json::from_slice(&body).unwrap_or(Value::Null));
        if is_election && sent["spec"]["holderIdentity"] != "" {
            (writers.leader, writers.renewals) = (Some(proxy.replica), writers.renewals + 1);
        }
        if call.starts_with("POST /api/v1/nodes") && !writers.nodes.insert(name(&sent).into()) {
            writers.harm.push(format!("{} was launched twice", name(&sent)));
        }
    }
    match trouble {
        Some(Trouble::LoseReply) => return refusal(StatusCode::GATEWAY_TIMEOUT, "Timeout"),
        Some(Trouble::Delay(delay)) => tokio::time::sleep(delay).await,
        _ => {}
    }
    answer.map(|body| if call.contains("watch=true") { proxy.until_expired(body) } else { Body::new(body) })
}
