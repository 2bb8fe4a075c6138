use std::time::Duration;

use weirlock_core::internal::PolicyErrorInternals;
use weirlock_core::policy::{Setting, Value};

use crate::PolicyError;

/// A rule written in code, for [`ShieldLayer::rule`](super::ShieldLayer::rule). Its methods match
/// the keys of a rule in a policy file.
#[derive(Debug, Clone)]
#[must_use]
pub struct Rule {
    keys: Vec<(Setting, Setting)>,
    tiers: Vec<(Setting, Setting)>,
    by: Vec<Setting>,
    when: Vec<(Setting, Setting)>,
    unless: Vec<(Setting, Setting)>,
    route: String,
    reserves: bool,
}

impl Rule {
    /// A rule whose counts are kept under `name`.
    pub fn new(name: &str) -> Self {
        Self {
            keys: Default::default(),
            tiers: Default::default(),
            by: Default::default(),
            when: Default::default(),
            unless: Default::default(),
            route: "/**".into(),
            reserves: false,
        }
        .set("name", name)
    }

    /// The limit, such as `30/minute`, for every tier that has none of its own.
    pub fn limit(self, limit: &str) -> Self {
        self.tier("default", limit)
    }

    /// The limit for one tier, such as `anonymous`.
    pub fn tier(mut self, tier: &str, limit: &str) -> Self {
        self.tiers.push((tier.into(), limit.into()));
        self
    }

    /// What the rule counts by: `caller` (the default), `ip`, `global`, or an attribute such as
    /// `group.org`. Call this again to count by a combination, such as each `ip` on each `host`.
    pub fn by(mut self, whom: &str) -> Self {
        self.by.push(whom.into());
        self
    }

    /// Applies the rule only if `attribute` has one of these `values`. In a value, `*` matches any
    /// text.
    pub fn when<'a>(mut self, attribute: &str, values: impl IntoIterator<Item = &'a str>) -> Self {
        self.when.push((attribute.into(), list(values).into()));
        self
    }

    /// Skips the rule if `attribute` has one of these `values`. If you call this several times, the
    /// rule is skipped only when all of the tests match.
    pub fn unless<'a>(
        mut self,
        attribute: &str,
        values: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        self.unless.push((attribute.into(), list(values).into()));
        self
    }

    /// Gives the full path of the layer's route, such as `/projects/{project}`. The rule needs it
    /// to read an attribute such as `path.project`.
    pub fn route(self, template: &str) -> Self {
        Self { route: template.into(), ..self }
    }

    /// Gives a client that is over the limit a challenge, instead of a plain 429.
    pub fn challenge_on_exceed(self) -> Self {
        self.set("on_exceed", "challenge")
    }

    /// Stops this rule's refusals from earning strikes, which lead to automatic bans.
    pub fn without_strikes(self) -> Self {
        self.set("strikes", Value::Flag(false))
    }

    /// Marks the count as shared by many people, such as a tenant's users. The rule's refusals then
    /// earn no strikes.
    pub fn shared(self) -> Self {
        self.set("shared", Value::Flag(true))
    }

    /// How much each request is charged. The default is 1.
    pub fn cost(self, cost: u64) -> Self {
        self.set("cost", number(cost))
    }

    /// Holds `cost` as a worst case. The handler then reports the true cost through the request's
    /// [`Visit`](super::Visit).
    pub fn reserve(self, cost: u64) -> Self {
        Self { reserves: true, ..self.cost(cost) }
    }

    /// Refunds the charge if the response has one of these statuses, such as `["422", "5xx"]`.
    pub fn refund_on<'a>(self, statuses: impl IntoIterator<Item = &'a str>) -> Self {
        self.set("refund_on", list(statuses))
    }

    /// The status of this rule's refusals: 402, 403, 429 (the default) or 503.
    pub fn status(self, status: u16) -> Self {
        self.set("status", number(status.into()))
    }

    /// Keeps this rule's figures out of the quota headers.
    pub fn without_headers(self) -> Self {
        self.set("headers", Value::Flag(false))
    }

    /// How many of a subject's requests may run at once.
    pub fn concurrent(self, slots: u64) -> Self {
        self.set("concurrent", number(slots))
    }

    /// Lets a request wait up to `max_wait` for the limit to have room, instead of being refused.
    pub fn max_wait(self, max_wait: Duration) -> Self {
        self.set("max_wait", Value::Text(format!("{}ms", max_wait.as_millis())))
    }

    /// Challenges every client that has no pass.
    pub fn challenge_always(self) -> Self {
        self.set("challenge", "always")
    }

    /// Overrides the policy's `mode` for this rule: `enforce` or `shadow`.
    pub fn mode(self, mode: &str) -> Self {
        self.set("mode", mode)
    }

    /// Overrides the policy's `on_store_error` for this rule: `local`, `allow` or `deny`.
    pub fn on_store_error(self, choice: &str) -> Self {
        self.set("on_store_error", choice)
    }

    /// Overrides the policy's `prefetch` for this rule: whether hosts take a busy subject's quota
    /// from Redis in blocks.
    pub fn prefetch(self, prefetch: bool) -> Self {
        self.set("prefetch", Value::Flag(prefetch))
    }

    fn set(mut self, key: &str, value: impl Into<Setting>) -> Self {
        self.keys.push((key.into(), value.into()));
        self
    }

    pub(super) fn check(mut self) -> Result<weirlock_core::Rule, PolicyError> {
        for (key, table) in [("limit", self.tiers), ("when", self.when), ("unless", self.unless)] {
            self.keys.extend((!table.is_empty()).then(|| (key.into(), Value::Table(table).into())));
        }
        self.keys.extend((!self.by.is_empty()).then(|| ("by".into(), Value::List(self.by).into())));
        let rule =
            weirlock_core::Rule::read(&Value::Table(self.keys).into())?.on_route(&self.route)?;
        if let Some(label) = rule.label() {
            return Err(PolicyError::new(format!(
                "a layer's rule can't use label.{label}: put the rule in the policy, with a meter"
            )));
        }
        Ok(if self.reserves { rule.reserving() } else { rule })
    }
}

fn number(number: u64) -> Value {
    Value::Integer(number.try_into().unwrap_or(i64::MAX))
}

fn list<'a>(texts: impl IntoIterator<Item = &'a str>) -> Value {
    Value::List(texts.into_iter().map(Setting::from).collect())
}
