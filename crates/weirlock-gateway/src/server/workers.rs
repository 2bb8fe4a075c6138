//! The threads that serve connections. Each has a runtime of its own, and keeps a connection for
//! good, so no request moves between cores.

use std::io;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tokio::net::TcpStream;
use tokio::runtime::{Builder, Handle, Runtime};

/// The thread that accepts connections is the first worker.
#[derive(Default)]
pub(crate) struct Workers {
    others: Vec<Handle>,
    turn: AtomicUsize,
}

pub(crate) fn runtime() -> io::Result<Runtime> {
    Builder::new_current_thread().enable_all().build()
}

impl Workers {
    /// By default, there is one for each core. They run until the process ends.
    pub(crate) fn start(count: Option<usize>) -> io::Result<Self> {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        let mut others = Vec::new();
        for _ in 1..count.unwrap_or_else(cores) {
            let runtime = runtime()?;
            others.push(runtime.handle().clone());
            let thread = std::thread::Builder::new().name("weirlock-worker".into());
            thread.spawn(move || runtime.block_on(std::future::pending::<()>()))?;
        }
        Ok(Self { others, turn: AtomicUsize::new(0) })
    }

    /// Has the next worker `serve` the connection.
    pub(super) fn hand_over<F>(
        &self,
        stream: TcpStream,
        serve: impl FnOnce(TcpStream) -> F + Send + 'static,
    ) where
        F: Future<Output = ()> + Send + 'static,
    {
        let turn = self.turn.fetch_add(1, Relaxed) % (self.others.len() + 1);
        let Some(worker) = self.others.get(turn) else {
            tokio::spawn(serve(stream));
            return;
        };
        let unregistered = stream.into_std();
        worker.spawn(async move {
            if let Ok(stream) = unregistered.and_then(TcpStream::from_std) {
                serve(stream).await;
            }
        });
    }
}
