//! Remembers at which addresses a page was let in, so that its parts and calls are not challenged.
//!
//! A host has a note of its own pages. With a remote store, a count tells the other hosts.

use std::sync::{Arc, LazyLock};

use weirlock_core::time::{HOUR, MINUTE, Millis};
use weirlock_core::{Charge, Counter, OVERDRAFT, Outcome, Plan, Subject, Terms};

use super::{Decider, Pending};
use crate::store::{ChargedIn, Purpose, Query};

const OPEN_FOR: Millis = HOUR;
/// How long new pages are challenged, once open ones have used half of a limit's overdraft.
const OVERDRAWN_FOR: Millis = 5 * MINUTE;

/// Each page fills this bucket, which then takes [`OPEN_FOR`] to drain.
static PAGES: LazyLock<Arc<Counter>> =
    LazyLock::new(|| Counter::bucket("open pages", 3600, OPEN_FOR, 3600));

impl Decider {
    pub(crate) fn open_page(self: &Arc<Self>, address: Subject) {
        let left = self.host.open_page(address).unwrap_or(0);
        if left > OPEN_FOR - MINUTE {
            return;
        }
        self.host.mark_page_open(address, OPEN_FOR);
        if self.host.has_remote_store() {
            let fill = Charge::new(address, &PAGES, PAGES.limit.capacity);
            self.count(Plan::from_iter([Charge { terms: Terms::Regardless, ..fill }]), |_, _| {});
        }
    }

    /// What to ask the store, if only another host may know of a page at `address`.
    pub(crate) fn ask_for_open_page(self: &Arc<Self>, address: Subject) -> Option<Pending> {
        let is_reachable = self.host.has_remote_store() && self.host.health.is_healthy();
        if !is_reachable || self.host.open_page(address).is_some() {
            return None;
        }
        let plan = Plan::from_iter([Charge::new(address, &PAGES, 0)]);
        Some(Pending::new(self, Query { plan, purpose: Purpose::Only(ChargedIn::Store) }, None))
    }

    /// Takes in the answer to [`Self::ask_for_open_page`]. Returns false for any other plan.
    #[inline]
    pub(super) fn keep_open_page(&self, plan: &Plan, outcome: &Outcome) -> bool {
        let [look] = &plan.charges[..] else { return false };
        if look.cost > 0 || look.counter.id != PAGES.id {
            return false;
        }
        let left = outcome.usages[0].expires.saturating_sub(outcome.now);
        if left > 0 {
            self.host.mark_page_open(look.subject, left);
        }
        true
    }

    #[inline]
    pub(super) fn review_overdrafts(&self, plan: &Plan, outcome: &Outcome) {
        for (charge, usage) in plan.with(outcome) {
            let limit = &charge.counter.limit;
            if charge.is_overdraft()
                && !charge.shadow
                && limit.load(usage, outcome.now) >= limit.capacity + OVERDRAFT / 2
            {
                self.host.mark_overdrawn(charge.subject, OVERDRAWN_FOR);
            }
        }
    }
}
