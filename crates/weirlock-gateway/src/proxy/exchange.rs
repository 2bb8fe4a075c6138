//! Sending a request upstream, and once more if a pooled connection turns out to be closed.

use std::error::Error;
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response, StatusCode};
use http_body::Body;
use http_body_util::{BodyExt, Either, Full};
use hyper::body::Incoming;
use tokio::time::timeout;

use super::headers::strip_hop_by_hop;
use super::pool::{Outgoing, Pool, PooledBody};
use super::upload::{Stall, Upload};
use super::upstream::{AnyError, Upstream};
use crate::server::Interim;

/// An idempotent request's body is kept for a second try, if it is no longer than this.
const MAX_KEPT_BODY_LENGTH: u64 = 64 << 10;

/// Why there is no response.
pub(super) enum Failure {
    BrokenBody,
    Stalled(Stall),
    Upstream(String),
}

pub(super) struct Exchange {
    pool: Arc<Pool>,
    timeout: Duration,
}

impl Exchange {
    pub(super) fn new(upstream: &Upstream, timeout: Duration) -> io::Result<Self> {
        Ok(Self { pool: Pool::new(upstream)?, timeout })
    }

    pub(super) async fn send(
        &self,
        mut parts: Parts,
        body: Incoming,
    ) -> Result<Response<PooledBody>, Failure> {
        let interim = parts.extensions.remove::<Interim>();
        parts.extensions.clear();
        if let Some(interim) = interim {
            parts = relaying_interim_responses(parts, interim).await;
        }
        let is_short =
            body.size_hint().exact().is_some_and(|length| length <= MAX_KEPT_BODY_LENGTH);
        // The rare paths are boxed, to keep the usual request's future small.
        let body = match parts.method.is_idempotent() && is_short {
            true if body.is_end_stream() => Bytes::new(),
            true => Box::pin(self.collect(body)).await?,
            false => return Box::pin(self.stream(parts, body)).await,
        };
        let request = |parts| Request::from_parts(parts, Either::Right(Full::new(body.clone())));
        // The copy is made without the extensions, which cost far more to clone.
        let extensions = std::mem::take(&mut parts.extensions);
        let second = request(parts.clone());
        parts.extensions = extensions;
        let result = timeout(self.timeout, self.exchange(request(parts), Some(second))).await;
        result.map_err(|_| Failure::Stalled(Stall::Upstream))?.map_err(upstream_failure)
    }

    async fn collect(&self, body: Incoming) -> Result<Bytes, Failure> {
        let body = timeout(self.timeout, body.collect()).await;
        let body = body.map_err(|_| Failure::Stalled(Stall::Client))?;
        Ok(body.map_err(|_| Failure::BrokenBody)?.to_bytes())
    }

    /// Streams the body upstream. The timeout applies to each pause, not to the whole upload.
    async fn stream(&self, parts: Parts, body: Incoming) -> Result<Response<PooledBody>, Failure> {
        let (body, progress) = Upload::new(body);
        let mut exchange =
            pin!(self.exchange(Request::from_parts(parts, Either::Left(body)), None));
        loop {
            match timeout(progress.patience(self.timeout), exchange.as_mut()).await {
                Ok(Err(_)) if progress.is_broken() => return Err(Failure::BrokenBody),
                Ok(result) => return result.map_err(upstream_failure),
                Err(_) => progress.stall(self.timeout).map(Failure::Stalled).map_or(Ok(()), Err)?,
            }
        }
    }

    /// Sends the request, on a pooled connection if there is one.
    ///
    /// If that connection fails, this retries on a new one: with the request itself if it was never
    /// sent, or else with the `second` copy, if any. A failure on a new connection is not retried,
    /// because the upstream itself has failed, and a retry might do the same harm twice.
    async fn exchange(
        &self,
        mut request: Request<Outgoing>,
        second: Option<Request<Outgoing>>,
    ) -> Result<Response<PooledBody>, AnyError> {
        if let Some(mut connection) = self.pool.take() {
            request = match connection.try_send_request(request).await {
                Ok(response) => {
                    return Ok(response.map(|body| PooledBody::new(body, connection, &self.pool)));
                }
                Err(mut error) => {
                    error.take_message().or(second).ok_or_else(|| error.into_error())?
                }
            };
        }
        Box::pin(async move {
            let mut connection = self.pool.connect().await?;
            let response = connection.send_request(request).await?;
            Ok(response.map(|body| PooledBody::new(body, connection, &self.pool)))
        })
        .await
    }
}

/// Has the upstream's interim responses to this request, such as 103, sent on to the client.
async fn relaying_interim_responses(parts: Parts, interim: Interim) -> Parts {
    let task = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
    let mut request = Request::from_parts(parts, ());
    hyper::ext::on_informational(&mut request, move |response| {
        // The gateway's own server answers `Expect`.
        if response.status() != StatusCode::CONTINUE {
            let mut headers = response.headers().clone();
            strip_hop_by_hop(&mut headers, false);
            interim.send(response.status(), &headers);
            task.wake_by_ref();
        }
    });
    request.into_parts().0
}

fn upstream_failure(error: AnyError) -> Failure {
    let causes = std::iter::successors(Some(&*error as &dyn Error), |&error| error.source());
    Failure::Upstream(causes.map(ToString::to_string).collect::<Vec<_>>().join(": "))
}
