//! An app's side of the ledger: it records settlements, and a thread posts them and keeps the store's
//! balances up to date.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault};
use std::ops::Range;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use siphasher::sip::SipHasher13;
use weirlock_core::time::{DAY, Millis, SECOND};
use weirlock_core::{Balance, Charge, Lot, Plan, Step, Subject};

use super::Ledger;
use super::balances::{Failure, Quota};
use super::row::Settlement;
use crate::control::{Control, ControlSource};
use crate::host::Host;
use crate::runtime::clock::system_time;
use crate::runtime::locked;
use crate::runtime::per_process::PerProcess;
use crate::runtime::supervisor::{self, Task};
use crate::store::TableControl;
use crate::telemetry::events::EventKind;
use crate::telemetry::health::Concern;

/// The ids of texts on the subject `global`. Each says that some host can't post its journal.
pub(crate) const BEHIND: Range<u64> = 64..128;
/// For how long that is said of a host that has gone without catching up.
const BEHIND_FOR: Millis = DAY;
/// The id of a balance on the subject `global`. A store that lacks it has lost its data.
const MARKER: u64 = 11;

const TICK: Duration = Duration::from_secs(1);
/// In an outage, a file is sealed and moved to the disk after a tenth of the outage so far, or this.
const MAX_BATCH_AGE: Duration = Duration::from_secs(60);
/// How often one process asks the ledger about a quota that refuses.
const QUESTION_PAUSE: Millis = 2 * SECOND;
/// How long a process that is ending waits for the database.
const TIME_AT_EXIT: Duration = Duration::from_secs(2);
/// If more quotas wait for their balances, all are written.
const MAX_STALE: usize = 100_000;

pub(crate) struct Recorder {
    pub(crate) ledger: Arc<Ledger>,
    host: Arc<Host>,
    control: ControlSource,
    /// This host's among the ids in [`BEHIND`].
    behind_id: u64,
    state: PerProcess<Mutex<State>>,
    thread: PerProcess<Task>,
}

#[derive(Default)]
struct State {
    /// The quotas whose balances the store may lack.
    stale: BTreeSet<Quota>,
    is_all_stale: bool,
    /// Set while the store is down: the quotas whose balances its fallback may lack.
    stale_in_fallback: Option<BTreeSet<Quota>>,
    failing_since: Option<Instant>,
    has_connected: bool,
}

impl Recorder {
    pub(crate) fn new(ledger: Arc<Ledger>, host: &Arc<Host>, control: &ControlSource) -> Arc<Self> {
        let place = (gethostname::gethostname(), ledger.location.app_on_host());
        let hash = BuildHasherDefault::<SipHasher13>::default().hash_one(place);
        Arc::new(Self {
            behind_id: BEHIND.start + hash % (BEHIND.end - BEHIND.start),
            ledger,
            host: Arc::clone(host),
            control: Arc::clone(control),
            state: PerProcess::new(),
            thread: PerProcess::new(),
        })
    }

    pub(crate) fn start(self: &Arc<Self>) {
        let start = || {
            let mut store = None;
            supervisor::repeat("ledger", self, move |recorder| {
                recorder.tick(&mut **store.get_or_insert_with(|| (recorder.control)()));
                TICK
            })
        };
        self.thread.with(start, |_| {});
    }

    /// Adds these `payments` to the journal.
    pub(crate) fn record(&self, payments: &[Charge]) {
        let now = self.ledger.now();
        for settlement in payments.iter().filter_map(|payment| Settlement::of(payment, now)) {
            self.ledger.journal.add(settlement);
        }
    }

    /// Notes each balance of a plan that the store has carried out, if the ledger may know better.
    pub(crate) fn review(self: &Arc<Self>, plan: &Plan) {
        for charge in &plan.charges {
            let Some(billing) = charge.billing() else { continue };
            self.start();
            let is_due = || {
                let quota = (charge.subject, billing.bill.balance_id);
                self.host.events.recent.is_due(quota, system_time(), QUESTION_PAUSE)
            };
            let may_be_stale = match charge.step() {
                // The ledger's figure may have held this payment already.
                Some(Step::Pay) => billing.balance.used > billing.count,
                _ => (billing.balance.revision == 0 || charge.run_out().is_some()) && is_due(),
            };
            if may_be_stale {
                self.with_state(|state| state.add_stale(Quota::of(charge)));
            }
        }
    }

    /// For a process that is about to end: posts its journal, or else leaves that on the disk.
    pub(crate) fn finish(self: &Arc<Self>) {
        let journal = &self.ledger.journal;
        if journal.age().is_none() {
            return;
        }
        // Nobody is left to tell of a failure.
        let _ = journal.seal().and_then(|()| journal.spool());
        let (sender, posted) = mpsc::channel();
        if self.with_state(|state| state.failing_since.is_none()) {
            let recorder = Arc::clone(self);
            let _ = std::thread::Builder::new().spawn(move || sender.send(recorder.post_last()));
        } else {
            drop(sender);
        }
        if posted.recv_timeout(TIME_AT_EXIT) != Ok(true) {
            self.say_if_behind(true);
        }
    }

