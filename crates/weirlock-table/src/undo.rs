//! Makes a decision's charges all or nothing, even if its process is killed between two of them.
//!
//! Before a decision changes a slot, it copies the slot to its stripe's *undo log*. It commits all of
//! its stripes with one atomic write. Whoever next locks a stripe with a log that was not committed
//! puts the slots back.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::layout::{CATALOG, COMMITTED, control, undo_log};

/// Where a slot's fingerprint is, how far on its payload is, and their five words.
type Entry = [AtomicU64; 6];

/// A stripe's control block is free from here on, as only other locks write longer payloads.
const FREE_IN_CONTROL: usize = 28;
/// The bits of an entry's first word that say where the fingerprint is.
const PLACE_BITS: u32 = 48;

/// One locked stripe's log.
pub(crate) struct UndoLog<'a> {
    words: &'a [AtomicU64],
    stripe: usize,
}

impl<'a> UndoLog<'a> {
    pub(crate) fn of(words: &'a [AtomicU64], stripe: usize) -> Self {
        Self { words, stripe }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.length().load(Acquire) == 0
    }

    /// Copies a slot of four words. Returns false if the log is full.
    pub(crate) fn add(&self, fingerprint_at: usize, payload_at: usize) -> bool {
        let length = self.length().load(Relaxed);
        let Some([place, fingerprint, payload @ ..]) = self.entry(length as usize) else {
            return false;
        };
        let distance = (payload_at - fingerprint_at) as u64;
        place.store(fingerprint_at as u64 | distance << PLACE_BITS, Relaxed);
        fingerprint.store(self.words[fingerprint_at].load(Relaxed), Relaxed);
        copy(&self.words[payload_at..], payload);
        self.length().store(length + 1, Release);
        true
    }

    /// Empties the logs of these `stripes`, all of which are locked, as one step.
    pub(crate) fn commit(words: &[AtomicU64], stripes: impl Iterator<Item = usize> + Clone) {
        let mask = stripes.clone().fold(0_u64, |mask, stripe| mask | 1 << stripe);
        let is_one_write = mask.count_ones() <= 1;
        if !is_one_write {
            words[COMMITTED].fetch_or(mask, AcqRel);
        }
        stripes.for_each(|stripe| UndoLog::of(words, stripe).length().store(0, Release));
        if !is_one_write {
            words[COMMITTED].fetch_and(!mask, AcqRel);
        }
    }

    /// Clears any mark that a killed process has left after emptying this log.
    pub(crate) fn begin(&self) {
        if self.is_committed() {
            self.words[COMMITTED].fetch_and(!(1 << self.stripe), AcqRel);
        }
    }

    /// Deals with the log of a process that was killed. It is safe to be killed in here too.
    #[cold]
    pub(crate) fn recover(&self) {
        let length = if self.is_committed() { 0 } else { self.length().load(Relaxed).min(64) };
        let entries = (0..length as usize).rev().filter_map(|index| self.entry(index));
        for [place, fingerprint, payload @ ..] in entries {
            let place = place.load(Relaxed);
            let at = (place & ((1 << PLACE_BITS) - 1)) as usize;
            let distance = (place >> PLACE_BITS) as usize;
            // A damaged entry must not reach the header or a mutex.
            if at >= CATALOG.start && at + distance + payload.len() <= self.words.len() {
                self.words[at].store(fingerprint.load(Relaxed), Release);
                copy(payload, &self.words[at + distance..]);
            }
        }
        self.length().store(0, Release);
    }

    fn is_committed(&self) -> bool {
        self.words[COMMITTED].load(Acquire) >> self.stripe & 1 == 1
    }

    /// It is in the control block, which the lock has just brought into the cache.
    #[inline]
    fn length(&self) -> &'a AtomicU64 {
        &self.words[control(self.stripe).start + FREE_IN_CONTROL - 1]
    }

    fn entry(&self, index: usize) -> Option<&'a Entry> {
        let first = self.words[control(self.stripe)][FREE_IN_CONTROL..].as_chunks().0;
        let rest = self.words[undo_log(self.stripe)].as_chunks().0;
        first.get(index).or_else(|| rest.get(index - first.len()))
    }
}

fn copy(from: &[AtomicU64], to: &[AtomicU64]) {
    from.iter().zip(to).for_each(|(from, to)| to.store(from.load(Relaxed), Release));
}
