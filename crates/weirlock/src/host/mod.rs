//! What a host's workers share, whichever store they use. It is kept in the host's table, which
//! only this folder and the stores touch.

mod app_folder;
pub(crate) mod debts;
pub(crate) mod entries;
pub(crate) mod lists;
pub(crate) mod location;
pub(crate) mod notes;
pub(crate) mod outbox;
mod profiles;
mod records;
pub(crate) mod rules;
pub(crate) mod saved_copy;
pub(crate) mod stats_writer;
pub(crate) mod typos;
mod upkeep;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use arc_swap::ArcSwapOption;
use weirlock_core::policy::Storage;
use weirlock_core::policy::store_url::StoreUrl;
use weirlock_core::time::Millis;
use weirlock_table::LiveTable;

use self::entries::EntriesCopy;
use self::location::Opened;
pub(crate) use self::location::download_folder;
use self::outbox::Outbox;
use self::rules::OwnRules;
use self::saved_copy::SavedCopy;
use crate::Error;
use crate::fault::Fault;
use crate::runtime::clock::{Clock, system_time};
use crate::runtime::supervisor;
use crate::telemetry::events::{Events, Recent};
use crate::telemetry::health::{Concern, StoreHealth};
use crate::telemetry::metrics::Metrics;
use crate::telemetry::stats::ClientStats;

pub(crate) struct Host {
    pub(crate) storage: Storage,
    /// The store itself, or its fallback. Either way it holds the host's metrics, its notes and its
    /// copy of the operator's entries.
    pub(crate) table: Arc<LiveTable>,
    pub(crate) saved: Option<Arc<SavedCopy>>,
    pub(crate) rules: OwnRules,
    pub(crate) clock: Clock,
    pub(crate) events: Arc<Events>,
    pub(crate) health: StoreHealth,
    pub(crate) clients: ClientStats,
    pub(crate) entries: Arc<EntriesCopy>,
    pub(crate) outbox: Outbox,
    /// Whether anything can challenge a client. Hosts agree on a shared secret only once this is
    /// true.
    pub(crate) wants_secret: AtomicBool,
    /// Whether any rule challenges a client that is over its limit.
    pub(crate) challenges_excess: AtomicBool,
    /// The secret that they have agreed on.
    pub(crate) shared_secret: ArcSwapOption<String>,
    /// The rules and refusals that this process has lately written for the operator.
    lately_written: Recent,
    unsent: debts::Unsent,
    /// By the system's clock.
    opened_at: Millis,
    /// When this process last said that it was about to end, by the system's clock.
    pub(crate) stopped_at: AtomicU64,
    /// Evictions from before this process started were reported by whoever ran then.
    evictions_reported: AtomicU64,
}

impl Host {
    /// Opens the host's table. If `isolated`, that is in memory unless a path names it.
    pub(crate) fn open(
        storage: Storage,
        isolated: bool,
        clock: Clock,
        events: Events,
    ) -> Result<Arc<Self>, Error> {
        let Opened { table, saved } = location::host_table(&storage, isolated, &clock, &events)?;
        Metrics(&table).start();
        let events = Arc::new(events);
        let has_remote_store = matches!(storage.url, StoreUrl::Redis(_));
        let host = Self {
            rules: OwnRules::default(),
            saved,
            health: StoreHealth::new(storage.url.to_string(), table.clone(), events.clone()),
            clients: ClientStats::new(),
            entries: EntriesCopy::new(table.clone(), events.clone(), has_remote_store),
            outbox: Outbox::new(has_remote_store),
            wants_secret: false.into(),
            challenges_excess: false.into(),
            shared_secret: None.into(),
            lately_written: Recent::new(),
            unsent: debts::Unsent::new(),
            opened_at: system_time(),
            stopped_at: 0.into(),
            evictions_reported: table.evictions().into(),
            storage,
            table,
            clock,
            events,
        };
        host.health.show(Concern::Durability, host.durability_warning());
        Ok(Arc::new(host))
    }

    /// The secret that signs passes until the hosts have agreed on one.
    pub(crate) fn own_secret(&self) -> String {
        format!("{:032x}", u128::from_le_bytes(self.table.secret()))
    }

    /// For tests: forgets everything in the table.
    pub(crate) fn clear(&self) -> Result<(), Fault> {
        self.events.recent.clear();
        self.entries.clear()?;
        self.table.clear()?;
        self.lately_written.clear();
        self.publish_all();
        Ok(())
    }

    pub(crate) fn metrics(&self) -> Metrics<'_> {
        Metrics(&self.table)
    }

    /// Whether no other process can see the counts.
    pub(crate) fn is_private(&self) -> bool {
        self.table.path().is_none()
            && matches!(self.storage.url, StoreUrl::Memory | StoreUrl::Local(_))
    }

    /// Starts any background thread again that has failed, and warns while one has.
    pub(crate) fn review_threads(&self) {
        self.health.warn(Concern::StoppedThread, supervisor::restart_stopped());
    }
}
