//! The connections to the upstream that are kept between requests.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};
use std::task::{Context, Poll};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{Builder, SendRequest};

use super::upload::Upload;
use super::upstream::{AnyError, Connector, Upstream};

/// How long an idle connection is kept. It is under two seconds, after which gunicorn closes one,
/// perhaps just as we reuse it.
const IDLE_TIME: Duration = Duration::from_secs(1);

pub(super) type Outgoing = Either<Upload, Full<Bytes>>;
pub(super) type Connection = SendRequest<Outgoing>;

pub(super) struct Pool {
    connector: Connector,
    /// The newest is last.
    idle: Mutex<Vec<Idle>>,
    sweeper: Once,
}

struct Idle {
    connection: Connection,
    /// When its last response ended.
    since: Instant,
    /// The worker that drives it, and so the only one that can use it cheaply.
    worker: ThreadId,
}

impl Pool {
    pub(super) fn new(upstream: &Upstream) -> io::Result<Arc<Self>> {
        let connector = upstream.connector()?;
        Ok(Arc::new(Self { connector, idle: Mutex::default(), sweeper: Once::new() }))
    }

    /// Takes this worker's most recently used connection that is ready for a request.
    pub(super) fn take(&self) -> Option<Connection> {
        let worker = thread::current().id();
        let mut all = self.idle();
        let index =
            all.iter().rposition(|idle| idle.worker == worker && idle.connection.is_ready())?;
        let idle = all.remove(index);
        (idle.since.elapsed() < IDLE_TIME).then_some(idle.connection)
    }

    pub(super) async fn connect(self: &Arc<Self>) -> Result<Connection, AnyError> {
        self.sweeper.call_once(|| self.start_sweeping());
        let stream = self.connector.connect().await?;
        // Most messages are small, and for those one copy costs less than a vectored write.
        let (connection, driver) = Builder::new().writev(false).handshake(stream).await?;
        tokio::spawn(driver.with_upgrades());
        Ok(connection)
    }

    fn start_sweeping(self: &Arc<Self>) {
        let pool = Arc::downgrade(self);
        tokio::spawn(async move {
            while pool
                .upgrade()
                .inspect(|pool| pool.idle().retain(|idle| idle.since.elapsed() < IDLE_TIME))
                .is_some()
            {
                tokio::time::sleep(IDLE_TIME / 4).await;
            }
        });
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Idle>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A response's body. Once that is dropped, its connection goes back to the pool.
pub(crate) struct PooledBody {
    body: Incoming,
    connection: Option<Connection>,
    pool: Arc<Pool>,
}

impl PooledBody {
    pub(super) fn new(body: Incoming, connection: Connection, pool: &Arc<Pool>) -> Self {
        Self { body, connection: Some(connection), pool: Arc::clone(pool) }
    }
}

impl Body for PooledBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        Pin::new(&mut self.body).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for PooledBody {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take()
            && !connection.is_closed()
        {
            let worker = thread::current().id();
            self.pool.idle().push(Idle { connection, since: Instant::now(), worker });
        }
    }
}
