//! The part of a visit that takes slots and holds, and waits in line for room.

use weirlock_core::time::Millis;
use weirlock_core::{Plan, Request};

use super::{Next, State, Visit};
use crate::Error;
use crate::charging::Decided;
use crate::charging::open_charges::OpenCharges;
use crate::charging::waiting_hold::WaitingHold;

impl Visit {
    /// The charges that stay open, unless they are the parent process's.
    pub(super) fn open(&self) -> Option<&OpenCharges> {
        self.open.as_deref().filter(|open| !open.is_inherited())
    }

    /// Fails in a forked child, where the parent's reservations can't be changed.
    pub fn check_process(&self) -> Result<(), Error> {
        if self.open.as_ref().is_some_and(|open| open.is_inherited()) {
            let why = "this reservation belongs to the parent process: make it after the fork";
            return Err(Error::Argument(why.into()));
        }
        Ok(())
    }

    /// Decides on a plan with charges that stay open.
    pub(super) fn charge_open(&mut self, plan: Plan, now: Millis, request: &impl Request) -> Next {
        match self.engine.decider.join_line(&plan, now) {
            Some(hold) => self.look_for_room(hold, request),
            None => self.ask(plan, None, now, request),
        }
    }

    pub(super) fn look_for_room(
        &mut self,
        mut hold: Box<WaitingHold>,
        request: &impl Request,
    ) -> Next {
        let now = self.engine.host.clock.now();
        match hold.next(now) {
            Ok(plan) => self.ask(plan, Some(hold), now, request),
            Err(sleep) => {
                self.state = State::Room(hold);
                Next::Sleep(sleep)
            }
        }
    }

    /// `hold` is the plan's place in a line, if it has waited.
    #[inline]
    pub(super) fn take_answer(
        &mut self,
        mut decided: Decided,
        hold: Option<Box<WaitingHold>>,
        request: &impl Request,
    ) -> Next {
        if let Some(no_room) = decided.no_room.take() {
            let (hold, sleep) = self.engine.decider.wait_for_room(hold, *no_room);
            self.state = State::Room(hold);
            return Next::Sleep(sleep);
        }
        if let Some(hold) = hold {
            self.decision.delay += hold.waited();
        }
        self.conclude(decided, request)
    }

    fn ask(
        &mut self,
        plan: Plan,
        hold: Option<Box<WaitingHold>>,
        now: Millis,
        request: &impl Request,
    ) -> Next {
        let decider = &self.engine.decider;
        let open = self.open.get_or_insert_with(|| OpenCharges::new(decider)).clone();
        match decider.decide(plan, Some(open), now) {
            Ok(decided) => self.take_answer(decided, hold, request),
            Err(pending) => {
                self.state = State::Answer(hold);
                Next::AskStore(pending)
            }
        }
    }
}
