//! An HTTP/1.1 and HTTP/2 server, with or without TLS. It limits its connections, and lets requests finish
//! when it is told to stop.

mod activity;
mod admission;
mod connection;
pub(crate) mod head;
mod interim;
pub(crate) mod system;
mod tls;
mod workers;

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use hyper::body::Incoming;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio_rustls::TlsAcceptor;
use weirlock_core::Subject;

use self::admission::{Shares, Sharing};
pub(crate) use self::interim::Interim;
use self::system::{StopSignals, raise_file_limit, stop_signals};
pub use self::tls::Certificate;
pub(crate) use self::workers::{Workers, runtime};
use crate::Log;

/// Descriptors that are kept for the store, the log and the like.
const SPARE_FILES: u64 = 100;

/// A server's limits on connections.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// How many connections may be open.
    pub connections: u32,
    /// How long a request's head may take to arrive.
    pub header_time: Duration,
    /// How long a connection may go without sending or receiving anything.
    pub idle_time: Duration,
    /// How long the requests in progress may take to end, once the server is told to stop.
    pub shutdown_time: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: 10_000,
            header_time: Duration::from_secs(10),
            idle_time: Duration::from_secs(75),
            // Kubernetes kills a pod 30 seconds after it has asked it to stop.
            shutdown_time: Duration::from_secs(25),
        }
    }
}

/// In the extensions of a request that has come over TLS. Its target's scheme is the client's word.
#[derive(Clone, Copy)]
pub(crate) struct OverTls;

/// Answers requests. Each request has the peer's [`SocketAddr`] among its extensions.
pub(crate) trait Handler: Clone + Send + 'static {
    type Body: Body<Data = Bytes, Error: Into<Box<dyn std::error::Error + Send + Sync>>>
        + Send
        + 'static;
    type Future: Future<Output = Result<Response<Self::Body>, Infallible>> + Send + 'static;

    fn handle(&self, request: Request<Incoming>) -> Self::Future;
}

impl<H, F, B> Handler for H
where
    H: Fn(Request<Incoming>) -> F + Clone + Send + 'static,
    F: Future<Output = Result<Response<B>, Infallible>> + Send + 'static,
    B: Body<Data = Bytes, Error: Into<Box<dyn std::error::Error + Send + Sync>>> + Send + 'static,
{
    type Body = B;
    type Future = F;

    fn handle(&self, request: Request<Incoming>) -> F {
        self(request)
    }
}

pub(crate) struct Server {
    listener: TcpListener,
    shared: Arc<Shared>,
    stop_signals: StopSignals,
    sharing: Sharing,
    log: Log,
}

struct Shared {
    limits: Limits,
    /// A permit for each connection that may yet be opened.
    room: Arc<Semaphore>,
    shares: Arc<Shares>,
    /// Since when connections have been waiting to be accepted, without a break.
    queue_began: Mutex<Option<Instant>>,
    draining: watch::Sender<bool>,
    workers: OnceLock<Workers>,
    tls: Option<TlsAcceptor>,
}

