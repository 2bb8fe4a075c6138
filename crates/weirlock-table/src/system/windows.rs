//! On Windows a file inherits its folder's access list, and the default folder is private to its
//! user.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::windows::fs::FileExt;
use std::path::{Path, PathBuf};
pub use std::process::id as process_id;

use crate::Error;

/// The folder for this user's tables.
pub fn default_folder() -> PathBuf {
    std::env::var_os("LOCALAPPDATA").map_or_else(std::env::temp_dir, PathBuf::from).join("weirlock")
}

/// Makes a folder, unless there is one.
pub fn make_folder(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path)
}

/// Always true: on Windows, the access list has already decided who may open a file or a folder.
pub fn is_own(_: &Metadata) -> bool {
    true
}

pub(crate) fn open_own(path: &Path, create: bool) -> Result<File, Error> {
    if fs::symlink_metadata(path).is_ok_and(|metadata| !metadata.is_file()) {
        return Err(Error::Unusable("it is not a regular file".into()));
    }
    Ok(File::options().read(true).write(true).create(create).truncate(false).open(path)?)
}

/// None: the default folder itself outlasts a reboot.
pub fn lasting_folders() -> Vec<PathBuf> {
    Vec::new()
}

/// Does nothing, as no table needs a copy.
pub fn at_exit(_: extern "C" fn()) {}

/// Does `work`. Windows has no forks.
pub fn between_forks<T>(work: impl FnOnce() -> T) -> T {
    work()
}

/// Always false.
pub fn is_short_lived(_: &File) -> bool {
    false
}

/// A file that is mapped can't be deleted or replaced.
pub fn is_at(_: &File, _: &Path) -> bool {
    true
}

/// Does nothing: the folder's access list applies.
pub fn make_private(_: &File) -> io::Result<()> {
    Ok(())
}

/// The file whose lock shows that a table is in use. A Windows lock blocks writes, so this can't be
/// the table's own file.
pub(crate) fn presence(_: &File, table: &Path) -> io::Result<File> {
    File::options()
        .write(true)
        .create(true)
        .truncate(false)
        .open(table.with_added_extension("open"))
}

pub(crate) fn read_at(file: &File, bytes: &mut [u8], at: u64) -> io::Result<()> {
    let is_whole = file.seek_read(bytes, at)? == bytes.len();
    is_whole.then_some(()).ok_or_else(|| ErrorKind::UnexpectedEof.into())
}

pub(crate) fn write_at(file: &File, bytes: &[u8], at: u64) -> io::Result<()> {
    let is_whole = file.seek_write(bytes, at)? == bytes.len();
    is_whole.then_some(()).ok_or_else(|| ErrorKind::WriteZero.into())
}
