//! A snapshot: what a table holds, in a form that fits a table of any size.
//!
//! It carries the counts through a reboot, a change of size and the deletion of the table's file.
//! After `WEIRSAVE` come little-endian words: the version, the key of the hash, and then runs that
//! each begin with their length. The runs are the metrics, the catalog, and each stripe's bans and
//! counts. The document's bytes and a checksum end it. The dashboard's history is left out.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use weirlock_core::time::Millis;

use crate::layout::{CATALOG_LOCK, DEBTS_ADDED, DOCUMENT_LOCK, SAVING, STRIPES, checksum};
use crate::stripe::{Stripe, is_unsaved, mark_saved};
use crate::{Error, Table, catalog};

const START: &[u8; 16] = b"WEIRSAVE\x01\0\0\0\0\0\0\0";
const RUNS: usize = 2 + 2 * STRIPES;
/// A request waits for a stripe's lock while this many buckets are copied.
const BUCKETS_AT_ONCE: usize = 128;

/// What a table held at one time.
#[derive(Debug)]
pub struct Snapshot {
    pub(crate) key: [u64; 2],
    runs: Vec<Vec<u64>>,
    document: Vec<u8>,
}

impl Snapshot {
    /// The snapshot as a file holds it.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = START.to_vec();
        let mut put = |words: &[u64]| bytes.extend(words.iter().flat_map(|w| w.to_le_bytes()));
        put(&self.key);
        for run in &self.runs {
            put(&[run.len() as u64]);
            put(run);
        }
        bytes.extend(&self.document);
        bytes.extend(checksum(&bytes).to_le_bytes());
        bytes
    }

    /// `None` if the `bytes` are damaged, or of a later version.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (body, sum) = bytes.split_last_chunk()?;
        if checksum(body) != u64::from_le_bytes(*sum) {
            return None;
        }
        let mut rest = body.strip_prefix(START)?;
        let mut take = |count: u64| {
            let words = rest.split_off(..usize::try_from(count.checked_mul(8)?).ok()?)?;
            Some(Vec::from_iter(words.as_chunks().0.iter().map(|&w| u64::from_le_bytes(w))))
        };
        let key = take(2)?.try_into().ok()?;
        let mut runs = Vec::new();
        for _ in 0..RUNS {
            let length = take(1)?[0];
            runs.push(take(length)?);
        }
        Some(Self { key, runs, document: rest.to_vec() })
    }
}

impl Table {
    /// What hasn't expired by `now`. Other processes may go on using the table meanwhile.
    pub fn snapshot(&self, now: Millis) -> Result<Snapshot, Error> {
        let catalog = self.copy(CATALOG_LOCK, |s, b, to| catalog::area(s).copy_live(b, now, to));
        let mut runs = vec![self.copy_series(), catalog?];
        for index in 0..STRIPES {
            runs.push(self.copy(index, |s, b, to| self.bans(s).copy_live(b, now, to))?);
            runs.push(self.copy(index, |s, b, to| self.counters(s).copy_live(b, now, to))?);
        }
        Ok(Snapshot { key: self.hasher.keys().into(), runs, document: self.document()? })
    }

    /// Whether a count, a ban or the document has changed since the last [`Self::save`].
    pub fn has_unsaved_changes(&self) -> bool {
        let words = self.memory.words();
        words[SAVING].load(Relaxed) != 0 || saved_locks().any(|index| is_unsaved(words, index))
    }

    /// Gives `write` a snapshot. Savers must take turns.
    pub fn save(
        &self,
        now: Millis,
        write: impl FnOnce(Snapshot) -> std::io::Result<()>,
    ) -> Result<(), Error> {
        let words = self.memory.words();
        words[SAVING].store(1, Relaxed);
        saved_locks().for_each(|index| mark_saved(words, index));
        write(self.snapshot(now)?)?;
        words[SAVING].store(0, Relaxed);
        Ok(())
    }

    /// Fills a new table, which has the snapshot's key.
    pub(crate) fn restore(&self, snapshot: &Snapshot) -> Result<(), Error> {
        // Its counts may hold debts.
        self.memory.words()[DEBTS_ADDED].store(1, Relaxed);
        self.put_series(&snapshot.runs[0]);
        catalog::area(&self.lock(CATALOG_LOCK)?).put_copies(&snapshot.runs[1]);
        for (index, [bans, counts]) in snapshot.runs[2..].as_chunks().0.iter().enumerate() {
            let stripe = self.lock(index)?;
            self.bans(&stripe).put_copies(bans);
            self.counters(&stripe).put_copies(counts);
        }
        if snapshot.document.is_empty() {
            return Ok(());
        }
        self.edit_document(|_| Some(snapshot.document.clone()))
    }

    fn copy(
        &self,
        lock: usize,
        copy_live: impl Fn(&Stripe<'_>, Range<usize>, &mut Vec<u64>) -> bool,
    ) -> Result<Vec<u64>, Error> {
        let mut run = Vec::new();
        for first in (0..).step_by(BUCKETS_AT_ONCE) {
            if !copy_live(&self.lock(lock)?, first..first + BUCKETS_AT_ONCE, &mut run) {
                break;
            }
        }
        Ok(run)
    }
}

/// Statistics are written every second under the catalog's lock, so that one is left out.
fn saved_locks() -> impl Iterator<Item = usize> {
    (0..STRIPES).chain([DOCUMENT_LOCK])
}
