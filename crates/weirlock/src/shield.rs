//! [`Shield`], the public handle to the engine.

use std::fmt;
use std::sync::Arc;

use crate::engine::Engine;
use crate::{Health, Operator};

/// The rate limiter: a policy, and the store that keeps its counts. Clones are cheap, and share
/// both.
#[derive(Clone)]
pub struct Shield(pub(crate) Arc<Engine>);

impl Shield {
    /// The store's state, for a health endpoint. This never waits for the store.
    pub fn health(&self) -> Health {
        self.0.decider.store.start();
        // A process that isn't ready gets no requests, and must fetch what it lacks all the same.
        self.0.source.followed(&self.0.host);
        self.0.decider.start_recorder();
        self.0.host.review_threads();
        self.0.host.health.current()
    }

    /// Reloads the policy's files now. Without this call, a change takes effect within a second.
    ///
    /// An [event](crate::Event) reports the result. If the new policy is invalid, the last good
    /// policy stays in force.
    pub fn reload(&self) {
        self.0.source.force(&self.0.host);
    }

    /// The metrics of all of this host's workers, in Prometheus's text format.
    pub fn metrics(&self) -> String {
        self.0.metrics().iter().map(ToString::to_string).collect()
    }

    /// Returns an [`Operator`], which bans, unbans and looks up subjects in this shield's store.
    pub fn operator(&self) -> Operator {
        let ledger = self.0.decider.recorder.as_ref().map(|each| Arc::clone(&each.ledger));
        Operator::in_app(&self.0.host, &self.0.control, self.0.policy(), ledger)
    }
}

/// Gives a door the engine behind a [`Shield`].
pub trait HasEngine {
    /// The engine.
    fn engine(&self) -> &Arc<Engine>;
}

impl HasEngine for Shield {
    fn engine(&self) -> &Arc<Engine> {
        &self.0
    }
}

impl fmt::Debug for Shield {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shield").field("store", &self.0.host.storage.url.to_string()).finish()
    }
}
