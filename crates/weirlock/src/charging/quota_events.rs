//! Raises the events for `notify_at`: one for each subject, percentage and period, across all
//! hosts.
//!
//! A second counter holds the number of events so far. The worker that increments it raises the
//! next event.

use std::sync::Arc;

use weirlock_core::text::quoted;
use weirlock_core::time::MINUTE;
use weirlock_core::{Algorithm, Balance, Charge, Companion, Limit, Outcome, Plan};

use super::Decider;
use crate::store::{ChargedIn, Purpose};
use crate::telemetry::events::EventKind;

/// How much of a limit is used.
#[derive(Clone, Copy)]
struct Level {
    used: u64,
    /// What the percentages are of.
    whole: u64,
    /// With a balance, the last thing that the use has been paid from.
    source: Option<&'static str>,
}

impl Decider {
    /// Call this when the store, and not its fallback, has carried out `plan`. What the fallback
    /// admits gets here as a debt's payment.
    pub(super) fn review_use(self: &Arc<Self>, plan: &Plan, outcome: &Outcome) {
        for (charge, usage) in plan.due(outcome).filter(|(charge, _)| charge.notify.is_some()) {
            let mut charge = charge.clone();
            charge.meet(usage, outcome.now);
            let taken = charge.taken(usage, outcome.now);
            let limit = &charge.counter.limit;
            let Some(balance) = charge.balance_after(taken) else {
                let used = limit.load(usage, outcome.now) + taken;
                self.notify(&charge, taken, Level { used, whole: limit.capacity, source: None });
                continue;
            };
            let source = match balance {
                Balance { overage: 1.., .. } => "overage",
                Balance { credited: 1.., .. } => "credits",
                _ => "included",
            };
            // A prepaid plan has no amount of its own.
            let whole =
                if limit.amount > 0 { limit.amount } else { balance.credited + balance.credits() };
            self.notify(&charge, taken, Level { used: balance.used, whole, source: Some(source) });
        }
    }

    fn notify(self: &Arc<Self>, charge: &Charge, taken: u64, level: Level) {
        let percents = charge.notify.iter().flat_map(|notify| &notify.percents);
        let reached =
            |used| percents.clone().filter(|&&p| used * 100 >= level.whole * u64::from(p)).count();
        // An event is also due if the answer at the crossing was lost, or the limit was lowered.
        let what = (charge.subject, charge.counter.id);
        let count = reached(level.used);
        let is_due =
            || self.host.events.recent.is_due((what, count), self.host.clock.now(), MINUTE);
        if count > 0 && (is_due() || count > reached(level.used.saturating_sub(taken))) {
            self.claim_event(charge.clone(), count as u64, level);
        }
    }

    /// Raises the next event, unless `count` of them have been raised in this period.
    fn claim_event(self: &Arc<Self>, charge: Charge, count: u64, level: Level) {
        let limit = charge.counter.limit;
        let events =
            Limit { ends: limit.ends, ..Limit::new(count, limit.period, Algorithm::FixedWindow) };
        let decider = Arc::clone(self);
        self.ask_store(event_count(&charge, events), move |outcome| {
            let raised = outcome.usages[0].used;
            let Some(notify) = &charge.notify else { return };
            if raised >= count {
                return;
            }
            let percent = notify.percents[raised as usize];
            let Level { used, whole: capacity, source } = level;
            let subject = charge.subject;
            let rule = &*charge.counter.rule;
            let message = format!(
                "quota subject={subject} percent={percent} used={used} limit={capacity} rule={}",
                quoted(rule)
            );
            let numbers = [("percent", percent.into()), ("used", used), ("limit", capacity)];
            let mut fields = vec![("subject", subject.to_string()), ("rule", rule.into())];
            fields.extend(numbers.map(|(name, number)| (name, number.to_string())));
            fields.extend(source.map(|source| ("paid_from", source.into())));
            decider.host.events.emit_with(EventKind::Quota, message, fields);
            if raised + 1 < count {
                decider.claim_event(charge, count, level);
            }
        });
    }

    /// Asks only the real store, never the fallback, or each host would raise the same event.
    fn ask_store(self: &Arc<Self>, charge: Charge, then: impl FnOnce(Outcome) + Send + 'static) {
        let purpose = Purpose::Only(ChargedIn::Store);
        self.send(Plan::from_iter([charge]), purpose, |_, outcome| {
            if let Some(outcome) = outcome {
                then(outcome);
            }
        });
    }
}

fn event_count(charge: &Charge, limit: Limit) -> Charge {
    let counter = Arc::new(charge.counter.companion(Companion::Notified, limit));
    let former_subject = charge.former_subject.clone();
    Charge { former_subject, ..Charge::new(charge.subject, &counter, 1) }
}
