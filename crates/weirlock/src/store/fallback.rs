//! The fallback, which decides requests while the store fails.

use std::sync::{Arc, OnceLock};

use weirlock_core::abuse::ban::Record;
use weirlock_core::time::{MINUTE, Millis};
use weirlock_core::{Charge, OnStoreError, Outcome, Plan, Step, Terms, Usage, Verdict};
use weirlock_table::Table;

use super::{Answer, Callback, ChargedIn, Found, Purpose, Query, Store, outage};
use crate::fault::{Cause, Fault};
use crate::host::Host;
use crate::host::location;
use crate::telemetry::events::EventKind;

/// Wraps a store. A decision then fails only if `on_store_error` is `deny`.
pub(super) struct Fallback<S> {
    inner: S,
    tables: Arc<Tables>,
}

struct Tables {
    host: Arc<Host>,
    /// Stands in for the host's table while a lock in that is stuck.
    last_resort: OnceLock<Option<Table>>,
}

impl<S> Fallback<S> {
    /// Falls back on the host's table or, if that is the store, on a table in this process.
    pub(super) fn new(inner: S, host: &Arc<Host>) -> Self {
        let tables = Tables { host: Arc::clone(host), last_resort: OnceLock::new() };
        Self { inner, tables: Arc::new(tables) }
    }
}

impl<S: Store> Store for Fallback<S> {
    fn start(&self) {
        self.inner.start();
    }

    fn is_ready(&self) -> bool {
        self.inner.is_ready()
    }

    fn decide_now(&self, query: &mut Query, now: Millis) -> Option<Answer> {
        if query.purpose == Purpose::Only(ChargedIn::Fallback) {
            let answer = self.tables.decide(&mut query.plan);
            return Some(answer.inspect(|found| self.tables.owe(&query.plan, found)));
        }
        let answer = self.inner.decide_now(query, now)?;
        Some(answer.or_else(|fault| self.tables.stand_in(query, fault)))
    }

    fn submit(&self, batch: Vec<(Box<Query>, Callback)>) {
        let guard = |(query, callback): (Box<Query>, Callback)| -> (Box<Query>, Callback) {
            let tables = Arc::clone(&self.tables);
            let guarded = move |mut query: Box<Query>, answer: Answer| {
                let answer = answer.inspect(|found| tables.keep(&query.plan, found));
                let answer = answer.or_else(|fault| tables.stand_in(&mut query, fault));
                callback(query, answer);
            };
            (query, Box::new(guarded))
        };
        self.inner.submit(batch.into_iter().map(guard).collect());
    }

    fn finish(&self) {
        self.inner.finish();
    }

    fn admit(&self, charge: &Charge, now: &dyn Fn() -> Option<Millis>) -> Option<(Usage, Millis)> {
        self.inner.admit(charge, now)
    }
}

impl Tables {
    /// Copies bans, pauses and the usage of long limits to the host's table, so that they hold through an
    /// outage. If a copy fails, the data is missing only during an outage.
    fn keep(&self, plan: &Plan, Found { outcome, .. }: &Found) {
        if let (Some(ban), Some(check)) = (outcome.ban, plan.ban_check) {
            let record = Record { ban, ..Record::default() };
            let _ = self.host.table.set_record(check.client, record, outcome.now);
        }
        if !self.host.has_remote_store() {
            return;
        }
        outage::note_usage(&self.host, plan, outcome);
        outage::note_balances(&self.host, plan, outcome);
        // A hold that ends may have been taken or renewed in the fallback.
        if plan.charges.iter().any(ends_a_hold) {
            let _ = self.host.table.decide(&mut releases(plan), self.host.clock.now());
        }
        if plan.charges.iter().any(|charge| charge.tracking.is_some()) {
            let _ = self.host.table.decide(&mut pauses(plan, outcome), self.host.clock.now());
        }
    }

    fn owe(&self, plan: &Plan, found: &Found) {
        if self.host.has_remote_store() {
            outage::owe(&self.host, plan, &found.outcome);
        }
    }

