//! What the engine needs from its process: the time, threads, and care at a fork and at the exit.

pub(crate) mod clock;
pub(crate) mod event_queue;
pub(crate) mod exit;
pub(crate) mod per_process;
pub(crate) mod supervisor;
pub(crate) mod under_way;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks `mutex`, even if a thread has panicked while it held the lock.
pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
