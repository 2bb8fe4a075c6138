//! Writing a process's statistics to the store, about once a second.
//!
//! The counts come from the host's metrics, which decisions update anyway. Whichever worker looks
//! first writes the increase. Only a refused or risky request does extra work for the statistics.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;

use weirlock_core::Mode;
use weirlock_core::time::{Millis, SECOND};
use weirlock_table::system::process_id;

use super::Host;
use crate::control::stats::{HEARTBEATS, Heartbeat, StatsBatch, StatsStore};
use crate::fault::Fault;
use crate::runtime::clock::system_time;
use crate::telemetry::stats::{Entry, List, printable};

/// A process that is still there this long after it said that it would end has gone on after all.
const TIME_TO_END: Millis = 5 * SECOND;

/// Writes one process's statistics.
#[derive(Default)]
pub(crate) struct StatsWriter {
    /// What could not be written is kept for the next time.
    unwritten: HashMap<String, u64>,
    looked_at: Millis,
    written_at: Millis,
    written: Heartbeat,
}

impl StatsWriter {
    /// Does nothing if it ran within the last second, or if there is nothing new and no heartbeat
    /// is due.
    pub(crate) fn write(
        &mut self,
        host: &Host,
        store: &mut dyn StatsStore,
        is_idle: bool,
    ) -> Result<(), Fault> {
        if system_time().abs_diff(self.looked_at) < SECOND * 9 / 10 {
            return Ok(());
        }
        self.write_now(host, store, is_idle)
    }

    /// Like [`Self::write`], however lately it ran.
    pub(crate) fn write_now(
        &mut self,
        host: &Host,
        store: &mut dyn StatsStore,
        is_idle: bool,
    ) -> Result<(), Fault> {
        let now = system_time();
        let policy = host.rules.policy();
        let heartbeat = Heartbeat {
            degraded_at: host.health.degraded_at.load(Relaxed),
            is_off: policy.as_ref().is_some_and(|policy| policy.is_off),
            is_shadow: policy.is_some_and(|policy| policy.mode == Mode::Shadow),
            has_stopped: now < host.stopped_at.load(Relaxed) + TIME_TO_END,
            is_idle,
        };
        self.looked_at = now;
        for (label, count) in host.metrics().take_news() {
            *self.unwritten.entry(label).or_default() += count;
        }
        let mut entries = host.clients.take(now / SECOND);
        let has_news =
            !self.unwritten.is_empty() || !entries.is_empty() || heartbeat != self.written;
        if !has_news && now.abs_diff(self.written_at) < HEARTBEATS[usize::from(is_idle)] {
            return Ok(());
        }

        let hostname = gethostname::gethostname();
        let name = format!("{} {}", process_id(), printable(hostname.as_encoded_bytes()));
        let detail = heartbeat.encode();
        entries.push(Entry { list: List::Workers, name, number: now, detail });
        entries.sort_by_key(|entry| entry.list);
        store.post(&StatsBatch { now, counts: &self.unwritten, entries })?;
        self.unwritten.clear();
        self.written_at = now;
        self.written = heartbeat;
        Ok(())
    }
}
