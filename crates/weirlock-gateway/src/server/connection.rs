//! Serving one connection, and closing it when it stalls.
//!
//! A timer reads the connection's [`Activity`] twice a second, so no request needs its own timer.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, Method, Request, StatusCode, Version, header};
use http_body::Body;
use http_body_util::Either;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep};

use super::activity::{Activity, ObservedStream, Phase};
use super::admission::Place;
use super::head::{self, MAX_HEAD_LENGTH};
use super::interim::{Interim, InterimFirst, Stream};
use super::{Handler, OverTls, Shared};

const MAX_STREAMS: u32 = 128;
const TICK: Duration = Duration::from_millis(500);
/// While the server is full or draining, a connection without a request gets only this long. It is
/// not zero, because a request may be on its way.
const PRESSED_TIMEOUT: Duration = Duration::from_secs(1);

/// Replaces `PRESSED_TIMEOUT` for connections that have already waited that long in the queue of a
/// full server.
const QUEUED_TIMEOUT: Duration = Duration::from_millis(100);

pub(super) async fn serve(
    stream: TcpStream,
    peer: SocketAddr,
    place: Place,
    shared: Arc<Shared>,
    handler: impl Handler,
) {
    let _ = stream.set_nodelay(true);
    let activity = Activity::new(place);
    let Some(stream) = open(stream, &activity, &shared).await else { return };
    let requests = Arc::clone(&activity);
    let server = Arc::clone(&shared);
    let service = service_fn(move |mut request: Request<Incoming>| {
        let is_http1 = request.version() < Version::HTTP_2;
        let running = requests.start_request(is_http1);
        let is_last = is_http1 && *server.draining.borrow();
        request.extensions_mut().insert(peer);
        if server.tls.is_some() {
            request.extensions_mut().insert(OverTls);
            head::mark_as_secure(&mut request);
        }
        if request.version() == Version::HTTP_11 && request.method() == Method::GET {
            request.extensions_mut().insert(Interim(Arc::clone(&requests)));
        }
        if !request.body().is_end_stream() {
            // A refused upload is still read once the response has gone.
            request.extensions_mut().insert(Arc::new(requests.start_upload()));
        }
        let response = match head::refusal(&request) {
            Some(refusal) => Err(Box::new(refusal)),
            None => Ok(handler.handle(request)),
        };
        async move {
            let mut response = match response {
                Ok(response) => response.await?.map(Either::Left),
                Err(refusal) => refusal.map(Either::Right),
            };
            if is_last && response.status() != StatusCode::SWITCHING_PROTOCOLS {
                response
                    .headers_mut()
                    .insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(response.map(|body| running.until_the_end_of(body)))
        }
    });

    let mut builder = Builder::new(TokioExecutor::new());
    // Most messages are small, and for those one copy costs less than a vectored write.
    builder.http1().writev(false).max_buf_size(MAX_HEAD_LENGTH).header_read_timeout(None);
    builder
        .http2()
        .max_header_list_size(MAX_HEAD_LENGTH as u32)
        .max_concurrent_streams(MAX_STREAMS);
    let stream = TokioIo::new(InterimFirst { stream, activity: Arc::clone(&activity) });
    let mut connection = pin!(builder.serve_connection_with_upgrades(stream, service));
    tokio::select! {
        biased;
        _ = connection.as_mut() => return,
        () = activity.place.newcomer.displaced.notified() => if activity.read() == (Phase::Head, 0) { return },
        phase = timed_out(&activity, &shared) => if phase != Phase::Idle { return },
        () = must_go_away(&activity, &shared) => {}
    }
    connection.as_mut().graceful_shutdown();
    tokio::select! {
        _ = connection => {}
        _ = timed_out(&activity, &shared) => {}
    }
}

/// Makes any TLS handshake. Its time counts as that of the first request's head.
async fn open(
    stream: TcpStream,
    activity: &Arc<Activity>,
    shared: &Shared,
) -> Option<Box<dyn Stream>> {
    let stream = ObservedStream::new(stream, activity);
    let Some(tls) = &shared.tls else { return Some(Box::new(stream)) };
    tokio::select! {
        secured = Box::pin(tls.accept(stream)) => Some(Box::new(secured.ok()?)),
        () = activity.place.newcomer.displaced.notified() => None,
        _ = timed_out(activity, shared) => None,
    }
}

/// Ends when the server is draining, if the connection is HTTP/2. That has no header to say so with.
async fn must_go_away(activity: &Activity, shared: &Shared) {
    let _ = shared.draining.subscribe().wait_for(|is_draining| *is_draining).await;
    while activity.is_http1() {
        sleep(TICK).await;
    }
}

/// Ends when the connection has been in one phase for too long, and says in which.
async fn timed_out(activity: &Activity, shared: &Shared) -> Phase {
    let mut seen = activity.read();
    let mut since = Instant::now();
    loop {
        let is_queued = seen == (Phase::Head, 0) && shared.has_had_a_queue_for(PRESSED_TIMEOUT);
        sleep(if is_queued { QUEUED_TIMEOUT } else { TICK }).await;
        let (phase, progress) = activity.read();
        if seen != (phase, progress) {
            seen = (phase, progress);
            since = Instant::now();
        }
        let is_pressed = *shared.draining.borrow() || shared.room.available_permits() == 0;
        let allowed = match phase {
            Phase::Head if is_queued && progress == 0 => QUEUED_TIMEOUT,
            Phase::Idle | Phase::Head if is_pressed => PRESSED_TIMEOUT,
            // This client has had its response, and other clients are waiting for a place.
            Phase::Discarding if is_pressed => Duration::ZERO,
            Phase::Head => shared.limits.header_time,
            Phase::Idle | Phase::Busy | Phase::Discarding => shared.limits.idle_time,
        };
        if since.elapsed() >= allowed {
            return phase;
        }
    }
}
