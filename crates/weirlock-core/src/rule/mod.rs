//! Rules: named limits, by tier, with whom they count and what they do on a refusal.

pub(crate) mod attribute;
pub(crate) mod condition;
pub(crate) mod facts;
pub(crate) mod key;
mod pricing;
pub(crate) mod selector;
mod template;
mod tiers;

use std::sync::Arc;

use jiff::tz::TimeZone;

use self::attribute::{Attribute, Family};
pub use self::facts::Labels;
use self::key::Key;
pub use self::pricing::{Customers, Pricing};
use self::selector::Selector;
pub use self::tiers::Tiers;
pub(crate) use self::tiers::{Counting, LIMITS, MESSAGES, SLOTS};
use crate::error::PolicyError;
use crate::internal::PolicyErrorInternals;
use crate::limit::{DEFAULT, MAX_WAIT};
use crate::text::{Mistake, choose, quoted};
use crate::time::Millis;
use crate::{
    Algorithm, Counter, Limit, Limits, MAX_AMOUNT, Notify, Request, Shown, Statuses, Subject,
};

/// Whether refusals are carried out.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Mode {
    /// Refuse.
    #[default]
    Enforce,
    /// Count and report, but refuse nothing.
    Shadow,
}

impl Mode {
    /// `enforce` or `shadow`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Enforce => "enforce",
            Self::Shadow => "shadow",
        }
    }
}

impl std::str::FromStr for Mode {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        choose("mode", text, &[("enforce", Self::Enforce), ("shadow", Self::Shadow)])
    }
}

/// What a rule does while the store is unreachable.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum OnStoreError {
    /// Count on this host alone.
    #[default]
    Local,
    /// Let everything pass.
    Allow,
    /// Refuse everything as unavailable.
    Deny,
}

/// Named limits, by tier.
#[derive(Debug, Clone)]
pub struct Rule {
    pub(crate) name: Arc<str>,
    pub(crate) limits: Tiers,
    pub(crate) concurrent: Tiers,
    pub(crate) messages: Tiers,
    /// For limits that name none. With `None`, their period chooses.
    pub(crate) algorithm: Option<Algorithm>,
    pub(crate) selector: Selector,
    pub(crate) shared: bool,
    /// Whether it is the policy's, and applies to every path.
    pub(crate) is_site_wide: bool,
    pub(crate) strikes: bool,
    /// If set, the app's code charges it, rather than each request.
    pub(crate) meter: Option<Box<str>>,
    /// With `None`, the cost is 1, or the amount that the app's code charges to the meter.
    pub(crate) cost: Option<u64>,
    /// The response header that gives the true cost, for which `cost` is held.
    pub(crate) cost_header: Option<Arc<str>>,
    pub(crate) max_wait: Millis,
    pub(crate) refund_on: Statuses,
    /// Whether the app has worked out the cost for this request.
    pub(crate) has_computed_cost: bool,
    pub(crate) reserves: bool,
    /// Whether every request is denied.
    pub(crate) denies: bool,
    /// Whether every request needs a pass.
    pub(crate) challenges: bool,
    /// Whether a client over the limit is challenged, rather than throttled.
    pub(crate) challenges_excess: bool,
    pub(crate) mode: Option<Mode>,
    pub(crate) on_store_error: Option<OnStoreError>,
    pub(crate) prefetch: Option<bool>,
    pub(crate) timezone: Option<TimeZone>,
    pub(crate) notify: Option<Arc<Notify>>,
    pub(crate) shown: Option<Arc<Shown>>,
    /// Its `customers` are not filled in.
    pub(crate) pricing: Pricing,
}

impl Rule {
    /// A rule with the same `limits` for everyone.
    pub fn new(name: &str, limits: &str) -> Result<Self, Mistake> {
        Self::counted(name, limits, LIMITS)
    }

    pub(crate) fn built_in(name: &str, limits: &str) -> Result<Self, Mistake> {
        Self::counted(name, limits, |name, tier, limits| Counter::built_in(name, tier, limits))
    }

    fn counted(name: &str, limits: &str, counting: Counting) -> Result<Self, Mistake> {
        let mut rule = Self::without_limits(name);
        let limits = limits.parse::<Limits>()?.resolve(rule.algorithm)?;
        rule.limits.0.push((DEFAULT.into(), counting(&rule.name, DEFAULT, &limits)));
        Ok(rule)
    }

