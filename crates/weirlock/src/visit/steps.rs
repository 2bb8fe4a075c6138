//! What a visit asks of its door, and what the door brings back.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;
use weirlock_core::{Caller, HeaderValue, Identity, Peer, Request, Rule, Verified};

use crate::charging::{Decided, Pending};
use crate::reply::Reply;

/// A route's own rules.
pub type Rules = SmallVec<[Arc<Rule>; 2]>;

/// What a door must do next. The last three end a decision.
pub enum Next {
    /// Ask the app who is calling, and give [`Input::Caller`].
    NeedCaller,
    /// Read the body, and give [`Input::Body`].
    NeedBody {
        /// Stop once there are more bytes than this.
        most: usize,
        /// Give up after this time.
        within: Duration,
    },
    /// Wait for the store, and give [`Input::Answer`].
    AskStore(Pending),
    /// Run this where it may block, and give what it returns.
    Run(Job),
    /// Sleep, and give [`Input::Slept`].
    Sleep(Duration),
    /// Send this response.
    Respond(Reply),
    /// Send [`Visit::refusal`](super::Visit::refusal), or the app's own response to a refusal.
    Refuse,
    /// Pass the request to the app.
    Proceed,
}

/// Work that takes too long for an event loop.
pub type Job = Box<dyn FnOnce() -> Input + Send>;

/// What a door passes to [`Visit::advance`](super::Visit::advance).
#[expect(clippy::large_enum_variant, reason = "a box would cost each request an allocation")]
pub enum Input {
    /// Finds the caller by the policy's `[callers]`, if the decision had no need of it.
    FindCaller,
    /// Starts a decision on these rules and, if it is the first, on the policy's.
    Decide(Rules, Who),
    /// What the app says of the caller.
    Caller(Identity),
    /// The result of a job that has checked a token's signature.
    Verified(Verified),
    /// The request's body.
    Body(Result<Vec<u8>, BodyError>),
    /// The store's answer.
    Answer(Decided),
    /// A response that a job has made.
    Reply(Reply),
    /// The wait is over.
    Slept,
}

/// Whom a decision counts.
pub enum Who {
    /// The caller that is known already, or that the policy verifies.
    Known,
    /// Like `Known`, but the door first asks the app to name a caller.
    Ask,
    /// This caller or else an anonymous client, for this decision only.
    This(Option<Caller>),
}

/// Why a door has no body to give.
#[derive(Debug, Clone, Copy)]
pub enum BodyError {
    /// The client has gone, or has sent no valid body.
    Broken,
    /// It took too long.
    Late,
}

/// Stands in for the request, in work outside HTTP.
pub struct NoRequest;

impl Request for NoRequest {
    fn method(&self) -> &str {
        ""
    }

    fn path(&self) -> &str {
        ""
    }

    fn peer(&self) -> Peer {
        Peer::Unknown
    }

    fn header(&self, _: &str) -> Option<HeaderValue> {
        None
    }
}
