use std::fs::{DirBuilder, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::geteuid;

pub use super::process::{at_exit, between_forks, process_id};
use crate::Error;

/// The folder for this user's tables, in memory where the system has such a place. It depends on
/// nothing that differs between a service and its user's shell.
pub fn default_folder() -> PathBuf {
    let base = if Path::new("/dev/shm").is_dir() { "/dev/shm" } else { "/tmp" };
    Path::new(base).join(format!("weirlock-{}", geteuid().as_raw()))
}

/// The folders in which a copy of a table in the default folder may outlast a reboot, best first.
pub fn lasting_folders() -> Vec<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    // systemd may give several, as in `PATH`.
    let of_service = variable("STATE_DIRECTORY").and_then(|all| std::env::split_paths(&all).next());
    let of_user = variable("XDG_STATE_HOME").map(PathBuf::from);
    let in_home = std::env::home_dir().map(|home| home.join(".local/state"));
    let bases = [of_service, of_user, in_home].into_iter().flatten();
    let last = Path::new("/var/tmp").join(format!("weirlock-{}", geteuid().as_raw()));
    bases.map(|base| base.join("weirlock")).chain([last]).filter(|f| f.is_absolute()).collect()
}

/// Makes a folder that only this user can enter, unless there is one.
pub fn make_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Whether a file or a folder is this user's.
pub fn is_own(metadata: &Metadata) -> bool {
    metadata.uid() == geteuid().as_raw()
}

pub(crate) fn open_own(path: &Path, create: bool) -> Result<File, Error> {
    let mut flags = OFlags::RDWR | OFlags::NOFOLLOW | OFlags::CLOEXEC | OFlags::NONBLOCK;
    flags.set(OFlags::CREATE, create);
    let file = match rustix::fs::open(path, flags, Mode::RUSR | Mode::WUSR) {
        Err(Errno::LOOP) => {
            return Err(Error::Unusable("it is a symbolic link: name the file".into()));
        }
        opened => File::from(opened.map_err(io::Error::from)?),
    };
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        Err(Error::Unusable("it is not a regular file".into()))
    } else if !is_own(&metadata) {
        let owner = metadata.uid();
        Err(Error::Unusable(format!("it belongs to the user with id {owner}: run as that user")))
    } else {
        Ok(file)
    }
}

/// Whether a file or a folder is in memory, or in a container's own layer. Always false except on
/// Linux.
pub fn is_short_lived(file: &File) -> bool {
    const TMPFS: u32 = 0x0102_1994;
    const RAMFS: u32 = 0x8584_58f6;
    const OVERLAYFS: u32 = 0x794c_7630;
    let is_one =
        |kind: rustix::fs::StatFs| [TMPFS, RAMFS, OVERLAYFS].contains(&(kind.f_type as u32));
    cfg!(target_os = "linux") && rustix::fs::fstatfs(file).is_ok_and(is_one)
}

/// Whether `path` still names the open `file`.
pub fn is_at(file: &File, path: &Path) -> bool {
    let id = |metadata: Metadata| (metadata.dev(), metadata.ino());
    file.metadata().map(id).ok() == path.symlink_metadata().map(id).ok()
}

/// Lets only this user read and write the file.
pub fn make_private(file: &File) -> io::Result<()> {
    file.set_permissions(Permissions::from_mode(0o600))
}

/// The file whose lock shows that a table is in use: the table's own.
pub(crate) fn presence(table: &File, _: &Path) -> io::Result<File> {
    table.try_clone()
}

pub(crate) fn read_at(file: &File, bytes: &mut [u8], at: u64) -> io::Result<()> {
    file.read_exact_at(bytes, at)
}

pub(crate) fn write_at(file: &File, bytes: &[u8], at: u64) -> io::Result<()> {
    file.write_all_at(bytes, at)
}
