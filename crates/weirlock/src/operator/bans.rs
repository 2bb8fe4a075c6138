//! Banning, unbanning, and listing bans.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::time::Duration;

use serde::Serialize;
use weirlock_core::abuse::entry::{Effect, Entry, Key, MAX_REASON};
use weirlock_core::abuse::manual::parse_block_list;
use weirlock_core::text::{one_line, quoted};
use weirlock_core::time::{Millis, describe};
use weirlock_core::{Subject, SubjectKind};

use super::changes::{Draft, covering, length_of, live_entries, seconds, span, time_left};
use super::{Control, Operator};
use crate::Error;
use crate::control::audit::AuditRecord;
use crate::control::catalog::Catalog;
use crate::control::change::Action;
use crate::control::rules::Settings;
use crate::fault::Fault;

/// How many of a list's wide ranges get a warning.
const MAX_WIDE_WARNINGS: usize = 20;

/// Spells out a range that is a large part of the internet.
pub(super) fn describe_if_wide(subject: Subject) -> Option<String> {
    let range = subject.addresses()?;
    let first = range.addr();
    let last = range.broadcast();
    let is_wide = range.prefix_len() < if first.is_ipv4() { 8 } else { 16 };
    is_wide.then(|| format!("{subject} is every address from {first} to {last}"))
}

/// A ban in force.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Ban {
    /// Who is banned.
    pub subject: String,
    /// Whether the ban is automatic or manual.
    pub kind: BanKind,
    /// Why the subject is banned.
    pub reason: String,
    /// The time until the ban ends. `None` if the ban has no end.
    #[serde(rename = "seconds_left", serialize_with = "crate::seconds::or_null")]
    pub time_left: Option<Duration>,
}

/// Who or what set a [`Ban`]. It displays as `automatic` or `manual`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum BanKind {
    /// Weirlock set the ban, because the subject earned too many strikes.
    Automatic,
    /// An operator set the ban.
    Manual,
}

impl fmt::Display for BanKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Automatic => "automatic",
            Self::Manual => "manual",
        })
    }
}

impl Ban {
    /// `None` if the entry is no ban.
    pub(super) fn manual(entry: &Entry, now: Millis) -> Option<Self> {
        let Effect::Ban { reason } = &entry.effect else { return None };
        Some(Self {
            subject: entry.subject.to_string(),
            kind: BanKind::Manual,
            reason: reason.clone(),
            time_left: time_left(entry, now),
        })
    }

    pub(super) fn automatic(
        subject: Subject,
        ban: weirlock_core::abuse::ban::Ban,
        catalog: &Catalog,
        now: Millis,
    ) -> Self {
        let rule = catalog.rule_names.get(&ban.counter);
        let rule = rule.map(|name| format!(" on {name}")).unwrap_or_default();
        Self {
            subject: subject.to_string(),
            kind: BanKind::Automatic,
            reason: format!("ignored Retry-After{rule} (ban {})", ban.number),
            time_left: Some(Duration::from_millis(ban.until - now)),
        }
    }

    /// The time left in words, such as `2h left` or `no end`.
    pub fn describe_time_left(&self) -> String {
        self.time_left
            .map_or("no end".into(), |left| format!("{} left", describe(left.as_millis() as u64)))
    }
}

impl fmt::Display for Ban {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ban on {}, {}", self.kind, self.subject, self.describe_time_left())?;
        if self.reason.is_empty() { Ok(()) } else { write!(f, ": {}", self.reason) }
    }
}

/// What [`Operator::unban`] did.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Unbanned {
    /// Whether the subject had a ban of its own.
    pub lifted: bool,
    /// A ban on a range that still covers the subject.
    pub still_covered_by: Option<Ban>,
}

impl Operator {
    /// Bans `subject` for `duration`, or without an end if `duration` is `None`.
    ///
    /// A ban on an address also refuses verified callers at that address. The ban replaces an
    /// allowance for the same subject. If the ban has no effect for now, for example because the
    /// address is on the policy's `allow` list, Weirlock stores the ban and logs a warning.
    pub fn ban(
        &self,
        subject: &str,
        duration: Option<Duration>,
        reason: &str,
    ) -> Result<(), Error> {
        let subject = self.subject(subject)?;
        self.add_bans(&[subject], duration, reason)?;
        if let Some((_, why)) = self.passing_despite_ban(&[subject])?.first() {
            self.warn(format!("{subject} is banned, but {why}"));
        }
        Ok(())
    }

