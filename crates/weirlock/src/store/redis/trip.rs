//! One round trip to a server, for a batch of calls. A call that may have run is never sent again.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{ErrorKind, Pipeline, RedisError, ServerErrorKind, Value};
use tokio::time::{Instant, timeout, timeout_at};
use weirlock_core::policy::store_url::Endpoint;

use super::call::Call;
use super::connector::Connector;
use super::discovery::beside;
use super::reply::ScriptReply;
use super::script::{Batch, Variant};
use crate::fault::Fault;
use crate::host::Host;

/// What a trip needs from the router. A trip hands back only calls that have not run.
pub(super) trait Routing: 'static {
    fn connector(&self) -> &Connector;
    fn host(&self) -> &Host;
    /// Routes a call anew, now that its server has turned out to have slots.
    fn reroute(self: &Rc<Self>, call: Call);
    /// Sends a call to the node that a cluster named for it.
    fn redirect(self: &Rc<Self>, call: Call, target: Endpoint, for_good: bool);
    /// Repeats a call whose keys are on two nodes for the moment.
    fn try_again(self: &Rc<Self>, call: Call);
}

pub(super) struct Trip<R> {
    pub(super) connection: MultiplexedConnection,
    pub(super) endpoint: Rc<Endpoint>,
    /// The script's variants whose source this connection has sent.
    pub(super) sent_variants: Rc<RefCell<BTreeSet<Variant>>>,
    pub(super) router: Rc<R>,
}

impl<R> Clone for Trip<R> {
    fn clone(&self) -> Self {
        let endpoint = self.endpoint.clone();
        let sent_variants = self.sent_variants.clone();
        Self {
            connection: self.connection.clone(),
            endpoint,
            sent_variants,
            router: self.router.clone(),
        }
    }
}

impl<R: Routing> Trip<R> {
    /// Sends `calls` and answers them. An error means that the server can't be used.
    pub(super) async fn make(mut self, mut calls: Vec<Call>) -> Result<(), Fault> {
        let mut result = self.exchange(&mut calls, false).await;
        if result.is_ok() && !calls.is_empty() {
            result = self.exchange(&mut calls, true).await;
        }
        if let Err(fault) = &result {
            let fault = fault.clone().at(&self.endpoint).after_sending();
            calls.into_iter().for_each(|call| call.finish(Err(fault.clone())));
        }
        result
    }

    /// The calls that are left afterwards have no answer: they failed, or need the script's source.
    async fn exchange(&mut self, calls: &mut Vec<Call>, with_source: bool) -> Result<(), Fault> {
        let (pipeline, scripts) = encode(calls, with_source, &self.sent_variants, &*self.router);
        let mut replies = self.send(&pipeline, calls).await?;
        let mut sent = std::mem::take(calls).into_iter();
        let mut result = Ok(());
        let router = &self.router;
        let connector = self.router.connector();
        for (reply_index, is_repeated) in scripts {
            let batch = sent.by_ref().take(is_repeated.len());
            match replies.get_mut(reply_index).map_or(Value::Nil, std::mem::take).extract_error() {
                Ok(value) => answer(batch.zip(is_repeated), &value),
                Err(error) if error.code() == Some("NOSCRIPT") && !with_source => {
                    calls.extend(batch.filter(Call::is_awaited));
                }
                Err(error) => {
                    let has_slots = connector.learn_from(&error);
                    let is_redirect =
                        connector.has_slots() && (is_migrating(&error) || is_moved(&error));
                    for call in batch.filter(Call::is_awaited) {
                        match call.tag {
                            None if has_slots => router.reroute(call),
                            _ if is_redirect => self.redirect(call, &error),
                            _ => calls.push(call),
                        }
                    }
                    if !is_redirect && (!has_slots || !calls.is_empty()) {
                        result = Err(connector.fault(&error));
                    }
                }
            }
        }
        result
    }

