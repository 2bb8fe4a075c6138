//! Detecting a queue for whatever one route needs, such as threads or connections.
//!
//! A slow route need not be overloaded. A queue shows three signs together: even the quickest
//! response gets slower, all responses take about the same time, and more and more requests are in
//! flight. Long polls, slow clients, a cold start and a pause each lack one of these signs.
//! [`Onset`] sees a steep flood sooner.
//!
//! Once there is a queue, a cap on requests in flight keeps it short. By Little's law, the cap is
//! the rate of responses times the time that one should take. A probe measures that time: for a
//! moment the cap is so low that nothing queues.

use arrayvec::ArrayVec;

use super::Ending;
use super::demand::{Demand, Standing};
use super::onset::{Answer, Flood, Onset};

/// A window of samples ends once it has lasted `WINDOW` seconds and has `SAMPLES` responses.
const WINDOW: f64 = 0.1;
const SAMPLES: u32 = 10;
/// Under a cap, a window also ends after this time, however few samples it has.
const MAX_WINDOW: f64 = 1.0;
/// The target time in the queue: this long, or half of the route's own time if that is more.
const SHORTEST_MARGIN: f64 = 0.05;
/// If a route stays slow for this long without a growing queue, that becomes its normal time.
const SETTLING: f64 = 10.0;
/// The cap stays for this long after the last request that it has shed.
pub(super) const LINGER: f64 = 5.0;
/// A probe lasts this many windows. It is given up after `MAX_PROBE_LENGTH` plus three times the
/// route's own time.
const PROBE_WINDOWS: u32 = 2;
const MAX_PROBE_LENGTH: f64 = 2.5;
const SMALLEST_CAP: f64 = 4.0;
/// While the queue from the onset of a flood drains, few may join it if it is longer than this time.
const MAX_DRAINING_WAIT: f64 = 0.8;

#[derive(Debug, Clone, Copy)]
pub(super) struct Sample {
    pub(super) latency: f64,
    /// How many requests were in flight when this one arrived.
    pub(super) ahead: u32,
}

#[derive(Debug, Default)]
pub(super) struct Pool {
    in_flight: u32,
    used_at: f64,
    /// When the request that was answered last had arrived.
    last_arrival: f64,
    window: Window,
    /// How long the quickest answer takes without a queue.
    base: Option<f64>,
    /// How much longer than `base` the quickest answer took in the last window.
    wait: f64,
    /// Answers a second.
    capacity: f64,
    state: State,
    onset: Onset,
    demand: Demand,
}

#[derive(Debug, Default)]
struct Window {
    since: f64,
    count: u32,
    answered: u32,
    total: f64,
    /// The quickest few, in order.
    quickest: ArrayVec<Sample, 16>,
}

impl Window {
    fn add(&mut self, sample: Sample) {
        let place = self.quickest.partition_point(|other| other.latency <= sample.latency);
        if place < self.quickest.capacity() {
            self.quickest.truncate(self.quickest.capacity() - 1);
            self.quickest.insert(place, sample);
        }
        (self.count, self.total) = (self.count + 1, self.total + sample.latency);
    }

    /// The quickest sample after skipping the first tenth, which may have come from a cache.
    fn quick(&self) -> Sample {
        self.quickest[(self.count as usize / 10).min(self.quickest.len() - 1)]
    }
}

#[derive(Debug, Default)]
enum State {
    #[default]
    Calm,
    /// The route is slow. `latency` and `in_flight` are from the window that later ones must
    /// exceed.
    Slow {
        since: f64,
        latency: f64,
        in_flight: u32,
        windows: u32,
    },
    /// A steep flood has likely begun. Only those who ask for more than their share are shed.
    Flooded,
    Capped(Cap),
}

#[derive(Debug)]
struct Cap {
    size: f64,
    shed_at: f64,
    /// When an answer last came in good time.
    timely_at: f64,
    probe: Option<Probe>,
    /// After the onset of a steep flood: the latest time at which its queue should be gone.
    drains_by: Option<f64>,
}

#[derive(Debug)]
struct Probe {
    since: f64,
    until: f64,
    /// How many windows have measured requests that arrived during the probe.
    windows: u32,
    base: f64,
}

impl Cap {
    fn probing(capacity: f64, base: f64, now: f64) -> Self {
        let until = now + MAX_PROBE_LENGTH + 3.0 * base;
        let probe = Some(Probe { since: now, until, windows: 0, base: f64::INFINITY });
        Self {
            size: (capacity * base / 2.0).max(SMALLEST_CAP),
            shed_at: now,
            timely_at: now,
            probe,
            drains_by: None,
        }
    }

