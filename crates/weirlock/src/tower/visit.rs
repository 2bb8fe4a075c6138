use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use http::header::{CONTENT_TYPE, LOCATION};
use http::request::Parts;
use http::{HeaderMap, Response};
use tokio::sync::oneshot;
use weirlock_core::Routing;

use super::layer::{Identify, identity_in};
use super::request::Head;
use super::response::add_headers;
use crate::charging::Pending;
use crate::engine::Engine;
use crate::visit::{Input, Next};
use crate::{Caller, visit};

/// A request in progress. Handlers find it in the request's extensions.
///
/// A request ends, and frees its concurrent slots, when its response's body ends. An upgraded
/// connection, such as a WebSocket, has no body. It keeps its slots for as long as any clone of the
/// `Visit` lives, so move a clone into the socket's task.
#[derive(Clone)]
pub struct Visit(Arc<Shared>);

struct Shared {
    inner: Mutex<visit::Visit>,
    /// The first layer's, for a charge on a route where no decision has needed the caller.
    identify: Option<Arc<Identify>>,
}

impl Visit {
    pub(super) fn new(visit: visit::Visit, identify: Option<Arc<Identify>>) -> Self {
        Self(Arc::new(Shared { inner: Mutex::new(visit), identify }))
    }

    pub(super) fn inner(&self) -> MutexGuard<'_, visit::Visit> {
        self.0.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Reports the response to the visit, and adds the rate-limit headers to the response.
    pub(super) fn report<B, E>(
        &self,
        mut result: Result<Response<B>, E>,
    ) -> Result<Response<B>, E> {
        let mut visit = self.inner();
        let status = result.as_ref().map_or(500, |r| r.status().into());
        if (300..400).contains(&status)
            && let Ok(response) = &result
            && let Some(to) = response.headers().get(LOCATION)
        {
            visit.redirected(status, to.as_bytes());
        }
        if visit.wants_content_type()
            && let Ok(response) = &result
        {
            let content_type = response.headers().get(CONTENT_TYPE);
            visit.served(status, content_type.map_or(&[], |value| value.as_bytes()));
        }
        if let Ok(response) = &result {
            visit.take_costs(status, |name| response.headers().get(name));
        }
        visit.responded(status, Routing::Unknown);
        result.iter_mut().for_each(|response| add_headers(&visit, response));
        result
    }

    /// A visit for work during this request, and the first step in finding its caller.
    pub(crate) fn payer(
        &self,
        engine: &Arc<Engine>,
        parts: &Parts,
    ) -> Option<(visit::Visit, Next)> {
        let own = self.inner();
        if !own.is_to(engine) {
            return None;
        }
        let mut aside = own.aside();
        let head = Head::new(parts);
        let next = match aside.find_payer(true, &head) {
            Next::NeedCaller => {
                let identity = identity_in(parts, self.0.identify.as_deref());
                aside.advance(Input::Caller(identity), &head)
            }
            next => next,
        };
        Some((aside, next))
    }

    pub(crate) fn show(&self, aside: &visit::Visit) {
        self.inner().show(aside);
    }

    /// The verified caller, if there is one.
    pub fn caller(&self) -> Option<Caller> {
        self.inner().caller().cloned()
    }

    /// Adds `points` (100 at most) to the client's risk. The new risk applies from the client's
    /// next request.
    pub fn add_risk(&self, points: u8) {
        self.inner().add_risk(points);
    }

    /// Adds `amount` to the request's true cost under the rule named `rule`, which was made with
    /// [`Rule::reserve`](super::Rule::reserve).
    ///
    /// When the request ends, the reservation is settled at the sum of these amounts. If you never
    /// call `spend` or `settle`, a request that got a status below 400 pays the whole reservation,
    /// and any other request pays nothing.
    pub fn spend(&self, rule: &str, amount: u64) {
        self.inner().spend(rule, amount);
    }

    /// Settles the reservation of the rule named `rule` now, at a true cost of `total`. Only the
    /// first settlement counts.
    pub fn settle(&self, rule: &str, total: u64) {
        self.inner().settle(rule, Some(total));
    }
}

impl fmt::Debug for Visit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Visit").finish_non_exhaustive()
    }
}

/// A guard that ends the request when it is dropped, even after a panic or a cancellation.
#[derive(Debug)]
pub(super) struct Ending(pub(super) Option<Visit>);

impl Ending {
    pub(super) fn take_trailers(&self, trailers: &HeaderMap) {
        if let Some(visit) = &self.0 {
            // A status that is refunded has settled its rules already.
            visit.inner().take_costs(0, |name| trailers.get(name));
        }
    }

    /// Ends the request now. Returns what to wait for, if the store has yet to answer a settlement.
    pub(super) fn end(&mut self) -> Option<oneshot::Receiver<()>> {
        let visit = self.0.take()?;
        let mut visit = visit.inner();
        visit.close();
        let settlement = visit.settlement()?;
        let (sender, receiver) = oneshot::channel();
        Pending::submit([(settlement, move |_| sender.send(()).unwrap_or_default())]);
        Some(receiver)
    }
}

impl Drop for Ending {
    fn drop(&mut self) {
        if let Some(visit) = &self.0 {
            visit.inner().close();
        }
    }
}
