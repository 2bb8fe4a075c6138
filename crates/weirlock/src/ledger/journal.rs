//! The journal: what a host has settled, and has yet to post to the database.
//!
//! Each process sums its settlements in a file that it keeps locked, so they outlast it. A file that
//! nobody has locked is a *batch*: it never changes again, and any process may post it. Its name is its
//! id, by which the database takes it only once.
//!
//! After `WEIRUSED` and a byte for the version, each row has what is used and when it was last added
//! to, in eight bytes each, and then the rest as a line of JSON.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use weirlock_core::Subject;
use weirlock_table::system::make_folder;

use super::row::{Row, Settlement};
use crate::files;
use crate::random::random;
use crate::runtime::clock::system_time;
use crate::runtime::locked;
use crate::runtime::per_process::PerProcess;

const START: &[u8] = b"WEIRUSED\x01";
const EXTENSION: &str = "batch";
/// If a quota has this many rows in a file, further ones get no labels.
const MAX_ROWS: usize = 10_000;

pub(super) struct Journal {
    folder: PathBuf,
    spool: PathBuf,
    open: PerProcess<Mutex<Option<Open>>>,
}

/// The file that this process is adding to.
struct Open {
    path: PathBuf,
    /// `None` while it can't be written.
    file: Option<File>,
    /// What the file holds.
    bytes: Vec<u8>,
    quotas: HashMap<(Subject, u64), Rows>,
    since: Instant,
}

/// One quota's rows in the open file.
#[derive(Default)]
struct Rows {
    /// Where each begins in the file.
    places: HashMap<u128, usize>,
    /// The quota's latest amount, and how often that has changed.
    amount: u64,
    changes: u64,
}

/// A batch that this process has locked.
pub(super) struct Batch {
    pub(super) id: String,
    pub(super) rows: Vec<Row>,
    path: PathBuf,
    _lock: Lock,
}

/// Closing a file doesn't unlock it if the process has forked meanwhile.
struct Lock(File);

impl Journal {
    pub(super) fn new(folder: PathBuf, spool: PathBuf) -> Self {
        Self { folder, spool, open: PerProcess::new() }
    }

    pub(super) fn add(&self, settlement: Settlement<'_>) {
        self.open.with(Mutex::default, |open| {
            locked(open).get_or_insert_with(|| Open::new(&self.folder)).add(settlement);
        });
    }

    /// For how long this process has been adding to its file.
    pub(super) fn age(&self) -> Option<Duration> {
        self.open.peek(|open| locked(open).as_ref().map(|open| open.since.elapsed()))?
    }

    /// Makes a batch of this process's file.
    pub(super) fn seal(&self) -> Result<(), String> {
        let seal = |open: &Mutex<Option<Open>>| {
            let mut open = locked(open);
            open.as_mut().map_or(Ok(()), Open::unlock)?;
            *open = None;
            Ok(())
        };
        self.open.peek(seal).unwrap_or(Ok(())).map_err(|why| in_words(&self.folder, &why))
    }

    /// All of this host's files, the oldest first.
    pub(super) fn files(&self) -> Vec<PathBuf> {
        files_in(&[&self.folder, &self.spool])
    }

    /// The batches that no other process is posting.
    pub(super) fn sealed(&self) -> impl Iterator<Item = Result<Batch, String>> {
        self.files().into_iter().filter_map(|path| {
            let lock = Lock::take(&path)?;
            let rows = match fs::read(&path) {
                // A later release's file is left to that.
                Ok(bytes) => decode(&bytes)?,
                Err(why) if why.kind() == io::ErrorKind::NotFound => return None,
                Err(why) => return Some(Err(in_words(&path, &why))),
            };
            let id = path.file_stem()?.to_string_lossy().into();
            Some(Ok(Batch { id, rows, path, _lock: lock }))
        })
    }

    /// Moves the batches to the disk, so that they outlast a reboot.
    pub(super) fn spool(&self) -> Result<(), String> {
        self.spool_from(&self.folder)
    }

    /// Like [`Self::spool`], for the batches in any `folder`.
    pub(super) fn spool_from(&self, folder: &Path) -> Result<(), String> {
        for path in files_in(&[folder]).into_iter().filter(|path| !path.starts_with(&self.spool)) {
            let Some((_lock, name)) = Lock::take(&path).zip(path.file_name()) else { continue };
            let Ok(bytes) = fs::read(&path) else { continue };
            make_folder(&self.spool)
                .and_then(|()| files::replace_privately(&self.spool.join(name), &bytes))
                .and_then(|()| fs::remove_file(&path))
                .map_err(|why| in_words(&self.spool, &why))?;
        }
        Ok(())
    }
}

