//! What a host remembers for a while, because a request must know it without asking the store.
//!
//! Each fact is a *note* in the host's table: a number under a subject and an id, with an expiry.
//! If a note can't be written, the next event of its kind writes it.

use std::sync::Arc;

use weirlock_core::abuse::bots::Surge;
use weirlock_core::time::{DAY, HOUR, MINUTE, Millis, SECOND};
use weirlock_core::{Charge, Counter, Plan, Subject};
use weirlock_table::{Note, Table};

use super::Host;

// Stored ids. Other notes have the id of the counter or the credential that they are about.
const BAR: u64 = 0;
const CAPTCHA_DOWN: u64 = 1;
const WASTED_CHECKS: u64 = 2;
const POLLED_ENTRIES: u64 = 3;
const RELOADS_TOO_FAST: u64 = 4;
const FORWARDED_CLIENT: u64 = 5;
const SCANNED_FOR_DEBTS: u64 = 6;
// 8 and 9 are for `profiles.rs`.
const OPEN_PAGE: u64 = 10;
const OVERDRAWN: u64 = 11;

/// In a [`FORWARDED_CLIENT`] note, stands for more than one client.
const SEVERAL_CLIENTS: u64 = 0;
/// How many periods a surge is remembered for after its end.
const RECENT_PERIODS: u64 = 6;

/// A bar on an address that has guessed credentials.
pub(crate) struct Bar {
    /// A hash of the names of the headers that held the guesses.
    pub(crate) guessed_in: u64,
    pub(crate) time_left: Millis,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SurgeState {
    None,
    Recent,
    Ongoing,
}

impl Host {
    pub(crate) fn bar(&self, address: Subject) -> Option<Bar> {
        let note = self.note(address, BAR)?;
        Some(Bar { guessed_in: note.value, time_left: self.time_left(note) })
    }

    pub(crate) fn set_bar(&self, address: Subject, guessed_in: u64, lasts: Millis) {
        self.set_note(address, BAR, guessed_in, lasts);
    }

    /// A hash of the caller that this `credential`, a hash too, has lately verified at `address`.
    pub(crate) fn known_caller(&self, address: Subject, credential: u64) -> Option<u64> {
        self.note(address, credential).map(|note| note.value)
    }

    pub(crate) fn remember_caller(&self, address: Subject, credential: u64, caller: u64) {
        let _ = self.table.keep_minor_note(address, credential, caller, DAY, self.clock.now());
    }

    pub(crate) fn forget_caller(&self, address: Subject, credential: u64) {
        self.remove_note(address, credential);
    }

    pub(crate) fn is_surging(&self, surge: &Surge) -> bool {
        self.note(Subject::global(), surge.counters[0].id).is_some()
    }

    pub(crate) fn surge(&self, surge: &Surge) -> SurgeState {
        if self.is_surging(surge) {
            SurgeState::Ongoing
        } else if self.note(Subject::global(), surge.counters[1].id).is_some() {
            SurgeState::Recent
        } else {
            SurgeState::None
        }
    }

    pub(crate) fn prolong_surge(&self, surge: &Surge, lasts: Millis) {
        let remembered_for = RECENT_PERIODS * surge.threshold.period.millis;
        self.set_note(Subject::global(), surge.counters[0].id, 0, lasts);
        self.set_note(Subject::global(), surge.counters[1].id, 0, remembered_for);
    }

    pub(crate) fn end_surge(&self, surge: &Surge) {
        self.remove_note(Subject::global(), surge.counters[0].id);
    }

    /// Counts a failed login from `address`, unless it has had `max` in the surge's period. Returns
    /// whether it counted.
    pub(crate) fn count_failed_login(&self, surge: &Surge, address: Subject, max: u64) -> bool {
        let id = surge.counters[0].id;
        let (count, lasts) = match self.note(address, id) {
            Some(note) => (note.value, self.time_left(note)),
            None => (0, surge.threshold.period.millis),
        };
        if count < max {
            self.set_note(address, id, count + 1, lasts);
        }
        count < max
    }

    /// How many passes `address` has lately earned, as the store last said.
    pub(crate) fn passes(&self, address: Subject, counter: &Counter) -> u64 {
        self.note(address, counter.id).map_or(0, |note| note.value)
    }

    pub(crate) fn set_passes(&self, address: Subject, counter: &Counter, count: u64) {
        self.set_note(address, counter.id, count, counter.limit.period.millis);
    }

    pub(crate) fn is_captcha_down(&self) -> bool {
        self.note(Subject::global(), CAPTCHA_DOWN).is_some()
    }

