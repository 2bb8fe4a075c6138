//! The admin port: `/health`, `/ready` and `/metrics`.

use std::convert::Infallible;

use http::Request;
use hyper::body::Incoming;
use serde_json::json;
use weirlock::Shield;

use crate::reply::{content, json, problem};
use crate::server::Server;

/// Starts the admin server. It runs until the process ends, so that `/health` can tell a load
/// balancer that `gateway` is draining.
pub(crate) fn start(admin: Server, shield: &Shield, gateway: &Server) {
    let shield = shield.clone();
    let is_draining = gateway.is_draining();
    tokio::spawn(admin.run_for_good(move |request: Request<Incoming>| {
        let response = match request.uri().path() {
            "/health" | "/ready" if is_draining() => problem(503, "The gateway is shutting down"),
            "/ready" if !shield.health().is_ready() => {
                problem(503, "The keys that verify callers have not been downloaded yet")
            }
            // The status is 200 even while the store is down: that is no reason to restart the
            // gateway.
            "/health" | "/ready" => {
                let health = shield.health();
                json(&json!({
                    "healthy": health.is_healthy(),
                    "store": health.store,
                    "error": health.error,
                    "degraded_for": health.degraded_for.map(|time| time.as_secs_f64()),
                    "warnings": health.warnings,
                }))
            }
            "/metrics" => content("text/plain; version=0.0.4; charset=utf-8", shield.metrics()),
            _ => problem(404, "The admin port has /health, /ready and /metrics"),
        };
        std::future::ready(Ok::<_, Infallible>(response))
    }));
}
