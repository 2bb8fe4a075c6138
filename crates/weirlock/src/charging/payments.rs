//! Paying for what was held, and paying the host's debts.

use std::sync::Arc;

use weirlock_core::time::HOUR;
use weirlock_core::{Charge, Outcome, Plan, Step};

use super::Decider;
use crate::runtime::under_way::Call;
use crate::store::{Callback, ChargedIn, Purpose, Query};

const DEBTS_AT_ONCE: usize = 2000;

impl Decider {
    /// Makes these `payments`. They are safe once this returns, and `call` ends with their answers.
    pub(super) fn pay(self: &Arc<Self>, mut payments: Vec<Charge>, call: impl Fn() -> Call) {
        if let Some(recorder) = &self.recorder {
            recorder.record(&payments);
        }
        self.host.owe(&mut payments);
        self.track(payments, call);
    }

    /// Sends steps that follow holds: payments, renewals or pauses.
    pub(super) fn track(self: &Arc<Self>, steps: Vec<Charge>, call: impl Fn() -> Call) {
        for plan in into_plans(steps) {
            let decider = Arc::clone(self);
            let call = call();
            self.send(plan, Purpose::Track, move |plan, outcome| {
                decider.review_payments(&plan, outcome);
                drop(call);
            });
        }
    }

    /// Submits the `batch`, after whatever the store must know to decide it rightly: the debts on
    /// its counts, and the ends of holds.
    pub(super) fn submit(self: &Arc<Self>, batch: Vec<(Box<Query>, Callback)>) {
        let mut first = self.unsent();
        if self.host.has_debts() {
            let deciding = batch.iter().filter(|(query, _)| query.purpose.reads_usage());
            let mut owing: Vec<&Charge> = deciding
                .flat_map(|(query, _)| &query.plan.charges)
                .filter(|charge| charge.sees_holds() || charge.counter.limit.period.millis >= HOUR)
                .collect();
            owing.sort_unstable_by_key(|charge| (charge.counter.id, &charge.subject));
            owing.dedup_by(|a, b| a.is_same_as(b));
            let payments = owing.into_iter().filter_map(|charge| self.host.payment_on(charge));
            first.extend(payments.map(|payment| self.repayment(payment)));
        }
        if first.is_empty() {
            return self.store.submit(batch);
        }
        first.extend(batch);
        self.store.submit(first);
    }

    /// Sends some of the host's debts. Returns whether there may be more.
    pub(crate) fn pay_debts(self: &Arc<Self>) -> bool {
        let payments = self.host.payments(DEBTS_AT_ONCE);
        let has_more = payments.len() >= DEBTS_AT_ONCE;
        if !payments.is_empty() {
            self.store.submit(payments.into_iter().map(|each| self.repayment(each)).collect());
        }
        has_more
    }

    /// Ends the holds that the store may have kept through an outage, and passes on the pauses that it
    /// has missed.
    pub(crate) fn send_unsent(self: &Arc<Self>) {
        let unsent = self.unsent();
        if !unsent.is_empty() {
            self.store.submit(unsent);
        }
    }

    fn unsent(self: &Arc<Self>) -> Vec<(Box<Query>, Callback)> {
        if !self.host.health.is_healthy() {
            return Vec::new();
        }
        let query = |plan| {
            let host = Arc::clone(&self.host);
            let keep_if_failed = move |plan, outcome: Option<Outcome>| {
                if outcome.is_none() {
                    host.send_later(plan);
                }
            };
            (Query::new(plan, Purpose::Only(ChargedIn::Store)), self.follow_up(keep_if_failed))
        };
        self.host.take_unsent().into_iter().map(query).collect()
    }

    fn repayment(self: &Arc<Self>, payment: Charge) -> (Box<Query>, Callback) {
        let decider = Arc::clone(self);
        let review = move |plan, outcome| decider.review_payments(&plan, outcome);
        let query = Query::new(Plan::from_iter([payment]), Purpose::Only(ChargedIn::Store));
        (query, self.follow_up(review))
    }

    fn review_payments(self: &Arc<Self>, plan: &Plan, outcome: Option<Outcome>) {
        let Some(outcome) = outcome else { return };
        for payment in plan.charges.iter().filter(|charge| charge.step() == Some(Step::Pay)) {
            self.host.mark_paid(payment);
        }
        self.review_balances(plan);
        self.review_use(plan, &outcome);
    }
}

/// As few plans as hold the `charges`. A plan has only one charge on each count.
fn into_plans(charges: Vec<Charge>) -> Vec<Plan> {
    let mut plans: Vec<Plan> = Vec::new();
    for charge in charges {
        let has_room = |plan: &&mut Plan| !plan.charges.iter().any(|c| c.is_same_as(&charge));
        match plans.iter_mut().find(has_room) {
            Some(plan) => plan.charges.push(charge),
            None => plans.push(Plan::from_iter([charge])),
        }
    }
    plans
}
