//! Tracks whether the store works, and raises one event for each change.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use arc_swap::{ArcSwap, ArcSwapOption};
use weirlock_core::time::describe;
use weirlock_table::LiveTable;

use super::events::{EventKind, Events};
use super::metrics::Metrics;
use crate::fault::Fault;
use crate::runtime::clock::system_time;

/// The store's state, as this process sees it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Health {
    /// The store's URL, without credentials.
    pub store: String,
    /// Why the store can't be used, or else why callers can't be verified. `None` while all is well.
    pub error: Option<String>,
    /// How long the outage has lasted. `None` while the store is healthy.
    pub degraded_for: Option<Duration>,
    /// What works now, but may lose counts or stop the wrong clients. Each says how to fix it.
    pub warnings: Vec<String>,
    is_ready: bool,
}

impl Health {
    /// Whether the store works, and the policy has the keys that verify its callers.
    pub fn is_healthy(&self) -> bool {
        self.error.is_none()
    }

    /// Whether this process should get traffic, for a readiness probe. It is false until the keys that
    /// verify callers have been downloaded. Then it stays true, even while the store is down.
    pub fn is_ready(&self) -> bool {
        self.is_ready
    }
}

/// What a warning in [`Health`] is about. There is at most one of each.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Concern {
    /// The counts won't outlast the app.
    Durability,
    Unsaved,
    DeletedFile,
    #[cfg(feature = "redis")]
    Eviction,
    #[cfg(feature = "redis")]
    SharedName,
    Ledger,
    /// A download is missing or out of date.
    Download,
    /// The keys that verify callers have never been downloaded.
    NoKeys,
    StoppedThread,
    UnlistedProxy,
    UnlistedPublicProxy,
    UnreadableProxy,
}

struct Outage {
    fault: Fault,
    since: Instant,
    /// Whether a fault that needs an operator has been reported.
    escalated: bool,
}

pub(crate) struct StoreHealth {
    url: String,
    table: Arc<LiveTable>,
    events: Arc<Events>,
    outage: ArcSwapOption<Outage>,
    /// Whether there is an `outage`, for every decision to read.
    is_degraded: AtomicBool,
    pub(crate) degraded_at: AtomicU64,
    /// It stays set, or a reload that names a failing URL would stop all of a fleet's traffic.
    is_ready: AtomicBool,
    warnings: ArcSwap<BTreeMap<Concern, String>>,
}

impl StoreHealth {
    pub(crate) fn new(url: String, table: Arc<LiveTable>, events: Arc<Events>) -> Self {
        Self {
            url,
            table,
            events,
            outage: None.into(),
            is_degraded: false.into(),
            degraded_at: 0.into(),
            is_ready: false.into(),
            warnings: ArcSwap::default(),
        }
    }

    /// Shows a warning, or with `None` ends it.
    pub(crate) fn show(&self, concern: Concern, warning: Option<String>) {
        if self.warnings.load().get(&concern) == warning.as_ref() {
            return;
        }
        self.warnings.rcu(|shown| {
            let mut shown = BTreeMap::clone(shown);
            shown.remove(&concern);
            shown.extend(warning.clone().map(|warning| (concern, warning)));
            shown
        });
    }

    /// Like [`Self::show`], but also logs the warning, once.
    pub(crate) fn warn(&self, concern: Concern, warning: Option<String>) {
        self.show(concern, warning.clone());
        if let Some(warning) = warning {
            self.events.warn_once(warning);
        }
    }

    pub(crate) fn has_warning(&self, concern: Concern) -> bool {
        self.warnings.load().contains_key(&concern)
    }

    /// Ends the warnings that a new policy may have answered. They come back if it hasn't.
    pub(crate) fn forget_proxies(&self) {
        let all = [Concern::UnlistedProxy, Concern::UnlistedPublicProxy, Concern::UnreadableProxy];
        all.into_iter().for_each(|concern| self.show(concern, None));
    }

    pub(crate) fn warning(&self, concern: Concern) -> Option<String> {
        self.warnings.load().get(&concern).cloned()
    }

    pub(crate) fn current(&self) -> Health {
        self.is_ready.fetch_or(!self.has_warning(Concern::NoKeys), Relaxed);
        let outage = self.outage.load();
        let of_store = outage.as_ref().map(|outage| outage.fault.to_string());
        Health {
            store: self.url.clone(),
            error: of_store.or_else(|| self.warning(Concern::NoKeys)),
            degraded_for: outage.as_ref().map(|outage| outage.since.elapsed()),
            warnings: self.warnings.load().values().cloned().collect(),
            is_ready: self.is_ready.load(Relaxed),
        }
    }

    pub(crate) fn is_healthy(&self) -> bool {
        !self.is_degraded.load(Relaxed)
    }

    /// Call this repeatedly while the fault lasts. It raises an event when the outage begins, and
    /// one more if a later fault needs an operator, such as a wrong password.
    pub(crate) fn failed(&self, fault: &Fault) {
        Metrics(&self.table).set_degraded(true);
        self.degraded_at.store(system_time(), Relaxed);
        self.is_degraded.store(true, Relaxed);
        let escalated = fault.cause.needs_an_operator();
        let earlier = self.outage.rcu(|earlier| {
            let since = earlier.as_ref().map_or_else(Instant::now, |outage| outage.since);
            let escalated = escalated || earlier.as_ref().is_some_and(|outage| outage.escalated);
            Some(Arc::new(Outage { fault: fault.clone(), since, escalated }))
        });
        if earlier.is_none_or(|earlier| escalated && !earlier.escalated) {
            let store = &self.url;
            let message = format!(
                "the store {store} failed: {fault}; on_store_error decides until it recovers"
            );
            self.events.emit(EventKind::StoreFailed, message);
        }
    }

    pub(crate) fn recovered(&self) {
        if let Some(outage) = self.outage.swap(None) {
            self.is_degraded.store(false, Relaxed);
            Metrics(&self.table).set_degraded(false);
            let store = &self.url;
            let lasted = describe(outage.since.elapsed().as_millis() as u64);
            self.events.emit(
                EventKind::StoreRecovered,
                format!("the store {store} recovered after {lasted}"),
            );
        }
    }
}
