//! The ledger: what each customer has used, and their credits. The store decides, and the ledger
//! remembers.
//!
//! A settlement is added to the process's [journal](journal). About once a second the journal is
//! [posted](posting) to the [database](database), and the [balances](balances) that follow from it are
//! written to the store.

mod balances;
mod database;
pub(crate) mod grants;
mod journal;
mod labels;
mod location;
mod posting;
pub(crate) mod report;
mod row;
mod upkeep;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use weirlock_core::policy::Storage;
use weirlock_core::policy::ledger_url::LedgerUrl;
use weirlock_core::time::Millis;

pub(crate) use self::balances::{Failure, Quota};
use self::database::Database;
pub(crate) use self::database::check;
use self::journal::Journal;
use self::location::Location;
pub(crate) use self::upkeep::{BEHIND, Recorder};
use crate::Error;
use crate::runtime::clock::Clock;
use crate::runtime::locked;
use crate::runtime::per_process::PerProcess;

/// The database knows a batch's id for this long after its file is deleted, in case a crash brings the
/// file back.
const ID_KEPT: Duration = Duration::from_secs(120);

pub(crate) struct Ledger {
    app: String,
    database: Database,
    journal: Journal,
    clock: Clock,
    /// Also makes this process's threads post in turn.
    posted: PerProcess<Mutex<Posted>>,
    location: Location,
}

#[derive(Default)]
struct Posted {
    /// The ids of the batches whose files are deleted, each with when.
    batches: Vec<(String, Instant)>,
    /// The quotas whose balances in the store may be out of date.
    changed: Vec<Quota>,
    swept_at: Option<Instant>,
}

impl Ledger {
    /// The policy's ledger, if it has one. This opens no connection. If `isolated`, whatever isn't named
    /// is temporary.
    pub(crate) fn open(
        storage: &Storage,
        isolated: bool,
        clock: &Clock,
    ) -> Result<Option<Arc<Self>>, Error> {
        let Some(url) = &storage.ledger else { return Ok(None) };
        check(storage)?;
        let location = Location::find(url, storage, isolated).map_err(Error::Store)?;
        Ok(Some(Arc::new(Self {
            app: storage.name().into(),
            database: Database::new(location.url.clone()),
            journal: Journal::new(location.journal.clone(), location.spool.clone()),
            clock: clock.clone(),
            posted: PerProcess::new(),
            location,
        })))
    }

    /// For a command that may lack the app's policy: also finds a default ledger that the app has made.
    pub(crate) fn find(storage: &Storage, clock: &Clock) -> Result<Option<Arc<Self>>, Error> {
        if storage.ledger.is_none() && location::has_a_default(storage) {
            let storage = Storage { ledger: Some(LedgerUrl::Sqlite(None)), ..storage.clone() };
            return Self::open(&storage, false, clock);
        }
        Self::open(storage, false, clock)
    }

    pub(crate) fn now(&self) -> Millis {
        self.clock.now()
    }

    /// Posts all that this process has settled, and whatever else on this host is ready.
    pub(crate) fn catch_up(&self) -> Result<(), String> {
        self.journal.seal()?;
        self.post_sealed()
    }

    /// Like [`Self::catch_up`], and gives this host's other processes the time to do the same. Returns
    /// whether they have.
    pub(crate) fn wait_for_host(&self, patience: Duration) -> Result<bool, String> {
        self.catch_up()?;
        let started = Instant::now();
        let mut waiting = self.journal.files();
        while !waiting.is_empty() && started.elapsed() < patience {
            std::thread::sleep(Duration::from_millis(20));
            self.post_sealed()?;
            waiting.retain(|path| path.exists());
        }
        Ok(waiting.is_empty())
    }

    /// For tests: forgets everything, unless other processes share the ledger and `everywhere` is unset.
    pub(crate) fn clear(&self, everywhere: bool) -> Result<(), String> {
        if !everywhere && !self.location.is_temporary() {
            return Ok(());
        }
        self.catch_up()?;
        self.take_changed();
        self.database.write(|session, _| posting::clear(session, &self.app))
    }

    /// A message for the operator about this `failure`.
    pub(crate) fn describe(&self, failure: &str) -> String {
        format!("can't use the ledger {}: {failure}", self.location.url)
    }

    fn post_sealed(&self) -> Result<(), String> {
        self.posted.with(Mutex::default, |posted| {
            let mut posted = locked(posted);
            for batch in self.journal.sealed() {
                let batch = batch?;
                let forgotten = posted.batches.partition_point(|(_, at)| at.elapsed() > ID_KEPT);
                let sweeps = posted.swept_at.is_none_or(|at| at.elapsed() > posting::SWEEP_PAUSE);
                self.database.write(|session, revision| {
                    let ids = posted.batches[..forgotten].iter().map(|(id, _)| &**id);
                    posting::forget_batches(session, ids)?;
                    if sweeps {
                        posting::sweep(session, &self.app, self.now())?;
                    }
                    posting::post(session, &self.app, &batch.id, &batch.rows, revision)
                })?;
                posted.batches.drain(..forgotten);
                if sweeps {
                    posted.swept_at = Some(Instant::now());
                }
                posted.changed.extend(batch.rows.iter().filter_map(Quota::of_row));
                let id = batch.delete()?;
                posted.batches.push((id, Instant::now()));
            }
            Ok(())
        })
    }

    fn take_changed(&self) -> Vec<Quota> {
        self.posted.peek(|posted| std::mem::take(&mut locked(posted).changed)).unwrap_or_default()
    }
}
