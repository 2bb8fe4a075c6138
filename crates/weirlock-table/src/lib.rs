//! The fixed-size table behind `memory://`, `local://` and the fallback for Redis.
//!
//! A table is an array of 64-bit words with no pointers in it, so any number of processes can map
//! the same file. All of a subject's state lives in one of sixteen *stripes*, each with its own
//! lock. A decision is a plain synchronous call.
//!
//! This crate is a part of `weirlock` and promises no stable interface of its own.

mod area;
mod balances;
mod blocks;
mod catalog;
mod counter_slots;
mod counters;
mod debts;
mod decide;
mod document;
mod file;
mod holds;
mod layout;
mod live;
mod lock;
mod log;
mod memory;
mod notes;
mod profiles;
mod rank;
mod records;
mod series;
mod snapshot;
mod stats;
mod stripe;
pub mod system;
mod texts;
mod undo;
mod window;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use siphasher::sip128::SipHasher13;
use weirlock_core::{Charge, Subject};

pub use crate::debts::{AccountIds, Debt};
use crate::document::Document;
use crate::file::Opened;
pub use crate::file::remove_if_unused;
use crate::layout::{Header, Layout, STRIPES};
pub use crate::live::LiveTable;
pub use crate::lock::Locking;
use crate::lock::Locks;
use crate::memory::Memory;
pub use crate::notes::Note;
pub use crate::snapshot::Snapshot;
use crate::stripe::Stripe;

/// Why a table can't be opened or used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The operating system refused.
    #[error("{0}")]
    Io(#[from] std::io::Error),
    /// The file is there, but can't serve as this user's table.
    #[error("{0}")]
    Unusable(String),
    /// A lock was still held at the deadline.
    #[error("another process holds the table's lock and isn't running: is a worker stopped?")]
    Stuck,
}

/// How to open a table file.
#[derive(Debug, Clone, Copy)]
pub struct Options {
    /// The size in bytes for a new file. With `None`, the file must exist.
    pub create: Option<usize>,
    /// How long to wait for a lock.
    pub deadline: Duration,
    /// How processes exclude each other. All users of one file must agree.
    pub locking: Locking,
}

/// Gives what a new table starts with, if anything.
pub type Seed<'a> = &'a dyn Fn() -> Result<Option<Snapshot>, Error>;

/// Counts, bans and metrics in a fixed amount of memory.
#[derive(Debug)]
pub struct Table {
    memory: Memory,
    layout: Layout,
    hasher: SipHasher13,
    locks: Locks,
    document: Document,
    /// The file's path, and the lock that shows that it is in use.
    place: Option<(PathBuf, File)>,
    /// Whether no other process had the file open when this one opened it.
    was_unused: bool,
}

/// Where a subject's state lives: its stripe, and the keyed hash that its slots are found by.
#[derive(Debug, Clone, Copy)]
struct Home {
    stripe: usize,
    hash: u64,
}

impl Table {
    /// A table of `size` bytes for this process alone. Memory is taken as it is touched.
    pub fn in_memory(size: usize, deadline: Duration) -> Result<Self, Error> {
        let header = Header::new(size, Locking::default().id())?;
        let locks = Locks::for_threads(deadline);
        Ok(Self::new(Memory::private(header.size)?, &header, locks, Document::in_memory(), None))
    }

    /// The table in the file at `path`, shared with every process that opens it.
    pub fn open(path: &Path, options: Options) -> Result<Self, Error> {
        Self::open_seeded(path, options, &|| Ok(None))
    }

    fn open_seeded(path: &Path, options: Options, seed: Seed<'_>) -> Result<Self, Error> {
        let fill = |file: &File, header: &mut Header| {
            let Some(snapshot) = seed()? else { return Ok(()) };
            header.key = snapshot.key;
            let memory = Memory::shared(file, header.size)?;
            let locks = Locks::for_threads(options.deadline);
            let document = Document::InFile(file.try_clone()?);
            Self::new(memory, header, locks, document, None).restore(&snapshot)
        };
        let Opened { file, presence, memory, header, was_unused } =
            file::open(path, options, &fill)?;
        let locks = Locks::for_processes(path, options)?;
        let place = Some((path.into(), presence));
        Ok(Self { was_unused, ..Self::new(memory, &header, locks, Document::InFile(file), place) })
    }

    fn new(
        memory: Memory,
        header: &Header,
        locks: Locks,
        document: Document,
        place: Option<(PathBuf, File)>,
    ) -> Self {
        let hasher = SipHasher13::new_with_keys(header.key[0], header.key[1]);
        let layout = Layout::new(header.size);
        Self { memory, layout, hasher, locks, document, place, was_unused: true }
    }

    /// The table's file, if it has one.
    pub fn path(&self) -> Option<&Path> {
        self.place.as_ref().map(|(path, _)| path.as_path())
    }

    /// The table's size in bytes.
    pub fn size(&self) -> usize {
        size_of_val(self.memory.words())
    }

    /// Random bytes that all users of this table know, and nobody else.
    pub fn secret(&self) -> [u8; 16] {
        // No subject contains a space, so this hash is never also a subject's.
        self.hasher.hash(b"the secret").as_bytes()
    }

    /// Forgets all counts, strikes and automatic bans.
    pub fn clear(&self) -> Result<(), Error> {
        for index in 0..STRIPES {
            let stripe = self.lock(index)?;
            if stripe.take_written() {
                self.counters(&stripe).clear();
                self.bans(&stripe).clear();
            }
        }
        Ok(())
    }

    fn home(&self, subject: &Subject) -> Home {
        let hash = self.hasher.hash(subject.as_str().as_bytes());
        Home { stripe: hash.h1 as usize % STRIPES, hash: hash.h2 }
    }

    /// The stripe for what is kept of the charge's account. A subject may have any number of charges
    /// with ids, so those are spread over the whole table.
    fn stripe_of_account(&self, charge: &Charge) -> usize {
        let home = self.home(&charge.subject);
        match charge.once() {
            Some(account) => area::fingerprint(home.hash, account.id) as usize % STRIPES,
            None => home.stripe,
        }
    }

    fn lock(&self, index: usize) -> Result<Stripe<'_>, Error> {
        Stripe::lock(self.memory.words(), &self.locks, index)
    }
}
