//! One process's threads for a Redis store.
//!
//! - The *I/O* thread makes decisions, and never does anything slow.
//! - The *syncer* thread keeps up with manual bans.
//! - The *discovery* thread follows failovers, under Sentinel or Cluster.
//!
//! Each ends when the session is dropped, and none ever runs the app's code.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, timeout};
use weirlock_core::Outcome;
use weirlock_core::policy::store_url::Topology;

use super::activity::Activity;
use super::connector::Connector;
use super::discovery::{Discovery, Primaries};
use super::keys::TAGS;
use super::node::Owner;
use super::router::Router;
use super::syncer::Syncer;
use crate::fault::Fault;
use crate::host::Host;
use crate::host::outbox::Message;
use crate::runtime::supervisor::{self, Task};
use crate::store::{Callback, Found, Query};

/// After a planned failover, the old primary takes writes for a while, so only polling the
/// sentinels reveals the change.
const SENTINEL_POLL: Duration = Duration::from_millis(500);
/// A cluster reports a moved slot by itself, so polling is only a safety net.
const CLUSTER_POLL: Duration = Duration::from_secs(600);
const REDISCOVERY_PAUSE: Duration = Duration::from_millis(200);

type Queries = Vec<(Box<Query>, Callback)>;

pub(crate) struct Session {
    activity: Arc<Activity>,
    io: Task<UnboundedSender<Queries>>,
    host: Arc<Host>,
    _syncer: Task,
}

impl Session {
    pub(super) fn start(connector: &Arc<Connector>, host: &Arc<Host>) -> Self {
        let activity = Arc::<Activity>::default();
        let io_thread = IoThread {
            connector: Arc::clone(connector),
            host: Arc::clone(host),
            activity: Arc::clone(&activity),
            is_synced: Arc::default(),
        };
        let mut syncer = Syncer::new(connector, host, &activity, &io_thread.is_synced);
        let syncer = supervisor::repeat("syncer", host, move |host| syncer.step(host));
        let io = supervisor::start("io", move || {
            let (sender, queries) = unbounded_channel();
            let inbox = Inbox { queries, host: Arc::clone(&io_thread.host) };
            let io_thread = io_thread.clone();
            (sender, move || io_thread.run(inbox))
        });
        Self { activity, io, host: Arc::clone(host), _syncer: syncer }
    }

    /// Takes note of a request, and says whether manual bans are up to date for it.
    pub(crate) fn is_ready(&self) -> bool {
        self.activity.request(|| self.host.outbox.send(Message::Wake))
    }

    /// Has the plans decided. An empty plan is answered as soon as the session is ready.
    pub(crate) fn submit(&self, queries: Queries) {
        if let Err(unsent) = self.io.with(|sender| sender.send(queries)) {
            fail(unsent.0);
        }
    }
}

/// The queries on their way to the I/O thread. If that thread fails or can't start, they fail as in
/// any other outage.
struct Inbox {
    queries: UnboundedReceiver<Queries>,
    host: Arc<Host>,
}

impl Drop for Inbox {
    fn drop(&mut self) {
        if !self.queries.is_closed() {
            self.host.health.failed(&Fault::stopped());
        }
        self.queries.close();
        while let Ok(queries) = self.queries.try_recv() {
            fail(queries);
        }
    }
}

fn fail(queries: Queries) {
    for (query, callback) in queries {
        callback(query, Err(Fault::stopped()));
    }
}

#[derive(Clone)]
struct IoThread {
    connector: Arc<Connector>,
    host: Arc<Host>,
    activity: Arc<Activity>,
    /// Whether the syncer has had its first look at Redis.
    is_synced: Arc<AtomicBool>,
}

impl IoThread {
    fn run(self, mut inbox: Inbox) -> std::io::Result<()> {
        let Self { connector, host, activity, is_synced } = self;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        tokio::task::LocalSet::new().block_on(&runtime, async {
            let (findings, found) = unbounded_channel();
            let router = Router::new(connector.clone(), host, discover(connector, findings));
            spawn_local(keep_routes(Rc::clone(&router), found));
            spawn_local(watch_failures(Rc::clone(&router)));
            warm_up(&router, &is_synced).await;
            activity.started();
            dispatch(&router, &activity, &mut inbox.queries).await;
        });
        runtime.shutdown_background();
        Ok(())
    }
}

