//! `prefetch`: a busy subject's requests are paid from blocks of quota in the host's table.
//!
//! If blocks cover all of a request's charges, the request is decided at once. Otherwise it goes to
//! the store, without the charges that blocks cover. [`Block`] has the rules for a block's size and
//! life.

mod blocks;
#[cfg(test)]
mod model;

use std::sync::Arc;

use smallvec::SmallVec;
use weirlock_core::time::Millis;
use weirlock_core::{Block, Charge, Outcome, Plan, Usage};

use self::blocks::Blocks;
use super::{Answer, Callback, Found, Purpose, Query, Store};
use crate::host::Host;

pub(super) struct Prefetch<S>(Arc<Blocks<S>>);

/// A charge that a block has paid, with its place in its plan.
struct Paid {
    index: usize,
    charge: Charge,
    usage: Usage,
    at: Millis,
}

impl<S: Store + 'static> Prefetch<S> {
    pub(super) fn new(inner: S, host: &Arc<Host>) -> Self {
        Self(Arc::new(Blocks::new(inner, host)))
    }

    /// Removes the charges that blocks can pay from the query. The returned callback puts them back
    /// when the answer comes.
    fn shorten(&self, mut query: Box<Query>, callback: Callback) -> (Box<Query>, Callback) {
        if query.purpose != Purpose::Decide || !query.plan.charges.iter().any(Block::suits) {
            return (query, callback);
        }
        let blocks = Arc::clone(&self.0);
        let plan = &mut query.plan;
        let mut paid = Vec::new();
        for index in (0..plan.charges.len()).rev() {
            // Keep at least one thing to ask, because an empty plan only tests readiness.
            let may_go =
                plan.charges.len() > 1 || plan.ban_check.is_some() || plan.scoring.is_some();
            if let Some((usage, at)) =
                may_go.then(|| blocks.take(plan, index, blocks.now())).flatten()
            {
                paid.push(Paid { index, charge: plan.charges.remove(index), usage, at });
            }
        }
        let restore = move |mut query: Box<Query>, mut answer: Answer| {
            let is_admitted =
                answer.as_ref().is_ok_and(|found| admits(&query.plan, &found.outcome));
            if is_admitted {
                blocks.note_misses(&query.plan);
            }
            for Paid { index, charge, usage, at } in paid.into_iter().rev() {
                if !is_admitted {
                    blocks.put_back(&charge, (usage, at));
                }
                if let Ok(Found { outcome, .. }) = &mut answer {
                    let usage = charge.counter.limit.age(usage, outcome.now);
                    outcome.usages.insert(index.min(outcome.usages.len()), usage);
                }
                query.plan.charges.insert(index, charge);
            }
            callback(query, answer);
        };
        (query, Box::new(restore))
    }
}

fn admits(plan: &Plan, outcome: &Outcome) -> bool {
    !plan.is_stopped(outcome) && !plan.lacks_pass && plan.obstacle(outcome, false).is_none()
}

/// Whether blocks alone can decide the plan. A block for the client itself also answers the ban
/// check, because the store grants no block to a banned client.
fn needs_only_blocks(plan: &Plan) -> bool {
    let is_known_unbanned = plan.ban_check.is_none_or(|check| {
        check.address.is_none()
            && check.unreported.is_none()
            && plan.charges.iter().any(|charge| charge.subject == check.client)
    });
    !plan.charges.is_empty()
        && plan.charges.iter().all(Block::suits)
        && plan.scoring.is_none()
        && is_known_unbanned
}

impl<S: Store + 'static> Store for Prefetch<S> {
    fn start(&self) {
        self.0.inner.start();
    }

    fn is_ready(&self) -> bool {
        self.0.inner.is_ready()
    }

    fn decide_now(&self, query: &mut Query, now: Millis) -> Option<Answer> {
        let blocks = &self.0;
        let plan = &query.plan;
        if query.purpose != Purpose::Decide || !needs_only_blocks(plan) {
            return blocks.inner.decide_now(query, now);
        }
        let taken = (0..plan.charges.len()).map_while(|index| blocks.take(plan, index, now));
        let taken: SmallVec<[_; 2]> = taken.collect();
        if taken.len() < plan.charges.len() {
            plan.charges
                .iter()
                .zip(taken)
                .for_each(|(charge, taken)| blocks.put_back(charge, taken));
            return blocks.inner.decide_now(query, now);
        }
        let now = taken.iter().map(|&(_, time)| time).max()?;
        let usages = taken.iter().map(|&(usage, _)| usage).collect();
        Some(Ok(Outcome { now, usages, ..Outcome::default() }.into()))
    }

    fn submit(&self, batch: Vec<(Box<Query>, Callback)>) {
        let batch = batch.into_iter().map(|(query, callback)| self.shorten(query, callback));
        self.0.inner.submit(batch.collect());
    }

    fn finish(&self) {
        self.0.give_back_all();
        self.0.inner.finish();
    }
}