    /// It needs no probe, because the route's own time was measured just before the flood.
    fn draining(capacity: f64, base: f64, in_flight: u32, now: f64) -> Self {
        let drains_by = now + 2.0 * f64::from(in_flight) / capacity;
        Self {
            size: (capacity * (base + margin(base))).max(SMALLEST_CAP),
            shed_at: now,
            timely_at: now,
            probe: None,
            drains_by: Some(drains_by),
        }
    }
}

impl Pool {
    pub(super) fn new(base: f64, now: f64) -> Self {
        Self { base: Some(base), used_at: now, ..Self::default() }
    }

    pub(super) fn base(&self) -> Option<f64> {
        self.base
    }

    pub(super) fn wait(&self) -> f64 {
        self.wait
    }

    pub(super) fn is_in_doubt(&self) -> bool {
        !matches!(self.state, State::Calm) || self.onset.flood() != Flood::Unseen
    }

    pub(super) fn is_late(&self, latency: f64) -> bool {
        self.base.is_some_and(|base| latency > base + margin(base))
    }

    pub(super) fn is_idle_since(&self, moment: f64) -> bool {
        self.in_flight == 0 && self.used_at < moment
    }

    /// Records an arrival, and returns how many requests were already in flight.
    pub(super) fn arrive(&mut self, is_measured: bool, now: f64) -> u32 {
        if matches!(&self.state, State::Capped(cap) if now - cap.shed_at > LINGER) {
            self.state = State::Calm;
            self.onset = Onset::default();
        }
        let ahead = self.in_flight;
        self.in_flight += u32::from(is_measured);
        self.used_at = now;
        if is_measured && !matches!(self.state, State::Capped(_)) {
            self.onset.arrive();
            if self.onset.flood() == Flood::Likely {
                self.state = State::Flooded;
            }
        }
        ahead
    }

    /// Whether there is room for a request. The error holds the capacity, in requests a second.
    pub(super) fn admits(&mut self, priority: usize, now: f64) -> Result<(), f64> {
        // Admit less while the queue is long, in case the capacity has fallen.
        let base = self.base.unwrap_or_default();
        let share = ((base + 2.0 * margin(base)) / (base + self.wait)).clamp(0.7, 1.0);
        let standing = self.demand.add(priority, share * self.capacity, now);
        let cap = match (&mut self.state, standing) {
            (State::Capped(cap), _) => cap,
            (State::Flooded, Standing::Marginal | Standing::Last) => return Err(self.capacity),
            _ => return Ok(()),
        };
        cap.probe.take_if(|probe| now > probe.until);
        cap.drains_by.take_if(|time| now > *time);
        let most = match standing {
            // A probe needs the queue to drain, so only `FitsEasily` stays uncapped during one.
            Standing::Fits if cap.probe.is_some() => 2.0 * cap.size + SMALLEST_CAP,
            Standing::Fits if cap.drains_by.is_some() => {
                (self.capacity * MAX_DRAINING_WAIT).max(2.0 * cap.size + SMALLEST_CAP)
            }
            // No number of other clients' slow requests can shut these out.
            Standing::FitsEasily | Standing::Fits => f64::INFINITY,
            Standing::Marginal => cap.size,
            Standing::Last => 0.75 * cap.size,
        };
        if f64::from(self.in_flight) <= most {
            return Ok(());
        }
        cap.shed_at = now;
        Err(self.capacity)
    }

    pub(super) fn leave(&mut self, sample: Sample, ending: Ending, now: f64) {
        self.in_flight -= 1;
        let is_telling = match ending {
            // A 4xx is often sent before the request reaches the queue, so it measures nothing.
            Ending::Answered(status) => !(400..500).contains(&status),
            Ending::Abandoned => self.is_late(sample.latency),
            Ending::Withdrawn => false,
        };
        if !is_telling {
            return;
        }
        self.watch_for_flood(sample, now);
        let window = &mut self.window;
        if window.count == 0 {
            // Idle time before the first request is not part of the window.
            window.since = window.since.max(now - sample.latency);
        }
        window.add(sample);
        window.answered += u32::from(ending != Ending::Abandoned);
        let age = now - window.since;
        let is_capped = matches!(self.state, State::Capped(_));
        if age >= WINDOW && window.count >= SAMPLES || is_capped && age >= MAX_WINDOW {
            let ended = std::mem::replace(window, Window { since: now, ..Window::default() });
            self.review(&ended, now);
        }
    }

