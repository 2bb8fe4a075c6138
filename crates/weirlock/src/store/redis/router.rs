//! Sends each call to its node, and tells the host how the nodes are. It lives on the I/O thread.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use weirlock_core::policy::store_url::Endpoint;

use super::call::{Call, OnOutcome};
use super::connector::Connector;
use super::discovery::{Primaries, no_primary};
use super::failures::Failures;
use super::keys::{TAGS, Tag};
use super::node::{Node, Owner, State};
use super::script::Action;
use super::spread;
use super::trip::Routing;
use crate::fault::{Cause, Fault};
use crate::host::Host;
use crate::store::Query;

/// A slot's keys move in a moment, so this is soon enough to ask again.
const MIGRATION_PAUSE: Duration = Duration::from_millis(5);

pub(super) struct Router {
    pub(super) connector: Arc<Connector>,
    pub(super) host: Arc<Host>,
    nodes: RefCell<HashMap<Endpoint, Rc<Node>>>,
    /// By the tag's index.
    routes: RefCell<Vec<Option<Rc<Node>>>>,
    /// Why a tag has no route. `None` until discovery has given its first result.
    unrouted: RefCell<Option<Fault>>,
    /// Has discovery look again.
    rediscover: Box<dyn Fn()>,
    pub(super) failures: RefCell<Failures>,
}

impl Router {
    pub(super) fn new(
        connector: Arc<Connector>,
        host: Arc<Host>,
        rediscover: Box<dyn Fn()>,
    ) -> Rc<Self> {
        let routes = RefCell::new(vec![None; TAGS]);
        Rc::new(Self {
            connector,
            host,
            nodes: RefCell::default(),
            routes,
            unrouted: RefCell::default(),
            rediscover,
            failures: RefCell::default(),
        })
    }

    /// Has the query decided, wherever its subjects live.
    pub(super) fn decide(self: &Rc<Self>, query: Box<Query>, deadline: Instant, answer: OnOutcome) {
        match self.connector.has_slots().then(|| spread::only_tag(&query.plan)) {
            tag @ (None | Some(Some(_))) => {
                self.send(Call::new(query, Action::Decide, tag.flatten(), deadline, answer))
            }
            Some(None) => {
                let router = Rc::clone(self);
                let timeout = self.connector.timeout;
                let send = move |call| router.send(call);
                tokio::task::spawn_local(spread::decide(send, query, (deadline, timeout), answer));
            }
        }
    }

    pub(super) fn send(&self, call: Call) {
        let node = self.routes.borrow()[call.route()].clone();
        match node {
            Some(node) => node.send(call),
            None => call.finish(Err(self.why_unrouted())),
        }
    }

    /// Takes in what discovery found. If it found nothing, the known routes stay.
    pub(super) fn update(self: &Rc<Self>, found: Result<Primaries, Fault>) {
        self.unrouted.replace(Some(found.as_ref().err().cloned().unwrap_or_else(no_primary)));
        if let Ok(primaries) = found {
            let is_former = |at: &Endpoint, _: &mut _| primaries.iter().flatten().all(|p| p != at);
            self.nodes.borrow_mut().extract_if(is_former).for_each(|(_, node)| node.retire());
            let routes = primaries.into_iter().map(|primary| Some(self.node(primary?))).collect();
            self.routes.replace(routes);
        }
        self.review();
    }

    /// Whether every first attempt to connect has ended, one way or the other.
    pub(super) fn is_settled(&self) -> bool {
        let is_starting = |node: &Rc<Node>| matches!(*node.state.borrow(), State::Starting);
        self.unrouted.borrow().is_some() && !self.nodes.borrow().values().any(is_starting)
    }

    fn node(self: &Rc<Self>, endpoint: Endpoint) -> Rc<Node> {
        let mut nodes = self.nodes.borrow_mut();
        Rc::clone(nodes.entry(endpoint).or_insert_with_key(|at| Node::start(at.clone(), self)))
    }

    fn why_unrouted(&self) -> Fault {
        (self.rediscover)();
        self.unrouted
            .borrow()
            .clone()
            .unwrap_or_else(|| Fault::timeout(self.connector.control_timeout()))
    }
}

impl Owner for Router {
    fn a_tag_of(&self, node: &Node) -> Option<Tag> {
        let routes = self.routes.borrow();
        Tag::all().find(|tag| routes[tag.index()].as_deref().is_some_and(|n| std::ptr::eq(n, node)))
    }

    /// Tells the host whether every tag has a node that is up. While a tag has none, each result of
    /// discovery triggers another discovery, so a failover is seen as soon as any server knows of
    /// it.
    fn review(&self) {
        let fault = self.routes.borrow().iter().find_map(|route| match route {
            Some(node) => match &*node.state.borrow() {
                State::Down(fault) => Some(fault.clone()),
                State::Starting | State::Up => None,
            },
            None => self.unrouted.borrow().clone(),
        });
        match fault {
            Some(fault) => {
                // Forget the failure rate, so that the outage ends as soon as the node is back.
                self.failures.take();
                self.host.health.failed(&fault);
                (self.rediscover)();
            }
            None => match self.failures.borrow().verdict() {
                Some(fault) => self.host.health.failed(&fault),
                None if self.is_settled() => self.host.health.recovered(),
                None => {}
            },
        }
    }
}

impl Routing for Router {
    fn connector(&self) -> &Connector {
        &self.connector
    }

    fn host(&self) -> &Host {
        &self.host
    }

    fn reroute(self: &Rc<Self>, call: Call) {
        if let Some((query, deadline, answer)) = call.into_parts() {
            self.decide(query, deadline, answer);
        }
    }

    fn redirect(self: &Rc<Self>, mut call: Call, target: Endpoint, for_good: bool) {
        let node = self.node(target);
        if for_good {
            self.routes.borrow_mut()[call.route()] = Some(Rc::clone(&node));
            (self.rediscover)();
        }
        call.asking = !for_good;
        if Instant::now() < call.deadline { node.send(call) } else { call.finish(Err(moving())) }
    }

    fn try_again(self: &Rc<Self>, mut call: Call) {
        if Instant::now() + 2 * MIGRATION_PAUSE >= call.deadline {
            return call.finish(Err(moving()));
        }
        call.asking = false;
        let router = Rc::clone(self);
        tokio::task::spawn_local(async move {
            tokio::time::sleep(MIGRATION_PAUSE).await;
            router.send(call);
        });
    }
}

fn moving() -> Fault {
    Fault::new(Cause::Migration, "a cluster slot was still being moved at the deadline")
}
