//! Texts, stored in pieces among the counts. Those for the operator are among the first to be
//! evicted, and a text that has lost a piece reads as missing.

use weirlock_core::Subject;
use weirlock_core::time::{Millis, SECOND};

use crate::area::{LOW_48, fingerprint, pack_text, unpack_text, with_high_16};
use crate::counter_slots::Counters;
use crate::layout::part::TEXT;
use crate::{Error, Table, rank};

/// The bytes in a slot's last three words. The first piece that isn't full ends its text.
const PIECE: usize = 24;

impl Table {
    /// `subject`'s text with this `id`, unless it has lapsed.
    pub fn text(&self, subject: Subject, id: u64, now: Millis) -> Result<Option<String>, Error> {
        let home = self.home(&subject);
        let stripe = self.lock(home.stripe)?;
        Ok(read(&self.counters(&stripe), fingerprint(home.hash, TEXT + id), now))
    }

    /// Replaces the text with the result of `edit`, which must hold no NUL. It expires at `until`.
    pub fn edit_text(
        &self,
        (subject, id): (Subject, u64),
        edit: impl FnOnce(String) -> String,
        until: Millis,
        now: Millis,
    ) -> Result<(), Error> {
        let home = self.home(&subject);
        let stripe = self.lock(home.stripe)?;
        let key = fingerprint(home.hash, TEXT + id);
        let slots = self.counters(&stripe);
        let text = edit(read(&slots, key, now).unwrap_or_default());
        write(&slots, key, &text, with_low_rank(until), now);
        Ok(())
    }

    /// Writes a text that decisions depend on, and that a flood of new clients doesn't push out.
    pub fn set_lasting_text(
        &self,
        (subject, id): (Subject, u64),
        text: &str,
        until: Millis,
        now: Millis,
    ) -> Result<(), Error> {
        let home = self.home(&subject);
        let stripe = self.lock(home.stripe)?;
        let first = with_high_16(until, rank::of_customers_state());
        write(&self.counters(&stripe), fingerprint(home.hash, TEXT + id), text, first, now);
        Ok(())
    }

    /// Writes a text that lasts for `lasts`, unless the same text was written within `fresh_for`.
    /// Returns whether it wrote.
    pub fn keep_text(
        &self,
        (subject, id): (Subject, u64),
        text: &str,
        lasts: Millis,
        fresh_for: Millis,
        now: Millis,
    ) -> Result<bool, Error> {
        let home = self.home(&subject);
        let stripe = self.lock(home.stripe)?;
        let slots = self.counters(&stripe);
        let key = fingerprint(home.hash, TEXT + id);
        let is_fresh = pieces(text).all(|(index, piece)| {
            slots.get(fingerprint(key, index)).is_some_and(|[first, stored @ ..]| {
                stored == piece && (first & LOW_48) + fresh_for > now + lasts
            })
        });
        if !is_fresh {
            write(&slots, key, text, with_low_rank(now + lasts), now);
        }
        Ok(!is_fresh)
    }
}

/// Each piece of `text`, after its index.
fn pieces(text: &str) -> impl Iterator<Item = (u64, [u64; 3])> {
    (0..=text.len() / PIECE).map(|index| {
        let mut piece = [0; 3];
        pack_text(&text.as_bytes()[index * PIECE..], &mut piece);
        (index as u64, piece)
    })
}

fn with_low_rank(until: Millis) -> u64 {
    until | rank::of(1.0, SECOND) << 48
}

/// `first` is the first word of each piece: its rank and its expiry.
pub(crate) fn write(slots: &Counters<'_>, key: u64, text: &str, first: u64, now: Millis) {
    for (index, [a, b, c]) in pieces(text) {
        slots.put(fingerprint(key, index), [first, a, b, c], now);
    }
}

pub(crate) fn remove(slots: &Counters<'_>, key: u64) {
    let keys = (0..).map(|index| fingerprint(key, index));
    keys.take_while(|&key| slots.get(key).is_some()).for_each(|key| slots.remove(key));
}

pub(crate) fn read(slots: &Counters<'_>, key: u64, now: Millis) -> Option<String> {
    let mut words = Vec::new();
    for index in 0.. {
        let [_, piece @ ..] = slots.get(fingerprint(key, index)).filter(|p| now < p[0] & LOW_48)?;
        words.extend(piece);
        if piece[2] >> 56 == 0 {
            break;
        }
    }
    Some(unpack_text(&words))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_text_of_any_length_replaces_the_last_and_lapses() {
        let table = Table::in_memory(4 << 20, Duration::ZERO).unwrap();
        let who = Subject::global();
        for length in (0..40).chain((0..40).rev()) {
            let text = "é".repeat(length);
            table.edit_text((who, 7), |_| text.clone(), 2000, 1000).unwrap();
            assert_eq!(table.text(who, 7, 1999).unwrap(), Some(text));
        }
        assert_eq!(table.text(who, 7, 2000).unwrap(), None);
    }
}
