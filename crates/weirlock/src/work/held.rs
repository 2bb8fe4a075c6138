//! A reservation that the app's code settles.

use std::fmt;
use std::time::Duration;

use crate::visit::{Reserved, Visit};
use crate::{Decision, Error};

/// A reservation from [`Shield::hold`](crate::Shield::hold): the worst case, which is kept apart
/// until it is settled, and any concurrent slots.
///
/// Dropping it frees the slots, and settles at the sum of the calls of [`Self::spend`]. If you
/// called neither `spend` nor `settle`, the whole worst case is paid, unless the thread is panicking.
/// So call `spend(0)` first if an early return or a cancellation should cost nothing.
pub struct Held {
    pub(super) visit: Visit,
    pub(super) reserved: Reserved<'static>,
}

impl Held {
    /// The decision that allowed the reservation. Its numbers count the worst case as used.
    pub fn decision(&self) -> &Decision {
        self.visit.decision()
    }

    /// Adds `amount` to the true cost, which is settled when this value is dropped.
    pub fn spend(&self, amount: u64) {
        self.visit.spend(self.reserved, amount);
    }

    /// Ends the reservation with a true cost of `total`, which may be more than was reserved.
    pub fn settle(self, total: u64) {
        self.visit.settle(self.reserved, Some(total));
    }

    /// Ends the reservation as dropping it does, and waits until the store has answered.
    ///
    /// A settlement is kept with the host until the store has it. So this matters only where the
    /// whole host may be frozen or thrown away at once, as a serverless function is.
    pub async fn finish(mut self) {
        self.visit.close();
        if let Some(settlement) = self.visit.settlement() {
            settlement.answer().await;
        }
    }

    /// Holds back this meter and payer on every host for a `length` of up to a day, as after a
    /// provider's own 429. New charges wait under `max_wait`, or are refused.
    pub fn pause(&self, length: Duration) -> Result<(), Error> {
        self.visit.pause(self.reserved, length)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.spend(0);
        }
    }
}

impl fmt::Debug for Held {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Held").field("decision", self.decision()).finish_non_exhaustive()
    }
}
