//! Which limits a subject has under each rule, and what it has used of them.

use std::sync::Arc;

use weirlock_core::abuse::entry::{Effect, Entry};
use weirlock_core::abuse::risk::{Risk, Scoring};
use weirlock_core::internal::DecisionInternals;
use weirlock_core::time::{DAY, Millis};
use weirlock_core::{
    ANONYMOUS, Bill, Charge, Counter, Decision, Limits, Outcome, Plan, Subject, SubjectKind, Usage,
};

use super::blocker::Shortfall;
use crate::control::Control;
use crate::control::audit::Refilled;
use crate::control::record::Terms;
use crate::control::rules::{PublishedRule, RuleKind, Settings, StoredCounter};
use crate::fault::Fault;
use crate::limit_usage::LimitUsage;

const CHARGES_IN_A_LOOK: usize = 200;

/// One limit, and what a subject has used of it.
pub(super) struct Count {
    pub(super) charge: Charge,
    pub(super) kind: RuleKind,
    usage: Usage,
    at: Millis,
}

/// What an operator has set under one rule.
pub(super) struct Overrides {
    /// For everyone and for the client's tier, the weakest first.
    pub(super) general: Vec<Limits>,
    pub(super) own: Option<Limits>,
}

/// The counters that `rule` has for this `client`, who last had these `terms`. If the client's tier
/// is unknown, there is one for each tier that it may have.
pub(super) fn counters_for(
    rule: &PublishedRule,
    client: Subject,
    terms: Option<&Terms>,
    overrides: &Overrides,
) -> Vec<Arc<Counter>> {
    let mut all = Vec::new();
    for tier in possible_tiers(rule, client, terms) {
        let mut counters = tier.to_vec();
        if rule.can_be_overridden() {
            overrides.general.iter().for_each(|set| apply_override(&mut counters, rule, set));
            let own_limits = terms.map_or(&[][..], |terms| &terms.own_limits);
            if !own_limits.is_empty() {
                Counter::replace_with(&mut counters, own_limits.to_vec());
            }
            overrides.own.iter().for_each(|set| apply_override(&mut counters, rule, set));
        }
        all.extend(counters);
    }
    all
}

fn apply_override(counters: &mut Vec<Arc<Counter>>, rule: &PublishedRule, set: &Limits) {
    let replaced = counters.iter().chain(rule.tiers.counters());
    let replaced: Vec<_> = replaced.map(|counter| counter.limit).collect();
    if let Ok(limits) = set.resolve_like(&replaced, rule.options.algorithm) {
        Counter::replace(counters, &rule.name, Counter::OVERRIDE, &limits);
    }
}

/// The bill for `counter`, if the `owner` could have a balance under it.
pub(super) fn bill_for(
    rule: &PublishedRule,
    owner: Subject,
    terms: Option<&Terms>,
    counter: &Counter,
    counters: &[Arc<Counter>],
) -> Option<Bill> {
    if rule.kind != RuleKind::Limit || !rule.pricing.customers.include(&owner) {
        return None;
    }
    let tier = terms.and_then(|terms| terms.tier.as_deref()).unwrap_or(&counter.tier);
    Bill::among(counter, counters, Counter::id_of_rule(&rule.name), rule.pricing.overage_of(tier))
}

fn possible_tiers<'a>(
    rule: &'a PublishedRule,
    client: Subject,
    terms: Option<&Terms>,
) -> Vec<&'a [Arc<Counter>]> {
    let kind = client.kind();
    let known = match terms.and_then(|terms| terms.tier.as_deref()) {
        None if kind.is_anonymous() => Some(ANONYMOUS),
        recorded => recorded,
    };
    if let Some(counters) = known.and_then(|tier| rule.tiers.find(tier)) {
        return vec![counters];
    }
    let is_verified = kind.is_caller() || kind == SubjectKind::Group;
    let mut tiers: Vec<_> = rule.tiers.0.iter().collect();
    if is_verified && tiers.len() > 1 {
        tiers.retain(|(name, _)| !name.eq_ignore_ascii_case(ANONYMOUS));
    }
    match tiers[..] {
        // An own limit or an override applies even so.
        [] => vec![&[]],
        _ => tiers.iter().map(|(_, counters)| &counters[..]).collect(),
    }
}

/// The limits of the `subject`'s override under `rule`, if that is among the `entries`.
pub(super) fn override_among(entries: &[Entry], subject: Subject, rule: &str) -> Option<Limits> {
    entries.iter().find_map(|entry| match &entry.effect {
        Effect::Limit { rule: name, limit } if entry.subject == subject && name == rule => {
            limit.parse().ok()
        }
        _ => None,
    })
}

