//! Decisions: the verdict on a request, and the numbers that go with it.

pub mod headers;
pub mod pages;
pub mod response;

use std::sync::Arc;
use std::time::Duration;

use self::headers::Figures;
use crate::abuse::risk::Risk;
use crate::time::{Millis, SECOND};
use crate::{
    Billing, Charge, Counter, Hold, Limit, Outcome, Plan, Source, Subject, Terms, UNLIMITED, Usage,
};

/// The outcome of a decision: whether the request may go on and, if not, why.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Verdict {
    /// The request may go on.
    #[default]
    Allow,
    /// A limit is used up. The client gets status 429.
    Throttle,
    /// The client is banned, automatically or by an operator. It gets status 429.
    Ban,
    /// The client's address is on the policy's `deny` list. It gets status 403.
    Deny,
    /// The store can't be used, and `on_store_error` is `deny`. The client gets status 503.
    Unavailable,
    /// The client must first solve a challenge: a proof of work or a CAPTCHA.
    Challenge,
    /// The app is overloaded, so `[overload]` refuses this request to make room for others.
    Shed,
}

impl Verdict {
    /// The verdict's name in logs and metrics, such as `throttle`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Throttle => "throttle",
            Self::Challenge => "challenge",
            Self::Ban => "ban",
            Self::Deny => "deny",
            Self::Shed => "shed",
            Self::Unavailable => "unavailable",
        }
    }
}

/// What Weirlock's own crates do with a [`Verdict`].
pub trait VerdictInternals: Sized {
    /// Every verdict.
    const ALL: [Self; 7];
}

impl VerdictInternals for Verdict {
    const ALL: [Self; 7] = [
        Self::Allow,
        Self::Throttle,
        Self::Challenge,
        Self::Ban,
        Self::Deny,
        Self::Unavailable,
        Self::Shed,
    ];
}

/// The numbers of a request's tightest limit, as the quota headers report them.
///
/// If the request is allowed, that is the limit with the least left. If it is refused, it is the
/// limit with the longest wait.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Quota {
    pub(crate) counter: Arc<Counter>,
    pub(crate) subject: Subject,
    pub(crate) capacity: u64,
    pub(crate) remaining: u64,
    pub(crate) reset: Millis,
    /// If nothing is left, the time until the same charge fits again. Otherwise equal to `reset`.
    pub(crate) more_after: Millis,
    /// If the limit has a balance and refuses, what has run out.
    pub(crate) run_out: Option<Source>,
}

impl Quota {
    fn new(charge: &Charge, usage: Usage, now: Millis) -> Self {
        let usage = charge.with_holds_paid(usage, now);
        let load = charge.counter.limit.load(usage, now);
        let is_bounded = charge.terms != Terms::Regardless;
        let limit = &charge.counter.limit;
        let (capacity, remaining) = match charge.billing() {
            Some(billing) => figures_with_balance(billing, limit, load),
            None if is_bounded && charge.capacity < limit.capacity => {
                (charge.capacity, charge.capacity.saturating_sub(load))
            }
            None => (limit.capacity, limit.capacity.saturating_sub(load)),
        };
        let reset = if load == 0 { 0 } else { usage.expires.saturating_sub(now) };
        let wait = (remaining == 0 && is_bounded)
            .then(|| charge.limit().wait(usage, now, charge.cost.max(1)));
        let counter = Arc::clone(&charge.counter);
        let more_after = wait.flatten().unwrap_or(reset);
        Self {
            counter,
            subject: charge.subject,
            capacity,
            remaining,
            reset,
            more_after,
            run_out: None,
        }
    }

    /// The name of the limit's rule.
    pub fn rule(&self) -> &str {
        &self.counter.rule
    }

    /// The subject that the limit counts, such as `user:42` or `group:org/acme`.
    pub fn subject(&self) -> &str {
        self.subject.as_str()
    }

