use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body::Body;
use tower_layer::Layer;
use tower_service::Service;

use super::discard::discard;
use super::visit::Ending;
use super::{ResponseBody, ResponseFuture, ShieldLayer, Visit};

/// A service behind a [`ShieldLayer`].
#[derive(Debug, Clone)]
pub struct ShieldService<S> {
    pub(super) inner: S,
    pub(super) layer: Arc<ShieldLayer>,
}

impl<S> Layer<S> for ShieldLayer {
    type Service = ShieldService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        ShieldService { inner, layer: Arc::new(self.clone()) }
    }
}

impl<S, In, Out> Service<Request<In>> for ShieldService<S>
where
    S: Service<Request<In>, Response = Response<Out>, Future: Send> + Clone + Send + 'static,
    In: Body<Data: Send, Error: Send> + Send + 'static,
    Out: Body<Data = Bytes> + 'static,
{
    type Response = Response<ResponseBody<Out>>;
    type Error = S::Error;
    type Future = ResponseFuture<Out, S::Error>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        // `poll_ready` was called on `self`, so `self` must serve the request, and the clone stays.
        let spare = self.clone();
        ResponseFuture(Box::pin(serve(std::mem::replace(self, spare), request)))
    }
}

/// Like calling `service`, but the future is not boxed.
pub async fn serve<S, In, Out>(
    mut service: ShieldService<S>,
    request: Request<In>,
) -> Result<Response<ResponseBody<Out>>, S::Error>
where
    S: Service<Request<In>, Response = Response<Out>>,
    In: Body<Data: Send, Error: Send> + Send + 'static,
{
    let layer = &*service.layer;
    let (mut parts, body) = request.into_parts();
    let earlier = parts.extensions.get::<Visit>().filter(|v| v.inner().is_to(&layer.shield.0));
    let is_first = earlier.is_none();
    let visit = earlier.cloned().unwrap_or_else(|| layer.arrive(&parts, &body));
    let mut ending = Ending(is_first.then(|| visit.clone()));

    let mut unread = Some(body);
    let result = match layer.decide(&visit, &parts, &mut unread).await {
        Err(response) => {
            if let Some(body) = unread {
                discard(parts, body);
            }
            Ok(response.map(ResponseBody::of_bytes))
        }
        Ok(body) => {
            if is_first && !layer.is_alone && visit.inner().is_timed() {
                // Let other waiting requests arrive first, so that `[overload]` can see that
                // they queue for the runtime.
                tokio::task::yield_now().await;
            }
            if !layer.is_alone {
                parts.extensions.insert(visit.inner().decision().clone());
            }
            parts.extensions.insert(visit.clone());
            service.inner.call(Request::from_parts(parts, body)).await.map(|response| {
                let is_upgrade = response.status() == StatusCode::SWITCHING_PROTOCOLS;
                let ending = ending.0.take();
                let ending = Ending(if is_upgrade { None } else { ending });
                response.map(|body| ResponseBody::of_inner(body, ending))
            })
        }
    };
    if is_first { visit.report(result) } else { result }
}