impl Open {
    fn new(folder: &Path) -> Self {
        let name = format!("{:012x}{:024x}.{EXTENSION}", system_time(), random() >> 32);
        let mut open = Self {
            path: folder.join(name),
            file: None,
            bytes: START.into(),
            quotas: HashMap::new(),
            since: Instant::now(),
        };
        // This is tried again, and reported, when the file is sealed.
        open.file = open.create().ok();
        open
    }

    /// The file gets its name only once it is locked.
    fn create(&self) -> io::Result<File> {
        let folder = self.path.parent().unwrap_or(&self.path);
        let mut draft = tempfile::NamedTempFile::new_in(folder).or_else(|_| {
            make_folder(folder)?;
            tempfile::NamedTempFile::new_in(folder)
        })?;
        draft.as_file().lock()?;
        draft.write_all(&self.bytes)?;
        Ok(draft.persist(&self.path)?)
    }

    fn add(&mut self, mut settlement: Settlement<'_>) {
        let length = self.bytes.len();
        let start =
            self.quotas.entry(settlement.quota()).or_default().place(&mut settlement, length);
        if start < length && settlement.has_an_id() {
            return;
        } else if start == length {
            self.bytes.extend([0; 16]);
            serde_json::to_writer(&mut self.bytes, &settlement.row())
                .expect("it is written to memory");
            self.bytes.push(b'\n');
        }
        let [used, last_at] = self.bytes[start..start + 16].as_chunks_mut().0 else {
            unreachable!()
        };
        *used = (u64::from_le_bytes(*used) + settlement.cost()).to_le_bytes();
        *last_at = settlement.at.to_le_bytes();
        let end = if start == length { self.bytes.len() } else { start + 16 };
        let write = |file: &mut File| {
            file.seek(SeekFrom::Start(start as u64))?;
            file.write_all(&self.bytes[start..end])
        };
        if self.file.as_mut().is_some_and(|file| write(file).is_err()) {
            // Nobody must post a file that lacks a part of its batch.
            let _ = fs::remove_file(&self.path);
            self.file = None;
        }
    }

    fn unlock(&mut self) -> io::Result<()> {
        match self.file.take().filter(|_| self.path.exists()) {
            Some(file) => file.unlock(),
            None => self.create()?.unlock(),
        }
    }
}

impl Rows {
    /// Where the settlement's row begins. A new row begins at `end`.
    fn place(&mut self, settlement: &mut Settlement<'_>, end: usize) -> usize {
        let has_room = self.places.len() < MAX_ROWS;
        // How use is paid for depends on what came before a change of plan.
        if has_room && settlement.amount() != self.amount {
            self.amount = settlement.amount();
            self.changes += 1;
        }
        let mut key = settlement.row_key(self.changes);
        if !has_room && !self.places.contains_key(&key) && !settlement.has_an_id() {
            settlement.keeps_labels = false;
            key = settlement.row_key(self.changes);
        }
        *self.places.entry(key).or_insert(end)
    }
}

impl Batch {
    /// Returns its id.
    pub(super) fn delete(self) -> Result<String, String> {
        fs::remove_file(&self.path).map_err(|why| in_words(&self.path, &why))?;
        Ok(self.id)
    }
}

impl Lock {
    fn take(path: &Path) -> Option<Self> {
        let file = File::open(path).ok()?;
        file.try_lock().ok()?;
        Some(Self(file))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

fn files_in(folders: &[&Path]) -> Vec<PathBuf> {
    let entries = folders.iter().flat_map(fs::read_dir).flatten().flatten();
    let paths = entries.map(|entry| entry.path());
    let mut files: Vec<_> = paths.filter(|p| p.extension() == Some(EXTENSION.as_ref())).collect();
    files.sort_by(|a, b| a.file_name().cmp(&b.file_name()));
    files.dedup();
    files
}

/// The rows of a file, up to any that was cut short. `None` for another version.
pub(super) fn decode(bytes: &[u8]) -> Option<Vec<Row>> {
    let mut rest = bytes.strip_prefix(START)?;
    let mut next = || {
        let used = u64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?);
        let last_at = u64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?);
        let line = rest.split_off(..=rest.iter().position(|&byte| byte == b'\n')?)?;
        Some(Row { used, last_at, ..serde_json::from_slice(line).ok()? })
    };
    Some(std::iter::from_fn(&mut next).collect())
}

fn in_words(path: &Path, why: &io::Error) -> String {
    format!("{}: {why}", path.display())
}
