//! Charges on a quota that has a [`Balance`], and what the ledger records of them.

use std::sync::Arc;

use super::balance::Balance;
use crate::limit::calendar::Calendar;
use crate::time::Millis;
use crate::{Companion, Counter, Limit, MAX_AMOUNT, Subject, Usage};

/// An overage without a bound.
pub const UNLIMITED: u64 = MAX_AMOUNT;

/// A charge's [`Bill`], and what the store has found.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Billing {
    /// The terms.
    pub bill: Arc<Bill>,
    /// The balance before this charge.
    pub balance: Balance,
    /// The store's own count. It is below the balance's if the store has lost some.
    pub count: u64,
    /// That count, if the balance has none of it, as when the ledger is new. Otherwise 0.
    pub unbilled: u64,
    /// Whether the store had a balance.
    pub was_stored: bool,
}

/// How a customer pays under one quota.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Bill {
    /// The id under which the store keeps the balance.
    pub balance_id: u64,
    /// Whether it is the rule's longest quota. Only that has credits and overage, and is invoiced.
    pub is_main: bool,
    /// How far past the amount and the credits the customer may go.
    pub overage: u64,
    /// Whether the customer has no quota, and is counted only for the ledger.
    pub is_unlimited: bool,
    /// Set if the ledger records the charge.
    pub origin: Option<Origin>,
}

/// What the ledger records of a charge, beside its cost.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Origin {
    /// Who has made the charge, which a group may pay for.
    pub caller: Subject,
    /// The app's labels.
    pub labels: Vec<(String, String)>,
    /// Whether an operator has switched the rule to shadow mode. Use past the limit then costs nothing.
    pub is_waived: bool,
    pub(crate) calendar: Calendar,
}

/// The last thing that a customer could have paid from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Source {
    Amount,
    Credits,
    Overage,
}

impl Bill {
    /// The bill for a rule's longest quota. Its balance is the rule's, whatever period a tier has.
    pub fn main(rule_id: u64, overage: u64) -> Self {
        let balance_id = Companion::Balance.id_beside(rule_id);
        Self { balance_id, is_main: true, overage, is_unlimited: false, origin: None }
    }

    /// The bill for `counter`, which is among a customer's `counters` under one rule. `None` unless it
    /// is a quota.
    pub fn among(
        counter: &Counter,
        counters: &[Arc<Counter>],
        rule_id: u64,
        overage: u64,
    ) -> Option<Self> {
        if !counter.limit.is_quota() {
            return None;
        } else if Counter::longest_quota(counters.iter())?.id == counter.id {
            return Some(Self::main(rule_id, overage));
        }
        let balance_id = counter.id_of(Companion::Balance);
        Some(Self { balance_id, is_main: false, overage: 0, is_unlimited: false, origin: None })
    }
}

impl Origin {
    /// When the window of `limit` that holds `now` began.
    pub fn period_start(&self, limit: &Limit, now: Millis) -> Millis {
        self.calendar.start_of(limit, now)
    }
}

impl From<Bill> for Billing {
    fn from(bill: Bill) -> Self {
        Self {
            bill: bill.into(),
            balance: Balance::default(),
            count: 0,
            unbilled: 0,
            was_stored: false,
        }
    }
}

impl Billing {
    /// Takes in the `stored` balance, and brings it up to the `usage` of its count.
    pub(super) fn take_in(&mut self, stored: Balance, usage: Usage, limit: &Limit, now: Millis) {
        self.was_stored = stored != Balance::default();
        self.count = limit.load(usage, now);
        self.balance = stored;
        self.balance.move_to(usage.expires, now);
        self.unbilled = if self.balance.used == 0 { self.count } else { 0 };
        self.balance.spend(self.count.saturating_sub(self.balance.used), limit.amount);
    }

    /// How much more may be used.
    pub fn room(&self, limit: &Limit) -> u64 {
        self.balance.room(limit.amount, self.bill.overage)
    }

    /// The most that a new period would have room for.
    pub(super) fn fresh_room(&self, limit: &Limit) -> u64 {
        limit.amount + self.balance.credits() + self.bill.overage
    }

    /// The balance after a payment of `units`. The ledger may have had a debt before the store gets
    /// it, so a debt adds only what the balance lacks.
    pub(super) fn after_paying(&self, units: u64, is_debt: bool, limit: &Limit) -> Balance {
        let known = if is_debt { self.balance.used - self.count } else { 0 };
        let mut balance = self.balance.clone();
        balance.spend(units.saturating_sub(known), limit.amount);
        balance.counted = self.balance.counted.max(self.count) + units;
        balance
    }

    /// What has run out, if there is no room.
    pub fn last_source(&self, limit: &Limit) -> Source {
        let has_had_credits = self.balance.credited > 0 || !self.balance.lots.is_empty();
        if self.bill.overage > 0 {
            Source::Overage
        } else if has_had_credits || limit.amount == 0 && self.bill.is_main {
            Source::Credits
        } else {
            Source::Amount
        }
    }
}
