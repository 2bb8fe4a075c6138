//! The tower door: a loop that does each step that a visit asks for.

use std::convert::Infallible;
use std::pin::pin;

use bytes::{Buf, BufMut, Bytes};
use http::request::Parts;
use http::{Request, Response, Version};
use http_body::Body;
use weirlock_core::{Caller, Peer, Request as _};

use super::identity_headers::add_identity;
use super::layer::identity_in;
use super::request::Head;
use super::response::add_headers;
use super::{ShieldLayer, Visit};
use crate::Shield;
use crate::page::Page;
use crate::reply::Reply;
use crate::visit::{self, BodyError, Input, Next, Who, drive};

/// What the gateway needs from a [`ShieldLayer`].
pub trait LayerSteps {
    /// For a server that has no app: skips adding the `Decision` to each request's extensions, and
    /// finds the caller even where no limit needs it, so that the upstream can be told.
    #[must_use]
    fn alone(self) -> Self;

    /// Decides on a request without calling an app, as in forward-auth. If the request may pass,
    /// the response is an empty 200 that says who is calling.
    fn check<B>(&self, request: Request<B>) -> impl Future<Output = Response<Bytes>> + Send
    where
        B: Body<Data: Send, Error: Send> + Send;
}

impl LayerSteps for ShieldLayer {
    fn alone(self) -> Self {
        Self { is_alone: true, ..self }
    }

    async fn check<B>(&self, request: Request<B>) -> Response<Bytes>
    where
        B: Body<Data: Send, Error: Send> + Send,
    {
        let (parts, body) = request.into_parts();
        let visit = self.arrive(&parts, &body);
        let Err(own) = self.decide(&visit, &parts, &mut Some(body)).await else {
            let mut response = Response::default();
            visit.inner().assume_success();
            add_headers(&visit.inner(), &mut response);
            add_identity(&visit, response.headers_mut());
            return response;
        };
        let Ok(response) = visit.report(Ok::<_, Infallible>(own));
        response
    }
}

/// The data for answering a request with an HTML page, if it is a browser's navigation.
pub fn page_for(shield: &Shield, parts: &Parts) -> Option<Box<Page>> {
    Page::of(&shield.0.source.peek(), &Head::new(parts))
}

/// Pays a request's reservations in full if it is dropped. An upstream can't say what it has spent once
/// the client has gone, and hanging up must not make its work free.
pub struct Unanswered(Option<Visit>);

impl Unanswered {
    /// For the request with this head, which is about to be sent upstream.
    pub fn of(parts: &Parts) -> Self {
        Self(parts.extensions.get::<Visit>().cloned())
    }

    /// The upstream has answered or failed, so the status will decide.
    pub fn end(mut self) {
        self.0 = None;
    }

    /// The upstream can't be reached, or has broken off, so a customer's quotas don't pay.
    pub fn refund(mut self) {
        if let Some(visit) = self.0.take() {
            visit.inner().refund_quotas();
        }
    }
}

impl Drop for Unanswered {
    fn drop(&mut self) {
        if let Some(visit) = &self.0 {
            visit.inner().assume_success();
        }
    }
}

impl ShieldLayer {
    pub(super) fn arrive(&self, parts: &Parts, body: &impl Body) -> Visit {
        let mut head = Head::new(parts);
        head.has_body = parts.version >= Version::HTTP_2 && !body.is_end_stream();
        if head.peer() == Peer::Unknown {
            self.shield.0.warn(
                "requests have no peer address, so all clients count as one: with axum, serve \
                 into_make_service_with_connect_info::<SocketAddr>(), or else put the SocketAddr in \
                 the request's extensions"
                    .into(),
            );
        }
        Visit::new(visit::Visit::new(&self.shield.0, &head), self.identify.clone())
    }

    /// Returns the body if the request may proceed, or else the response to send. An unread body of
    /// a refused request stays in `body`.
    pub(super) async fn decide<B: Body>(
        &self,
        visit: &Visit,
        parts: &Parts,
        body: &mut Option<B>,
    ) -> Result<B, Response<Bytes>> {
        let can_ask = self.identify.is_some() || parts.extensions.get::<Caller>().is_some();
        let who = if can_ask { Who::Ask } else { Who::Known };
        let head = Head::new(parts);
        let mut input = Input::Decide(self.rules.clone(), who);
        loop {
            let next = visit.inner().advance(input, &head);
            input = match drive(next, |input| visit.inner().advance(input, &head)).await {
                Next::NeedCaller => Input::Caller(identity_in(parts, self.identify.as_deref())),
                Next::NeedBody { most, within } => {
                    let body = body.take().expect("it is asked for once");
                    let read = tokio::time::timeout(within, read(body, most)).await;
                    Input::Body(read.unwrap_or(Err(BodyError::Late)))
                }
                Next::Run(job) => {
                    let failed = |_| Input::Reply(Reply::error(503, "Rate limiter unavailable"));
                    tokio::task::spawn_blocking(job).await.unwrap_or_else(failed)
                }
                Next::AskStore(_) | Next::Sleep(_) => unreachable!("the driver does these steps"),
                Next::Respond(reply) => return Err(reply.into()),
                Next::Refuse => {
                    let visit = visit.inner();
                    let own = self.refuse.as_ref();
                    return Err(own.map_or_else(|| visit.refusal().into(), |f| f(visit.decision())));
                }
                Next::Proceed if self.is_alone && visit.inner().has_skipped_its_caller() => {
                    Input::FindCaller
                }
                Next::Proceed => return Ok(body.take().expect("a body that is read is answered")),
            };
        }
    }
}

async fn read(body: impl Body, most: usize) -> Result<Vec<u8>, BodyError> {
    let mut body = pin!(body);
    let mut bytes = Vec::new();
    while bytes.len() <= most
        && let Some(frame) = std::future::poll_fn(|cx| body.as_mut().poll_frame(cx)).await
    {
        if let Ok(data) = frame.map_err(|_| BodyError::Broken)?.into_data() {
            bytes.put(data.take(most + 1));
        }
    }
    Ok(bytes)
}
