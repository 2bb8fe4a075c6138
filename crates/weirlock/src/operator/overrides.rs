//! Setting, clearing and listing the limits of one subject, of a tier or of everyone.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use weirlock_core::abuse::entry::{Effect, Entry, Key, MAX_ENTRIES};
use weirlock_core::abuse::overrides::parse_list;
use weirlock_core::text::{Mistake, one_line, quoted, unknown};
use weirlock_core::time::Millis;
use weirlock_core::{ANONYMOUS, Algorithm, Limit, Limits, Rule, Subject, SubjectKind};

use super::Operator;
use super::bans::named_or_counted;
use super::changes::{Draft, length_of, seconds, span, time_left};
use super::inquiry::Inquiry;
use crate::Error;
use crate::control::audit::AuditRecord;
use crate::control::change::Action;

const MAX_LIMIT_BYTES: usize = 200;

/// A limit that an operator has set for one subject, a tier or everyone.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Override {
    /// The subject that has this limit.
    pub subject: String,
    /// The rule's name.
    pub rule: String,
    /// The limit, as it was written.
    pub limit: String,
    /// The time until the override ends. `None` if the override has no end.
    #[serde(rename = "seconds_left", serialize_with = "crate::seconds::or_null")]
    pub time_left: Option<Duration>,
}

impl Override {
    /// `None` if the entry is no override.
    pub(super) fn of(entry: &Entry, now: Millis) -> Option<Self> {
        let Effect::Limit { rule, limit } = entry.effect.clone() else { return None };
        Some(Self {
            subject: entry.subject.to_string(),
            rule,
            limit,
            time_left: time_left(entry, now),
        })
    }
}

/// The rules by their names.
type Known = BTreeMap<String, KnownRule>;

#[derive(Default)]
struct KnownRule {
    limits: Vec<Limit>,
    tiers: Vec<String>,
    hides_keys: bool,
    algorithm: Option<Algorithm>,
    /// The rule itself, if this process has it.
    own: Option<Arc<Rule>>,
}

impl Operator {
    /// Gives `subject` this `limit` under `rule`, for `duration`, or without an end if `duration`
    /// is `None`.
    ///
    /// The override beats both the tier's limit and the caller's own. If it has the same period as
    /// one of the rule's limits, it replaces that limit alone, and the subject keeps its count.
    /// Otherwise it replaces them all.
    ///
    /// The subject may also be `tier:NAME` or `everyone`. Each client then has this limit by itself,
    /// unless it has its own. A tier's override beats everyone's.
    pub fn set_limit(
        &self,
        subject: &str,
        rule: &str,
        limit: &str,
        duration: Option<Duration>,
    ) -> Result<(), Error> {
        let entry = self.checked([subject, rule, limit], &self.known_rules()?);
        self.store_overrides(vec![entry.map_err(Error::Argument)?], duration)
    }

    pub(super) fn set_limits(
        &self,
        list: &[u8],
        duration: Option<Duration>,
    ) -> Result<usize, Error> {
        let known = self.known_rules()?;
        let mut limits = HashMap::new();
        parse_list(list, |cells| {
            if limits.len() == MAX_ENTRIES {
                return Err(format!("a list holds {MAX_ENTRIES} limits at most"));
            }
            let (subject, effect) = self.checked(cells, &known)?;
            let rule = cells[1].trim();
            match limits.insert((subject, rule.to_owned()), effect.clone()) {
                Some(earlier) if earlier != effect => Err(format!(
                    "an earlier line gives {subject} another limit under {}",
                    quoted(rule)
                )),
                _ => Ok(()),
            }
        })?;
        let added: Vec<_> = limits.into_iter().map(|((subject, _), set)| (subject, set)).collect();
        match added.len() {
            0 => Err(Error::Argument("the list has no limits".into())),
            count => self.store_overrides(added, duration).map(|()| count),
        }
    }

