//! Reading and charging counts.

use weirlock_core::time::Millis;
use weirlock_core::{Algorithm, Carried, Charge, Limit, Usage, Window};

use crate::area::{LOW_48, fingerprint};
use crate::counter_slots::Counters;
use crate::log::Log;
use crate::{Home, rank};

/// A charge's count, in its locked stripe.
pub(crate) struct Count<'a> {
    slots: Counters<'a>,
    key: u64,
    charge: &'a Charge,
    /// The cost that a sliding count is summarised for.
    cost: u64,
    /// The slots and the key of its [former](weirlock_core::Former) count.
    former: Option<(Counters<'a>, u64)>,
}

impl<'a> Count<'a> {
    /// `former` is for the subject of the charge's former count, if it has one.
    #[inline]
    pub(crate) fn new(
        charge: &'a Charge,
        (slots, home): (Counters<'a>, Home),
        former: Option<(Counters<'a>, Home)>,
    ) -> Self {
        let counter = &charge.counter;
        let former = former.map(|(slots, home)| (slots, fingerprint(home.hash, counter.former_id)));
        Self { slots, key: fingerprint(home.hash, counter.id), charge, cost: charge.cost, former }
    }

    /// The same count, for a charge that must also fit beside what is `held`.
    #[inline]
    pub(crate) fn beside(self, held: u64) -> Self {
        Self { cost: self.cost + held, ..self }
    }

    /// Starts fetching what `usage` will need.
    #[inline]
    pub(crate) fn prefetch(&self) {
        self.slots.prefetch(self.key);
    }

    /// The usage at `now`, with what the former count adds to it.
    #[inline]
    pub(crate) fn usage(&self, now: Millis) -> Usage {
        let mut usage = self.own_usage(now);
        if self.charge.finds_clock_behind(usage, now) {
            self.redate(usage, now);
            usage = self.own_usage(now);
        }
        let Some(carried) = self.carried(now) else { return usage };
        let limit = self.charge.limit();
        match limit.algorithm {
            Algorithm::SlidingWindow => {
                self.window_with(Some(carried), now).summary(&limit, self.cost)
            }
            Algorithm::SlidingLog => Usage { extra: 0, ..limit.charge(usage, now, carried.amount) },
            _ => limit.charge(usage, now, carried.amount),
        }
    }

    /// Adds the charge, which fits at the time `at`, to `usage`. Returns the new usage.
    #[inline]
    pub(crate) fn charge(&self, usage: Usage, at: Millis, now: Millis) -> Usage {
        let limit = self.limit();
        let cost = self.charge.taken(usage, now);
        let carried = self.carried(now);
        let charged = limit.charge(usage, at, cost);
        let rank = rank::of_count(limit, limit.load(charged, now));
        match limit.algorithm {
            Algorithm::SlidingLog => {
                let added = cost + carried.map_or(0, |carried| carried.amount);
                self.log(now).append(added, charged, rank);
            }
            Algorithm::SlidingWindow => {
                let mut window = self.window_with(carried, now);
                window.add(limit, at, cost);
                self.slots.write_window(self.key, limit, &window, now);
            }
            _ => self.slots.store(self.key, charged, rank, now),
        }
        if carried.is_some()
            && let Some((slots, key)) = &self.former
        {
            slots.remove(*key);
        }
        charged
    }

    /// Refunds what is still in use of a charge that was made at the time `at`.
    pub(crate) fn refund(&self, at: Millis, now: Millis) {
        let Some(rank) = self.rank() else { return };
        let limit = self.limit();
        let cost = self.charge.cost;
        match limit.algorithm {
            Algorithm::SlidingLog => self.log(now).remove(cost, at, rank),
            Algorithm::SlidingWindow => {
                self.edit_window(now, |window| window.refund(limit, at, cost));
            }
            _ => {
                let usage = self.own_usage(now);
                let refunded = limit.refund(usage, cost, at);
                if refunded != usage {
                    self.slots.store(self.key, refunded, rank, now);
                }
            }
        }
    }

    /// Raises the rank of a count that has just refused its subject, so that it is evicted later.
    pub(crate) fn protect(&self, usage: Usage, now: Millis) {
        let limit = self.limit();
        let rank = rank::refusing(rank::of_count(limit, limit.load(usage, now)));
        if let Some([first, used, extra, stamp]) = self.slots.get(self.key)
            && first >> 48 < rank
        {
            self.slots.put(self.key, [first & LOW_48 | rank << 48, used, extra, stamp], now);
        }
    }

    #[inline]
    fn own_usage(&self, now: Millis) -> Usage {
        let limit = &self.charge.limit();
        let cost = self.cost;
        match limit.algorithm {
            Algorithm::SlidingLog => Log::open(&self.slots, self.key, limit, now).summary(cost),
            Algorithm::SlidingWindow => self.window_with(None, now).summary(limit, cost),
            _ => limit.age(self.slots.load(self.key), now),
        }
    }

    #[cold]
    fn redate(&self, usage: Usage, now: Millis) {
        let limit = self.limit();
        let rank = self.rank().unwrap_or(0);
        match limit.algorithm {
            Algorithm::SlidingLog => self.log(now).redate(rank),
            Algorithm::SlidingWindow => self.edit_window(now, |window| window.redate(limit, now)),
            _ => self.slots.store(self.key, limit.redate(usage, now), rank, now),
        }
    }

    #[inline]
    fn carried(&self, now: Millis) -> Option<Carried> {
        let (slots, key) = self.former.as_ref()?;
        let limit = self.limit();
        let stored = match limit.former_algorithm() {
            Algorithm::SlidingLog => Log::open(slots, *key, limit, now).summary(0),
            _ => slots.load(*key),
        };
        let carried = limit.carried(stored, now)?;
        let room = limit.deepest_debt().saturating_sub(limit.load(self.own_usage(now), now));
        let amount = carried.amount.min(room);
        (amount > 0).then_some(Carried { amount, ..carried })
    }

    fn window_with(&self, carried: Option<Carried>, now: Millis) -> Window {
        let mut window = self.slots.read_window(self.key, self.limit(), now);
        if let Some(Carried { amount, at }) = carried {
            window.add(self.limit(), at, amount);
        }
        window
    }

    fn edit_window(&self, now: Millis, edit: impl FnOnce(&mut Window)) {
        let before = self.window_with(None, now);
        let mut window = before.clone();
        edit(&mut window);
        if window != before {
            self.slots.write_window(self.key, self.limit(), &window, now);
        }
    }

    fn log(&self, now: Millis) -> Log<'_> {
        Log::open(&self.slots, self.key, self.limit(), now)
    }

    fn rank(&self) -> Option<u64> {
        self.slots.get(self.key).map(|payload| payload[0] >> 48)
    }

    fn limit(&self) -> &'a Limit {
        &self.charge.counter.limit
    }
}
