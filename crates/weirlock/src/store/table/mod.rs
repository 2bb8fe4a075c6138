//! The host's table as the store, behind `local://` and `memory://`.

mod control;
mod stats;

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use weirlock_core::time::Millis;
use weirlock_core::{Charge, Subject, Usage};

pub(crate) use self::control::TableControl;
use super::{Answer, Callback, Found, Query, Store};
use crate::fault::Fault;
use crate::host::Host;
use crate::host::rules::Publisher;
use crate::host::stats_writer::StatsWriter;
use crate::runtime::per_process::PerProcess;
use crate::runtime::supervisor::{self, Task};

const TICK: Duration = Duration::from_millis(200);
/// How often a table that is itself on a disk is written out. A crash of the machine can lose that.
const TICKS_BETWEEN_SYNCS: u64 = 25;

pub(super) struct TableStore {
    host: Arc<Host>,
    /// A subject behind a lock that is stuck.
    stuck_on: ArcSwapOption<Subject>,
    upkeep_thread: PerProcess<Task>,
}

impl TableStore {
    pub(super) fn new(host: &Arc<Host>) -> Self {
        Self { host: Arc::clone(host), stuck_on: None.into(), upkeep_thread: PerProcess::new() }
    }

    fn decide(&self, query: &mut Query, now: Millis) -> Answer {
        let table = &self.host.table;
        let outcome =
            table.decide(&mut query.plan, now).map_err(Fault::from).inspect_err(|fault| {
                if let Some(&subject) = query.plan.subjects().find(|&&s| table.record(s).is_err()) {
                    self.stuck_on.store(Some(Arc::new(subject)));
                    self.host.health.failed(fault);
                }
            });
        self.host.report_evictions(now);
        outcome.map(Found::from)
    }

    /// Ends an outage once the lock that was stuck is free.
    #[cold]
    fn review_lock(&self) {
        let Some(subject) = self.stuck_on.load_full() else { return };
        if self.host.table.record(*subject).is_err() {
            return self.host.metrics().set_degraded(true);
        }
        self.stuck_on.store(None);
        self.host.health.recovered();
    }

    /// Starts the thread that writes the statistics and the rules, and keeps the table's file and its copy.
    fn start_upkeep(&self) -> Task {
        // The file may have gone while this process was idle.
        self.host.follow_table_file();
        let mut writer = StatsWriter::default();
        let mut publisher = Publisher::default();
        let mut ticks = 0_u64;
        supervisor::repeat("upkeep", &self.host, move |host| {
            let _ = writer.write(host, &mut TableControl::of(host), false);
            host.follow_table_file();
            publisher.due(host, true).iter().for_each(|line| host.add_to_catalog(line));
            ticks += 1;
            let is_due = match &host.saved {
                Some(copy) => copy.is_due(),
                None => ticks.is_multiple_of(TICKS_BETWEEN_SYNCS),
            };
            if is_due {
                host.save_table();
            }
            TICK
        })
    }
}

impl Store for TableStore {
    fn start(&self) {
        // No dashboard can reach a table in memory.
        if self.host.table.path().is_some() {
            self.upkeep_thread.with(|| self.start_upkeep(), |_| {});
        }
        if !self.host.health.is_healthy() {
            self.review_lock();
        }
    }

    fn is_ready(&self) -> bool {
        self.start();
        true
    }

    fn decide_now(&self, query: &mut Query, now: Millis) -> Option<Answer> {
        Some(self.decide(query, now))
    }

    fn submit(&self, batch: Vec<(Box<Query>, Callback)>) {
        for (mut query, callback) in batch {
            let answer = self.decide(&mut query, self.host.clock.now());
            callback(query, answer);
        }
    }

    fn finish(&self) {
        self.upkeep_thread.peek(|_| {
            let _ = StatsWriter::default().write_now(
                &self.host,
                &mut TableControl::of(&self.host),
                false,
            );
        });
    }

    fn admit(&self, charge: &Charge, now: &dyn Fn() -> Option<Millis>) -> Option<(Usage, Millis)> {
        self.host.health.is_healthy().then(|| self.host.table.admit(charge, now))?
    }
}
