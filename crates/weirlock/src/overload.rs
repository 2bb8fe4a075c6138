//! Load shedding for `[overload]`: runs this process's controller, and gives it the time and the
//! system's load.

use std::cell::Cell;
use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use quick_cache::sync::Cache;
use weirlock_core::overload::{Change, Controller, Ending, RouteKeys, Sender, ThreadLoad, Ticket};
use weirlock_core::text::quoted;
use weirlock_core::{Request, Subject};
use weirlock_table::system::{listen_backlog, thread_busy_time};

use crate::runtime::per_process::PerProcess;
use crate::telemetry::events::{EventKind, Events};

/// Requests with a longer body are not timed, because the client decides how long an upload takes.
const MAX_MEASURED_BODY_LENGTH: u64 = 64 << 10;
const REMEMBERED: usize = 16_384;
/// For how many seconds, at most, a client's identity and risk are remembered.
const MEMORY: u64 = 10;

thread_local! {
    /// When this thread last looked at its busy time, and what that was.
    static LAST_LOOK: Cell<Option<(Instant, Duration)>> = const { Cell::new(None) };
}

pub(crate) struct Shedder {
    events: Arc<Events>,
    state: PerProcess<Arc<State>>,
}

struct State {
    controller: Mutex<Controller>,
    started: Instant,
    hasher: RandomState,
    /// The sender of each recent request, by a hash of its address, path, query and headers. A
    /// repeat of the request can then be shed without calling `identify` again.
    senders: Cache<u64, Sender>,
    /// When each client's risk was last seen to be notable.
    risky: Cache<u64, Instant>,
}

impl State {
    fn with<T>(&self, work: impl FnOnce(&mut Controller, f64) -> T) -> T {
        let mut controller = self.controller.lock().unwrap_or_else(PoisonError::into_inner);
        work(&mut controller, self.started.elapsed().as_secs_f64())
    }
}

impl Shedder {
    pub(crate) fn new(events: &Arc<Events>) -> Self {
        Self { events: Arc::clone(events), state: PerProcess::new() }
    }

    pub(crate) fn arrive(&self, request: &impl Request) -> InFlight {
        let start = || {
            let senders = Cache::new(REMEMBERED);
            let risky = Cache::new(REMEMBERED);
            Arc::new(State {
                controller: Default::default(),
                started: Instant::now(),
                hasher: Default::default(),
                senders,
                risky,
            })
        };
        let keys = RouteKeys::new(request.method(), request.inner_path());
        let state = self.state.with(start, Arc::clone);
        let is_measured = !is_upload(request);
        let queue_time = request.queue_time();
        let (ticket, change) = state.with(|controller, now| {
            if let Some(time) = queue_time {
                controller.waited(time.as_secs_f64());
            }
            if controller.wants_load(now) {
                controller.observe(thread_load(), now);
            }
            (controller.arrive(keys, is_measured, now), controller.take_change())
        });
        self.report(change, request);
        InFlight { state, ticket: Some(ticket), head: None }
    }

    pub(crate) fn admits(
        &self,
        in_flight: &mut InFlight,
        sender: Sender,
        request: &impl Request,
    ) -> bool {
        let Some(ticket) = &mut in_flight.ticket else { return true };
        ticket.is_in_doubt = false;
        let ask = |c: &mut Controller, now| (c.admits(ticket, sender, now), c.take_change());
        let (is_admitted, change) = in_flight.state.with(ask);
        self.report(change, request);
        is_admitted
    }

    fn report(&self, change: Option<Change>, request: &impl Request) {
        let message = match change {
            None => return,
            Some(Change::RouteFull(rate)) => {
                let route = quoted(&format!("{} {}", request.method(), request.path()));
                format!("overload began cause=queue route={route} served_per_second={rate:.0}")
            }
            Some(Change::ProcessorFull(rate)) => {
                format!("overload began cause=cpu served_per_second={rate:.0}")
            }
            Some(Change::WorkersFull(rate)) => {
                format!("overload began cause=workers served_per_second={rate:.0}")
            }
            Some(Change::Over(count)) => format!("overload ended shed={count}"),
        };
        self.events.emit(EventKind::Overload, message);
    }
}

/// A request that the controller counts, until it ends or this is dropped.
pub(crate) struct InFlight {
    state: Arc<State>,
    ticket: Option<Ticket>,
    head: Option<u64>,
}

impl InFlight {
    /// Whether it has yet to be admitted.
    pub(crate) fn is_in_doubt(&self) -> bool {
        self.ticket.as_ref().is_some_and(|ticket| ticket.is_in_doubt)
    }

    /// The sender of a recent request with the same address, path, query and headers.
    pub(crate) fn recall_sender(
        &mut self,
        address: Subject,
        request: &impl Request,
    ) -> Option<Sender> {
        let mut hasher = self.state.hasher.build_hasher();
        (self.state.started.elapsed().as_secs() / MEMORY, address).hash(&mut hasher);
        (request.path(), request.query()).hash(&mut hasher);
        request.each_header(&mut |name, value| (name, value).hash(&mut hasher));
        self.state.senders.get(self.head.insert(hasher.finish()))
    }

    /// `rank` is told whether the client has lately been risky.
    pub(crate) fn sender(&self, client: Subject, rank: impl FnOnce(bool) -> usize) -> Sender {
        let id = self.state.hasher.hash_one(client);
        let is_risky = self.state.risky.get(&id).is_some_and(|at| at.elapsed().as_secs() < MEMORY);
        let sender = Sender { id, rank: rank(is_risky) };
        if let Some(head) = self.head {
            self.state.senders.insert(head, sender);
        }
        sender
    }

    pub(crate) fn note_client(&mut self, client: Subject) {
        if let Some(ticket) = &mut self.ticket {
            ticket.sent_by(self.state.hasher.hash_one(client));
        }
    }

    pub(crate) fn note_risk(&self, client: Subject) {
        self.state.risky.insert(self.state.hasher.hash_one(client), Instant::now());
    }

    /// Only the first call counts.
    pub(crate) fn end(&mut self, ending: Ending) {
        if let Some(ticket) = self.ticket.take() {
            self.state.with(|controller, now| controller.leave(ticket, ending, now));
        }
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.end(Ending::Abandoned);
    }
}

fn is_upload(request: &impl Request) -> bool {
    let length = || str::from_utf8(&request.header("content-length")?).ok()?.parse::<u64>().ok();
    !matches!(request.method(), "GET" | "HEAD")
        && length().map_or_else(
            || request.header("transfer-encoding").is_some(),
            |length| length > MAX_MEASURED_BODY_LENGTH,
        )
}

/// This thread's load. It needs two calls from the same thread, 40 ms to 5 seconds apart.
fn thread_load() -> Option<ThreadLoad> {
    let now = Instant::now();
    let busy_time = thread_busy_time()?;
    let (then, earlier) =
        LAST_LOOK.get().filter(|(then, _)| (now - *then).as_secs() < 5).or_else(|| {
            LAST_LOOK.set(Some((now, busy_time)));
            None
        })?;
    // The kernel updates a thread's busy time only every few milliseconds.
    if (now - then).as_millis() < 40 {
        return None;
    }
    LAST_LOOK.set(Some((now, busy_time)));
    let busy = busy_time.saturating_sub(earlier).div_duration_f64(now - then).min(1.0);
    Some(ThreadLoad { busy, backlog: if busy > 0.8 { listen_backlog() } else { Some(0) } })
}
