//! A stripe's slots for counts. Each has four words, and a rank that decides the order of eviction.

use weirlock_core::Usage;
use weirlock_core::time::Millis;

use crate::Table;
use crate::area::{Area, LOW_48};
use crate::stripe::Stripe;

pub(crate) type Counters<'a> = Area<'a, 4>;

impl Table {
    pub(crate) fn counters<'a>(&self, stripe: &'a Stripe<'a>) -> Counters<'a> {
        // The first word holds the rank above the expiry. Flipping the expiry's bits makes the
        // lowest rank go first and, among equal ranks, the slot that would last longest.
        Area::new(stripe, self.layout.counters(stripe.index), |payload| payload[0] ^ LOW_48)
    }
}

impl Counters<'_> {
    pub(crate) fn load(&self, key: u64) -> Usage {
        let [expires, used, extra, stamp] = self.get(key).unwrap_or_default().map(|w| w & LOW_48);
        Usage::new(used, extra, stamp, expires)
    }

    pub(crate) fn store(&self, key: u64, usage: Usage, rank: u64, now: Millis) {
        self.put(key, [usage.expires | rank << 48, usage.used, usage.extra, usage.stamp], now);
    }
}
