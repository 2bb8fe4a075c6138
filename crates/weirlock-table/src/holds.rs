//! A count's holds, and the receipts of its holds and accounts. Each takes one ordinary slot.

use weirlock_core::time::Millis;
use weirlock_core::{Account, Charge, Companion, HOLD_EPOCH, HoldReceipt, Holds};

use crate::area::{LOW_48, fingerprint, high_16, with_high_16};
use crate::counter_slots::Counters;
use crate::layout::part::RECEIPT;
use crate::{Home, rank};

/// What is kept beside a charge's count, in its locked stripe.
pub(crate) struct Beside<'a> {
    slots: Counters<'a>,
    home: Home,
    charge: &'a Charge,
}

impl<'a> Beside<'a> {
    pub(crate) fn new(charge: &'a Charge, (slots, home): (Counters<'a>, Home)) -> Self {
        Self { slots, home, charge }
    }

    pub(crate) fn holds(&self) -> Holds {
        let [_, current, previous, until] = self.slots.get(self.holds_key()).unwrap_or_default();
        Holds {
            epoch: high_16(current) << 16 | high_16(previous),
            current: current & LOW_48,
            previous: previous & LOW_48,
            paused_until: until & LOW_48,
        }
    }

    pub(crate) fn set_holds(&self, holds: Holds, now: Millis) {
        let Holds { epoch, current, previous, paused_until } = holds;
        if holds.total() == 0 && paused_until == 0 {
            return self.slots.remove(self.holds_key());
        }
        let first = with_high_16(holds.lapses_at().max(paused_until), self.rank(holds.total()));
        // The epoch's halves are kept above the two sums.
        let current = with_high_16(current, epoch >> 16);
        let previous = with_high_16(previous, epoch);
        self.slots.put(self.holds_key(), [first, current, previous, paused_until], now);
    }

    pub(crate) fn hold_receipt(&self, id: u64) -> HoldReceipt {
        let [_, epoch, amount, _] = self.slots.get(self.receipt_key(id)).unwrap_or_default();
        HoldReceipt { epoch: epoch & LOW_48, amount }
    }

    pub(crate) fn set_hold_receipt(&self, id: u64, receipt: HoldReceipt, now: Millis) {
        let HoldReceipt { epoch, amount } = receipt;
        if amount == 0 {
            return self.slots.remove(self.receipt_key(id));
        }
        let first = with_high_16((epoch + 2) * HOLD_EPOCH, self.rank(amount));
        self.slots.put(self.receipt_key(id), [first, epoch, amount, 0], now);
    }

    pub(crate) fn paid(&self, account: &Account, now: Millis) -> u64 {
        let [first, paid, ..] = self.slots.get(self.receipt_key(account.id)).unwrap_or_default();
        if now < first & LOW_48 { paid & LOW_48 } else { 0 }
    }

    pub(crate) fn mark_paid(&self, account: &Account, now: Millis) {
        let limit = &self.charge.counter.limit;
        let rank = rank::of_receipt(limit, self.charge.cost);
        let first = with_high_16(now + account.lifetime(limit), rank);
        self.slots.put(self.receipt_key(account.id), [first, account.total, 0, 0], now);
    }

    /// Holds are few and short-lived, so they rank as if they filled their limit.
    fn rank(&self, amount: u64) -> u64 {
        let limit = &self.charge.counter.limit;
        rank::of_count(limit, amount.max(limit.capacity))
    }

    fn holds_key(&self) -> u64 {
        fingerprint(self.home.hash, self.charge.counter.id_of(Companion::Holds))
    }

    fn receipt_key(&self, id: u64) -> u64 {
        fingerprint(fingerprint(self.home.hash, RECEIPT + self.charge.counter.id), id)
    }
}
