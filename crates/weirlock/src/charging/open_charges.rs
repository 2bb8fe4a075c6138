//! A request's charges that stay open, to be renewed, settled or given back.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use weirlock_core::internal::QuotaInternals;
use weirlock_core::time::Millis;
use weirlock_core::{Charge, Hold, MAX_AMOUNT, Outcome, Plan, Quota, Step, Subject, SubjectKind};
use weirlock_table::system::process_id;

use super::{Decider, Pending};
use crate::runtime::locked;
use crate::runtime::under_way::UnderWay;
use crate::store::{ChargedIn, Purpose};

pub(crate) struct OpenCharges {
    decider: Arc<Decider>,
    /// The process that made the charges.
    process: u32,
    state: Mutex<State>,
    /// The settlements and renewals that the store has not answered yet.
    calls: Arc<UnderWay>,
}

#[derive(Debug, Default)]
struct State {
    receipts: Vec<Receipt>,
    /// Each enforced reservation, with what it has left. It outlasts the settlement.
    reservations: Vec<(Charge, Quota)>,
    /// When the request's turn comes, if it has had to wait.
    waits_until: Option<Instant>,
    is_kept: bool,
    is_released: bool,
    is_closed: bool,
    has_succeeded: bool,
}

/// A charge that was admitted. Only the code that removes a receipt from the list may settle it.
#[derive(Debug)]
struct Receipt {
    charge: Charge,
    /// For a charge that is no hold: when and where it was made.
    at: Millis,
    charged_in: ChargedIn,
    /// What the app has said so far that the request really cost.
    spent: Option<u64>,
    /// How much was paid ahead of the settlement, because the process seemed to be ending.
    paid: u64,
}

fn is_slot(charge: &Charge) -> bool {
    charge.hold == Some(Hold::Slot)
}

fn is_refunded_for(charge: &Charge, status: u16) -> bool {
    charge.tracking.as_ref().is_some_and(|tracking| tracking.refund_on.contains(status))
}

impl OpenCharges {
    pub(crate) fn new(decider: &Arc<Decider>) -> Arc<Self> {
        Arc::new(Self {
            decider: Arc::clone(decider),
            process: process_id(),
            state: Mutex::default(),
            calls: Arc::default(),
        })
    }

    /// Whether this is a forked child's copy, which must not be used.
    pub(crate) fn is_inherited(&self) -> bool {
        self.process != process_id()
    }

    /// Takes in the open charges that `charged_in` has admitted for `plan`, whose turn comes after
    /// `delay`.
    pub(crate) fn add(
        self: &Arc<Self>,
        plan: &Plan,
        outcome: &Outcome,
        charged_in: ChargedIn,
        delay: Duration,
    ) {
        let mut state = self.state();
        if !delay.is_zero() {
            state.waits_until = Some(Instant::now() + delay);
        }
        for (charge, usage) in plan.admitted(outcome).filter(|(charge, _)| charge.hold.is_some()) {
            if charge.hold == Some(Hold::Reservation) && !charge.shadow && !charge.is_unlimited() {
                state.reservations.push((charge.clone(), Quota::after(charge, usage, outcome.now)));
            }
            let at = plan.moment(charge, usage, outcome);
            let charge = charge.clone();
            state.receipts.push(Receipt { charge, at, charged_in, spent: None, paid: 0 });
        }
        if state.is_closed {
            // The request was cancelled while the store was asked, so nothing was used.
            drop(state);
            self.settle(|_, _| Some(0));
        } else if !state.is_kept && !state.receipts.is_empty() {
            state.is_kept = true;
            self.decider.keep(Arc::downgrade(self));
        }
    }

    /// The tightest limit among the `wanted` reservations.
    pub(crate) fn quota(&self, wanted: impl Fn(&Charge) -> bool) -> Option<Quota> {
        let state = self.state();
        let own = state.reservations.iter().filter(|(charge, _)| wanted(charge));
        Quota::tightest(own.map(|(_, quota)| quota.clone()))
    }

    pub(crate) fn spend(&self, amount: u64, wanted: impl Fn(&Charge) -> bool) {
        for receipt in self.state().receipts.iter_mut().filter(|receipt| wanted(&receipt.charge)) {
            receipt.spent = Some(receipt.spent.unwrap_or(0).saturating_add(amount).min(MAX_AMOUNT));
        }
    }

    /// Closes each charge for which `total`, given the charge and what is spent, has an answer. A
    /// charge that is no hold is either kept whole, or refunded for a total of zero.
    pub(crate) fn settle(&self, total: impl Fn(&Charge, Option<u64>) -> Option<u64>) {
        let total = |receipt: &Receipt| total(&receipt.charge, receipt.spent);
        let mut payments = Vec::new();
        for receipt in self.take(|receipt| total(receipt).is_some()) {
            let total = total(&receipt).unwrap_or(0).min(MAX_AMOUNT);
            let Receipt { charge, at, charged_in, paid, .. } = receipt;
            if charge.tracking.is_some() {
                payments.push(charge.next_step(Step::Pay, total.saturating_sub(paid)));
            } else if total == 0 {
                let call = self.calls.begin();
                let plan = Plan::from_iter([charge.refund(at)]);
                self.decider.send(plan, Purpose::Only(charged_in), |_, _| drop(call));
            }
        }
        self.decider.pay(payments, || self.calls.begin());
    }

