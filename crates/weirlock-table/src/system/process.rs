//! This process's exit, its forks, and its id without a system call: every decision reads that, to notice a
//! fork.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

static ID: AtomicU32 = AtomicU32::new(0);

/// The same as [`std::process::id`].
#[inline]
pub fn process_id() -> u32 {
    match ID.load(Relaxed) {
        0 => look_up(),
        id => id,
    }
}

#[cold]
fn look_up() -> u32 {
    extern "C" fn forget() {
        ID.store(0, Relaxed);
    }
    static REGISTERED: Once = Once::new();
    // SAFETY: the handler only stores to an atomic, which is allowed in a child after a fork.
    REGISTERED
        .call_once(|| assert_eq!(unsafe { libc::pthread_atfork(None, None, Some(forget)) }, 0));
    let id = std::process::id();
    ID.store(id, Relaxed);
    id
}

/// Has `work` called when the process exits, unless a signal or `_exit` ends it.
pub fn at_exit(work: extern "C" fn()) {
    // SAFETY: `work` is a plain function, which lasts as long as the program.
    unsafe { libc::atexit(work) };
}

/// Does `work`, which must not fork. Any fork waits until it is done, and so does other such work.
pub fn between_forks<T>(work: impl FnOnce() -> T) -> T {
    static TURN: Mutex<()> = Mutex::new(());
    thread_local!(static FORKING: Cell<Option<MutexGuard<'static, ()>>> = const { Cell::new(None) });
    fn turn() -> MutexGuard<'static, ()> {
        TURN.lock().unwrap_or_else(PoisonError::into_inner)
    }
    extern "C" fn before() {
        FORKING.set(Some(turn()));
    }
    extern "C" fn after() {
        FORKING.take();
    }
    static REGISTERED: Once = Once::new();
    // SAFETY: the thread that forks holds the lock, so it may release it in both processes.
    let register = || unsafe { libc::pthread_atfork(Some(before), Some(after), Some(after)) };
    REGISTERED.call_once(|| assert_eq!(register(), 0));
    let _turn = turn();
    work()
}
