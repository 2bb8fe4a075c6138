//! The host's copy of the operator's entries, which is the [`Document`] in its table.
//!
//! Each process arranges the copy for its decisions. The first to see a change in the journal logs
//! it, so each change appears in the app's log once on each host.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use arc_swap::{ArcSwap, Guard};
use weirlock_core::abuse::manual::Manual;
use weirlock_table::LiveTable;
use weirlock_table::system::process_id;

use super::debts::forget_usage;
use super::notes::lift_bar;
use crate::control::Control;
use crate::control::change::{Action, JournalEntry, Update, journal, journal_number};
use crate::control::document::Document;
use crate::fault::Fault;
use crate::runtime::supervisor;
use crate::telemetry::events::{EventKind, Events};
use crate::telemetry::metrics::Metrics;

/// A document of up to this many bytes is read in about a millisecond.
const SMALL: u64 = 32 << 10;
/// How often an update is tried, while others keep changing the copy.
const MAX_UPDATES: usize = 8;

/// One version of the document, arranged for decisions.
#[derive(Default)]
pub(crate) struct Snapshot {
    version: u64,
    /// With Redis, the version of Redis's entries that this is a copy of.
    stamp: String,
    pub(crate) entries: Arc<Manual>,
}

pub(crate) struct EntriesCopy {
    table: Arc<LiveTable>,
    events: Arc<Events>,
    has_remote_store: bool,
    snapshot: ArcSwap<Snapshot>,
    /// The id of the process in which a thread is reading a new version, or zero.
    reader: AtomicU32,
    /// How many calls this process's own operator has made.
    own_changes: AtomicU64,
    /// Set when Redis is found to have lost its entries.
    has_seen_a_loss: AtomicBool,
}

impl EntriesCopy {
    /// It reads the entries now, so that the first request neither waits for them nor misses them.
    pub(super) fn new(
        table: Arc<LiveTable>,
        events: Arc<Events>,
        has_remote_store: bool,
    ) -> Arc<Self> {
        let copy = Arc::new(Self {
            table,
            events,
            has_remote_store,
            snapshot: ArcSwap::default(),
            reader: 0.into(),
            own_changes: 0.into(),
            has_seen_a_loss: false.into(),
        });
        if copy.table.document_version() != 0 && copy.table.document_length() > SMALL {
            copy.refreshed();
        }
        copy
    }

    /// The entries for a request. If they haven't changed, this costs two atomic loads. A long list
    /// is read on a thread, and the previous list applies meanwhile.
    pub(crate) fn current(self: &Arc<Self>) -> Guard<Arc<Snapshot>> {
        let known = self.snapshot.load();
        if known.version == self.table.document_version()
            || self.reader.load(Relaxed) == process_id()
        {
            return known;
        } else if self.table.document_length() <= SMALL {
            return self.refreshed();
        } else if self.reader.swap(process_id(), Relaxed) != process_id() {
            let copy = Arc::clone(self);
            supervisor::run_once("bans", move || {
                copy.refreshed();
                copy.reader.store(0, Relaxed);
            });
        }
        known
    }

    /// The entries as they are now, however long reading them takes.
    fn refreshed(&self) -> Guard<Arc<Snapshot>> {
        let known = self.snapshot.load_full();
        let version = self.table.document_version();
        if known.version != version {
            let snapshot = Arc::new(match self.table.document() {
                Ok(bytes) => self.arrange(version, &Document::read(&bytes)),
                Err(fault) => {
                    let message = format!("changes to manual bans are not in force: {fault}");
                    self.events.warn_once(message);
                    Snapshot { version, stamp: known.stamp.clone(), entries: known.entries.clone() }
                }
            });
            // Another thread may have read a later version meanwhile.
            let is_later = |other: &Snapshot| {
                // Versions rise, except when the table moves to a new file.
                let latest = self.table.document_version();
                other.version == latest || (version..latest).contains(&other.version)
            };
            self.snapshot.rcu(|other| if is_later(other) { other } else { &snapshot }.clone());
        }
        self.snapshot.load()
    }

    fn arrange(&self, version: u64, document: &Document) -> Snapshot {
        self.announce(document);
        let entries = Arc::new(document.entries().collect());
        Snapshot { version, stamp: document.stamp().into(), entries }
    }

