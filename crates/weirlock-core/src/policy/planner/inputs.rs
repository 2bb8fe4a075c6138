//! What the engine and the app's code give a planner, beside the request.

use std::sync::Arc;

use crate::abuse::bots::Surge;
use crate::abuse::manual::Manual;
use crate::limit::counter::stable_hash;
use crate::time::Millis;
use crate::{Rule, Subject};

/// What planning needs to know beyond the policy.
pub struct PlanContext<'a> {
    /// The operators' bans and allowances, if there are any.
    pub manual: Option<&'a Manual>,
    /// This host's time.
    pub now: Millis,
    /// Called with a warning when a caller doesn't get the limit that was meant for them.
    pub warn: &'a dyn Fn(String),
    /// Whether a login route is under attack.
    pub is_surging: &'a dyn Fn(&Surge) -> bool,
    /// Is told what each rule gives a verified caller.
    pub record_terms: &'a dyn Fn(CallerTerms<'_>),
}

/// What a rule gives a verified caller, which the count doesn't show.
#[derive(Debug, Clone, Copy)]
pub struct CallerTerms<'a> {
    /// The caller, or their group if the count is that group's.
    pub subject: Subject,
    /// The rule.
    pub rule: &'a Rule,
    /// The caller's tier. `None` if the rule has the same limits for all.
    pub tier: Option<&'a str>,
    /// The limits in force, which may be the caller's own.
    pub counters: &'a [Arc<crate::Counter>],
}

/// An amount that the app's code charges.
#[derive(Debug, Clone, Copy, Default)]
pub struct Amount {
    /// How much.
    pub cost: u64,
    /// Whether `cost` is a reservation: a worst case, which is settled later.
    pub is_reserved: bool,
    /// Whether it has been used already, and so is never refused.
    pub is_forced: bool,
    /// A hash of the app's id for the charge, or 0.
    pub(super) id: u64,
}

impl Amount {
    /// A plain charge of `cost`.
    pub fn new(cost: u64) -> Self {
        Self { cost, ..Self::default() }
    }

    /// Gives it an id, under which it counts once for each payer.
    pub fn set_id(&mut self, id: &str) {
        self.id = stable_hash(&[id.as_bytes()]).max(1);
    }
}
