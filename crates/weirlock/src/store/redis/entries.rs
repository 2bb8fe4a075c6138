//! The operator's entries in Redis. Reading or changing a few costs the same however many there are.
//!
//! They are the fields of the hash `manual`. The sorted set `edits` has the latest changes by their
//! numbers, so that a host fetches only those.

use std::collections::HashSet;

use redis::cmd;
use weirlock_core::abuse::entry::{Entry, Key};
use weirlock_core::time::Millis;

use super::control::{PAGE, RedisControl};
use super::keys::Tag;
use crate::control::audit::AUDIT_LENGTH;
use crate::control::change::{Change, Field, JOURNAL_LENGTH, Update};
use crate::fault::{Cause, Fault};
use crate::random::random;

const ENTRIES: &str = "manual";
const STAMP: &str = "stamp";
const EDITS: &str = "edits";
const AUDIT: &str = "audit";
const CHANGES_IN_A_REPLY: usize = 20;

impl RedisControl {
    pub(super) fn all_fields(&mut self) -> Result<Vec<Field>, Fault> {
        let key = self.connector.keys.home(ENTRIES);
        self.pages(Tag::HOME, |cursor| cmd("HSCAN").arg(&key).arg(cursor).take())
    }

    /// A user who may not run `HMGET` reads all fields.
    pub(super) fn find_entries(&mut self, keys: &[Key]) -> Result<Vec<Entry>, Fault> {
        let keys: Vec<_> = keys.iter().map(Key::to_string).collect();
        let fields = match self.fields(&keys) {
            Err(fault) if fault.cause == Cause::Permission => {
                let wanted: HashSet<_> = keys.iter().collect();
                self.all_fields()?.into_iter().filter(|(key, _)| wanted.contains(key)).collect()
            }
            fields => fields?,
        };
        Ok(fields.iter().filter_map(|(key, value)| Entry::decode(key, value)).collect())
    }

    pub(super) fn count_fields(&mut self) -> Result<usize, Fault> {
        match self.query(Tag::HOME, cmd("HLEN").arg(self.connector.keys.home(ENTRIES))) {
            Err(fault) if fault.cause == Cause::Permission => Ok(self.all_fields()?.len()),
            count => count,
        }
    }

    /// A long list goes in parts, because Redis decides no request while a script runs.
    pub(super) fn change_entries(&mut self, change: &Change, now: Millis) -> Result<(), Fault> {
        let edits = change.edits();
        let (earlier, last) = edits.split_at(edits.len().saturating_sub(PAGE));
        for part in earlier.chunks(PAGE) {
            self.edit_fields(part, ["", "", ""], now)?;
        }
        let entry = &change.journal_entry;
        self.edit_fields(last, [&entry.to_json(), &entry.message, &change.audit], now)
    }

    pub(super) fn audit_lines(&mut self, count: usize) -> Result<Vec<String>, Fault> {
        let mut read = cmd("ZRANGE");
        read.arg(self.connector.keys.home(AUDIT)).arg(0).arg(count.max(1) - 1).arg("REV");
        self.query(Tag::HOME, &read)
    }

    pub(super) fn changes_since(&mut self, known: &str) -> Result<Option<Update>, Fault> {
        let stamp = self.stamp()?;
        if stamp == known {
            return Ok(None);
        }
        Ok(Some(match self.edits_between(known, &stamp)? {
            Some(edits) => Update::Edits { stamp, edits },
            None => Update::Whole { stamp, fields: self.all_fields()? },
        }))
    }

    pub(super) fn stamp(&mut self) -> Result<String, Fault> {
        let get = cmd("GET").arg(self.connector.keys.home(STAMP)).take();
        Ok(self.query::<Option<String>>(Tag::HOME, &get)?.unwrap_or_default())
    }

    fn fields(&mut self, keys: &[String]) -> Result<Vec<Field>, Fault> {
        let mut found = Vec::new();
        for keys in keys.chunks(PAGE) {
            let get = cmd("HMGET").arg(self.connector.keys.home(ENTRIES)).arg(keys).take();
            let values: Vec<Option<String>> = self.query(Tag::HOME, &get)?;
            found.extend(keys.iter().zip(values).filter_map(|(k, v)| Some((k.clone(), v?))));
        }
        Ok(found)
    }

    fn edit_fields(
        &mut self,
        edits: &[Field],
        logged: [&str; 3],
        now: Millis,
    ) -> Result<(), Fault> {
        let keys =
            [ENTRIES, STAMP, "journal", EDITS, "sweep", AUDIT].map(|k| self.connector.keys.home(k));
        let mut edit = cmd("EVAL");
        edit.arg(include_str!("lua/change_entries.lua")).arg(keys.len()).arg(&keys[..]);
        edit.arg(now).arg(JOURNAL_LENGTH).arg(AUDIT_LENGTH).arg(random() as u64);
        edit.arg(&logged[..]).arg(edits);
        self.query(Tag::HOME, &edit)
    }

    /// `None` if a change between the two stamps is no longer listed, or version 1 has made it.
    fn edits_between(&mut self, from: &str, to: &str) -> Result<Option<Vec<Field>>, Fault> {
        let mut reached = from.to_owned();
        let mut edits = Vec::new();
        loop {
            let changes = self.changes_after(&reached)?;
            if changes.is_empty() {
                return Ok(None);
            }
            for change in changes {
                let mut lines = change.split('\n');
                if lines.next() != Some(&reached) {
                    return Ok(None);
                }
                reached = lines.next().unwrap_or_default().into();
                let fields = lines.filter_map(|line| line.split_once('\t'));
                edits.extend(fields.map(|(key, value)| (key.into(), value.into())));
                if reached == to {
                    return Ok(Some(edits));
                }
            }
        }
    }

    fn changes_after(&mut self, stamp: &str) -> Result<Vec<String>, Fault> {
        let Some((number, _)) = stamp.split_once('-') else { return Ok(Vec::new()) };
        let mut read = cmd("ZRANGE");
        read.arg(self.connector.keys.home(EDITS)).arg(format!("({number}")).arg("+inf");
        self.query(Tag::HOME, read.arg("BYSCORE").arg("LIMIT").arg(0).arg(CHANGES_IN_A_REPLY))
    }
}
