//! Reading files whose size is bounded, and replacing files whole.

use std::fs;
use std::io::{self, Read, Write};
use std::path::Path;

/// Reads a file, or fails if it is larger than `megabytes`.
pub fn read(path: &Path, megabytes: usize) -> io::Result<Vec<u8>> {
    read_all(fs::File::open(path)?, megabytes)
}

/// The same, from any `source`.
pub(crate) fn read_all(source: impl Read, megabytes: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let most = megabytes << 20;
    if source.take(most as u64 + 1).read_to_end(&mut bytes)? > most {
        let why = format!("such a file is {megabytes} MB at most");
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, why));
    }
    Ok(bytes)
}

/// Replaces a file with one that only this user can read. Readers, and the disk after a crash, have
/// either the whole old file or the whole new one.
pub(crate) fn replace_privately(path: &Path, contents: &[u8]) -> io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    draft.write_all(contents)?;
    draft.as_file().sync_data()?;
    draft.persist(path)?;
    Ok(())
}
