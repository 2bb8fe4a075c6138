//! The four algorithms, as pure functions on one type of state, [`Usage`]. The two that slide keep
//! more state than that, and their `Usage` is its summary.
//!
//! All arithmetic is on whole numbers, so the Redis script reaches the very same results.

mod fixed_window;
mod sliding_log;
pub(crate) mod sliding_window;
mod token_bucket;

use crate::time::{DAY, Millis, YEAR};
use crate::{Algorithm, Limit, MAX_AMOUNT};

/// The most entries in a sliding log, debt included.
const MAX_LOG_LENGTH: u64 = 16_000;

/// What a subject has used of one limit. It doesn't hold the limit's amount, so the policy can
/// change the amount and keep the counts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Usage {
    /// Units in use.
    pub used: u64,
    /// A second number, which each algorithm's module explains.
    pub extra: u64,
    /// A moment, which each algorithm's module explains.
    pub stamp: Millis,
    /// From this moment nothing is in use, and the store may delete the state.
    pub expires: Millis,
    /// The sum of the count's open holds, for a charge that [sees them](crate::Charge::sees_holds).
    pub held: u64,
    /// For such a charge, until when the count is paused.
    pub paused_until: Millis,
}

impl Usage {
    /// The usage with these four numbers, and no holds.
    pub fn new(used: u64, extra: u64, stamp: Millis, expires: Millis) -> Self {
        Self { used, extra, stamp, expires, held: 0, paused_until: 0 }
    }

    /// Whether holds or a pause take up any of the limit.
    pub fn has_holds(&self) -> bool {
        self.held > 0 || self.paused_until > 0
    }
}

impl Limit {
    /// Brings `stored` up to `now`, by refilling or by starting a new window. The other methods
    /// expect a usage that has been through this.
    pub fn age(&self, stored: Usage, now: Millis) -> Usage {
        let live = if now < stored.expires { stored } else { Usage::default() };
        match self.algorithm {
            Algorithm::TokenBucket => token_bucket::age(self, live, now),
            Algorithm::FixedWindow => fixed_window::age(self, live, now),
            Algorithm::SlidingLog | Algorithm::SlidingWindow => live,
        }
    }

    /// How far in the future the latest charge seems to have been made.
    pub(crate) fn lead(&self, usage: Usage, now: Millis) -> Millis {
        let latest = match self.algorithm {
            // A quota ends on its date, whatever the clock does.
            Algorithm::FixedWindow if self.period.millis >= DAY => now,
            Algorithm::FixedWindow => usage.expires.saturating_sub(self.period.millis),
            _ => usage.stamp,
        };
        latest.saturating_sub(now)
    }

    /// After the clock has stepped back: the usage as if its latest charge had been made `now`.
    /// For the algorithms that slide, the store moves the entries itself.
    pub fn redate(&self, usage: Usage, now: Millis) -> Usage {
        let expires = usage.expires.saturating_sub(self.lead(usage, now));
        match self.algorithm {
            Algorithm::FixedWindow => Usage { stamp: 0, expires, ..usage },
            _ => Usage { stamp: now, expires, ..usage },
        }
    }

    /// How much of the capacity is taken.
    pub fn load(&self, usage: Usage, now: Millis) -> u64 {
        match self.algorithm {
            Algorithm::FixedWindow => fixed_window::load(self, usage, now),
            _ => usage.used,
        }
    }

    /// Whether `cost` may pass.
    pub fn fits(&self, usage: Usage, now: Millis, cost: u64) -> bool {
        cost == 0 || self.load(usage, now) + cost <= self.capacity
    }

    /// The usage after a `cost` that fits at the time `at`. That is later than now if the charge
    /// waits for its turn.
    pub fn charge(&self, usage: Usage, at: Millis, cost: u64) -> Usage {
        let charged = Usage { used: usage.used + cost, ..usage };
        match self.algorithm {
            _ if cost == 0 => usage,
            Algorithm::TokenBucket => token_bucket::charged(self, charged),
            Algorithm::FixedWindow => fixed_window::charge(self, usage, at, cost),
            Algorithm::SlidingLog => sliding_log::charged(self, charged, at),
            Algorithm::SlidingWindow => sliding_window::charged(self, charged, at),
        }
    }

