//! Callers: clients whose identity the app has verified.

use std::hash::{Hash, Hasher};

use serde_json::{Value, json};
use siphasher::sip::SipHasher13;

use crate::error::PolicyError;
use crate::internal::PolicyErrorInternals;
use crate::limit::calendar::Anchor;
use crate::text::{Mistake, quoted};
use crate::{Limits, Subject};

/// A client whose identity the app has verified. Its counts follow it from one address to another.
///
/// Start with [`Caller::new`] or [`Caller::from_key`], then add a tier, groups or limits.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Caller {
    pub(crate) subject: Subject,
    is_blank: bool,
    tier: Option<Box<str>>,
    groups: Vec<(Box<str>, Box<str>)>,
    limits: Vec<OwnLimits>,
    /// The billing anchor. A token's may be unreadable, which must not make the caller anonymous.
    pub(crate) anchor: Option<Result<Anchor, Mistake>>,
}

/// A caller's own limits under one rule.
#[derive(Debug, Clone, PartialEq, Eq)]
struct OwnLimits {
    rule: Box<str>,
    text: Box<str>,
    parsed: Result<Limits, String>,
}

impl Caller {
    /// The caller with this id. It is counted as the subject `user:<id>`.
    ///
    /// If the id is blank, the client is treated as anonymous, and a warning is logged.
    pub fn new(id: &str) -> Self {
        Self { is_blank: id.trim().is_empty(), ..Self::of(Subject::user(id)) }
    }

    /// A caller who is known only by an API key, and is counted as the subject `key:<digest>`. The
    /// key itself is not kept.
    pub fn from_key(secret: impl AsRef<[u8]>) -> Self {
        let secret = secret.as_ref();
        Self { is_blank: secret.is_empty(), ..Self::of(Subject::key(secret)) }
    }

    /// Puts the caller in a group, as in `with_group("org", "acme")`. A rule with
    /// `by = "group.org"` then gives all callers in `acme` one count.
    ///
    /// A caller has one group of each `kind`. A blank `name` leaves it in no group of that kind.
    #[must_use]
    pub fn with_group(mut self, kind: &str, name: &str) -> Self {
        self.groups.retain(|(own, _)| **own != *kind);
        self.groups.extend((!name.trim().is_empty()).then(|| (kind.into(), name.into())));
        self
    }

    /// The name of the caller's group of this `kind`, such as `acme` for `org`.
    pub fn group(&self, kind: &str) -> Option<&str> {
        self.groups().find(|(own, _)| *own == kind).map(|(_, name)| name)
    }

    /// The kind and the name of each of the caller's groups.
    pub fn groups(&self) -> impl Iterator<Item = (&str, &str)> {
        self.groups.iter().map(|(kind, name)| (&**kind, &**name))
    }

    /// Puts the caller in a tier, such as `pro`. A caller without a tier is in `default`.
    #[must_use]
    pub fn with_tier(mut self, tier: &str) -> Self {
        self.tier = Some(tier.into());
        self
    }

    /// Gives this caller a limit of their own, as in `with_limit("search", "500/hour")`. Under the
    /// rule named `rule`, it replaces their tier's limit. Fails if `limit` can't be parsed.
    pub fn with_limit(mut self, rule: &str, limit: &str) -> Result<Self, PolicyError> {
        let limits = limit.parse().map_err(|mistake: Mistake| {
            PolicyError::new(format!("rule {}: {}", quoted(rule), mistake.within(limit)))
        })?;
        self.limits.push(OwnLimits { rule: rule.into(), text: limit.into(), parsed: Ok(limits) });
        Ok(self)
    }

    /// Sets when the caller's billing periods begin. Monthly and yearly fixed windows of the caller
    /// and its groups then start on the day and at the time of `anchor`.
    ///
    /// Give a time with an offset (`2026-01-31T09:00:00+01:00`), a time in a zone, which follows
    /// daylight saving (`2026-01-31T09:00[Europe/Berlin]`), or Unix seconds. Other text is an
    /// error.
    pub fn with_billing_anchor(mut self, anchor: &str) -> Result<Self, PolicyError> {
        self.anchor = Some(Ok(anchor.parse().map_err(|m: Mistake| PolicyError::new(m.message))?));
        Ok(self)
    }

    /// The subject under which this caller is counted, such as `user:42`.
    pub fn subject(&self) -> &str {
        self.subject.as_str()
    }

