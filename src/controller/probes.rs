//! The HTTP endpoints: `/metrics` on one address, `/healthz` and `/readyz` on another.

use std::{io, sync::Arc};

use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use tokio::{net::TcpListener, sync::Mutex};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Binds both addresses and serves them in the background. The address `0` turns one off.
pub async fn serve(
    metrics_addr: &str,
    health_addr: &str,
    metrics: Arc<dyn Fn() -> String + Send + Sync>,
    ready: Arc<dyn Fn() -> bool + Send + Sync>,
) -> io::Result<()> {
    // A large fleet's page is megabytes: build one at a time, away from the reconciles.
    let turns = Arc::new(Mutex::new(()));
    let scrape = async move || {
        let turn = turns.lock_owned().await;
        let built = tokio::task::spawn_blocking(move || (metrics(), turn)).await;
        built
            .map(|(page, _turn)| ([(CONTENT_TYPE, OPEN_METRICS)], page))
            .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    };
    let readiness = async move || match ready() {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
    };
    let health =
        Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(readiness));
    listen("--metrics-addr", metrics_addr, Router::new().route("/metrics", get(scrape))).await?;
    listen("--health-addr", health_addr, health).await
}

async fn listen(flag: &str, address: &str, routes: Router) -> io::Result<()> {
    if address == "0" {
        return Ok(());
    }
    tokio::spawn(axum::serve(bind(flag, address).await?, routes).into_future());
    Ok(())
}

pub async fn bind(flag: &str, address: &str) -> io::Result<TcpListener> {
    let bound = match address.strip_prefix(':').map(str::parse::<u16>) {
        // As in Go: every interface, with IPv6 where the host has it.
        Some(Ok(port)) => match TcpListener::bind(("::", port)).await {
            Err(_) => TcpListener::bind(("0.0.0.0", port)).await,
            bound => bound,
        },
        _ => TcpListener::bind(address).await,
    };
    let listener = bound.map_err(|error| {
        io::Error::new(error.kind(), format!("cannot listen on {flag}={address}: {error}"))
    })?;
    let address = listener.local_addr()?;
    tracing::info!(flag, %address, "listening");
    Ok(listener)
}
