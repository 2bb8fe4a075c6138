//! Where everything is in a table. All positions are in words.
//!
//! | Part | Holds |
//! |---|---|
//! | header | what never changes, then a few shared words |
//! | controls | for each lock: its mutex, and the redo record that it guards |
//! | undo logs | for each stripe: the slots that a decision has changed so far |
//! | series | metrics |
//! | catalog | the limits in use, for `why` |
//! | history, lists | statistics for the dashboard |
//! | stripes | for each: an eighth for bans, the rest for counters |

use std::ops::Range;

use siphasher::sip::SipHasher13;

use crate::Error;

pub(crate) const STRIPES: usize = 16;
pub(crate) const CATALOG_LOCK: usize = STRIPES;
pub(crate) const DOCUMENT_LOCK: usize = STRIPES + 1;
pub(crate) const LOCKS: usize = STRIPES + 2;

pub(crate) const DOCUMENT_POINTER: usize = 16;
/// Set once another file has taken this one's place.
pub(crate) const RETIRED: usize = 17;
pub(crate) const EVICTIONS: usize = 24;
/// Set while a copy is being saved, so that the next saver knows if that one failed.
pub(crate) const SAVING: usize = 25;
/// A bit for each stripe whose undo log is for a decision that was finished.
pub(crate) const COMMITTED: usize = 32;
/// Rises with each debt. All debts were paid when it was `DEBTS_PAID`.
pub(crate) const DEBTS_ADDED: usize = 40;
pub(crate) const DEBTS_PAID: usize = 41;
const CONTROLS: usize = 64;
const CONTROL_WORDS: usize = 64;
const UNDO_LOGS: usize = CONTROLS + LOCKS * CONTROL_WORDS;
const UNDO_WORDS: usize = (SERIES.start - UNDO_LOGS) / STRIPES;
pub(crate) const MUTEX_WORDS: usize = 8;
pub(crate) const SERIES: Range<usize> = 2048..2048 + 4096 * 24;
pub(crate) const CATALOG: Range<usize> = SERIES.end..SERIES.end + 2048 * 32;

pub(crate) const HISTORY: Range<usize> = CATALOG.end..CATALOG.end + 16_384 * 3;
pub(crate) const LISTS: Range<usize> = HISTORY.end..HISTORY.end + 512 * 51;

const SMALLEST: usize = 3 << 20;
pub(crate) const PAGE: usize = 4096;

/// The ids of a subject's other state. Counter ids have 48 bits, so they can't collide with these.
pub(crate) mod part {
    pub(crate) const WAIT: u64 = 1 << 48;
    pub(crate) const STRIKES: u64 = 2 << 48;
    pub(crate) const BAN: u64 = 3 << 48;
    /// Plus the number of the slot.
    pub(crate) const PROFILE: u64 = 4 << 48;
    /// Plus the id of the counter that the note is about.
    pub(crate) const NOTE: u64 = 5 << 48;
    /// Plus the id of the text.
    pub(crate) const TEXT: u64 = 6 << 48;
    /// Plus the id of the counter that the block is for.
    pub(crate) const BLOCK: u64 = 7 << 48;
    /// Plus the id of the counter that the hold or the account is on.
    pub(crate) const RECEIPT: u64 = 8 << 48;
    /// Plus the id of the counter that the debt is on.
    pub(crate) const DEBT: u64 = 9 << 48;
}

/// The words that belong to lock `index`.
pub(crate) fn control(index: usize) -> Range<usize> {
    CONTROLS + index * CONTROL_WORDS..CONTROLS + (index + 1) * CONTROL_WORDS
}

/// The words that are set aside for the undo log of stripe `index`.
pub(crate) fn undo_log(index: usize) -> Range<usize> {
    UNDO_LOGS + index * UNDO_WORDS..UNDO_LOGS + (index + 1) * UNDO_WORDS
}

#[derive(Debug)]
pub(crate) struct Layout {
    stripe_words: usize,
}

impl Layout {
    pub(crate) fn new(size: usize) -> Self {
        Self { stripe_words: (size / 8 - LISTS.end) / STRIPES / 64 * 64 }
    }

    pub(crate) fn bans(&self, stripe: usize) -> Range<usize> {
        let start = LISTS.end + stripe * self.stripe_words;
        start..start + self.stripe_words / 8
    }

    pub(crate) fn counters(&self, stripe: usize) -> Range<usize> {
        let bans = self.bans(stripe);
        bans.end..bans.start + self.stripe_words
    }
}

/// The start of a table file. It is written once, when all the rest is ready.
#[derive(Debug)]
pub(crate) struct Header {
    pub(crate) size: usize,
    /// The secret key of the hash, so that no client can choose a subject that lands in another's
    /// slot.
    pub(crate) key: [u64; 2],
    pub(crate) locking: u64,
}

impl Header {
    pub(crate) const BYTES: usize = 56;
    const VERSION: u64 = 1;

    /// How a file starts while it is being made.
    pub(crate) const UNFINISHED: [u8; 16] = *b"WEIRLOCK\0\0\0\0\0\0\0\0";

    pub(crate) fn new(size: usize, locking: u64) -> Result<Self, Error> {
        let random = || getrandom::u64().map_err(|error| Error::Unusable(error.to_string()));
        Ok(Self { size: Self::fitted(size), key: [random()?, random()?], locking })
    }

    /// The size of a table that is asked to have `size` bytes.
    pub(crate) fn fitted(size: usize) -> usize {
        size.max(SMALLEST) / PAGE * PAGE
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let words = [Self::VERSION, self.size as u64, self.key[0], self.key[1], self.locking];
        let mut bytes = Self::UNFINISHED[..8].to_vec();
        bytes.extend(words.iter().flat_map(|word| word.to_le_bytes()));
        bytes.extend(checksum(&bytes).to_le_bytes());
        bytes
    }

    /// Reads the first `bytes` of a file of `length` bytes. `None` if it is empty or unfinished.
    pub(crate) fn decode(bytes: &[u8], length: u64) -> Result<Option<Self>, Error> {
        let unusable = |why: &str| Err(Error::Unusable(why.into()));
        let words: Vec<_> = bytes.as_chunks().0.iter().map(|&w| u64::from_le_bytes(w)).collect();
        match words[..] {
            _ if bytes.is_empty() || bytes.starts_with(&Self::UNFINISHED) => Ok(None),
            _ if !bytes.starts_with(&Self::UNFINISHED[..8]) => {
                unusable("it is not a Weirlock table, and was left untouched: name another file")
            }
            [_, version, ..] if version != Self::VERSION => unusable(&format!(
                "it has layout version {version}, and this release reads version {}: \
                 upgrade Weirlock, or delete the file to start afresh",
                Self::VERSION
            )),
            [_, _, size, key_0, key_1, locking, sum]
                if sum == checksum(&bytes[..48]) && (SMALLEST as u64..=length).contains(&size) =>
            {
                Ok(Some(Self { size: size as usize, key: [key_0, key_1], locking }))
            }
            _ => unusable("it is damaged: delete it to start afresh"),
        }
    }
}

pub(crate) fn checksum(bytes: &[u8]) -> u64 {
    SipHasher13::new().hash(bytes)
}
