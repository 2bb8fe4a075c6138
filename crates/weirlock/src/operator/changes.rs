//! Reading and changing the store's entries. Each change has a message, which the app's hosts log.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::time::Duration;

use weirlock_core::Subject;
use weirlock_core::abuse::entry::{Effect, Entry, Key, MAX_ENTRIES};
use weirlock_core::time::{DAY, Millis, SECOND, describe};

use super::Operator;
use crate::Error;
use crate::control::Control;
use crate::control::audit::AuditRecord;
use crate::control::catalog::Catalog;
use crate::control::change::{Action, Change, JournalEntry};
use crate::fault::Fault;

/// A change that still lacks its author.
pub(super) struct Draft {
    pub(super) removed: Vec<Key>,
    pub(super) action: Action,
    pub(super) message: String,
    pub(super) audit: AuditRecord,
}

/// A change of more entries than this is recorded without them, and can't be undone.
const MAX_RECORDED_ENTRIES: usize = 8;

impl Operator {
    /// Adds entries of one kind, which last for `length`.
    pub(super) fn add_entries(
        &self,
        added: Vec<(Subject, Effect)>,
        length: Option<Millis>,
        draft: Draft,
    ) -> Result<(), Error> {
        self.with_control(|control| {
            let now = control.now()?;
            let until = length.map(|length| now + length);
            let entry = |(subject, effect)| Entry { subject, effect, until };
            let added: Vec<_> = added.into_iter().map(entry).collect();
            if !has_room_for(control, &added, now)? {
                return Ok(Err(store_is_full(&added[0])));
            }
            self.apply(control, draft, added, now).map(Ok)
        })??;
        self.refresh_app();
        Ok(())
    }

    /// Removes those of the draft's entries that are in force, and returns whether there were any.
    pub(super) fn remove_entries(&self, draft: Draft) -> Result<bool, Error> {
        let had_any = self.with_control(|control| {
            let now = control.now()?;
            let had_any = !live_entries(control, &draft.removed, now)?.is_empty();
            if had_any {
                self.commit(control, draft, now)?;
            }
            Ok(had_any)
        })?;
        self.refresh_app();
        Ok(had_any)
    }

    /// Makes a change that adds no entry.
    pub(super) fn commit(
        &self,
        control: &mut dyn Control,
        draft: Draft,
        now: Millis,
    ) -> Result<(), Fault> {
        self.apply(control, draft, Vec::new(), now)
    }

    /// All entries in force, and the store's time.
    pub(super) fn all_live_entries(&self) -> Result<(Vec<Entry>, Millis), Error> {
        self.with_control(|control| {
            let now = control.now()?;
            let mut entries = control.all_entries()?;
            entries.retain(|entry| entry.is_live(now));
            Ok((entries, now))
        })
    }

    pub(super) fn apply(
        &self,
        control: &mut dyn Control,
        Draft { removed, action, message, mut audit }: Draft,
        added: Vec<Entry>,
        now: Millis,
    ) -> Result<(), Fault> {
        if removed.len() + added.len() <= MAX_RECORDED_ENTRIES {
            let keys: Vec<_> =
                removed.iter().cloned().chain(added.iter().map(Entry::key)).collect();
            let earlier = live_entries(control, &keys, now)?;
            record_entries(&mut audit, &keys, [&earlier, &added], now);
        }
        audit.who.clone_from(&self.who);
        let journal_entry = JournalEntry { who: self.who.clone(), action, message };
        control.apply(&Change { removed, added, journal_entry, audit: audit.encode() }, now)
    }
}

fn record_entries(
    audit: &mut AuditRecord,
    keys: &[Key],
    [earlier, added]: [&[Entry]; 2],
    now: Millis,
) {
    for key in keys {
        let [before, after] = [earlier, added].map(|entries| stored_value(entries, key));
        if before != after {
            audit.before.push((key.to_string(), before));
            audit.after.push((key.to_string(), after));
        }
    }
    if !earlier.is_empty() {
        let replaced: Vec<_> = earlier.iter().map(|entry| describe_entry(entry, now)).collect();
        audit.replaced = Some(replaced.join(", and "));
    }
}

/// What a store has under `key`, if it has just these `entries`.
pub(super) fn stored_value(entries: &[Entry], key: &Key) -> String {
    let entry = entries.iter().find(|entry| entry.key() == *key);
    entry.map(|entry| entry.encode().1).unwrap_or_default()
}

