//! A row of the journal: the sum of a customer's settlements that the ledger needn't tell apart.

use std::hash::Hash;

use serde::{Deserialize, Serialize};
use siphasher::sip128::{Hasher128, SipHasher13};
use weirlock_core::time::{HOUR, Millis};
use weirlock_core::{Billing, Charge, Lot, Origin, Subject};

use super::labels::{self, Labels};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Row {
    #[serde(skip)]
    pub(super) used: u64,
    #[serde(skip)]
    pub(super) last_at: Millis,
    pub(super) rule: String,
    pub(super) subject: String,
    pub(super) balance_id: u64,
    /// Whether it is for the rule's longest quota. The others are only counted.
    pub(super) is_main: bool,
    /// The quota's amount, or `None` for no limit.
    pub(super) amount: Option<u64>,
    /// The quota's latest reset that the store knew of.
    pub(super) reset_at: Millis,
    /// The period had used at least this much before the row, though the ledger may not have it.
    pub(super) used_before: u64,
    /// When the first of the credits end that the charges were admitted on.
    pub(super) first_end: Millis,
    pub(super) period_start: Millis,
    pub(super) period_end: Millis,
    pub(super) next_period_end: Millis,
    pub(super) hour: Millis,
    pub(super) caller: String,
    pub(super) labels: Labels,
    /// For a charge with an id: that id, and until when it is remembered.
    pub(super) once: Option<(u64, Millis)>,
}

impl Row {
    /// The credits that end after this may pay for it: a hold may outlast those that it was admitted on.
    pub(super) fn credits_since(&self) -> Millis {
        self.last_at.min(self.first_end.saturating_sub(1))
    }
}

/// A payment that the ledger records.
pub(super) struct Settlement<'a> {
    payment: &'a Charge,
    billing: &'a Billing,
    origin: &'a Origin,
    period_end: Millis,
    pub(super) at: Millis,
    /// Unset if its quota has too many rows.
    pub(super) keeps_labels: bool,
}

impl<'a> Settlement<'a> {
    pub(super) fn of(payment: &'a Charge, now: Millis) -> Option<Self> {
        let billing = payment.billing()?;
        let period_end = match billing.balance.period_end {
            at_the_hold if now < at_the_hold => at_the_hold,
            _ => payment.counter.limit.window_end(now)?,
        };
        let origin = billing.bill.origin.as_ref()?;
        Some(Self { payment, billing, origin, period_end, at: now, keeps_labels: true })
    }

    pub(super) fn cost(&self) -> u64 {
        self.payment.cost
    }

    pub(super) fn amount(&self) -> u64 {
        self.payment.counter.limit.amount
    }

    pub(super) fn has_an_id(&self) -> bool {
        self.payment.once().is_some()
    }

    pub(super) fn quota(&self) -> (Subject, u64) {
        (self.payment.subject, self.billing.bill.balance_id)
    }

    /// Is the same for the settlements of one row of a quota that has had this many `changes` of plan.
    /// Those before and after the end of some credits are paid differently, so they get different rows.
    pub(super) fn row_key(&self, changes: u64) -> u128 {
        let balance = &self.billing.balance;
        let next_end = balance.lots.iter().map(|lot| lot.ends).find(|&ends| self.at < ends);
        let numbers = [
            changes,
            self.amount(),
            self.period_end,
            self.at / HOUR,
            balance.reset_at,
            self.first_end(),
            next_end.unwrap_or(0),
            self.payment.once().map_or(0, |account| account.id),
        ];
        let labels = if self.keeps_labels { Some(&self.origin.labels) } else { None };
        let mut hasher = SipHasher13::new();
        (numbers, self.origin.caller, labels).hash(&mut hasher);
        hasher.finish128().as_u128()
    }

    fn first_end(&self) -> Millis {
        self.billing.balance.lots.first().map_or(Lot::NO_END, |lot| lot.ends)
    }

    /// Its row, with nothing used yet.
    pub(super) fn row(&self) -> Row {
        let counter = &self.payment.counter;
        let limit = &counter.limit;
        let bill = &self.billing.bill;
        let is_holds_period = self.period_end == self.billing.balance.period_end;
        Row {
            used: 0,
            last_at: self.at,
            rule: counter.rule.to_string(),
            subject: self.payment.subject.to_string(),
            balance_id: bill.balance_id,
            is_main: bill.is_main,
            amount: if bill.is_unlimited || self.origin.is_waived {
                None
            } else {
                Some(limit.amount)
            },
            reset_at: self.billing.balance.reset_at,
            used_before: if is_holds_period { self.billing.unbilled } else { 0 },
            first_end: self.first_end(),
            period_start: self.origin.period_start(limit, self.at),
            period_end: self.period_end,
            next_period_end: limit.window_end(self.period_end).unwrap_or(self.period_end),
            hour: self.at - self.at % HOUR,
            caller: self.origin.caller.to_string(),
            labels: match self.keeps_labels {
                true => labels::shortened(&self.origin.labels),
                false => labels::all_other(),
            },
            once: self.payment.once().map(|once| (once.id, self.at + once.lifetime(limit))),
        }
    }
}