/// What has been used under these `charges`, whose costs are zero. Those of one count come together,
/// the smallest limit first.
pub(super) fn look_up(
    control: &mut dyn Control,
    mut charges: Vec<(Charge, RuleKind)>,
) -> Result<Vec<Count>, Fault> {
    charges.sort_by_key(|(Charge { counter, .. }, _)| {
        (counter.rule.clone(), counter.limit.period.millis, counter.id, counter.limit.amount)
    });
    charges.dedup_by(|(a, _), (b, _)| a.counter == b.counter);
    let mut counts = Vec::new();
    for charges in charges.chunks(CHARGES_IN_A_LOOK) {
        let mut looks: Plan = charges.iter().map(|(charge, _)| charge.look()).collect();
        let Outcome { usages, now, .. } = control.look(&mut looks)?;
        for (((charge, kind), look), usage) in charges.iter().zip(looks.charges).zip(usages) {
            let charge =
                Charge { tracking: look.tracking, capacity: look.capacity, ..charge.clone() };
            counts.push(Count { charge, kind: *kind, usage, at: now });
        }
    }
    Ok(counts)
}

impl Count {
    /// `None` if nothing is used, and there are no credits.
    pub(super) fn used(&self) -> Option<LimitUsage> {
        let usage = self.usage();
        (usage.used + usage.credits > 0).then_some(usage)
    }

    pub(super) fn usage(&self) -> LimitUsage {
        let (plan, outcome) = self.as_plan(Risk::default());
        LimitUsage::all(&plan, &outcome).next().expect("the plan has a charge")
    }

    /// What it would take to undo a reset, if the limit is for a day or more.
    pub(super) fn refilled(&self) -> Option<Refilled> {
        let counter = &self.charge.counter;
        if counter.limit.period.millis < DAY || self.kind == RuleKind::BuiltIn {
            return None;
        }
        let billing = self.charge.billing().filter(|billing| billing.was_stored);
        let load = counter.limit.load(self.usage, self.at);
        Some(Refilled {
            rule: counter.rule.to_string(),
            counter: StoredCounter::of(counter),
            used: billing.map_or(load, |billing| billing.balance.used),
            expires: self.usage.expires,
            balance: billing.map(|b| (b.bill.balance_id, b.balance.credited, b.balance.overage)),
        })
    }

    /// Decides as a real request would. The catalog holds every route's limits, so a limit that the
    /// subject hasn't used is a blocker only if it has refused a cost above 1.
    pub(super) fn shortfall(
        &self,
        cost: u64,
        risk: Risk,
        settings: Settings,
    ) -> Option<Shortfall<'_>> {
        let Charge { subject: owner, ref counter, challenges, .. } = self.charge;
        let (mut plan, outcome) = self.as_plan(risk);
        plan.charges[0].cost = cost;
        plan.charges[0].tightens = self.charge.billing().is_none()
            && matches!(self.kind, RuleKind::Limit | RuleKind::Concurrent | RuleKind::BuiltIn);
        let fits_untightened = plan.charges[0].fits(self.usage, self.at);
        plan.scoring = Some(Scoring {
            tighten_at: settings.tighten_at,
            ignores_logins: true,
            ..Scoring::of(owner)
        });
        plan.tighten(&risk);
        let decision = Decision::new(&plan, &outcome, 0);
        let has_balance = self.charge.billing().is_some_and(|billing| billing.was_stored);
        let is_used = cost > 1
            || has_balance
            || counter.limit.amount == 0 && self.charge.billing().is_some()
            || counter.limit.load(self.usage, self.at) > 0
            || self.usage.has_holds();
        if !is_used || decision.is_allowed() {
            return None;
        }
        Some(Shortfall {
            owner,
            counter,
            kind: self.kind,
            cost,
            wait: decision.retry_after,
            usage: self.usage,
            run_out: plan.charges[0].run_out(),
            challenges,
            tightened_to: fits_untightened.then_some(plan.charges[0].capacity),
        })
    }

    fn as_plan(&self, risk: Risk) -> (Plan, Outcome) {
        let usages = [self.usage].into_iter().collect();
        let outcome = Outcome { now: self.at, usages, risk, ..Outcome::default() };
        (Plan::from_iter([self.charge.clone()]), outcome)
    }
}
