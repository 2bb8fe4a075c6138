//! Reading the audit trail: who has changed what, and when.

use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::Operator;
use crate::Error;
use crate::control::Control;
use crate::control::audit::{AUDIT_LENGTH, AuditRecord};
use crate::fault::Fault;

/// One change that an operator, the dashboard or the app has made.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct AuditEntry {
    /// The change's number. Later changes have higher ones.
    pub id: u64,
    /// When it was made, by the store's clock.
    #[serde(serialize_with = "crate::seconds::in_utc")]
    pub when: SystemTime,
    /// A name from the dashboard's tokens, or else `USER@HOST`, `app@HOST` or `dashboard@ADDRESS`.
    pub who: String,
    /// The command that makes such a change, such as `ban` or `limit`.
    pub action: String,
    /// Whom it was for. For a list, it says how many.
    pub subject: String,
    /// The rule, if the change was under one.
    pub rule: Option<String>,
    /// What was set, such as `9000/month for 30d`.
    pub detail: String,
    /// What it has replaced or ended, if anything.
    pub replaced: Option<String>,
    /// Whether `weirlock undo` can take it back.
    pub can_undo: bool,
}

impl Operator {
    /// The latest 5,000 changes, the newest first: only those for one `subject`, if you name one.
    pub fn audit(&self, subject: Option<&str>) -> Result<Vec<AuditEntry>, Error> {
        let subject = subject.map(|text| self.overridden_subject(text)).transpose()?;
        let mut entries = self.latest_changes(AUDIT_LENGTH)?;
        entries.retain(|entry| subject.is_none_or(|subject| entry.subject == subject.as_str()));
        Ok(entries)
    }

    pub(super) fn latest_changes(&self, count: usize) -> Result<Vec<AuditEntry>, Error> {
        let records = self.with_control(|control| records(control, count))?;
        let undone: HashSet<_> = records.iter().filter_map(|(_, record)| record.undoes).collect();
        let mut changed_since = HashSet::new();
        let entry = |(id, record): (u64, AuditRecord)| {
            let keys = || record.before.iter().chain(&record.after).map(|(key, _)| key.clone());
            // What an undo has put back can be undone in its turn.
            let is_in_force =
                !undone.contains(&id) && keys().all(|key| !changed_since.contains(&key));
            if record.undoes.is_none() && !undone.contains(&id) {
                changed_since.extend(keys());
            }
            AuditEntry {
                id,
                when: SystemTime::UNIX_EPOCH + Duration::from_millis(id),
                can_undo: record.can_be_undone() && is_in_force,
                who: record.who,
                action: record.action,
                subject: record.subject,
                rule: record.rule,
                detail: record.detail,
                replaced: record.replaced,
            }
        };
        Ok(records.into_iter().map(entry).collect())
    }
}

/// The latest `count` records with their numbers, the newest first.
pub(super) fn records(
    control: &mut dyn Control,
    count: usize,
) -> Result<Vec<(u64, AuditRecord)>, Fault> {
    Ok(control.audit(count)?.iter().filter_map(|line| AuditRecord::decode(line)).collect())
}
