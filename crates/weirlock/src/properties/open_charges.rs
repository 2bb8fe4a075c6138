//! Waiting in line, settling and renewing.

use std::cell::Cell;

use weirlock_core::internal::DecisionInternals;
use weirlock_core::{Terms, Usage};

use super::*;

#[derive(Debug, Clone)]
enum Act {
    /// With this patience.
    Charge(Sketch, Millis),
    /// One of the open charges, at so many 8ths of its cost.
    Settle(usize, u64),
    Renew(usize),
}

fn act() -> impl Strategy<Value = Act> {
    prop_oneof![
        4 => (sketch(), prop_oneof![Just(0), 0..20_000_u64]).prop_map(|(s, wait)| Act::Charge(s, wait)),
        3 => (0..99_usize, prop_oneof![Just(0), 0..30_u64]).prop_map(|(i, part)| Act::Settle(i, part)),
        1 => (0..99_usize).prop_map(Act::Renew),
    ]
}

/// The extra charge or the refund that brings a `charge`, made at the time `at`, to `total`.
fn settlement(charge: &Charge, at: Millis, total: u64) -> Charge {
    if total > charge.cost {
        return charge.follow_up(Terms::Regardless, total - charge.cost);
    }
    // What is kept drains from a bucket first.
    let limit = charge.counter.limit;
    let draining = match limit.algorithm {
        Algorithm::TokenBucket => {
            u128::from(total) * u128::from(limit.period.millis) / u128::from(limit.amount.max(1))
        }
        _ => 0,
    };
    Charge { cost: charge.cost - total, ..charge.clone() }.refund(at + draining as Millis)
}

fn agree(rig: &str, cases: u32) {
    const PERIODS: &[&str] = &["second", "10s", "minute", "day", "month"];
    let url = rig::start(rig);
    let waits = Cell::new(0);
    let refunds = Cell::new(0);
    let counters = [variants(PERIODS), variants(PERIODS), variants(PERIODS)];
    let steps = vec((tick(), vec(act(), 1..6)), 1..40);
    let result = runner(cases).run(&(counters, steps), |(counters, steps)| {
        let stores = Stores::new(&url);
        let mut now = START;
        let mut open: Vec<(Charge, Millis)> = Vec::new();
        for (tick, acts) in &steps {
            now = moved(now, tick, &counters);
            let mut take = |index: usize| Some(open.swap_remove(index.checked_rem(open.len())?));
            let plans = acts.iter().filter_map(|act| match *act {
                Act::Charge(ref sketch, patience) => {
                    let mut plan = plan(&counters, sketch, 1);
                    plan.charges.iter_mut().for_each(|c| c.terms = Terms::Within(patience));
                    Some(plan).filter(|plan| !plan.is_empty())
                }
                Act::Settle(index, part) => take(index).map(|(charge, at)| {
                    Plan::from_iter([settlement(
                        &charge,
                        at,
                        (charge.cost * part / 8).min(MAX_AMOUNT),
                    )])
                }),
                Act::Renew(index) => {
                    take(index).map(|(charge, at)| Plan::from_iter([charge.renewal(at)]))
                }
            });
            let plans: Vec<_> = plans.collect();
            for (plan, outcome) in plans.iter().zip(stores.decide(&plans, now)?) {
                let made =
                    plan.due(&outcome).filter(|(charge, _)| charge.terms != Terms::Regardless);
                open.extend(made.map(|(c, usage)| (c.clone(), plan.moment(c, usage, &outcome))));
                waits.set(
                    waits.get() + u32::from(!Decision::new(plan, &outcome, 0).delay.is_zero()),
                );
                refunds.set(refunds.get() + u32::from(plan.charges[0].refunds().is_some()));
            }
        }
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
    assert!(waits.get() > cases / 4 && refunds.get() > cases, "{waits:?} {refunds:?}");
}

#[test]
fn the_table_and_redis_agree() {
    agree("single", 200);
}

#[test]
fn a_cluster_agrees() {
    agree("cluster", 40);
}

/// One subject reserves and settles. The other is charged the true costs from the start.
#[test]
fn a_refund_never_creates_quota_and_an_immediate_one_is_whole() {
    let limits = ["40/second", "40/s fixed-window", "40/s sliding-log", "40/s sliding-window"];
    // A pause, the reserved and the returned cost, and after how many steps it is settled.
    let steps = vec((0..400_u64, 1..30_u64, 0..30_u64, 0..6_usize), 1..40);
    let result = runner(300).run(&(select(limits.to_vec()), steps), |(limit, steps)| {
        let table = weirlock_table::Table::in_memory(0, Default::default()).unwrap();
        let limit = limit.parse::<Limits>().unwrap().resolve(None).unwrap()[0];
        let counter = Counter::one("rule", limit);
        let [reserver, oracle] =
            ["a", "b"].map(|name| Charge::new(Subject::of(name, 64), &counter, 0));
        let make = |charge, now| -> Usage {
            table.decide(&mut Plan::from_iter([charge]), now).unwrap().usages[0]
        };
        let mut now = START;
        let mut open = Vec::new();
        let mut all_immediate = true;
        for (step, &(pause, reserved, returned, after)) in steps.iter().enumerate() {
            now += pause;
            let total = reserved.saturating_sub(returned);
            make(settlement(&reserver, now, reserved), now);
            make(settlement(&oracle, now, total), now);
            open.push((
                step + after,
                settlement(&Charge { cost: reserved, ..reserver.clone() }, now, total),
            ));
            all_immediate &= after == 0;
            for (_, refund) in open.extract_if(.., |(due, _)| *due == step) {
                make(refund, now);
            }
            let [has, should] =
                [&reserver, &oracle].map(|look| limit.load(make(look.clone(), now), now));
            // A charge that is refunded in full has still prolonged its slice.
            let is_exact = all_immediate && limit.algorithm != Algorithm::SlidingWindow;
            prop_assert!(has >= should && (has == should || !is_exact), "{has} for {should}");
        }
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
}
