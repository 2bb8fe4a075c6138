//! The rest of a visit, once it is decided: the app's calls, the response, and the end.

use weirlock_core::abuse::risk::MAX_SCORE;
use weirlock_core::decision::headers::{OwnHeaders, Put};
use weirlock_core::decision::response::{PROBLEM_JSON, Problem};
use weirlock_core::overload::Ending;
use weirlock_core::{Charge, Hold, Routing, Verdict};

use super::redirect::FREE_REDIRECTS;
use super::{Rules, Visit};
use crate::charging::Receipt;
use crate::login::{Attempt, Login, LoginGuard};
use crate::reply::Reply;
use crate::store::Purpose;

/// What one decision has charged, and the route's own rules in that decision.
pub(super) type Paid = (Receipt, Rules);

impl Visit {
    /// The default response to a refused request, without [the headers](Self::headers).
    pub fn refusal(&self) -> Reply {
        let problem = Problem::of(&self.decision).expect("the request is refused");
        match &self.page {
            Some(page) => page.refusal(problem.status, &self.decision, self.counted()),
            None => Reply::new(problem.status, PROBLEM_JSON, problem.body(&[])),
        }
    }

    /// Calls `put` with each header that the response should get, beside the app's `own`.
    pub fn headers(&self, own: &OwnHeaders, put: Put<'_>) {
        self.policy().headers.write(&self.decision, own, put);
        if self.is_cross_origin {
            self.policy().headers.expose(&self.decision, put);
        }
    }

    /// Whether the door must report the response's status and its end.
    pub fn follows_response(&self) -> bool {
        self.open.is_some()
            || self.is_timed()
            || self.planner.awaits_status()
            || self.attempt.is_some()
    }

    /// Whether it holds slots or costs, which are settled only at the response's end.
    pub fn has_open_charges(&self) -> bool {
        self.open.is_some()
    }

    /// Whether the route that the request has reached makes any difference.
    pub fn wants_routing(&self) -> bool {
        self.planner.awaits_status()
    }

    /// Takes in the response's `status`, whether it is the app's or our own. Only the first call
    /// counts, and it never waits for the store.
    pub fn responded(&mut self, status: u16, routing: Routing) {
        if std::mem::replace(&mut self.has_responded, true) {
            return;
        }
        self.attempt = None;
        self.in_flight.iter_mut().for_each(|request| request.end(Ending::Answered(status)));
        let engine = &self.engine;
        let planner = &self.planner;
        if let Some(open) = self.open() {
            open.responded(status);
        }
        if self.is_off() {
            return;
        }
        let scoring =
            self.decision.is_allowed().then(|| planner.scoring_for(status, routing, &engine.site));
        if let Some(scoring) = scoring.flatten() {
            engine.decider.count(scoring.into(), |_, _| {});
        }
        let Some(surge) = planner.surge() else { return };
        let login = match (self.decision.verdict, planner.login_failed(status)) {
            (Verdict::Allow, Some(true)) => Login::Failed,
            (Verdict::Allow, Some(false)) => Login::Succeeded { has_pass: planner.has_pass() },
            // Count challenges too, or a surge would seem to end as soon as it stopped the logins.
            // Count them only during a surge, so that one client that is challenged for its own
            // risk can't start a surge for everybody.
            (Verdict::Challenge, _) if engine.login.is_surging(surge) => Login::Challenged,
            _ => return,
        };
        engine.login.count_login(surge, planner.address(), login);
    }

    /// Takes in the `Location` of a response, before its status is reported.
    pub fn redirected(&mut self, status: u16, location: &[u8]) {
        if self.target.is_repeated_by(status, location)
            && self.engine.host.spend(self.address(), &FREE_REDIRECTS, 1).is_none()
        {
            self.refund_all();
        }
    }

    /// Frees the request's concurrent slots, as the response's last byte goes.
    pub fn release(&self) {
        if let Some(open) = self.open() {
            open.release();
        }
    }

    /// Ends the request, and settles what is open.
    pub fn close(&mut self) {
        self.in_flight = None;
        if let Some(open) = self.open() {
            open.close();
        }
    }