/// Such as `a ban without end (scraping)`.
pub(super) fn describe_entry(entry: &Entry, now: Millis) -> String {
    let span = span(time_left(entry, now));
    match &entry.effect {
        Effect::Ban { reason } if reason.is_empty() => format!("a ban {span}"),
        Effect::Ban { reason } => format!("a ban {span} ({reason})"),
        Effect::Allow => format!("an allowance {span}"),
        Effect::Limit { limit, .. } => format!("{limit} {span}"),
        Effect::Mode { mode, .. } => format!("{} {span}", mode.as_str()),
    }
}

/// `for 2h`, or `without end`.
pub fn span(duration: Option<Duration>) -> String {
    match duration {
        Some(time) => format!("for {}", describe(time.as_millis() as u64)),
        None => "without end".into(),
    }
}

/// The entries in force with these `keys`, the last to end first.
pub(super) fn live_entries(
    control: &mut dyn Control,
    keys: &[Key],
    now: Millis,
) -> Result<Vec<Entry>, Fault> {
    let mut entries = control.entries(keys)?;
    entries.retain(|entry| entry.is_live(now));
    entries.sort_by_key(|entry| (Reverse(entry.until.unwrap_or(Millis::MAX)), entry.subject));
    Ok(entries)
}

/// The modes in force for the rules in the `catalog`.
pub(super) fn modes_among(
    control: &mut dyn Control,
    catalog: &Catalog,
    now: Millis,
) -> Result<Vec<Entry>, Fault> {
    let names: HashSet<_> = catalog.rules.iter().map(|rule| &*rule.name).collect();
    live_entries(
        control,
        &Vec::from_iter(names.into_iter().map(|name| Key::Mode(name.into()))),
        now,
    )
}

/// The bans or allowances in force on `subject` or a range that holds it, the last to end first.
pub(super) fn covering(
    control: &mut dyn Control,
    kind: fn(Subject) -> Key,
    subject: Subject,
    now: Millis,
) -> Result<Vec<Entry>, Fault> {
    live_entries(control, &Vec::from_iter(subject.and_wider().map(kind)), now)
}

pub(super) fn time_left(entry: &Entry, now: Millis) -> Option<Duration> {
    entry.until.map(|until| Duration::from_millis(until.saturating_sub(now)))
}

pub(super) fn length_of(duration: Option<Duration>) -> Result<Option<Millis>, Error> {
    match duration.map(|duration| duration.as_millis().try_into().unwrap_or(Millis::MAX)) {
        Some(length) if !(1..=3650 * DAY).contains(&length) => {
            Err(Error::Argument("a duration is from 1 ms to 10 years".into()))
        }
        length => Ok(length),
    }
}

/// A length as a message gives it.
pub(super) fn seconds(length: Option<Millis>) -> String {
    length.map_or("forever".into(), |length| length.div_ceil(SECOND).to_string())
}

fn is_override(entry: &Entry) -> bool {
    matches!(entry.effect, Effect::Limit { .. } | Effect::Mode { .. })
}

/// Overrides have a limit of their own, apart from that of bans and allowances.
fn has_room_for(control: &mut dyn Control, added: &[Entry], now: Millis) -> Result<bool, Fault> {
    if control.max_entry_count()? + added.len() <= MAX_ENTRIES {
        return Ok(true);
    }
    let stored = control.all_entries()?;
    let of_same_kind = stored.iter().filter(|entry| is_override(entry) == is_override(&added[0]));
    let mut keys: HashSet<_> = of_same_kind.filter(|e| e.is_live(now)).map(Entry::key).collect();
    let count_before = keys.len();
    keys.extend(added.iter().map(Entry::key));
    Ok(keys.len() <= MAX_ENTRIES.max(count_before))
}

fn store_is_full(added: &Entry) -> Error {
    let (kinds, fix) = match is_override(added) {
        true => ("overrides", "Clear some, or give customers with the same limits a tier"),
        false => {
            ("manual bans and allowances", "Lift some, or put a long list in the policy's `deny`")
        }
    };
    Error::Store(format!(
        "a store holds {MAX_ENTRIES} {kinds} at most, so nothing was changed. {fix}"
    ))
}
