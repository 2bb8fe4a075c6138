//! The inputs of a policy: its file or text, the environment, arguments, and the files and URLs
//! that the policy names.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};
use std::time::Duration;

use weirlock_core::Policy;
use weirlock_core::internal::PolicyErrorInternals;
use weirlock_core::policy::{File, PolicyError, Setting, Value, is_url};

use super::download::{self, Contents, MAX_FILE_MEGABYTES};
use crate::files;

/// In MB. Parsing TOML takes many times the file's size in memory.
const MAX_POLICY_SIZE: usize = 4;
const MAX_SIZE_IN_ALL: usize = 64;

/// A file that was written more recently than this may be half written.
const SETTLING: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub(crate) struct Inputs {
    pub(super) path: Option<PathBuf>,
    url: Option<String>,
    /// The policy, if it was given as text.
    text: Option<File>,
    /// Where the files that the policy names are found.
    folder: PathBuf,
    overrides: [Setting; 2],
}

/// The files and URLs that one reading of the policy used, even if the reading failed.
#[derive(Default)]
pub(super) struct Used {
    pub(super) versions: Vec<Version>,
    pub(super) files: HashMap<PathBuf, Contents>,
    pub(super) urls: Vec<String>,
}

/// A file's path, and metadata that changes whenever the contents may have changed.
#[derive(Clone, PartialEq)]
pub(super) struct Version(pub(super) PathBuf, Option<[u64; 4]>);

impl Version {
    fn of(path: &Path) -> Self {
        Self(path.into(), fs::metadata(path).ok().map(version))
    }

    pub(super) fn is_stale(&self) -> bool {
        Self::of(&self.0) != *self
    }

    pub(super) fn is_settling(&self) -> bool {
        let age = || fs::metadata(&self.0).ok()?.modified().ok()?.elapsed().ok();
        age().is_some_and(|age| age < SETTLING)
    }
}

#[cfg(unix)]
fn version(file: Metadata) -> [u64; 4] {
    use std::os::unix::fs::MetadataExt;
    [file.ino(), file.len(), file.ctime() as u64, file.ctime_nsec() as u64]
}

#[cfg(windows)]
fn version(file: Metadata) -> [u64; 4] {
    use std::os::windows::fs::MetadataExt;
    [file.creation_time(), file.len(), file.last_write_time(), file.file_attributes().into()]
}

impl Inputs {
    /// `arguments` beat the environment, which beats the file.
    pub(crate) fn new(
        path: Option<&Path>,
        text: Option<File>,
        arguments: Setting,
    ) -> Result<Self, PolicyError> {
        let url = path.and_then(Path::to_str).filter(|name| is_url(name));
        let path = if url.is_some() { None } else { path };
        let folder = absolute(&path.and_then(Path::parent).unwrap_or(Path::new("")).join("."));
        Ok(Self {
            path: path.map(PathBuf::from),
            url: url.map(String::from),
            text,
            folder,
            overrides: [environment()?, arguments],
        })
    }

    /// The URL of the policy itself, if it has one.
    pub(super) fn url(&self) -> Option<&str> {
        self.url.as_deref()
    }

    /// From now on a change of the working folder makes no difference.
    pub(super) fn fix_path(&mut self) {
        self.path = self.path.as_deref().map(absolute);
    }

    /// Reads the policy. A file among the `known` is not read again.
    pub(super) fn read(
        &self,
        known: &HashMap<PathBuf, Contents>,
        downloaded: &dyn Fn(&str) -> Option<Contents>,
    ) -> (Result<Policy, PolicyError>, Used) {
        let used = RefCell::new(Used::default());
        let size = Cell::new(0);
        let counted = |contents: Contents| {
            size.update(|size| size + contents.len());
            let too_much = || format!("a policy's files are {MAX_SIZE_IN_ALL} MB at most, in all");
            (size.get() <= MAX_SIZE_IN_ALL << 20).then(|| contents.to_vec()).ok_or_else(too_much)
        };
        let read = |given: &Path, most| {
            let mut used = used.borrow_mut();
            let path = absolute(given);
            used.versions.push(Version::of(&path));
            let contents = known
                .get(&path)
                .cloned()
                .map_or_else(|| files::read(&path, most).map(Into::into), Ok);
            let contents =
                contents.map_err(|why| format!("can't read {}: {why}", given.display()))?;
            counted(used.files.entry(path).or_insert(contents).clone())
        };
        let load = |name: &str| {
            if !is_url(name) {
                return read(&self.folder.join(name), MAX_FILE_MEGABYTES);
            } else if !cfg!(feature = "downloads") {
                return Err(r#"this build lacks the Cargo feature "downloads""#.into());
            }
            used.borrow_mut().urls.push(name.into());
            counted(downloaded(name).unwrap_or_default())
        };
        let own_file = || match (&self.path, &self.url) {
            (Some(path), _) => {
                Ok(Some(File::new(path.display().to_string(), &read(path, MAX_POLICY_SIZE)?)))
            }
            (None, Some(url)) => match load(url)? {
                text if text.len() > MAX_POLICY_SIZE << 20 => {
                    Err(format!("a policy is {MAX_POLICY_SIZE} MB at most"))
                }
                text => Ok(Some(File::new(download::shown(url), &text))),
            },
            (None, None) => Ok(None),
        };
        let policy = own_file().map_err(|why: String| PolicyError::new(why)).and_then(|file| {
            Policy::read(file.as_ref().or(self.text.as_ref()), &self.overrides, &load)
        });
        let policy = policy.and_then(|policy| match policy.challenges.captcha {
            Some(_) if !cfg!(feature = "captcha") => {
                Err(PolicyError::new(r#"this build lacks the Cargo feature "captcha""#))
            }
            _ => Ok(policy),
        });
        (policy, used.into_inner())
    }
}

fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or(path.into())
}

/// Each variable is tried alone first, so that an error can name it.
fn environment() -> Result<Setting, PolicyError> {
    let mut entries = Vec::new();
    for (variable, key) in
        [("WEIRLOCK_STORE", "store"), ("WEIRLOCK_MODE", "mode"), ("WEIRLOCK_SECRET", "secret")]
    {
        if let Some(value) = std::env::var(variable).ok().filter(|value| !value.trim().is_empty()) {
            let entry = (Setting::from(key), Setting::from(value.as_str()));
            Policy::read(None, &[Value::Table(vec![entry.clone()]).into()], &|_| Ok(Vec::new()))
                .map_err(|error| PolicyError::new(format!("{variable}: {error}")))?;
            entries.push(entry);
        }
    }
    Ok(Value::Table(entries).into())
}
