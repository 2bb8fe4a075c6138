//! A quota's balance: how many numbers it has, and then those, three to a slot.

use smallvec::SmallVec;
use weirlock_core::time::Millis;
use weirlock_core::{Balance, MAX_LOTS, Subject};

use crate::area::{LOW_48, fingerprint, with_high_16};
use crate::counter_slots::Counters;
use crate::{Error, Home, Table, rank};

const MAX_NUMBERS: usize = 7 + 2 * MAX_LOTS;

impl Table {
    /// Stores the `subject`'s balance with this `id`, unless a later one is there. Returns the one that
    /// was there.
    pub fn restore_balance(
        &self,
        (subject, id): (Subject, u64),
        balance: &Balance,
        now: Millis,
    ) -> Result<Balance, Error> {
        let home = self.home(&subject);
        let stripe = self.lock(home.stripe)?;
        let stored = read((self.counters(&stripe), home), id, now);
        if let Some(new) = balance.over(&stored, now)
            && new != stored
        {
            write((self.counters(&stripe), home), id, &new, now);
        }
        Ok(stored)
    }
}

/// The first slot has the key that a count with this id would have, so it is forgotten as one is.
fn key_of(home: Home, id: u64, index: usize) -> u64 {
    let first = fingerprint(home.hash, id);
    if index == 0 { first } else { fingerprint(first, index as u64) }
}

/// A balance that has lost a slot is empty.
pub(crate) fn read((slots, home): (Counters<'_>, Home), id: u64, now: Millis) -> Balance {
    let mut words = SmallVec::<[u64; MAX_NUMBERS + 3]>::new();
    let mut length = 0;
    while words.len() <= length {
        let slot = slots.get(key_of(home, id, words.len() / 3));
        let Some([_, piece @ ..]) = slot.filter(|slot| now < slot[0] & LOW_48) else {
            return Balance::default();
        };
        words.extend_from_slice(&piece.map(|word| word & LOW_48));
        length = (words[0] as usize).min(MAX_NUMBERS);
    }
    Balance::from_numbers(&words[1..=length])
}

pub(crate) fn write((slots, home): (Counters<'_>, Home), id: u64, balance: &Balance, now: Millis) {
    let mut words = balance.numbers();
    words.insert(0, words.len() as u64);
    let first = with_high_16(balance.kept_until(now), rank::of_customers_state());
    for (index, piece) in words.chunks(3).enumerate() {
        let mut payload = [first, 0, 0, 0];
        payload[1..=piece.len()].copy_from_slice(piece);
        slots.put(key_of(home, id, index), payload, now);
    }
}
