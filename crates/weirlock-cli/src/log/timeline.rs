//! Replays entries in the order of their times, and yields the results in the order of their lines.
//!
//! A server logs a request when it ends, so lines are somewhat out of order. A window of them is
//! held back to be sorted, which keeps memory flat however long the log.

use std::collections::{BTreeSet, VecDeque};

use weirlock_core::time::{DAY, MINUTE, Millis, SECOND};

use super::entry::Entry;

const WINDOW: usize = 8192;
/// After this many late lines in a row, we assume that an older log was appended to a newer one.
/// Its times are then shifted to start a day after the current time.
const RESTART: u64 = 100;

pub(crate) struct Timeline<I, F, T> {
    entries: I,
    replay: F,
    /// The entries that are held back, in the order of their lines. The front one is number
    /// `first`.
    window: VecDeque<Slot<T>>,
    first: usize,
    /// The times and numbers of the entries that wait.
    waiting: BTreeSet<(Millis, usize)>,
    now: Millis,
    /// What restarts have added to the log's time.
    shift: Millis,
    late: u64,
    late_in_a_row: u64,
    second: Second,
}

/// The entries that a log without fractions has at one time.
#[derive(Default)]
struct Second {
    time: Millis,
    count: u64,
    replayed: u64,
}

enum Slot<T> {
    Waiting(Entry),
    Done(T),
}

impl<I: Iterator<Item = Entry>, F: FnMut(&Entry, Millis) -> T, T> Timeline<I, F, T> {
    pub(crate) fn new(entries: I, replay: F) -> Self {
        Self {
            entries,
            replay,
            window: Default::default(),
            first: 0,
            waiting: Default::default(),
            now: 0,
            shift: 0,
            late: 0,
            late_in_a_row: 0,
            second: Second::default(),
        }
    }

    /// How many entries were too far out of order to be replayed at their time.
    pub(crate) fn late(&self) -> u64 {
        self.late
    }

    fn fill(&mut self) {
        while self.window.len() < WINDOW
            && let Some(entry) = self.entries.next()
        {
            self.waiting.insert((entry.time, self.first + self.window.len()));
            self.window.push_back(Slot::Waiting(entry));
        }
    }

    /// Spreads the entries of a whole second evenly over it. All at one moment, none of them would
    /// seem to ignore the `Retry-After` of another.
    fn spread(&mut self, time: Millis) -> Millis {
        if self.second.time != time {
            let within = || self.waiting.range((time, 0)..(time + SECOND, 0));
            let is_whole = time.is_multiple_of(SECOND) && within().all(|&(other, _)| other == time);
            let count = if is_whole { 1 + within().count() as u64 } else { 0 };
            self.second = Second { time, count, replayed: 0 };
        }
        let Second { count, replayed, .. } = self.second;
        self.second.replayed += 1;
        time + (replayed * SECOND).checked_div(count).unwrap_or(0).min(SECOND - 1)
    }

    /// Moves the replay's clock to `time`, but never backwards.
    fn move_to(&mut self, time: Millis) {
        let is_late = time + self.shift + MINUTE < self.now;
        self.late += u64::from(is_late);
        self.late_in_a_row = if is_late { self.late_in_a_row + 1 } else { 0 };
        if self.late_in_a_row == RESTART {
            self.shift = (self.now + DAY - time).min(1 << 46);
        }
        self.now = self.now.max(time + self.shift);
    }

    fn replay(&mut self, index: usize) {
        if let Slot::Waiting(entry) = &self.window[index] {
            self.window[index] = Slot::Done((self.replay)(entry, self.now));
        }
    }
}

impl<I: Iterator<Item = Entry>, F: FnMut(&Entry, Millis) -> T, T> Iterator for Timeline<I, F, T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        self.fill();
        let held_back = if self.window.len() == WINDOW { WINDOW / 2 } else { 0 };
        while matches!(self.window.front()?, Slot::Waiting(_)) && self.waiting.len() > held_back {
            let Some((time, number)) = self.waiting.pop_first() else { break };
            let time = self.spread(time);
            self.move_to(time);
            self.replay(number - self.first);
        }
        // If this entry still waits, half of the window has earlier times, so its own time is far
        // ahead. Replay it now, without moving the clock to that time.
        if let Slot::Waiting(entry) = self.window.front()? {
            self.waiting.remove(&(entry.time, self.first));
            self.late += 1;
            self.replay(0);
        }
        self.first += 1;
        match self.window.pop_front()? {
            Slot::Done(result) => Some(result),
            Slot::Waiting(_) => unreachable!("it has just been replayed"),
        }
    }
}
