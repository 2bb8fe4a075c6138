//! Where a host's table is, and opening it.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use siphasher::sip::SipHasher13;
use weirlock_core::policy::Storage;
use weirlock_core::policy::store_url::StoreUrl;
use weirlock_table::{LiveTable, Locking, Options, Table, system};

use super::app_folder::AppFolder;
use super::saved_copy::{self, SavedCopy};
use crate::Error;
use crate::runtime::clock::Clock;
use crate::telemetry::events::{EventKind, Events};

const FOLDER_VARIABLE: &str = "WEIRLOCK_TABLE_DIR";
/// A table this many times as large as its saved copy has room for all of it.
const ROOM_FOR_A_COPY: usize = 3;
const FALLBACK: &str = "fallback-";
const FALLBACK_KEPT: Duration = Duration::from_secs(10 * 60);

/// An open table, and its copy on disk if it has one.
pub(crate) struct Opened {
    pub(crate) table: Arc<LiveTable>,
    pub(crate) saved: Option<Arc<SavedCopy>>,
}

impl From<Table> for Opened {
    fn from(table: Table) -> Self {
        Self { table: Arc::new(table.into()), saved: None }
    }
}

/// The host's table: the store itself, or its fallback. If `isolated`, it is in memory unless a path
/// names it.
pub(crate) fn host_table(
    storage: &Storage,
    isolated: bool,
    clock: &Clock,
    events: &Events,
) -> Result<Opened, Error> {
    match storage.url {
        StoreUrl::Memory => in_memory(storage).map(Opened::from),
        StoreUrl::Local(Some(_)) => local(storage, clock, events),
        _ if isolated => Ok(Opened { table: stand_in(storage)?, saved: None }),
        StoreUrl::Local(None) => local(storage, clock, events),
        _ => open_resized(storage, clock, events).or_else(|error| {
            events.warn_once(format!("{error}; metrics and the fallback cover this process alone"));
            in_memory(storage).map(Opened::from)
        }),
    }
}

fn local(storage: &Storage, clock: &Clock, events: &Events) -> Result<Opened, Error> {
    let opened = open_resized(storage, clock, events)?;
    let path = path(storage);
    let saved = opened.saved.as_ref().map(|copy| format!(" (saved to {})", copy.path().display()));
    let reach = format!(
        "counts are in {}{}, shared by this host or container only",
        path.display(),
        saved.unwrap_or_default()
    );
    if std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() {
        events.warn_once(format!(
            "{reach}: each pod allows the full limit, unless the store is Redis"
        ));
    } else {
        events.emit(EventKind::Notice, format!("{reach}: use Redis to share them between hosts"));
    }
    Ok(opened)
}

/// The file for this `storage`'s table: the store itself or, with Redis, the fallback.
pub(crate) fn path(storage: &Storage) -> PathBuf {
    let app = || match &storage.name {
        Some(name) => format!("name-{name}"),
        None => name_for(&AppFolder::find().path),
    };
    match &storage.url {
        // The app may change its working folder later.
        StoreUrl::Local(Some(path)) => std::path::absolute(path).unwrap_or(path.clone()),
        StoreUrl::Redis(_) => {
            let url = digest(storage.url.to_string().as_bytes());
            folder().join(format!("{FALLBACK}{}-{url}.table", app()))
        }
        _ => folder().join(format!("{}.table", app())),
    }
}

fn name_for(working_folder: &Path) -> String {
    format!("folder-{}", digest(working_folder.as_os_str().as_encoded_bytes()))
}

pub(crate) fn digest(bytes: &[u8]) -> String {
    format!("{:016x}", SipHasher13::new().hash(bytes))
}

/// Whether the table is the store, and [needs a copy](is_lost_at_a_reboot).
fn needs_a_copy(storage: &Storage) -> bool {
    storage.url == StoreUrl::Local(None) && is_lost_at_a_reboot(storage)
}

