//! The *document*: the entries, their journal and any audit trail, as a table keeps them.
//!
//! Its first line is the stamp of the remote entries that it is a copy of, if any. Each other line
//! is a field: its key, a tab, and its value.

use std::collections::{BTreeSet, HashMap, HashSet};

use weirlock_core::abuse::entry::{Entry, Key};
use weirlock_core::time::Millis;

use super::audit::AUDIT_LENGTH;
use super::change::{Change, Field, JOURNAL_LENGTH, journal_number};

const AUDIT: &str = "audit ";

#[derive(Clone, Default)]
pub(crate) struct Document(String);

impl Document {
    pub(crate) fn read(bytes: &[u8]) -> Self {
        Self(String::from_utf8_lossy(bytes).into())
    }

    pub(crate) fn stamp(&self) -> &str {
        self.0.split('\n').next().unwrap_or_default()
    }

    pub(crate) fn fields(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.split('\n').skip(1).filter_map(|line| line.split_once('\t'))
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = Entry> {
        self.fields().filter_map(|(key, value)| Entry::decode(key, value))
    }

    pub(crate) fn find(&self, keys: &[Key]) -> Vec<Entry> {
        let wanted: HashSet<_> = keys.iter().map(Key::to_string).collect();
        let found = self.fields().filter(|(key, _)| wanted.contains(*key));
        found.filter_map(|(key, value)| Entry::decode(key, value)).collect()
    }

    /// The audit trail's numbers and records, the newest first.
    pub(crate) fn audit(&self) -> Vec<(&str, &str)> {
        let records =
            self.fields().filter_map(|(key, value)| Some((key.strip_prefix(AUDIT)?, value)));
        let mut records: Vec<_> = records.collect();
        records.sort_unstable_by(|a, b| b.0.cmp(a.0));
        records
    }

    /// The document after `change`, without what has ended. `change_entries.lua` is its twin.
    pub(crate) fn changed(&self, change: &Change, now: Millis) -> Vec<u8> {
        let numbers: BTreeSet<_> =
            self.fields().filter_map(|(key, _)| journal_number(key)).collect();
        let number = numbers.last().map_or(now, |last| now.max(last.saturating_add(1)));
        let oldest_kept = numbers.iter().nth_back(JOURNAL_LENGTH - 2).copied().unwrap_or(0);
        let stays = |&(key, value): &(&str, &str)| match journal_number(key) {
            Some(number) => number >= oldest_kept,
            None => !Entry::has_ended(value, now),
        };
        let mut edits = change.edits();
        edits.extend(change.journal_entry.fields(number));
        edits.push((format!("{AUDIT}{number:015}"), change.audit.clone()));
        for (old, _) in self.audit().into_iter().skip(AUDIT_LENGTH - 1) {
            edits.push((format!("{AUDIT}{old}"), String::new()));
        }
        write(self.stamp(), self.fields().filter(stays), &edits)
    }

    /// The document after a remote store's `edits`, which have led to this `stamp`.
    pub(crate) fn edited(&self, stamp: &str, edits: &[Field]) -> Vec<u8> {
        write(stamp, self.fields(), edits)
    }
}

/// Of several edits of one key, the last counts.
fn write<'a>(
    stamp: &str,
    fields: impl Iterator<Item = (&'a str, &'a str)>,
    edits: &'a [Field],
) -> Vec<u8> {
    let edits: HashMap<_, _> = edits.iter().map(|(key, value)| (&**key, &**value)).collect();
    let unedited = fields.filter(|(key, _)| !edits.contains_key(key));
    let mut text = String::from(stamp);
    for (key, value) in unedited.chain(edits.iter().map(|(&key, &value)| (key, value))) {
        if !value.is_empty() {
            text.extend(["\n", key, "\t", value]);
        }
    }
    text.into()
}

#[cfg(test)]
mod tests {
    use weirlock_core::Subject;
    use weirlock_core::abuse::entry::Effect;

    use super::*;
    use crate::control::change::{Action, JournalEntry, journal};

    fn ban(document: &Document, user: usize, until: Option<Millis>, now: Millis) -> Document {
        let subject = Subject::of(&format!("user:{user}"), 64);
        let added = vec![Entry { subject, effect: Effect::Ban { reason: String::new() }, until }];
        let journal_entry =
            JournalEntry { who: "ann".into(), action: Action::Ban, message: user.to_string() };
        Document::read(&document.changed(
            &Change { removed: Vec::new(), added, journal_entry, audit: "{}".into() },
            now,
        ))
    }

    #[test]
    fn a_change_sweeps_what_has_ended() {
        let document = ban(&Document::default(), 1, Some(20), 10);
        let document = ban(&document, 2, Some(21), 10);
        let document = ban(&document, 3, None, 20);
        let banned: BTreeSet<_> = document.entries().map(|e| e.subject.to_string()).collect();
        assert_eq!(banned, ["user:2".into(), "user:3".into()].into());
    }

    #[test]
    fn the_journal_numbers_each_change_and_keeps_the_latest() {
        let document = (0..150).fold(Document::default(), |last, user| ban(&last, user, None, 10));
        let journal = journal(document.fields());
        assert!(journal.keys().copied().eq(60..160));
        assert_eq!(journal[&159].message, "149");
    }
}