type Findings = UnboundedSender<Result<Primaries, Fault>>;

/// Finds the primaries, and returns a function that triggers a new search. A single server needs no
/// discovery thread, unless it turns out to be a node of a cluster.
fn discover(connector: Arc<Connector>, findings: Findings) -> Box<dyn Fn()> {
    let is_sentinel = matches!(connector.url.topology, Topology::Sentinel(_));
    let poll = if is_sentinel { SENTINEL_POLL } else { CLUSTER_POLL };
    if !is_sentinel && !connector.is_cluster() {
        let _ = findings.send(Ok(vec![connector.url.endpoints.first().cloned(); TAGS]));
    }
    let thread = OnceCell::<Task<SyncSender<()>>>::new();
    let look = move || match thread.get() {
        // If one request is waiting already, that will do.
        Some(thread) => _ = thread.with(|requests| requests.try_send(())),
        None if is_sentinel || connector.is_cluster() => {
            thread.get_or_init(|| start_discovery(connector.clone(), poll, findings.clone()));
        }
        None => {}
    };
    look();
    Box::new(look)
}

fn start_discovery(
    connector: Arc<Connector>,
    poll: Duration,
    findings: Findings,
) -> Task<SyncSender<()>> {
    supervisor::start("discovery", move || {
        let (sender, requests) = mpsc::sync_channel(1);
        let discovery = Discovery::new(connector.clone());
        let findings = findings.clone();
        let work = move || {
            follow(discovery, poll, &requests, &findings);
            Ok(())
        };
        (sender, work)
    })
}

fn follow(mut discovery: Discovery, poll: Duration, requests: &Receiver<()>, findings: &Findings) {
    loop {
        let found = discovery.primaries();
        let is_whole = found.as_ref().is_ok_and(|primaries| primaries.iter().all(Option::is_some));
        if findings.send(found).is_err() {
            return;
        }
        std::thread::sleep(REDISCOVERY_PAUSE);
        let pause = if is_whole { poll - REDISCOVERY_PAUSE } else { Duration::ZERO };
        match requests.recv_timeout(pause) {
            Ok(()) => discovery.try_next_seed(),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}

async fn keep_routes(
    router: Rc<Router>,
    mut findings: UnboundedReceiver<Result<Primaries, Fault>>,
) {
    while let Some(found) = findings.recv().await {
        router.update(found);
    }
}

/// A cold start is no outage: the first plans wait for the first connection.
async fn warm_up(router: &Router, synced: &AtomicBool) {
    let patience = router.connector.control_timeout();
    let settled = async {
        while !(router.is_settled() && synced.load(Relaxed)) {
            sleep(Duration::from_millis(1)).await;
        }
    };
    if timeout(patience, settled).await.is_err() && !router.is_settled() {
        router.host.health.failed(&Fault::timeout(patience));
    }
}

async fn watch_failures(router: Rc<Router>) {
    loop {
        sleep(Duration::from_secs(1)).await;
        if router.failures.borrow_mut().end_second() {
            router.review();
        }
    }
}

async fn dispatch(
    router: &Rc<Router>,
    activity: &Arc<Activity>,
    inbox: &mut UnboundedReceiver<Queries>,
) {
    while let Some(plans) = inbox.recv().await {
        let deadline = Instant::now() + router.connector.timeout;
        for (mut query, callback) in plans {
            let plan = &mut query.plan;
            // A key's plain text may be a credential, so Redis gets it only if it may have it anyway.
            if !router.connector.has_former_counts.load(Relaxed) {
                plan.charges.iter_mut().for_each(|charge| charge.former_subject = None);
            }
            if plan.is_empty() {
                // The first request after a pause gives the syncer a moment, in case of an unban.
                let activity = activity.clone();
                let patience = router.connector.timeout / 10;
                spawn_local(async move {
                    let _ = timeout(patience, activity.caught_up()).await;
                    activity.catch_up();
                    callback(query, Ok(Found::default()));
                });
                continue;
            }
            let counting = Rc::clone(router);
            let answer = move |query, result: Result<Outcome, _>| {
                counting.failures.borrow_mut().count(result.as_ref().err());
                callback(query, result.map(Found::from));
            };
            router.decide(query, deadline, Box::new(answer));
        }
    }
}