    /// Whether no operator has ever made an entry.
    pub(crate) fn is_unused(&self) -> bool {
        self.table.document_version() == 0
    }

    /// Changes whenever an operator may have lifted a refusal.
    pub(crate) fn version(&self) -> (u64, u64) {
        (self.table.document_version(), self.own_changes.load(Relaxed))
    }

    /// Brings the copy up to date with the store.
    pub(crate) fn update(&self, control: &mut dyn Control) -> Result<(), Fault> {
        for _ in 0..MAX_UPDATES {
            if self.try_update(control)? {
                break;
            }
        }
        Ok(())
    }

    /// Returns false if another thread or worker has changed the copy meanwhile. What that has fetched
    /// may be older or newer than what this call has.
    fn try_update(&self, control: &mut dyn Control) -> Result<bool, Fault> {
        // Another worker on this host may have done so already.
        let known = Guard::into_inner(self.refreshed());
        let (stamp, fields, is_whole) = match control.update_since(&known.stamp)? {
            None => return Ok(true),
            Some(Update::Edits { stamp, edits }) => (stamp, edits, false),
            Some(Update::Whole { stamp, fields }) => {
                if stamp.is_empty() && !known.entries.is_empty() {
                    let lost = "Redis has lost its manual bans and allowances, and any overrides: \
                                does it save its data?";
                    self.events.emit(EventKind::Warning, lost.into());
                    self.has_seen_a_loss.store(true, Relaxed);
                }
                self.skip_old_changes(fields.iter().filter_map(|(key, _)| journal_number(key)));
                (stamp, fields, true)
            }
        };
        let mut is_applied = false;
        self.table.edit_document(|bytes| {
            let document = Document::read(bytes);
            is_applied = document.stamp() == known.stamp;
            let base = if is_whole { Document::default() } else { document };
            is_applied.then(|| base.edited(&stamp, &fields))
        })?;
        // The change may have been an unban. Bans that still hold are seen again within a second.
        self.table.clear_bans()?;
        self.refreshed();
        Ok(is_applied)
    }

    /// Whether Redis has lost its entries since the last call.
    pub(crate) fn take_loss(&self) -> bool {
        self.has_seen_a_loss.swap(false, Relaxed)
    }

    /// Puts in force what this process's own operator has just done.
    pub(crate) fn take_own_change(&self, control: &mut dyn Control) {
        // Should this fail, the syncer brings the change within a second.
        let _ = self.update(control);
        self.own_changes.fetch_add(1, Relaxed);
    }

    pub(super) fn clear(&self) -> Result<(), Fault> {
        self.own_changes.fetch_add(1, Relaxed);
        Ok(self.table.edit_document(|document| (!document.is_empty()).then(Vec::new))?)
    }

    /// Of the changes with these `numbers`, marks as logged those made before this host started.
    fn skip_old_changes(&self, numbers: impl Iterator<Item = u64>) {
        let metrics = Metrics(&self.table);
        let started = metrics.started();
        if let Some(latest_old) = numbers.filter(|&number| number < started).max()
            && let Some(logged) = metrics.journal_mark()
        {
            logged.fetch_max(latest_old, Relaxed);
        }
    }

    /// Logs the changes that no process on this host has seen yet, and does its own part of each.
    fn announce(&self, document: &Document) {
        let Some(logged) = Metrics(&self.table).journal_mark() else { return };
        for (number, JournalEntry { who, action, message }) in journal(document.fields()) {
            if logged.fetch_max(number, Relaxed) >= number {
                continue;
            }
            let kind = match action {
                Action::Ban => EventKind::Ban,
                Action::Unban => EventKind::Unban,
                Action::LiftBar(address) => {
                    lift_bar(&self.table, address);
                    EventKind::Unban
                }
                Action::Reset { subject, counters } => {
                    if self.has_remote_store {
                        forget_usage(&self.table, subject, &counters);
                    }
                    EventKind::Unban
                }
                Action::Allow => EventKind::Allow,
                Action::Override => EventKind::Override,
            };
            self.events.emit_with(kind, message, vec![("who", who)]);
        }
    }
}