impl Server {
    pub(crate) fn bind(
        address: SocketAddr,
        certificate: Option<Certificate>,
        mut limits: Limits,
        log: Log,
    ) -> io::Result<Self> {
        let listen = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            // On Windows this would let a second server take the port.
            socket.set_reuseaddr(cfg!(unix))?;
            socket.bind(address)?;
            socket.listen(4096)
        };
        let named =
            |e: io::Error| io::Error::new(e.kind(), format!("can't listen on {address}: {e}"));
        // Each connection may need a second file descriptor, for the upstream.
        let most =
            (raise_file_limit().saturating_sub(SPARE_FILES) / 2).clamp(1, u32::MAX.into()) as u32;
        if most < limits.connections {
            log.notice(&format!(
                "the limit on open files leaves room for {most} connections: for more, raise \
                 the hard limit that `ulimit -Hn` shows"
            ));
            limits.connections = most;
        }
        let room = Arc::new(Semaphore::new(limits.connections as usize));
        Ok(Self {
            listener: listen().map_err(named)?,
            shared: Arc::new(Shared {
                limits,
                room,
                shares: Arc::default(),
                queue_began: Mutex::default(),
                draining: watch::Sender::new(false),
                workers: OnceLock::new(),
                tls: certificate.map(|certificate| certificate.into_acceptor(log)).transpose()?,
            }),
            stop_signals: stop_signals()?,
            sharing: Box::new(|_| None),
            log,
        })
    }

    /// Gives each address only a share of the connections.
    pub(crate) fn shared_by(self, sharing: Sharing) -> Self {
        Self { sharing, ..self }
    }

    /// Spreads the connections over these `workers`, rather than serve all on this thread.
    pub(crate) fn served_by(self, workers: Workers) -> Self {
        self.shared.workers.get_or_init(|| workers);
        self
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.listener.local_addr().expect("it is bound")
    }

    pub(crate) fn url(&self) -> String {
        let scheme = if self.shared.tls.is_some() { "https" } else { "http" };
        format!("{scheme}://{}", self.address())
    }

    pub(crate) fn is_draining(&self) -> impl Fn() -> bool + Clone + Send + use<> {
        let draining = self.shared.draining.subscribe();
        move || *draining.borrow()
    }

    /// Serves until the process ends.
    pub(crate) async fn run_for_good(self, handler: impl Handler) {
        accept(&self.listener, &self.shared, &self.sharing, handler, self.log).await;
    }

    /// Serves until a signal to stop. Then it waits for its connections, or for a second signal.
    pub(crate) async fn run(self, handler: impl Handler) -> io::Result<()> {
        let Self { listener, shared, stop_signals: (mut terminate, mut interrupt), sharing, log } =
            self;
        let mut stop =
            async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
        tokio::select! {
            () = accept(&listener, &shared, &sharing, handler.clone(), log) => {}
            () = stop() => {}
        }
        shared.draining.send_replace(true);
        log.notice("draining");

        // Closing the listener would reset the connections in the kernel's backlog, so accept them
        // first.
        let listener = listener.into_std()?;
        let backlog: Vec<_> = std::iter::from_fn(|| listener.accept().ok()).take(4096).collect();
        drop(listener);
        let drained = async {
            for (stream, peer) in backlog {
                stream.set_nonblocking(true)?;
                let permit = shared.permit().await;
                shared.serve(TcpStream::from_std(stream)?, (peer, None), permit, &handler);
            }
            drop(shared.room.acquire_many(shared.limits.connections).await);
            Ok(())
        };
        tokio::select! {
            result = drained => return result,
            () = tokio::time::sleep(shared.limits.shutdown_time) => {}
            () = stop() => {}
        }
        log.warning("stopped with connections still open: --shutdown-timeout gives them more time");
        Ok(())
    }
}

impl Shared {
    async fn permit(&self) -> OwnedSemaphorePermit {
        Arc::clone(&self.room).acquire_owned().await.expect("it is never closed")
    }

    fn serve(
        self: &Arc<Self>,
        stream: TcpStream,
        (peer, owner): (SocketAddr, Option<Subject>),
        permit: OwnedSemaphorePermit,
        handler: &impl Handler,
    ) {
        match self.shares.admit(owner, self.room.available_permits() + 1, permit) {
            Some(place) => {
                let shared = Arc::clone(self);
                let handler = handler.clone();
                let serve = move |stream| connection::serve(stream, peer, place, shared, handler);
                self.workers.get_or_init(Workers::default).hand_over(stream, serve);
            }
            // An answer would cost a handshake, which is what a flood wants.
            None if self.tls.is_some() => {}
            None => admission::refuse(stream),
        }
    }

    fn has_had_a_queue_for(&self, time: Duration) -> bool {
        self.queue_began().is_some_and(|began| began.elapsed() >= time)
    }

    fn queue_began(&self) -> MutexGuard<'_, Option<Instant>> {
        self.queue_began.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn accept(
    listener: &TcpListener,
    shared: &Arc<Shared>,
    sharing: &Sharing,
    handler: impl Handler,
    log: Log,
) {
    loop {
        if shared.room.available_permits() == 0 {
            shared.queue_began().get_or_insert_with(Instant::now);
        }
        let permit = shared.permit().await;
        let accepted = std::future::poll_fn(|context| {
            let accepted = listener.poll_accept(context);
            shared
                .queue_began()
                .take_if(|_| accepted.is_pending() && tokio::task::coop::has_budget_remaining());
            accepted
        });
        match accepted.await {
            Ok((stream, peer)) => {
                shared.serve(stream, (peer, sharing(peer.ip())), permit, &handler)
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                log.warning(&format!("can't accept a connection: {error}"));
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
}
