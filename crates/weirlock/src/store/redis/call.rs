//! A plan on its way to Redis.

use tokio::time::Instant;
use weirlock_core::Outcome;

use super::keys::Tag;
use super::script::Action;
use crate::fault::Fault;
use crate::store::Query;

/// Takes the store's answer, and gets the query back with it. It runs on the I/O thread.
pub(super) type OnOutcome = Box<dyn FnOnce(Box<Query>, Result<Outcome, Fault>)>;

/// A plan that one server can decide in one step.
pub(super) struct Call {
    pub(super) query: Box<Query>,
    pub(super) action: Action,
    /// The tag of all its keys, if the server has slots.
    pub(super) tag: Option<Tag>,
    /// Whether it was sent on to a node that is importing the tag's slot.
    pub(super) asking: bool,
    pub(super) deadline: Instant,
    answer: Option<OnOutcome>,
}

impl Call {
    pub(super) fn new(
        query: Box<Query>,
        action: Action,
        tag: Option<Tag>,
        deadline: Instant,
        answer: OnOutcome,
    ) -> Self {
        Self { query, action, tag, asking: false, deadline, answer: Some(answer) }
    }

    /// Gives the answer, unless one was given before.
    pub(super) fn finish(mut self, result: Result<Outcome, Fault>) {
        if let Some(answer) = self.answer.take() {
            answer(self.query, result);
        }
    }

    /// Answers with `fault`, but stays in its batch, whose reply must still be read in order.
    pub(super) fn abandon(&mut self, fault: &Fault) {
        if let Some(answer) = self.answer.take() {
            answer(self.query.clone(), Err(fault.clone()));
        }
    }

    /// Where its node is in the router's list.
    pub(super) fn route(&self) -> usize {
        self.tag.unwrap_or(Tag::HOME).index()
    }

    pub(super) fn into_parts(self) -> Option<(Box<Query>, Instant, OnOutcome)> {
        Some((self.query, self.deadline, self.answer?))
    }

    pub(super) fn is_awaited(&self) -> bool {
        self.answer.is_some()
    }
}
