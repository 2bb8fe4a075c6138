//! Where a ledger's files are.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use tempfile::TempDir;
use weirlock_core::policy::Storage;
use weirlock_core::policy::ledger_url::LedgerUrl;
use weirlock_core::policy::store_url::StoreUrl;
use weirlock_table::system::{make_folder, process_id};

use crate::host::location::{beside_table, digest, download_folder, own_folder, path};
use crate::runtime::locked;

const EXTENSION: &str = "ledger";

pub(super) struct Location {
    /// With the path of any SQLite file.
    pub(super) url: LedgerUrl,
    /// The folder of the journal's files. It is usually in memory.
    pub(super) journal: PathBuf,
    /// The folder on the disk where those wait while the database is down.
    pub(super) spool: PathBuf,
    temporary: Option<Arc<Temporary>>,
}

/// A folder that goes with the process that has made it, and not with a forked child.
struct Temporary {
    folder: TempDir,
    process: u32,
}

impl Location {
    pub(super) fn find(url: &LedgerUrl, storage: &Storage, isolated: bool) -> Result<Self, String> {
        let is_named = matches!(storage.url, StoreUrl::Local(Some(_)));
        let is_in_memory = storage.url == StoreUrl::Memory && *url == LedgerUrl::Sqlite(None);
        if is_in_memory || isolated && !is_named {
            return Self::temporary(url, storage);
        }
        let no_folder = "the ledger needs a folder to write to: set WEIRLOCK_TABLE_DIR";
        let url = match url {
            LedgerUrl::Sqlite(None) => {
                LedgerUrl::Sqlite(Some(beside_table(storage, EXTENSION).ok_or(no_folder)?))
            }
            named => named.clone(),
        };
        let app = digest(format!("{} {}", storage.name(), path(storage).display()).as_bytes());
        let name = format!("ledger-{app}-{}", digest(url.to_string().as_bytes()));
        let journal = own_folder().ok_or(no_folder)?.join(&name);
        let spool = download_folder().ok_or(no_folder)?.join(&name);
        make_folder(&journal).map_err(|why| format!("can't make {}: {why}", journal.display()))?;
        Ok(Self { url, journal, spool, temporary: None })
    }

    pub(super) fn is_temporary(&self) -> bool {
        match (&self.url, &self.temporary) {
            (LedgerUrl::Sqlite(Some(path)), Some(own)) => path.starts_with(&own.folder),
            _ => false,
        }
    }

    /// What the paths of the app's spools begin with, whatever URL its ledger has.
    pub(super) fn app_on_host(&self) -> Option<&str> {
        app_of(&self.spool).filter(|_| self.temporary.is_none()).or(self.spool.to_str())
    }

    /// The app's spools under the URLs that its ledger had before.
    pub(super) fn former_spools(&self) -> Vec<PathBuf> {
        let Some(folder) = self.spool.parent().filter(|_| self.temporary.is_none()) else {
            return Vec::new();
        };
        let all = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|each| each.path());
        all.filter(|other| *other != self.spool && app_of(other) == self.app_on_host()).collect()
    }

    fn temporary(url: &LedgerUrl, storage: &Storage) -> Result<Self, String> {
        let temporary = match storage.url {
            StoreUrl::Memory => Temporary::new(),
            _ => Temporary::shared(format!("{} {} {url}", storage.name(), storage.url)),
        };
        let temporary =
            temporary.map_err(|why| format!("can't make a folder for the ledger: {why}"))?;
        let folder = temporary.folder.path().to_owned();
        let url = match url {
            LedgerUrl::Sqlite(None) => LedgerUrl::Sqlite(Some(folder.join(EXTENSION))),
            named => named.clone(),
        };
        Ok(Self { url, journal: folder.clone(), spool: folder, temporary: Some(temporary) })
    }
}

fn app_of(spool: &Path) -> Option<&str> {
    Some(spool.to_str()?.rsplit_once('-')?.0)
}

/// Whether an app on this `storage` has made a ledger in the default place.
pub(super) fn has_a_default(storage: &Storage) -> bool {
    matches!(storage.url, StoreUrl::Local(_))
        && beside_table(storage, EXTENSION).is_some_and(|path| path.exists())
}

impl Temporary {
    fn new() -> std::io::Result<Arc<Self>> {
        let folder = TempDir::with_prefix("weirlock-")?;
        Ok(Arc::new(Self { folder, process: process_id() }))
    }

    /// The one for the shields that would share a ledger under this `key`.
    fn shared(key: String) -> std::io::Result<Arc<Self>> {
        static ALL: Mutex<Vec<(String, Weak<Temporary>)>> = Mutex::new(Vec::new());
        let mut all = locked(&ALL);
        all.retain(|(_, folder)| folder.strong_count() > 0);
        if let Some(known) =
            all.iter().filter(|(its, _)| *its == key).find_map(|(_, f)| f.upgrade())
        {
            return Ok(known);
        }
        let new = Self::new()?;
        all.push((key, Arc::downgrade(&new)));
        Ok(new)
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        self.folder.disable_cleanup(self.process != process_id());
    }
}
