//! A change to the entries, which a store applies in one step, and the journal of such changes.
//!
//! The journal is kept among the entries' fields, so each host gets it with them. A change has the
//! field `change <number>`, with its [`JournalEntry`] as JSON. It also has the field `log <number>`,
//! with its message, which is all that version 1 of the stored formats reads and writes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weirlock_core::Subject;
use weirlock_core::abuse::entry::{Entry, Key};

/// How many changes the journal keeps.
pub(crate) const JOURNAL_LENGTH: usize = 100;
const TYPED: &str = "change ";
const MESSAGE: &str = "log ";

/// A key and its value. In an edit, an empty value removes the key.
pub(crate) type Field = (String, String);

pub(crate) struct Change {
    pub(crate) removed: Vec<Key>,
    pub(crate) added: Vec<Entry>,
    pub(crate) journal_entry: JournalEntry,
    /// Its record in the audit trail.
    pub(crate) audit: String,
}

/// What an operator has done.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct JournalEntry {
    /// Empty if version 1 has made the change.
    pub(crate) who: String,
    pub(crate) action: Action,
    /// The line for each host's log.
    pub(crate) message: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Action {
    Ban,
    /// Lifted a ban, or another blocker.
    Unban,
    /// Lifted the bar on this address, which each host must do for itself.
    LiftBar(#[serde(with = "super::subject_text")] Subject),
    /// Forgot the subject's usage of the counters with these ids. Each host's fallback must too.
    Reset {
        #[serde(with = "super::subject_text")]
        subject: Subject,
        counters: Vec<u64>,
    },
    Allow,
    Override,
}

/// What has changed in a remote store's entries. A *stamp* is a text that names their version.
pub(crate) enum Update {
    Whole { stamp: String, fields: Vec<Field> },
    Edits { stamp: String, edits: Vec<Field> },
}

impl Change {
    pub(crate) fn edits(&self) -> Vec<Field> {
        let removed = self.removed.iter().map(|key| (key.to_string(), String::new()));
        removed.chain(self.added.iter().map(Entry::encode)).collect()
    }
}

impl JournalEntry {
    pub(crate) fn to_json(&self) -> String {
        serde_json::to_string(self).expect("texts can be serialised")
    }

    /// Its fields, as the change with this `number`.
    pub(crate) fn fields(&self, number: u64) -> [Field; 2] {
        [
            (format!("{TYPED}{number:015}"), self.to_json()),
            (format!("{MESSAGE}{number:015}"), self.message.clone()),
        ]
    }

    fn of_version_1(message: &str) -> Self {
        let barred = message
            .strip_prefix("unban subject=")
            .and_then(|rest| rest.strip_suffix(" cause=bad_credentials"))
            .and_then(|address| Subject::parse(address, 128).ok());
        let action = match message.split(' ').next() {
            Some("unban") => barred.map_or(Action::Unban, Action::LiftBar),
            Some("allow") => Action::Allow,
            Some("override") => Action::Override,
            _ => Action::Ban,
        };
        Self { who: String::new(), action, message: message.into() }
    }
}

/// The number of the change that a field with this `key` is about, if it is a part of the journal.
pub(crate) fn journal_number(key: &str) -> Option<u64> {
    key.strip_prefix(TYPED).or_else(|| key.strip_prefix(MESSAGE))?.parse().ok()
}

/// The journal among these `fields`, by the changes' numbers. A number is the store's time, or one
/// more than the last number.
pub(crate) fn journal<'a>(
    fields: impl Iterator<Item = (&'a str, &'a str)>,
) -> BTreeMap<u64, JournalEntry> {
    let mut journal = BTreeMap::new();
    for (key, value) in fields {
        let Some(number) = journal_number(key) else { continue };
        if key.starts_with(MESSAGE) {
            journal.entry(number).or_insert_with(|| JournalEntry::of_version_1(value));
        } else if let Ok(entry) = serde_json::from_str(value) {
            journal.insert(number, entry);
        }
    }
    journal
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_journal_may_have_changes_of_both_versions() {
        let address = Subject::of("192.0.2.1", 64);
        let own = JournalEntry { who: "ann".into(), action: Action::Allow, message: "x".into() };
        let mut fields = own.fields(2).to_vec();
        fields.push(("log 001".into(), format!("unban subject={address} cause=bad_credentials")));
        fields.push(("ban user:1".into(), "0 ".into()));

        let journal = journal(fields.iter().map(|(key, value)| (&**key, &**value)));
        assert_eq!(journal.len(), 2);
        assert_eq!(journal[&1].action, Action::LiftBar(address));
        assert_eq!(journal[&2], own);
    }
}
