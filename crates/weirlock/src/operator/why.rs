//! [`Operator::why`]: a subject's state, and what would stop its next request.

use std::fmt;
use std::time::Duration;

use serde::Serialize;
use weirlock_core::abuse::risk::Risk;
use weirlock_core::time::describe;
use weirlock_core::{Counter, Subject, SubjectKind};

use super::audit::records;
use super::inquiry::Inquiry;
use super::{Ban, Blocker, Operator};
use crate::Error;
use crate::control::Control;
use crate::control::audit::{AUDIT_LENGTH, AuditRecord};
use crate::control::refusal::RefusalNote;
use crate::fault::Fault;
use crate::limit_usage::LimitUsage;

/// A subject's state, from [`Operator::why`]. It displays as a report in plain words.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Explanation {
    /// The subject in its standard form, such as `ip:203.0.113.7`.
    pub subject: String,
    /// The subject. If you passed a refusal page's reference, the address follows, as in
    /// `user:42 ip:203.0.113.7`.
    pub reference: String,
    /// One sentence: whether the subject's next request would pass and, if not, what stops it.
    pub summary: String,
    /// Whether the summary says that it would pass. It doesn't for a subject of which nothing is on
    /// record, nor for an address whose callers are stopped.
    pub would_pass: bool,
    /// Everything that would stop the subject's next request.
    pub blocked_by: Vec<Blocker>,
    /// For an address, the callers that were lately refused there.
    pub related: Vec<String>,
    /// `deny` or `allow`, if the subject is on that list of the policy.
    pub listed: Option<&'static str>,
    /// The time left on the subject's allowance, if an operator has given one.
    #[serde(serialize_with = "crate::seconds::or_null")]
    pub allowed_for: Option<Duration>,
    /// The bans in force on the subject, or on a range that covers the subject.
    pub bans: Vec<Ban>,
    /// The number of the subject's recent strikes.
    pub strikes: u64,
    /// How many of the subject's automatic bans Weirlock still remembers.
    pub ban_count: u64,
    /// The subject's risk, including the signals from its latest request's headers.
    #[serde(flatten)]
    pub risk: Risk,
    /// The limits that the subject has used, partly or fully.
    pub limits: Vec<LimitUsage>,
}

impl Operator {
    /// Reports `subject`'s bans, risk and usage, and what would stop its next request. Nothing is
    /// charged.
    pub fn why(&self, subject: &str) -> Result<Explanation, Error> {
        let asked = self.referenced(subject)?;
        let subject = asked.subject;
        self.with_control(|control| {
            let record = control.strikes(subject)?;
            let mut inquiry = Inquiry::new(self, control, asked)?;
            let now = inquiry.now;
            let blocked_by = inquiry.blocks()?;
            let own = inquiry.record(subject)?;
            let related: Vec<_> =
                own.refusals.iter().filter_map(|(note, _)| caller_in(note)).collect();
            let mut explanation = Explanation {
                subject: subject.to_string(),
                reference: asked.to_string(),
                summary: summary(&blocked_by),
                would_pass: blocked_by.is_empty(),
                blocked_by,
                related: related.iter().map(Subject::to_string).collect(),
                listed: self.app_policy().list_of(subject),
                allowed_for: inquiry.allowed_for(subject)?,
                bans: inquiry.bans(subject)?.into_iter().map(|(_, ban)| ban).collect(),
                strikes: if now < record.strikes.until { record.strikes.count } else { 0 },
                ban_count: if now < record.ban.forget_at { record.ban.number } else { 0 },
                risk: inquiry.risk(subject)?,
                limits: inquiry.usages(subject)?,
            };
            if explanation.would_pass {
                let is_known = !own.is_empty() || explanation.has_facts();
                if let Some(doubt) = self.doubt(control, subject, is_known, &related)? {
                    explanation.summary = doubt;
                    explanation.would_pass = false;
                }
            }
            Ok(explanation)
        })
    }

    /// Why it would mislead to say that `subject` would pass, though nothing stops it.
    fn doubt(
        &self,
        control: &mut dyn Control,
        subject: Subject,
        is_known: bool,
        callers: &[Subject],
    ) -> Result<Option<String>, Fault> {
        for &caller in callers {
            if let Some(block) = Inquiry::new(self, control, caller.into())?.blocks()?.first() {
                return Ok(Some(format!(
                    "Nothing stops the address itself, but its caller {caller} would be refused: {block}."
                )));
            }
        }
        // These erase what was known of it. Any other change may have been made for a typo.
        let is_about_it = |(_, record): &(u64, AuditRecord)| {
            let has_erased = match &*record.action {
                "unban" => record.replaced.is_some(),
                action => ["unblock", "reset"].contains(&action),
            };
            has_erased && record.subject == subject.as_str()
        };
        let needs_no_record =
            self.is_range(subject) || subject == Subject::global() || self.app_policy().is_off;
        if is_known || needs_no_record || records(control, AUDIT_LENGTH)?.iter().any(is_about_it) {
            return Ok(None);
        }
        Ok(Some(format!(
            "Weirlock has no recent record of {subject}, so check the spelling. Nothing is set that \
             would stop it."
        )))
    }
}

