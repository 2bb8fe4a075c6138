//! Counting a connection's requests, reads and writes, so that a stalled one can be closed.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::admission::Place;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    /// A request's head is on its way.
    Head,
    /// A request is being served, or the end of its response is still being written.
    Busy,
    /// A request has been answered, and the rest of its upload is being read and dropped.
    Discarding,
    Idle,
}

/// One connection's counters. They live as long as the socket, even after a WebSocket upgrade, and
/// keep the connection's [`Place`] in the server.
pub(super) struct Activity {
    started: AtomicU32,
    running: AtomicU32,
    uploads: AtomicU32,
    transfers: AtomicU32,
    /// Whether bytes have come since the last request ended.
    has_news: AtomicBool,
    is_blocked: AtomicBool,
    /// HTTP/2 sends frames between requests, so there new bytes don't mean that a request has
    /// begun.
    is_http1: AtomicBool,
    pub(super) place: Place,
    pub(super) unsent: Unsent,
}

/// What is yet to be written of a connection's interim responses.
#[derive(Default)]
pub(super) struct Unsent {
    pub(super) has_any: AtomicBool,
    pub(super) bytes: Mutex<Vec<u8>>,
}

impl Activity {
    pub(super) fn new(place: Place) -> Arc<Self> {
        let has_news = true.into();
        let is_http1 = true.into();
        Arc::new(Self {
            started: Default::default(),
            running: Default::default(),
            uploads: Default::default(),
            transfers: Default::default(),
            has_news,
            is_blocked: Default::default(),
            is_http1,
            place,
            unsent: Unsent::default(),
        })
    }

    /// It is true until a request shows otherwise.
    pub(super) fn is_http1(&self) -> bool {
        self.is_http1.load(Relaxed)
    }

    /// Whether the last write had to wait for the client.
    pub(super) fn is_blocked(&self) -> bool {
        self.is_blocked.load(Relaxed)
    }

    pub(super) fn start_request(self: &Arc<Self>, is_http1: bool) -> Running {
        self.place.newcomer.is_past.store(true, Relaxed);
        self.started.fetch_add(1, Relaxed);
        self.running.fetch_add(1, Relaxed);
        self.is_http1.store(is_http1, Relaxed);
        Running(Arc::clone(self))
    }

    pub(super) fn start_upload(self: &Arc<Self>) -> Upload {
        self.uploads.fetch_add(1, Relaxed);
        Upload(Arc::clone(self))
    }

    /// The connection's phase, and a number that changes whenever it makes progress. Bytes of a
    /// request's head don't count as progress, so a client can't stay by sending them slowly.
    pub(super) fn read(&self) -> (Phase, u32) {
        if self.running.load(Relaxed) > 0 || self.is_blocked() {
            return (Phase::Busy, self.transfers.load(Relaxed));
        } else if self.uploads.load(Relaxed) > 0 {
            return (Phase::Discarding, self.transfers.load(Relaxed));
        }
        let is_head = self.has_news.load(Relaxed) && self.is_http1();
        (if is_head { Phase::Head } else { Phase::Idle }, self.started.load(Relaxed))
    }

    fn count<T>(&self, poll: Poll<T>) -> Poll<T> {
        self.transfers.fetch_add(poll.is_ready().into(), Relaxed);
        poll
    }

    fn count_write<T>(&self, poll: Poll<T>) -> Poll<T> {
        self.is_blocked.store(poll.is_pending(), Relaxed);
        self.count(poll)
    }
}

/// Counts a request as running until this is dropped.
pub(super) struct Running(Arc<Activity>);

impl Running {
    pub(super) fn until_the_end_of<B>(self, body: B) -> ObservedBody<B> {
        ObservedBody { body, _running: self }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.has_news.store(false, Relaxed);
        self.0.running.fetch_sub(1, Relaxed);
    }
}

/// Counts an upload as in progress until this is dropped, which may be after the response.
pub(super) struct Upload(Arc<Activity>);

impl Drop for Upload {
    fn drop(&mut self) {
        self.0.has_news.store(false, Relaxed);
        self.0.uploads.fetch_sub(1, Relaxed);
    }
}

pin_project! {
    pub(super) struct ObservedBody<B> {
        #[pin]
        body: B,
        _running: Running,
    }
}

impl<B: Body> Body for ObservedBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        self.project().body.poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

pub(super) struct ObservedStream {
    stream: TcpStream,
    activity: Arc<Activity>,
}

impl ObservedStream {
    pub(super) fn new(stream: TcpStream, activity: &Arc<Activity>) -> Self {
        Self { stream, activity: Arc::clone(activity) }
    }
}

impl AsyncRead for ObservedStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let poll = Pin::new(&mut self.stream).poll_read(context, buffer);
        if poll.is_pending() {
            return poll;
        }
        self.activity.has_news.store(true, Relaxed);
        self.activity.place.newcomer.has_sent_bytes.store(true, Relaxed);
        self.activity.count(poll)
    }
}

impl AsyncWrite for ObservedStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let poll = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.activity.count_write(poll)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let poll = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.activity.count_write(poll)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
