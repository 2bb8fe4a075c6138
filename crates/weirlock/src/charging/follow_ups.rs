//! Calls to the store that decide no request, such as a refund. A process that is about to exit
//! waits for them.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use weirlock_core::{Outcome, Plan};

use super::Decider;
use crate::runtime::clock::system_time;
use crate::runtime::exit::AtExit;
use crate::store::{Answer, Callback, Purpose, Query};

const MAX_WAIT_AT_EXIT: Duration = Duration::from_secs(2);

impl Decider {
    /// Sends `plan`, and doesn't wait. `then` may run before this returns, or on another thread.
    pub(crate) fn send(
        self: &Arc<Self>,
        plan: Plan,
        purpose: Purpose,
        then: impl FnOnce(Plan, Option<Outcome>) + Send + 'static,
    ) {
        let mut query = Query::new(plan, purpose);
        match self.store.decide_now(&mut query, self.host.clock.now()) {
            Some(answer) => then(query.plan, answer.ok().map(|found| found.outcome)),
            None => self.submit(vec![(query, self.follow_up(then))]),
        }
    }

    /// The callback of a call that counts as under way, and keeps the store open, until it has run.
    pub(super) fn follow_up(
        self: &Arc<Self>,
        then: impl FnOnce(Plan, Option<Outcome>) + Send + 'static,
    ) -> Callback {
        let call = self.follow_ups.with(Arc::default, |calls| calls.begin());
        let decider = Arc::clone(self);
        Box::new(move |query: Box<Query>, answer: Answer| {
            // This may send the next call, so the count doesn't fall to zero in between.
            then(query.plan, answer.ok().map(|found| found.outcome));
            drop((call, decider));
        })
    }

    /// Counts something, such as a failed login, and doesn't wait.
    pub(crate) fn count(
        self: &Arc<Self>,
        plan: Plan,
        then: impl FnOnce(Plan, Outcome) + Send + 'static,
    ) {
        let decider = Arc::clone(self);
        self.send(plan, Purpose::Count, move |plan, outcome| {
            if let Some(outcome) = outcome {
                decider.review_balances(&plan);
                then(plan, outcome);
            }
        });
    }

    /// Like [`Self::count`], but blocks this thread for the outcome. `None` if the count failed.
    pub(crate) fn count_blocking(self: &Arc<Self>, plan: Plan) -> Option<(Plan, Outcome)> {
        let (sender, receiver) = mpsc::sync_channel(1);
        self.count(plan, move |plan, outcome| drop(sender.send((plan, outcome))));
        receiver.recv().ok()
    }

    /// For a process that is about to end: pays what its open reservations have spent, and waits for
    /// the calls that are under way, and then for the events that they have raised.
    pub(crate) fn finish(&self) {
        self.keeper.all_open().iter().for_each(|open| open.pay_what_is_known());
        self.host.stopped_at.store(system_time(), Relaxed);
        self.store.finish();
        self.follow_ups.peek(|calls| calls.wait(MAX_WAIT_AT_EXIT));
        if let Some(recorder) = &self.recorder {
            recorder.finish();
        }
        if self.host.health.is_healthy() {
            self.host.outbox.flush(MAX_WAIT_AT_EXIT / 4);
        } else {
            self.host.save_debts(true);
        }
        self.host.events.flush();
    }
}

impl AtExit for Decider {
    fn at_exit(&self) {
        self.finish();
    }
}
