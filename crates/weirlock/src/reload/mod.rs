//! Holds the policy in force, and reloads it in the background when its files or URLs change.
//!
//! A thread polls the files twice a second, so it also notices a swapped symbolic link. The first
//! request in each process starts the thread, so a fork doesn't lose it.

mod answer;
mod download;
mod downloads;
mod inputs;
mod loader;
mod needs;
mod schedule;
mod shared_answers;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use arc_swap::{ArcSwap, Guard};
use weirlock_core::Policy;
use weirlock_core::policy::PolicyError;
use weirlock_core::policy::store_url::StoreUrl;
use weirlock_core::time::{Millis, SECOND};
use weirlock_table::system::process_id;

use self::answer::{LEAST_PAUSE, Urgency};
pub(crate) use self::inputs::Inputs;
use self::loader::Loader;
use self::needs::Needs;
use self::schedule::{Message, Schedule};
use crate::host::Host;
use crate::runtime::clock::system_time;
use crate::runtime::locked;
use crate::runtime::per_process::PerProcess;
use crate::runtime::supervisor::{self, Task};
use crate::telemetry::events::EventKind;

const TICK: Duration = Duration::from_millis(500);
/// How long after a fetch of new keys has begun a request may wait for them, in place of a refusal.
const TIME_FOR_KEYS: Millis = 2 * SECOND;

pub(crate) struct Source {
    shared: Arc<Shared>,
    pub(crate) follows: bool,
    /// The fetches at start-up, from which each process's thread goes on.
    schedule: Schedule,
    looked_at: AtomicU64,
    keys_demanded_at: AtomicU64,
    /// The id of the process that has last made sure that the policy is up to date.
    read_by: AtomicU32,
    thread: PerProcess<Task<SyncSender<Message>>>,
}

struct Shared {
    policy: ArcSwap<Policy>,
    /// It is replaced whole, so a forked child never finds it half changed, or locked.
    loader: ArcSwap<Loader>,
    /// Held while a thread of this process makes the next `loader`.
    turn: PerProcess<Mutex<()>>,
    needs: ArcSwap<Needs>,
    /// By the system's clock, or 0.
    expects_keys_until: AtomicU64,
}

impl Source {
    /// Reads the policy, with the saved copies of its downloads. If `isolated`, those are kept only
    /// beside a table that a path names, so that tests leave no trace.
    pub(crate) fn new(inputs: Inputs, isolated: bool) -> Result<Self, PolicyError> {
        let keeps =
            |policy: &Policy| !isolated || matches!(policy.storage.url, StoreUrl::Local(Some(_)));
        let (loader, policy) = Loader::new(inputs, isolated, keeps)?;
        Ok(Self {
            follows: !loader.versions.is_empty() || !loader.downloads.is_empty(),
            shared: Arc::new(Shared {
                policy: ArcSwap::from_pointee(policy),
                loader: ArcSwap::from_pointee(loader),
                turn: PerProcess::new(),
                needs: ArcSwap::default(),
                expects_keys_until: AtomicU64::new(0),
            }),
            schedule: Schedule::default(),
            looked_at: AtomicU64::new(0),
            keys_demanded_at: AtomicU64::new(0),
            read_by: process_id().into(),
            thread: PerProcess::new(),
        })
    }

    /// Gives the downloads a few seconds, so that the first request has them, and logs any warnings.
    pub(crate) fn start(&mut self, host: &Host) {
        self.shared.download_at_start(&mut self.schedule, host);
        self.peek().warnings.iter().for_each(|warning| host.events.warn_once(warning.clone()));
    }

    /// The policy in force.
    pub(crate) fn current(&self) -> Arc<Policy> {
        self.shared.policy.load_full()
    }

    /// Like [`Self::current`], but cheaper. Hold the result only briefly.
    pub(crate) fn peek(&self) -> Guard<Arc<Policy>> {
        self.shared.policy.load()
    }