    fn review(&mut self, window: &Window, now: f64) {
        let quick = window.quick();
        let length = now - window.since;
        let mean = (window.total / f64::from(window.count)).max(quick.latency);
        // Where times vary, a few lucky answers must not make all others look late.
        let usual = quick.latency.max(mean / 1.5);
        let has_settled = matches!(self.state, State::Slow { since, .. } if now - since > SETTLING);
        let base = match self.base {
            Some(base) if !has_settled => base.min(usual),
            _ => usual,
        };
        let earlier_base = self.base.replace(base).unwrap_or(base);
        self.wait = (quick.latency - base).max(0.0);

        // Under a cap that leaves no queue, the rate shows only how little is let in.
        let has_room = self.wait < margin(base) / 2.0;
        let is_held_back =
            matches!(&self.state, State::Capped(cap) if has_room || cap.probe.is_some());
        let rate = f64::from(window.answered) / length;
        let weight =
            if self.capacity == 0.0 { 1.0 } else { (length / (0.4 + 2.0 * base)).min(1.0) };
        let capacity = self.capacity + weight * (rate - self.capacity);
        self.capacity = if is_held_back { capacity.max(self.capacity) } else { capacity };

        let State::Capped(cap) = &mut self.state else {
            return self.watch(quick.latency, mean, base, now);
        };
        if let Some(probe) = &mut cap.probe {
            if now - quick.latency >= probe.since {
                (probe.windows, probe.base) = (probe.windows + 1, probe.base.min(usual));
            }
            if base < 0.8 * earlier_base {
                *cap = Cap::probing(self.capacity, base, now);
            } else if probe.windows == PROBE_WINDOWS {
                (self.base, cap.timely_at, cap.probe) = (Some(probe.base), now, None);
                cap.size *= 2.0;
            }
        } else if cap.drains_by.is_some() && self.wait > margin(base) {
            // These answers are from the old queue, and say nothing of the cap.
            cap.timely_at = now;
        } else if self.wait > 2.0 * margin(base) && now - cap.timely_at > MAX_WINDOW {
            // The route itself may have become slower.
            *cap = Cap::probing(self.capacity, base, now);
        } else {
            cap.drains_by = None;
            cap.timely_at = if self.wait > 2.0 * margin(base) { cap.timely_at } else { now };
            let size = self.capacity * (base + margin(base) + mean - quick.latency.max(base));
            // While nothing queues, the cap stays above the number in flight, however high.
            let least = if has_room { f64::from(quick.ahead) * 1.1 + 1.0 } else { 0.0 };
            cap.size = size.max(least).max(SMALLEST_CAP);
        }
    }

    fn watch_for_flood(&mut self, Sample { latency, ahead }: Sample, now: f64) {
        let Some(base) = self.base else { return };
        let earlier_arrival = std::mem::replace(&mut self.last_arrival, now - latency);
        if matches!(self.state, State::Capped(_)) {
            return;
        }
        self.onset.answer(Answer {
            is_late: self.is_late(latency),
            is_out_of_order: earlier_arrival - self.last_arrival > margin(base),
            ahead,
            in_flight: self.in_flight,
        });
        match self.onset.flood() {
            Flood::Unseen if matches!(self.state, State::Flooded) => self.state = State::Calm,
            Flood::Unseen => {}
            // Until now, the rate of answers has shown only how few were asked for.
            Flood::Suspected | Flood::Likely => {
                self.capacity = self.capacity.max(f64::from(ahead) / latency);
            }
            Flood::Certain => {
                self.state = State::Capped(Cap::draining(self.capacity, base, self.in_flight, now));
            }
        }
    }

    /// Looks for the three signs of a queue.
    fn watch(&mut self, quick: f64, mean: f64, base: f64, now: f64) {
        match &mut self.state {
            State::Flooded => {}
            _ if self.wait <= margin(base) || mean > 1.5 * quick => self.state = State::Calm,
            State::Slow { latency, in_flight, windows, .. } if quick >= *latency => {
                *windows += 1;
                let is_growing = self.in_flight >= *in_flight + *in_flight / 4 + 8;
                if *windows >= 3 && is_growing && quick - *latency >= margin(base) {
                    self.state = State::Capped(Cap::probing(self.capacity, base, now));
                }
            }
            state => {
                let since = if let State::Slow { since, .. } = *state { since } else { now };
                *state =
                    State::Slow { since, latency: quick, in_flight: self.in_flight, windows: 1 };
            }
        }
    }
}

fn margin(base: f64) -> f64 {
    SHORTEST_MARGIN.max(base / 2.0)
}
