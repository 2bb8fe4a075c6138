//! What a host owes a remote store.
//!
//! A payment is written to the host's table before it is sent, so it outlasts its process. It is a
//! running total under an [`Account`], so any of the host's processes may send it, any number of
//! times.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use weirlock_core::time::Millis;
use weirlock_core::{
    Account, Bill, Charge, Companion, HOLD_EPOCH, Notify, Plan, Step, Subject, WindowEnds,
};
use weirlock_table::{AccountIds, Debt, Table};

use super::Host;
use crate::control::rules::StoredCounter;
use crate::random::random;
use crate::runtime::clock::system_time;
use crate::runtime::locked;
use crate::runtime::per_process::PerProcess;

/// Any further holds are left to lapse.
const MAX_UNSENT: usize = 10_000;

/// An account's id is the time in milliseconds, above this many random bits.
const RANDOM_BITS: u32 = 22;

/// The count that a debt is on. The table keeps it as a JSON array, to be short.
type Description =
    (SubjectText, RuleName, StoredCounter, [Millis; 3], Capacity, NotifyAt, BillTerms);
type SubjectText = String;
type RuleName = String;
type Capacity = u64;
type NotifyAt = Vec<u16>;
/// The id of its balance, and whether that is its rule's main one.
type BillTerms = Option<(u64, bool)>;

/// Plans that end holds or begin pauses, and that the store has yet to get. Each has its time.
pub(super) type Unsent = PerProcess<Mutex<VecDeque<(Plan, Millis)>>>;

impl Host {
    pub(crate) fn has_remote_store(&self) -> bool {
        self.outbox.has_remote_store()
    }

    /// Adds these `payments` to the host's debts, and gives each its account.
    pub(crate) fn owe(&self, payments: &mut [Charge]) {
        if !self.has_remote_store() || payments.iter().all(|payment| payment.cost == 0) {
            return;
        }
        let ids = AccountIds { new: &new_account_id, oldest_usable: self.opened_at << RANDOM_BITS };
        if let Err(why) = self.table.owe(payments, describe, &ids, self.clock.now()) {
            self.events.warn_once(format!("usage may be lost if Redis fails, because {why}"));
        }
    }

    /// Records that the store has made this `payment`.
    pub(crate) fn mark_paid(&self, payment: &Charge) {
        if let Some(account) = payment.tracking.as_ref().and_then(|tracking| tracking.account)
            && self.has_remote_store()
        {
            // If this fails, the payment is sent once more.
            let _ = self.table.mark_paid(payment, account, self.clock.now());
        }
    }

    /// Takes a refund off the debt on its count.
    pub(crate) fn forgive(&self, refund: &Charge) {
        let _ = self.table.forgive(refund, self.clock.now());
    }

    #[inline]
    pub(crate) fn has_debts(&self) -> bool {
        self.table.has_debts()
    }

    /// The payment of what is owed on the charge's count, if anything is.
    pub(crate) fn payment_on(&self, charge: &Charge) -> Option<Charge> {
        self.table.debt_on(charge, self.clock.now()).unwrap_or_default().and_then(payment_of)
    }

    /// The payments of up to about `most` debts. This reads the whole table.
    pub(crate) fn payments(&self, most: usize) -> Vec<Charge> {
        let debts = self.table.debts(most, self.clock.now()).unwrap_or_default();
        debts.into_iter().filter_map(payment_of).collect()
    }

    /// Keeps a plan that ends holds or begins a pause, to be sent when the store is back.
    pub(crate) fn send_later(&self, plan: Plan) {
        if plan.is_empty() || !self.has_remote_store() {
            return;
        }
        self.unsent.with(Mutex::default, |all| {
            let mut all = locked(all);
            if all.len() == MAX_UNSENT {
                all.pop_front();
            }
            all.push_back((plan, self.clock.now()));
        });
    }

    /// Takes the plans of [`Self::send_later`], with what still matters of each.
    pub(crate) fn take_unsent(&self) -> Vec<Plan> {
        let all = self.unsent.peek(|all| std::mem::take(&mut *locked(all))).unwrap_or_default();
        let left_of = |(plan, at): (Plan, Millis)| -> Plan {
            let age = self.clock.now().saturating_sub(at);
            plan.charges.into_iter().filter_map(|charge| aged(charge, age)).collect()
        };
        all.into_iter().map(left_of).filter(|plan| !plan.is_empty()).collect()
    }
}

/// What is left to do of a pause or of a hold's end, after this time.
fn aged(charge: Charge, age: Millis) -> Option<Charge> {
    match charge.step()? {
        Step::Pause(length) => Some(charge.next_step(Step::Pause(length.checked_sub(age)?), 0)),
        _ if age < 2 * HOLD_EPOCH => Some(charge),
        _ => None,
    }
}

/// After a `reset` in the store: forgets what the fallback knows of these counts.
pub(super) fn forget_usage(table: &Table, subject: Subject, counters: &[u64]) {
    let _ = table.forget(subject, counters);
    for &id in counters {
        let _ = table.set_note(subject, Companion::LastSeen.id_beside(id), None, 0);
    }
}

fn new_account_id() -> u64 {
    system_time() << RANDOM_BITS | random() as u64 >> (u64::BITS - RANDOM_BITS)
}

fn describe(payment: &Charge) -> String {
    let counter = &payment.counter;
    let description: Description = (
        payment.subject.to_string(),
        counter.rule.to_string(),
        StoredCounter::of(counter),
        counter.limit.ends.0,
        payment.capacity,
        payment.notify.as_ref().map(|notify| notify.percents.clone()).unwrap_or_default(),
        payment.billing().map(|billing| (billing.bill.balance_id, billing.bill.is_main)),
    );
    serde_json::to_string(&description).expect("texts can be serialised")
}

fn payment_of(Debt { account, description }: Debt) -> Option<Charge> {
    let (subject, rule, counter, ends, capacity, percents, bill): Description =
        serde_json::from_str(&description).ok()?;
    let mut counter = counter.read(&rule.into(), "")?;
    Arc::make_mut(&mut counter).limit.ends = WindowEnds(ends);
    let Account { total, paid, .. } = account;
    let charge = Charge::new(Subject::stored(&subject)?, &counter, 0);
    let mut payment = charge.next_step(Step::Pay, total - paid);
    payment.capacity = capacity;
    if !percents.is_empty() {
        payment.notify = Some(Arc::new(Notify { percents }));
    }
    let tracking = payment.tracking.as_mut()?;
    tracking.account = Some(account);
    if let Some((balance_id, is_main)) = bill {
        let bill = Bill { balance_id, is_main, overage: 0, is_unlimited: false, origin: None };
        tracking.billing = Some(bill.into());
    }
    Some(payment)
}