fn caller_in(note: &RefusalNote) -> Option<Subject> {
    match *note {
        RefusalNote::Shared(other)
            if !matches!(other.kind(), SubjectKind::Address | SubjectKind::Pass) =>
        {
            Some(other)
        }
        _ => None,
    }
}

fn summary(blocks: &[Blocker]) -> String {
    let Some(first) = blocks.first() else { return "The next request would pass.".into() };
    let verdict = if first.cause.challenges() { "challenged" } else { "refused" };
    let others = match blocks.len() {
        1 => String::new(),
        2 => " (and 1 more cause)".into(),
        count => format!(" (and {} more causes)", count - 1),
    };
    format!("The next request would be {verdict}: {first}{others}.")
}

impl Explanation {
    fn has_facts(&self) -> bool {
        self.listed.is_some()
            || self.allowed_for.is_some()
            || !self.bans.is_empty()
            || self.limits.iter().any(|usage| usage.used > 0)
            || self.strikes + self.ban_count > 0
            || self.risk.score() > 0
    }

    /// What the next request would meet, and how to lift it.
    fn write_verdict(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.summary)?;
        match &self.blocked_by[..] {
            [only] => writeln!(f, "{}", only.fix)?,
            all => {
                all.iter().try_for_each(|block| writeln!(f, "  - {block}.\n    {}", block.fix))?
            }
        }
        let is_a_caller =
            Subject::parse(&self.subject, 128).is_ok_and(|own| own.kind().is_caller());
        if is_a_caller && self.would_pass && self.reference == self.subject {
            writeln!(f, "If it now comes from another address, look that up too.")?;
        }
        if !self.related.is_empty() {
            writeln!(
                f,
                "Lately refused at this address, so look up too: {}",
                self.related.join(", ")
            )?;
        }
        writeln!(f)
    }
}

/// As `weirlock why` prints it: what would stop the next request and how to lift it, then the
/// subject's bans, risk and limits.
impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = |duration: Duration| describe(duration.as_millis() as u64);
        self.write_verdict(f)?;
        // One who is in overage has nothing left, and passes all the same.
        let is_used_up = !self.blocked_by.is_empty()
            && self
                .limits
                .iter()
                .any(|usage| usage.remaining + usage.credits == 0 && !usage.shadow);
        let standing = match (self.listed, self.allowed_for) {
            (Some("deny"), _) => "is on the policy's deny list".into(),
            (Some(_), _) => "is on the policy's allow list, and never limited".into(),
            (None, Some(left)) => {
                format!("is exempt from limits and bans for another {}", time(left))
            }
            (None, None) if !self.bans.is_empty() => "is banned".into(),
            (None, None) if is_used_up => "is not banned, but has used up a limit".into(),
            (None, None) if self.blocked_by.is_empty() => "is not banned".into(),
            (None, None) => String::from("has no ban of its own"),
        };
        writeln!(f, "{} {standing}.", self.subject)?;
        self.bans.iter().try_for_each(|ban| writeln!(f, "  {ban}"))?;
        writeln!(f, "Strikes: {}. Automatic bans on record: {}.", self.strikes, self.ban_count)?;
        if self.risk.score() > 0 {
            writeln!(f, "Risk: {}.", self.risk)?;
        }
        f.write_str(match (self.limits.is_empty(), self.blocked_by.is_empty()) {
            (true, true) => "It has its full quota under every limit.",
            (true, false) => "It has used none of its own limits.",
            (false, _) => "Limits:",
        })?;
        for usage in &self.limits {
            let LimitUsage { rule, tier, limit, used, remaining, reset_after, shadow, .. } = usage;
            let tier = match tier.as_str() {
                "default" | Counter::CONCURRENT => String::new(),
                Counter::OWN => " (its own limit)".into(),
                Counter::OVERRIDE => " (an override)".into(),
                tier => format!(" (as tier {tier})"),
            };
            write!(f, "\n  {rule}: {used} used, {remaining} left of {limit}{tier}")?;
            if !limit.starts_with("0/") {
                write!(f, "; full again in {}", time(*reset_after))?;
            }
            if usage.credits > 0 {
                write!(f, "; {} credits left", usage.credits)?;
            }
            if usage.overage > 0 {
                write!(f, "; {} of overage", usage.overage)?;
            }
            f.write_str(if *shadow { "; in shadow mode, so it refuses nothing" } else { "" })?;
        }
        Ok(())
    }
}