    #[cold]
    fn stand_in(&self, query: &mut Query, fault: Fault) -> Answer {
        let plan = &mut query.plan;
        match query.purpose {
            Purpose::Only(_) => Err(fault),
            Purpose::Count => self.decide(plan),
            Purpose::Track => {
                let is_pause = |charge: &&Charge| matches!(charge.step(), Some(Step::Pause(_)));
                self.host.send_later(plan.charges.iter().filter(is_pause).cloned().collect());
                self.host.send_later(releases(plan));
                let _ = self.decide(&mut without_running_totals(plan));
                Err(fault)
            }
            // Nobody knows whether the store has the plain charges, so they aren't owed. It may have
            // the holds, which must end if the request doesn't go on.
            Purpose::Decide if fault.may_have_run => {
                let holds = plan.charges.iter().filter(|c| c.step() == Some(Step::Hold));
                let releases = holds.map(|hold| hold.next_step(Step::Pay, 0)).collect();
                let answer = self.decide_on_request(plan, fault);
                if !answer.as_ref().is_ok_and(|found| plan.admitted(&found.outcome).count() > 0) {
                    self.host.send_later(releases);
                }
                answer
            }
            Purpose::Decide => {
                self.decide_on_request(plan, fault).inspect(|found| self.owe(plan, found))
            }
        }
    }

    fn decide_on_request(&self, plan: &mut Plan, fault: Fault) -> Answer {
        self.report(&fault);
        let metrics = self.host.metrics();
        let denies = |c: &Charge| !c.shadow && c.on_store_error == OnStoreError::Deny;
        if plan.charges.iter().any(denies) {
            metrics.rules(plan, |rule| rule.iter().any(denies).then_some(Verdict::Unavailable));
            return Err(fault);
        }
        // A meter's usage is recorded even if nothing is refused.
        for charge in &mut plan.charges {
            if charge.tracking.is_some() && charge.on_store_error != OnStoreError::Local {
                charge.on_store_error = OnStoreError::Local;
                charge.terms = Terms::Regardless;
                charge.capacity = charge.counter.limit.deepest_debt();
            }
        }
        let passes = |charge: &Charge| charge.on_store_error != OnStoreError::Local;
        metrics.rules(plan, |rule| rule.iter().all(passes).then_some(Verdict::Allow));
        plan.charges.retain(|charge| !passes(charge));
        self.decide(plan).or_else(|_| {
            *plan = Plan::default();
            Ok(Found { charged_in: ChargedIn::Fallback, ..Found::default() })
        })
    }

    fn decide(&self, plan: &mut Plan) -> Answer {
        let host = &self.host;
        let now = self.host.clock.now();
        let mut on_host = None;
        if host.has_remote_store() {
            outage::resume(host, plan);
            on_host = host.table.decide(plan, now).ok();
        }
        host.report_evictions(now);
        let outcome = on_host.or_else(|| {
            let table = self.last_resort.get_or_init(|| location::in_memory(&host.storage).ok());
            table.as_ref()?.decide(plan, now).ok()
        });
        let outcome = outcome.ok_or_else(|| Fault::new(Cause::Table, "there is no fallback"))?;
        Ok(Found { outcome, age: 0, charged_in: ChargedIn::Fallback })
    }

    /// Counts a fault, and warns of an isolated one. A fault that begins an outage is reported
    /// where it occurs.
    fn report(&self, fault: &Fault) {
        let host = &self.host;
        host.metrics().error(fault.cause);
        if host.health.is_healthy()
            && matches!(fault.cause, Cause::Migration | Cause::Overload | Cause::Other)
            && host.events.recent.is_due(fault.cause.name(), host.clock.now(), MINUTE)
        {
            let message =
                format!("the store failed, so on_store_error made some decisions: {fault}");
            host.events.emit(EventKind::Warning, message);
        }
    }
}

fn ends_a_hold(charge: &Charge) -> bool {
    charge.tracking.as_ref().is_some_and(|each| each.step == Step::Pay && each.hold_id != 0)
}

/// The plan that ends the same holds, and pays nothing.
fn releases(plan: &Plan) -> Plan {
    let ending = plan.charges.iter().filter(|charge| ends_a_hold(charge));
    ending.map(|charge| charge.next_step(Step::Pay, 0)).collect()
}

/// The plan that begins the pauses which `plan` has found or begun.
fn pauses(plan: &Plan, outcome: &Outcome) -> Plan {
    let mut pauses = Plan::default();
    for (charge, usage) in plan.with(outcome) {
        let mut left = usage.paused_until.saturating_sub(outcome.now);
        if let Some(Step::Pause(length)) = charge.step() {
            left = left.max(length);
        }
        if left > 0 {
            pauses.charges.push(charge.next_step(Step::Pause(left), 0));
        }
    }
    pauses
}

/// The fallback is told of each payment just once, so it adds only that payment's own cost.
fn without_running_totals(plan: &Plan) -> Plan {
    let mut plan = plan.clone();
    for tracking in plan.charges.iter_mut().filter_map(|charge| charge.tracking.as_mut()) {
        tracking.account.take_if(|account| !account.is_once);
    }
    plan
}
