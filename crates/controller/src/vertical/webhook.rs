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
use tonnage_decide::ApiError;
use tonnage_vertical::admission::{Answer, Request};

use super::tls::{Identity, Listener};
use super::{certificate, registration, tls};
use crate::context::Context;
use crate::error::{CertificateError, Error};
use crate::heartbeat;
use crate::vertical_flags::VerticalRules;

/// The API server takes objects of 3 MiB, and a review may hold two.
const MOST_BYTES: usize = 8 << 20;
const READ_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
enum UpkeepError {
    #[error(transparent)]
    Certificate(#[from] CertificateError),
    #[error("there is no Service {0}; outside a cluster, pass --register-by-url")]
    NoService(String),
    #[error("cannot register: {0}")]
    Registration(ApiError),
    #[error("cannot renew its Lease: {0}")]
    Lease(ApiError),
}

pub struct Listening {
    socket: TcpListener,
    port: u16,
}

impl Listening {
    /// Bad files or a port that is taken stop the start.
    pub async fn new(rules: &VerticalRules) -> Result<Self, Error> {
        certificate::from_files(&rules.webhook).transpose()?.as_ref().map(tls::identity).transpose()?;
        let address = SocketAddr::new(rules.bind_address.unwrap_or(Ipv4Addr::LOCALHOST.into()), rules.webhook.port);
        let failed = |cause| Error::Listen { flag: "port", address, cause };
        let socket = TcpListener::bind(address).await.map_err(failed)?;
        let address = socket.local_addr().map_err(failed)?;
        tracing::info!(server = "port", %address, "listening");
        Ok(Self { socket, port: address.port() })
    }

    pub async fn serve(self, context: Arc<Context>) -> Error {
        let (identity, rules) = (Arc::new(Identity::default()), &context.settings.vertical);
        let listener = match Listener::new(self.socket, identity.clone(), rules.webhook.min_tls_version == "tls1_2") {
            Ok(listener) => listener,
            Err(error) => return CertificateError::Tls(error).into(),
        };
        let routes = Router::new().fallback(admit).with_state(context.clone());
        let upkeep = async {
            let mut last = None;
            loop {
                let error = reconcile(&context, &identity, self.port).await.err().map(|error| error.to_string());
                if error.is_some() && error != last {
                    tracing::warn!(error, "the webhook is not in order, so its Lease is not renewed");
                }
                let interval = rules.admission_controller_status_interval;
                tokio::time::sleep(if error.is_none() { interval } else { interval.min(RETRY) }).await;
                last = error;
            }
        };
        tokio::select! {
            ended = axum::serve(listener, routes) => Error::Ended(format!("the webhook's server ({ended:?})")),
            never = upkeep => never,
        }
    }
}

async fn reconcile(context: &Context, identity: &Identity, port: u16) -> Result<(), UpkeepError> {
    let rules = &context.settings.vertical;
    let credentials = match certificate::from_files(&rules.webhook) {
        Some(credentials) => credentials?,
        None => certificate::self_signed(context, &registration::host(rules)).await?,
    };
    *identity.0.lock() = Some(tls::identity(&credentials)?);
    context.has_certificate.store(true, std::sync::atomic::Ordering::Relaxed);
    if rules.webhook.register_webhook {
        if registration::lacks_service(context).await {
            return Err(UpkeepError::NoService(format!("{}/{}", rules.namespace, rules.webhook.webhook_service)));
        }
        registration::ensure(context, port, &credentials.authorities).await.map_err(UpkeepError::Registration)?;
    }
    heartbeat::renew(context).await.map_err(UpkeepError::Lease)
}

fn decide(context: &Context, request: &Request) -> Answer {
    match request.pod() {
        Some(Ok(pod)) => request.size(&pod, &context.lock().state().cluster),
        Some(Err(error)) => Answer::Unread(format!("the pod cannot be read: {error}")),
        None if request.resource() == "verticalpodautoscalers" => request.check(context.settings.vertical.gates),
        None => Answer::Allowed(Vec::new()),
    }
}

/// Even a refusal to read is an AdmissionReview that allows.
async fn admit(State(context): State<Arc<Context>>, body: Body) -> impl IntoResponse {
    let request = match tokio::time::timeout(READ_TIMEOUT, to_bytes(body, MOST_BYTES)).await {
        Ok(Ok(body)) => Request::parse(&body)
            .map_err(|error| (StatusCode::BAD_REQUEST, format!("it is not an AdmissionReview: {error}"))),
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
    context.measurements.measure(&tonnage_decide::metric::VPA_ADMISSIONS, &[outcome], 1.0);
    let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
    (code, [(header::CONTENT_TYPE, "application/json")], review.to_string())
}
