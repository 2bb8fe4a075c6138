//! Getting blocks from the store, renewing them, and giving back what isn't spent.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use weirlock_core::abuse::ban::BanPolicy;
use weirlock_core::time::Millis;
use weirlock_core::{BanCheck, Block, Charge, Plan, Subject, Upkeep, Usage};

use crate::host::Host;
use crate::runtime::clock::system_time;
use crate::runtime::locked;
use crate::runtime::per_process::PerProcess;
use crate::runtime::supervisor::{self, Task};
use crate::runtime::under_way::UnderWay;
use crate::store::{Answer, Callback, ChargedIn, Purpose, Query, Store, outage};

const TICK: Millis = 100;
/// Beyond this many in a process, a busy subject goes to the store like any other.
const MAX_BLOCKS: usize = 10_000;

pub(super) struct Blocks<S> {
    pub(super) inner: S,
    host: Arc<Host>,
    /// The blocks that this process has used. Several workers may renew one block, so a block
    /// survives the exit of any one of them.
    in_use: PerProcess<Arc<Mutex<InUse>>>,
    upkeep_thread: PerProcess<Task>,
    /// The top-ups and refunds that are under way.
    calls: PerProcess<Arc<UnderWay>>,
    /// Tests do the upkeep themselves.
    pub(super) has_thread: bool,
}

/// By subject, counter, amount and capacity: a recent charge, and the policy for bans then.
type InUse = HashMap<(Subject, [u64; 3]), (Charge, Option<BanPolicy>)>;

