//! The audit trail, as a store keeps it: a record of each change, under the change's number.
//!
//! It is apart from the journal, which every host copies. A reader skips records that it can't read.

use serde::{Deserialize, Serialize};
use weirlock_core::time::Millis;

use super::change::Field;
use super::rules::StoredCounter;

/// How many records a store keeps.
pub(crate) const AUDIT_LENGTH: usize = 5000;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct AuditRecord {
    pub(crate) who: String,
    pub(crate) action: String,
    pub(crate) subject: String,
    pub(crate) rule: Option<String>,
    pub(crate) detail: String,
    pub(crate) replaced: Option<String>,
    /// The entries that it has changed, as they were before and after. An empty value means none.
    pub(crate) before: Vec<Field>,
    pub(crate) after: Vec<Field>,
    pub(crate) refilled: Vec<Refilled>,
    /// The number of the change that it has undone.
    pub(crate) undoes: Option<u64>,
}

/// What a subject had used of a long limit, when that was reset.
#[derive(Serialize, Deserialize)]
pub(crate) struct Refilled {
    pub(crate) rule: String,
    pub(crate) counter: StoredCounter,
    pub(crate) used: u64,
    /// When the usage would have ended.
    pub(crate) expires: Millis,
    /// If it had a balance: its id, and the parts of `used` from credits and in overage.
    pub(crate) balance: Option<(u64, u64, u64)>,
}

impl AuditRecord {
    pub(crate) fn of(action: &str, subject: impl ToString, detail: impl Into<String>) -> Self {
        let subject = subject.to_string();
        Self { action: action.into(), subject, detail: detail.into(), ..Self::default() }
    }

    pub(crate) fn under(self, rule: &str) -> Self {
        Self { rule: Some(rule.into()), ..self }
    }

    pub(crate) fn can_be_undone(&self) -> bool {
        !(self.before.is_empty() && self.refilled.is_empty())
    }

    pub(crate) fn encode(&self) -> String {
        serde_json::to_string(self).expect("texts can be serialised")
    }

    /// Reads a change's number, a space, and its record.
    pub(crate) fn decode(line: &str) -> Option<(u64, Self)> {
        let (number, record) = line.split_once(' ')?;
        Some((number.parse().ok()?, serde_json::from_str(record).ok()?))
    }
}