    /// Bans the `subjects`, and ends their allowances.
    pub(super) fn add_bans(
        &self,
        subjects: &[Subject],
        duration: Option<Duration>,
        reason: &str,
    ) -> Result<(), Error> {
        let length = length_of(duration)?;
        let mut reason = one_line(reason.trim());
        if reason.is_empty()
            && let [subject] = subjects
            && let Some(earlier) = self.own_manual_ban(*subject)?
        {
            reason = earlier.reason;
        }
        if reason.chars().count() > MAX_REASON {
            return Err(Error::Argument(format!("a reason has {MAX_REASON} characters at most")));
        }
        let whom = match subjects {
            [subject] => format!("subject={subject}"),
            list => format!("subjects={}", list.len()),
        };
        let message = format!(
            "ban {whom} kind=manual seconds={} reason={}",
            seconds(length),
            quoted(&reason)
        );
        let mut detail = span(duration);
        if !reason.is_empty() {
            detail += &format!(" ({reason})");
        }
        let audit = AuditRecord::of("ban", named_or_counted(subjects), detail);
        let effect = Effect::Ban { reason };
        subjects.iter().try_for_each(|&subject| check_is_a_client(subject, &effect))?;
        let added = subjects.iter().map(|&subject| (subject, effect.clone())).collect();
        let removed = subjects.iter().copied().map(Key::Allow).collect();
        self.add_entries(added, length, Draft { removed, action: Action::Ban, message, audit })
    }

    pub(super) fn own_manual_ban(&self, subject: Subject) -> Result<Option<Ban>, Error> {
        self.with_control(|control| {
            let now = control.now()?;
            let own = live_entries(control, &[Key::Ban(subject)], now)?;
            Ok(own.first().and_then(|entry| Ban::manual(entry, now)))
        })
    }

    /// Those of `subjects` on which a ban has no effect for now, each with the reason.
    pub(super) fn passing_despite_ban(
        &self,
        subjects: &[Subject],
    ) -> Result<Vec<(Subject, String)>, Error> {
        self.with_control(|control| {
            let now = control.now()?;
            let enforces = self.settings(self.catalog(control)?.settings).enforces;
            let allowances = allowance_ends(control, subjects, now)?;
            let allowed_until = |subject: Subject| {
                subject.and_wider().filter_map(|range| allowances.get(&range)).max()
            };
            let why = |subject| {
                if self.app_policy().list_of(subject) == Some("allow") {
                    Some("passes while it is on the policy's allow list".into())
                } else if !allowances.is_empty()
                    && let Some(until) = allowed_until(subject)
                {
                    let time_left = describe(until - now);
                    Some(format!("an allowance on its range lets it pass for {time_left}"))
                } else {
                    (!enforces).then(|| "passes while the policy's mode isn't \"enforce\"".into())
                }
            };
            Ok(subjects.iter().filter_map(|&subject| Some((subject, why(subject)?))).collect())
        })
    }

    /// The app's settings. Outside the app, the settings that it has `listed` in the store's
    /// catalog are more reliable than a policy file.
    pub(super) fn settings(&self, listed: Option<Settings>) -> Settings {
        match listed {
            Some(listed) if self.app.is_none() && !self.app_policy().is_off => listed,
            _ => Settings::of(self.app_policy()),
        }
    }

    /// Bans each subject in a block list, which has one subject on each line. Returns how many
    /// subjects were banned.
    ///
    /// If any line is invalid, nobody is banned. Weirlock skips entries that cover loopback, a
    /// whole private network or a trusted proxy, and logs a warning. It also warns of very wide
    /// ranges, and of bans that have no effect for now.
    pub fn ban_list(
        &self,
        list: &[u8],
        duration: Option<Duration>,
        reason: &str,
    ) -> Result<usize, Error> {
        let mut subjects = parse_block_list(list, self.app_policy().ipv6_prefix)?;
        subjects.sort_unstable();
        subjects.dedup();
        self.app_policy().leave_out_our_own(&mut subjects).into_iter().for_each(|w| self.warn(w));
        if subjects.is_empty() {
            return Err(Error::Argument("the list names nobody".into()));
        }
        self.add_bans(&subjects, duration, reason)?;
        for wide in subjects.iter().copied().filter_map(describe_if_wide).take(MAX_WIDE_WARNINGS) {
            self.warn(format!(
                "{wide}, and they are all banned now. If that is a mistake, unban it"
            ));
        }
        let passing = self.passing_despite_ban(&subjects)?;
        if let Some((subject, why)) = passing.first() {
            let count = passing.len();
            let total = subjects.len();
            self.warn(format!(
                "{subject} is banned, but {why}. Bans without effect for now: {count} of {total}"
            ));
        }
        Ok(subjects.len())
    }

    /// Lifts `subject`'s ban, manual or automatic, and forgets its strikes, risk and earlier bans.
    pub fn unban(&self, subject: &str) -> Result<Unbanned, Error> {
        let subject = self.subject(subject)?;
        let unbanned = self.with_control(|control| self.lift_ban(control, subject, "unban"))?;
        self.refresh_app();
        Ok(unbanned)
    }

