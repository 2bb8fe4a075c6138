//! One server: its connection, its queue and its circuit breaker.
//!
//! Calls queue while a round trip is under way, and are sent together when it ends. If round trips
//! are slow, the queued calls start another trip without waiting for that end.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::pin::pin;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use redis::cmd;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use weirlock_core::policy::store_url::Endpoint;

use super::call::Call;
use super::connector::Link;
use super::keys::{TAGS, Tag};
use super::script;
use super::trip::{Routing, Trip, is_migrating, within};
use crate::fault::{Cause, Fault};

const MAX_QUEUED: usize = 16_384;

/// Keeps each script short, as Redis serves nobody else meanwhile.
const MAX_KEYS_IN_A_SCRIPT: usize = 512;
/// A cluster needs a script for each tag. The more calls a trip has, the more share each script.
const MAX_CALLS_IN_A_TRIP: usize = 2048;

/// A call waits for an earlier trip for at most 1/20 of `store_timeout`.
const TRIPS_IN_A_DEADLINE: u32 = 20;

const RETRY: Duration = Duration::from_millis(200);

/// If a server fails again about this soon after it came back, the node waits this long before it
/// reconnects.
const FLAPPING: Duration = Duration::from_secs(1);

#[derive(Debug, Clone)]
pub(super) enum State {
    /// A connection is being made, and none has failed. Calls queue.
    Starting,
    Up,
    /// The breaker is open: calls fail at once.
    Down(Fault),
}

/// What a node needs from the router that owns it.
pub(super) trait Owner: Routing {
    /// One of the tags that are routed to `node`.
    fn a_tag_of(&self, node: &Node) -> Option<Tag>;
    /// Hears that a node's state has changed.
    fn review(&self);
}

pub(super) struct Node {
    pub(super) endpoint: Endpoint,
    pub(super) state: RefCell<State>,
    queue: RefCell<VecDeque<Call>>,
    wake: Notify,
    retired: Cell<bool>,
}

impl Node {
    pub(super) fn start(endpoint: Endpoint, router: &Rc<impl Owner>) -> Rc<Self> {
        let node = Rc::new(Self {
            endpoint,
            state: RefCell::new(State::Starting),
            queue: RefCell::default(),
            wake: Notify::new(),
            retired: Cell::new(false),
        });
        tokio::task::spawn_local(Rc::clone(&node).run(Rc::clone(router)));
        node
    }

    pub(super) fn send(&self, call: Call) {
        let refusal = match &*self.state.borrow() {
            State::Down(fault) => Some(fault.clone()),
            _ if self.queue.borrow().len() < MAX_QUEUED => None,
            _ => Some(Fault::new(Cause::Overload, "too many decisions are waiting for Redis")),
        };
        if let Some(fault) = refusal {
            return call.finish(Err(fault));
        }
        self.queue.borrow_mut().push_back(call);
        self.wake.notify_one();
    }

    /// Ends the node once its queue is empty.
    pub(super) fn retire(&self) {
        self.retired.set(true);
        self.wake.notify_one();
    }

    async fn run(self: Rc<Self>, router: Rc<impl Owner>) {
        let mut last_failure: Option<Instant> = None;
        for attempt in 0_u64.. {
            let (fault, was_up) = match self.connect_in_time(&*router).await {
                Err(fault) => (fault, false),
                Ok(link) => {
                    // The name may have led to another server than last time.
                    router.connector().generation.fetch_add(attempt.min(1), Relaxed);
                    self.state.replace(State::Up);
                    router.review();
                    match self.serve(link, &router).await {
                        Ok(()) if self.retired.get() => return,
                        // Providers close idle connections, which is no outage.
                        Ok(()) => {
                            self.state.replace(State::Starting);
                            continue;
                        }
                        Err(fault) => (fault, true),
                    }
                }
            };
            let fault = fault.at(&self.endpoint);
            self.state.replace(State::Down(fault.clone()));
            router.review();
            self.queue.take().into_iter().for_each(|call| call.finish(Err(fault.clone())));
            if self.retired.get() {
                return;
            } else if !was_up {
                sleep(RETRY).await;
            } else if last_failure
                .replace(Instant::now())
                .is_some_and(|at| at.elapsed() < 2 * FLAPPING)
            {
                sleep(FLAPPING).await;
            }
        }
    }

