//! `/metrics`, and the probes.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use jiff::Timestamp;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::context::Context;
use crate::error::Error;
use crate::metrics;

pub async fn start(context: &Arc<Context>, loops: &mut JoinSet<Error>) -> Result<(), Error> {
    let health = Router::new().route("/healthz", get(async || "ok")).route("/readyz", get(ready));
    let (health, metrics) = (health.route("/health-check", get(check)), Router::new().route("/metrics", get(scrape)));
    let servers = [
        ("address", context.settings.shared_address, health.clone().merge(metrics.clone())),
        ("metrics-port", context.settings.metrics_address, metrics),
        ("health-probe-port", context.settings.health_address, health),
    ];
    for (flag, address, routes) in servers {
        let Some(address) = address else { continue };
        let failed = move |cause| Error::Listen { flag, address, cause };
        let listener = TcpListener::bind(address).await.map_err(failed)?;
        tracing::info!(server = flag, address = %listener.local_addr().map_err(failed)?, "listening");
        let server = axum::serve(listener, routes.with_state(context.clone()));
        loops.spawn(
            async move { server.await.map_or_else(failed, |()| Error::Ended(format!("the server on {address}"))) },
        );
    }
    Ok(())
}

async fn ready(State(context): State<Arc<Context>>) -> impl IntoResponse {
    if !context.lock().state().is_synced {
        (StatusCode::SERVICE_UNAVAILABLE, "caches are not synced")
    } else if context.settings.serves_webhook() && !context.has_certificate.load(Ordering::Relaxed) {
        (StatusCode::SERVICE_UNAVAILABLE, "the webhook has no certificate")
    } else {
        (StatusCode::OK, "ok")
    }
}

async fn check(State(context): State<Arc<Context>>) -> impl IntoResponse {
    let failure =
        context.lock().state().groups.failed_health_check(&context.settings.deciding.groups, Timestamp::now());
    failure.map_or((StatusCode::OK, "OK"), |failure| (StatusCode::INTERNAL_SERVER_ERROR, failure))
}

async fn scrape(State(context): State<Arc<Context>>) -> impl IntoResponse {
    match metrics::render(context) {
        Ok(pages) => {
            let body = Body::from_stream(futures::stream::iter(pages.map(Ok::<_, Infallible>)));
            Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], body))
        }
        Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
    }
}
