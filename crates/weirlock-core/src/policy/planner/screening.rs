//! What the policy's lists and the operator's bans and allowances decide, before any limit.

use super::charges::Draft;
use super::{PlanContext, Planned, Planner, RequestKind};
use crate::abuse::manual::{Kind, Manual};
use crate::internal::DecisionInternals;
use crate::request::networks::Networks;
use crate::time::Millis;
use crate::{Caller, Decision, Hold, Mode, Request, Rule, Subject, Verdict};

impl Planner {
    /// Applies the policy's `deny` and `allow` lists.
    #[inline]
    pub(super) fn consult_lists(&mut self, is_listed: impl Fn(&Networks) -> bool) {
        let is_denied = is_listed(&self.policy.deny);
        if is_denied && self.policy.mode == Mode::Shadow {
            self.shadow_verdict = Some(Verdict::Deny);
        }
        if is_denied && self.policy.mode == Mode::Enforce {
            self.kind = RequestKind::Denied;
        } else if is_listed(&self.policy.allow) {
            self.kind = RequestKind::Allowed;
        }
    }

    /// Whether the policy or an operator has exempted the address from every limit.
    pub fn is_allowed(&self, context: &PlanContext<'_>) -> bool {
        self.allows(self.address, context)
    }

    /// Whether the address, or `client` at that address, is exempt from every limit.
    pub fn allows(&self, client: Subject, context: &PlanContext<'_>) -> bool {
        let allows =
            |m: &Manual| m.find(Kind::Allow, self.addresses, client, context.now).is_some();
        self.kind == RequestKind::Allowed || context.manual.is_some_and(allows)
    }

    /// Whether the caller must be identified. `has_rules` says whether the route has its own rules.
    pub fn wants_caller(&self, has_rules: bool, context: &PlanContext<'_>) -> bool {
        let bans_whoever_calls = |manual: &Manual| {
            let find =
                |kind| manual.find(kind, self.addresses, self.address, context.now).is_some();
            let enforced = self.policy.mode == Mode::Enforce;
            enforced && !manual.allows_a_caller() && find(Kind::Ban) && !find(Kind::Allow)
        };
        match self.kind {
            RequestKind::Ordinary => !context.manual.is_some_and(bans_whoever_calls),
            RequestKind::Exempt => has_rules,
            RequestKind::Denied
            | RequestKind::Allowed
            | RequestKind::Preflight
            | RequestKind::Gate { .. } => false,
        }
    }

    /// Whether the policy's lists alone decide, whatever a store holds.
    pub fn is_settled(&self, has_rules: bool) -> bool {
        match self.kind {
            RequestKind::Denied | RequestKind::Allowed => true,
            RequestKind::Exempt => !has_rules,
            RequestKind::Preflight | RequestKind::Gate { .. } | RequestKind::Ordinary => false,
        }
    }

    /// The decision, if the policy's lists or an operator's ban or allowance make it without a
    /// limit.
    pub(super) fn screen(
        &mut self,
        client: Subject,
        has_rules: bool,
        context: &PlanContext<'_>,
    ) -> Option<Decision> {
        if self.kind == RequestKind::Denied {
            return Some(Decision::refusal(Verdict::Deny, None));
        } else if self.is_settled(has_rules) {
            return Some(Decision::default());
        }
        let manual = context.manual?;
        let now = context.now;
        if manual.find(Kind::Allow, self.addresses, client, now).is_some() {
            self.kind = RequestKind::Allowed;
            return Some(Decision::default());
        }
        let of_pass = || manual.find(Kind::Ban, None, self.pass?, now);
        let end = manual.find(Kind::Ban, self.addresses, client, now).or_else(of_pass)?;
        if self.policy.mode == Mode::Shadow {
            self.shadow_verdict.get_or_insert(Verdict::Ban);
            return None;
        }
        Some(Decision::refusal(Verdict::Ban, (end < Millis::MAX).then(|| end - now)))
    }

    /// Counts usage that nothing may refuse: a forced charge, or that of a subject with an allowance.
    ///
    /// Meters and reservations always count. Under an operator's allowance, so do the limits of the
    /// subject and its groups, but not those that it shares with strangers.
    #[cold]
    pub(super) fn plan_without_refusals<'a>(
        &mut self,
        request: &impl Request,
        caller: Option<&Caller>,
        rules: impl Iterator<Item = &'a Rule>,
        context: &PlanContext<'_>,
    ) -> Planned {
        let is_forced = self.amount.is_some_and(|amount| amount.is_forced);
        let allows = |m: &Manual| m.find(Kind::Allow, self.addresses, self.client, context.now);
        let has_allowance = context.manual.and_then(allows).is_some();
        let matches = std::mem::take(&mut self.matches);
        let mut draft = Draft::default();
        let facts = self.facts(request, caller);
        let mut add = |rule: &Rule| {
            let by = &rule.selector.by;
            let is_own = !rule.shared && (by.is_the_senders() || by.is_a_customers());
            if rule.meter.is_some() || rule.reserves || has_allowance && is_own {
                self.add(&mut draft, rule, &facts, context);
            }
        };
        matches.iter().for_each(|&index| add(&self.policy.rules[index]));
        rules.for_each(add);

        let mut plan = draft.plan;
        plan.charges.retain(|charge| charge.hold != Some(Hold::Slot));
        for charge in &mut plan.charges {
            // A rate or a cap stops at its limit, or the subject would be shut out long after its
            // allowance.
            charge.never_refuse(is_forced || charge.counter.limit.is_quota());
            if !is_forced {
                charge.hide();
            }
        }
        self.charged.extend(plan.charges.iter().map(|c| (c.counter.id, c.subject, c.cost)));
        if plan.is_empty() { Planned::Decided(Decision::default()) } else { Planned::Ask(plan) }
    }
}