    pub(crate) fn without_limits(name: &str) -> Self {
        Self {
            name: name.into(),
            limits: Tiers::default(),
            concurrent: Tiers::default(),
            messages: Tiers::default(),
            algorithm: None,
            selector: Selector::default(),
            shared: false,
            is_site_wide: false,
            strikes: true,
            meter: None,
            cost: None,
            cost_header: None,
            max_wait: 0,
            refund_on: Statuses::default(),
            has_computed_cost: false,
            reserves: false,
            denies: false,
            challenges: false,
            challenges_excess: false,
            mode: None,
            on_store_error: None,
            prefetch: None,
            timezone: None,
            notify: None,
            shown: None,
            pricing: Pricing::default(),
        }
    }

    /// The rule's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The same rule under another name, and so with counts of its own.
    #[must_use]
    pub fn renamed(&self, name: &str) -> Self {
        let name: Arc<str> = name.into();
        Self {
            limits: self.limits.recounted(&name, LIMITS, |_| {}),
            concurrent: self.concurrent.recounted(&name, SLOTS, |_| {}),
            messages: self.messages.recounted(&name, MESSAGES, |_| {}),
            name,
            ..self.clone()
        }
    }

    /// The same rule at another cost. A cost above `MAX_AMOUNT` never fits.
    #[must_use]
    pub fn with_cost(self, cost: u64) -> Self {
        Self { cost: Some(cost.min(MAX_AMOUNT + 1)), has_computed_cost: true, ..self }
    }

    /// Whether the app works out its cost.
    pub fn has_computed_cost(&self) -> bool {
        self.has_computed_cost || self.meter.is_some()
    }

    /// The same rule, whose cost is a worst case that is settled later.
    #[must_use]
    pub fn reserving(self) -> Self {
        Self { reserves: true, ..self }
    }

    /// The same rule, under which a request may wait this long for its turn.
    pub fn with_max_wait(self, max_wait: Millis) -> Result<Self, Mistake> {
        if max_wait == 0 {
            return Ok(self);
        } else if max_wait > MAX_WAIT {
            return Err(Mistake::new("a request can't wait for more than 10 minutes"));
        } else if self.limits.counters().chain(self.messages.counters()).next().is_none() {
            return Err(Mistake::new("only a limit can make requests wait: give the rule one"));
        }
        Ok(Self {
            limits: self.limits.recounted(&self.name, LIMITS, pace_the_shortest),
            messages: self.messages.recounted(&self.name, MESSAGES, pace_the_shortest),
            max_wait,
            ..self
        })
    }

    /// Its counter, if it has one limit for everyone.
    pub fn only_counter(&self) -> Option<&Arc<Counter>> {
        let [(_, counters)] = &self.limits.0[..] else { return None };
        let [only] = &counters[..] else { return None };
        Some(only)
    }

    /// The limits of all of its tiers.
    pub fn limits(&self) -> impl Iterator<Item = Limit> {
        self.limits.counters().map(|counter| counter.limit)
    }

    /// The counters of its `limit`.
    pub fn limit_tiers(&self) -> &Tiers {
        &self.limits
    }

    /// The counters of its `concurrent`.
    pub fn slot_tiers(&self) -> &Tiers {
        &self.concurrent
    }

    /// The counters of its `messages`.
    pub fn message_tiers(&self) -> &Tiers {
        &self.messages
    }

