//! Who is charged for some work.

use super::{Origin, Work};
use crate::visit::{Next, Visit};
use crate::{Caller, Error, Shield};

/// Who is charged: a [`Caller`], a subject as text such as `user:42`, or the `Parts` of a request
/// that has passed through this shield's layer.
#[derive(Debug, Clone, Copy)]
pub struct Payer<'a>(PayerKind<'a>);

#[derive(Debug, Clone, Copy)]
enum PayerKind<'a> {
    Caller(&'a Caller),
    Subject(&'a str),
    #[cfg(feature = "tower")]
    Request(&'a http::request::Parts),
}

impl<'a> From<&'a Caller> for Payer<'a> {
    fn from(caller: &'a Caller) -> Self {
        Self(PayerKind::Caller(caller))
    }
}

impl<'a> From<&'a str> for Payer<'a> {
    fn from(subject: &'a str) -> Self {
        Self(PayerKind::Subject(subject))
    }
}

#[cfg(feature = "tower")]
impl<'a> From<&'a http::request::Parts> for Payer<'a> {
    fn from(request: &'a http::request::Parts) -> Self {
        Self(PayerKind::Request(request))
    }
}

impl<'a> Payer<'a> {
    /// Work for this payer, once it is known who that is.
    pub(super) async fn work(self, shield: &Shield) -> Result<Work<'a>, Error> {
        let (mut work, next) = self.begin(shield)?;
        work.run(next).await;
        Ok(work)
    }

    pub(super) fn work_blocking(self, shield: &Shield) -> Result<Work<'a>, Error> {
        let (mut work, next) = self.begin(shield)?;
        work.run_blocking(next);
        Ok(work)
    }

    fn begin(self, shield: &Shield) -> Result<(Work<'a>, Next), Error> {
        let engine = &shield.0;
        let (visit, next) = match self.0 {
            PayerKind::Caller(caller) => (Visit::for_caller(engine, caller.clone()), Next::Proceed),
            PayerKind::Subject(text) => Visit::for_subject(engine, text),
            #[cfg(feature = "tower")]
            PayerKind::Request(parts) => {
                let unseen = "the request has not been through this shield's layer: add \
                              shield.layer() to the service";
                let in_tower = parts.extensions.get::<crate::tower::Visit>();
                let found = in_tower.and_then(|visit| visit.payer(engine, parts));
                let (visit, next) = found.ok_or_else(|| Error::Argument(unseen.into()))?;
                return Ok((Work { visit, origin: Origin(Some(parts)) }, next));
            }
        };
        Ok((Work { visit, origin: Origin(None) }, next))
    }
}
