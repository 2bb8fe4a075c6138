use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use tokio::sync::oneshot;

use super::visit::Ending;

pin_project! {
    /// The body of the inner service's response, or of a refusal. The request ends, and frees its
    /// concurrent slots, at the body's last byte.
    #[derive(Debug)]
    pub struct ResponseBody<B> {
        #[pin]
        inner: Option<B>,
        own: Bytes,
        ending: Ending,
        settled: Option<oneshot::Receiver<()>>,
    }
}

impl<B> ResponseBody<B> {
    pub(super) fn of_inner(body: B, ending: Ending) -> Self {
        Self { inner: Some(body), own: Bytes::new(), ending, settled: None }
    }

    pub(super) fn of_bytes(own: Bytes) -> Self {
        Self { inner: None, own, ending: Ending(None), settled: None }
    }
}

impl<B: Body<Data = Bytes>> Body for ResponseBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let mut this = self.project();
        let Some(mut inner) = this.inner.as_mut().as_pin_mut() else {
            ready!(poll_settled(this.settled, context));
            let own = Some(std::mem::take(this.own)).filter(|own| !own.is_empty());
            return Poll::Ready(own.map(|own| Ok(Frame::data(own))));
        };
        let frame = ready!(inner.as_mut().poll_frame(context));
        if let Some(Ok(frame)) = &frame
            && let Some(trailers) = frame.trailers_ref()
        {
            this.ending.take_trailers(trailers);
        }
        // End the request before the last byte is sent, so that the client's next request finds the
        // slot free.
        if frame.is_none() || inner.is_end_stream() {
            *this.settled = this.ending.end();
        }
        if this.settled.is_some() {
            this.inner.set(None);
            if frame.is_none() {
                ready!(poll_settled(this.settled, context));
            }
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.settled.is_none()
            && self.inner.as_ref().map_or(self.own.is_empty(), Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.as_ref().map_or(SizeHint::with_exact(self.own.len() as u64), Body::size_hint)
    }
}

/// The body ends only when the store has the settlement, because a serverless function is frozen then.
fn poll_settled(
    settled: &mut Option<oneshot::Receiver<()>>,
    context: &mut Context<'_>,
) -> Poll<()> {
    if let Some(answer) = settled {
        let _ = ready!(Pin::new(answer).poll(context));
        *settled = None;
    }
    Poll::Ready(())
}
