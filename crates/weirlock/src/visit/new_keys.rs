//! A token that is signed with a key that the issuer has only just published.
//!
//! Its request counts as anonymous, and goes on at once if that lets it in. Only in place of a refusal
//! does it wait for the keys that are being fetched.

use std::time::Duration;

use weirlock_core::{Request, Verification, Verified};

use super::{Next, State, Visit};
use crate::charging::Decided;

const LOOK_EVERY: Duration = Duration::from_millis(20);

impl Visit {
    pub(super) fn ask_for_new_keys(&mut self) {
        self.engine.source.refetch_keys(&self.engine.host);
        if self.engine.source.expects_keys() {
            self.before_new_key = Some(Box::new(self.planner.clone()));
        }
    }

    /// Decides again if the keys have come and name a caller. Otherwise the `refusal` stands.
    pub(super) fn try_new_keys(&mut self, refusal: Decided, request: &impl Request) -> Next {
        let source = &self.engine.source;
        if source.expects_keys() {
            self.state = State::NewKeys(Box::new(refusal));
            return Next::Sleep(LOOK_EVERY);
        }
        let verified = match source.peek().verify(request, self.engine.host.clock.now()) {
            Verification::Done(verified) => verified,
            Verification::Unchecked(check) => (check.run)(1).0,
        };
        match (self.before_new_key.take(), verified) {
            (Some(planner), caller @ Verified::Caller(_)) => {
                self.planner = *planner;
                self.take_verified(caller, request)
            }
            _ => self.conclude(refusal, request),
        }
    }
}
