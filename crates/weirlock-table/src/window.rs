//! A sliding window, stored in a few ordinary slots.
//!
//! The window's own slot holds its newest slice, its total, and the number of older slices. Those
//! are kept two to a *chunk*, and written first. Whatever the total has that the slices lack,
//! because a chunk was evicted or a writer killed, counts in the oldest slice that is known. So
//! neither can free any quota.

use weirlock_core::time::Millis;
use weirlock_core::{Limit, MAX_WAIT, Slice, Usage, Window};

use crate::area::{LOW_48, fingerprint};
use crate::counter_slots::Counters;
use crate::rank;

type Chunk = [Slice; 2];

impl Counters<'_> {
    pub(crate) fn read_window(&self, key: u64, limit: &Limit, now: Millis) -> Window {
        let Usage { used: total, extra: count, stamp: older, expires, .. } = self.load(key);
        if now >= expires {
            return Window::default();
        }
        let mut slices = [Slice::default(); Window::MAX_SLICES];
        let newest = (older as usize).min(Window::MAX_SLICES - 1);
        slices[newest] = Slice { latest: expires.saturating_sub(limit.period.millis), count };
        let mut oldest = newest;
        for chunk in (0..newest.div_ceil(2)).rev() {
            let Some(payload) = self.get(fingerprint(key, chunk as u64)) else { break };
            let length = oldest - 2 * chunk;
            oldest = 2 * chunk;
            slices[oldest..][..length].copy_from_slice(&unpack(payload)[..length]);
        }
        let known = &mut slices[oldest..=newest];
        let mut left = total;
        for slice in known.iter_mut().rev() {
            slice.count = slice.count.min(left);
            left -= slice.count;
        }
        known[0].count += left;
        Window::new(limit, known.iter().copied().filter(|slice| slice.count > 0), now)
    }

    pub(crate) fn write_window(&self, key: u64, limit: &Limit, window: &Window, now: Millis) {
        let Some((newest, older)) = window.slices().split_last() else { return self.remove(key) };
        let Usage { used, expires, .. } = window.summary(limit, 0);
        let rank = rank::of_count(limit, used);
        for (number, chunk) in (0..).zip(older.chunks(2)) {
            let second = chunk.get(1).copied().unwrap_or_default();
            // A chunk outlives every window that holds it, so one that is missing was evicted.
            let lasts_until = chunk[chunk.len() - 1].latest + 2 * limit.period.millis + MAX_WAIT;
            let payload = pack(lasts_until | rank::of_entries(rank) << 48, [chunk[0], second]);
            // Most charges change no chunk, and the undo log has little room.
            let is_current = |stored: [u64; 4]| {
                stored[1..] == payload[1..] && rank::are_close(stored[0] >> 48, payload[0] >> 48)
            };
            if !self.get(fingerprint(key, number)).is_some_and(is_current) {
                self.put(fingerprint(key, number), payload, now);
            }
        }
        let own = Usage::new(used, newest.count, older.len() as u64, expires);
        self.store(key, own, rank, now);
    }
}

/// Four numbers of 48 bits in three words: the last is spread over the top of the others.
fn pack(first: u64, [a, b]: Chunk) -> [u64; 4] {
    let spread = |word: u64, piece: u32| word | (b.count >> (16 * piece)) << 48;
    [first, spread(a.latest, 0), spread(a.count, 1), spread(b.latest, 2)]
}

fn unpack([_, words @ ..]: [u64; 4]) -> Chunk {
    let count = words.iter().rfold(0, |count, word| count << 16 | word >> 48);
    let [first_latest, first_count, latest] = words.map(|word| word & LOW_48);
    [Slice { latest: first_latest, count: first_count }, Slice { latest, count }]
}
