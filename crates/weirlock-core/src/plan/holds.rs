//! Holds: costs that are reserved, and kept apart from what is used. `holds.lua` is the twin.
//!
//! Beside a count, a store keeps the sum of its open holds, and a receipt for each hold. The sum
//! has two parts: the holds that were taken or renewed in the current *epoch*, and in the one before.
//! Older ones have lapsed, so no step ever has to look at another's hold.
//!
//! Every step here is safe to send again.

use std::sync::Arc;

use crate::time::{DAY, HOUR, MINUTE, Millis, SECOND};
use crate::{Algorithm, Billing, Limit, Statuses};

/// A hold that isn't renewed lapses after one to two epochs.
pub const HOLD_EPOCH: Millis = 10 * SECOND;
/// The longest pause.
pub const MAX_PAUSE: Millis = DAY;
/// How long a host keeps a debt that it can't pay, and so how long the store keeps its account.
pub const MAX_DEBT_AGE: Millis = 7 * DAY;
/// Keeps a sum within the 48 bits that stores have for it.
pub(crate) const MAX_HELD: u64 = 1 << 46;

/// The ids under which a store tracks a charge, so that it counts once however often it is sent.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tracking {
    /// What the charge does.
    pub step: Step,
    /// The hold's id, or 0 if the charge has no hold.
    pub hold_id: u64,
    /// What the charge is paid under, if it may be sent again.
    pub account: Option<Account>,
    /// How long a hold may wait for room. The store doesn't use this.
    pub max_wait: Millis,
    /// The statuses for which a hold is settled at zero. The store doesn't use this.
    pub refund_on: Statuses,
    /// The response header at which a reservation is settled. The store doesn't use this.
    pub cost_header: Option<Arc<str>>,
    /// Set if the count has a balance.
    pub billing: Option<Billing>,
}

/// What a tracked charge does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// Takes or renews the hold, at the charge's cost. The count doesn't change.
    Hold,
    /// Ends any hold, and adds the cost to the count.
    Pay,
    /// Lets no new hold be taken for this long.
    Pause(Millis),
}

/// A running total of what is owed on one count. The store remembers how much of it is paid, and
/// charges only the rest.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Account {
    /// Random, or a hash of the app's id for a charge.
    pub id: u64,
    /// All that was ever owed.
    pub total: u64,
    /// How much of `total` the sender knows to be paid.
    pub paid: u64,
    /// Whether it is for one charge with an id, which counts once even if its cost has changed.
    pub is_once: bool,
}

/// A count's open holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Holds {
    /// The number of the epoch that `current` is for.
    pub epoch: u64,
    /// The sum of the holds of that epoch.
    pub current: u64,
    /// The sum of those of the epoch before.
    pub previous: u64,
    /// Until when no hold may be taken.
    pub paused_until: Millis,
}

/// What one hold has added to its count's [`Holds`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct HoldReceipt {
    /// In which epoch.
    pub epoch: u64,
    /// How much.
    pub amount: u64,
}

impl Tracking {
    /// For a charge that has no hold and no account yet.
    pub fn new(step: Step) -> Box<Self> {
        Box::new(Self {
            step,
            hold_id: 0,
            account: None,
            max_wait: 0,
            refund_on: Statuses::default(),
            cost_header: None,
            billing: None,
        })
    }
}

impl Account {
    /// What is due, if the store has `recorded` this much as paid.
    pub fn due(&self, recorded: u64) -> u64 {
        if self.is_once && recorded > 0 {
            return 0;
        }
        self.total.saturating_sub(recorded.max(self.paid))
    }

    /// How long a store remembers it after a payment. That is longer than it may be sent again.
    pub fn lifetime(&self, limit: &Limit) -> Millis {
        let period = limit.period.millis;
        match limit.algorithm {
            Algorithm::FixedWindow if self.is_once => period.max(DAY),
            _ if self.is_once => DAY,
            _ => period.min(MAX_DEBT_AGE) + period.clamp(5 * MINUTE, HOUR),
        }
    }
}

impl Holds {
    /// The same, without what has lapsed by `now`.
    #[must_use]
    pub fn at(self, now: Millis) -> Self {
        let epoch = now / HOLD_EPOCH;
        let is_paused = (now + 1..=now + MAX_PAUSE).contains(&self.paused_until);
        let paused_until = if is_paused { self.paused_until } else { 0 };
        // The second case is a clock that has stepped back a little.
        if self.epoch == epoch || self.epoch == epoch + 1 {
            return Self { paused_until, ..self };
        }
        let previous = if self.epoch + 1 == epoch { self.current } else { 0 };
        Self { epoch, current: 0, previous, paused_until }
    }

    /// The sum of the holds.
    pub fn total(&self) -> u64 {
        self.current + self.previous
    }

    /// When all of its holds have lapsed.
    pub fn lapses_at(&self) -> Millis {
        (self.epoch + 2) * HOLD_EPOCH
    }

    /// Replaces the hold that has the receipt `earlier` with one of `amount`.
    pub(super) fn replace(&mut self, earlier: HoldReceipt, amount: u64) -> HoldReceipt {
        if earlier.epoch == self.epoch {
            self.current = self.current.saturating_sub(earlier.amount);
        } else if earlier.epoch + 1 == self.epoch {
            self.previous = self.previous.saturating_sub(earlier.amount);
        }
        self.current = (self.current + amount).min(MAX_HELD);
        HoldReceipt { epoch: self.epoch, amount }
    }
}
