//! The thread that renews a process's slots and holds, and pays its host's debts. It is a thread of
//! its own, so that a busy event loop can't let a lease lapse.

use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use weirlock_core::LEASE;

use super::Decider;
use super::open_charges::OpenCharges;
use crate::runtime::locked;
use crate::runtime::per_process::PerProcess;
use crate::runtime::supervisor::{self, Task};

/// Two renewals in a row may be lost before a lease lapses.
const RENEWAL: Duration = Duration::from_millis(LEASE / 4);
const TICK: Duration = Duration::from_millis(250);
const TIME_FOR_ANSWERS: Duration = Duration::from_secs(3);

/// How far the host is with its debts, as one process sees it.
#[derive(Clone, Copy)]
enum Debts {
    /// At the start, and after an outage. They don't wait for the host's next scan.
    Behind,
    /// All were sent at this time.
    Sent(Instant),
    Usual,
}

pub(super) struct Keeper {
    open: PerProcess<Mutex<Vec<Kept>>>,
    /// `None` in a test that does the work itself.
    thread: PerProcess<Option<Task>>,
}

struct Kept {
    open: Weak<OpenCharges>,
    renewed_at: Instant,
}

impl Keeper {
    pub(super) fn new() -> Self {
        Self { open: PerProcess::new(), thread: PerProcess::new() }
    }

    /// This process's charges that may still be open.
    pub(super) fn all_open(&self) -> Vec<Arc<OpenCharges>> {
        let upgrade = |all: &Mutex<Vec<Kept>>| {
            locked(all).iter().filter_map(|kept| kept.open.upgrade()).collect()
        };
        self.open.peek(upgrade).unwrap_or_default()
    }

    /// Those that have been open for a tick or more, each with whether it is time to renew it.
    fn take_due(&self) -> Vec<(Arc<OpenCharges>, bool)> {
        let now = Instant::now();
        let mut due = Vec::new();
        self.open.peek(|all| {
            locked(all).retain_mut(|kept| {
                let age = now.saturating_duration_since(kept.renewed_at);
                if age >= RENEWAL {
                    kept.renewed_at = now;
                }
                if age >= TICK
                    && let Some(open) = kept.open.upgrade()
                {
                    due.push((open, age >= RENEWAL));
                }
                kept.open.strong_count() > 0
            });
        });
        due
    }
}

impl Decider {
    /// Renews the charges from now on.
    pub(super) fn keep(self: &Arc<Self>, open: Weak<OpenCharges>) {
        let kept = Kept { open, renewed_at: Instant::now() };
        self.keeper.open.with(Mutex::default, |all| locked(all).push(kept));
        self.start_keeper();
    }

    pub(super) fn start_keeper(self: &Arc<Self>) {
        self.keeper.thread.with(|| Some(self.keeper_thread()), |_| {});
    }

    #[cfg(test)]
    pub(crate) fn do_without_a_keeper(&self) {
        self.keeper.thread.with(|| None, |_| {});
    }

    fn keeper_thread(self: &Arc<Self>) -> Task {
        let mut debts = Debts::Behind;
        supervisor::repeat("keeper", self, move |decider| {
            for (open, is_to_be_renewed) in decider.keeper.take_due() {
                open.pay_certain_costs();
                if is_to_be_renewed {
                    open.renew();
                }
            }
            debts = decider.look_after_debts(debts);
            decider.send_unsent();
            TICK
        })
    }

    fn look_after_debts(self: &Arc<Self>, debts: Debts) -> Debts {
        let host = &self.host;
        if !host.has_remote_store() {
            return Debts::Usual;
        } else if !host.health.is_healthy() {
            host.save_debts(false);
            return Debts::Behind;
        }
        let is_behind = matches!(debts, Debts::Behind);
        if host.has_debts() && (is_behind || host.claim_scan_for_debts()) && self.pay_debts() {
            return Debts::Behind;
        }
        match debts {
            Debts::Behind => Debts::Sent(Instant::now()),
            Debts::Sent(at) if at.elapsed() > TIME_FOR_ANSWERS => {
                host.delete_saved_debts();
                Debts::Usual
            }
            _ => debts,
        }
    }
}
