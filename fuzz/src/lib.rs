//! What must hold for any input to each of Weirlock's parsers, beyond not panicking.
//!
//! `make fuzz` searches for inputs that break these. `cargo test` replays those in `inputs/`.

mod headers;
mod requests;
mod stores;
mod texts;

pub use headers::{claims, headers};
pub use requests::{forwarding, log_lines, passes, paths};
pub use stores::{stored_state, table_file};
pub use texts::{durations, entries, limits, policies, staff, subjects, urls};

/// The moment at which the fixtures in `tests/formats/1` were recorded.
const NOW: u64 = 1_768_478_400_000;
