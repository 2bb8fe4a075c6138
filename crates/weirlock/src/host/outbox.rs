//! What a process has written in its host's table, and must still write to a remote store.

use std::sync::Arc;
use std::time::Duration;

use weirlock_core::Subject;
use weirlock_core::time::Millis;

use crate::control::catalog::Line;
use crate::runtime::event_queue::EventQueue;
use crate::runtime::per_process::PerProcess;
use crate::runtime::under_way::{Call, UnderWay};

pub(crate) const MAX_WAITING: usize = 4096;

/// It takes nothing if the host's table is the store.
pub(crate) struct Outbox {
    queue: Option<EventQueue<Message>>,
    unshared: PerProcess<Arc<UnderWay>>,
}

pub(crate) enum Message {
    Line(Line),
    /// With what an exit waits for until the text is written.
    Text(SharedText, Call),
    /// The process is about to end, and waits until the store knows that.
    Leave(Call),
    /// Only wakes the thread that empties the outbox.
    Wake,
}

/// A part of a subject's record.
pub(crate) struct SharedText {
    pub(crate) subject: Subject,
    pub(crate) id: u64,
    pub(crate) text: String,
    pub(crate) lasts: Millis,
}

impl Outbox {
    pub(super) fn new(has_remote_store: bool) -> Self {
        let queue = has_remote_store.then(|| EventQueue::new(MAX_WAITING));
        Self { queue, unshared: PerProcess::new() }
    }

    pub(super) fn has_remote_store(&self) -> bool {
        self.queue.is_some()
    }

    /// Never waits. If the outbox is full, the message is lost, and `why` knows less.
    pub(crate) fn send(&self, message: Message) {
        if let Some(queue) = &self.queue {
            queue.push(message);
        }
    }

    pub(crate) fn share(&self, text: SharedText) {
        if self.has_remote_store() {
            self.send(Message::Text(text, self.unshared.with(Arc::default, |all| all.begin())));
        }
    }

    pub(crate) fn leave(&self) {
        self.send(Message::Leave(self.unshared.with(Arc::default, |all| all.begin())));
    }

    /// Waits until the texts are written, for `patience` at most.
    pub(crate) fn flush(&self, patience: Duration) {
        self.unshared.peek(|all| all.wait(patience));
    }

    /// Takes all messages. If there are none, it waits for up to `patience` for the first.
    pub(crate) fn take(&self, patience: Duration) -> Vec<Message> {
        self.queue.as_ref().map(|queue| queue.take(patience).items).unwrap_or_default()
    }
}