/// Whether the table is in a folder that a reboot empties and that the user hasn't chosen.
pub(super) fn is_lost_at_a_reboot(storage: &Storage) -> bool {
    let is_ours = matches!(storage.url, StoreUrl::Local(None) | StoreUrl::Redis(_));
    cfg!(unix) && is_ours && folder() == system::default_folder()
}

fn folder() -> PathBuf {
    let named = std::env::var_os(FOLDER_VARIABLE).filter(|named| !named.is_empty());
    named.map_or_else(system::default_folder, PathBuf::from)
}

/// The folder for tables, unless someone else could write to it.
pub(crate) fn own_folder() -> Option<PathBuf> {
    Some(folder()).filter(|folder| prepare_folder(folder).is_ok())
}

/// The folder for the copies of downloads, which are needed most just after a reboot.
pub(crate) fn download_folder() -> Option<PathBuf> {
    let lasting = if folder() == system::default_folder() { saved_copy::folder() } else { None };
    lasting.or_else(own_folder)
}

/// A file with this `extension` beside the table or, if a reboot empties that folder, beside its copy.
pub(crate) fn beside_table(storage: &Storage, extension: &str) -> Option<PathBuf> {
    let table = path(storage);
    if !needs_a_copy(storage) {
        return Some(table.with_added_extension(extension));
    }
    own_folder()?;
    Some(saved_copy::place_for(&table)?.with_extension(extension))
}

/// Opens the table's file, making it if need be, and gives it the policy's size.
fn open_resized(storage: &Storage, clock: &Clock, events: &Events) -> Result<Opened, Error> {
    let path = path(storage);
    if !matches!(storage.url, StoreUrl::Local(Some(_))) {
        prepare_folder(&folder()).map_err(|why| unusable(&path, why))?;
        if !path.exists() {
            sweep_fallbacks(&folder());
            adopt_a_releases_table(storage, &path);
        }
    }
    let options = Options { create: Some(storage.table_size), ..options(storage) };
    let opened = open(storage, &path, options, clock).map_err(|error| unusable(&path, error))?;
    if let Err(why) = opened.table.resize(storage.table_size, clock.now()) {
        let size = opened.table.size() >> 20;
        events.warn_once(format!("{} keeps its size of {size} MB: {why}", path.display()));
    }
    Ok(opened)
}

fn open(
    storage: &Storage,
    path: &Path,
    options: Options,
    clock: &Clock,
) -> Result<Opened, weirlock_table::Error> {
    if !is_lost_at_a_reboot(storage) {
        return Ok(Opened {
            table: LiveTable::open(path, options, &|| Ok(None))?.into(),
            saved: None,
        });
    }
    let seed = || saved_copy::newest(path).as_deref().map(saved_copy::read).transpose();
    let table = Arc::new(LiveTable::open(path, options, &seed)?);
    let place = if needs_a_copy(storage) { saved_copy::place_for(path) } else { None };
    let saved = place.map(|place| SavedCopy::new(place, &table, clock));
    Ok(Opened { table, saved })
}

/// Gives the table of one of the app's release folders the name `path` too. The app had such a
/// table before it was deployed behind a link, or under version 1 of the stored formats. Workers
/// that still use it go on sharing their counts with this one.
fn adopt_a_releases_table(storage: &Storage, path: &Path) {
    let has_a_copy = needs_a_copy(storage) && saved_copy::newest(path).is_some();
    if storage.name.is_some() || storage.url != StoreUrl::Local(None) || has_a_copy {
        return;
    }
    let with_time = |release: PathBuf| {
        let table = folder().join(format!("{}.table", name_for(&release)));
        Some((fs::metadata(&table).ok()?.modified().ok()?, table))
    };
    if let Some((_, latest)) = AppFolder::find().releases.into_iter().filter_map(with_time).max() {
        // This fails if another worker was first.
        let _ = fs::hard_link(latest, path);
    }
}