    /// The caller's tier, if they have one.
    pub fn tier(&self) -> Option<&str> {
        self.tier.as_deref()
    }

    pub(crate) fn own_limits(&self, rule: &str) -> Option<&Result<Limits, String>> {
        self.limits.iter().rfind(|own| *own.rule == *rule).map(|own| &own.parsed)
    }
}

/// What Weirlock's own crates do with a [`Caller`].
pub trait CallerInternals: Sized {
    /// The caller with this `subject`.
    fn of(subject: Subject) -> Self;

    /// Like [`Self::with_limit`], but an invalid `limit` keeps the tier's limit, with a warning.
    #[must_use]
    fn with_unchecked_limit(self, rule: &str, limit: &str) -> Self;

    /// The caller's subject.
    fn as_subject(&self) -> Subject;

    /// The names of the rules for which it has limits of its own.
    fn limited_rules(&self) -> impl Iterator<Item = &str>;

    /// Whether its id or key is blank, as a missing header would leave it.
    fn is_blank(&self) -> bool;

    /// Its *profile*, as JSON: its tier, groups, own limits and billing anchor.
    fn profile(&self) -> String;

    /// A number that changes with the profile, and is far cheaper to make. `None` if the profile is
    /// empty.
    fn profile_hash(&self) -> Option<u64>;

    /// The caller with this `subject`, and what can be read of its `profile`.
    fn with_profile(subject: Subject, profile: &str) -> Self;

    /// Each of its groups as a payer by itself, with this caller's tier and billing anchor.
    fn groups_as_callers(&self) -> Vec<Self>;
}

impl CallerInternals for Caller {
    fn of(subject: Subject) -> Self {
        Self {
            subject,
            is_blank: false,
            tier: None,
            groups: Default::default(),
            limits: Default::default(),
            anchor: None,
        }
    }

    fn with_unchecked_limit(mut self, rule: &str, limit: &str) -> Self {
        let parsed = limit.parse().map_err(|m: Mistake| m.within(limit));
        self.limits.push(OwnLimits { rule: rule.into(), text: limit.into(), parsed });
        self
    }

    fn as_subject(&self) -> Subject {
        self.subject
    }

    fn limited_rules(&self) -> impl Iterator<Item = &str> {
        self.limits.iter().map(|own| &*own.rule)
    }

    fn is_blank(&self) -> bool {
        self.is_blank
    }

    fn profile(&self) -> String {
        let limits: Vec<_> = self.limits.iter().map(|own| [&*own.rule, &*own.text]).collect();
        let groups: Vec<_> = self.groups().map(|(kind, name)| [kind, name]).collect();
        let anchor = self.anchor.iter().flatten().next().map(Anchor::to_string);
        json!({ "tier": self.tier(), "groups": groups, "limits": limits, "anchor": anchor })
            .to_string()
    }

    fn profile_hash(&self) -> Option<u64> {
        let anchor = self.anchor.iter().flatten().next().map(Anchor::moment);
        if self.tier.is_none()
            && self.groups.is_empty()
            && self.limits.is_empty()
            && anchor.is_none()
        {
            return None;
        }
        let mut hasher = SipHasher13::new();
        (&self.tier, &self.groups, anchor).hash(&mut hasher);
        self.limits.iter().for_each(|own| (&own.rule, &own.text).hash(&mut hasher));
        Some(hasher.finish())
    }

    fn with_profile(subject: Subject, profile: &str) -> Self {
        let profile: Value = serde_json::from_str(profile).unwrap_or_default();
        let pairs = |name: &str| {
            let list = profile[name].as_array().into_iter().flatten();
            list.filter_map(|pair| Some((pair[0].as_str()?, pair[1].as_str()?)))
        };
        let mut caller = Self::of(subject);
        caller.tier = profile["tier"].as_str().map(Box::from);
        caller.anchor = profile["anchor"].as_str().map(str::parse);
        for (kind, name) in pairs("groups") {
            caller = caller.with_group(kind, name);
        }
        for (rule, limit) in pairs("limits") {
            caller = caller.with_unchecked_limit(rule, limit);
        }
        caller
    }

    fn groups_as_callers(&self) -> Vec<Self> {
        let as_caller = |(kind, name)| Self {
            subject: Subject::group(kind, name),
            groups: vec![(kind.into(), name.into())],
            ..self.clone()
        };
        self.groups().map(as_caller).collect()
    }
}
