//! Detecting a queue for the CPU: for the thread that serves requests.
//!
//! While that thread computes, it accepts no connections. So the queue is in the kernel, and each
//! request that does get in looks quick. A busy thread alone proves nothing, as one client that
//! sends request after request keeps it busy. It is an overload only if the queue also grows. A
//! limit on the rate of admissions then keeps the queue short.
//!
//! A WSGI server's queue for its workers is hidden in the same way. There each request's own wait
//! is measured, and stands in for the thread's load.

use super::Change;
use super::demand::{Demand, Standing};
use super::pool::LINGER;

const TICK: f64 = 0.05;
const BUSY: f64 = 0.9;
/// A wait of `LONG_WAIT` seconds is an overload if the queue grows for `TICKS` ticks.
const LONG_WAIT: f64 = 0.1;
const TICKS: u32 = 8;
/// A wait of this many seconds is an overload even if the queue doesn't grow, unless it shrinks.
const TOO_LONG: f64 = 1.0;
/// While a request's own wait is longer than this, the worker can't see how many want it, as they
/// are in the queue. It sheds nearly all until it has caught up.
const STALE: f64 = 0.5;
const WANTED_WAIT: f64 = 0.04;
/// At least this share of the capacity is admitted, however much time refusals take.
const LEAST_SHARE: f64 = 0.3;

/// What the system says of the thread that serves requests.
#[derive(Debug, Clone, Copy)]
pub struct ThreadLoad {
    /// The share of the time since the last look in which it has run, or waited for a core.
    pub busy: f64,
    /// How many connections wait to be accepted. `None` for a socket that doesn't say.
    pub backlog: Option<u32>,
}

#[derive(Debug, Default)]
pub(super) struct Processor {
    observed_at: f64,
    /// Since `observed_at`: the arrivals, the costly requests served, and the most arrivals with no
    /// response between them. Those were queued, as an event loop reads all that are ready first.
    arrived: u32,
    served: u32,
    longest_run: u32,
    run: u32,
    /// Arrivals a second, on average.
    arrival_rate: f64,
    capacity: f64,
    /// The shortest wait that was measured since `observed_at`.
    shortest_wait: Option<f64>,
    /// The latest request's wait, if waits are measured.
    latest_wait: Option<f64>,
    state: State,
    demand: Demand,
}

#[derive(Debug, Default)]
enum State {
    #[default]
    Calm,
    /// There has been a queue for `ticks` ticks, and `queue` is its shortest length in that time.
    Busy {
        ticks: u32,
        queue: u32,
    },
    Paced(Pace),
}

#[derive(Debug)]
struct Pace {
    rate: f64,
    least: f64,
    tokens: f64,
    filled_at: f64,
    shed_at: f64,
}

impl Processor {
    pub(super) fn is_in_doubt(&self) -> bool {
        !matches!(self.state, State::Calm)
    }

    pub(super) fn is_due(&self, now: f64) -> bool {
        now - self.observed_at >= TICK
    }

    pub(super) fn arrive(&mut self) {
        (self.arrived, self.run) = (self.arrived + 1, self.run + 1);
        self.longest_run = self.longest_run.max(self.run);
    }

    pub(super) fn leave(&mut self, is_costly: bool) {
        (self.served, self.run) = (self.served + u32::from(is_costly), 0);
    }

    pub(super) fn waited(&mut self, seconds: f64) {
        self.shortest_wait = Some(self.shortest_wait.map_or(seconds, |known| known.min(seconds)));
        self.latest_wait = Some(seconds);
    }

    /// Whether there is room for a request. The error says what is full.
    pub(super) fn admits(&mut self, priority: usize, now: f64) -> Result<(), Change> {
        let standing = self.demand.add(priority, self.capacity, now);
        let State::Paced(pace) = &mut self.state else { return Ok(()) };
        let burst = (pace.rate * 2.0 * TICK).max(4.0);
        pace.tokens = (pace.tokens + pace.rate * (now - pace.filled_at)).min(burst);
        pace.filled_at = now;
        let needed = match standing {
            Standing::FitsEasily => f64::NEG_INFINITY,
            _ if self.latest_wait.is_some_and(|wait| wait > STALE) => f64::INFINITY,
            Standing::Fits => f64::NEG_INFINITY,
            Standing::Marginal => 1.0,
            Standing::Last => burst / 2.0,
        };
        if pace.tokens < needed {
            pace.shed_at = now;
            let full = if self.latest_wait.is_some() {
                Change::WorkersFull
            } else {
                Change::ProcessorFull
            };
            return Err(full(self.capacity));
        }
        pace.tokens = (pace.tokens - 1.0).max(-burst);
        Ok(())
    }

    pub(super) fn observe(&mut self, load: Option<ThreadLoad>, now: f64) {
        let measured_wait = self.shortest_wait.take();
        let load_by_wait = measured_wait.map(|wait| ThreadLoad {
            busy: f64::from(wait > WANTED_WAIT / 2.0),
            backlog: Some((wait * self.arrival_rate) as u32),
        });
        let Some(ThreadLoad { busy, backlog }) = load_by_wait.or(load) else {
            // Another thread may still report the load. After a second without, stop shedding.
            if now - self.observed_at > 1.0 {
                (self.state, self.observed_at) = (State::Calm, now);
                (self.arrived, self.served, self.longest_run) = (0, 0, 0);
            }
            return;
        };
        let time = now - std::mem::replace(&mut self.observed_at, now);
        let rate_of = |count: &mut u32| f64::from(std::mem::take(count)) / time;
        let arrivals = rate_of(&mut self.arrived);
        let answers = rate_of(&mut self.served);
        let weight = (time / 0.4).min(1.0);
        self.arrival_rate += weight * (arrivals - self.arrival_rate);
        let queue = backlog.unwrap_or(0) + std::mem::take(&mut self.longest_run);
        let mut wait = measured_wait.unwrap_or(f64::from(queue) / self.arrival_rate.max(1.0));
        if backlog.is_none() {
            // Without a backlog to read, estimate the wait from how busy the thread is.
            wait = wait.max((busy - BUSY) * 1.5);
        }
        let is_busy = busy >= BUSY;
        // While paced, an idle thread's rate shows low demand, not low capacity.
        if is_busy || answers > self.capacity || !matches!(self.state, State::Paced(_)) {
            self.capacity += weight * (answers - self.capacity);
        }
        match &mut self.state {
            State::Paced(pace) if now - pace.shed_at > LINGER => self.state = State::Calm,
            State::Paced(pace) if is_busy => {
                let change = (1.0 + (WANTED_WAIT - wait) * 3.0).max(0.5);
                pace.rate = (self.capacity * change).max(pace.least);
            }
            State::Paced(pace) => pace.rate = (pace.rate * 1.2).min(1e6),
            _ if !is_busy || wait < LONG_WAIT => self.state = State::Calm,
            State::Busy { ticks, queue: first } if queue >= *first => {
                *ticks += 1;
                let is_growing = queue >= *first + *first / 4 + 8;
                let is_stuck = *ticks >= 3 * TICKS && (wait >= TOO_LONG || backlog.is_none());
                if *ticks >= TICKS && is_growing || is_stuck {
                    let least = (self.capacity * LEAST_SHARE).max(1.0);
                    let pace =
                        Pace { rate: least, least, tokens: 0.0, filled_at: now, shed_at: now };
                    self.state = State::Paced(pace);
                }
            }
            state => *state = State::Busy { ticks: 1, queue },
        }
    }
}
