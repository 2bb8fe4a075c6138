//! Keeping the host's table on its disk, and saying when it may lose counts.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use weirlock_core::Platform;
use weirlock_core::policy::store_url::StoreUrl;
use weirlock_core::time::{MINUTE, Millis};

use super::Host;
use super::location::{is_lost_at_a_reboot, own_folder};
use super::saved_copy::{self, SavedCopy};
use crate::telemetry::events::EventKind;
use crate::telemetry::health::Concern;

const WITHOUT_A_FOLDER: &str = "no folder here outlasts the app";
const FOLDER_FOR_THE_COPY: &str = "set XDG_STATE_HOME to a folder on a lasting disk or volume";

impl Host {
    pub(super) fn durability_warning(&self) -> Option<String> {
        let StoreUrl::Local(named) = &self.storage.url else { return None };
        let path = self.table.path()?;
        let is_ours = named.is_none() && path.starts_with(weirlock_table::system::default_folder());
        let (cause, fix) = match &self.saved {
            Some(copy) if copy.is_short_lived() => (WITHOUT_A_FOLDER, FOLDER_FOR_THE_COPY),
            Some(_) if Platform::current().is_some_and(Platform::loses_files) => {
                (WITHOUT_A_FOLDER, FOLDER_FOR_THE_COPY)
            }
            None if is_ours && cfg!(unix) => (WITHOUT_A_FOLDER, FOLDER_FOR_THE_COPY),
            None if self.table.is_short_lived() => {
                ("the table is in memory or inside a container", "name a file on a lasting disk")
            }
            _ => return None,
        };
        Some(format!(
            "{cause}, so a reboot or a deploy refills quotas and lifts bans: use Redis, or {fix}"
        ))
    }

    /// Waits until the table, or its copy, is on the disk.
    pub(crate) fn save_table(&self) {
        let saved = self.saved.as_ref().map_or_else(|| self.table.sync(), |copy| copy.save());
        self.report_saving(saved);
    }

    /// For an outage: saves the fallback if it holds debts, so that they outlast a reboot.
    pub(crate) fn save_debts(&self, is_urgent: bool) {
        if self.has_debts()
            && let Some(place) = self.fallback_in_memory().and_then(saved_copy::place_for)
        {
            let copy = SavedCopy::on_request(place, &self.table, &self.clock);
            if is_urgent || copy.is_due() {
                self.report_saving(copy.save());
            }
        }
    }

    /// For when the debts are paid.
    pub(crate) fn delete_saved_debts(&self) {
        if let Some(copy) = self.fallback_in_memory().and_then(saved_copy::newest) {
            // Another worker may have been first.
            let _ = std::fs::remove_file(copy);
        }
        self.report_saving(Ok(()));
    }

    fn fallback_in_memory(&self) -> Option<&Path> {
        if !self.has_remote_store() || !is_lost_at_a_reboot(&self.storage) {
            return None;
        }
        self.table.path()
    }

    fn report_saving(&self, saved: Result<(), weirlock_table::Error>) {
        // A stuck lock is reported as an outage.
        let failure = saved.err().filter(|error| !matches!(error, weirlock_table::Error::Stuck));
        let warning = failure.map(|why| format!("the table can't be saved to the disk: {why}"));
        self.health.warn(Concern::Unsaved, warning);
    }

    /// Keeps this process in the same file as the workers that start later.
    pub(crate) fn follow_table_file(&self) {
        let mut followed = self.table.follow_file(self.clock.now());
        if followed.is_err() && !matches!(self.storage.url, StoreUrl::Local(Some(_))) {
            // The folder may have gone too.
            own_folder();
            followed = self.table.follow_file(self.clock.now());
        }
        let warning = followed.err().map(|why| {
            format!(
                "the table's file was deleted, so new workers won't share this one's counts. \
                 It can't be made again: {why}"
            )
        });
        self.health.warn(Concern::DeletedFile, warning);
    }

    pub(crate) fn report_evictions(&self, now: Millis) {
        let count = self.table.evictions();
        if count > self.evictions_reported.load(Relaxed)
            && self.events.recent.is_due("evictions", now, 10 * MINUTE)
        {
            self.evictions_reported.store(count, Relaxed);
            let message =
                format!("the table is full, and has dropped {count} live counts: raise table_size");
            self.events.emit(EventKind::Warning, message);
        }
    }
}
