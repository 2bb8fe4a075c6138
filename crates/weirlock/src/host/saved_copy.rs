//! The copy of the default table that outlasts a reboot.
//!
//! The table itself is in memory, so that no request waits for a disk. A background thread saves a
//! snapshot of it when it has changed, and so does each process as it exits. A new table starts from
//! that snapshot. Redis's fallback has a copy only while it holds debts that can't be paid.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use weirlock_table::{Error, LiveTable, Snapshot, system};

use crate::files;
use crate::runtime::clock::Clock;
use crate::runtime::exit::{self, AtExit};

/// The pause between two saves grows with the table and with its copy, so that saving takes little
/// of a core and wears the disk little.
const TABLE_BYTES_A_SECOND: u64 = 16 << 20;
const COPY_BYTES_A_SECOND: u64 = 256 << 10;
const MAX_PAUSE: Duration = Duration::from_secs(60);
/// How long to wait for another process's save.
const PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct SavedCopy {
    path: PathBuf,
    table: Arc<LiveTable>,
    clock: Clock,
    is_saved_at_the_end: bool,
}

impl SavedCopy {
    pub(crate) fn new(path: PathBuf, table: &Arc<LiveTable>, clock: &Clock) -> Arc<Self> {
        let mut copy = Self::on_request(path, table, clock);
        copy.is_saved_at_the_end = true;
        let copy = Arc::new(copy);
        exit::register(&copy);
        copy
    }

    /// One that only [`Self::save`] writes.
    pub(crate) fn on_request(path: PathBuf, table: &Arc<LiveTable>, clock: &Clock) -> Self {
        Self { path, table: Arc::clone(table), clock: clock.clone(), is_saved_at_the_end: false }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Whether the copy goes with the machine's memory, or with its container.
    pub(crate) fn is_short_lived(&self) -> bool {
        self.path.parent().is_none_or(is_short_lived)
    }

    /// Whether the table has changed, and no process has saved it lately.
    pub(crate) fn is_due(&self) -> bool {
        let is_recent = |copy: fs::Metadata| {
            let for_table = self.table.size() as u64 / TABLE_BYTES_A_SECOND;
            let pause = Duration::from_secs(for_table.max(copy.len() / COPY_BYTES_A_SECOND).max(1));
            let age = copy.modified().ok().and_then(|time| time.elapsed().ok());
            age.is_some_and(|age| age < pause.min(MAX_PAUSE))
        };
        self.table.has_unsaved_changes() && !fs::metadata(&self.path).is_ok_and(is_recent)
    }

    /// Saves any changes, and waits for the disk.
    pub(crate) fn save(&self) -> Result<(), Error> {
        if !self.table.has_unsaved_changes() {
            return Ok(());
        }
        let turn = self.wait_for_turn()?;
        let write = |snapshot: Snapshot| files::replace_privately(&self.path, &snapshot.encode());
        let saved = match self.table.has_unsaved_changes() {
            true => self.table.save(self.clock.now(), write),
            false => Ok(()),
        };
        // Closing isn't enough if another thread has forked meanwhile.
        turn.unlock()?;
        saved
    }

    fn wait_for_turn(&self) -> io::Result<File> {
        self.path.parent().map_or(Ok(()), system::make_folder)?;
        let lock = File::create(self.path.with_added_extension("lock"))?;
        let started = Instant::now();
        while lock.try_lock().is_err() {
            if started.elapsed() > PATIENCE {
                return Err(io::Error::new(ErrorKind::TimedOut, "another process is saving it"));
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(lock)
    }
}

impl AtExit for SavedCopy {
    fn at_exit(&self) {
        // Nobody is left to tell of a failure.
        let _ = self.save();
    }
}

impl Drop for SavedCopy {
    fn drop(&mut self) {
        if self.is_saved_at_the_end {
            self.at_exit();
        }
    }
}

/// Where the copy of the `table` is, or is to be. `None` if there is no folder to write to.
///
/// A service and its user's shell may have different folders for such things. So the first process
/// writes its choice beside the table, and after a reboot the newest copy is taken.
pub(crate) fn place_for(table: &Path) -> Option<PathBuf> {
    let choice = table.with_extension("place");
    let is_usable = |copy: &PathBuf| copy.parent().is_some_and(is_writable);
    if let Some(chosen) = fs::read_to_string(&choice).ok().map(PathBuf::from).filter(is_usable) {
        return Some(chosen);
    }
    let place = match newest(table).filter(is_usable) {
        Some(copy) => copy,
        None => folder()?.join(table.with_extension("saved").file_name()?),
    };
    // Without the note, each process chooses for itself.
    let _ = files::replace_privately(&choice, place.as_os_str().as_encoded_bytes());
    Some(place)
}

/// The best folder for new copies.
pub(crate) fn folder() -> Option<PathBuf> {
    let usable = || system::lasting_folders().into_iter().filter(|folder| is_writable(folder));
    usable().find(|folder| !is_short_lived(folder)).or_else(|| usable().next())
}

/// The latest copy of the `table`, if it has ever been saved.
pub(crate) fn newest(table: &Path) -> Option<PathBuf> {
    let saved_at = |copy: PathBuf| {
        let own = fs::symlink_metadata(&copy).ok().filter(system::is_own)?;
        Some((own.modified().ok()?, copy))
    };
    let chosen = fs::read_to_string(table.with_extension("place")).ok().map(PathBuf::from);
    candidates(table).chain(chosen).filter_map(saved_at).max().map(|(_, copy)| copy)
}

/// The snapshot in a copy. One that can't be used is an error, as an empty table would refill every
/// quota and lift every ban.
pub(crate) fn read(copy: &Path) -> Result<Snapshot, Error> {
    Snapshot::decode(&fs::read(copy)?).ok_or_else(|| {
        Error::Unusable(format!(
            "its saved copy {} is damaged, or from a later release: delete that to start afresh",
            copy.display()
        ))
    })
}

fn candidates(table: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let name = table.with_extension("saved").file_name().unwrap_or_default().to_owned();
    system::lasting_folders().into_iter().map(move |folder| folder.join(&name))
}

/// Makes the folder if need be. Another user may have made it first.
fn is_writable(folder: &Path) -> bool {
    system::make_folder(folder).is_ok()
        && fs::symlink_metadata(folder).is_ok_and(|metadata| system::is_own(&metadata))
        && tempfile::tempfile_in(folder).is_ok()
}

fn is_short_lived(folder: &Path) -> bool {
    File::open(folder).is_ok_and(|folder| system::is_short_lived(&folder))
}
