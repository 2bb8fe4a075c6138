//! Sends a plan (the charges and checks for one decision) to the store, turns the answer into a
//! decision, and reports the decision in metrics and events.

pub(crate) mod check_rules;
mod follow_ups;
mod held_rules;
mod keeper;
mod lines;
pub(crate) mod open_charges;
mod open_pages;
mod payments;
mod pending;
mod quota_events;
mod rule_counts;
#[cfg(test)]
mod tests;
mod waiters;
pub(crate) mod waiting_hold;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use weirlock_core::internal::DecisionInternals;
use weirlock_core::plan::Charges;
use weirlock_core::text::quoted;
use weirlock_core::time::{Millis, SECOND};
use weirlock_core::{Charge, Decision, Outcome, Plan, Verdict};

use self::held_rules::HeldRules;
use self::keeper::Keeper;
use self::lines::{Lines, count_of};
use self::open_charges::OpenCharges;
pub use self::pending::Pending;
use self::rule_counts::BanningRules;
use self::waiters::Waiters;
use self::waiting_hold::NoRoom;
use crate::host::Host;
use crate::ledger::Recorder;
use crate::random::random;
use crate::runtime::exit;
use crate::runtime::per_process::PerProcess;
use crate::runtime::under_way::UnderWay;
use crate::store::{Answer, ChargedIn, Found, Purpose, Query, Store};
use crate::telemetry::events::EventKind;

pub(crate) struct Decider {
    pub(crate) host: Arc<Host>,
    pub(crate) store: Arc<dyn Store>,
    pub(crate) recorder: Option<Arc<Recorder>>,
    waiters: Waiters,
    lines: Lines,
    keeper: Keeper,
    pub(crate) held_rules: HeldRules,
    banning_rules: BanningRules,
    follow_ups: PerProcess<Arc<UnderWay>>,
    /// For tests: lets everything pass, uncounted.
    pub(crate) is_off: AtomicBool,
}

/// A decision, with the data needed to refund its charges.
#[derive(Debug, Default)]
pub struct Decided {
    pub(crate) decision: Decision,
    /// The charges that didn't fit, shadow ones too.
    pub(crate) misfits: Vec<Charge>,
    pub(crate) receipt: Receipt,
    /// Set if nothing is decided yet, because the plan's holds may wait.
    pub(crate) no_room: Option<Box<NoRoom>>,
}

/// What a decision has charged.
#[derive(Debug, Default)]
pub(crate) struct Receipt {
    /// None, unless the decision allows the request.
    pub(crate) charges: Charges,
    pub(crate) at: Millis,
    /// How long the request was told to wait for its turn.
    pub(crate) delay: Millis,
    pub(crate) charged_in: ChargedIn,
}

impl Decided {
    fn unavailable() -> Self {
        let mut decision = Decision::refusal(Verdict::Unavailable, Some(SECOND));
        decision.degraded = true;
        decision.into()
    }
}

impl From<Decision> for Decided {
    fn from(decision: Decision) -> Self {
        Self { decision, ..Self::default() }
    }
}

impl Decider {
    pub(crate) fn new(
        host: Arc<Host>,
        store: Arc<dyn Store>,
        recorder: Option<Arc<Recorder>>,
    ) -> Arc<Self> {
        let decider = Arc::new(Self {
            host,
            store,
            recorder,
            waiters: Waiters::new(),
            lines: Lines::new(),
            keeper: Keeper::new(),
            held_rules: HeldRules::default(),
            banning_rules: PerProcess::new(),
            follow_ups: PerProcess::new(),
            is_off: false.into(),
        });
        exit::register(&decider);
        decider
    }

    pub(crate) fn start_recorder(&self) {
        if let Some(recorder) = &self.recorder {
            recorder.start();
        }
    }

    /// Call this when the store or its fallback has carried out `plan`.
    #[inline]
    fn review_balances(&self, plan: &Plan) {
        if let Some(recorder) = &self.recorder {
            recorder.review(plan);
        }
    }

    pub(crate) fn is_off(&self) -> bool {
        self.is_off.load(Relaxed)
    }

