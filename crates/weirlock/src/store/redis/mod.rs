//! The Redis store: one server, a primary under Sentinel, or a cluster.
//!
//! A plan goes from the [`Session`] to the `router` on the I/O thread, and then to its `node`'s
//! queue. The node sends queued plans together, in one call of the `script`.

mod activity;
mod balances;
mod call;
mod connector;
mod control;
mod discovery;
mod doctor;
mod entries;
mod failures;
mod keys;
mod node;
mod reply;
mod router;
mod script;
mod session;
mod spread;
mod stats;
mod survey;
mod syncer;
mod transport;
mod trip;

use std::sync::Arc;

use weirlock_core::time::Millis;

pub(super) use self::connector::Connector;
pub(super) use self::control::RedisControl;
use self::session::Session;
use super::{Answer, Callback, Query, Store};
use crate::host::Host;
use crate::runtime::per_process::PerProcess;

pub(super) struct Redis {
    connector: Arc<Connector>,
    host: Arc<Host>,
    session: PerProcess<Session>,
}

impl Redis {
    /// Starts no thread and opens no socket, so a server may fork its workers afterwards.
    pub(super) fn new(connector: Arc<Connector>, host: &Arc<Host>) -> Self {
        Self { connector, host: Arc::clone(host), session: PerProcess::new() }
    }

    fn with_session<T>(&self, work: impl FnOnce(&Session) -> T) -> T {
        self.session.with(|| Session::start(&self.connector, &self.host), work)
    }
}

impl Store for Redis {
    fn start(&self) {
        self.with_session(|_| {});
    }

    fn is_ready(&self) -> bool {
        self.with_session(Session::is_ready)
    }

    fn decide_now(&self, _: &mut Query, _: Millis) -> Option<Answer> {
        None
    }

    fn submit(&self, batch: Vec<(Box<Query>, Callback)>) {
        self.with_session(|session| session.submit(batch));
    }

    fn finish(&self) {
        self.session.peek(|_| self.host.outbox.leave());
    }
}
