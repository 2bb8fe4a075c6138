//! Where counts are kept. No code outside this folder knows which store is in use.
//!
//! The table and Redis implement [`Store`]. The fallback, the refusal cache and `prefetch` are
//! wrappers with the same trait, and [`open`] stacks them. The operator reaches a store through
//! [`Control`](crate::control::Control).

mod fallback;
mod outage;
#[cfg(feature = "redis")]
mod prefetch;
#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "redis")]
mod refusal_cache;
mod schemes;
mod table;

use weirlock_core::time::Millis;
use weirlock_core::{Charge, Outcome, Plan, Usage};

pub(crate) use self::schemes::{check, control_source, open};
#[cfg(test)]
pub(crate) use self::schemes::{open_unwrapped, with_fallback};
pub(crate) use self::table::TableControl;
use crate::fault::Fault;

pub(crate) trait Store: Send + Sync {
    /// Starts the store's threads in this process if need be, and brings its health up to date.
    fn start(&self);

    /// Whether the manual bans are up to date, so that a plan can be made now. If not, submit an
    /// empty plan, which is answered once they are. This call starts the store, and marks the
    /// process as having requests.
    fn is_ready(&self) -> bool;

    /// The answer, if it needs no waiting. The store may change the plan to what it really carried
    /// out.
    fn decide_now(&self, query: &mut Query, now: Millis) -> Option<Answer>;

    /// Submits the queries. Each callback is called within the deadline, on any thread.
    fn submit(&self, batch: Vec<(Box<Query>, Callback)>);

    /// For a process that is about to end: gives back what the store has taken ahead of requests.
    /// It may block, but only for about a deadline.
    fn finish(&self) {}

    /// The fast path: makes a single charge if it fits, and the store has such a path. `now`
    /// cancels the charge by returning `None`. Returns the new usage, and the time.
    fn admit(&self, _: &Charge, _now: &dyn Fn() -> Option<Millis>) -> Option<(Usage, Millis)> {
        None
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Query {
    pub(crate) plan: Plan,
    pub(crate) purpose: Purpose,
}

impl Query {
    pub(crate) fn new(plan: Plan, purpose: Purpose) -> Box<Self> {
        Box::new(Self { plan, purpose })
    }
}

/// Why a store is asked. The purpose determines what happens if the store fails.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// To decide on a request: each charge's `on_store_error` applies.
    #[default]
    Decide,
    /// To count something else, such as a failed login: the fallback stands in.
    Count,
    /// To renew, pay or pause holds: the fallback does the same, but the answer stays a fault.
    Track,
    /// For anything that only this one can do, such as to refund a charge that it has made.
    Only(ChargedIn),
}

impl Purpose {
    /// Whether someone acts on the usage that the store finds.
    pub(crate) fn reads_usage(self) -> bool {
        matches!(self, Self::Decide | Self::Count)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum ChargedIn {
    #[default]
    Store,
    /// What stands in for the store while that fails.
    Fallback,
}

/// What a store has found, `age` ago.
#[derive(Debug, Default)]
pub(crate) struct Found {
    pub(crate) outcome: Outcome,
    pub(crate) age: Millis,
    pub(crate) charged_in: ChargedIn,
}

impl From<Outcome> for Found {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, age: 0, charged_in: ChargedIn::Store }
    }
}

pub(crate) type Answer = Result<Found, Fault>;

/// Takes the answer, and gets the query back with it. The query is boxed because it is large, and
/// passes through every wrapper twice.
pub(crate) type Callback = Box<dyn FnOnce(Box<Query>, Answer) + Send>;
