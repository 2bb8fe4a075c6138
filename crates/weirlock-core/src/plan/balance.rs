//! A quota's *balance*: how much of its use was paid from credits or went over, and which credits are
//! left. `balance.lua` is the twin.
//!
//! A store changes the balance with each payment. The ledger replaces it with its own figures every
//! second or so, which also brings back whatever the store has lost.

use crate::time::{DAY, Millis, YEAR};

/// A balance has this many lots at most. Any further credits are added to the last.
pub const MAX_LOTS: usize = 8;
/// Keeps each sum within the 48 bits that stores have for it.
const MAX_SUM: u64 = 1 << 46;
/// How long a store keeps a balance with credits that nobody uses.
pub(crate) const MAX_BALANCE_AGE: Millis = 5 * YEAR;

/// One subject's balance under one quota.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Balance {
    /// When an operator last reset the quota, or 0.
    pub reset_at: Millis,
    /// The ledger's revision that it comes from, or 0 if it has never come from there.
    pub revision: u64,
    /// The end of the period that the next four numbers are for.
    pub period_end: Millis,
    /// All that is used.
    pub used: u64,
    /// The part of that which credits have paid for.
    pub credited: u64,
    /// The part that has gone over.
    pub overage: u64,
    /// What the store began with, plus its own payments. It is sure of no more than this, because the
    /// ledger may know of a payment before the store makes it.
    pub counted: u64,
    /// The credits that are left, those that end soonest first.
    pub lots: Vec<Lot>,
}

/// Credits that end at the same time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Lot {
    /// When, or [`Self::NO_END`].
    pub ends: Millis,
    /// How many.
    pub left: u64,
}

/// How some use is paid for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Split {
    /// From the period's amount.
    pub included: u64,
    /// From credits.
    pub credits: u64,
    /// The rest.
    pub overage: u64,
}

impl Lot {
    /// The last millisecond of the year 6000, which fits in 48 bits.
    pub const NO_END: Millis = 127_206_115_199_999;
}

impl Split {
    /// The sum of its parts.
    pub fn total(&self) -> u64 {
        self.included + self.credits + self.overage
    }
}

impl std::ops::AddAssign for Split {
    fn add_assign(&mut self, other: Self) {
        self.included += other.included;
        self.credits += other.credits;
        self.overage += other.overage;
    }
}

impl Balance {
    /// The part of `used` that the period's amount has paid for.
    pub fn included(&self) -> u64 {
        self.used.saturating_sub(self.credited + self.overage)
    }

    /// The credits that are left.
    pub fn credits(&self) -> u64 {
        self.lots.iter().map(|lot| lot.left).sum()
    }

    /// How much more may be used, under a quota of this `amount` and with this much `overage` allowed.
    pub fn room(&self, amount: u64, overage: u64) -> u64 {
        amount.saturating_sub(self.included())
            + self.credits()
            + overage.saturating_sub(self.overage)
    }

    /// Drops the credits that have ended by `now`, and the figures of any other period.
    pub fn move_to(&mut self, period_end: Millis, now: Millis) {
        if self.period_end != period_end {
            self.period_end = period_end;
            self.clear_period();
        }
        self.lots.retain(|lot| now < lot.ends && lot.left > 0);
    }

    /// Starts the period afresh. Credits stay as they are.
    pub fn reset(&mut self, now: Millis) {
        self.reset_at = now.max(self.reset_at + 1);
        self.clear_period();
    }

    /// Pays for `units`: from the quota's `amount`, then from credits, then as overage.
    pub fn spend(&mut self, units: u64, amount: u64) -> Split {
        let included = units.min(amount.saturating_sub(self.included()));
        let credits = self.take_credits(units - included);
        let split = Split { included, credits, overage: units - included - credits };
        self.used += units;
        self.credited += split.credits;
        self.overage += split.overage;
        split
    }

    /// Adds credits that end no sooner than those so far.
    pub fn add_lot(&mut self, lot: Lot) {
        let is_full = self.lots.len() == MAX_LOTS;
        match self.lots.last_mut() {
            Some(last) if is_full || last.ends == lot.ends => {
                *last = Lot { ends: lot.ends, left: (last.left + lot.left).min(MAX_SUM) };
            }
            _ => self.lots.push(lot),
        }
    }

    /// What takes the place of the `stored` balance, unless that is a later one. The payments that
    /// this one doesn't have yet stay as the store has made them.
    pub fn over(&self, stored: &Self, now: Millis) -> Option<Self> {
        if (self.reset_at, self.revision) < (stored.reset_at, stored.revision) {
            return None;
        }
        let mut merged = self.clone();
        if stored.revision == 0 {
            merged.counted = self.counted.max(self.used);
        }
        if self.reset_at != stored.reset_at || ![0, stored.period_end].contains(&self.period_end) {
            return Some(merged);
        }
        merged.counted = merged.counted.max(stored.counted);
        let newer = stored.used.min(stored.counted).saturating_sub(self.used);
        if newer > 0 {
            let credited = stored.credited.saturating_sub(self.credited).min(newer);
            // Some of those may have come from credits that have ended since.
            let still_there: u64 =
                stored.lots.iter().filter(|lot| now < lot.ends).map(|lot| lot.left).sum();
            merged.take_credits(credited.min(self.credits().saturating_sub(still_there)));
            merged.period_end = stored.period_end;
            merged.used += newer;
            merged.credited += credited;
            merged.overage += stored.overage.saturating_sub(self.overage).min(newer - credited);
        }
        Some(merged)
    }

    /// Until when a store keeps it.
    pub fn kept_until(&self, now: Millis) -> Millis {
        let last_lot = self.lots.last().map_or(0, |lot| lot.ends.min(now + MAX_BALANCE_AGE));
        last_lot.max(self.period_end).max(now) + DAY
    }

    /// The numbers that a store keeps, each of 48 bits.
    pub fn numbers(&self) -> Vec<u64> {
        let mut numbers = Vec::with_capacity(7 + 2 * self.lots.len());
        numbers.extend([self.reset_at, self.revision, self.period_end]);
        numbers.extend(
            [self.used, self.credited, self.overage, self.counted].map(|sum| sum.min(MAX_SUM)),
        );
        numbers.extend(self.lots.iter().flat_map(|lot| [lot.ends, lot.left]));
        numbers
    }

    /// The balance that has these [`Self::numbers`], or else an empty one.
    pub fn from_numbers(numbers: &[u64]) -> Self {
        let Some((&head, lots)) = numbers.split_first_chunk() else { return Self::default() };
        let [reset_at, revision, period_end, used, credited, overage, counted] = head;
        let lots = lots.as_chunks().0.iter().take(MAX_LOTS);
        let lots = lots.map(|&[ends, left]| Lot { ends, left }).collect();
        Self { reset_at, revision, period_end, used, credited, overage, counted, lots }
    }

    /// Takes up to so many `units` from the lots, and returns how many it has got.
    fn take_credits(&mut self, units: u64) -> u64 {
        let mut rest = units;
        for lot in &mut self.lots {
            let taken = lot.left.min(rest);
            lot.left -= taken;
            rest -= taken;
        }
        units - rest
    }

    fn clear_period(&mut self) {
        self.counted = 0;
        self.used = 0;
        self.credited = 0;
        self.overage = 0;
    }
}
