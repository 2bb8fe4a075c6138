//! Comparing recent arrivals, in order of priority, with what the app can serve.

use super::usage::LEVELS;

/// Demand is averaged over about this many seconds.
const MEMORY: f64 = 0.5;
const FADE_EVERY: f64 = 0.02;
/// The share of the capacity that is given to new requests. The rest drains the queue.
const PROMISED: f64 = 0.9;

/// Each rank has a priority for each level of usage, first for regulars and then for newcomers.
const PRIORITIES_IN_A_RANK: usize = 2 * LEVELS;

/// The lowest is served first.
pub(super) fn priority(rank: usize, is_regular: bool, level: usize) -> usize {
    rank * PRIORITIES_IN_A_RANK + if is_regular { level } else { LEVELS + level }
}

/// Whether the app has room for a request, after all requests of higher priority.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    /// The request's whole rank, with all higher ranks, fits into half of the capacity.
    FitsEasily,
    /// All requests of this priority and higher fit.
    Fits,
    /// This is the highest priority that doesn't fit whole, so it gets whatever room is left.
    Marginal,
    /// Higher priorities already fill the capacity.
    Last,
}

/// Recent arrivals, by priority.
#[derive(Debug, Default)]
pub(super) struct Demand {
    counts: Vec<f64>,
    faded_at: f64,
}

impl Demand {
    /// Counts a request, for an app that serves `capacity` a second.
    pub(super) fn add(&mut self, priority: usize, capacity: f64, now: f64) -> Standing {
        if now - self.faded_at >= FADE_EVERY {
            let left = ((self.faded_at - now) / MEMORY).exp();
            for count in &mut self.counts {
                *count = if *count * left > 0.01 { *count * left } else { 0.0 };
            }
            self.faded_at = now;
        }
        self.counts.resize(self.counts.len().max(priority + 1), 0.0);
        let before = self.counts[..priority].iter().sum::<f64>();
        let room = PROMISED * capacity * MEMORY;
        let own = self.counts[priority];
        let end_of_rank = (priority + 1).next_multiple_of(PRIORITIES_IN_A_RANK);
        let with_rank: f64 = self.counts.iter().take(end_of_rank).sum();
        self.counts[priority] += 1.0;
        match (before <= room, before + own <= room) {
            _ if with_rank <= room / 2.0 => Standing::FitsEasily,
            (_, true) => Standing::Fits,
            (true, false) => Standing::Marginal,
            (false, _) => Standing::Last,
        }
    }
}
