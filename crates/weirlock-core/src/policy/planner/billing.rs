//! Which of a customer's charges have a balance, and are recorded in the ledger.

use std::borrow::Cow;
use std::sync::Arc;

use super::{PlanContext, Planner};
use crate::limit::calendar::Calendar;
use crate::{Bill, Caller, Counter, Limit, Limits, MAX_AMOUNT, Origin, Rule, Shown};

impl Planner {
    /// Whether a verified caller's quotas under `rule` have balances. An operator's switch to shadow
    /// mode doesn't end those.
    pub(super) fn bills(&self, rule: &Rule, is_shadow: bool) -> bool {
        let is_wanted = self.policy.storage.ledger.is_some() || !rule.pricing.overage.is_empty();
        let is_check = !self.is_http && rule.meter.is_none();
        let is_on_trial = is_shadow && rule.is_shadow(self.policy.mode);
        is_wanted && !is_check && rule.counts_customers() && !is_on_trial
    }

    /// If the ledger records `rule`, and a customer of this `tier` has no quota among their `counters`,
    /// adds one that only counts, by the month or longer. Returns whether it has.
    pub(super) fn count_unlimited(
        &self,
        counters: &mut Cow<'_, [Arc<Counter>]>,
        rule: &Rule,
        tier: &str,
    ) -> bool {
        if self.policy.storage.ledger.is_none() || counters.iter().any(|c| c.limit.is_quota()) {
            return false;
        }
        // The other tiers' quota has the same id, so the count survives a change of tier.
        let model = match Counter::longest_quota(rule.limits.counters()) {
            Some(counter) if counter.limit.period.months > 0 => Counter::clone(counter),
            None if rule.meter.is_none() => return false,
            _ => monthly_counter(rule),
        };
        let limit = Limit { amount: MAX_AMOUNT, capacity: MAX_AMOUNT, ..model.limit };
        let shown = Some(Shown::NOT_AT_ALL.into());
        counters.to_mut().push(Counter { limit, tier: tier.into(), shown, ..model }.into());
        true
    }

    /// The `bill`, with what the ledger records of it if there is a ledger.
    pub(super) fn with_origin(
        &self,
        bill: Bill,
        caller: &Caller,
        calendar: &Calendar,
        is_waived: bool,
    ) -> Bill {
        if self.policy.storage.ledger.is_none() {
            return bill;
        }
        let labels = if bill.is_main { self.labels.clone() } else { Vec::new() };
        let origin =
            Origin { caller: caller.subject, labels, is_waived, calendar: calendar.clone() };
        Bill { origin: Some(origin), ..bill }
    }

    /// What the `customer`'s quotas under `rule` follow.
    pub(super) fn calendar_for(
        &self,
        counters: &[Arc<Counter>],
        rule: &Rule,
        customer: Option<&Caller>,
        context: &PlanContext<'_>,
    ) -> Calendar {
        let zone = rule.timezone.as_ref().or(self.policy.timezone.as_ref()).cloned();
        match customer.and_then(|caller| caller.anchor.as_ref()) {
            Some(Ok(anchor)) => {
                let billed_months = self.billed_months(counters, rule);
                return Calendar { zone, anchor: Some(anchor.clone()), billed_months };
            }
            Some(Err(_)) => (context.warn)(
                "a token's billing anchor can't be read, so it has none: give Unix seconds, or a \
                 time like 2026-01-31T09:00:00Z"
                    .into(),
            ),
            None => {}
        }
        Calendar { zone, ..Calendar::default() }
    }

    /// If any of the `counters` is a quota of weeks: the months of the shortest quota that renews
    /// beside it, under the same rule or meter. Otherwise 0.
    fn billed_months(&self, counters: &[Arc<Counter>], rule: &Rule) -> u64 {
        if counters.iter().all(|c| !c.limit.is_quota() || c.limit.period.months > 0) {
            return 0;
        }
        let on_meter = |other: &&Arc<Rule>| rule.meter.is_some() && other.meter == rule.meter;
        let of_meter = self.policy.rules.iter().filter(on_meter).flat_map(|other| other.limits());
        let limits = counters.iter().map(|c| c.limit).chain(rule.limits()).chain(of_meter);
        let months = limits.filter(Limit::is_quota).map(|limit| limit.period.months);
        months.filter(|&months| months > 0).min().unwrap_or(0)
    }
}

fn monthly_counter(rule: &Rule) -> Counter {
    let limits = "1/month".parse::<Limits>().and_then(|limits| limits.resolve(None));
    Counter::clone(&Counter::list(&rule.name, "", &limits.expect("it is valid"))[0])
}
