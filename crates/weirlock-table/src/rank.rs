//! The order of eviction when the table is full. The lowest rank goes first: the slot whose loss
//! gives a client the least free quota.
//!
//! A rank is the top 16 bits of a float, so that ranks compare as the losses do.

use weirlock_core::time::{DAY, Millis};
use weirlock_core::{Limit, Subject};

/// The rank of notes on the subject `global`, which affect everyone.
pub(crate) const HIGHEST: u64 = 0xffff;

/// What a rank gains when the loss doubles.
const DOUBLING: u64 = 1 << 7;

/// The rank of `units` that took `time` to build up, or that last for `time`.
pub(crate) fn of(units: f32, time: Millis) -> u64 {
    u64::from((units * time as f32).to_bits() >> 16)
}

/// Evicting a count frees its load. That matters more the nearer the load is to the limit, and the
/// longer the period is. So a flood's single requests evict each other, and never a month's quota.
pub(crate) fn of_count(limit: &Limit, load: u64) -> u64 {
    let load = load as f32;
    let amount = limit.amount.max(1) as f32;
    of(load * (load / limit.capacity.max(1) as f32) * (load / amount), limit.period.millis)
}

/// Raises the rank of state that is refusing a client now, so that it outlasts similar state.
pub(crate) fn refusing(rank: u64) -> u64 {
    rank + 4 * DOUBLING
}

/// Losing a log's entries frees no quota, so they go long before the log's own slot.
pub(crate) fn of_entries(log: u64) -> u64 {
    log.saturating_sub(8 * DOUBLING)
}

/// Whether neither loss is twice the other.
pub(crate) fn are_close(one: u64, other: u64) -> bool {
    one.abs_diff(other) < DOUBLING
}

/// A customer's debt is money, so only [`HIGHEST`] outlasts it. Any stranger can cause an address's.
pub(crate) fn of_debt(subject: &Subject, limit: &Limit, owed: u64) -> u64 {
    if subject.kind().is_anonymous() { of_count(limit, owed) } else { HIGHEST - 1 }
}

/// A receipt goes before its count, which holds at least its `cost`, and before anyone's quota that is
/// partly used. So however many ids there are, they push out only each other.
pub(crate) fn of_receipt(limit: &Limit, cost: u64) -> u64 {
    of_entries(of_count(limit, cost).min(of(1.0, DAY)))
}

/// For a customer's profile or balance, which a flood of new clients must not push out.
pub(crate) fn of_customers_state() -> u64 {
    refusing(of(1.0, DAY))
}