    /// The tier `wanted` as the rule spells it, or else `default`. `None` if tiers make no
    /// difference to the rule.
    pub(crate) fn tier_name(&self, wanted: &str) -> Option<&str> {
        let all = [&self.limits, &self.concurrent, &self.messages];
        if let Some((name, _)) =
            self.pricing.overage.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted))
        {
            return Some(name);
        } else if all.iter().all(|tiers| tiers.0.len() <= 1) && self.pricing.overage.is_empty() {
            return None;
        }
        Some(all.iter().find_map(|tiers| tiers.named(wanted)).map_or(DEFAULT, |(name, _)| name))
    }

    /// How long a request may wait for its turn.
    pub fn max_wait(&self) -> Millis {
        self.max_wait
    }

    /// Whether an anonymous client over the limit is challenged, rather than throttled.
    pub fn challenges_excess(&self) -> bool {
        self.challenges_excess
    }

    /// Whether a page's images, styles, scripts and fonts have a bound of their own under it. A rule
    /// that names a route is meant for whatever that route serves.
    pub fn counts_parts_apart(&self) -> bool {
        self.is_site_wide && !self.takes_holds()
    }

    /// The algorithm of a limit that names none, unless its period chooses.
    pub fn algorithm(&self) -> Option<Algorithm> {
        self.algorithm
    }

    /// Whether an override for `subject` could ever apply. A client's override always can, whatever
    /// the rule counts by.
    pub fn can_be_overridden_for(&self, subject: Subject) -> bool {
        let group = subject.as_str().strip_prefix("group:").and_then(|rest| rest.split_once('/'));
        match (self.selector.by.parts(), group) {
            ([only], Some((kind, _))) => only.name_in(Family::Group) == Some(kind),
            (parts, _) if subject == Subject::global() => parts == [Attribute::Global],
            (_, group) => group.is_none(),
        }
    }

    /// Whether it counts by digests, because its key may be a credential.
    pub fn hides_keys(&self) -> bool {
        self.selector.by.is_hidden()
    }

    /// Whether it may ask for a pass.
    pub fn challenges(&self) -> bool {
        self.challenges || self.challenges_excess
    }

    /// The same rule, counting by a `key` that the app has computed. The subject is always
    /// `id:<key>`, so a key can't pose as a caller or an address.
    #[must_use]
    pub fn with_key(mut self, key: &str) -> Self {
        self.selector.by = Key::Given(Subject::named("id", key));
        self
    }

    /// The same rule, on the route with this `template`, from which it takes any `path.NAME`.
    pub fn on_route(mut self, template: &str) -> Result<Self, PolicyError> {
        let added = self.selector.add_route(template);
        added.map_err(|why| PolicyError::new(format!("rule {}: {why}", quoted(&self.name))))?;
        Ok(self)
    }

    /// The status of its refusals.
    pub fn status(&self) -> u16 {
        self.shown.as_ref().map_or(429, |shown| shown.status)
    }

    /// The meter that it belongs to.
    pub fn meter(&self) -> Option<&str> {
        self.meter.as_deref()
    }

    /// Whether its costs are held before they are paid.
    pub fn takes_holds(&self) -> bool {
        self.reserves || !self.refund_on.is_empty() || self.meter.is_some()
    }

    /// The kind of each group that it counts by or tests.
    pub fn group_kinds(&self) -> impl Iterator<Item = &str> {
        self.selector.attributes().filter_map(|attribute| attribute.name_in(Family::Group))
    }

    /// The first `label.NAME` that the rule uses, if any.
    pub fn label(&self) -> Option<&str> {
        self.selector.first_of(Family::Label)
    }

    /// Whether the rule has a meter, or uses any attribute other than `caller`.
    pub fn needs_more_than_a_route(&self) -> bool {
        self.meter.is_some() || self.selector.attributes().any(|each| *each != Attribute::Caller)
    }

    /// Whether an access log with this `entry` records everything that the rule needs.
    pub fn can_be_replayed(&self, entry: &impl Request) -> bool {
        self.meter.is_none()
            && self.selector.first_of(Family::Group).is_none()
            && self.selector.is_recorded_in(entry)
    }

    /// Whether the rule has `refund_on`, `cost_header`, `concurrent` or `messages`, which work only
    /// at a door that sees the response.
    pub fn needs_the_response(&self) -> bool {
        !self.refund_on.is_empty()
            || self.cost_header.is_some()
            || self.concurrent.counters().chain(self.messages.counters()).next().is_some()
    }

    /// Whether this rule only counts and reports, under a policy whose mode is `default`.
    pub fn is_shadow(&self, default: Mode) -> bool {
        self.mode.unwrap_or(default) == Mode::Shadow
    }
}

/// Requests wait in order to go on at an even pace, so the limit that sets the pace is a token bucket
/// unless it names an algorithm. Any longer limits stay caps and quotas.
fn pace_the_shortest(limits: &mut [Limit]) {
    if let Some(shortest) = limits.iter_mut().min_by_key(|limit| limit.period.millis) {
        *shortest = shortest.or_bucket();
    }
}

/// The limits as one would write them: `10/minute`, or `anonymous: 10/minute, pro: unlimited`.
impl std::fmt::Display for Rule {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let parts = [
            self.limits.describe(Limit::to_string),
            self.concurrent.describe(|limit| format!("{} at once", limit.amount)),
            self.messages.describe(|limit| format!("messages {limit}")),
            self.challenges.then(|| "always challenged".into()),
            self.challenges_excess.then(|| "then challenged".into()),
            Some(self.selector.by.to_string()).filter(|by| !by.is_empty()),
            self.selector.when.as_ref().map(|condition| format!("when {condition}")),
            self.selector.unless.as_ref().map(|condition| format!("unless {condition}")),
            self.meter.as_ref().map(|meter| format!("on the meter {meter}")),
        ];
        f.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}