/// Opens the table that an app has made, or restores it if the app hasn't run since a reboot.
pub(crate) fn open_existing(storage: &Storage, clock: &Clock) -> Result<Opened, Error> {
    let path = path(storage);
    let mut options = Options { deadline: Duration::from_secs(5), ..options(storage) };
    if needs_a_copy(storage) && saved_copy::newest(&path).is_some() {
        prepare_folder(&folder()).map_err(|why| unusable(&path, why))?;
        let saved = saved_copy::newest(&path).and_then(|copy| fs::metadata(copy).ok());
        // The command may not know the app's `table_size`, and nothing may be evicted.
        let ample = saved.map_or(0, |copy| copy.len() as usize * ROOM_FOR_A_COPY);
        options.create = Some(storage.table_size.max(ample));
    } else if !path.exists() {
        adopt_a_releases_table(storage, &path);
    }
    open(storage, &path, options, clock).map_err(|error| match error {
        weirlock_table::Error::Io(error) if error.kind() == ErrorKind::NotFound => {
            let app = match (&storage.url, &storage.name) {
                (StoreUrl::Local(Some(_)), _) => "Check the path".into(),
                (_, Some(name)) => format!("Has an app named {name:?} run here, as this user?"),
                (_, None) => {
                    "Start the app, then run this in its working folder, as its user, or give its name".into()
                }
            };
            Error::Store(format!("there is no table at {}. {app}", path.display()))
        }
        error => unusable(&path, error),
    })
}

pub(crate) fn in_memory(storage: &Storage) -> Result<Table, Error> {
    Table::in_memory(storage.table_size, options(storage).deadline)
        .map_err(|error| Error::Store(format!("can't make a table in memory: {error}")))
}

/// A table in memory that stands in for the file, and is shared by the shields that would share it.
fn stand_in(storage: &Storage) -> Result<Arc<LiveTable>, Error> {
    static TABLES: Mutex<Vec<(PathBuf, Weak<LiveTable>)>> = Mutex::new(Vec::new());
    let mut tables = TABLES.lock().unwrap_or_else(PoisonError::into_inner);
    let path = path(storage);
    tables.retain(|(_, table)| table.strong_count() > 0);
    if let Some(table) = tables.iter().filter(|(at, _)| *at == path).find_map(|(_, t)| t.upgrade())
    {
        return Ok(table);
    }
    let table = Arc::new(in_memory(storage)?.into());
    tables.push((path, Arc::downgrade(&table)));
    Ok(table)
}

fn options(storage: &Storage) -> Options {
    Options {
        create: None,
        deadline: Duration::from_millis(storage.timeout),
        locking: Locking::default(),
    }
}

fn unusable(path: &Path, why: impl std::fmt::Display) -> Error {
    Error::Store(format!("can't use the table {}: {why}", path.display()))
}

/// Makes the folder, and checks its owner: another user could have made the default folder first.
fn prepare_folder(folder: &Path) -> Result<(), String> {
    let advice = format!("set {FOLDER_VARIABLE} to a folder of this user's");
    let made = system::make_folder(folder);
    let metadata =
        made.and_then(|()| fs::symlink_metadata(folder)).map_err(|e| format!("{e}: {advice}"))?;
    let is_own = metadata.is_dir() && system::is_own(&metadata);
    if is_own || std::env::var_os(FOLDER_VARIABLE).is_some() {
        return Ok(());
    }
    Err(format!("its folder belongs to someone else: {advice}"))
}

/// Deletes old fallback tables that no process has open, unless they hold debts. Each Redis URL has
/// one, so they would otherwise fill the folder.
fn sweep_fallbacks(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let age = entry
            .metadata()
            .ok()
            .filter(|m| m.is_file())
            .and_then(|m| m.modified().ok()?.elapsed().ok());
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with(FALLBACK) && name.ends_with(".table") && age > Some(FALLBACK_KEPT) {
            let _ = weirlock_table::remove_if_unused(&entry.path());
        }
    }
}