    /// Meanwhile, each call fails at its own deadline.
    async fn send(&mut self, pipeline: &Pipeline, calls: &mut [Call]) -> Result<Vec<Value>, Fault> {
        let connector = self.router.connector();
        let host = self.router.host();
        let started = Instant::now();
        let mut trip = pin!(self.connection.send_packed_commands(pipeline, 0, pipeline.len()));
        let give_up = started + connector.timeout;
        let replies = loop {
            let awaited = calls.iter().filter(|call| call.is_awaited()).map(|call| call.deadline);
            if let Some(replies) = within(awaited.fold(give_up, Instant::min), trip.as_mut()).await
            {
                break replies.map_err(|error| connector.fault(&error))?;
            }
            let now = Instant::now();
            let late = Fault::timeout(connector.timeout);
            if now >= give_up {
                return Err(late);
            }
            let late = late.at(&self.endpoint).after_sending();
            calls
                .iter_mut()
                .filter(|call| call.deadline <= now)
                .for_each(|call| call.abandon(&late));
        };
        host.metrics().round_trip(started.elapsed());
        if !calls.iter().all(Call::is_awaited) {
            let slow = "answers, but too late for some decisions: run `weirlock doctor`";
            host.events.warn_once(format!("{} {slow}", self.endpoint));
        }
        Ok(replies)
    }

    fn redirect(&self, call: Call, error: &RedisError) {
        let target = error.redirect_node().and_then(|(address, _)| address.rsplit_once(':'));
        match target.and_then(|(host, port)| Some(beside(&self.endpoint, host, port.parse().ok()?)))
        {
            Some(target) => self.router.redirect(call, target, is_moved(error)),
            None => self.router.try_again(call),
        }
    }
}

/// The result of `work`, if it comes by the `deadline`.
pub(super) async fn within<F: Future>(
    deadline: Instant,
    mut work: Pin<&mut F>,
) -> Option<F::Output> {
    match timeout_at(deadline, work.as_mut()).await {
        Ok(result) => Some(result),
        // If this process paused, and not the server, the reply is already in the socket.
        Err(_) => timeout(Duration::from_millis(1), work).await.ok(),
    }
}

/// The commands, and for each script among them its reply's index and which calls are repeated.
fn encode(
    calls: &[Call],
    with_source: bool,
    sent_variants: &RefCell<BTreeSet<Variant>>,
    router: &impl Routing,
) -> (Pipeline, Vec<(usize, Vec<bool>)>) {
    let mut pipeline = Pipeline::new();
    let mut scripts = Vec::new();
    for calls in calls.chunk_by(|a, b| (a.tag, a.asking) == (b.tag, b.asking)) {
        if calls[0].asking {
            pipeline.cmd("ASKING");
        }
        let mut batch = Batch::for_server(router.connector());
        calls.iter().for_each(|call| batch.add(&call.query.plan, call.action));
        let is_new = sent_variants.borrow_mut().insert(batch.variant);
        let clock = router.host().clock.supplied();
        let command = batch.command(&router.connector().keys, clock, with_source || is_new);
        scripts.push((pipeline.len(), batch.is_repeated));
        pipeline.add_command(command);
    }
    (pipeline, scripts)
}

fn answer(calls: impl Iterator<Item = (Call, bool)>, value: &Value) {
    let mut reply = ScriptReply::new(value);
    for (mut call, is_repeated) in calls {
        let reply = reply.as_mut().map_err(|fault| fault.clone());
        let outcome = reply.and_then(|reply| reply.outcome(&mut call.query.plan, is_repeated));
        call.finish(outcome);
    }
}

fn is_moved(error: &RedisError) -> bool {
    error.kind() == ErrorKind::Server(ServerErrorKind::Moved)
}

pub(super) fn is_migrating(error: &RedisError) -> bool {
    matches!(error.kind(), ErrorKind::Server(ServerErrorKind::Ask | ServerErrorKind::TryAgain))
}
