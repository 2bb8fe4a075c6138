use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::{Caller, Decision, Shield, door};

/// A request in progress. Handlers find it in the request's extensions.
///
/// The request ends with its response's body. An upgraded connection has none, so it keeps its
/// concurrent slot for as long as any clone of this lives: move one into the socket's task.
#[derive(Debug, Clone)]
pub struct Visit(Arc<Mutex<State>>);

#[derive(Debug)]
pub(super) struct State {
    pub(super) shield: Shield,
    pub(super) visit: door::Visit,
    pub(super) decision: Decision,
    pub(super) caller: Option<Caller>,
}

impl Visit {
    pub(super) fn new(state: State) -> Self {
        Self(Arc::new(Mutex::new(state)))
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds up to 100 `points` to the client's risk, from its next request on.
    pub fn add_risk(&self, points: u8) {
        let state = self.state();
        state.shield.add_risk(&state.visit, points);
    }

    /// Adds to the true cost, under the [reserving](super::Rule::reserve) rule with this name.
    ///
    /// When the request ends, it is settled at the sum. If nothing was spent, the reservation
    /// stands, unless the request failed before it got a response under 400.
    pub fn spend(&self, rule: &str, amount: u64) {
        self.state().visit.spend(rule, amount);
    }

    /// Settles that rule now, at `total`. Only the first settlement counts.
    pub fn settle(&self, rule: &str, total: u64) {
        self.state().visit.settle(rule, Some(total));
    }
}

/// Ends the request when it is dropped, however that comes about.
#[derive(Debug)]
pub(super) struct Ending(pub(super) Option<Visit>);

impl Drop for Ending {
    fn drop(&mut self) {
        self.0.iter().for_each(|visit| visit.state().visit.close());
    }
}