    /// Settles each reservation that has a `cost_header`, if `cost_in` finds its cost there. A `status`
    /// that is refunded costs nothing, whatever the header says.
    pub(crate) fn settle_as_reported(&self, status: u16, cost_in: impl Fn(&str) -> Option<u64>) {
        self.settle(|charge, _| {
            let name = charge.tracking.as_ref()?.cost_header.as_ref()?;
            if is_refunded_for(charge, status) { Some(0) } else { cost_in(name) }
        });
    }

    /// Settles what a response with this `status` decides: refunds, and costs that are known.
    pub(crate) fn responded(&self, status: u16) {
        self.state().has_succeeded = status < 400;
        self.settle(|charge, _| match charge.hold {
            _ if is_refunded_for(charge, status) => Some(0),
            Some(Hold::Cost) => Some(charge.cost),
            _ => None,
        });
    }

    /// Settles each charge at what was spent. If the app reported nothing, a reservation is paid in
    /// full, unless the request failed. Otherwise a client could disconnect just before the app
    /// reports the cost, and pay nothing.
    pub(crate) fn close(&self) {
        let mut state = self.state();
        state.is_closed = true;
        state.is_released = true;
        let has_failed = !state.has_succeeded;
        drop(state);
        self.settle(|charge, spent| match charge.hold? {
            Hold::Slot => Some(0),
            Hold::Reservation if has_failed => spent.or(Some(0)),
            Hold::Reservation | Hold::Cost | Hold::Refundable => spent.or(Some(charge.cost)),
        });
    }

    pub(crate) fn release(&self) {
        self.state().is_released = true;
        self.settle(|charge, _| is_slot(charge).then_some(0));
    }

    /// Lets nobody take the `wanted` reservations' counts for a while. Those that the `client` shares
    /// with others are paused only if it has none of its own. Returns whether there were any.
    pub(crate) fn pause(
        &self,
        length: Millis,
        client: Subject,
        wanted: impl Fn(&Charge) -> bool,
    ) -> bool {
        let distance = |charge: &Charge| {
            let is_own = charge.subject == client || charge.subject.is_key_of(&client);
            (!is_own, !is_own && charge.subject.kind() != SubjectKind::Group)
        };
        let state = self.state();
        let charges = || state.reservations.iter().map(|(charge, _)| charge).filter(|c| wanted(c));
        let Some(nearest) = charges().map(distance).min() else { return false };
        let paused = charges().filter(|charge| distance(charge) == nearest);
        let pauses = paused.map(|charge| charge.next_step(Step::Pause(length), 0)).collect();
        drop(state);
        self.decider.track(pauses, || self.calls.begin());
        true
    }

    /// What to wait for, if the store has yet to answer a settlement.
    pub(crate) fn settlement(&self) -> Option<Pending> {
        (!self.calls.is_idle()).then(|| Pending::for_calls(&self.decider, &self.calls))
    }

    /// Pays the costs that nothing can refund, so that a slow request doesn't keep them held.
    pub(super) fn pay_certain_costs(&self) {
        if self.state().waits_until.is_some_and(|turn| Instant::now() < turn) {
            return;
        }
        self.settle(|charge, _| {
            let is_certain = charge.hold == Some(Hold::Cost)
                && charge.tracking.as_ref().is_some_and(|tracking| tracking.refund_on.is_empty());
            is_certain.then_some(charge.cost)
        });
    }

    /// For a process that may end before the request does: pays what was spent, and ends the holds.
    /// If the request goes on after all, they are renewed, and its settlement pays the rest.
    pub(super) fn pay_what_is_known(&self) {
        self.pay_certain_costs();
        let mut payments = Vec::new();
        for receipt in &mut self.state().receipts {
            let unpaid = receipt.spent.unwrap_or(0).saturating_sub(receipt.paid);
            if receipt.charge.tracking.is_some() {
                payments.push(receipt.charge.next_step(Step::Pay, unpaid));
                receipt.paid += unpaid;
            }
        }
        self.decider.pay(payments, || self.calls.begin());
    }

    pub(crate) fn renew(self: &Arc<Self>) {
        // The lock is kept meanwhile, so that no renewal is sent after its hold's payment.
        let state = self.state();
        let holds = state.receipts.iter().filter(|receipt| receipt.charge.tracking.is_some());
        let renewals = holds.map(|hold| hold.charge.next_step(Step::Hold, hold.charge.cost));
        self.decider.track(renewals.collect(), || self.calls.begin());
        drop(state);
        self.take(|receipt| is_slot(&receipt.charge)).into_iter().for_each(|r| self.renew_slot(r));
    }

    fn renew_slot(self: &Arc<Self>, mut receipt: Receipt) {
        let open = Arc::clone(self);
        let call = self.calls.begin();
        let plan = Plan::from_iter([receipt.charge.renewal(receipt.at)]);
        self.decider.send(plan, Purpose::Only(receipt.charged_in), move |plan, outcome| {
            if let Some(outcome) = outcome {
                receipt.at = plan.moment(&plan.charges[0], outcome.usages[0], &outcome);
            }
            let mut state = open.state();
            state.receipts.push(receipt);
            if state.is_released {
                drop(state);
                open.release();
            }
            drop(call);
        });
    }

    fn take(&self, wanted: impl Fn(&Receipt) -> bool) -> Vec<Receipt> {
        self.state().receipts.extract_if(.., |receipt| wanted(receipt)).collect()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        locked(&self.state)
    }
}

impl Drop for OpenCharges {
    fn drop(&mut self) {
        if !self.is_inherited() {
            self.close();
        }
    }
}
