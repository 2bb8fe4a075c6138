use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use http::Response;

use super::ResponseBody;

type Answer<B, E> = Result<Response<ResponseBody<B>>, E>;

/// What a [`ShieldService`](super::ShieldService) returns.
#[must_use = "a future does nothing unless it is awaited"]
pub struct ResponseFuture<B, E>(pub(super) Pin<Box<dyn Future<Output = Answer<B, E>> + Send>>);

impl<B, E> Future for ResponseFuture<B, E> {
    type Output = Answer<B, E>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.as_mut().poll(context)
    }
}

impl<B, E> fmt::Debug for ResponseFuture<B, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
