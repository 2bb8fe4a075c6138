//! What differs between operating systems: private files, locks, the process's id, and its load.

mod load;
#[cfg(unix)]
mod process;
mod range_lock;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

pub use self::load::{listen_backlog, thread_busy_time};
pub use self::range_lock::try_lock_range;
#[cfg(unix)]
pub use self::unix::*;
#[cfg(windows)]
pub use self::windows::*;
