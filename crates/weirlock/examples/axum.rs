//! An axum app behind the layer: `cargo run --example axum -- POLICY [ADDRESS]`.

use std::error::Error;
use std::net::SocketAddr;

use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Extension, Json, Router};
use serde_json::{Value, json};
use weirlock::tower::{Rule, Visit};
use weirlock::{Decision, Shield};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let policy = arguments.next().ok_or("give a policy file, such as examples/weirlock.toml")?;
    let address = arguments.next().unwrap_or_else(|| "127.0.0.1:3000".into());

    let shield = Shield::from_file(policy)?;
    let words =
        shield.layer().rule(Rule::new("words").limit("100/day").reserve(40).concurrent(2))?;
    let app = Router::new()
        .route("/story", get(story).layer(words))
        .route("/status/{code}", axum::routing::any(status))
        .fallback(hello)
        .layer(shield.layer());

    let listener = tokio::net::TcpListener::bind(address).await?;
    println!("Listening on http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?)
}

async fn hello(Extension(decision): Extension<Decision>) -> Json<Value> {
    let remaining = decision.quota.map(|quota| quota.remaining());
    Json(json!({ "remaining": remaining, "risk": decision.risk.score() }))
}

/// Reserves forty words, and pays for those that it tells.
async fn story(Extension(visit): Extension<Visit>) -> &'static str {
    let story = "The gate opened, and the water rose.";
    visit.spend("words", story.split(' ').count() as u64);
    story
}

/// Answers with any status, to see what misses and failed logins do.
async fn status(Path(code): Path<u16>) -> StatusCode {
    StatusCode::from_u16(code).unwrap_or(StatusCode::BAD_REQUEST)
}