    pub(crate) fn mark_captcha_down(&self) {
        self.set_note(Subject::global(), CAPTCHA_DOWN, 0, MINUTE);
    }

    /// How many checks of a token's signature `address` has lately caused in vain.
    pub(crate) fn wasted_checks(&self, address: Subject) -> u64 {
        self.note(address, WASTED_CHECKS).map_or(0, |note| note.value)
    }

    pub(crate) fn add_wasted_checks(&self, address: Subject, count: u64) {
        self.set_note(address, WASTED_CHECKS, self.wasted_checks(address) + count, 10 * MINUTE);
    }

    /// Whether a browser has just been refused faster than a person reloads.
    pub(crate) fn reloads_too_fast(&self, client: Subject) -> bool {
        self.note(client, RELOADS_TOO_FAST).is_some()
    }

    pub(crate) fn mark_reloading_too_fast(&self, client: Subject) {
        self.set_note(client, RELOADS_TOO_FAST, 0, MINUTE);
    }

    /// For how much longer a page that was let in at `address` counts as open.
    pub(crate) fn open_page(&self, address: Subject) -> Option<Millis> {
        self.note(address, OPEN_PAGE).map(|note| self.time_left(note))
    }

    pub(crate) fn mark_page_open(&self, address: Subject, lasts: Millis) {
        self.set_note(address, OPEN_PAGE, 0, lasts);
    }

    /// Whether open pages have lately taken one of the subject's limits far past its capacity.
    pub(crate) fn is_overdrawn(&self, subject: Subject) -> bool {
        self.note(subject, OVERDRAWN).is_some()
    }

    pub(crate) fn mark_overdrawn(&self, subject: Subject, lasts: Millis) {
        self.set_note(subject, OVERDRAWN, 0, lasts);
    }

    /// Records that `sender` has forwarded the client with this hash. Returns whether it has
    /// forwarded any other.
    pub(crate) fn record_forwarded_client(&self, sender: Subject, client: u64) -> bool {
        let (value, is_due) = match self.note(sender, FORWARDED_CLIENT) {
            None => (client, true),
            Some(note) if ![client, SEVERAL_CLIENTS].contains(&note.value) => {
                (SEVERAL_CLIENTS, true)
            }
            Some(note) => (note.value, self.time_left(note) < DAY - HOUR),
        };
        if is_due {
            self.set_note(sender, FORWARDED_CLIENT, value, DAY);
        }
        value == SEVERAL_CLIENTS
    }

    /// Whether any worker has lately asked the store for changes to the entries.
    pub(crate) fn has_polled_entries(&self) -> bool {
        self.note(Subject::global(), POLLED_ENTRIES).is_some()
    }

    pub(crate) fn mark_entries_polled(&self, lasts: Millis) {
        self.set_note(Subject::global(), POLLED_ENTRIES, 0, lasts);
    }

    /// Whether it is time to scan the table for debts, and this worker's turn. The pause between
    /// scans grows with the table.
    pub(crate) fn claim_scan_for_debts(&self) -> bool {
        let is_due = self.note(Subject::global(), SCANNED_FOR_DEBTS).is_none();
        if is_due {
            let pause = (self.table.size() as u64 >> 24).max(1) * SECOND;
            self.set_note(Subject::global(), SCANNED_FOR_DEBTS, 0, pause);
        }
        is_due
    }

    /// Charges a budget that each host keeps for itself. Returns the wait, if it is used up.
    pub(crate) fn spend(
        &self,
        subject: Subject,
        budget: &Arc<Counter>,
        cost: u64,
    ) -> Option<Millis> {
        let mut plan = Plan::from_iter([Charge::new(subject, budget, cost)]);
        let outcome = self.table.decide(&mut plan, self.clock.now()).ok()?;
        plan.obstacle(&outcome, false).map(|(_, wait)| wait)
    }

    pub(super) fn note(&self, subject: Subject, id: u64) -> Option<Note> {
        self.table.note(subject, id, self.clock.now()).ok().flatten()
    }

    pub(super) fn set_note(&self, subject: Subject, id: u64, value: u64, lasts: Millis) {
        let now = self.clock.now();
        let _ = self.table.set_note(subject, id, Some(Note { value, until: now + lasts }), now);
    }

    pub(super) fn remove_note(&self, subject: Subject, id: u64) {
        let _ = self.table.set_note(subject, id, None, self.clock.now());
    }

    fn time_left(&self, note: Note) -> Millis {
        note.until.saturating_sub(self.clock.now())
    }
}

pub(super) fn lift_bar(table: &Table, address: Subject) {
    let _ = table.set_note(address, BAR, None, 0);
}
