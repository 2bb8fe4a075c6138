//! The file of named tokens. It is read again when it changes, so that a token can be withdrawn.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use weirlock::door::read_file;
use weirlock_core::staff::{self, MAX_FILE_SIZE, Member, Staff};
use weirlock_core::text::decode;

/// The file that `--tokens` names.
#[derive(Debug)]
pub struct TokenFile {
    path: PathBuf,
    latest: Mutex<Reading>,
}

#[derive(Debug)]
struct Reading {
    bytes: Vec<u8>,
    /// The last file that could be read, and its users.
    good_text: String,
    staff: Staff,
    error: Option<String>,
}

impl Reading {
    fn of(bytes: Vec<u8>, staff: Staff) -> Self {
        Self { good_text: decode(&bytes), bytes, staff, error: None }
    }

    /// A broken edit may have been meant to withdraw a token, or to change its role.
    fn has_same_line_for(&self, digest: &[u8; 32]) -> bool {
        let digits: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
        let lines_of = |text: &str| -> Vec<String> {
            let lines = text.lines().map(|line| line.trim().to_ascii_lowercase());
            lines.filter(|line| line.contains(&digits)).collect()
        };
        lines_of(&self.good_text) == lines_of(&decode(&self.bytes))
    }
}

impl TokenFile {
    /// Reads the file, or says why it can't work.
    pub fn open(path: PathBuf) -> Result<Self, String> {
        let bytes = read(&path).map_err(|why| format!("can't read {}: {why}", path.display()))?;
        let staff = staff::parse(&bytes).map_err(|why| format!("{}: {why}", path.display()))?;
        if staff.is_empty() {
            return Err(format!("{} lists nobody: add DIGEST,name,role", path.display()));
        }
        Ok(Self { path, latest: Reading::of(bytes, staff).into() })
    }

    pub(super) fn member(&self, digest: &[u8; 32]) -> Option<Member> {
        let reading = self.current();
        let member = reading.staff.get(digest)?;
        (reading.error.is_none() || reading.has_same_line_for(digest)).then(|| member.clone())
    }

    /// Why the file as it is now can't be used, if it can't.
    pub(super) fn error(&self) -> Option<String> {
        self.current().error.clone()
    }

    fn current(&self) -> MutexGuard<'_, Reading> {
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        // A file that has gone lists nobody.
        let bytes = read(&self.path).unwrap_or_default();
        if bytes != latest.bytes {
            match staff::parse(&bytes) {
                Ok(staff) => *latest = Reading::of(bytes, staff),
                Err(why) => {
                    latest.error = Some(format!("{}: {why}", self.path.display()));
                    latest.bytes = bytes;
                }
            }
        }
        latest
    }
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    read_file(path, MAX_FILE_SIZE >> 20)
}
