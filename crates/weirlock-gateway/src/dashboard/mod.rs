//! The dashboard: a page and its API, over the same store as the app.

mod api;
mod bans;
mod change;
mod current;
mod guard;
mod health;
mod search;
mod statistics;
mod tokens;
mod usage;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::HeaderValue;
use tower_service::Service;
use weirlock::Operator;

use self::api::Api;
use self::current::Current;
pub use self::current::Open;
use self::guard::Guard;
pub use self::tokens::TokenFile;
use crate::Log;
use crate::bearer::unauthorized;
use crate::reply::{content, problem};
use crate::server::{Certificate, Limits, Server, runtime};

const SCRIPT: &str = "text/javascript; charset=utf-8";
const HEADERS: [(&str, &str); 3] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
         img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
];

/// How to run the dashboard.
#[derive(Debug)]
pub struct Dashboard {
    /// Where it listens.
    pub listen: SocketAddr,
    /// With one, it serves HTTPS.
    pub certificate: Option<Certificate>,
    /// A token that may do everything. If there is none, and no file, one is made and printed.
    pub token: Option<String>,
    /// Tokens with names and roles.
    pub tokens: Option<TokenFile>,
    /// Where changes are logged.
    pub log: Log,
}

impl Dashboard {
    /// Prints the dashboard's URL, and serves until SIGTERM or SIGINT. It calls `reopen` to replace
    /// `operator`, so that it follows changes to the policy and the store.
    pub fn run(self, operator: Operator, reopen: Open) -> io::Result<()> {
        let runtime = runtime()?;
        let result = runtime.block_on(async {
            let server = Server::bind(
                self.listen,
                self.certificate,
                Limits { connections: 256, ..Limits::default() },
                self.log,
            )?;
            let is_made = self.token.is_none() && self.tokens.is_none();
            let token = if is_made { Some(guard::new_token()?) } else { self.token };
            let shown = match &token {
                Some(token) if is_made => format!("#token={token}"),
                _ => String::new(),
            };
            let url = format!("{}/{shown}", server.url());
            match self.log.json {
                true => println!("{}", serde_json::json!({ "url": url })),
                false => println!("The dashboard is at {url}"),
            }
            let guard = Arc::new(Guard::new(token.as_deref(), self.tokens, server.address()));
            let api = Api::new(Current::new(operator, reopen), Arc::clone(&guard), self.log);
            let site = files()
                .nest("/api", api.routes())
                .fallback(async || problem(404, "The dashboard has nothing here"))
                .layer(from_fn_with_state(guard, guarded));
            server.run(move |request| site.clone().call(request)).await
        });
        // A scan of the store may still be running.
        runtime.shutdown_background();
        result
    }
}

async fn guarded(State(guard): State<Arc<Guard>>, mut request: Request, next: Next) -> Response {
    let mut response = if let Some(refusal) = guard.refusal(&request) {
        refusal.into_response()
    } else if !request.uri().path().starts_with("/api/") {
        next.run(request).await
    } else if let Some(member) = guard.member(&request) {
        request.extensions_mut().insert(member);
        next.run(request).await
    } else {
        unauthorized().into_response()
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn files() -> Router {
    let file = |kind, text: &'static str| get(async move || content(kind, text));
    macro_rules! files {
        ($($name:literal),*) => {
            Router::new()
                .route("/", file("text/html; charset=utf-8", include_str!("web/index.html")))
                .route("/style.css", file("text/css; charset=utf-8", include_str!("web/style.css")))
                $(.route(concat!("/", $name), file(SCRIPT, include_str!(concat!("web/", $name)))))*
        };
    }
    files!(
        "actions.js",
        "allowances.js",
        "api.js",
        "notices.js",
        "app.js",
        "audit.js",
        "bans.js",
        "paged.js",
        "chart.js",
        "clients.js",
        "customer.js",
        "dom.js",
        "feed.js",
        "format.js",
        "health.js",
        "rules.js",
        "subject.js",
        "traffic.js",
        "usage.js",
        "widgets.js"
    )
}
