//! Turning the rules that apply to a request into charges.

use std::borrow::Cow;
use std::sync::Arc;

use super::{CallerTerms, PlanContext, Planner};
use crate::abuse::challenge::is_never_challenged;
use crate::limit::calendar::Calendar;
use crate::limit::counter::stable_hash;
use crate::limit::{ANONYMOUS, DEFAULT};
use crate::rule::Tiers;
use crate::rule::attribute::Attribute;
use crate::rule::facts::Facts;
use crate::rule::key::{Key, Payer};
use crate::text::quoted;
use crate::time::{HOUR, Millis};
use crate::{
    Account, Bill, Caller, Charge, Counter, Hold, Limits, Mode, Plan, Request, Rule, Subject,
    Terms, WindowEnds,
};

/// A plan that is still being built.
#[derive(Default)]
pub(super) struct Draft {
    pub(super) plan: Plan,
    /// What each of a WebSocket's messages is charged.
    pub(super) messages: Vec<Charge>,
    /// Whether an enforced rule wants a pass, and whether a shadow one does.
    pub(super) wants_pass: [bool; 2],
    /// The same for rules that deny.
    pub(super) is_denied: [bool; 2],
    /// The name of the enforced rule that denies, or else wants a pass.
    pub(super) demanding_rule: Option<Arc<str>>,
    /// Whether the request gives an attribute in a rule's `by` too many values to count them all.
    pub(super) has_too_many_keys: bool,
}