    /// The most that the limit admits at once: 100 for `100/hour`, and 200 for
    /// `50/second burst 200`. It is lower while the client's risk tightens the limit.
    pub fn limit(&self) -> u64 {
        self.capacity
    }

    /// How much of [`Self::limit`] is left. If the request is allowed, its cost is already taken
    /// off.
    pub fn remaining(&self) -> u64 {
        self.remaining
    }

    /// The time until all of the limit is available again or, on a refusal, until a retry will
    /// pass.
    pub fn reset_after(&self) -> Duration {
        Duration::from_millis(self.reset)
    }
}

/// The capacity of a quota with its credits and any bounded overage, and what is left at this `load`.
fn figures_with_balance(billing: &Billing, limit: &Limit, load: u64) -> (u64, u64) {
    let overage = if billing.bill.overage == UNLIMITED { 0 } else { billing.bill.overage };
    let balance = &billing.balance;
    let capacity = limit.amount + balance.credited + balance.credits() + overage;
    let added = load.saturating_sub(billing.count);
    (capacity, balance.room(limit.amount, overage).saturating_sub(added))
}

/// What Weirlock's own crates do with a [`Quota`].
pub trait QuotaInternals: Sized {
    /// The quota that is left once `charge` is added to `usage`.
    fn after(charge: &Charge, usage: Usage, now: Millis) -> Self;

    /// The subject that is counted, unless it is the client, the client's address or `global`.
    fn key(&self, client: Subject, address: Subject) -> Option<Subject>;

    /// The quota with the least left. Its `more_after` lasts until every used-up limit has room.
    fn tightest(quotas: impl Iterator<Item = Self>) -> Option<Self>;
}

impl QuotaInternals for Quota {
    fn after(charge: &Charge, usage: Usage, now: Millis) -> Self {
        let usage = charge.with_holds_paid(usage, now);
        let charged = charge.counter.limit.charge(usage, charge.turn(usage, now), charge.cost);
        Self::new(charge, charged, now)
    }

    fn key(&self, client: Subject, address: Subject) -> Option<Subject> {
        Some(self.subject).filter(|own| {
            ![client, address].contains(own) && own.kind() != crate::SubjectKind::Global
        })
    }

    fn tightest(quotas: impl Iterator<Item = Self>) -> Option<Self> {
        quotas.reduce(|a, b| {
            let slack = |quota: &Self| (quota.remaining, std::cmp::Reverse(quota.reset));
            let (tight, other) = if slack(&b) < slack(&a) { (b, a) } else { (a, b) };
            let for_other = if other.remaining == 0 { other.more_after } else { 0 };
            Self { more_after: tight.more_after.max(for_other), ..tight }
        })
    }
}

/// Weirlock's answer to one request: the verdict, with numbers such as how much quota is left and
/// when to retry.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Decision {
    /// Whether the request may go on and, if not, why.
    pub verdict: Verdict,
    /// The tightest limit's numbers, if any limit applies. Rules in shadow mode are left out.
    pub quota: Option<Quota>,
    /// On a refusal, how long until a retry will pass. `None` if waiting won't help.
    pub retry_after: Option<Duration>,
    /// The refusal that the request would have got, had shadow mode been off.
    pub shadow_verdict: Option<Verdict>,
    /// Whether the store failed, so that `on_store_error` decided.
    pub degraded: bool,
    /// How long the request waits for its turn. It is zero unless a rule has `max_wait`.
    pub delay: Duration,
    /// How much the client looks like a bot. The score is 0 unless the policy has `[bots]`.
    pub risk: Risk,
    /// Whether a request that is shed gets 503.
    pub(crate) is_shed_as_unavailable: bool,
    /// The figures for the headers, if any rule is a meter or has no headers. Else they are `quota`.
    pub(crate) figures: Option<Box<Figures>>,
}

impl Decision {
    /// Whether the request may go on: the verdict is [`Verdict::Allow`].
    pub fn is_allowed(&self) -> bool {
        self.verdict == Verdict::Allow
    }

