//! The latest answer for each URL, in a file, so that a host's processes fetch it once between them.
//! The file has a line of JSON, and then the body.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use weirlock_core::policy::UrlPurpose;
use weirlock_core::time::Millis;

use super::answer::{Answer, Urgency};
use super::download::{self, MAX_FILE_MEGABYTES};
use crate::files;

/// A fetch takes less, so whoever keeps its turn this long has been frozen.
const LONGEST_TURN: Duration = Duration::from_secs(35);

/// What a process wants of a URL.
#[derive(Clone)]
pub(super) struct Question {
    pub(super) url: String,
    pub(super) purpose: UrlPurpose,
    pub(super) urgency: Urgency,
    pub(super) now: Millis,
    /// The latest answer that the process has.
    pub(super) known: Answer,
    /// Without one, the process shares nothing.
    pub(super) folder: Option<PathBuf>,
}

impl Question {
    /// The host's latest answer, which is renewed first if that is due. It blocks meanwhile.
    pub(super) fn answer(self) -> Answer {
        let Self { url, purpose, urgency, now, known, folder } = self;
        let Some(folder) = folder else { return known.renewed(&url, purpose, urgency, now) };
        let path = download::copy_of(&folder, &url).with_extension("answer1");
        let _turn = Turn::take(&path.with_extension("lock"));
        let shared = read(&path).filter(|shared| shared.asked_at >= known.asked_at);
        let latest = shared.unwrap_or(known);
        if !latest.is_due(urgency, now) {
            return latest;
        }
        let answer = latest.renewed(&url, purpose, urgency, now);
        // If this fails, each process fetches for itself.
        let _ = write(&path, &answer);
        answer
    }
}

fn read(path: &Path) -> Option<Answer> {
    let bytes = files::read(path, MAX_FILE_MEGABYTES + 1).ok()?;
    let (line, body) = bytes.split_at(bytes.iter().position(|&byte| byte == b'\n')? + 1);
    let mut answer: Answer = serde_json::from_slice(line).ok()?;
    answer.body = body.into();
    Some(answer)
}

fn write(path: &Path, answer: &Answer) -> std::io::Result<()> {
    let line = serde_json::to_vec(answer)?;
    files::replace_privately(path, &[&line[..], b"\n", &answer.body].concat())
}

/// A process's turn to fetch.
struct Turn(File);

impl Turn {
    fn take(path: &Path) -> Option<Self> {
        let file = File::create(path).ok()?;
        weirlock_table::system::make_private(&file).ok()?;
        let started = Instant::now();
        while let Err(std::fs::TryLockError::WouldBlock) = file.try_lock() {
            if started.elapsed() > LONGEST_TURN {
                return None;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        Some(Self(file))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        // Closing the file wouldn't do, if a forked child has a copy of it.
        let _ = self.0.unlock();
    }
}
