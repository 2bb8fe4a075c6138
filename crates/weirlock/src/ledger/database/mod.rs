//! The ledger's database. The same statements run on SQLite and on PostgreSQL.

#[cfg(feature = "postgres")]
mod postgres;
mod session;
#[cfg(feature = "sqlite")]
mod sqlite;

use std::sync::Mutex;

use weirlock_core::internal::PolicyErrorInternals;
use weirlock_core::policy::Storage;
use weirlock_core::policy::ledger_url::LedgerUrl;
use weirlock_table::system::between_forks;

pub(super) use self::session::{Fields, Session, Value, values};
use crate::runtime::clock::system_time;
use crate::runtime::locked;
use crate::runtime::per_process::PerProcess;
use crate::{Error, PolicyError};

const VERSION: u64 = 1;

pub(super) struct Database {
    url: LedgerUrl,
    /// The process's one connection to PostgreSQL.
    session: PerProcess<Mutex<Option<Session>>>,
    /// The SQLite file, while somebody else has had it locked for too long.
    #[cfg(feature = "sqlite")]
    waiting: PerProcess<Mutex<Option<std::fs::File>>>,
}

/// Checks the policy's ledger, and opens nothing.
pub(crate) fn check(storage: &Storage) -> Result<(), Error> {
    let checked = match &storage.ledger {
        None => Ok(()),
        Some(LedgerUrl::Sqlite(_)) if cfg!(feature = "sqlite") => Ok(()),
        #[cfg(feature = "postgres")]
        Some(LedgerUrl::Postgres(url)) => postgres::settings(url).map(drop),
        Some(url) => Err(lacks_a_feature(url)),
    };
    Ok(checked.map_err(|why| PolicyError::new(format!("ledger: {why}")))?)
}

fn lacks_a_feature(url: &LedgerUrl) -> String {
    let feature = if matches!(url, LedgerUrl::Sqlite(_)) { "sqlite" } else { "postgres" };
    format!(r#"this build lacks the Cargo feature "{feature}""#)
}

impl Database {
    pub(super) fn new(url: LedgerUrl) -> Self {
        Self {
            url,
            session: PerProcess::new(),
            #[cfg(feature = "sqlite")]
            waiting: PerProcess::new(),
        }
    }

    /// Does `work`, which must be safe to repeat: a server may have closed an idle connection.
    pub(super) fn read<T>(
        &self,
        mut work: impl FnMut(&mut Session) -> Result<T, String>,
    ) -> Result<T, String> {
        if matches!(self.url, LedgerUrl::Sqlite(_)) {
            // A child would inherit SQLite's record of its parent's locks, and wait for them for ever.
            return between_forks(|| work(&mut self.connect()?));
        }
        self.session.with(Mutex::default, |kept| {
            let mut kept = locked(kept);
            if let Some(mut session) = kept.take()
                && let Ok(result) = work(&mut session)
            {
                *kept = Some(session);
                return Ok(result);
            }
            let mut session = self.connect()?;
            let result = work(&mut session)?;
            *kept = Some(session);
            Ok(result)
        })
    }

    /// Like [`Self::read`], in a transaction. All writers take turns, and each gets a new *revision*.
    pub(super) fn write<T>(
        &self,
        mut work: impl FnMut(&mut Session, u64) -> Result<T, String>,
    ) -> Result<T, String> {
        self.read(|session| {
            session.begin()?;
            // Revisions follow the clock, so that they go on rising if the database is replaced.
            let now = system_time();
            let raise = "UPDATE weirlock_ledger \
                SET revision = CASE WHEN revision < ? THEN ? ELSE revision + 1 END RETURNING revision";
            let revision = session.number(raise, values![now, now])?;
            let result = work(session, revision)?;
            session.commit()?;
            Ok(result)
        })
    }

    fn connect(&self) -> Result<Session, String> {
        let mut session: Session = match &self.url {
            #[cfg(feature = "sqlite")]
            LedgerUrl::Sqlite(Some(path)) => {
                self.waiting.with(Mutex::default, |file| sqlite::open(path, &mut locked(file)))
            }
            #[cfg(feature = "postgres")]
            LedgerUrl::Postgres(url) => postgres::connect(url),
            url => Err(lacks_a_feature(url)),
        }?;
        let version =
            |session: &mut Session| session.number("SELECT version FROM weirlock_ledger", &[]);
        let found = version(&mut session).or_else(|_| {
            session.create(include_str!("schema.sql"))?;
            version(&mut session)
        })?;
        if found != VERSION {
            return Err(format!(
                "its tables are of version {found}, and this release reads {VERSION}: upgrade Weirlock"
            ));
        }
        Ok(session)
    }
}