    fn of_limits(plan: &Plan, outcome: &Outcome, age: Millis) -> Self {
        let now = outcome.now;
        let enforced = || plan.with(outcome).filter(|(charge, _)| !charge.shadow);
        let waits = enforced().filter_map(|(charge, usage)| {
            let wait = charge.wait(usage, now)?;
            let limit = &charge.counter.limit;
            let needed = limit.load(usage, now) + charge.cost;
            let sooner = match (&charge.hold, &plan.scoring) {
                // Nobody knows when a slot will be free, so a second is as good a guess as any.
                (Some(Hold::Slot), _) if wait < Millis::MAX => Some(SECOND),
                (_, Some(scoring)) if (charge.capacity..=limit.capacity).contains(&needed) => {
                    scoring.room_after(&outcome.risk, limit.capacity, needed)
                }
                _ => None,
            };
            Some((charge, usage, sooner.map_or(wait, |sooner| sooner.min(wait))))
        });
        if let Some((charge, usage, wait)) = waits.max_by_key(|&(.., wait)| wait) {
            let wait = (wait < Millis::MAX).then(|| wait.saturating_sub(age));
            let quota = Quota::new(charge, usage, now);
            let run_out = charge.run_out();
            let quota = Some(Quota { reset: wait.unwrap_or(quota.reset), run_out, ..quota });
            // Challenge only if a pass would help: no other limit may be refusing the request.
            let pass_helps =
                enforced().all(|(charge, usage)| charge.challenges || charge.fits(usage, now));
            let verdict = if pass_helps { Verdict::Challenge } else { Verdict::Throttle };
            let figures = charge.counter.shown.as_ref().map(|_| quota.iter().cloned().collect());
            return Self { quota, figures, ..Self::refusal(verdict, wait) };
        }

        let quotas = || {
            let counted =
                enforced().filter(|(c, _)| c.hold != Some(Hold::Slot) && !c.is_unlimited());
            counted.map(|(charge, usage)| Quota::after(charge, usage, now))
        };
        let patient = enforced().filter(|(charge, _)| charge.is_patient());
        let delays = patient.filter_map(|(charge, usage)| charge.delay(usage, now));
        let is_unusual = enforced().any(|(charge, _)| charge.counter.shown.is_some());
        Self {
            quota: Quota::tightest(quotas()),
            figures: is_unusual.then(|| quotas().collect()),
            delay: delays.max().map_or(Duration::ZERO, Duration::from_millis),
            shadow_verdict: plan.obstacle(outcome, true).map(|(charge, _)| {
                if charge.challenges { Verdict::Challenge } else { Verdict::Throttle }
            }),
            ..Self::default()
        }
    }

    /// The value of the `Retry-After` header: whole seconds, rounded up, and at least 1.
    pub fn retry_after_seconds(&self) -> Option<u64> {
        self.retry_after.map(|wait| (wait.as_millis() as Millis).div_ceil(SECOND).max(1))
    }
}

/// What Weirlock's own crates do with a [`Decision`].
pub trait DecisionInternals: Sized {
    /// A refusal that no limit has caused.
    fn refusal(verdict: Verdict, wait: Option<Millis>) -> Self;

    /// The refusal of a request under overload.
    fn shed(status: u16, wait: Millis) -> Self;

    /// The same decision, with the client's `risk`.
    fn at_risk(self, risk: Risk) -> Self;

    /// Whether it is refused by a rule's `concurrent`.
    fn waits_for_a_slot(&self) -> bool;

    /// Makes the decision from a store's `outcome`, which is `age` milliseconds old.
    fn new(plan: &Plan, outcome: &Outcome, age: Millis) -> Self;

    /// The decision for a single `charge` that the store has admitted. `usage` includes the charge.
    fn admitted(charge: Charge, usage: Usage, now: Millis) -> Self;

    /// Combines this decision with a `later` one on the same request. The later verdict wins.
    fn merge(&mut self, later: Self);