    /// The usage after refunding a `cost` that was charged at the time `at`. Only the part that is
    /// still in use comes back, so the result is never less than without that charge. For the
    /// algorithms that slide, the store removes the entries itself.
    pub fn refund(&self, usage: Usage, cost: u64, at: Millis) -> Usage {
        match self.algorithm {
            Algorithm::TokenBucket => token_bucket::refund(self, usage, cost, at),
            Algorithm::FixedWindow => fixed_window::refund(self, usage, cost, at),
            Algorithm::SlidingLog | Algorithm::SlidingWindow => {
                Usage { used: usage.used.saturating_sub(cost), ..usage }
            }
        }
    }

    /// When the window that holds `time` ends, if this is a fixed window.
    pub fn window_end(&self, time: Millis) -> Option<Millis> {
        (self.algorithm == Algorithm::FixedWindow).then(|| fixed_window::window_end(self, time))
    }

    /// Estimates how much of `load` is still in use, if the usage expires in `time` from now.
    pub fn left_of(&self, load: u64, time: Millis) -> u64 {
        let period = self.period.millis;
        match self.algorithm {
            Algorithm::FixedWindow if time > 0 => load,
            Algorithm::TokenBucket => load.min(divide_up(wide(self.amount, time), period)),
            _ => divide_up(wide(load, time.min(period)), period),
        }
    }

    /// The highest load that charges beyond the limit can reach. It keeps numbers small enough to
    /// store.
    pub fn deepest_debt(&self) -> u64 {
        let in_a_century = divide(wide(self.amount, 100 * YEAR), self.period.millis).0;
        match self.algorithm {
            Algorithm::TokenBucket => in_a_century.min(2 * MAX_AMOUNT),
            Algorithm::SlidingLog => MAX_LOG_LENGTH,
            Algorithm::SlidingWindow => sliding_window::MAX_LOAD,
            Algorithm::FixedWindow => 2 * MAX_AMOUNT,
        }
    }

    /// How long a bucket takes to refill by `tokens`, rounded down.
    pub(crate) fn time_for(&self, tokens: u64) -> Millis {
        divide(wide(tokens, self.period.millis), self.amount.max(1)).0
    }

    /// Converts `usage` from one clock to another. The first reads `from` when the second reads
    /// `to`.
    pub fn retime(&self, usage: Usage, from: Millis, to: Millis) -> Usage {
        let moved = |time: Millis| if time == 0 { 0 } else { (time + to).saturating_sub(from) };
        let extra = if self.algorithm.slides() { moved(usage.extra) } else { usage.extra };
        let paused_until = moved(usage.paused_until);
        Usage {
            extra,
            stamp: moved(usage.stamp),
            expires: moved(usage.expires),
            paused_until,
            ..usage
        }
    }

    /// How long until `cost` fits, given that it doesn't now. `None` if it exceeds the capacity.
    pub fn wait(&self, usage: Usage, now: Millis, cost: u64) -> Option<Millis> {
        let fits_at = match self.algorithm {
            _ if cost > self.capacity => return None,
            Algorithm::TokenBucket => token_bucket::fits_at(self, usage, cost),
            Algorithm::FixedWindow => fixed_window::fits_at(self, usage, cost),
            Algorithm::SlidingLog | Algorithm::SlidingWindow => sliding_log::fits_at(self, usage),
        };
        Some(fits_at.saturating_sub(now))
    }
}

/// `a * b`, which may need more than 64 bits.
pub(super) fn wide(a: u64, b: u64) -> u128 {
    u128::from(a) * u128::from(b)
}

/// The quotient, which saturates, and the remainder.
fn divide(number: u128, by: u64) -> (u64, u64) {
    match u64::try_from(number) {
        // A 64-bit division is one instruction, but a 128-bit one is a function call.
        Ok(narrow) => (narrow / by, narrow % by),
        Err(_) => {
            let by = u128::from(by);
            ((number / by).try_into().unwrap_or(u64::MAX), (number % by) as u64)
        }
    }
}

pub(super) fn divide_up(number: u128, by: u64) -> u64 {
    let (quotient, remainder) = divide(number, by);
    quotient.saturating_add((remainder > 0).into())
}
