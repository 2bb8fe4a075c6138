//! The dashboard's statistics, as a store keeps them.

use std::collections::HashMap;

use weirlock_core::time::{MINUTE, Millis, SECOND};

use crate::fault::Fault;
use crate::telemetry::stats::{Entry, List};

/// How often a worker with nothing to report writes a heartbeat: first when it has requests, then
/// when it is idle.
pub(crate) const HEARTBEATS: [Millis; 2] = [4 * SECOND, 15 * MINUTE];

/// History is kept at three resolutions: each one's period, and how many of those.
pub(crate) const STEPS: [(Millis, u64); 3] = [(5 * SECOND, 60), (MINUTE, 60), (15 * MINUTE, 96)];
/// Lists start afresh in each window, and the latest few are read together.
const WINDOW: Millis = 15 * MINUTE;
const WINDOWS: u64 = 5;
pub(crate) const WINDOW_LIFE: Millis = WINDOWS * WINDOW;

impl List {
    /// The id of the list in the window that holds `time`.
    pub(crate) fn at(self, time: Millis) -> u64 {
        let window = time / WINDOW * 4;
        let of_a_rule = |hash: u64| hash << 24 | 1 << 63;
        match self {
            Self::Refused => window,
            Self::Risky => window + 1,
            Self::Workers => window + 2,
            Self::Rule(hash) => of_a_rule(hash) ^ window,
            Self::Sample(hash) => of_a_rule(hash) ^ (window + 1),
        }
    }
}

/// A moment in each of the latest windows, the oldest first.
pub(crate) fn latest_windows(now: Millis) -> impl DoubleEndedIterator<Item = Millis> {
    (0..WINDOWS).rev().map(move |age| now - age * WINDOW)
}

/// What a worker says of itself. It is stored as `degraded_at`, and a word for each flag that is set.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Heartbeat {
    /// When it last lost the store, or 0.
    pub(crate) degraded_at: Millis,
    pub(crate) is_off: bool,
    pub(crate) is_shadow: bool,
    pub(crate) has_stopped: bool,
    pub(crate) is_idle: bool,
}

impl Heartbeat {
    pub(crate) fn encode(self) -> String {
        let words = [
            (self.is_off, " off"),
            (self.is_shadow, " shadow"),
            (self.has_stopped, " stopped"),
            (self.is_idle, " idle"),
        ];
        let words = words.into_iter().filter(|&(is_set, _)| is_set).map(|(_, word)| word);
        self.degraded_at.to_string() + &words.collect::<String>()
    }

    pub(crate) fn decode(text: &str) -> Self {
        let has = |wanted| text.split(' ').any(|word| word == wanted);
        Self {
            degraded_at: text.split(' ').next().and_then(|at| at.parse().ok()).unwrap_or(0),
            is_off: has("off"),
            is_shadow: has("shadow"),
            has_stopped: has("stopped"),
            is_idle: has("idle"),
        }
    }
}

pub(crate) struct StatsBatch<'a> {
    pub(crate) now: Millis,
    /// By their `DecisionLabel`.
    pub(crate) counts: &'a HashMap<String, u64>,
    /// In the order of their lists.
    pub(crate) entries: Vec<Entry>,
}

impl StatsBatch<'_> {
    /// The ids of the periods that the counts belong to, each with how long it is kept.
    pub(crate) fn periods(&self) -> [(u64, Millis); STEPS.len()] {
        STEPS.map(|(step, count)| (period(step, self.now), step * (count + 1)))
    }

    pub(crate) fn lists(&self) -> impl Iterator<Item = (List, &[Entry])> {
        self.entries.chunk_by(|a, b| a.list == b.list).map(|entries| (entries[0].list, entries))
    }
}

/// The id of the period of this length that holds `time`. Those of different lengths lie far apart.
pub(crate) fn period(step: Millis, time: Millis) -> u64 {
    time / step * 2 + u64::from(step != MINUTE)
}

/// Every call blocks.
pub(crate) trait StatsStore {
    fn post(&mut self, batch: &StatsBatch<'_>) -> Result<(), Fault>;
    /// Each label's count in each of the `periods`.
    fn history(&mut self, periods: &[u64]) -> Result<HashMap<String, Vec<u64>>, Fault>;
    /// The names, numbers and details in a list, in the window that holds `time`.
    fn list(
        &mut self,
        list: List,
        time: Millis,
        now: Millis,
    ) -> Result<Vec<(String, u64, String)>, Fault>;
}
