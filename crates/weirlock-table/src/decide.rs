//! One plan, decided under the locks of all its subjects.

use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;
use weirlock_core::abuse::ban::{Ban, Record};
use weirlock_core::abuse::risk::{Risk, Scoring};
use weirlock_core::plan::LockedState;
use weirlock_core::time::Millis;
use weirlock_core::{Account, Balance, Charge, HoldReceipt, Holds, Outcome, Plan, Subject, Usage};

use crate::area::fingerprint;
use crate::counter_slots::Counters;
use crate::counters::Count;
use crate::holds::Beside;
use crate::layout::EVICTIONS;
use crate::stripe::Stripe;
use crate::{Error, Home, Table, balances};

/// A plan's subjects, each with its stripe locked.
struct Locked<'a> {
    table: &'a Table,
    homes: SmallVec<[(Subject, Home); 3]>,
    stripes: SmallVec<[Stripe<'a>; 3]>,
}

impl<'a> Locked<'a> {
    fn new(table: &'a Table, plan: &Plan) -> Result<Self, Error> {
        let mut locked = Self { table, homes: SmallVec::new(), stripes: SmallVec::new() };
        let mut wanted = 0_u32;
        let formers = plan.charges.iter().filter_map(|charge| charge.former_subject.as_deref());
        for subject in plan.subjects().chain(formers) {
            if locked.homes.iter().all(|(known, _)| known != subject) {
                let home = table.home(subject);
                wanted |= 1 << home.stripe;
                locked.homes.push((*subject, home));
            }
        }
        for charge in plan.charges.iter().filter(|charge| charge.once().is_some()) {
            wanted |= 1 << table.stripe_of_account(charge);
        }
        // In rising order, so that two decisions can't each wait for the other.
        while wanted != 0 {
            locked.stripes.push(table.lock(wanted.trailing_zeros() as usize)?);
            wanted &= wanted - 1;
        }
        Ok(locked)
    }

    fn of(&self, subject: &Subject) -> (&Stripe<'a>, Home) {
        let (_, home) =
            *self.homes.iter().find(|(known, _)| known == subject).expect("in the plan");
        (self.stripe(home.stripe), home)
    }

    fn stripe(&self, index: usize) -> &Stripe<'a> {
        self.stripes.iter().find(|stripe| stripe.index == index).expect("locked")
    }

    fn counters(&self, subject: &Subject) -> (Counters<'_>, Home) {
        let (stripe, home) = self.of(subject);
        (self.table.counters(stripe), home)
    }

    fn count<'b>(&'b self, charge: &'b Charge) -> Count<'b> {
        let former = charge.former().map(|former| self.counters(former.subject));
        Count::new(charge, self.counters(&charge.subject), former)
    }

    fn beside<'b>(&'b self, charge: &'b Charge) -> Beside<'b> {
        Beside::new(charge, self.counters(&charge.subject))
    }

    fn with_account<'b>(&'b self, charge: &'b Charge) -> Beside<'b> {
        let stripe = self.stripe(self.table.stripe_of_account(charge));
        Beside::new(charge, (self.table.counters(stripe), self.of(&charge.subject).1))
    }
}

impl LockedState for Locked<'_> {
    fn score(&self, scoring: &Scoring, now: Millis) -> Risk {
        let (counters, home) = self.counters(&scoring.client);
        counters.score(home, scoring, now)
    }

    fn refund(&self, charge: &Charge, at: Millis, now: Millis) {
        self.count(charge).refund(at, now);
    }

    fn usage(&self, charge: &Charge, held: u64, now: Millis) -> Usage {
        self.count(charge).beside(held).usage(now)
    }

    fn charge(&self, charge: &Charge, usage: Usage, at: Millis, now: Millis) {
        self.count(charge).charge(usage, at, now);
    }

    fn paid(&self, charge: &Charge, account: &Account, now: Millis) -> u64 {
        self.with_account(charge).paid(account, now)
    }

    fn mark_paid(&self, charge: &Charge, account: &Account, now: Millis) {
        self.with_account(charge).mark_paid(account, now);
    }

    fn begin(&self) {
        self.stripes.iter().for_each(Stripe::begin);
    }

    fn commit(&self) {
        Stripe::commit(&self.stripes);
    }

    fn holds(&self, charge: &Charge) -> Holds {
        self.beside(charge).holds()
    }

    fn set_holds(&self, charge: &Charge, holds: Holds, now: Millis) {
        self.beside(charge).set_holds(holds, now);
    }

    fn hold_receipt(&self, charge: &Charge, id: u64) -> HoldReceipt {
        self.beside(charge).hold_receipt(id)
    }

    fn set_hold_receipt(&self, charge: &Charge, id: u64, receipt: HoldReceipt, now: Millis) {
        self.beside(charge).set_hold_receipt(id, receipt, now);
    }

    fn balance(&self, subject: &Subject, id: u64, now: Millis) -> Balance {
        balances::read(self.counters(subject), id, now)
    }

    fn set_balance(&self, subject: &Subject, id: u64, balance: &Balance, now: Millis) {
        balances::write(self.counters(subject), id, balance, now);
    }

    fn refused(&self, charge: &Charge, usage: Usage, now: Millis) {
        self.count(charge).protect(usage, now);
    }

    fn ban(&self, subject: &Subject) -> Ban {
        let (stripe, home) = self.of(subject);
        self.table.read_ban(stripe, home)
    }

    fn edit_record(&self, subject: &Subject, now: Millis, change: impl FnOnce(&mut Record)) {
        let (stripe, home) = self.of(subject);
        let old = self.table.read_record(stripe, home);
        let mut new = old;
        change(&mut new);
        self.table.write_record(stripe, *subject, (&old, &new), now);
    }
}

impl Table {
    /// Carries out `plan`. Risk may lower the capacities of the plan's own charges.
    pub fn decide(&self, plan: &mut Plan, now: Millis) -> Result<Outcome, Error> {
        let locked = Locked::new(self, plan)?;
        for charge in &plan.charges {
            locked.count(charge).prefetch();
        }
        Ok(plan.apply(&locked, now))
    }

    /// Makes `charge` if it fits, and returns the new usage and the time. It is a much faster
    /// [`Self::decide`] for a plan with only one charge, which doesn't wait and whose subject is
    /// no digest.
    ///
    /// `now` is called while the CPU fetches the count. If it returns `None`, nothing is charged.
    #[inline]
    pub fn admit(
        &self,
        charge: &Charge,
        now: impl FnOnce() -> Option<Millis>,
    ) -> Option<(Usage, Millis)> {
        let home = self.home(&charge.subject);
        let stripe = self.lock(home.stripe).ok()?;
        let place = || (self.counters(&stripe), home);
        let count = Count::new(charge, place(), charge.former().map(|_| place()));
        count.prefetch();
        let now = now()?;
        let usage = count.usage(now);
        charge.fits(usage, now).then(|| (count.charge(usage, now, now), now))
    }

    /// Forgets `subject`'s usage of the `counters` with these ids.
    pub fn forget(&self, subject: Subject, counters: &[u64]) -> Result<(), Error> {
        let home = self.home(&subject);
        let stripe = self.lock(home.stripe)?;
        counters.iter().for_each(|&id| self.counters(&stripe).remove(fingerprint(home.hash, id)));
        Ok(())
    }

    /// How many live slots have been evicted to make room. The table is exact while this is zero.
    pub fn evictions(&self) -> u64 {
        self.memory.words()[EVICTIONS].load(Relaxed)
    }
}
