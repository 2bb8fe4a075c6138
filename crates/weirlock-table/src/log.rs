//! A sliding log, stored in several ordinary slots.
//!
//! Entries are numbered from zero, and kept three to a *chunk*. The log's own slot holds the range
//! of numbers in use. New entries are written first and that slot last, so a writer that is killed
//! leaves the log as it was.

use std::ops::Range;

use weirlock_core::time::Millis;
use weirlock_core::{Limit, Usage};

use crate::area::{LOW_48, fingerprint};
use crate::counter_slots::Counters;
use crate::rank;

const PER_CHUNK: u64 = 3;

/// No log is this long, so a slot that says otherwise is damaged.
const IMPOSSIBLE: u64 = 1 << 14;

pub(crate) struct Log<'a> {
    counters: &'a Counters<'a>,
    key: u64,
    limit: &'a Limit,
    now: Millis,
    /// The entries that are stored.
    entries: Range<u64>,
    newest: Millis,
}

impl<'a> Log<'a> {
    pub(crate) fn open(
        counters: &'a Counters<'a>,
        key: u64,
        limit: &'a Limit,
        now: Millis,
    ) -> Self {
        let Usage { used: start, extra: end, stamp: newest, expires, .. } = counters.load(key);
        let is_live = now < expires && (start..start + IMPOSSIBLE).contains(&end);
        let entries = if is_live { start..end } else { 0..0 };
        Self { counters, key, limit, now, entries, newest }
    }

    /// The log summarised as a [`Usage`], for a charge of `cost`.
    pub(crate) fn summary(&self, cost: u64) -> Usage {
        let start = self.first_in_window();
        let used = self.entries.end - start;
        if used == 0 {
            return Usage::default();
        }
        let excess = self.limit.entries_to_expire(used, cost);
        let extra = if (1..=used).contains(&excess) { self.entry(start + excess - 1).1 } else { 0 };
        Usage::new(used, extra, self.newest, self.newest + self.limit.period.millis)
    }

    /// Adds `cost` entries, so that the log matches `charged`, and drops the expired entries.
    pub(crate) fn append(&self, cost: u64, charged: Usage, rank: u64) {
        let end = self.entries.end + cost;
        let start = end - charged.used;
        for chunk in self.entries.end / PER_CHUNK..end.div_ceil(PER_CHUNK) {
            // An evicted chunk comes back with later times for its old entries, never earlier.
            let mut payload =
                self.counters.get(self.chunk_key(chunk)).unwrap_or([charged.stamp; 4]);
            let kept = self.entries.end.saturating_sub(chunk * PER_CHUNK) as usize;
            payload[1 + kept..].fill(charged.stamp);
            // A chunk outlives every log that holds it, so one that is missing was evicted.
            payload[0] =
                (charged.expires + self.limit.period.millis) | rank::of_entries(rank) << 48;
            self.counters.put(self.chunk_key(chunk), payload, self.now);
        }
        self.counters.store(self.key, Usage { used: start, extra: end, ..charged }, rank, self.now);
        for chunk in self.entries.start / PER_CHUNK..start / PER_CHUNK {
            self.counters.remove(self.chunk_key(chunk));
        }
    }

    /// Removes up to `count` entries that are from the moment `at`, if those are in the window.
    ///
    /// Later entries move down, so a writer that is killed leaves times later, never earlier.
    pub(crate) fn remove(&self, count: u64, at: Millis, rank: u64) {
        let start = self.first_in_window();
        let period = self.limit.period.millis;
        let newest_first = (start..self.entries.end).rev().map(|number| self.entry(number).1);
        let mut moved: Vec<_> = newest_first.take_while(|&time| time >= at).collect();
        let count = moved.iter().rev().take_while(|&&time| time == at).count().min(count as usize);
        if count == 0 {
            return;
        }
        let first = self.entries.end - moved.len() as u64;
        let end = self.entries.end - count as u64;
        moved.truncate(moved.len() - count);
        for (number, &time) in (first..).zip(moved.iter().rev()) {
            let key = self.chunk_key(number / PER_CHUNK);
            let mut payload = self.counters.get(key).unwrap_or([time; 4]);
            payload[0] = (self.newest + 2 * period) | rank::of_entries(rank) << 48;
            payload[1 + (number % PER_CHUNK) as usize] = time;
            self.counters.put(key, payload, self.now);
        }

        let mut kept = self.entries.start..end;
        if end > kept.start {
            let stamp = moved.first().copied().unwrap_or_else(|| self.entry(end - 1).1);
            let own = Usage::new(kept.start, end, stamp, stamp + period);
            self.counters.store(self.key, own, rank, self.now);
        } else {
            self.counters.remove(self.key);
            kept.end = kept.start - kept.start % PER_CHUNK;
        }
        for chunk in kept.end.div_ceil(PER_CHUNK)..self.entries.end.div_ceil(PER_CHUNK) {
            self.counters.remove(self.chunk_key(chunk));
        }
    }

    /// After the clock has stepped back: dates the entries that seem to lie ahead now.
    pub(crate) fn redate(&self, rank: u64) {
        let start = self.first_in_window();
        let ahead = (start..self.entries.end).rev().take_while(|&n| self.entry(n).1 > self.now);
        let ahead = ahead.count() as u64;
        let earlier = Self { entries: self.entries.start..self.entries.end - ahead, ..*self };
        let usage = Usage { used: self.entries.end - start - ahead, ..Usage::default() };
        earlier.append(ahead, self.limit.charge(usage, self.now, ahead), rank);
    }

    fn first_in_window(&self) -> u64 {
        let mut first = self.entries.start;
        while first < self.entries.end {
            let (number, time) = self.entry(first);
            if time + self.limit.period.millis > self.now {
                break;
            }
            first = number + 1;
        }
        first
    }

    /// The first entry from `number` on that hasn't been evicted, and its time. An evicted entry
    /// thus lasts as long as the next surviving one: eviction can delay a client, but never frees
    /// quota.
    fn entry(&self, mut number: u64) -> (u64, Millis) {
        while number < self.entries.end - 1 {
            if let Some(payload) = self.counters.get(self.chunk_key(number / PER_CHUNK)) {
                return (number, payload[1 + (number % PER_CHUNK) as usize] & LOW_48);
            }
            number += PER_CHUNK - number % PER_CHUNK;
        }
        (self.entries.end - 1, self.newest)
    }

    fn chunk_key(&self, chunk: u64) -> u64 {
        fingerprint(self.key, chunk)
    }
}
