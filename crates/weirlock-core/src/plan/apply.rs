//! Carrying out a plan. The table calls this code, and `decide.lua` does the same in Redis.

use super::charge::Charge;
use super::holds::{Account, HoldReceipt, Holds, Step};
use super::{BanCheck, Outcome, Plan};
use crate::abuse::ban::{Ban, Record, Refusal};
use crate::abuse::risk::{Risk, Scoring};
use crate::time::Millis;
use crate::{Balance, Subject, Usage};

/// The stored state of a plan's subjects, which nobody else can change meanwhile.
pub trait LockedState {
    /// Applies the scoring's steps, and returns the new risk.
    fn score(&self, scoring: &Scoring, now: Millis) -> Risk;
    /// Refunds what is still in use of a charge that was made at the time `at`.
    fn refund(&self, charge: &Charge, at: Millis, now: Millis);
    /// The usage of the charge's count, summarised for its cost on top of what is `held`.
    fn usage(&self, charge: &Charge, held: u64, now: Millis) -> Usage;
    /// Adds a charge that fits at the time `at` to `usage`, and stores the result.
    fn charge(&self, charge: &Charge, usage: Usage, at: Millis, now: Millis);
    /// How much of the account on the charge's count is recorded as paid.
    fn paid(&self, charge: &Charge, account: &Account, now: Millis) -> u64;
    /// Records all of the account as paid.
    fn mark_paid(&self, charge: &Charge, account: &Account, now: Millis);
    /// What is written from now until [`Self::commit`] must be kept whole or not at all.
    fn begin(&self);
    /// Ends what [`Self::begin`] has begun.
    fn commit(&self);
    /// The holds on the charge's count, as they were stored.
    fn holds(&self, charge: &Charge) -> Holds;
    /// Stores them.
    fn set_holds(&self, charge: &Charge, holds: Holds, now: Millis);
    /// The receipt of the hold with this `id`. It is zero if there is none.
    fn hold_receipt(&self, charge: &Charge, id: u64) -> HoldReceipt;
    /// Stores it, or removes it if its amount is zero.
    fn set_hold_receipt(&self, charge: &Charge, id: u64, receipt: HoldReceipt, now: Millis);
    /// The `subject`'s balance with this `id`, as it was stored. It is empty if there is none.
    fn balance(&self, subject: &Subject, id: u64, now: Millis) -> Balance;
    /// Stores it.
    fn set_balance(&self, subject: &Subject, id: u64, balance: &Balance, now: Millis);
    /// Called for each charge that didn't fit.
    fn refused(&self, charge: &Charge, usage: Usage, now: Millis);
    /// The subject's latest ban.
    fn ban(&self, subject: &Subject) -> Ban;
    /// Lets `change` edit the subject's record.
    fn edit_record(&self, subject: &Subject, now: Millis, change: impl FnOnce(&mut Record));
}

impl Plan {
    /// Carries out the plan. Risk may lower the capacities of the plan's own charges, and a
    /// charge with an account is left with the cost that was due.
    #[inline]
    pub fn apply(&mut self, state: &impl LockedState, now: Millis) -> Outcome {
        let mut outcome = Outcome { now, ..Outcome::default() };
        if let Some(scoring) = &self.scoring {
            outcome.risk = state.score(scoring, now);
            self.tighten(&outcome.risk);
        }
        let mut has_tracking = false;
        for charge in &mut self.charges {
            if let Some(at) = charge.refunds() {
                state.refund(charge, at, now);
            }
            has_tracking |= charge.tracking.is_some();
            outcome.usages.push(match charge.sees_holds() {
                true => usage_with_holds(state, charge, now),
                false => state.usage(charge, 0, now),
            });
        }
        if let Some(check) = &self.ban_check {
            check.apply(state, check.unreported, &mut outcome);
            if let Some(refusal) = self.refusal(&outcome) {
                check.apply(state, Some(refusal), &mut outcome);
            }
        }
        let has_several_writes = has_tracking || self.charges.len() > 1;
        if has_several_writes {
            state.begin();
        }
        for (charge, usage) in self.due(&outcome) {
            state.charge(charge, usage, self.moment(charge, usage, &outcome), now);
        }
        if has_tracking {
            for (charge, usage) in self.admitted(&outcome) {
                record_payment(state, charge, now);
                change_balance(state, charge, charge.taken(usage, now), now);
            }
        }
        if has_several_writes {
            state.commit();
        }
        // A hold that is left half changed lapses by itself.
        if has_tracking {
            self.admitted(&outcome).for_each(|(charge, _)| change_holds(state, charge, now));
        }
        let misfits = self.with(&outcome).filter(|&(charge, usage)| !charge.fits(usage, now));
        misfits.for_each(|(charge, usage)| state.refused(charge, usage, now));
        outcome
    }
}

fn usage_with_holds(state: &impl LockedState, charge: &mut Charge, now: Millis) -> Usage {
    if let Some(account) = charge.tracking.as_ref().and_then(|tracking| tracking.account) {
        charge.deduct_paid(state.paid(charge, &account, now));
    }
    let mut holds = state.holds(charge).at(now);
    // Repeats of a charge with an id share one hold, which must not refuse them.
    if let Some(tracking) = &charge.tracking
        && charge.once().is_some()
    {
        holds.replace(state.hold_receipt(charge, tracking.hold_id), 0);
    }
    let held = holds.total();
    let usage = Usage { held, paused_until: holds.paused_until, ..state.usage(charge, held, now) };
    if let Some(billing) = charge.billing() {
        let stored = state.balance(&charge.subject, billing.bill.balance_id, now);
        charge.take_balance(stored, usage, now);
    }
    usage
}

fn change_balance(state: &impl LockedState, charge: &Charge, taken: u64, now: Millis) {
    if taken > 0
        && let Some(billing) = charge.billing()
        && let Some(balance) = charge.balance_after(taken)
    {
        state.set_balance(&charge.subject, billing.bill.balance_id, &balance, now);
    }
}

fn record_payment(state: &impl LockedState, charge: &Charge, now: Millis) {
    if let Some(tracking) = &charge.tracking
        && let Some(account) = &tracking.account
        && tracking.step == Step::Pay
        && charge.cost > 0
    {
        state.mark_paid(charge, account, now);
    }
}

fn change_holds(state: &impl LockedState, charge: &Charge, now: Millis) {
    let Some(tracking) = &charge.tracking else { return };
    let before = state.holds(charge).at(now);
    let mut holds = before;
    if let Step::Pause(length) = tracking.step {
        holds.paused_until = holds.paused_until.max(now + length);
    } else if tracking.hold_id != 0 {
        let amount = if tracking.step == Step::Hold { charge.cost } else { 0 };
        let earlier = state.hold_receipt(charge, tracking.hold_id);
        state.set_hold_receipt(charge, tracking.hold_id, holds.replace(earlier, amount), now);
    }
    if holds != before {
        state.set_holds(charge, holds, now);
    }
}

impl BanCheck {
    /// Puts `refusal` in the client's record, and the client's ban in `outcome`.
    fn apply(&self, state: &impl LockedState, refusal: Option<Refusal>, outcome: &mut Outcome) {
        let now = outcome.now;
        if let Some(refusal) = refusal {
            state.edit_record(&self.client, now, |record| {
                let earlier = record.ban;
                record.refused(refusal, &self.ban_policy, now);
                outcome.ban_is_new = record.ban != earlier;
            });
        }
        let subjects = [&self.client].into_iter().chain(&self.address);
        outcome.ban = subjects.map(|subject| state.ban(subject)).find(|ban| now < ban.until);
    }
}
