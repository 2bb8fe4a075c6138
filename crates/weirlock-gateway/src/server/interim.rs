//! Interim responses, such as 103 Early Hints. hyper's server can't send them, so on HTTP/1.1 they are
//! written to the connection ahead of hyper's next bytes.

use std::io;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError};
use std::task::{Context, Poll, ready};

use http::{HeaderMap, StatusCode};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::activity::Activity;

/// Any more are dropped.
const MAX_UNSENT: usize = 64 << 10;

/// In the extensions of a request whose client can take interim responses.
#[derive(Clone)]
pub(crate) struct Interim(pub(super) Arc<Activity>);

impl Interim {
    /// Queues a response. The caller must then wake the request's task.
    pub(crate) fn send(&self, status: StatusCode, headers: &HeaderMap) {
        let unsent = &self.0.unsent;
        let mut bytes = unsent.bytes.lock().unwrap_or_else(PoisonError::into_inner);
        // If the connection is blocked, hyper may still have a part of the response before.
        if self.0.is_blocked() || bytes.len() > MAX_UNSENT {
            return;
        }
        let reason = status.canonical_reason().unwrap_or_default();
        bytes.extend(format!("HTTP/1.1 {} {reason}\r\n", status.as_str()).as_bytes());
        for (name, value) in headers {
            bytes.extend([name.as_ref(), &b": "[..], value.as_bytes(), b"\r\n"].concat());
        }
        bytes.extend(b"\r\n");
        unsent.has_any.store(true, Relaxed);
    }
}

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

/// A connection, plain or with TLS, that sends its interim responses first.
pub(super) struct InterimFirst {
    pub(super) stream: Box<dyn Stream>,
    pub(super) activity: Arc<Activity>,
}

impl InterimFirst {
    fn poll_unsent(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let unsent = &self.activity.unsent;
        if unsent.has_any.load(Relaxed) {
            let mut bytes = unsent.bytes.lock().unwrap_or_else(PoisonError::into_inner);
            while !bytes.is_empty() {
                match ready!(Pin::new(&mut self.stream).poll_write(context, &bytes))? {
                    0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                    written => drop(bytes.drain(..written)),
                }
            }
            unsent.has_any.store(false, Relaxed);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for InterimFirst {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for InterimFirst {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_unsent(context))?;
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_unsent(context))?;
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