    pub(super) fn unban_list(&self, list: &[u8]) -> Result<(usize, usize), Error> {
        let listed = BTreeSet::from_iter(parse_block_list(list, self.app_policy().ipv6_prefix)?);
        if listed.is_empty() {
            return Err(Error::Argument("the list names nobody".into()));
        }
        let count = self.with_control(|control| {
            let now = control.now()?;
            let keys: Vec<_> = listed.iter().copied().map(Key::Ban).collect();
            let manual = live_entries(control, &keys, now)?;
            let mut lifted: BTreeSet<_> = manual.iter().map(|entry| entry.subject).collect();
            for (subject, _) in control.automatic_bans(now)? {
                if listed.contains(&subject) {
                    control.forgive(subject)?;
                    lifted.insert(subject);
                }
            }
            if !lifted.is_empty() {
                let removed = manual.iter().map(Entry::key).collect();
                let message = format!("unban subjects={}", lifted.len());
                let whom = named_or_counted(&Vec::from_iter(lifted.iter().copied()));
                let audit = AuditRecord::of("unban", whom, "");
                self.commit(
                    control,
                    Draft { removed, action: Action::Unban, message, audit },
                    now,
                )?;
            }
            Ok(lifted.len())
        })?;
        self.refresh_app();
        Ok((count, listed.len()))
    }

    /// The bans in force: automatic bans, then manual ones. Within each kind, the ban with the most
    /// time left comes first.
    pub fn bans(&self) -> Result<Vec<Ban>, Error> {
        let (entries, now) = self.all_live_entries()?;
        let mut bans: Vec<_> = entries.iter().filter_map(|entry| Ban::manual(entry, now)).collect();
        self.with_control(|control| {
            let catalog = self.catalog(control)?;
            for (subject, ban) in control.automatic_bans(now)? {
                bans.push(Ban::automatic(subject, ban, &catalog, now));
            }
            Ok(())
        })?;
        let order = |ban: &Ban| (ban.kind, Reverse(ban.time_left.unwrap_or(Duration::MAX)));
        bans.sort_by(|a, b| (order(a), &a.subject).cmp(&(order(b), &b.subject)));
        Ok(bans)
    }

    pub(super) fn lift_ban(
        &self,
        control: &mut dyn Control,
        subject: Subject,
        recorded_as: &str,
    ) -> Result<Unbanned, Fault> {
        let now = control.now()?;
        let bans = covering(control, Key::Ban, subject, now)?;
        let (own, on_ranges): (Vec<_>, Vec<_>) = bans.iter().partition(|b| b.subject == subject);
        let had_automatic_ban = now < control.strikes(subject)?.ban.until;
        let lifted = !own.is_empty() || had_automatic_ban;
        let mut audit =
            AuditRecord::of(recorded_as, subject, if lifted { "" } else { "it had no ban" });
        audit.replaced = had_automatic_ban.then(|| "an automatic ban".into());
        control.forgive(subject)?;
        let message = format!("unban subject={subject}");
        let draft =
            Draft { removed: vec![Key::Ban(subject)], action: Action::Unban, message, audit };
        self.commit(control, draft, now)?;
        let still_covered_by = on_ranges.first().and_then(|entry| Ban::manual(entry, now));
        Ok(Unbanned { lifted, still_covered_by })
    }
}

/// The subject of a change in the audit trail.
pub(super) fn named_or_counted(subjects: &[Subject]) -> String {
    match subjects {
        [subject] => subject.to_string(),
        list => format!("{} subjects", list.len()),
    }
}

/// Fails if a ban or an allowance would have no `effect` on `subject`.
pub(super) fn check_is_a_client(subject: Subject, effect: &Effect) -> Result<(), Error> {
    let has_only_counts = subject.is_only_a_key()
        || subject.kind() == SubjectKind::Account
        || *effect == Effect::Allow && subject.kind() == SubjectKind::Pass;
    if has_only_counts {
        let why = format!("that has no effect on {subject}: `reset` gives it its quota back");
        return Err(Error::Argument(why));
    }
    if subject == Subject::global() {
        let why = r#""global" is no client: give an address, a range or a caller"#;
        return Err(Error::Argument(why.into()));
    }
    Ok(())
}

/// When each allowance ends that may cover one of the `subjects`.
fn allowance_ends(
    control: &mut dyn Control,
    subjects: &[Subject],
    now: Millis,
) -> Result<HashMap<Subject, Millis>, Fault> {
    // An IPv6 address is in over a hundred ranges.
    const MAX_SUBJECTS_TO_LOOK_UP: usize = 1000;
    let entries = if subjects.len() <= MAX_SUBJECTS_TO_LOOK_UP {
        let ranges = subjects.iter().flat_map(|subject| subject.and_wider());
        control.entries(&Vec::from_iter(ranges.map(Key::Allow)))?
    } else {
        control.all_entries()?
    };
    let allowances = entries.iter().filter(|e| e.effect == Effect::Allow && e.is_live(now));
    Ok(allowances.filter_map(|entry| Some((entry.subject, entry.until?))).collect())
}
