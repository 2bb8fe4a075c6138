//! The sliding window: a sliding log that keeps one entry, a *slice*, for each tenth of a period.
//!
//! A slice counts until its latest charge is one period old. So no period ever holds more than the
//! amount, and a charge counts for less than a tenth of a period too long. That is why a client
//! that paces itself at 90% of the limit is never refused.

use arrayvec::ArrayVec;

use super::{Usage, sliding_log};
use crate::Limit;
use crate::time::Millis;

pub(crate) const PARTS: u64 = 10;
/// Redis keeps a slice's count in five bytes.
pub(super) const MAX_LOAD: u64 = (1 << 40) - 1;

/// What was charged in one tenth of a period.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Slice {
    /// The time of its latest charge.
    pub latest: Millis,
    /// The sum of its charges.
    pub count: u64,
}

/// A subject's state under a sliding window.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Window(ArrayVec<Slice, { Self::MAX_SLICES }>);

impl Window {
    /// A period that doesn't begin with a tenth touches one more.
    pub const MAX_SLICES: usize = PARTS as usize + 1;

    /// The window of those `stored` slices, oldest first, that still count.
    pub fn new(limit: &Limit, stored: impl Iterator<Item = Slice>, now: Millis) -> Self {
        let live = stored.filter(|slice| now < slice.latest + limit.period.millis);
        Self(live.take(Self::MAX_SLICES).collect())
    }

    /// The slices, oldest first.
    pub fn slices(&self) -> &[Slice] {
        &self.0
    }

    /// The window summarised as a sliding log is, for a charge of `cost`.
    pub fn summary(&self, limit: &Limit, cost: u64) -> Usage {
        let Some(newest) = self.0.last() else { return Usage::default() };
        let used = self.0.iter().map(|slice| slice.count).sum();
        let must_expire = limit.entries_to_expire(used, cost);
        let mut expired = 0;
        let last_to_expire = self.0.iter().find(|slice| {
            expired += slice.count;
            (1..=expired).contains(&must_expire)
        });
        let extra = last_to_expire.map_or(0, |slice| slice.latest);
        Usage::new(used, extra, newest.latest, newest.latest + limit.period.millis)
    }

    /// Adds a `cost` at the time `at`, or with the latest charge if that is later.
    pub fn add(&mut self, limit: &Limit, at: Millis, cost: u64) {
        if let Some(newest) = self.0.last_mut()
            && part(limit, at) <= part(limit, newest.latest)
        {
            newest.latest = newest.latest.max(at);
            newest.count += cost;
            return;
        }
        // Only charges that wait for their turn can need more slices. They no longer wait for the
        // oldest one.
        if self.0.is_full() {
            let oldest = self.0.remove(0);
            self.0[0].count += oldest.count;
        }
        self.0.push(Slice { latest: at, count: cost });
    }

    /// Takes back a `cost` that was added at the time `at`.
    pub fn refund(&mut self, limit: &Limit, at: Millis, cost: u64) {
        let Some(newest) = self.0.last() else { return };
        let wanted = part(limit, at.min(newest.latest));
        if let Some(slice) = self.0.iter_mut().find(|slice| part(limit, slice.latest) == wanted) {
            slice.count = slice.count.saturating_sub(cost);
        }
        self.0.retain(|slice| slice.count > 0);
    }

    /// After the clock has stepped back: dates the charges that seem to lie ahead `now`.
    pub fn redate(&mut self, limit: &Limit, now: Millis) {
        for slice in self.0.take() {
            self.add(limit, slice.latest.min(now), slice.count);
        }
    }
}

/// The number of the tenth that holds `time`.
fn part(limit: &Limit, time: Millis) -> u64 {
    time / limit.period.millis.div_ceil(PARTS)
}

pub(super) fn charged(limit: &Limit, usage: Usage, at: Millis) -> Usage {
    let charged = sliding_log::charged(limit, usage, at);
    // The slice that must expire may be the one that this charge prolongs.
    if part(limit, usage.extra) == part(limit, charged.stamp) {
        return Usage { extra: charged.stamp, ..charged };
    }
    charged
}