    /// Ends `subject`'s override under `rule`, and returns whether it had one.
    pub fn clear_limit(&self, subject: &str, rule: &str) -> Result<bool, Error> {
        let shown = self.overridden_subject(subject)?;
        let spellings = match shown.kind() {
            SubjectKind::Each => vec![shown],
            _ => self.spellings(subject)?,
        };
        let rule = rule.trim();
        self.remove_entries(Draft {
            removed: spellings.iter().map(|&subject| Key::Limit(subject, rule.into())).collect(),
            action: Action::Override,
            message: format!("override subject={shown} limit=none rule={}", quoted(rule)),
            audit: AuditRecord::of("limit", shown, "cleared").under(rule),
        })
    }

    /// The subject that `text` stands for, which may be a tier or everyone.
    pub(super) fn overridden_subject(&self, text: &str) -> Result<Subject, Error> {
        Subject::parse_each(text).map_or_else(|| self.subject(text), Ok)
    }

    /// The overrides in force, sorted by subject and rule.
    pub fn overrides(&self) -> Result<Vec<Override>, Error> {
        let (entries, now) = self.all_live_entries()?;
        let mut overrides: Vec<_> = entries.iter().filter_map(|e| Override::of(e, now)).collect();
        overrides.sort_by(|a, b| (&a.subject, &a.rule).cmp(&(&b.subject, &b.rule)));
        Ok(overrides)
    }

    /// The limits, in words, that a whole tier or everyone would lose by getting `limit` under `rule`.
    pub(super) fn limits_dropped(
        &self,
        subject: Subject,
        rule: &str,
        limit: &str,
    ) -> Result<Option<String>, Error> {
        let new =
            limit.parse::<Limits>().and_then(|limits| limits.resolve(None)).unwrap_or_default();
        if subject.kind() != SubjectKind::Each || new.is_empty() {
            return Ok(None);
        }
        let catalog = self.with_control(|control| self.catalog(control))?;
        let wanted = subject.as_str().strip_prefix("tier:");
        let mut dropped = Vec::new();
        for published in catalog.rules.iter().filter(|each| *each.name == *rule.trim()) {
            for (tier, counters) in &published.tiers.0 {
                let is_meant = wanted.is_none_or(|wanted| wanted == &**tier);
                let has_period =
                    |limit: &Limit| counters.iter().any(|c| c.limit.period == limit.period);
                if is_meant && !new.iter().any(has_period) {
                    dropped.extend(counters.iter().map(|counter| counter.limit.to_string()));
                }
            }
        }
        dropped.dedup();
        Ok(dropped.into_iter().reduce(|all, next| all + ", " + &next))
    }

    /// The group of `subject` whose count `rule` charges, if it counts by groups.
    pub(super) fn group_counted_for(
        &self,
        subject: Subject,
        rule: &str,
    ) -> Result<Option<Subject>, Error> {
        if !subject.kind().is_caller() {
            return Ok(None);
        }
        self.with_control(|control| {
            let mut inquiry = Inquiry::new(self, control, subject.into())?;
            let groups = inquiry.groups(subject)?;
            let mut named = inquiry.catalog.rules.iter().filter(|each| *each.name == *rule.trim());
            let Some(found) = named.find(|each| each.can_be_overridden()) else { return Ok(None) };
            Ok(groups.into_iter().find(|group| found.pricing.customers.include(group)))
        })
    }

    /// The rules that can be overridden.
    fn known_rules(&self) -> Result<Known, Error> {
        let mut known = Known::new();
        let catalog = self.with_control(|control| self.catalog(control))?;
        for published in catalog.rules.iter().filter(|rule| rule.can_be_overridden()) {
            let rule = known.entry(published.name.to_string()).or_default();
            rule.limits.extend(published.tiers.counters().map(|counter| counter.limit));
            rule.tiers.extend(published.tiers.0.iter().map(|(name, _)| name.to_string()));
            rule.hides_keys |= published.options.hides_keys;
            rule.algorithm = rule.algorithm.or(published.options.algorithm);
        }
        for own in self.own_rules() {
            known.entry(own.name().into()).or_default().own.get_or_insert(own);
        }
        Ok(known)
    }

