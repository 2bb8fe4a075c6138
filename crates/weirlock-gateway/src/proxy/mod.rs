//! The reverse proxy: passes on what the layer has allowed.

mod exchange;
pub(crate) mod headers;
mod pool;
mod upload;
mod upstream;

use std::convert::Infallible;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, Version, header};
use http_body::Body;
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tower_service::Service;
use weirlock::Shield;
use weirlock::door::{HasEngine, Page, Unanswered};
use weirlock::tower::Visit;

use self::exchange::{Exchange, Failure};
use self::pool::PooledBody;
use self::upload::Stall;
pub use self::upstream::Upstream;
use crate::Log;
use crate::cors::FromUpstream;
use crate::reply::{FullResponse, problem};
use crate::server::head::has_unknown_coding;

type Answer = Response<Either<PooledBody, Full<Bytes>>>;

#[derive(Clone)]
pub(crate) struct Proxy(Arc<Inner>);

struct Inner {
    upstream: Upstream,
    /// The upstream's name, for requests that have no `Host` header or whose `Host` is rewritten.
    host: HeaderValue,
    exchange: Exchange,
    rewrites_host: bool,
    shield: Shield,
    log: Log,
    /// When a failure was last logged, as Unix time divided by ten seconds.
    logged_at: AtomicI64,
}

impl Proxy {
    pub(crate) fn new(
        upstream: Upstream,
        timeout: Duration,
        rewrites_host: bool,
        shield: &Shield,
        log: Log,
    ) -> io::Result<Self> {
        let exchange = Exchange::new(&upstream, timeout)?;
        let shield = shield.clone();
        let logged_at = AtomicI64::new(0);
        let host = upstream.host();
        Ok(Self(Arc::new(Inner {
            upstream,
            host,
            exchange,
            rewrites_host,
            shield,
            log,
            logged_at,
        })))
    }
}

impl Service<Request<Incoming>> for Proxy {
    type Response = Answer;
    type Error = Infallible;
    type Future = Pin<Box<dyn Future<Output = Result<Answer, Infallible>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Incoming>) -> Self::Future {
        let proxy = Arc::clone(&self.0);
        Box::pin(async move {
            Ok(match proxy.forward(request).await {
                Ok(response) => response.map(Either::Left),
                Err(failure) => failure.map(Either::Right),
            })
        })
    }
}

impl Inner {
    async fn forward(
        &self,
        request: Request<Incoming>,
    ) -> Result<Response<PooledBody>, FullResponse> {
        let (mut parts, body) = request.into_parts();
        // A request always goes to the upstream, even if its target names another host.
        let is_for_a_path = parts.uri.path().starts_with('/') && parts.method != Method::CONNECT;
        let target = if is_for_a_path { parts.uri.path_and_query().cloned() } else { None };
        let target = target.ok_or_else(|| problem(400, "Only a path can be asked for"))?;
        let page = weirlock::door::page_for(&self.shield, &parts);
        let failed = |status, why: &str| self.failure(status, why, page.as_deref());
        let is_cross_origin = parts.headers.contains_key(header::ORIGIN);
        let is_websocket =
            headers::for_upstream(&mut parts, &self.shield.engine().policy(), self.rewrites_host);
        let upgrade = is_websocket
            .then(|| (parts.extensions.remove::<OnUpgrade>(), parts.extensions.remove::<Visit>()));
        parts.uri = target.into();
        parts.version = Version::HTTP_11;
        parts.headers.entry(header::HOST).or_insert_with(|| self.host.clone());

        // Without this header, hyper assumes that a GET of unknown length has no body.
        if body.size_hint().exact().is_none() {
            parts.headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        let unanswered = Unanswered::of(&parts);
        let result = self.exchange.send(parts, body).await;
        match result {
            Err(Failure::Upstream(_)) => unanswered.refund(),
            _ => unanswered.end(),
        }
        let mut response = result.map_err(|failure| match failure {
            Failure::BrokenBody => problem(400, "The request's body broke off"),
            Failure::Stalled(Stall::Client) => problem(408, "The request's body has stalled"),
            Failure::Stalled(Stall::Upstream) => failed(504, "it is too slow"),
            Failure::Upstream(why) => failed(502, &why),
        })?;
        if has_unknown_coding(response.headers()) {
            return Err(failed(502, "it uses a transfer coding that wasn't asked for"));
        }
        let is_switching = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        match upgrade {
            Some((Some(client), visit)) if is_switching => {
                tokio::spawn(tunnel(client, hyper::upgrade::on(&mut response), visit));
            }
            _ if is_switching => return Err(failed(502, "it switched protocols unasked")),
            _ => {}
        }
        headers::strip_hop_by_hop(response.headers_mut(), is_switching);
        *response.version_mut() = Version::HTTP_11;
        if is_cross_origin {
            response.extensions_mut().insert(FromUpstream);
        }
        Ok(response)
    }

    /// The response for an upstream failure. At most one failure is logged in each ten-second
    /// period.
    fn failure(&self, status: u16, why: &str, page: Option<&Page>) -> FullResponse {
        let now = jiff::Timestamp::now().as_second() / 10;
        if self.logged_at.swap(now, Relaxed) != now {
            self.log.write("ERROR", "upstream_failed", &format!("{} failed: {why}", self.upstream));
        }
        if let Some(page) = page {
            return Response::<Bytes>::from(page.outage(status)).map(Full::new);
        }
        problem(
            status,
            if status == 504 { "The upstream is too slow" } else { "The upstream failed" },
        )
    }
}

/// Copies a WebSocket's bytes both ways. `_visit` holds its `concurrent` slot until it closes.
async fn tunnel(client: OnUpgrade, upstream: OnUpgrade, _visit: Option<Visit>) {
    if let Ok((client, upstream)) = tokio::try_join!(client, upstream) {
        let _ =
            tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(upstream))
                .await;
    }
}
