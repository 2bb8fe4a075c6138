//! A rule as a process publishes it: whole, with every tier. From these, a command explains or resets
//! a subject's counts without the app's code.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weirlock_core::abuse::risk::Scoring;
use weirlock_core::time::{DAY, Millis};
use weirlock_core::{
    Algorithm, Counter, Customers, Limit, Limits, Mode, Policy, Pricing, Rule, Tiers,
};

/// One kind of count of one rule.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(from = "StoredRule", into = "StoredRule")]
pub(crate) struct PublishedRule {
    pub(crate) name: Arc<str>,
    pub(crate) kind: RuleKind,
    pub(crate) tiers: Tiers,
    pub(crate) options: Options,
    pub(crate) pricing: Pricing,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum RuleKind {
    /// The `limit` of a rule in the policy or in the app's code.
    Limit,
    /// The limit of a `check`. Checks with one name may have several limits, so none of them
    /// replaces another, unless they share a count.
    Check,
    Concurrent,
    Messages,
    BadCredentials,
    LoginGuard,
    /// Any other of Weirlock's own limits.
    BuiltIn,
}

/// What a rule does with a request that doesn't fit, and with its key.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Options {
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) shadow: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) challenges: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) max_wait: Millis,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) hides_keys: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) counts_parts_apart: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) is_meter: bool,
    /// For an override that names none.
    #[serde(skip_serializing_if = "is_default", with = "algorithm_name")]
    pub(crate) algorithm: Option<Algorithm>,
}

/// The parts of an app's policy that say whether a ban or a risk score has any effect.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Settings {
    /// Whether lists and manual bans refuse.
    pub(crate) enforces: bool,
    pub(crate) has_automatic_bans: bool,
    /// [`Scoring::NEVER`], unless `[bots]` is enforced.
    pub(crate) tighten_at: u8,
    pub(crate) challenge_at: u8,
    /// Whether `allow` or `deny` holds anything.
    pub(crate) has_lists: bool,
    /// The id under which the store has the lists, or 0.
    #[serde(default)]
    pub(crate) lists_id: u64,
    #[serde(default)]
    pub(crate) ipv6_prefix: Option<u8>,
}

impl Settings {
    pub(crate) fn of(policy: &Policy) -> Self {
        let bots = policy.bots.as_ref().filter(|bots| bots.mode == Mode::Enforce);
        Self {
            enforces: policy.mode == Mode::Enforce,
            has_automatic_bans: policy.ban.is_some(),
            tighten_at: bots.map_or(Scoring::NEVER, |bots| bots.tighten_at),
            challenge_at: bots.map_or(Scoring::NEVER, |bots| bots.challenge_at),
            has_lists: policy.has_lists(),
            lists_id: policy.lists_id(),
            ipv6_prefix: Some(policy.ipv6_prefix),
        }
    }
}

impl PublishedRule {
    /// The rule's `limit` as this `kind`, and then its `concurrent` and `messages` if it has those.
    pub(crate) fn parts_of(rule: &Rule, kind: RuleKind, mode: Mode) -> Vec<Self> {
        let options = Options {
            shadow: rule.is_shadow(mode),
            challenges: rule.challenges_excess(),
            max_wait: rule.max_wait(),
            hides_keys: rule.hides_keys(),
            counts_parts_apart: rule.counts_parts_apart(),
            is_meter: rule.meter().is_some(),
            algorithm: rule.algorithm(),
        };
        let refusing = Options { challenges: false, counts_parts_apart: false, ..options };
        let part = |kind, tiers: &Tiers, options| Self {
            name: rule.name().into(),
            kind,
            tiers: tiers.clone(),
            options,
            pricing: if kind == RuleKind::Limit { rule.pricing() } else { Pricing::default() },
        };
        let mut parts = vec![
            part(RuleKind::Concurrent, rule.slot_tiers(), Options { max_wait: 0, ..refusing }),
            part(RuleKind::Messages, rule.message_tiers(), refusing),
        ];
        parts.retain(|part| !part.tiers.0.is_empty());
        parts.insert(0, part(kind, rule.limit_tiers(), options));
        parts
    }

    /// One of Weirlock's own limits, which is the same for everyone. `None` if it has no `counters`.
    pub(crate) fn of_counters(
        counters: &[Arc<Counter>],
        kind: RuleKind,
        mode: Mode,
    ) -> Option<Self> {
        let first = counters.first()?;
        Some(Self {
            name: Arc::clone(&first.rule),
            kind,
            tiers: Tiers(vec![(first.tier.clone(), counters.to_vec())]),
            options: Options { shadow: mode == Mode::Shadow, ..Options::default() },
            pricing: Pricing::default(),
        })
    }

    /// Whether a caller's own limit or an override can replace its limits.
    pub(crate) fn can_be_overridden(&self) -> bool {
        matches!(self.kind, RuleKind::Limit | RuleKind::Check)
    }