    fn checked(
        &self,
        [subject, rule, limit]: [&str; 3],
        known: &Known,
    ) -> Result<(Subject, Effect), String> {
        let rule = rule.trim();
        let limit = one_line(limit.trim());
        let hides_keys = known.get(rule).is_some_and(|known| known.hides_keys);
        let subject = match Subject::parse_each(subject) {
            Some(each) => check_tier(each, known).map(|()| each)?,
            None => self.subject_under_rule(subject, hides_keys).map_err(|e| e.to_string())?,
        };
        let Some(KnownRule { limits: replaced, algorithm, own, .. }) = known.get(rule) else {
            return Err(unknown_rule(rule, known.keys().map(String::as_str)));
        };
        let usual = [24, 32, 48, self.app_policy().ipv6_prefix];
        let is_counted =
            subject.addresses().is_none_or(|range| usual.contains(&range.prefix_len()))
                && subject.kind() != SubjectKind::Account;
        if !is_counted || own.as_ref().is_some_and(|own| !own.can_be_overridden_for(subject)) {
            return Err(format!(
                "that has no effect: the rule {} never counts {subject}",
                quoted(rule)
            ));
        } else if limit.len() > MAX_LIMIT_BYTES {
            return Err(format!("a limit has {MAX_LIMIT_BYTES} bytes at most"));
        }
        // Reject a limit that the rule's algorithm can't hold, because it would start a new count.
        let read =
            limit.parse::<Limits>().and_then(|limits| limits.check_like(replaced, *algorithm));
        read.map_err(|mistake: Mistake| mistake.within(&limit))?;
        Ok((subject, Effect::Limit { rule: rule.into(), limit }))
    }

    fn store_overrides(
        &self,
        added: Vec<(Subject, Effect)>,
        duration: Option<Duration>,
    ) -> Result<(), Error> {
        let length = length_of(duration)?;
        let seconds = seconds(length);
        let message = match &added[..] {
            [(subject, Effect::Limit { rule, limit })] => format!(
                "override subject={subject} seconds={seconds} limit={} rule={}",
                quoted(limit),
                quoted(rule)
            ),
            list => format!("override subjects={} seconds={seconds}", list.len()),
        };
        let subjects: Vec<_> = added.iter().map(|&(subject, _)| subject).collect();
        let mut audit = AuditRecord::of("limit", named_or_counted(&subjects), span(duration));
        if let [(_, Effect::Limit { rule, limit })] = &added[..] {
            audit.detail = format!("{limit} {}", audit.detail);
            audit.rule = Some(rule.clone());
        }
        let draft = Draft { removed: Vec::new(), action: Action::Override, message, audit };
        self.add_entries(added, length, draft)
    }
}

pub(super) fn unknown_rule<'a>(rule: &str, names: impl Iterator<Item = &'a str>) -> String {
    match names.collect::<Vec<_>>()[..] {
        [] => format!(
            "no rule {} is known: name the policy, or wait until the app has started",
            quoted(rule)
        ),
        ref names => unknown("rule", rule, names),
    }
}

/// Fails for a tier that is most likely a typo. If no rule names a tier of the app's own, any name may
/// be right.
fn check_tier(subject: Subject, known: &Known) -> Result<(), String> {
    let Some(name) = subject.as_str().strip_prefix("tier:") else { return Ok(()) };
    let named = known.values().flat_map(|rule| &rule.tiers).map(String::as_str);
    let tiers: BTreeSet<_> = named.chain([ANONYMOUS, "default"]).collect();
    if tiers.len() == 2 || tiers.iter().any(|tier| Subject::tier(tier) == subject) {
        return Ok(());
    }
    Err(unknown("tier", name, &Vec::from_iter(tiers)))
}
