//! Serves the admission webhook, and keeps its certificate, its registration and its Lease.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tonnage_vertical::admission::{Answer, Request};

use super::tls::{self, Identity, Listener};
use super::{VerticalRules, certificate, heartbeat, registration};
use crate::Context;

/// The API server takes objects of 3 MiB, and a review may hold two.
const MOST_BYTES: usize = 8 << 20;
const READ_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(2);

pub struct Listening {
    socket: TcpListener,
    port: u16,
}

impl Listening {
    /// Bad files or a port that is taken stop the start.
    pub async fn new(rules: &VerticalRules) -> Result<Self, String> {
        certificate::from_files(&rules.webhook).transpose()?.as_ref().map(tls::identity).transpose()?;
        let address = SocketAddr::new(rules.bind_address.unwrap_or(Ipv4Addr::LOCALHOST.into()), rules.webhook.port);
        let failed = |error| format!("--port: cannot listen on {address}: {error}");
        let socket = TcpListener::bind(address).await.map_err(failed)?;
        let address = socket.local_addr().map_err(failed)?;
        tracing::info!(server = "port", %address, "listening");
        Ok(Self { socket, port: address.port() })
    }

    pub async fn serve(self, context: Arc<Context>) -> String {
        let (identity, rules) = (Arc::new(Identity::default()), &context.settings.vertical);
        let listener = match Listener::new(self.socket, identity.clone(), rules.webhook.min_tls_version == "tls1_2") {
            Ok(listener) => listener,
            Err(error) => return format!("cannot set up TLS: {error}"),
        };
        let routes = Router::new().fallback(admit).with_state(context.clone());
        let upkeep = async {
            let mut last = Ok(());
            loop {
                let result = tend(&context, &identity, self.port).await;
                if let (Err(error), true) = (&result, result != last) {
                    tracing::warn!(error, "the webhook is not in order, so its Lease is not renewed");
                }
                let interval = rules.admission_controller_status_interval;
                tokio::time::sleep(if result.is_ok() { interval } else { interval.min(RETRY) }).await;
                last = result;
            }
        };
        tokio::select! {
            ended = axum::serve(listener, routes) => format!("the webhook's server ended: {ended:?}"),
            never = upkeep => never,
        }
    }
}

async fn tend(context: &Context, identity: &Identity, port: u16) -> Result<(), String> {
    let rules = &context.settings.vertical;
    let credentials = match certificate::from_files(&rules.webhook) {
        Some(credentials) => credentials?,
        None => certificate::own(context, &registration::host(rules)).await?,
    };
    *identity.0.lock() = Some(tls::identity(&credentials)?);
    context.state.lock().has_certificate = true;
    if rules.webhook.register_webhook {
        registration::ensure(context, port, &credentials.authorities)
            .await
            .map_err(|error| format!("cannot register: {error}"))?;
    }
    heartbeat::renew(context).await.map_err(|error| format!("cannot renew its Lease: {error}"))
}

fn decide(context: &Context, request: &Request) -> Answer {
    match request.pod() {
        Some(Ok(pod)) => request.size(&pod, &context.state.lock().inventory),
        Some(Err(error)) => Answer::Unread(format!("the pod cannot be read: {error}")),
        None if request.resource() == "verticalpodautoscalers" => request.check(context.settings.vertical.gates),
        None => Answer::Allowed(Vec::new()),
    }
}

/// Even a refusal to read is an AdmissionReview that allows.
async fn admit(State(context): State<Arc<Context>>, body: Body) -> impl IntoResponse {
    let request = match tokio::time::timeout(READ_TIMEOUT, to_bytes(body, MOST_BYTES)).await {
        Ok(Ok(body)) => Request::parse(&body).map_err(|why| (StatusCode::BAD_REQUEST, why)),
        Ok(Err(_)) => {
            Err((StatusCode::PAYLOAD_TOO_LARGE, format!("it is cut short, or over {} MiB", MOST_BYTES >> 20)))
        }
        Err(_) => Err((StatusCode::REQUEST_TIMEOUT, "it was too slow in coming".into())),
    };
    let (code, uid, answer) = match request {
        Ok(request) => (StatusCode::OK, request.uid.clone(), decide(&context, &request)),
        Err((code, why)) => (code, String::new(), Answer::Unread(why)),
    };
    let (outcome, mut response) = match answer {
        Answer::Allowed(patch) if patch.is_empty() => ("unchanged", json!({"allowed": true})),
        Answer::Allowed(patch) => {
            let patch = BASE64_STANDARD.encode(Value::from(patch).to_string());
            ("patched", json!({"allowed": true, "patchType": "JSONPatch", "patch": patch}))
        }
        Answer::Unread(why) => ("unread", json!({"allowed": true, "status": {"message": why}})),
        Answer::Denied(why) => {
            ("denied", json!({"allowed": false, "status": {"code": 422, "reason": "Invalid", "message": why}}))
        }
    };
    response["uid"] = uid.into();
    context.metrics.vertical.admissions.with_label_values(&[outcome]).inc();
    let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
    (code, [(header::CONTENT_TYPE, "application/json")], review.to_string())
}