    /// Decides on `plan` at once or, if that takes waiting, returns the question for the store.
    /// Charges that stay open go to `open`.
    #[inline]
    pub(crate) fn decide(
        self: &Arc<Self>,
        plan: Plan,
        open: Option<Arc<OpenCharges>>,
        now: Millis,
    ) -> Result<Decided, Pending> {
        let mut query = Query { plan, purpose: Purpose::Decide };
        self.waiters.bound(&mut query.plan, now);
        if open.is_some() {
            let hold_id = (random() as u64).max(1);
            for tracking in query.plan.charges.iter_mut().filter_map(|c| c.tracking.as_mut()) {
                tracking.hold_id = tracking.account.map_or(hold_id, |account| !account.id);
            }
        }
        match self.store.decide_now(&mut query, now) {
            Some(answer) => Ok(self.conclude(&mut query.plan, open.as_ref(), answer)),
            None => Err(Pending::new(self, query, open)),
        }
    }

    /// The fast path: the decision for a single `charge`, if the store can admit it at once, and the
    /// clock is still in this `second`. This path raises no event.
    #[inline]
    pub(crate) fn admit(&self, charge: Charge, second: u64) -> Option<Decision> {
        let host = &self.host;
        let counter = &*charge.counter;
        let now = || Some(host.clock.now()).filter(|now| now / SECOND == second);
        let (usage, now) = self.store.admit(&charge, &now)?;
        host.metrics().decision(counter, Verdict::Allow, false);
        host.metrics().verdict(Verdict::Allow, false);
        Some(Decision::admitted(charge, usage, now))
    }

    fn conclude(
        self: &Arc<Self>,
        plan: &mut Plan,
        open: Option<&Arc<OpenCharges>>,
        answer: Answer,
    ) -> Decided {
        let Ok(Found { outcome, age, charged_in }) = answer else {
            return Decided::unavailable();
        };
        if let Some(recall) = plan.recall.take() {
            self.host.keep_recalled(*recall);
            return Decided::default();
        } else if self.keep_open_page(plan, &outcome) {
            return Decided::default();
        }
        self.review_overdrafts(plan, &outcome);
        if open.is_some() {
            self.review_balances(plan);
            if let Some((wait, charge)) = plan.wait_for_room(&outcome)
                && self.lines.has_room()
            {
                let no_room = NoRoom { count: count_of(charge), wait, plan: std::mem::take(plan) };
                return Decided { no_room: Some(no_room.into()), ..Decided::default() };
            }
            for (charge, &usage) in plan.charges.iter_mut().zip(&outcome.usages) {
                charge.meet(usage, outcome.now);
            }
        }
        if charged_in == ChargedIn::Store && plan.charges.iter().any(|c| c.notify.is_some()) {
            self.review_use(plan, &outcome);
        }
        let mut decision = Decision::new(plan, &outcome, age);
        decision.degraded = charged_in == ChargedIn::Fallback;
        if let Some(open) = open {
            open.add(plan, &outcome, charged_in, decision.delay);
        }
        self.count_rules(plan, &outcome, &decision);
        report_ban(&self.host, plan, &outcome);
        let delay = decision.delay.as_millis() as Millis;
        if delay > 0 {
            let now = self.host.clock.now();
            self.waiters.add(now + delay, now);
        }
        if let Some(scoring) = &plan.scoring
            && plan.challenges(&outcome, true)
        {
            let details = || format!("{} risk={}", scoring.client, outcome.risk.score());
            self.report_shadow(0, outcome.now, details);
        }
        let mut misfits = Vec::new();
        if outcome.ban.is_none() && (!decision.is_allowed() || decision.shadow_verdict.is_some()) {
            let found = plan.with(&outcome).filter(|&(c, usage)| !c.fits(usage, outcome.now));
            misfits.extend(found.map(|(charge, _)| charge.clone()));
        }
        let charges =
            if decision.is_allowed() { std::mem::take(&mut plan.charges) } else { Charges::new() };
        let receipt = Receipt { charges, at: outcome.now, delay, charged_in };
        Decided { decision, misfits, receipt, no_room: None }
    }
}

/// Reports the outcome's ban, if it is new.
pub(crate) fn report_ban(host: &Host, plan: &Plan, outcome: &Outcome) {
    let (Some(ban), Some(check), true) = (outcome.ban, &plan.ban_check, outcome.ban_is_new) else {
        return;
    };
    let charge = plan.charges.iter().find(|charge| charge.counter.id == ban.counter);
    let rule = quoted(charge.map_or("", |charge| &charge.counter.rule));
    let subject = check.client;
    let seconds = (ban.until - outcome.now).div_ceil(SECOND);
    let details = format!("kind=automatic seconds={seconds} number={} rule={rule}", ban.number);
    host.metrics().ban();
    host.events.emit(EventKind::Ban, format!("ban subject={subject} {details}"));
}
