//! `/metrics`, `/healthz` and `/readyz`.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::{Context, metrics};

pub async fn start(context: &Arc<Context>, loops: &mut JoinSet<String>) -> Result<(), String> {
    let health = Router::new().route("/healthz", get(async || "ok")).route("/readyz", get(ready));
    let servers = [
        ("metrics-port", context.settings.metrics_address, Router::new().route("/metrics", get(scrape))),
        ("health-probe-port", context.settings.health_address, health),
    ];
    for (flag, address, routes) in servers {
        let failed = move |error| format!("--{flag}: cannot listen on {address}: {error}");
        let listener = TcpListener::bind(address).await.map_err(failed)?;
        tracing::info!(server = flag, address = %listener.local_addr().map_err(failed)?, "listening");
        let server = axum::serve(listener, routes.with_state(context.clone()));
        loops.spawn(async move { server.await.map_or_else(failed, |()| format!("the server on {address} ended")) });
    }
    Ok(())
}

async fn ready(State(context): State<Arc<Context>>) -> impl IntoResponse {
    if context.state.lock().synced {
        (StatusCode::OK, "ok")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "caches are not synced")
    }
}

async fn scrape(State(context): State<Arc<Context>>) -> impl IntoResponse {
    match metrics::render(&context) {
        Ok(text) => Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text)),
        Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
    }
}
