//! A lock on a range of a file that belongs to the open file, and not to the process.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;

/// Locks these `bytes` until `file` is closed. Returns false if anybody has a lock there, even a
/// POSIX lock of this same process. Only Linux supports it.
#[cfg(target_os = "linux")]
pub fn try_lock_range(file: &File, bytes: Range<i32>) -> io::Result<bool> {
    use std::os::fd::AsRawFd;

    // SAFETY: `flock` holds only integers, for which zero is a valid value.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    lock.l_type = libc::F_WRLCK as _;
    lock.l_start = bytes.start.into();
    lock.l_len = (bytes.end - bytes.start).into();
    // SAFETY: the descriptor is open, and the call only reads `lock`, which outlives it.
    if unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &raw const lock) } == 0 {
        return Ok(true);
    }
    let error = io::Error::last_os_error();
    match error.raw_os_error() {
        Some(libc::EAGAIN | libc::EACCES) => Ok(false),
        _ => Err(error),
    }
}

/// Always fails, as only Linux supports it.
#[cfg(not(target_os = "linux"))]
pub fn try_lock_range(_: &File, _: Range<i32>) -> io::Result<bool> {
    Err(io::ErrorKind::Unsupported.into())
}
