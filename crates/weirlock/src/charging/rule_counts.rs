//! Counting each rule's part in a decision. A refusal counts once, under the rule that has caused it.

use std::sync::Arc;

use quick_cache::sync::Cache;
use weirlock_core::text::quoted;
use weirlock_core::time::{MINUTE, Millis};
use weirlock_core::{Charge, Decision, Outcome, Plan, Verdict};

use super::Decider;
use crate::runtime::per_process::PerProcess;
use crate::telemetry::events::EventKind;

/// For the counters that have earned bans, their rules' names.
pub(super) type BanningRules = PerProcess<Cache<u64, Option<Arc<str>>>>;

impl Decider {
    #[inline]
    pub(super) fn count_rules(&self, plan: &Plan, outcome: &Outcome, decision: &Decision) {
        if !decision.is_allowed() {
            return self.count_refusal(plan, outcome, decision);
        }
        let mut usages = outcome.usages.iter();
        self.host.metrics().rules(plan, |charges| {
            let with_usages = charges.iter().zip(usages.by_ref());
            if with_usages.filter(|(c, usage)| !c.fits(**usage, outcome.now)).count() == 0 {
                return Some(Verdict::Allow);
            }
            let Charge { subject, counter, .. } = &charges[0];
            let details = || format!("{subject} rule={}", quoted(&counter.rule));
            self.report_shadow(counter.rule_id, outcome.now, details);
            Some(Verdict::Throttle)
        });
    }

    /// An automatic ban is the doing of the rule whose `Retry-After` was ignored.
    fn count_refusal(&self, plan: &Plan, outcome: &Outcome, decision: &Decision) {
        let metrics = self.host.metrics();
        if let Some(quota) = &decision.quota {
            let is_it = |charge: &&Charge| *charge.counter.rule == *quota.rule();
            if let Some(charge) = plan.charges.iter().find(is_it) {
                metrics.decision(&charge.counter, decision.verdict, false);
            }
        } else if let Some(ban) = outcome.ban
            && let Some(rule) = self.rule_with_counter(plan, ban.counter)
        {
            metrics.refusal_by(&rule, Verdict::Ban);
        }
    }

    fn rule_with_counter(&self, plan: &Plan, id: u64) -> Option<Arc<str>> {
        if let Some(charge) = plan.charges.iter().find(|charge| charge.counter.id == id) {
            return Some(Arc::clone(&charge.counter.rule));
        }
        let find = |known: &Cache<_, _>| {
            known.get(&id).unwrap_or_else(|| {
                let name = self.host.rules.name_of_counter(id);
                known.insert(id, name.clone());
                name
            })
        };
        self.banning_rules.with(|| Cache::new(256), find)
    }

    pub(super) fn report_shadow(&self, rule_id: u64, now: Millis, details: impl Fn() -> String) {
        if self.host.events.recent.is_due(("shadow", rule_id), now, MINUTE) {
            self.host.events.emit(EventKind::Shadow, format!("shadow subject={}", details()));
        }
    }
}
