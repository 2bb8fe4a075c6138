//! A pair of sockets through which any thread can wake an event loop.

use std::io::{self, Read, Write};
// Windows's usual loop can't watch a socket, so there a decision is waited for on a thread.
#[cfg(windows)]
use std::net::TcpStream as Socket;
#[cfg(unix)]
use std::os::unix::net::UnixStream as Socket;

/// It owns both ends, so a late ring never meets a closed one.
pub(crate) struct Bell {
    rope: Socket,
    ear: Socket,
    /// What the loop watches.
    pub(crate) descriptor: i32,
}

impl Bell {
    #[cfg(unix)]
    pub(crate) fn new() -> io::Result<Self> {
        let (rope, ear) = Socket::pair()?;
        rope.set_nonblocking(true)?;
        ear.set_nonblocking(true)?;
        Ok(Self { descriptor: std::os::fd::AsRawFd::as_raw_fd(&ear), rope, ear })
    }

    #[cfg(windows)]
    pub(crate) fn new() -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(crate) fn ring(&self) {
        // If the socket is full, the loop has been woken already.
        let _ = (&self.rope).write(&[0]);
    }

    pub(crate) fn silence(&self) {
        let _ = (&self.ear).read(&mut [0; 64]);
    }
}
