//! Charging meters from the app's code, and settling reservations.

use std::time::Duration;

use weirlock_core::internal::QuotaInternals;
use weirlock_core::time::Millis;
use weirlock_core::{
    Amount, Caller, Charge, Decision, Hold, Labels, MAX_AMOUNT, MAX_PAUSE, Planner, Request,
    Subject,
};

use super::{Input, Next, Rules, State, Visit, Who};
use crate::Error;
use crate::charging::Pending;

/// Some of a visit's charges that can be settled.
#[derive(Debug, Clone, Copy)]
pub enum Reserved<'a> {
    /// Those of the rule with this name.
    Rule(&'a str),
    /// The reservations of the plan with this number, which has charged a meter.
    Plan(u16),
}

impl<'a> From<&'a str> for Reserved<'a> {
    fn from(rule: &'a str) -> Self {
        Self::Rule(rule)
    }
}

impl Reserved<'_> {
    fn covers(self, charge: &Charge) -> bool {
        charge.hold == Some(Hold::Reservation)
            && match self {
                Self::Rule(name) => *name == *charge.counter.rule,
                Self::Plan(number) => number == charge.plan_number,
            }
    }
}

impl Visit {
    /// The verified caller, if there is one.
    pub fn caller(&self) -> Option<&Caller> {
        self.caller.as_deref()
    }

    /// The request's subject: the caller, or else the pass, or else the address.
    pub fn client(&self) -> Subject {
        self.planner.client()
    }

    /// [`Self::client`], or the key of the limit that refused the request, if that limit counts by
    /// something else.
    pub(super) fn counted(&self) -> Subject {
        let quota = if self.decision.is_allowed() { None } else { self.decision.quota.as_ref() };
        quota.and_then(|quota| quota.key(self.client(), self.address())).unwrap_or(self.client())
    }

    /// The input that starts a decision on `rules`, and the number of its plan.
    pub fn prepare(
        &mut self,
        rules: Rules,
        mut amount: Option<Amount>,
        labels: Labels,
    ) -> (Input, u16) {
        // The cost may come from a client, so a cost that is too large is a refusal, not an error.
        if let Some(amount) = &mut amount {
            amount.cost = amount.cost.min(MAX_AMOUNT + 1);
        }
        self.planner.prepare(amount, labels);
        let who =
            if self.planner.is_http() { Who::Known } else { Who::This(self.caller().cloned()) };
        (Input::Decide(rules, who), self.planner.next_plan_number())
    }

    /// The rules that a charge of `meter` meets.
    pub fn rules_of(&self, meter: &str, request: &impl Request) -> Result<Rules, Error> {
        self.engine.source.use_meter(meter)?;
        let rules: Rules = self.policy().metered(meter, request).cloned().collect();
        self.check_groups(meter, &rules)?;
        Ok(rules)
    }

    /// Adds to what these charges have really cost.
    pub fn spend<'a>(&self, reserved: impl Into<Reserved<'a>>, amount: u64) {
        let reserved = reserved.into();
        if let Some(open) = self.open() {
            open.spend(amount, |charge| reserved.covers(charge));
        }
    }

    /// Settles these charges at `total`, or else at what was spent. Only the first call counts.
    pub fn settle<'a>(&self, reserved: impl Into<Reserved<'a>>, total: Option<u64>) {
        let reserved = reserved.into();
        let total = |c: &Charge, spent| reserved.covers(c).then(|| total.or(spent).unwrap_or(0));
        if let Some(open) = self.open() {
            open.settle(total);
        }
    }

    /// Settles the rules that have a `cost_header`. `find` gives a field of the response by its name
    /// in lower case. Call this for the headers, and again for any trailers.
    pub fn take_costs<V: AsRef<[u8]>>(&self, status: u16, find: impl Fn(&str) -> Option<V>) {
        let Some(open) = self.open() else { return };
        open.settle_as_reported(status, |name| {
            let cost = String::from_utf8_lossy(find(name)?.as_ref()).trim().parse().ok();
            if cost.is_none() {
                let effect = "so its request has paid the rule's whole cost";
                self.engine.warn(format!("a response's {name} is no whole number, {effect}"));
            }
            cost
        });
    }

    /// For a request that goes on upstream, but whose response nobody will see: each reservation is paid in full.
    #[cfg(feature = "tower")]
    pub(crate) fn assume_success(&self) {
        if let Some(open) = self.open() {
            open.responded(200);
        }
    }

    /// Lets no new hold be taken on these charges' counts for this `length` of time, on any host.
    pub fn pause(&self, reserved: Reserved<'_>, length: Duration) -> Result<(), Error> {
        if length.as_millis() > MAX_PAUSE.into() {
            return Err(Error::Argument("a pause lasts for a day at most".into()));
        }
        let length = length.as_millis() as Millis;
        let open = self.open();
        if !open.is_some_and(|open| open.pause(length, self.client(), |c| reserved.covers(c)))
            && !self.is_off()
        {
            self.engine.warn("a pause had no effect, because no limit applied to its hold".into());
        }
        Ok(())
    }

    /// What to wait for, if the store has yet to answer a settlement. The settlement is safe even so,
    /// but a process that may be frozen or thrown away should wait.
    pub fn settlement(&self) -> Option<Pending> {
        self.open()?.settlement()
    }

    /// The same as a visit of its own, for a door that has no other way to wait.
    pub fn settling(&self) -> Option<(Self, Next)> {
        let pending = self.settlement()?;
        let planner = Planner::outside_http(self.policy().clone(), self.address(), 0);
        let visit = Self { state: State::Settlement, ..Self::of(&self.engine, planner) };
        Some((visit, Next::AskStore(pending)))
    }

    /// The decision, with the numbers of the tightest limit among these charges.
    pub fn decision_on(&self, reserved: Reserved<'_>) -> Decision {
        let mut decision = self.decision.clone();
        decision.quota = self.open().and_then(|open| open.quota(|c| reserved.covers(c)));
        decision
    }
}
