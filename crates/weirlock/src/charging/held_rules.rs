//! The names of the rules that take holds.
//!
//! Rules with one name share their counts, and a plain charge doesn't see a count's holds. So a plain
//! charge under such a name becomes a hold too.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use arc_swap::ArcSwap;
use weirlock_core::{Hold, Plan, Terms};

#[derive(Default)]
pub(crate) struct HeldRules {
    ids: ArcSwap<Vec<u64>>,
    any: AtomicBool,
}

impl HeldRules {
    pub(crate) fn add(&self, rule_id: u64) {
        if !self.has(rule_id) {
            self.ids.rcu(|known| [&known[..], &[rule_id]].concat());
            self.any.store(true, Relaxed);
        }
    }

    #[inline]
    pub(crate) fn has(&self, rule_id: u64) -> bool {
        self.any.load(Relaxed) && self.ids.load().contains(&rule_id)
    }

    /// Learns from the plan's holds, and makes holds of its other charges under the same names.
    #[inline]
    pub(crate) fn apply(&self, plan: &mut Plan) {
        for charge in &mut plan.charges {
            if charge.tracking.is_some() {
                self.add(charge.counter.rule_id);
            } else if charge.hold.is_none()
                && self.has(charge.counter.rule_id)
                && charge.terms != Terms::Regardless
            {
                charge.make_hold(Hold::Cost);
            }
        }
    }
}
