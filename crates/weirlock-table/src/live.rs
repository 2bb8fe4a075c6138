//! Following a table from one file to the next, when its size changes or its file is deleted.

use std::fs;
use std::ops::Deref;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use weirlock_core::time::Millis;

use crate::layout::{DOCUMENT_LOCK, Header, RETIRED};
use crate::{Error, Options, Seed, Table, system};

/// The table that is now at a path. Earlier ones stay mapped, as a thread may still be using one.
#[derive(Debug)]
pub struct LiveTable {
    table: Table,
    /// `None` for a table in memory.
    options: Option<Options>,
    next: OnceLock<Box<LiveTable>>,
    has_looked_for_next: AtomicBool,
}

impl From<Table> for LiveTable {
    fn from(table: Table) -> Self {
        Self { table, options: None, next: OnceLock::new(), has_looked_for_next: false.into() }
    }
}

impl Deref for LiveTable {
    type Target = Table;

    #[inline]
    fn deref(&self) -> &Table {
        if self.is_retired() { &self.latest().table } else { &self.table }
    }
}

impl LiveTable {
    /// Opens the table at `path`. A new one starts with what `seed` gives.
    pub fn open(path: &Path, options: Options, seed: Seed<'_>) -> Result<Self, Error> {
        Ok(Self { options: Some(options), ..Table::open_seeded(path, options, seed)?.into() })
    }

    /// Moves everything to a new file of `size` bytes, to which all users of the table then switch.
    /// A table shrinks only if no other process has it open, and if nothing is lost.
    pub fn resize(&self, size: usize, now: Millis) -> Result<(), Error> {
        let live = self.latest();
        let table = &live.table;
        let Some(path) = table.path() else { return Ok(()) };
        let Some(options) = live.options else { return Ok(()) };
        let shrinks = Header::fitted(size) < table.size();
        if Header::fitted(size) == table.size() || shrinks && !table.was_unused {
            return Ok(());
        }
        let _turn = match table.lock(DOCUMENT_LOCK) {
            Ok(_) if live.is_retired() => return Ok(()),
            // Another worker is doing the same.
            Err(Error::Stuck) => return Ok(()),
            turn => turn?,
        };
        let draft = path.with_added_extension("draft");
        let _ = fs::remove_file(&draft);
        let options = Options { create: Some(size), ..options };
        let moved = Table::open_seeded(&draft, options, &|| table.snapshot(now).map(Some))
            .and_then(|resized| match resized.evictions() {
                0 => Ok(fs::rename(&draft, path)?),
                _ => Err(Error::Unusable("its counts don't fit in that size".into())),
            });
        moved.inspect_err(|_| drop(fs::remove_file(&draft)))?;
        live.retire();
        Ok(())
    }

    /// Switches to the file that is now at the table's path. If there is none, this makes one with
    /// all that the table holds.
    pub fn follow_file(&self, now: Millis) -> Result<(), Error> {
        let live = self.latest();
        match &live.table.place {
            Some((path, file)) if !system::is_at(file, path) => {
                live.open_next(&|| live.table.snapshot(now).map(Some))?;
                live.retire();
                Ok(())
            }
            _ => Ok(()),
        }
    }

    #[cold]
    fn latest(&self) -> &Self {
        if self.is_retired() && !self.has_looked_for_next.swap(true, Relaxed) {
            // If this fails, `follow_file` tries again.
            let _ = self.open_next(&|| self.table.snapshot(0).map(Some));
        }
        self.next.get().map_or(self, |next| next.latest())
    }

    fn open_next(&self, seed: Seed<'_>) -> Result<(), Error> {
        if let (Some(path), Some(options), None) =
            (self.table.path(), self.options, self.next.get())
        {
            let _ = self.next.set(Self::open(path, options, seed)?.into());
        }
        Ok(())
    }

    #[inline]
    fn is_retired(&self) -> bool {
        self.table.memory.words()[RETIRED].load(Acquire) != 0
    }

    fn retire(&self) {
        self.table.memory.words()[RETIRED].store(1, Release);
    }
}
