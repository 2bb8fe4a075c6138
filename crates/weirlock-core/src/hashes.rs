//! A bounded set of hashes, which threads share without a lock.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

const REMEMBERED: usize = 4096;

/// A set of fixed size, in which a new hash takes the place of any with the same low bits.
#[derive(Debug)]
pub(crate) struct Hashes(Box<[AtomicU64]>);

impl Default for Hashes {
    fn default() -> Self {
        Self((0..REMEMBERED).map(|_| AtomicU64::new(0)).collect())
    }
}

impl Hashes {
    fn word(&self, hash: u64) -> &AtomicU64 {
        &self.0[hash as usize % REMEMBERED]
    }

    pub(crate) fn contains(&self, hash: u64) -> bool {
        self.word(hash).load(Relaxed) == hash
    }

    /// Reads before it writes, so that threads can keep sharing the cache line.
    pub(crate) fn insert(&self, hash: u64) {
        if !self.contains(hash) {
            self.word(hash).store(hash, Relaxed);
        }
    }

    pub(crate) fn clear(&self) {
        self.0.iter().for_each(|word| word.store(0, Relaxed));
    }

    pub(crate) fn remove(&self, hash: u64) {
        if self.contains(hash) {
            self.word(hash).store(0, Relaxed);
        }
    }
}
