//! Holding, renewing, paying and pausing.

use std::cell::Cell;

use weirlock_core::{Account, Bill, Hold, Step, Terms};

use super::*;

#[derive(Debug, Clone)]
enum Act {
    /// With this id for the charge, if any, and this patience.
    Hold(Sketch, Option<u64>, Millis),
    /// A step on one of the holds so far, which may have ended, at so many 8ths of its cost.
    Follow(usize, Step, u64),
    /// Pays this much on the count of one of the holds, as a running total of which so many 8ths are
    /// known to be paid.
    PayDebt(usize, u64, u64),
}

fn act() -> impl Strategy<Value = Act> {
    let step = prop_oneof![
        5 => Just(Step::Pay),
        3 => Just(Step::Hold),
        1 => (0..3 * SECOND).prop_map(Step::Pause),
    ];
    let id = proptest::option::weighted(0.3, 9001..9004_u64);
    let patience = prop_oneof![Just(0), 0..20 * SECOND];
    prop_oneof![
        4 => (sketch(), id, patience).prop_map(|(sketch, id, wait)| Act::Hold(sketch, id, wait)),
        5 => (0..9_usize, step, 0..12_u64).prop_map(|(i, step, part)| Act::Follow(i, step, part)),
        1 => (0..9_usize, 1..20_u64, 0..9_u64).prop_map(|(i, sum, part)| Act::PayDebt(i, sum, part)),
    ]
}

/// The act's plan. `holds` has each hold so far, the newest last.
fn plan_of(act: &Act, counters: &[Variants; 3], holds: &mut Vec<Charge>) -> Option<Plan> {
    let recent = |index| holds.iter().rev().nth(index);
    match *act {
        Act::Hold(ref sketch, id, patience) => {
            let mut plan = plan(counters, sketch, 1);
            for charge in &mut plan.charges {
                let total = charge.cost;
                charge.terms = Terms::Within(patience);
                let tracking = charge.make_hold(Hold::Reservation);
                tracking.hold_id = id.map_or(holds.len() as u64 + 1, |id| !id);
                tracking.account = id.map(|id| Account { id, total, paid: 0, is_once: true });
                if charge.counter.limit.is_quota() {
                    charge
                        .bill(Bill::main(charge.counter.rule_id, charge.counter.limit.amount / 2));
                }
            }
            holds.extend(plan.charges.iter().cloned());
            if plan.is_empty() { None } else { Some(plan) }
        }
        Act::Follow(index, step, part) => {
            let hold = recent(index)?;
            let cost = (hold.cost * part / 8).min(MAX_AMOUNT);
            Some(Plan::from_iter([hold.next_step(step, cost)]))
        }
        Act::PayDebt(index, total, part) => {
            let paid = total * part / 8;
            let mut payment = recent(index)?.next_step(Step::Pay, total - paid);
            payment.tracking.as_mut()?.account =
                Some(Account { id: 9000, total, paid, is_once: false });
            Some(Plan::from_iter([payment]))
        }
    }
}

fn agree(rig: &str, cases: u32) {
    const PERIODS: &[&str] = &["second", "10s", "minute", "day", "month"];
    let url = rig::start(rig);
    let seen_holds = Cell::new(0);
    let seen_pauses = Cell::new(0);
    let counters = [variants(PERIODS), variants(PERIODS), variants(PERIODS)];
    let steps = vec((tick(), vec(act(), 1..8)), 1..30);
    let result = runner(cases).run(&(counters, steps), |(counters, steps)| {
        let stores = Stores::new(&url);
        let mut now = START;
        let mut holds = Vec::new();
        for (tick, acts) in &steps {
            now = moved(now, tick, &counters);
            let plans = acts.iter().filter_map(|act| plan_of(act, &counters, &mut holds));
            for outcome in stores.decide(&plans.collect::<Vec<_>>(), now)? {
                seen_holds.update(|seen| seen + u32::from(outcome.usages[0].held > 0));
                seen_pauses.update(|seen| seen + u32::from(outcome.usages[0].paused_until > 0));
            }
        }
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
    let has_seen_enough = seen_holds.get() > cases && seen_pauses.get() > cases / 4;
    assert!(has_seen_enough, "{seen_holds:?} {seen_pauses:?}");
}

#[test]
fn the_table_and_redis_agree() {
    agree("single", 150);
}

#[test]
fn a_cluster_agrees() {
    agree("cluster", 30);
}
