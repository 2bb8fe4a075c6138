//! An area: a fixed-size hash table of slots, which are found by a key's fingerprint.
//!
//! A bucket is eight fingerprints, which fill a cache line, then their eight payloads. Each key has
//! two possible buckets and goes to the emptier, so an area is about three quarters full before a
//! live slot has to be evicted.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use weirlock_core::time::Millis;

use crate::layout::{EVICTIONS, LISTS};
use crate::memory;
use crate::stripe::Stripe;

const SLOTS: usize = 8;
const EMPTY: u64 = 0;

/// Stored numbers have 48 bits. Masking what is read keeps a damaged table's sums from overflowing.
pub(crate) const LOW_48: u64 = (1 << 48) - 1;

/// What a word holds above its [`LOW_48`] bits, such as a slot's rank.
pub(crate) fn high_16(word: u64) -> u64 {
    word >> 48
}

pub(crate) fn with_high_16(low_48: u64, high_16: u64) -> u64 {
    low_48 & LOW_48 | high_16 << 48
}

/// The fingerprint of one `part`, such as a counter id, of the subject or key that hashes to
/// `owner`.
pub(crate) fn fingerprint(owner: u64, part: u64) -> u64 {
    mix(owner ^ mix(part)).max(EMPTY + 1)
}

/// The finaliser of SplitMix64: one-to-one, and every bit affects every other.
fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

/// Slots of `N` words. The low 48 bits of each one's first word say when it expires.
pub(crate) struct Area<'a, const N: usize> {
    stripe: &'a Stripe<'a>,
    start: usize,
    buckets: usize,
    /// Of two live slots, the one that is worth less is evicted.
    worth: fn(&[u64; N]) -> u64,
}

#[derive(Clone, Copy)]
struct Slot {
    fingerprint_at: usize,
    payload_at: usize,
}

impl<'a, const N: usize> Area<'a, N> {
    const BUCKET_WORDS: usize = SLOTS * (1 + N);

    pub(crate) fn new(
        stripe: &'a Stripe<'a>,
        words: Range<usize>,
        worth: fn(&[u64; N]) -> u64,
    ) -> Self {
        Self { stripe, start: words.start, buckets: words.len() / Self::BUCKET_WORDS, worth }
    }

    pub(crate) fn get(&self, fingerprint: u64) -> Option<[u64; N]> {
        self.find(fingerprint).map(|slot| self.payload(slot))
    }

    /// Starts fetching both of the key's buckets, so that their cache misses overlap.
    #[inline]
    pub(crate) fn prefetch(&self, fingerprint: u64) {
        for bucket in self.homes(fingerprint) {
            let words = &self.stripe.words[self.start + bucket * Self::BUCKET_WORDS..];
            words[..Self::BUCKET_WORDS].iter().step_by(8).for_each(memory::prefetch);
        }
    }

    pub(crate) fn put(&self, fingerprint: u64, payload: [u64; N], now: Millis) {
        let slot = self.find(fingerprint).unwrap_or_else(|| self.make_room(fingerprint, now));
        self.keep_for_undo(slot);
        self.stripe.write(slot.fingerprint_at, fingerprint, slot.payload_at, &payload);
    }

    pub(crate) fn remove(&self, fingerprint: u64) {
        if let Some(slot) = self.find(fingerprint) {
            self.keep_for_undo(slot);
            self.stripe.mark_written();
            self.stripe.words[slot.fingerprint_at].store(EMPTY, Relaxed);
        }
    }

    pub(crate) fn clear(&self) {
        self.taken().for_each(|slot| self.stripe.words[slot.fingerprint_at].store(EMPTY, Relaxed));
    }

    /// The payloads that haven't expired.
    pub(crate) fn live(&self, now: Millis) -> impl Iterator<Item = [u64; N]> {
        self.taken().filter(move |&slot| self.is_live(slot, now)).map(|slot| self.payload(slot))
    }

    /// Appends the fingerprint and the payload of each live slot in these `buckets`. Returns
    /// whether there are more buckets.
    pub(crate) fn copy_live(&self, buckets: Range<usize>, now: Millis, to: &mut Vec<u64>) -> bool {
        self.each_live(buckets, now, |fingerprint, payload| {
            to.push(fingerprint);
            to.extend(payload);
        })
    }

