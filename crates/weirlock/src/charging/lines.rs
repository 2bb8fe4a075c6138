//! Holds that wait for room under `max_wait`.
//!
//! Beside other holds, a hold can't book a turn as a plain charge does, because they may end at any moment, and
//! mostly far below their amounts. So it asks again. Those that wait for one count in one process
//! stand in a line, and only its front asks the store.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use weirlock_core::time::Millis;
use weirlock_core::{Charge, Plan, Subject};

use super::waiters::MAX_WAITERS;
use crate::runtime::locked;
use crate::runtime::per_process::PerProcess;

/// The front of a line has one place, and one more for this many that wait.
const WAITERS_FOR_A_PLACE: usize = 32;
/// A waiter sleeps for a quarter of the time that its line has stood still, within these bounds, and
/// for as many times that as there are waiters before it.
const MIN_SLEEP: Millis = 2;
const MAX_SLEEP_AT_FRONT: Millis = 200;
const MAX_SLEEP: Millis = 500;

pub(super) type Count = (Subject, u64);

pub(super) struct Lines(PerProcess<Arc<Mutex<State>>>);

#[derive(Default)]
struct State {
    lines: HashMap<Count, Line>,
    last_ticket: u64,
    waiting: usize,
}

#[derive(Default)]
struct Line {
    /// In rising order.
    tickets: VecDeque<u64>,
    /// When a waiter last left it.
    moved_at: Millis,
}

/// A waiter's place in a line, which it leaves when this is dropped.
pub(crate) struct Place {
    state: Arc<Mutex<State>>,
    count: Count,
    ticket: u64,
    /// When it last looked.
    now: Millis,
}

pub(super) fn count_of(charge: &Charge) -> Count {
    (charge.subject, charge.counter.id)
}

impl Lines {
    pub(super) fn new() -> Self {
        Self(PerProcess::new())
    }

    pub(super) fn has_room(&self) -> bool {
        self.0.peek(|state| locked(state).waiting < MAX_WAITERS).unwrap_or(true)
    }

    /// One of the plan's counts that others already wait for, if the plan may wait too.
    pub(super) fn awaited_count(&self, plan: &Plan) -> Option<Count> {
        let may_wait =
            |c: &&Charge| c.cost > 0 && c.tracking.as_ref().is_some_and(|t| t.max_wait > 0);
        let mut counts = plan.charges.iter().filter(may_wait).map(count_of);
        self.0.peek(|state| {
            let state = locked(state);
            counts.find(|count| state.waiting < MAX_WAITERS && state.lines.contains_key(count))
        })?
    }

    pub(super) fn join(&self, count: Count, now: Millis) -> Place {
        let shared = self.0.with(Arc::default, Arc::clone);
        let mut state = locked(&shared);
        state.last_ticket += 1;
        state.waiting += 1;
        let ticket = state.last_ticket;
        let new_line = || Line { moved_at: now, ..Line::default() };
        state.lines.entry(count).or_insert_with(new_line).tickets.push_back(ticket);
        drop(state);
        Place { state: shared, count, ticket, now }
    }
}

impl Place {
    pub(super) fn is_for(&self, count: &Count) -> bool {
        self.count == *count
    }

    /// Whether it is at the front, and how long to sleep before it looks again.
    pub(super) fn look(&mut self, now: Millis) -> (bool, Millis) {
        self.now = now;
        let state = locked(&self.state);
        let line = &state.lines[&self.count];
        let position = line.tickets.partition_point(|&other| other < self.ticket);
        let front = 1 + line.tickets.len() / WAITERS_FOR_A_PLACE;
        let sleep = (now.saturating_sub(line.moved_at) / 4).clamp(MIN_SLEEP, MAX_SLEEP_AT_FRONT);
        let times = (position / front).max(1) as u64;
        (position < front, (sleep * times).min(MAX_SLEEP))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut state = locked(&self.state);
        state.waiting -= 1;
        let Some(line) = state.lines.get_mut(&self.count) else { return };
        line.tickets.remove(line.tickets.partition_point(|&other| other < self.ticket));
        line.moved_at = line.moved_at.max(self.now);
        if line.tickets.is_empty() {
            state.lines.remove(&self.count);
        }
    }
}
