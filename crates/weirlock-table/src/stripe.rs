//! A stripe: a locked part of the table. A slot is never left half written, even by a killed
//! writer.
//!
//! The writer first copies a slot's new contents to the lock's redo record, and marks it as armed.
//! The next process to take the lock finishes the write, if the record is still armed.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use crate::Error;
use crate::layout::{CATALOG, MUTEX_WORDS, STRIPES, control};
use crate::lock::{Guard, Locks};
use crate::undo::UndoLog;

// The words of a lock's control block, after its mutex.
/// The payload's length while a write is under way, else zero.
const ARMED: usize = MUTEX_WORDS;
/// Zero if nothing was written since the last `clear`, else `UNSAVED` or `SAVED`.
const WRITTEN: usize = ARMED + 1;
const FINGERPRINT_AT: usize = ARMED + 2;
const PAYLOAD_AT: usize = ARMED + 3;
const FINGERPRINT: usize = ARMED + 4;
const PAYLOAD: usize = ARMED + 5;

const UNSAVED: u64 = 1;
const SAVED: u64 = 2;

/// Whether what the lock with this `index` guards has changed since [`mark_saved`].
pub(crate) fn is_unsaved(words: &[AtomicU64], index: usize) -> bool {
    words[control(index)][WRITTEN].load(Relaxed) == UNSAVED
}

pub(crate) fn mark_saved(words: &[AtomicU64], index: usize) {
    let _ = words[control(index)][WRITTEN].compare_exchange(UNSAVED, SAVED, Relaxed, Relaxed);
}

pub(crate) struct Stripe<'a> {
    pub(crate) index: usize,
    pub(crate) words: &'a [AtomicU64],
    control: &'a [AtomicU64],
    /// Whether changes to the counts go to the undo log.
    keeps_undo: Cell<bool>,
    _guard: Guard<'a>,
}

impl<'a> Stripe<'a> {
    pub(crate) fn lock(
        words: &'a [AtomicU64],
        locks: &'a Locks,
        index: usize,
    ) -> Result<Self, Error> {
        let _guard = locks.acquire(words, index)?;
        let stripe = Self {
            index,
            words,
            control: &words[control(index)],
            keeps_undo: false.into(),
            _guard,
        };
        if stripe.control[ARMED].load(Relaxed) != 0 {
            stripe.finish();
        }
        if index < STRIPES && !stripe.undo_log().is_empty() {
            stripe.undo_log().recover();
        }
        Ok(stripe)
    }

    /// From now on, changes to the counts are undone unless they are committed.
    pub(crate) fn begin(&self) {
        self.undo_log().begin();
        self.keeps_undo.set(true);
    }

    /// Makes the changes to these `stripes` final, all at once.
    pub(crate) fn commit(stripes: &[Self]) {
        let Some(first) = stripes.first() else { return };
        stripes.iter().for_each(|stripe| stripe.keeps_undo.set(false));
        let changed = stripes.iter().filter(|stripe| !stripe.undo_log().is_empty());
        UndoLog::commit(first.words, changed.map(|stripe| stripe.index));
    }

    /// Call this before changing one of the counts' slots.
    #[inline]
    pub(crate) fn keep_for_undo(&self, fingerprint_at: usize, payload_at: usize) {
        if self.keeps_undo.get() && !self.undo_log().add(fingerprint_at, payload_at) {
            // To undo only some of its changes could damage a count.
            Self::commit(std::slice::from_ref(self));
        }
    }

    #[inline]
    fn undo_log(&self) -> UndoLog<'a> {
        UndoLog::of(self.words, self.index)
    }

    /// Sets a slot's fingerprint and payload: both, or neither.
    pub(crate) fn write(
        &self,
        fingerprint_at: usize,
        fingerprint: u64,
        payload_at: usize,
        payload: &[u64],
    ) {
        self.mark_written();
        self.control[FINGERPRINT_AT].store(fingerprint_at as u64, Relaxed);
        self.control[PAYLOAD_AT].store(payload_at as u64, Relaxed);
        self.control[FINGERPRINT].store(fingerprint, Relaxed);
        for (word, &value) in self.control[PAYLOAD..][..payload.len()].iter().zip(payload) {
            word.store(value, Relaxed);
        }
        self.control[ARMED].store(payload.len() as u64, Release);
        self.finish();
    }

    pub(crate) fn mark_written(&self) {
        self.control[WRITTEN].store(UNSAVED, Relaxed);
    }

    /// Whether anything was written since the last call.
    pub(crate) fn take_written(&self) -> bool {
        self.control[WRITTEN].swap(0, Relaxed) != 0
    }

    /// Copies the redo record to its slot. `Release` keeps each store from moving ahead of the
    /// arming.
    fn finish(&self) {
        let field = |index: usize| self.control[index].load(Relaxed) as usize;
        // A damaged record must not reach the header or a mutex.
        let slots_from = |at: usize| if at >= CATALOG.start { self.words.get(at..) } else { None };
        if let (Some([fingerprint, ..]), Some(payload)) =
            (slots_from(field(FINGERPRINT_AT)), slots_from(field(PAYLOAD_AT)))
        {
            fingerprint.store(self.control[FINGERPRINT].load(Relaxed), Release);
            for (word, value) in payload.iter().zip(&self.control[PAYLOAD..]).take(field(ARMED)) {
                word.store(value.load(Relaxed), Release);
            }
        }
        self.control[ARMED].store(0, Release);
    }
}