impl Planner {
    pub(super) fn facts<'a, R>(
        &'a self,
        request: &'a R,
        caller: Option<&'a Caller>,
    ) -> Facts<'a, R> {
        let verified = caller.map(|caller| caller.subject).or(self.bot);
        let client = verified.unwrap_or_else(|| self.unverified_client());
        let ip = self.addresses.map(|range| range.addr());
        Facts {
            request,
            ip,
            address: self.address,
            client,
            caller,
            labels: &self.labels,
            origins: &self.policy.origins,
        }
    }

    fn unverified_client(&self) -> Subject {
        match self.pass {
            Some(pass) if !pass.is_shared_pass() => pass,
            _ => self.address,
        }
    }

    pub(super) fn add(
        &self,
        draft: &mut Draft,
        rule: &Rule,
        facts: &Facts<'_, impl Request>,
        context: &PlanContext<'_>,
    ) {
        // A count that strangers share, with `on_exceed = "challenge"`, doesn't apply to callers,
        // verified bots or clients with a pass.
        let is_for_strangers =
            rule.challenges_excess && !rule.selector.by.parts().contains(&Attribute::Caller);
        let is_known = || facts.caller.is_some() || self.has_pass() || self.bot.is_some();
        if is_for_strangers && (is_known() || is_never_challenged(facts.request)) {
            return;
        }
        // One count for all of a bot's addresses would leave it worse off than an impostor, so
        // only a rule or an override that names the bot gives it that.
        let is_unnamed_bot = facts.caller.is_none()
            && self.bot.is_some_and(|bot| {
                !rule.selector.names_clients() && overridden(rule, bot, context).is_none()
            });
        let client = if is_unnamed_bot { self.unverified_client() } else { facts.client };
        let Some(mut payers) = rule.selector.payers(&client, facts) else {
            draft.has_too_many_keys |= !self.is_shadow(rule, context);
            return;
        };
        // A shared pass is charged as well as its address. Otherwise any number of addresses could
        // use one such pass.
        if let Some(pass) = self.pass.filter(Subject::is_shared_pass)
            && rule.selector.by == Key::Caller
            && payers.first().is_some_and(|payer| payer.subject == self.address)
        {
            payers.push(pass.into());
        }
        for payer in &payers {
            self.add_for(payer, &client, draft, rule, facts.caller, context);
        }
    }

    pub(super) fn add_for(
        &self,
        payer: &Payer,
        client: &Subject,
        draft: &mut Draft,
        rule: &Rule,
        caller: Option<&Caller>,
        context: &PlanContext<'_>,
    ) {
        let shadow = self.is_shadow(rule, context);
        let is_own = !rule.shared && rule.selector.by.is_the_senders();
        let charge = |counter: &Arc<Counter>, cost| Charge {
            terms: Terms::Within(rule.max_wait),
            shadow,
            tightens: is_own,
            on_store_error: rule.on_store_error.unwrap_or(self.policy.on_store_error),
            prefetch: rule.prefetch.unwrap_or(self.policy.prefetch),
            former_subject: payer.plain.clone(),
            ..Charge::new(payer.subject, counter, cost)
        };
        let has_own_count = caller.is_some() || !self.shares_address();
        // Challenge a client only if a pass would give it a fresh count.
        let challenges =
            rule.challenges_excess && caller.is_none() && has_own_count && self.bot.is_none();
        let strikes = self.may_strike
            && rule.strikes
            && rule.meter.is_none()
            && !shadow
            && is_own
            && has_own_count
            && !challenges;
        // A rule with its own `cost` counts calls, so it ignores the app's amount and reservation.
        let amount = if rule.cost.is_none() { self.amount } else { None };
        let reserves = rule.reserves || amount.is_some_and(|amount| amount.is_reserved);
        let hold = if reserves { Hold::Reservation } else { Hold::Cost };
        let customer = if rule.selector.by.is_a_customers() { caller } else { None };
        let may_be_overridden = [Some(client), Some(&payer.subject), payer.plain.as_deref()];
        let mut counters = counters(rule, may_be_overridden, caller, context);
        if rule.shown.is_some() {
            for counter in counters.to_mut() {
                Arc::make_mut(counter).shown.clone_from(&rule.shown);
            }
        }
        if let Some(caller) = caller {
            let subject = if customer.is_some() { payer.subject } else { caller.subject };
            let tier = rule.tier_name(tier_of(Some(caller)));
            (context.record_terms)(CallerTerms { subject, rule, tier, counters: &counters });
        }
        let billed = if caller.is_some() && self.bills(rule, shadow) { caller } else { None };
        let limits = counters.len();
        let is_unlimited =
            billed.is_some() && self.count_unlimited(&mut counters, rule, tier_of(caller));
        let calendar = self.calendar_for(&counters, rule, customer, context);
        put_on_calendar(&mut counters, &calendar, context.now);
        let longest = || counters[..limits].iter().map(|counter| counter.limit.period.millis).max();
        for (index, counter) in counters.iter().enumerate() {
            let notifies = rule.notify.is_some()
                && index < limits
                && longest() == Some(counter.limit.period.millis);
            let mut charge = Charge {
                notify: if notifies { rule.notify.clone() } else { None },
                // A caller who has used up a limit of an hour or more is not abusive, so earns no
                // strikes.
                strikes: strikes && (caller.is_none() || counter.limit.period.millis < HOUR),
                challenges,
                plan_number: self.plans,
                ..charge(counter, amount.map(|amount| amount.cost).or(rule.cost).unwrap_or(1))
            };
            let bill = billed.and_then(|caller| {
                let overage = rule.pricing.overage_of(tier_of(Some(caller)));
                let bill = Bill::among(counter, &counters, counter.rule_id, overage)?;
                Some(self.with_origin(Bill { is_unlimited, ..bill }, caller, &calendar, shadow))
            });
            // What a customer is billed for counts in full, whatever it is.
            if bill.is_none()
                && let Some(for_parts) = self.counter_for_part(rule, counter)
            {
                charge.capacity = for_parts.limit.capacity;
                charge.counter = for_parts;
                charge.former_subject = None;
                charge.notify = None;
            }
            self.allow_overdraft(&mut charge);
            if rule.takes_holds() || bill.is_some() {
                let account = self.account_for(client, charge.cost);
                let tracking = charge.make_hold(hold);
                tracking.refund_on = rule.refund_on.clone();
                tracking.cost_header.clone_from(&rule.cost_header);
                tracking.account = account;
            }
            if let Some(bill) = bill {
                charge.bill(bill);
                if shadow {
                    // Shadow charges that don't fit aren't made, and the ledger must have them all.
                    charge.shadow = false;
                    charge.never_refuse(true);
                    charge.hide();
                }
            }
            match rule.meter {
                Some(_) => draft.plan.charges.push(charge),
                None => self.include(&mut draft.plan, charge),
            }
        }
        for counter in of_tier(rule, &rule.concurrent, caller, context) {
            // Nobody knows when a slot will be free, so no request waits for one.
            let mut slot =
                Charge { hold: Some(Hold::Slot), terms: Terms::Within(0), ..charge(counter, 1) };
            if rule.shown.is_some() {
                Arc::make_mut(&mut slot.counter).shown.clone_from(&rule.shown);
            }
            self.include(&mut draft.plan, slot);
        }
        for counter in of_tier(rule, &rule.messages, caller, context) {
            let message = charge(counter, 1);
            if !draft.messages.iter().chain(&self.messages).any(|other| other.is_same_as(&message))
            {
                draft.messages.push(message);
            }
        }
        if !shadow && (rule.denies || rule.challenges && !draft.is_denied[0]) {
            draft.demanding_rule = Some(Arc::clone(&rule.name));
        }
        draft.wants_pass[usize::from(shadow)] |= rule.challenges;
        draft.is_denied[usize::from(shadow)] |= rule.denies;
    }

    /// Whether `rule` only counts and reports, as the policy or an operator has said.
    #[inline]
    pub(super) fn is_shadow(&self, rule: &Rule, context: &PlanContext<'_>) -> bool {
        match context.manual.and_then(|manual| manual.mode_of(&rule.name, context.now)) {
            Some(mode) => mode == Mode::Shadow,
            None => rule.is_shadow(self.policy.mode),
        }
    }

    /// The account of a charge that the app has given an id. Two clients may use the same id.
    fn account_for(&self, client: &Subject, cost: u64) -> Option<Account> {
        let id = self.amount.map(|amount| amount.id).filter(|&id| id != 0)?;
        let id = stable_hash(&[&id.to_le_bytes(), client.as_str().as_bytes()]);
        Some(Account { id, total: cost, paid: 0, is_once: true })
    }

    fn shares_address(&self) -> bool {
        self.pass.is_some_and(|pass| pass.is_shared_pass())
    }

    /// Adds `charge` to the plan. Rules that share a name share their counts, so only the strictest
    /// of them is charged, once.
    fn include(&self, plan: &mut Plan, charge: Charge) {
        let laxity = |c: &Charge| (c.shadow, c.capacity, c.counter.limit.amount);
        match plan.charges.iter_mut().find(|other| other.is_same_as(&charge)) {
            Some(other) => {
                let cost = other.cost.max(charge.cost);
                let held = if other.hold.is_some() { &*other } else { &charge };
                let hold = held.hold;
                let tracking = held.tracking.clone();
                if laxity(&charge) < laxity(other) {
                    *other = charge;
                }
                other.cost = cost;
                other.tracking = tracking;
                match hold {
                    Some(kind) if other.tracking.is_some() => {
                        other.make_hold(kind);
                    }
                    _ => other.hold = hold,
                }
            }
            None => {
                let key = (charge.counter.id, charge.subject);
                let earlier = self.charged.iter().filter(|&&(id, subject, _)| (id, subject) == key);
                match earlier.map(|&(.., cost)| cost).reduce(|a, b| a + b) {
                    None => plan.charges.push(charge),
                    Some(paid) if paid < charge.cost => {
                        plan.charges.push(Charge { cost: charge.cost - paid, ..charge })
                    }
                    Some(_) => {}
                }
            }
        }
    }
}