    /// Puts in the slots that [`Self::copy_live`] has copied.
    pub(crate) fn put_copies(&self, copies: &[u64]) {
        for slot in copies.chunks_exact(1 + N) {
            self.put(slot[0], std::array::from_fn(|index| slot[1 + index]), 0);
        }
    }

    /// Calls `visit` with the fingerprint and the payload of each live slot in these `buckets`.
    /// Returns whether there are more buckets.
    pub(crate) fn each_live(
        &self,
        buckets: Range<usize>,
        now: Millis,
        mut visit: impl FnMut(u64, [u64; N]),
    ) -> bool {
        let slots = (buckets.start..buckets.end.min(self.buckets)).flat_map(|b| self.slots(b));
        for slot in slots.filter(|&slot| self.is_live(slot, now)) {
            visit(self.fingerprint(slot), self.payload(slot));
        }
        buckets.end < self.buckets
    }

    /// Only the counts have slots of four words.
    #[inline]
    fn keep_for_undo(&self, slot: Slot) {
        if N == 4 {
            self.stripe.keep_for_undo(slot.fingerprint_at, slot.payload_at);
        }
    }

    fn find(&self, fingerprint: u64) -> Option<Slot> {
        self.homes(fingerprint).into_iter().find_map(|bucket| {
            self.slots(bucket).find(|&slot| self.fingerprint(slot) == fingerprint)
        })
    }

    fn make_room(&self, fingerprint: u64, now: Millis) -> Slot {
        let homes = self.homes(fingerprint);
        let live = homes.map(|bucket| self.slots(bucket).filter(|&s| self.is_live(s, now)).count());
        let emptier = homes[usize::from(live[1] < live[0])];
        let spare = self.slots(emptier).filter(|&slot| !self.is_live(slot, now));
        spare.min_by_key(|&slot| self.fingerprint(slot) != EMPTY).unwrap_or_else(|| {
            // No decision depends on the catalog or the statistics, so their losses are not counted.
            self.stripe.words[EVICTIONS].fetch_add((self.start >= LISTS.end).into(), Relaxed);
            let slots = self.slots(homes[0]).chain(self.slots(homes[1]));
            slots.min_by_key(|&slot| (self.worth)(&self.payload(slot))).expect("a bucket has slots")
        })
    }

    fn homes(&self, fingerprint: u64) -> [usize; 2] {
        let scale = |half: u32| ((u64::from(half) * self.buckets as u64) >> 32) as usize;
        [scale(fingerprint as u32), scale((fingerprint >> 32) as u32)]
    }

    fn slots(&self, bucket: usize) -> impl Iterator<Item = Slot> + use<N> {
        let start = self.start + bucket * Self::BUCKET_WORDS;
        (0..SLOTS)
            .map(move |i| Slot { fingerprint_at: start + i, payload_at: start + SLOTS + i * N })
    }

    fn taken(&self) -> impl Iterator<Item = Slot> {
        let all = (0..self.buckets).flat_map(|bucket| self.slots(bucket));
        all.filter(|&slot| self.fingerprint(slot) != EMPTY)
    }

    fn is_live(&self, slot: Slot, now: Millis) -> bool {
        let expires = || self.stripe.words[slot.payload_at].load(Relaxed) & LOW_48;
        self.fingerprint(slot) != EMPTY && now < expires()
    }

    fn fingerprint(&self, slot: Slot) -> u64 {
        self.stripe.words[slot.fingerprint_at].load(Relaxed)
    }

    fn payload(&self, slot: Slot) -> [u64; N] {
        let words = &self.stripe.words[slot.payload_at..][..N];
        std::array::from_fn(|index| words[index].load(Relaxed))
    }
}

/// Fills `words` with as much of `text` as fits, then zeros.
pub(crate) fn pack_text(text: impl AsRef<[u8]>, words: &mut [u64]) {
    for (word, chunk) in words.iter_mut().zip(text.as_ref().chunks(8)) {
        *word = chunk.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
    }
}

pub(crate) fn unpack_text(words: &[u64]) -> String {
    let bytes = words.iter().flat_map(|word| word.to_le_bytes()).take_while(|&byte| byte != 0);
    String::from_utf8_lossy(&bytes.collect::<Vec<_>>()).into()
}