    /// The policy in force. This also starts the thread that reloads it, if needed.
    pub(crate) fn followed(&self, host: &Arc<Host>) -> Arc<Policy> {
        if self.follows {
            if self.read_by.load(Relaxed) != process_id() {
                self.catch_up_after_fork(host);
            }
            let now = host.clock.now();
            if now.abs_diff(self.looked_at.load(Relaxed)) >= SECOND {
                self.looked_at.store(now, Relaxed);
                self.with_thread(host, |_| {});
                // A test that moves the clock expects its next request to see the change.
                if host.clock.supplied().is_some() && !self.shared.look_at_files(host) {
                    self.looked_at.store(0, Relaxed);
                }
            }
        }
        self.current()
    }

    /// Like [`Self::peek`], but never a policy that was out of date when this process was forked.
    #[inline]
    pub(crate) fn caught_up(&self, host: &Host) -> Guard<Arc<Policy>> {
        if self.follows && self.read_by.load(Relaxed) != process_id() {
            self.catch_up_after_fork(host);
        }
        self.peek()
    }

    /// A server that forks its workers may have read the policy long ago, and never again. So a
    /// worker looks before its first decision, or a revoked key would work in each new worker.
    #[cold]
    fn catch_up_after_fork(&self, host: &Host) {
        self.shared.change_loader(|loader| {
            if self.read_by.load(Relaxed) == process_id() {
                return;
            }
            if let Some(file) = loader.versions.iter().find(|file| file.is_stale()) {
                let path = file.0.display().to_string();
                self.shared.reload(&path, loader, host);
            }
            if let Some(policy) = loader.take_saved_downloads(&self.shared.needs.load()) {
                self.shared.put_in_force(policy, host);
            }
            self.looked_at.store(0, Relaxed);
            self.read_by.store(process_id(), Relaxed);
        });
    }

    /// Fails unless the policy has this `meter`. From now on, each reloaded policy must have it
    /// too.
    pub(crate) fn use_meter(&self, meter: &str) -> Result<(), PolicyError> {
        if !self.shared.needs.load().meters.contains(meter) {
            self.peek().check_meter(meter)?;
            self.shared.needs.rcu(|known| {
                let mut needs = Needs::clone(known);
                needs.meters.insert(meter.into());
                needs
            });
        }
        Ok(())
    }

    /// Fails if the policy takes a cost from the response. So does each reloaded policy that does.
    pub(crate) fn use_without_responses(&self) -> Result<(), PolicyError> {
        self.shared.needs.rcu(|known| Needs { sees_no_responses: true, ..Needs::clone(known) });
        self.shared.needs.load().check(&self.peek())
    }

    /// Has the keys that sign tokens fetched again, unless they have just been.
    pub(crate) fn refetch_keys(&self, host: &Arc<Host>) {
        let now = host.clock.now();
        let claim = |last: u64| (now.abs_diff(last) >= LEAST_PAUSE).then_some(now);
        if self.keys_demanded_at.fetch_update(Relaxed, Relaxed, claim).is_ok() {
            self.shared.expects_keys_until.store(system_time() + TIME_FOR_KEYS, Relaxed);
            self.with_thread(host, |messages| drop(messages.try_send(Message::UnknownKey)));
        }
    }

    /// Whether new keys may come at any moment.
    pub(crate) fn expects_keys(&self) -> bool {
        let left = self.shared.expects_keys_until.load(Relaxed).saturating_sub(system_time());
        (1..=TIME_FOR_KEYS).contains(&left)
    }

    /// Reads the policy again now, whether or not its files seem to have changed, and has its URLs
    /// fetched.
    pub(crate) fn force(&self, host: &Arc<Host>) {
        self.shared.change_loader(|loader| {
            let path = loader.versions.first().map(|file| file.0.display().to_string());
            self.shared.reload(&path.unwrap_or("the policy".into()), loader, host);
        });
        if !self.shared.loader.load().downloads.is_empty() {
            self.with_thread(host, |messages| drop(messages.try_send(Message::Reload)));
        }
    }

    fn with_thread(&self, host: &Arc<Host>, work: impl FnOnce(&SyncSender<Message>)) {
        self.thread.with(|| self.start_thread(host), |thread| thread.with(work));
    }