    /// Has the quota headers describe the limits of an `other` decision too. A refusal keeps its own.
    fn show(&mut self, other: &Self);
}

impl DecisionInternals for Decision {
    fn refusal(verdict: Verdict, wait: Option<Millis>) -> Self {
        Self { verdict, retry_after: wait.map(Duration::from_millis), ..Self::default() }
    }

    fn shed(status: u16, wait: Millis) -> Self {
        Self { is_shed_as_unavailable: status == 503, ..Self::refusal(Verdict::Shed, Some(wait)) }
    }

    fn waits_for_a_slot(&self) -> bool {
        let is_a_slot = |quota: &Quota| &*quota.counter.tier == Counter::CONCURRENT;
        self.verdict == Verdict::Throttle && self.quota.as_ref().is_some_and(is_a_slot)
    }

    fn at_risk(self, risk: Risk) -> Self {
        Self { risk, ..self }
    }

    fn new(plan: &Plan, outcome: &Outcome, age: Millis) -> Self {
        let shadow_verdict = plan.challenges(outcome, true).then_some(Verdict::Challenge);
        let decision = Self::of_limits(plan, outcome, age);
        let decision = match (outcome.ban, &plan.scoring) {
            (Some(ban), _) => {
                let mut wait = ban.until.saturating_sub(outcome.now + age);
                // A limit may refuse the client for longer than the ban does.
                if decision.verdict == Verdict::Throttle
                    && let Some(for_limits) = decision.retry_after
                {
                    wait = wait.max(for_limits.as_millis() as Millis);
                }
                Self::refusal(Verdict::Ban, Some(wait))
            }
            _ if plan.lacks_pass => Self::refusal(Verdict::Challenge, None),
            (_, Some(scoring)) if plan.challenges(outcome, false) => {
                let without_a_wait = if decision.is_allowed() { 0 } else { Millis::MAX };
                let for_limits =
                    decision.retry_after.map_or(without_a_wait, |w| w.as_millis() as Millis + age);
                let wait = scoring.clear_after(&outcome.risk).map(|wait| wait.max(for_limits));
                let wait = wait.filter(|&wait| wait < Millis::MAX);
                Self::refusal(Verdict::Challenge, wait.map(|wait| wait.saturating_sub(age)))
            }
            _ => Self { shadow_verdict: shadow_verdict.or(decision.shadow_verdict), ..decision },
        };
        decision.at_risk(outcome.risk)
    }

    #[inline]
    fn admitted(charge: Charge, usage: Usage, now: Millis) -> Self {
        let capacity = charge.capacity;
        let load = charge.counter.limit.load(usage, now);
        let remaining = capacity - load;
        let reset = usage.expires.saturating_sub(now);
        let more_after =
            if remaining > 0 { reset } else { Quota::new(&charge, usage, now).more_after };
        Self {
            quota: Some(Quota {
                counter: charge.counter,
                subject: charge.subject,
                capacity,
                remaining,
                reset,
                more_after,
                run_out: None,
            }),
            ..Self::default()
        }
    }

    fn show(&mut self, other: &Self) {
        if self.is_allowed() {
            let quotas = self.shown_quotas().iter().chain(other.shown_quotas());
            self.figures = Some(quotas.cloned().collect());
        }
    }

    fn merge(&mut self, later: Self) {
        let earlier = std::mem::replace(self, later);
        if self.figures.is_some() || earlier.figures.is_some() {
            self.figures = Some(Figures::merged(&earlier, self));
        }
        self.degraded |= earlier.degraded;
        self.delay += earlier.delay;
        if self.risk == Risk::default() {
            self.risk = earlier.risk;
        }
        self.shadow_verdict = self.shadow_verdict.or(earlier.shadow_verdict);
        if self.is_allowed() && earlier.quota.is_some() {
            self.quota = Quota::tightest(self.quota.take().into_iter().chain(earlier.quota));
        }
    }
}
