//! The syncer thread. It copies the operator's entries from Redis to the host's table, where they
//! hold through an outage, and writes this process's rules and outbox to Redis. It also agrees on the secret
//! for passes, surveys Redis, and posts the statistics.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use weirlock_core::time::{Millis, SECOND};

use super::activity::Activity;
use super::connector::Connector;
use super::control::{CATALOG, RedisControl};
use super::survey::Survey;
use crate::fault::{Cause, Fault};
use crate::host::Host;
use crate::host::outbox::{MAX_WAITING, Message, SharedText};
use crate::host::rules::Publisher;
use crate::host::stats_writer::StatsWriter;
use crate::random::random;
use crate::runtime::under_way::Call;

/// Twice a second, so that a change reaches every host within one second.
const POLL: Duration = Duration::from_millis(500);

/// One of an idle host's workers polls this often, so that the host has the bans in an outage.
const IDLE_POLL: Millis = 25 * SECOND;

pub(super) struct Syncer {
    control: RedisControl,
    activity: Arc<Activity>,
    /// Set after the first poll, even if that has failed.
    has_polled: Arc<AtomicBool>,
    started_at: Instant,
    polled_at: Option<Instant>,
    agreed_at: Option<Instant>,
    is_busy: bool,
    has_failed: bool,
    has_lists_to_publish: bool,
    unpublished: HashMap<String, Millis>,
    unshared: VecDeque<(SharedText, Call)>,
    publisher: Publisher,
    survey: Survey,
    stats_writer: StatsWriter,
}

impl Syncer {
    pub(super) fn new(
        connector: &Arc<Connector>,
        host: &Host,
        activity: &Arc<Activity>,
        has_polled: &Arc<AtomicBool>,
    ) -> Self {
        Self {
            control: RedisControl::new(connector, host.clock.clone()),
            activity: Arc::clone(activity),
            has_polled: Arc::clone(has_polled),
            started_at: Instant::now(),
            polled_at: None,
            agreed_at: None,
            is_busy: true,
            has_failed: false,
            has_lists_to_publish: false,
            unpublished: HashMap::new(),
            unshared: VecDeque::new(),
            publisher: Publisher::default(),
            survey: Survey::default(),
            stats_writer: StatsWriter::default(),
        }
    }

    /// Does what is due, and then waits for a message or the next poll. So it asks for no pause.
    pub(super) fn step(&mut self, host: &Host) -> Duration {
        if self.time_to_poll().is_zero() || self.activity.is_waking() {
            self.poll(host);
        }
        let due = self.publisher.due(host, self.is_busy);
        self.has_lists_to_publish |= !due.is_empty();
        self.unpublished.extend(due);
        if let Err(fault) = self.publish(host) {
            self.warn(host, "`weirlock why` can't work", &fault);
        }
        if let Err(fault) = self.stats_writer.write(host, &mut self.control, !self.is_busy) {
            self.warn(host, "the dashboard gets no statistics", &fault);
        }
        for message in host.outbox.take(self.time_to_poll()) {
            match message {
                Message::Line(line) if self.unpublished.len() < MAX_WAITING => {
                    self.unpublished.extend([line]);
                }
                Message::Text(text, call) if self.unshared.len() < MAX_WAITING => {
                    self.unshared.push_back((text, call));
                }
                Message::Leave(_call) => {
                    // If this fails, the dashboard lists the worker for a little longer.
                    let _ = self.stats_writer.write_now(host, &mut self.control, false);
                }
                Message::Line(_) | Message::Text(..) | Message::Wake => {}
            }
        }
        Duration::ZERO
    }

    fn time_to_poll(&self) -> Duration {
        self.polled_at.map_or(Duration::ZERO, |at| POLL.saturating_sub(at.elapsed()))
    }

    fn poll(&mut self, host: &Host) {
        host.follow_table_file();
        self.is_busy = self.activity.wants_a_look();
        self.polled_at = Some(Instant::now());
        // A poll that has failed is repeated, or an outage at start-up would leave no bans.
        if !self.is_busy && !self.has_failed && host.has_polled_entries() {
            return;
        }
        host.mark_entries_polled(IDLE_POLL);
        let result = host.entries.update(&mut self.control).and(self.agree_on_secret(host));
        self.activity.catch_up();
        if host.entries.take_loss() {
            host.record_loss();
        }
        if result.is_ok() {
            // A failure is tried again at the next poll.
            let _ = self.survey.make_if_due(&mut self.control, host, self.is_busy);
        }
        self.has_polled.store(true, Relaxed);
        self.has_failed = result.is_err();
        if let Err(fault) = result {
            self.warn(host, "manual bans or passes can't work", &fault);
        }
    }

    /// Warns of faults that the I/O thread can't see. It stays silent for a moment after the start,
    /// so that the I/O thread can report an outage first.
    fn warn(&self, host: &Host, effect: &str, fault: &Fault) {
        let is_own = matches!(fault.cause, Cause::Permission | Cause::Table);
        if is_own && self.started_at.elapsed() > 2 * POLL && host.health.is_healthy() {
            host.events.warn_once(format!("{effect}: {fault}"));
        }
    }

    fn publish(&mut self, host: &Host) -> Result<(), Fault> {
        // Stop after a while, so that a long queue doesn't delay the next poll.
        let started = Instant::now();
        while started.elapsed() < POLL / 2
            && let Some((text, _)) = self.unshared.front()
        {
            self.control.set_text(text)?;
            self.unshared.pop_front();
        }
        if self.has_lists_to_publish
            && let Some(policy) = host.rules.policy()
        {
            self.control.keep_lists(&policy)?;
            self.has_lists_to_publish = false;
        }
        if !self.unpublished.is_empty() {
            self.control.publish(CATALOG, &self.unpublished)?;
            self.unpublished.clear();
            // Lets lines gather, should there be a new one for every request.
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    /// Offers Redis the last known secret in case it has none, so that passes survive a restart of
    /// Redis.
    fn agree_on_secret(&mut self, host: &Host) -> Result<(), Fault> {
        let is_due = self.agreed_at.is_none_or(|at| self.is_busy && at.elapsed() > 4 * POLL);
        if is_due && host.wants_secret.load(Relaxed) {
            let new = || format!("{:032x}{:032x}", random(), random()).into();
            let proposal = host.shared_secret.load_full().unwrap_or_else(new);
            host.shared_secret.store(Some(self.control.agree_on("secret", &proposal)?.into()));
            self.agreed_at = Some(Instant::now());
        }
        Ok(())
    }
}
