//! What a subject has used of a limit, as `usage` and `why` give it.

use std::time::Duration;

use serde::Serialize;
use weirlock_core::text::quoted;
use weirlock_core::{Charge, Counter, Outcome, Plan};

/// What a subject has used of one limit.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LimitUsage {
    /// Whose count it is, such as `user:42` or `group:org/acme`.
    pub subject: String,
    /// The rule's name.
    pub rule: String,
    /// The tier that `limit` is for. It is `own` for the caller's own limit, and `override` for a
    /// limit that an operator has set.
    pub tier: String,
    /// The limit as text, such as `100/hour`, or `unlimited`.
    pub limit: String,
    /// How much is in use, with open reservations at their worst case.
    pub used: u64,
    /// How much of `used` is in open reservations.
    pub held: u64,
    /// How much of the limit is left, without credits and overage.
    pub remaining: u64,
    /// How many credits are left.
    pub credits: u64,
    /// How much of `used` has gone past the limit and the credits.
    pub overage: u64,
    /// The time until `used` is back at 0, or until a fixed window ends.
    #[serde(serialize_with = "crate::seconds::of")]
    pub reset_after: Duration,
    /// Whether its rule is in shadow mode, and so refuses nothing.
    pub shadow: bool,
}

impl LimitUsage {
    /// Such as `700 used of 1000/month under "plan"`.
    pub(crate) fn describe_use(&self) -> String {
        format!("{} used of {} under {}", self.used, self.limit, quoted(&self.rule))
    }

    /// The usage of each charge in `plan`, whose costs must all be 0.
    pub(crate) fn all<'a>(plan: &'a Plan, outcome: &'a Outcome) -> impl Iterator<Item = Self> {
        plan.with(outcome).map(|(charge, usage)| {
            let Charge { subject, counter, shadow, .. } = charge;
            let held = usage.held;
            let usage = charge.with_holds_paid(usage, outcome.now);
            let used = counter.limit.load(usage, outcome.now);
            let mut usage = Self {
                subject: subject.to_string(),
                rule: counter.rule.to_string(),
                tier: counter.tier.to_string(),
                limit: match &*counter.tier {
                    Counter::CONCURRENT => format!("{} at once", counter.limit.amount),
                    _ if charge.is_unlimited() => "unlimited".into(),
                    _ if counter.parts_of.is_some() => format!("{} for page parts", counter.limit),
                    _ => counter.limit.to_string(),
                },
                used,
                held,
                shadow: *shadow,
                remaining: counter.limit.capacity.saturating_sub(used),
                credits: 0,
                overage: 0,
                reset_after: Duration::from_millis(usage.expires.saturating_sub(outcome.now)),
            };
            if let Some(billing) = charge.billing() {
                let mut balance = billing.balance.clone();
                usage.credits = balance.credits();
                usage.overage = balance.overage;
                balance.spend(held, counter.limit.amount);
                usage.used = balance.used;
                usage.remaining = counter.limit.amount.saturating_sub(balance.included());
            }
            usage
        })
    }
}
