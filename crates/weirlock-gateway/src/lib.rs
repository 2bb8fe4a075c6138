//! The servers behind `weirlock serve` and `weirlock dashboard`.
//!
//! This crate is a part of the `weirlock` command and promises no stable interface of its own.

mod admin;
mod api;
mod bearer;
mod cors;
pub mod dashboard;
mod form;
mod forward_auth;
mod log;
mod proxy;
mod reply;
mod server;
pub mod usage_table;

use std::io;
use std::mem::ManuallyDrop;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use http::{Request, header};
use hyper::body::Incoming;
use tower_layer::Layer;
use weirlock::Shield;
use weirlock::door::{HasEngine, LayerSteps, serve};
use weirlock_core::abuse::challenge::Secret;
use weirlock_core::{Peer, Subject};

use crate::api::Api;
use crate::cors::Origins;
pub use crate::forward_auth::Dialect;
use crate::forward_auth::ForwardAuth;
pub use crate::log::Log;
use crate::proxy::Proxy;
pub use crate::proxy::Upstream;
pub use crate::server::{Certificate, Limits};
use crate::server::{Server, Workers};

/// What the gateway does.
#[derive(Debug)]
pub enum Role {
    /// The gateway is a reverse proxy, and forwards the request.
    Proxy {
        /// The server that gets the request.
        upstream: Upstream,
        /// How long the upstream may take to start its response.
        timeout: Duration,
        /// Whether `Host` is set to the upstream's name, in place of the name that the client sent.
        rewrites_host: bool,
    },
    /// The gateway tells another proxy, such as nginx, to forward the request.
    ForwardAuth(Dialect),
    /// The gateway serves the API through which other programs charge meters.
    Api {
        /// What each call must bear.
        token: Secret,
    },
}

/// How to run the gateway.
#[derive(Debug)]
pub struct Gateway {
    /// What it does.
    pub role: Role,
    /// Where it listens.
    pub listen: SocketAddr,
    /// With one, it serves HTTPS.
    pub certificate: Option<Certificate>,
    /// Where it serves its health and metrics, if anywhere.
    pub admin: Option<SocketAddr>,
    /// How many threads serve. By default, one for each core.
    pub workers: Option<usize>,
    /// The limits on connections: how many, and how slow.
    pub limits: Limits,
    /// The log for events and notices.
    pub log: Log,
}

impl Gateway {
    /// Serves until SIGTERM or SIGINT, then lets the requests in progress finish.
    pub fn run(self, shield: Shield) -> io::Result<()> {
        // Dropping the runtime would end the requests that are cut short as if their clients had gone,
        // and so charge their worst case. The exit ends their holds at no cost.
        let runtime = ManuallyDrop::new(server::runtime()?);
        runtime.block_on(async {
            let server = Server::bind(self.listen, self.certificate, self.limits, self.log)?;
            let server = server.served_by(Workers::start(self.workers)?);
            let log = self.log;
            let mut hangups = server::system::reload_signal()?;
            let reloading = shield.clone();
            tokio::spawn(async move {
                while hangups.recv().await.is_some() {
                    let shield = reloading.clone();
                    drop(tokio::task::spawn_blocking(move || shield.reload()).await);
                }
            });
            if let Some(address) = self.admin {
                let limits = Limits { connections: 256, ..self.limits };
                admin::start(Server::bind(address, None, limits, log)?, &shield, &server);
            }
            if let Some(pending) = shield.engine().warm_up() {
                pending.answer().await;
            }

            let listening = format!("listening on {}", server.url());
            match self.role {
                Role::Proxy { upstream, timeout, rewrites_host } => {
                    log.notice(&format!("{listening}, for {upstream}"));
                    let proxy = Proxy::new(upstream, timeout, rewrites_host, &shield, log)?;
                    let service = shield.layer().alone().layer(proxy);
                    let server = server.shared_by(Box::new(move |peer| owner(&shield, peer)));
                    let origins = Arc::new(Origins::default());
                    let handler = move |request: Request<Incoming>| {
                        let origin = request.headers().get(header::ORIGIN);
                        let cors = origin.map(|origin| (Arc::clone(&origins), origin.clone()));
                        let service = service.clone();
                        async move {
                            let Ok(mut response) = serve(service, request).await;
                            if let Some((origins, origin)) = cors {
                                origins.apply(origin, &mut response);
                            }
                            Ok(response)
                        }
                    };
                    server.run(handler).await
                }
                Role::ForwardAuth(dialect) => {
                    log.notice(&format!("{listening}, for checks at /check"));
                    let checker = ForwardAuth::new(dialect, &shield);
                    server.run(move |request| checker.clone().serve(request)).await
                }
                Role::Api { token } => {
                    log.notice(&format!("{listening}, for the API at /v1"));
                    let api = Api::start(&shield, &token.0);
                    let serving = Arc::clone(&api);
                    let result = server
                        .run(move |request| Box::pin(Arc::clone(&serving).serve(request)))
                        .await;
                    api.stop().await;
                    result
                }
            }
        })
    }
}

/// The subject whose share of connections `peer` uses. `None` for a trusted proxy or an address on
/// the `allow` list, which may have any number.
fn owner(shield: &Shield, peer: IpAddr) -> Option<Subject> {
    let policy = shield.engine().policy();
    let peer = peer.to_canonical();
    let is_listed = policy.trusts(Peer::Address(peer))
        || policy.list_of(Subject::address(Some(peer), 128)) == Some("allow");
    (!is_listed).then(|| Subject::address(Some(peer), policy.ipv6_prefix))
}