    /// Adds the counts that only `other` has. Rules with the same name share all others.
    pub(crate) fn add_counts_of(&mut self, other: &Self) {
        let known: Vec<_> = self.tiers.counters().map(|counter| counter.id).collect();
        if self.tiers.0.is_empty() {
            self.tiers = other.tiers.clone();
            return;
        }
        for (tier, counters) in &mut self.tiers.0 {
            let others = other.tiers.find(tier).unwrap_or_default();
            counters.extend(others.iter().filter(|c| !known.contains(&c.id)).cloned());
        }
        self.options.hides_keys |= other.options.hides_keys;
    }

    pub(crate) fn lifetime(&self) -> Millis {
        lifetime(self.tiers.counters())
    }
}

/// How long a fact about these `counters` is kept. It outlasts any usage that is charged now.
pub(crate) fn lifetime<'a>(counters: impl Iterator<Item = &'a Arc<Counter>>) -> Millis {
    let periods = |limit: &Limit| limit.capacity.div_ceil(limit.amount.max(1)) + 1;
    DAY + counters.map(|c| c.limit.period.millis * periods(&c.limit)).max().unwrap_or(0)
}

#[derive(Serialize, Deserialize)]
struct StoredRule {
    name: String,
    kind: RuleKind,
    tiers: Vec<(String, Vec<StoredCounter>)>,
    #[serde(flatten)]
    options: Options,
    /// `group.KIND`, or `other` if it counts by neither that nor the caller.
    #[serde(default, skip_serializing_if = "is_default")]
    by: String,
    #[serde(default, skip_serializing_if = "is_default")]
    overage: Vec<(String, u64)>,
}

/// A counter's limit as text, its id, and its former id.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredCounter(String, u64, u64);

impl StoredCounter {
    pub(crate) fn of(counter: &Counter) -> Self {
        Self(counter.limit.to_string(), counter.id, counter.former_id)
    }

    /// `None` if this release can't read the limit.
    pub(crate) fn read(&self, rule: &Arc<str>, tier: &str) -> Option<Arc<Counter>> {
        let &Self(ref text, id, former_id) = self;
        let limit = parse_limit(text, None)?;
        let rule = Arc::clone(rule);
        Some(Arc::new(Counter {
            id,
            former_id,
            limit,
            rule,
            rule_id: 0,
            tier: tier.into(),
            shown: None,
            parts_of: None,
        }))
    }
}

impl From<PublishedRule> for StoredRule {
    fn from(PublishedRule { name, kind, tiers, options, pricing }: PublishedRule) -> Self {
        let stored = |(tier, counters): (Box<str>, Vec<Arc<Counter>>)| {
            (tier.into(), counters.iter().map(|counter| StoredCounter::of(counter)).collect())
        };
        Self {
            name: name.to_string(),
            kind,
            tiers: tiers.0.into_iter().map(stored).collect(),
            options,
            by: match pricing.customers {
                Customers::Callers => String::new(),
                Customers::Groups(kind) => format!("group.{kind}"),
                Customers::Nobody => "other".into(),
            },
            overage: pricing.overage,
        }
    }
}

impl From<StoredRule> for PublishedRule {
    fn from(StoredRule { name, kind, tiers, options, by, overage }: StoredRule) -> Self {
        let counted_as: Arc<str> = match kind {
            RuleKind::Messages => format!("{name} messages").into(),
            _ => name.as_str().into(),
        };
        let read = |(tier, counters): (String, Vec<StoredCounter>)| {
            let label = if kind == RuleKind::Concurrent { Counter::CONCURRENT } else { &tier };
            let counters = counters.iter().filter_map(|c| c.read(&counted_as, label)).collect();
            (tier.into(), counters)
        };
        let customers = match by.strip_prefix("group.") {
            Some(kind) => Customers::Groups(kind.into()),
            None if by.is_empty() => Customers::Callers,
            None => Customers::Nobody,
        };
        Self {
            name: name.into(),
            kind,
            tiers: Tiers(tiers.into_iter().map(read).collect()),
            options,
            pricing: Pricing { customers, overage },
        }
    }
}

pub(super) fn parse_limit(text: &str, default: Option<Algorithm>) -> Option<Limit> {
    text.parse::<Limits>().ok()?.resolve(default).ok()?.first().copied()
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

mod algorithm_name {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};
    use weirlock_core::Algorithm;

    pub(super) fn serialize<S: Serializer>(
        algorithm: &Option<Algorithm>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        algorithm.map(|algorithm| algorithm.to_string()).serialize(to)
    }

    pub(super) fn deserialize<'a, D: Deserializer<'a>>(
        from: D,
    ) -> Result<Option<Algorithm>, D::Error> {
        Ok(String::deserialize(from)?.parse().ok())
    }
}
