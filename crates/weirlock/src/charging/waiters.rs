//! Bounds how many requests wait for their turn in this process.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Mutex;

use weirlock_core::time::Millis;
use weirlock_core::{Plan, Terms};

use crate::runtime::locked;
use crate::runtime::per_process::PerProcess;

/// `max_wait` bounds how many requests wait for one subject, but not how many subjects there are.
pub(super) const MAX_WAITERS: usize = 10_000;

/// When each wait ends.
pub(crate) struct Waiters(PerProcess<Mutex<BinaryHeap<Reverse<Millis>>>>);

impl Waiters {
    pub(crate) fn new() -> Self {
        Self(PerProcess::new())
    }

    pub(crate) fn add(&self, until: Millis, now: Millis) {
        self.with_waiting(now, |ends| ends.push(Reverse(until)));
    }

    /// Takes away the plan's right to wait, if too many are waiting.
    pub(crate) fn bound(&self, plan: &mut Plan, now: Millis) {
        for charge in plan.charges.iter_mut().filter(|c| matches!(c.terms, Terms::Within(1..))) {
            if self.with_waiting(now, |ends| ends.len()) >= MAX_WAITERS {
                charge.terms = Terms::Within(0);
            }
        }
    }

    fn with_waiting<R>(
        &self,
        now: Millis,
        work: impl FnOnce(&mut BinaryHeap<Reverse<Millis>>) -> R,
    ) -> R {
        self.0.with(Mutex::default, |ends| {
            let mut ends = locked(ends);
            while ends.peek().is_some_and(|&Reverse(end)| end <= now) {
                ends.pop();
            }
            work(&mut ends)
        })
    }
}