    fn start_thread(&self, host: &Arc<Host>) -> Task<SyncSender<Message>> {
        let owners = (Arc::downgrade(&self.shared), Arc::downgrade(host));
        let schedule = self.schedule.clone();
        supervisor::start("reload", move || {
            let (sender, messages) = mpsc::sync_channel(16);
            let owners = owners.clone();
            let schedule = schedule.clone();
            let results = sender.clone();
            let work = move || {
                follow(&owners, schedule, &results, &messages);
                Ok(())
            };
            (sender, work)
        })
    }
}

/// The reload thread's loop, which ends when the shield is dropped.
fn follow(
    (shared, host): &(Weak<Shared>, Weak<Host>),
    mut schedule: Schedule,
    results: &SyncSender<Message>,
    messages: &Receiver<Message>,
) {
    let mut message = None;
    let mut looked_at = None::<Instant>;
    while let (Some(shared), Some(host)) = (shared.upgrade(), host.upgrade()) {
        let wants_keys = matches!(message, Some(Message::UnknownKey));
        let wants_all = matches!(message, Some(Message::Reload));
        let has_news = message.is_some();
        let policy = shared.policy.load_full();
        if let Some(Message::Fetched(url, answer)) = message {
            shared.take_answers(vec![(url, *answer)], &mut schedule, &host);
        }
        if host.clock.supplied().is_none() && looked_at.is_none_or(|at| at.elapsed() >= TICK) {
            looked_at = Some(Instant::now());
            shared.look_at_files(&host);
        }
        let urgency_of = |url: &str| match wants_all || wants_keys && policy.key_url() == Some(url)
        {
            true => Urgency::Demand,
            false => Urgency::None,
        };
        shared.fetch_what_is_due(&mut schedule, urgency_of, &host, results);
        if has_news {
            shared.end_wait_for_keys(&schedule);
        }
        shared.review_downloads(&schedule, &host);
        drop((shared, host));
        message = messages.recv_timeout(TICK).ok();
        // Freeing a large policy is slow, so this thread holds the old policy until now. Then it
        // does the freeing, and no request does.
        drop(policy);
    }
}

impl Shared {
    /// Reloads if a file has changed. Returns false if it must look again, as one is being written.
    fn look_at_files(&self, host: &Host) -> bool {
        self.change_loader(|loader| {
            let changed: Vec<_> = loader.versions.iter().filter(|file| file.is_stale()).collect();
            if changed.iter().any(|file| file.is_settling()) {
                return false;
            }
            if let Some(path) = changed.first().map(|file| file.0.display().to_string()) {
                self.reload(&path, loader, host);
            }
            true
        })
    }

    fn reload(&self, path: &str, loader: &mut Loader, host: &Host) {
        self.take_reload(path, loader.read_files(&self.needs.load()), host);
    }

    fn take_reload(&self, path: &str, policy: Result<Policy, PolicyError>, host: &Host) {
        host.metrics().reload(policy.is_ok());
        match policy {
            Ok(policy) => {
                if policy.storage != host.storage {
                    let fixed = "store, ledger, name, store_timeout and table_size change only at a restart";
                    host.events.emit(EventKind::Warning, format!("{path}: {fixed}"));
                }
                self.put_in_force(policy, host);
                host.events.emit(EventKind::PolicyReloaded, format!("reloaded {path}"));
            }
            Err(error) => {
                let message = format!("{path} can't work, so the last good policy stays: {error}");
                host.events.emit(EventKind::PolicyRejected, message);
            }
        }
    }

    fn put_in_force(&self, policy: Policy, host: &Host) {
        host.wants_secret.fetch_or(policy.has_challenges, Relaxed);
        policy.warnings.iter().for_each(|warning| host.events.warn_once(warning.clone()));
        let policy = Arc::new(policy);
        self.policy.store(Arc::clone(&policy));
        host.learn_policy(&policy);
    }

    fn change_loader<R>(&self, change: impl FnOnce(&mut Loader) -> R) -> R {
        self.turn.with(Mutex::default, |turn| {
            let _turn = locked(turn);
            let mut loader = Loader::clone(&self.loader.load());
            let result = change(&mut loader);
            self.loader.store(Arc::new(loader));
            result
        })
    }
}
