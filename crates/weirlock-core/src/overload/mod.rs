//! The policy's `[overload]`: noticing that the app can't keep up, and choosing whom to shed.
//!
//! Work can queue in two places. If it waits for a pool of threads or connections, a route's
//! responses get slower and slower: each route's [`Pool`] detects that. If it waits for the CPU or
//! for a WSGI server's workers, requests queue before any door sees them: the one [`Processor`]
//! detects that. Each estimates what the app can serve, and [`Demand`] says whose requests fit into
//! that.
//!
//! Times are in seconds, from any start.

mod demand;
mod onset;
mod pool;
mod processor;
mod regulars;
mod routes;
mod usage;

use self::demand::priority;
use self::pool::{Pool, Sample};
use self::processor::Processor;
pub use self::processor::ThreadLoad;
use self::regulars::Regulars;
use self::routes::Pools;
pub use self::routes::RouteKeys;
use self::usage::Usage;
use crate::request::route::Routes;
use crate::{Caller, Mode};

/// Routes faster than this are not shed to save CPU, as a refusal costs nearly as much.
const CHEAP: f64 = 0.000_5;

/// The policy's `[overload]`.
#[derive(Debug, Clone)]
pub struct OverloadPolicy {
    /// Whether requests are shed, or that is only reported.
    pub mode: Mode,
    /// The status of a request that is shed.
    pub status: u16,
    /// In lower case, the most important first.
    pub(crate) tiers: Vec<String>,
    pub(crate) protect: Routes,
}

impl OverloadPolicy {
    /// Whether requests for this path within the app are never shed.
    pub fn protects(&self, method: &str, path: &str) -> bool {
        self.protect.match_plainly(method, path)
    }

    /// A client's rank. The lowest is served first.
    pub fn rank(&self, caller: Option<&Caller>, has_pass: bool, is_risky: bool) -> usize {
        let tier = caller.and_then(Caller::tier).unwrap_or_default();
        let listed = self.tiers.iter().position(|listed| listed.eq_ignore_ascii_case(tier));
        match (caller, has_pass) {
            _ if is_risky => self.tiers.len() + 3,
            (Some(_), _) => listed.unwrap_or(self.tiers.len()),
            (None, true) => self.tiers.len() + 1,
            (None, false) => self.tiers.len() + 2,
        }
    }
}

/// Who has sent a request.
#[derive(Debug, Clone, Copy)]
pub struct Sender {
    /// A hash of its subject, which no client can predict.
    pub id: u64,
    /// See [`OverloadPolicy::rank`].
    pub rank: usize,
}

/// A request between its arrival and the start of its response.
#[derive(Debug)]
pub struct Ticket {
    pool: u64,
    /// The request's route keys that have no pool of their own yet.
    candidates: [Option<u64>; 2],
    arrived_at: f64,
    /// How many requests were in flight in its pool when it arrived.
    ahead: u32,
    /// Whether its latency measures the app. An upload's depends on the client, so it doesn't.
    is_measured: bool,
    /// The sender's id, and the seconds of work that the sender has been charged.
    charged: Option<(u64, f64)>,
    /// The sender's id, if the request has arrived without any sign of overload.
    calm_sender: Option<u64>,
    /// Whether there are signs of overload, so that [`Controller::admits`] must be asked.
    pub is_in_doubt: bool,
}

impl Ticket {
    /// Names the sender of a request that needs no admission. If it is answered in time, that
    /// sender is preferred to newcomers in a later overload.
    pub fn sent_by(&mut self, id: u64) {
        if self.charged.is_none() {
            self.calm_sender = Some(id);
        }
    }
}

/// How a request has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// The app has answered with this status.
    Answered(u16),
    /// The client has gone.
    Abandoned,
    /// It was refused, or made to wait.
    Withdrawn,
}

/// The start or the end of an overload.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Change {
    /// Requests have begun to queue for a route, which serves this many a second.
    RouteFull(f64),
    /// Requests have begun to queue for the CPU, which serves this many a second.
    ProcessorFull(f64),
    /// Requests have begun to queue for a server's workers, of which this one serves so many a
    /// second.
    WorkersFull(f64),
    /// The overload has ended everywhere, after this many requests were shed.
    Over(u64),
}