    fn post_last(&self) -> bool {
        let is_posted = self.ledger.catch_up().is_ok();
        if is_posted && self.host.health.is_healthy() {
            let _ = self.ledger.write_balances(&mut *(self.control)(), &self.ledger.take_changed());
        }
        is_posted
    }

    fn tick(&self, store: &mut dyn Control) {
        let posted = self.post();
        let changed = self.ledger.take_changed();
        self.with_state(|state| state.add_stale(changed));
        let write = |()| match self.host.health.is_healthy() {
            true => self.write_stale(store),
            false => self.write_to_fallback(),
        };
        match posted.map_err(Failure::Ledger).and_then(write) {
            Err(Failure::Ledger(why)) => self.fail(why),
            // The store's own failures are reported where decisions meet them.
            _ => self.recover(),
        }
    }

    fn post(&self) -> Result<(), String> {
        let Ledger { database, journal, location, .. } = &*self.ledger;
        let is_in_doubt = self.with_state(|s| !s.has_connected || s.failing_since.is_some());
        if is_in_doubt {
            database.write(|_, _| Ok(()))?;
        }
        location.former_spools().iter().try_for_each(|spool| journal.spool_from(spool))?;
        let has_spooled = journal.files().iter().any(|file| !file.starts_with(&location.journal));
        self.ledger.catch_up()?;
        if is_in_doubt || has_spooled {
            self.with_state(|state| state.has_connected = true);
            self.say_if_behind(false);
        }
        Ok(())
    }

    /// A host's fallback knows only the balances that it has seen, and must not refuse those who have paid.
    fn write_to_fallback(&self) -> Result<(), Failure> {
        let fallback = &mut TableControl::of(&self.host);
        let stale = self.with_state(|state| state.stale_in_fallback.replace(BTreeSet::new()));
        let written = match stale {
            Some(stale) => self.ledger.write_balances(fallback, &Vec::from_iter(stale)),
            None => self.ledger.write_all_balances(fallback, false),
        };
        written.inspect_err(|_| self.with_state(|state| state.stale_in_fallback = None))
    }

    fn say_if_behind(&self, is_behind: bool) {
        let (text, lasts) = if is_behind { ("behind", BEHIND_FOR) } else { ("", SECOND) };
        self.host.share_text(Subject::global(), self.behind_id, text.into(), lasts);
    }

    fn write_stale(&self, store: &mut dyn Control) -> Result<(), Failure> {
        let marker =
            Balance { lots: vec![Lot { ends: Lot::NO_END, left: 1 }], ..Balance::default() };
        let found =
            store.restore(&[((Subject::global(), MARKER), marker)]).map_err(Failure::Store)?;
        let (stale, is_all_stale) = self.with_state(|state| {
            state.stale_in_fallback = None;
            state.is_all_stale |= found == [Balance::default()];
            (Vec::from_iter(std::mem::take(&mut state.stale)), state.is_all_stale)
        });
        if let Err(failure) = self.ledger.write_balances(store, &stale) {
            self.with_state(|state| state.add_stale(stale));
            return Err(failure);
        } else if is_all_stale {
            self.ledger.write_all_balances(store, true)?;
            self.with_state(|state| state.is_all_stale = false);
        }
        Ok(())
    }

    fn fail(&self, mut why: String) {
        let since = self.with_state(|state| *state.failing_since.get_or_insert_with(Instant::now));
        let journal = &self.ledger.journal;
        let is_due =
            journal.age().is_some_and(|age| age >= (since.elapsed() / 10).min(MAX_BATCH_AGE));
        let sealed = if is_due { journal.seal() } else { Ok(()) };
        if let Err(unsaved) = sealed.and_then(|()| journal.spool()) {
            why += &format!(", and its journal can't be saved to the disk: {unsaved}");
        }
        let warning = format!(
            "{}. Usage waits on this host, so reports may be behind",
            self.ledger.describe(&why)
        );
        if !self.host.health.has_warning(Concern::Ledger) {
            self.host.events.emit(EventKind::Warning, warning.clone());
        }
        self.host.health.show(Concern::Ledger, Some(warning));
        if journal.age().is_some() || !journal.files().is_empty() {
            self.say_if_behind(true);
        }
    }

    fn recover(&self) {
        if self.with_state(|state| state.failing_since.take()).is_some() {
            self.host.health.show(Concern::Ledger, None);
            self.host
                .events
                .emit(EventKind::Notice, "the ledger has recovered, and caught up".into());
        }
    }

    fn with_state<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        self.state.with(Mutex::default, |state| work(&mut locked(state)))
    }
}

impl State {
    fn add_stale(&mut self, quotas: impl IntoIterator<Item = Quota>) {
        for quota in quotas {
            if let Some(stale) = self.stale_in_fallback.as_mut().filter(|s| s.len() < MAX_STALE) {
                stale.insert(quota.clone());
            }
            self.stale.insert(quota);
        }
        if self.stale.len() > MAX_STALE {
            self.stale.clear();
            self.is_all_stale = true;
        }
    }
}
