//! Risk, and what it does to limits and strikes.

use std::cell::Cell;

use proptest::option;
use weirlock_core::abuse::risk::{Fingerprint, HeaderSignal, Scoring, Tally, When};
use weirlock_core::internal::DecisionInternals;
use weirlock_core::time::{HOUR, MINUTE};

use super::*;
use crate::Verdict;

fn scoring() -> impl Strategy<Value = Scoring> {
    use Tally::*;
    let tally =
        select(vec![FastWalk, SlowWalk, Miss, Probe, Failure, Success, Unanswered, Reported]);
    let units = prop_oneof![8 => 0..600_u16, 1 => 0..25_600_u16];
    let steps = vec((select(vec![When::Always, When::New, When::Challenged]), tally, units), 0..4);
    let mark = option::of(
        (0..5_u8, 0..30_u8).prop_map(|(signal, points)| HeaderSignal { signal, points }),
    );
    let thresholds = (1..60_u8, prop_oneof![20..101_u8, Just(Scoring::NEVER)], any::<bool>());
    (steps, mark, option::weighted(0.8, 0..200_u64), thresholds, any::<bool>()).prop_map(
        |(mut steps, mark, seen, (tighten_at, challenge_at, shadow), ignores_logins)| {
            let fingerprint = seen.map(|number| Fingerprint::new(number * 0x0123_4567));
            let client = Subject::of("0", 64);
            let mut scoring = Scoring {
                mark,
                fingerprint,
                tighten_at,
                challenge_at,
                ignores_logins,
                shadow,
                ..Scoring::of(client)
            };
            steps.sort_by_key(|&(when, ..)| when as u8);
            for (when, tally, units) in steps {
                match (when, tally, units % 2) {
                    (When::Always, Failure, 0) => scoring.take_back(tally, units),
                    _ => scoring.add(when, tally, units),
                }
            }
            scoring
        },
    )
}

fn agree(rig: &str, cases: u32) {
    const PERIODS: &[&str] = &["second", "minute", "day"];
    let url = rig::start(rig);
    let challenged = Cell::new(0);
    let tightened = Cell::new(0);
    let counters = [variants(PERIODS), variants(PERIODS), variants(PERIODS)];
    let pause = prop_oneof![6 => 0..3000_i64, 2 => 0..20 * MINUTE as i64, 1 => -9000..9 * HOUR as i64, 1 => -9000..0_i64];
    let steps = vec((pause, vec((sketch(), scoring()), 1..8)), 1..40);
    let result = runner(cases).run(&(counters, steps), |(counters, steps)| {
        let stores = Stores::new(&url);
        let mut now = START;
        let ban_policy = BanPolicy { strikes: 2, base: SECOND, ..BanPolicy::default() };
        for (pause, requests) in &steps {
            now = now.saturating_add_signed(*pause);
            let scored = |(sketch, scoring): &(Sketch, Scoring)| {
                let mut plan = plan(&counters, sketch, 1);
                plan.charges.iter_mut().take(2).for_each(|charge| charge.tightens = true);
                let ban_check = Some(BanCheck {
                    client: scoring.client,
                    address: None,
                    ban_policy,
                    unreported: None,
                });
                Plan { scoring: Some(scoring.clone()), ban_check, ..plan }
            };
            let mut plans: Vec<_> = requests.iter().map(scored).collect();
            let outcomes = stores.decide(&plans, now)?;
            for (plan, outcome) in plans.iter_mut().zip(outcomes) {
                plan.tighten(&outcome.risk);
                let verdict = Decision::new(plan, &outcome, 0).verdict;
                challenged.set(challenged.get() + u32::from(verdict == Verdict::Challenge));
                for charge in plan.charges.iter().filter(|c| c.capacity != c.counter.limit.capacity)
                {
                    prop_assert!(
                        (charge.cost..charge.counter.limit.capacity).contains(&charge.capacity)
                    );
                    tightened.set(tightened.get() + 1);
                }
            }
        }
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
    assert!(challenged.get() > cases && tightened.get() > cases, "{challenged:?} {tightened:?}");
}

#[test]
fn the_table_and_redis_agree() {
    agree("single", 150);
}

#[test]
fn a_cluster_agrees() {
    agree("cluster", 20);
}