/// One process's view of its app's load. Its size is bounded, however many clients come.
#[derive(Debug, Default)]
pub struct Controller {
    pools: Pools,
    processor: Processor,
    usage: Usage,
    regulars: Regulars,
    /// During an overload: when a request was last shed, and how many have been.
    episode: Option<(f64, u64)>,
    change: Option<Change>,
}

impl Controller {
    /// Records a request's arrival. Each ticket must be passed to [`Self::leave`].
    pub fn arrive(&mut self, keys: RouteKeys, is_measured: bool, now: f64) -> Ticket {
        let (key, candidates) = self.pools.find(keys);
        let pool = self.pools.get(key);
        let ahead = pool.arrive(is_measured, now);
        self.processor.arrive();
        let is_in_doubt = pool.is_in_doubt() || self.processor.is_in_doubt();
        if let Some((_, count)) = self.episode.take_if(|&mut (last, _)| now - last > pool::LINGER) {
            self.change = Some(Change::Over(count));
        }
        Ticket {
            pool: key,
            candidates,
            arrived_at: now,
            ahead,
            is_measured,
            charged: None,
            calm_sender: None,
            is_in_doubt,
        }
    }

    /// Whether there is room for the request. Ask once at most.
    pub fn admits(&mut self, ticket: &mut Ticket, sender: Sender, now: f64) -> bool {
        let is_regular = self.regulars.asks(sender.id, now);
        let priority = priority(sender.rank, is_regular, self.usage.level(sender.id, now));
        let pool: &mut Pool = self.pools.get(ticket.pool);
        let is_cheap = pool.base().is_none_or(|base| base < CHEAP);
        let refusal = match pool.admits(priority, now) {
            Ok(()) if is_cheap => None,
            Ok(()) => self.processor.admits(priority, now).err(),
            Err(capacity) => Some(Change::RouteFull(capacity)),
        };
        if refusal.is_some() {
            let earlier = self.episode.map(|(_, count)| count);
            self.change = if earlier.is_none() { refusal } else { self.change };
            self.episode = Some((now, earlier.unwrap_or(0) + 1));
            return false;
        }
        let estimate = pool.base().unwrap_or(CHEAP);
        self.usage.add(sender.id, estimate, now);
        ticket.charged = Some((sender.id, estimate));
        true
    }

    /// Records how a request has ended.
    pub fn leave(&mut self, ticket: Ticket, ending: Ending, now: f64) {
        let latency = now - ticket.arrived_at;
        let pool = self.pools.get(ticket.pool);
        if ticket.is_measured {
            pool.leave(Sample { latency, ahead: ticket.ahead }, ending, now);
        }
        if let (Some((id, estimate)), false) = (ticket.charged, ending == Ending::Withdrawn) {
            // Time in the queue is not this client's fault, so it isn't charged.
            self.usage.add(id, (latency - pool.wait() - estimate).max(0.0), now);
        }
        if let Ending::Answered(status) = ending {
            self.processor.leave(pool.base().is_some_and(|base| base >= CHEAP));
            if status < 400 {
                if let Some(id) = ticket.calm_sender
                    && !pool.is_late(latency)
                {
                    self.regulars.served(id, now);
                }
                self.pools.count_success(ticket.candidates, latency, now);
            }
        }
    }

    /// Records how long a request has waited inside its server, if that can be measured. Call it
    /// before [`Self::observe`].
    pub fn waited(&mut self, seconds: f64) {
        self.processor.waited(seconds);
    }

    /// Whether it is time for [`Self::observe`].
    pub fn wants_load(&self, now: f64) -> bool {
        self.processor.is_due(now)
    }

    /// Records how busy the thread that serves requests is, if that is known.
    pub fn observe(&mut self, load: Option<ThreadLoad>, now: f64) {
        self.processor.observe(load, now);
    }

    /// What has changed since the last call.
    pub fn take_change(&mut self) -> Option<Change> {
        self.change.take()
    }
}
