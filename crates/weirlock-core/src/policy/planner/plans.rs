//! Turning the rules that apply into a plan.

use std::collections::HashSet;
use std::sync::Arc;

use super::charges::Draft;
use super::{PlanContext, Planner, RequestKind};
use crate::abuse::challenge::is_never_challenged;
use crate::internal::DecisionInternals;
use crate::{BanCheck, Caller, Charge, Decision, Hold, Mode, Plan, Request, Rule, Verdict};

/// What to do about a request.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "a box would cost each request an allocation")]
pub enum Planned {
    /// No store is needed.
    Decided(Decision),
    /// Ask the store.
    Ask(Plan),
}

impl Planner {
    /// Plans the matching rules of the policy and the route's own `rules`.
    ///
    /// Call it again for rules that can only be decided later. Nothing is charged twice.
    pub fn plan<'a>(
        &mut self,
        request: &impl Request,
        caller: Option<&Caller>,
        rules: impl ExactSizeIterator<Item = &'a Rule>,
        context: &PlanContext<'_>,
    ) -> Planned {
        // A caller stays identified in later plans, so their address's automatic ban can't hit
        // them.
        self.client = caller.map_or(self.client, |caller| caller.subject);
        let is_forced = self.amount.is_some_and(|amount| amount.is_forced);
        let planned = match self.screen(self.client, rules.len() > 0, context) {
            _ if is_forced || self.kind == RequestKind::Allowed => {
                self.plan_without_refusals(request, caller, rules, context)
            }
            Some(decision) => Planned::Decided(decision),
            None => {
                let mut draft = self.draft(request, caller, rules, context);
                match self.complete(&mut draft) {
                    Some(decision) => Planned::Decided(decision),
                    None => Planned::Ask(draft.plan),
                }
            }
        };
        self.amount = None;
        self.plans = self.plans.saturating_add(1);
        self.labels.clear();
        planned
    }

    /// A plan that reads each enforced limit of the client and its groups, and charges nothing.
    /// `rules` are further rules, which the policy doesn't have.
    pub fn plan_usage(
        &self,
        request: &impl Request,
        caller: Option<&Caller>,
        rules: &[Arc<Rule>],
        context: &PlanContext<'_>,
    ) -> Plan {
        let mut draft = Draft::default();
        let facts = self.facts(request, caller);
        // These are a request's limits, wherever the question comes from.
        let planner = Self { is_http: true, part: None, is_of_open_page: false, ..self.clone() };
        for rule in self.policy.rules.iter().chain(rules).filter(|r| !self.is_shadow(r, context)) {
            if let Some(subject) = rule.selector.own_subject(&facts) {
                planner.add_for(&subject.into(), &facts.client, &mut draft, rule, caller, context);
            }
        }
        let mut seen = HashSet::new();
        let charges = || draft.plan.charges.iter().filter(|c| c.hold != Some(Hold::Slot));
        // A customer who has a rate under a rule isn't listed as unlimited there too.
        let is_listed = |charge: &&Charge| {
            let is_limit_beside = |other: &Charge| {
                other.counter.rule_id == charge.counter.rule_id && !other.is_unlimited()
            };
            !charge.is_unlimited() || !charges().any(is_limit_beside)
        };
        let listed = charges().filter(is_listed);
        listed.filter(|c| seen.insert((c.subject, c.counter.id))).map(Charge::look).collect()
    }

    #[inline]
    fn draft<'a>(
        &self,
        request: &impl Request,
        caller: Option<&Caller>,
        rules: impl Iterator<Item = &'a Rule>,
        context: &PlanContext<'_>,
    ) -> Draft {
        let mut draft = Draft::default();
        let facts = self.facts(request, caller);
        let mut add = |rule| self.add(&mut draft, rule, &facts, context);
        match self.kind {
            RequestKind::Preflight => add(&self.policy.preflight),
            RequestKind::Gate { is_submission: true } => add(&self.policy.submissions),
            RequestKind::Gate { .. } => {}
            _ => {
                self.matches.iter().for_each(|&index| add(&self.policy.rules[index]));
                rules.for_each(|rule| self.add(&mut draft, rule, &facts, context));
            }
        }
        if self.plans == 0 {
            self.score(&mut draft, &facts, context);
        }
        if draft.wants_pass != [false; 2] && is_never_challenged(request) {
            draft.wants_pass = [false; 2];
        }
        draft
    }

    /// Finishes the plan. Returns the decision, if that needs no store.
    #[inline]
    fn complete(&mut self, draft: &mut Draft) -> Option<Decision> {
        self.matches.clear();
        self.demanding_rule = draft.demanding_rule.take();
        if draft.is_denied[1] {
            self.hold_back(Verdict::Deny);
        }
        if draft.is_denied[0] {
            return Some(Decision::refusal(Verdict::Deny, None));
        } else if draft.has_too_many_keys {
            return Some(Decision::refusal(Verdict::Throttle, None));
        } else if self.plans == 0 {
            self.scored = draft.plan.scoring.as_ref().map(|scoring| scoring.client);
            // A wrong credential has been counted now.
            self.signals.iter_mut().for_each(|signals| signals.failed = None);
        }
        self.apply_risk(draft);
        self.messages.append(&mut draft.messages);
        let plan = &mut draft.plan;
        self.charged.extend(plan.charges.iter().map(|c| (c.counter.id, c.subject, c.cost)));
        let enforced = self.policy.mode == Mode::Enforce || plan.charges.iter().any(|c| !c.shadow);
        let is_spared = |subject| self.is_behind_unlisted_proxy && subject == self.address;
        let client = self.client();
        if let Some(ban_policy) = self.policy.ban
            && enforced
            && !is_spared(client)
        {
            let address = Some(self.client).filter(|&own| own != client && !is_spared(own));
            plan.ban_check = Some(BanCheck { client, address, ban_policy, unreported: None });
        }
        plan.is_empty().then(|| match plan.lacks_pass {
            true => Decision::refusal(Verdict::Challenge, None),
            false => Decision::default(),
        })
    }
}