    /// Adds `points` to the risk of the client, if it is scored. This never waits for the store.
    pub fn add_risk(&self, points: u8) {
        if let Some(scoring) = self.planner.scoring_of(points.min(MAX_SCORE))
            && !self.is_off()
        {
            self.engine.decider.count(scoring.into(), |_, _| {});
        }
    }

    /// The request's attempt on the account with this name. Its decision is an `Input::Answer`.
    pub fn login_attempt(&self, guard: &LoginGuard, name: &str) -> Attempt {
        let is_allowed =
            self.is_off() || self.engine.with_context(|context| self.planner.is_allowed(context));
        guard.attempt(&self.engine.decider, &self.planner, is_allowed, name)
    }

    /// Says that the request's credentials were wrong, or right, whatever its status will be.
    pub fn note_login(&mut self, failed: bool) {
        self.planner.note_login(failed);
        if !failed && let Some(attempt) = &mut self.attempt {
            attempt.confirm();
        }
    }

    /// Says that the request has made this `attempt`, which has failed unless the app says otherwise.
    pub fn note_attempt(&mut self, attempt: &Attempt) {
        self.planner.note_login(true);
        self.attempt = attempt.unconfirmed();
    }

    /// Says that the request tries no password, whatever its route and its status.
    pub fn note_no_login(&mut self) {
        self.planner.note_no_login();
    }

    /// Records what a decision has charged. A route's own rules are charged together or not at all,
    /// so a refusal refunds the route's rules in earlier decisions.
    ///
    /// The first decision's charges stay, because they must count requests that never get as far as
    /// a caller. The exceptions are a verified caller's quotas and, after a refusal on rules with a
    /// computed cost, the route's own rules.
    pub(super) fn keep_receipt(&mut self, receipt: Receipt) {
        let rules = std::mem::take(&mut self.rules);
        if !self.decision.is_allowed() && !rules.is_empty() {
            self.refund_quotas();
            let standing = usize::from(!rules.iter().any(|rule| rule.has_computed_cost()));
            for (earlier, own) in
                self.paid.drain(standing.min(self.paid.len())..).collect::<Vec<_>>()
            {
                self.refund(&earlier, |c| own.iter().any(|rule| is_cost_of(rule.name(), c)));
            }
        }
        self.paid.push((receipt, rules));
    }

    /// Gives a verified caller's quotas back, for a request that wasn't served. Rates and caps stay
    /// charged, so that they still stop a flood.
    pub(crate) fn refund_quotas(&mut self) {
        if self.caller.is_none() {
            return;
        }
        let is_quota = |c: &Charge| c.hold != Some(Hold::Slot) && c.counter.limit.is_quota();
        let mut paid = std::mem::take(&mut self.paid);
        for (receipt, _) in &mut paid {
            self.refund(receipt, is_quota);
            receipt.charges.retain(|charge| !is_quota(charge));
        }
        self.paid = paid;
    }

    pub(super) fn refund_all(&mut self) {
        for (paid, _) in std::mem::take(&mut self.paid) {
            self.refund(&paid, |charge| charge.hold != Some(Hold::Slot));
        }
    }

    fn refund(&self, paid: &Receipt, wanted: impl Fn(&Charge) -> bool) {
        let was_made =
            |c: &Charge| c.cost > 0 && (!c.shadow || self.decision.shadow_verdict.is_none());
        for charge in paid.charges.iter().filter(|charge| was_made(charge) && wanted(charge)) {
            if let Some(open) = self.open()
                && charge.hold.is_some()
            {
                open.settle(|held, _| held.is_same_as(charge).then_some(0));
            } else {
                let at = charge.moment_after(paid.at, paid.delay);
                let plan = [charge.refund(at)].into_iter().collect();
                self.engine.decider.send(plan, Purpose::Only(paid.charged_in), |_, _| {});
            }
        }
    }
}

fn is_cost_of(rule: &str, charge: &Charge) -> bool {
    charge.hold != Some(Hold::Slot) && *charge.counter.rule == *rule
}
