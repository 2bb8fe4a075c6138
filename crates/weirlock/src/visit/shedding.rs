//! The part of a visit that may shed it, before the store is asked.

use weirlock_core::internal::CallerInternals;
use weirlock_core::internal::DecisionInternals;
use weirlock_core::overload::{Ending, Sender};
use weirlock_core::time::SECOND;
use weirlock_core::{Decision, Mode, Request, Verdict};

use super::{Next, Visit};
use crate::random::random;

impl Visit {
    /// Counts the request as in flight. Sheds it at once if an identical request recently came from
    /// a client that there is no room for.
    pub(super) fn arrive_at_load(&mut self, request: &impl Request) -> Option<Next> {
        self.policy().overload.as_ref()?;
        if !self.planner.is_ordinary() || !self.paid.is_empty() || self.is_off() {
            return None;
        }
        let in_flight = self.in_flight.insert(self.engine.shedder.arrive(request));
        let address = self.planner.address();
        let sender =
            in_flight.is_in_doubt().then(|| in_flight.recall_sender(address, request))??;
        self.shed(sender, request)
    }

    /// Sheds the request if there is no room for its client. Call this once the caller is known.
    pub(super) fn shed_if_need_be(&mut self, request: &impl Request) -> Option<Next> {
        let in_flight = self.in_flight.as_ref().filter(|in_flight| in_flight.is_in_doubt())?;
        let caller = self.count_as.caller(&self.caller);
        let policy = self.policy();
        let pass = self.engine.gate.pass_in(self.policy(), request).map(|pass| pass.holder);
        let own_pass = pass.filter(|pass| !pass.is_shared_pass());
        let client =
            caller.map(|caller| caller.as_subject()).or(own_pass).unwrap_or(self.address());
        if self.engine.with_context(|context| self.planner.allows(client, context)) {
            return None;
        }
        let overload = policy.overload.as_ref()?;
        let is_stranger = caller.is_none() && pass.is_none();
        let sender = in_flight.sender(client, |was_risky| {
            let is_risky = was_risky && (is_stranger || client != self.address())
                || is_stranger && self.planner.looks_risky();
            overload.rank(caller, pass.is_some(), is_risky)
        });
        self.shed(sender, request)
    }

    fn shed(&mut self, sender: Sender, request: &impl Request) -> Option<Next> {
        let overload = self.planner.policy().overload.as_ref()?;
        if overload.protects(request.method(), request.inner_path())
            || self.engine.shedder.admits(self.in_flight.as_mut()?, sender, request)
        {
            return None;
        } else if overload.mode == Mode::Shadow {
            self.planner.hold_back(Verdict::Shed);
            return None;
        }
        // The waits differ, so that those who were shed together don't come back together.
        let decision = Decision::shed(overload.status, SECOND * (1 + random() as u64 % 3));
        if let Some(caller) = &self.caller {
            self.planner.name_caller(caller);
        }
        Some(self.conclude(decision.into(), request))
    }

    /// Call this after each decision. Only a request that goes straight to the app measures the
    /// app's speed, so a refused or delayed request is withdrawn.
    pub(super) fn review_load(&mut self) {
        let Some(in_flight) = &mut self.in_flight else { return };
        in_flight.note_client(self.planner.client());
        let bots = self.planner.policy().bots.as_ref().filter(|bots| bots.mode == Mode::Enforce);
        if bots.is_some_and(|bots| {
            self.decision.risk.score() >= bots.tighten_at.min(bots.challenge_at)
        }) {
            in_flight.note_risk(self.planner.client());
        }
        if !self.decision.is_allowed() || !self.decision.delay.is_zero() {
            in_flight.end(Ending::Withdrawn);
        }
    }
}