impl<S: Store + 'static> Blocks<S> {
    pub(super) fn new(inner: S, host: &Arc<Host>) -> Self {
        Self {
            inner,
            host: Arc::clone(host),
            in_use: PerProcess::new(),
            upkeep_thread: PerProcess::new(),
            calls: PerProcess::new(),
            has_thread: true,
        }
    }

    pub(super) fn now(&self) -> Millis {
        self.host.clock.now()
    }

    /// Pays one of the plan's charges from its block, if that can be done.
    pub(super) fn take(
        self: &Arc<Self>,
        plan: &Plan,
        index: usize,
        now: Millis,
    ) -> Option<(Usage, Millis)> {
        let charge = Some(&plan.charges[index]).filter(|charge| is_payable(plan, charge))?;
        let take = |block: &mut Block| {
            Some((
                block.take(charge, now)?,
                block.has_just_begun(charge),
                block.ask_if_low(charge, now),
            ))
        };
        let (found, has_just_begun, top_up) =
            self.host.table.edit_block(charge, now, take).ok()??;
        if has_just_begun || top_up.is_some() {
            self.look_after(plan, charge, top_up, now);
        }
        Some(found)
    }

    pub(super) fn put_back(&self, charge: &Charge, taken: (Usage, Millis)) {
        self.edit(charge, |block| block.put_back(charge, taken));
    }

    /// Changes a block, and sends any refund that this calls for.
    fn edit(&self, charge: &Charge, change: impl FnOnce(&mut Block) -> Option<Charge>) {
        if let Ok(Some(refund)) = self.host.table.edit_block(charge, self.now(), change) {
            self.submit(vec![refunding(refund)]);
        }
    }

    /// Records a plan that the store has admitted, and gets blocks for its subjects if they are
    /// busy.
    pub(super) fn note_misses(self: &Arc<Self>, plan: &Plan) {
        let now = self.now();
        for charge in plan.charges.iter().filter(|charge| is_payable(plan, charge)) {
            let note = |block: &mut Block| {
                block.note_miss(charge, now);
                block.ask_if_low(charge, now)
            };
            if let Ok(top_up @ Some(_)) = self.host.table.edit_block(charge, now, note) {
                self.look_after(plan, charge, top_up, now);
            }
        }
    }

    /// Renews the blocks that are due, and gives back those that are no longer needed, in one batch.
    pub(super) fn upkeep(self: &Arc<Self>) {
        let now = self.now();
        let in_use = self.in_use();
        let mut batch = Vec::new();
        // The blocks are out of `in_use` meanwhile, because requests mustn't wait for this loop.
        let _call = self.calls.with(Arc::default, |calls| calls.begin());
        let all: Vec<_> = locked(&in_use).drain().collect();
        let mut kept = Vec::new();
        for (key, (charge, bans)) in all {
            match self.host.table.edit_block(&charge, now, |block| block.upkeep(&charge, now)) {
                Ok(Upkeep::End(refund)) => {
                    batch.extend(refund.map(refunding));
                    continue;
                }
                Ok(Upkeep::TopUp(top_up)) => batch.push(self.topping_up(top_up, bans, now)),
                Ok(Upkeep::Wait) | Err(_) => {}
            }
            kept.push((key, (charge, bans)));
        }
        let mut in_use = locked(&in_use);
        kept.into_iter().for_each(|(key, entry)| _ = in_use.entry(key).or_insert(entry));
        drop(in_use);
        if !batch.is_empty() {
            self.submit(batch);
        }
    }

    /// Gives back this process's blocks, and waits for the store. A worker that goes on gets new ones.
    pub(super) fn give_back_all(&self) {
        let calls = self.calls.with(Arc::default, Arc::clone);
        let patience = 2 * Duration::from_millis(self.host.storage.timeout);
        calls.wait(patience);
        // A top-up that is still under way would fill its block again.
        let all: Vec<_> = locked(&self.in_use()).drain().collect();
        calls.wait(patience);
        for (_, (charge, _)) in all {
            self.edit(&charge, |block| block.give_back(&charge));
        }
        calls.wait(patience);
    }

    fn submit(&self, batch: Vec<(Box<Query>, Callback)>) {
        let calls = self.calls.with(Arc::default, Arc::clone);
        let counted = |(query, callback): (Box<Query>, Callback)| -> (Box<Query>, Callback) {
            let call = calls.begin();
            let counted = move |query, answer| {
                callback(query, answer);
                drop(call);
            };
            (query, Box::new(counted))
        };
        self.inner.submit(batch.into_iter().map(counted).collect());
    }

    fn look_after(
        self: &Arc<Self>,
        plan: &Plan,
        charge: &Charge,
        top_up: Option<Charge>,
        now: Millis,
    ) {
        let bans = plan.ban_check.map(|check| check.ban_policy);
        let limit = &charge.counter.limit;
        let in_use = self.in_use();
        let key = (charge.subject, [charge.counter.id, limit.amount, limit.capacity]);
        let mut in_use = locked(&in_use);
        if in_use.len() < MAX_BLOCKS || in_use.contains_key(&key) {
            in_use.insert(key, (charge.clone(), bans));
            drop(in_use);
            if self.has_thread {
                self.upkeep_thread.with(|| self.start_upkeep(), |_| {});
            }
            if let Some(top_up) = top_up {
                self.submit(vec![self.topping_up(top_up, bans, now)]);
            }
        }
    }

    /// The query that tops up a block. If the query fails, the rest of the block stays valid until
    /// the block's second is over.
    fn topping_up(
        self: &Arc<Self>,
        top_up: Charge,
        bans: Option<BanPolicy>,
        asked_at: Millis,
    ) -> (Box<Query>, Callback) {
        let check = |ban_policy| BanCheck {
            client: top_up.subject,
            address: None,
            ban_policy,
            unreported: None,
        };
        let plan = Plan { ban_check: bans.map(check), ..Plan::from_iter([top_up]) };
        let blocks = Arc::clone(self);
        let receive = move |query: Box<Query>, answer: Answer| {
            let plan = &query.plan;
            let Ok(found) = answer else { return };
            let top_up = &plan.charges[0];
            outage::note_usage(&blocks.host, plan, &found.outcome);
            let edit = |block: &mut Block| {
                if !super::admits(plan, &found.outcome) {
                    return block.give_back(top_up);
                }
                block.receive(
                    top_up,
                    asked_at,
                    (found.outcome.usages[0], found.outcome.now),
                    blocks.now(),
                )
            };
            blocks.edit(top_up, edit);
        };
        (Query::new(plan, Purpose::Count), Box::new(receive))
    }

    fn in_use(&self) -> Arc<Mutex<InUse>> {
        self.in_use.with(Arc::default, Arc::clone)
    }

    fn start_upkeep(self: &Arc<Self>) -> Task {
        supervisor::repeat("prefetch", self, |blocks| {
            blocks.upkeep();
            Duration::from_millis(TICK - system_time() % TICK)
        })
    }
}

/// Only the store knows the risk that may tighten a limit.
fn is_payable(plan: &Plan, charge: &Charge) -> bool {
    Block::suits(charge) && !(charge.tightens && plan.scoring.is_some())
}

fn refunding(refund: Charge) -> (Box<Query>, Callback) {
    let query = Query::new(Plan::from_iter([refund]), Purpose::Only(ChargedIn::Store));
    (query, Box::new(|_, _| {}))
}