    /// Meanwhile, each queued call fails at its own deadline.
    async fn connect_in_time(&self, router: &impl Owner) -> Result<Link, Fault> {
        let patience = router.connector().control_timeout();
        let mut connecting = pin!(self.connect(router));
        let give_up = Instant::now() + patience;
        while Instant::now() < give_up {
            let next = self.fail_overdue(router).map_or(give_up, |deadline| deadline.min(give_up));
            tokio::select! {
                biased;
                result = within(next, connecting.as_mut()) => if let Some(result) = result { return result },
                () = self.wake.notified() => {}
            }
        }
        Err(Fault::timeout(patience))
    }

    /// A connection on which a decision has just worked, within the deadline.
    async fn connect(&self, router: &impl Owner) -> Result<Link, Fault> {
        let connector = router.connector();
        let (mut connection, task) = connector.connect(&self.endpoint).await?;
        // A server that wants a password hangs up on a long command, without saying why.
        if let Err(fault) =
            cmd("PING").exec_async(&mut connection).await.map_err(|e| connector.fault(&e))
            && fault.cause != Cause::Permission
        {
            return Err(fault);
        }
        if let Some(tag) = router.a_tag_of(self) {
            let probe = script::probe(&connector.keys, tag);
            let reply = timeout(connector.timeout, probe.exec_async(&mut connection)).await;
            if let Err(error) = reply.map_err(|_| Fault::timeout(connector.timeout))?
                && !(connector.learn_from(&error) || is_migrating(&error))
            {
                return Err(connector.fault(&error));
            }
        }
        Ok((connection, task))
    }

    /// Serves until the node is retired, the server closes an idle connection, or a trip fails.
    async fn serve(
        &self,
        (connection, mut task): Link,
        router: &Rc<impl Owner>,
    ) -> Result<(), Fault> {
        let spacing = router.connector().timeout / TRIPS_IN_A_DEADLINE;
        let opened = Instant::now();
        let mut next_trip = Instant::now();
        let mut trips = JoinSet::new();
        let endpoint = Rc::new(self.endpoint.clone());
        let sent_variants = Rc::default();
        let trip = Trip { connection, endpoint, sent_variants, router: Rc::clone(router) };
        let fault = loop {
            let deadline = self.fail_overdue(&**router);
            if deadline.is_some() && (trips.is_empty() || Instant::now() >= next_trip) {
                next_trip = Instant::now() + spacing;
                trips.spawn_local(trip.clone().make(self.next_trip()));
                continue;
            } else if trips.is_empty() && self.retired.get() {
                return Ok(());
            }
            let alarm = deadline.map_or(next_trip, |deadline| deadline.min(next_trip));
            tokio::select! {
                biased;
                Some(ended) = trips.join_next() => if let Ok(Err(fault)) = ended { break fault },
                _ = task.join_next(), if trips.is_empty() => match opened.elapsed() > FLAPPING / 2 {
                    true => return Ok(()),
                    false => break Fault::new(Cause::Connection, "the connection failed (it was closed)"),
                },
                () = self.wake.notified(), if deadline.is_none() => {}
                () = sleep_until(alarm), if deadline.is_some() => {}
            }
        };
        // The other trips fail by themselves, as their connection goes.
        trips.detach_all();
        Err(fault)
    }

    /// Fails the queued calls whose time is up, and returns the next one's deadline.
    fn fail_overdue(&self, router: &impl Owner) -> Option<Instant> {
        loop {
            let overdue =
                self.queue.borrow_mut().pop_front_if(|call| call.deadline <= Instant::now());
            let Some(call) = overdue else {
                break self.queue.borrow().front().map(|call| call.deadline);
            };
            call.finish(Err(Fault::timeout(router.connector().timeout).at(&self.endpoint)));
        }
    }

    /// The calls for one round trip, with those that can share a script next to each other.
    fn next_trip(&self) -> Vec<Call> {
        let mut queue = self.queue.borrow_mut();
        let mut keys_by_tag = [0; TAGS];
        let fitting = queue.iter().take(MAX_CALLS_IN_A_TRIP).take_while(|call| {
            let keys = &mut keys_by_tag[call.route()];
            let had_room = *keys < MAX_KEYS_IN_A_SCRIPT;
            *keys +=
                call.query.plan.charges.len() + 1 + usize::from(call.query.plan.scoring.is_some());
            had_room
        });
        let count = fitting.count();
        let mut calls: Vec<_> = queue.drain(..count).collect();
        calls.sort_by_cached_key(|call| (call.tag, call.asking));
        calls
    }
}