fn put_on_calendar(counters: &mut Cow<'_, [Arc<Counter>]>, calendar: &Calendar, now: Millis) {
    if calendar.zone.is_none() && calendar.anchor.is_none() {
        return;
    }
    for index in 0..counters.len() {
        if let Some(ends) = WindowEnds::of(&counters[index].limit, calendar, now) {
            Arc::make_mut(&mut counters.to_mut()[index]).limit.ends = ends;
        }
    }
}

/// The counters to charge. They are the tier's, as changed in turn by an operator's overrides for
/// everyone and for the tier, by the caller's own limits, and by an override for the first of the
/// `subjects` that has one.
fn counters<'a>(
    rule: &'a Rule,
    subjects: [Option<&Subject>; 3],
    caller: Option<&Caller>,
    context: &PlanContext<'_>,
) -> Cow<'a, [Arc<Counter>]> {
    let own = caller.and_then(|caller| caller.own_limits(&rule.name));
    let set =
        subjects.into_iter().flatten().find_map(|&subject| overridden(rule, subject, context));
    let mut general = Vec::new();
    if context.manual.is_some_and(|manual| manual.overrides.has_general) {
        let subjects = rule.limits.general_subjects(tier_of(caller));
        general.extend(subjects.into_iter().filter_map(|each| overridden(rule, each, context)));
    }
    if own.is_none() && set.is_none() && general.is_empty() {
        return of_tier(rule, &rule.limits, caller, context).into();
    }
    let mut counters = rule.limits.of(tier_of(caller)).0.to_vec();
    let own = own.map(|limits| (Counter::OWN, limits.as_ref().map_err(String::clone)));
    let as_override = |limits| (Counter::OVERRIDE, Ok(limits));
    for (kind, limits) in
        general.into_iter().map(as_override).chain(own).chain(set.map(as_override))
    {
        let replaced: Vec<_> = counters.iter().map(|c| c.limit).chain(rule.limits()).collect();
        match limits.and_then(|l| l.resolve_like(&replaced, rule.algorithm).map_err(|m| m.message))
        {
            Ok(limits) => Counter::replace(&mut counters, &rule.name, kind, &limits),
            Err(why) => {
                let who = caller.map_or("a client", Caller::subject);
                warn(rule, context, &format!("{who} keeps their tier's limit: {why}"));
            }
        }
    }
    counters.into()
}

fn overridden<'a>(rule: &Rule, subject: Subject, context: &PlanContext<'a>) -> Option<&'a Limits> {
    let overrides = &context.manual?.overrides;
    if overrides.is_empty() {
        return None;
    }
    overrides.find(subject, &rule.name, context.now)
}

fn tier_of(caller: Option<&Caller>) -> &str {
    caller.map_or(ANONYMOUS, |caller| caller.tier().unwrap_or(DEFAULT))
}

fn of_tier<'a>(
    rule: &Rule,
    tiers: &'a Tiers,
    caller: Option<&Caller>,
    context: &PlanContext<'_>,
) -> &'a [Arc<Counter>] {
    let wanted = tier_of(caller);
    let (counters, stands_in) = tiers.of(wanted);
    if stands_in {
        let wanted = quoted(wanted);
        let what =
            format!(r#"it has no limit for the tier {wanted}, so "anonymous" applies: add one"#);
        warn(rule, context, &what);
    }
    counters
}

fn warn(rule: &Rule, context: &PlanContext<'_>, what: &str) {
    (context.warn)(format!("rule {}: {what}", quoted(&rule.name)));
}
