//! Exempting a subject for a while, and listing and ending such allowances.

use std::time::Duration;

use serde::Serialize;
use weirlock_core::abuse::entry::{Effect, Entry, Key};

use super::bans::check_is_a_client;
use super::changes::{Draft, length_of, seconds, span, time_left};
use super::{Cause, Operator};
use crate::Error;
use crate::control::audit::AuditRecord;
use crate::control::change::Action;

/// An exemption from limits and bans that an operator has given.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Allowance {
    /// The exempt subject.
    pub subject: String,
    /// The time until the allowance ends.
    #[serde(rename = "seconds_left", serialize_with = "crate::seconds::of")]
    pub time_left: Duration,
}

impl Operator {
    /// Exempts `subject` from limits and bans for `duration`. An address on the policy's `deny` list
    /// can't be exempted.
    pub fn allow(&self, subject: &str, duration: Duration) -> Result<(), Error> {
        let subject = self.subject(subject)?;
        if self.why(subject.as_str())?.blocked_by.iter().any(|block| block.cause == Cause::Deny) {
            return Err(Error::Argument(format!(
                "that has no effect: {subject} is on the policy's deny list, which comes before \
                 any allowance. Take it off that list"
            )));
        }
        let length = length_of(Some(duration))?;
        check_is_a_client(subject, &Effect::Allow)?;
        let message = format!("allow subject={subject} seconds={}", seconds(length));
        let audit = AuditRecord::of("allow", subject, span(Some(duration)));
        let draft = Draft { removed: Vec::new(), action: Action::Allow, message, audit };
        self.add_entries(vec![(subject, Effect::Allow)], length, draft)
    }

    /// Ends `subject`'s allowance, and returns whether it had one. An allowance on a range that
    /// covers `subject` stays.
    pub fn disallow(&self, subject: &str) -> Result<bool, Error> {
        let subject = self.subject(subject)?;
        self.remove_entries(Draft {
            removed: vec![Key::Allow(subject)],
            action: Action::Allow,
            message: format!("allow subject={subject} seconds=0"),
            audit: AuditRecord::of("disallow", subject, ""),
        })
    }

    /// The allowances in force, sorted by subject.
    pub fn allowances(&self) -> Result<Vec<Allowance>, Error> {
        let (mut entries, now) = self.all_live_entries()?;
        entries.retain(|entry| entry.effect == Effect::Allow);
        entries.sort_by_key(|entry| entry.subject);
        let listed = |entry: &Entry| {
            Some(Allowance {
                subject: entry.subject.to_string(),
                time_left: time_left(entry, now)?,
            })
        };
        Ok(entries.iter().filter_map(listed).collect())
    }
}
