//! Counting calls that have no answer yet, so that someone can wait for all of them.

use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use super::locked;

type Waiter = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub(crate) struct UnderWay(Mutex<State>);

#[derive(Default)]
struct State {
    count: usize,
    waiters: Vec<Waiter>,
}

/// Counts as under way until it is dropped.
pub(crate) struct Call(Arc<UnderWay>);

impl UnderWay {
    pub(crate) fn begin(self: &Arc<Self>) -> Call {
        locked(&self.0).count += 1;
        Call(Arc::clone(self))
    }

    pub(crate) fn is_idle(&self) -> bool {
        locked(&self.0).count == 0
    }

    /// Calls `then` as soon as no call is under way, on any thread.
    pub(crate) fn when_idle(&self, then: impl FnOnce() + Send + 'static) {
        let mut state = locked(&self.0);
        if state.count > 0 {
            return state.waiters.push(Box::new(then));
        }
        drop(state);
        then();
    }

    /// Blocks until no call is under way, for `patience` at most.
    pub(crate) fn wait(&self, patience: Duration) {
        let (sender, receiver) = mpsc::channel();
        self.when_idle(move || _ = sender.send(()));
        let _ = receiver.recv_timeout(patience);
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let mut state = locked(&self.0.0);
        state.count -= 1;
        let waiters =
            if state.count == 0 { std::mem::take(&mut state.waiters) } else { Vec::new() };
        drop(state);
        waiters.into_iter().for_each(|waiter| waiter());
    }
}
