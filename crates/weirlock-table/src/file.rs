//! Opening a table file safely, while other processes may be doing the same.
//!
//! Every process that uses the table holds a shared lock on the file. So a process that gets the
//! exclusive lock is alone. It may create the table, or reset mutexes that a power cut or a copy
//! has left in any state.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use weirlock_core::MAX_DEBT_AGE;

use crate::layout::{DEBTS_ADDED, DEBTS_PAID, Header, RETIRED};
use crate::lock::acquired;
use crate::memory::Memory;
use crate::system::{self, write_at};
use crate::{Error, Options};

/// Making a large table on a slow disk takes a while.
const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) struct Opened {
    pub(crate) file: File,
    /// Holds the shared lock, which shows that the table is in use.
    pub(crate) presence: File,
    pub(crate) memory: Memory,
    pub(crate) header: Header,
    pub(crate) was_unused: bool,
}

/// Puts a new table's first contents in its file, and may change the header to suit them.
type Fill<'a> = &'a dyn Fn(&File, &mut Header) -> Result<(), Error>;

pub(crate) fn open(path: &Path, options: Options, fill: Fill<'_>) -> Result<Opened, Error> {
    let file = system::open_own(path, options.create.is_some())?;
    let presence = system::presence(&file, path)?;
    let started = Instant::now();
    loop {
        let was_unused = acquired(presence.try_lock())?;
        if was_unused {
            prepare(&file, options, fill)?;
            presence.unlock()?;
        }
        if acquired(presence.try_lock_shared())? {
            if let Some(header) = read_header(&file, options)? {
                let memory = Memory::shared(&file, header.size)?;
                return Ok(Opened { file, presence, memory, header, was_unused });
            }
            // The process that was creating the table was killed halfway.
            presence.unlock()?;
        }
        if started.elapsed() > PATIENCE {
            return Err(Error::Stuck);
        }
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Deletes the table at `path` and the files beside it, unless a process has it open, or it has debts
/// that may still be paid.
pub fn remove_if_unused(path: &Path) -> Result<(), Error> {
    let mut file = system::open_own(path, false)?;
    let presence = system::presence(&file, path)?;
    let mut start = [0; 8 * (DEBTS_PAID + 1)];
    let is_whole = file.read_exact(&mut start).is_ok();
    let words = start.as_chunks::<8>().0;
    let age = file.metadata()?.modified()?.elapsed().unwrap_or_default();
    let has_debts = is_whole && words[DEBTS_ADDED] != words[DEBTS_PAID];
    let is_needed = has_debts && age.as_millis() < MAX_DEBT_AGE.into();
    if !is_needed && acquired(presence.try_lock())? {
        fs::remove_file(path)?;
        // Only some systems have these.
        let _ = fs::remove_dir_all(path.with_added_extension("locks"));
        let _ = fs::remove_file(path.with_added_extension("open"));
    }
    Ok(())
}

fn read_header(mut file: &File, options: Options) -> Result<Option<Header>, Error> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(Header::BYTES as u64).read_to_end(&mut bytes)?;
    match Header::decode(&bytes, file.metadata()?.len())? {
        Some(header) if header.locking != options.locking.id() => Err(Error::Unusable(
            "it was made for another kind of system, whose locks differ: name another file".into(),
        )),
        header => Ok(header),
    }
}

/// Makes the file fit for use. No other process has it open.
fn prepare(file: &File, options: Options, fill: Fill<'_>) -> Result<(), Error> {
    let existing = read_header(file, options)?;
    system::make_private(file)?;
    let is_new = existing.is_none();
    let mut header = match (existing, options.create) {
        (Some(header), _) => header,
        (None, Some(size)) => Header::new(size, options.locking.id())?,
        (None, None) => return Err(io::Error::from(io::ErrorKind::NotFound).into()),
    };
    if is_new {
        allocate(file, header.size).inspect_err(|_| drop(file.set_len(0)))?;
    }
    let memory = Memory::shared(file, header.size)?;
    options.locking.reset(memory.words())?;
    // The file is at a table's path, even if it was once put aside.
    memory.words()[RETIRED].store(0, Relaxed);
    if is_new {
        fill(file, &mut header)?;
        // A header must never be on the disk without its table.
        file.sync_all()?;
        write_at(file, &header.encode(), 0)?;
        file.sync_data()?;
    }
    Ok(())
}

/// Writes every page now: touching a hole on a full file system would kill the process.
fn allocate(file: &File, size: usize) -> io::Result<()> {
    file.set_len(0)?;
    write_at(file, &Header::UNFINISHED, 0)?;
    let zeros = vec![0; 1 << 20];
    let mut offsets = (Header::UNFINISHED.len()..size).step_by(zeros.len());
    offsets.try_for_each(|at| write_at(file, &zeros[..zeros.len().min(size - at)], at as u64))
}
