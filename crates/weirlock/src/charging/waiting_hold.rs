//! One plan whose holds wait in [a line](super::lines).

use std::time::Duration;

use weirlock_core::time::Millis;
use weirlock_core::{Plan, Terms};

use super::Decider;
use super::lines::{Count, Place};

/// The store's answer to a plan that may be asked again.
#[derive(Debug)]
pub(crate) struct NoRoom {
    pub(super) plan: Plan,
    /// The count that lacks room, and for how long it surely does.
    pub(super) count: Count,
    pub(super) wait: Millis,
}

pub(crate) struct WaitingHold {
    plan: Plan,
    place: Place,
    began_at: Millis,
    /// The sum of its sleeps. It bounds the wait even if the clock stands still.
    slept: Millis,
    waited: Millis,
}

impl Decider {
    /// Puts the `plan` in line at once, if others wait for one of its counts.
    pub(crate) fn join_line(&self, plan: &Plan, now: Millis) -> Option<Box<WaitingHold>> {
        let place = self.lines.join(self.lines.awaited_count(plan)?, now);
        Some(WaitingHold::new(plan.clone(), place, now))
    }

    /// Keeps a plan in line after it has found no room. Returns it, and how long it must sleep.
    pub(crate) fn wait_for_room(
        &self,
        earlier: Option<Box<WaitingHold>>,
        NoRoom { mut plan, count, wait }: NoRoom,
    ) -> (Box<WaitingHold>, Duration) {
        let now = self.host.clock.now();
        // The client has been scored already.
        plan.scoring = None;
        let mut hold = match earlier {
            Some(mut hold) => {
                hold.plan.scoring = None;
                if !hold.place.is_for(&count) {
                    hold.place = self.lines.join(count, now);
                }
                hold
            }
            None => WaitingHold::new(plan, self.lines.join(count, now), now),
        };
        let (_, sleep) = hold.place.look(now);
        let sleep = hold.sleep(if wait > 0 { wait } else { sleep });
        (hold, sleep)
    }
}

impl WaitingHold {
    fn new(plan: Plan, place: Place, now: Millis) -> Box<Self> {
        Box::new(Self { plan, place, began_at: now, slept: 0, waited: 0 })
    }

    /// The plan to send, if it is at the front or its time is up. Else how long to sleep.
    pub(crate) fn next(&mut self, now: Millis) -> Result<Plan, Duration> {
        self.waited = self.slept.max(now.saturating_sub(self.began_at));
        let (is_at_front, sleep) = self.place.look(now);
        if !is_at_front && self.time_left() > 0 {
            return Err(self.sleep(sleep));
        }
        let mut plan = self.plan.clone();
        for charge in &mut plan.charges {
            if let Terms::Within(patience) = &mut charge.terms {
                *patience = patience.saturating_sub(self.waited);
            }
            if let Some(tracking) = &mut charge.tracking {
                tracking.max_wait = tracking.max_wait.saturating_sub(self.waited);
            }
        }
        Ok(plan)
    }

    pub(crate) fn waited(&self) -> Duration {
        Duration::from_millis(self.waited)
    }

    fn sleep(&mut self, wanted: Millis) -> Duration {
        let sleep = wanted.min(self.time_left());
        self.slept += sleep;
        Duration::from_millis(sleep)
    }

    fn time_left(&self) -> Millis {
        let waits = self.plan.charges.iter().flat_map(|c| &c.tracking).map(|each| each.max_wait);
        waits.max().unwrap_or(0).saturating_sub(self.waited)
    }
}
