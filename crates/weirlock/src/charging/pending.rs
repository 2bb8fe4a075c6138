//! A question that a store can't answer at once, and the ways to wait for it.

use std::sync::{Arc, mpsc};

use tokio::sync::oneshot;
use weirlock_core::{Plan, Recall, Subject};

use super::open_charges::OpenCharges;
use super::{Decided, Decider};
use crate::runtime::supervisor;
use crate::runtime::under_way::UnderWay;
use crate::store::{Callback, ChargedIn, Purpose, Query};

/// A question for the store. However you wait for it, the answer comes within the deadline.
pub struct Pending {
    decider: Arc<Decider>,
    question: Question,
}

enum Question {
    /// Charges that stay open go to the second.
    Query(Box<Query>, Option<Arc<OpenCharges>>),
    /// Whether these calls, which are sent already, have ended.
    Calls(Arc<UnderWay>),
}

impl Pending {
    pub(super) fn new(
        decider: &Arc<Decider>,
        query: Query,
        open: Option<Arc<OpenCharges>>,
    ) -> Self {
        Self { decider: Arc::clone(decider), question: Question::Query(query.into(), open) }
    }

    pub(super) fn for_calls(decider: &Arc<Decider>, calls: &Arc<UnderWay>) -> Self {
        Self { decider: Arc::clone(decider), question: Question::Calls(Arc::clone(calls)) }
    }

    /// A question that brings this host's copy of the subject's profile up to date, if need be.
    pub(crate) fn for_profile(decider: &Arc<Decider>, subject: Subject) -> Option<Self> {
        Some(Self::for_text(decider, decider.host.profile_to_recall(subject)?))
    }

    /// A question that copies a text from the store to this host.
    pub(crate) fn for_text(decider: &Arc<Decider>, recall: Recall) -> Self {
        let plan = Plan { recall: Some(Box::new(recall)), ..Plan::default() };
        Self::new(decider, Query { plan, purpose: Purpose::Only(ChargedIn::Store) }, None)
    }

    /// A question that is answered when the store is ready. `None` if the store is ready now.
    pub(crate) fn readiness(decider: &Arc<Decider>) -> Option<Self> {
        if supervisor::has_stopped() {
            decider.host.review_threads();
        }
        if decider.store.is_ready() {
            return None;
        }
        // Only a remote store is ever not ready, and each process helps to pay what the host owes it.
        decider.start_keeper();
        Some(Self::new(decider, Query::default(), None))
    }

    /// Sends one shield's questions as a batch. Each question's function is called exactly once
    /// with the answer, on any thread.
    pub fn submit<F>(questions: impl IntoIterator<Item = (Self, F)>)
    where
        F: FnOnce(Decided) + Send + 'static,
    {
        let questions = questions.into_iter();
        let mut batch = Vec::with_capacity(questions.size_hint().0);
        let mut first_decider = None;
        for (Self { decider, question }, done) in questions {
            let asker = Asker(Some(done));
            match question {
                Question::Calls(calls) => calls.when_idle(|| asker.tell(Decided::default())),
                Question::Query(query, open) => {
                    first_decider.get_or_insert_with(|| Arc::clone(&decider));
                    let callback: Callback = Box::new(move |mut query, answer| {
                        asker.tell(decider.conclude(&mut query.plan, open.as_ref(), answer));
                    });
                    batch.push((query, callback));
                }
            }
        }
        if let Some(decider) = first_decider {
            decider.submit(batch);
        }
    }

    /// Blocks this thread for the answer.
    pub fn wait(self) -> Decided {
        let (sender, receiver) = mpsc::sync_channel(1);
        Self::submit([(self, move |decided| drop(sender.send(decided)))]);
        receiver.recv().expect("every question is answered")
    }

    /// The answer. The future works on any runtime.
    pub async fn answer(self) -> Decided {
        let (sender, receiver) = oneshot::channel();
        Self::submit([(self, move |decided| drop(sender.send(decided)))]);
        receiver.await.expect("every question is answered")
    }
}

/// Whoever waits for an answer. They get one even if the store drops its callback, as after a panic.
struct Asker<F: FnOnce(Decided)>(Option<F>);

impl<F: FnOnce(Decided)> Asker<F> {
    fn tell(mut self, decided: Decided) {
        if let Some(done) = self.0.take() {
            done(decided);
        }
    }
}

impl<F: FnOnce(Decided)> Drop for Asker<F> {
    fn drop(&mut self) {
        if let Some(done) = self.0.take() {
            done(Decided::unavailable());
        }
    }
}
