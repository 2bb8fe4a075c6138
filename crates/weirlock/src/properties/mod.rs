//! Seeded property tests: the model, the table and real Redis get the same plans, and must agree.
//!
//! They are inside the crate because they call the stores directly, without the refusal cache.

mod balances;
mod caps;
mod exactly_once;
mod holds;
mod model;
mod open_charges;
#[path = "../../tests/conformance/rig.rs"]
pub(crate) mod rig;
mod scores;

use std::sync::mpsc;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use weirlock_core::abuse::ban::{BanPolicy, Refusal};
use weirlock_core::internal::DecisionInternals;
use weirlock_core::time::{DAY, Millis, SECOND};
use weirlock_core::{
    Algorithm, Balance, BanCheck, Charge, Counter, Limit, Limits, MAX_AMOUNT, Outcome, Plan,
    Subject,
};

use self::model::{Expected, Model};
use crate::door::BuilderSettings;
use crate::door::Clock;
use crate::store::{Callback, Query, Store, open_unwrapped};
use crate::{Decision, Shield};

const START: Millis = 1_799_971_200_000;

/// One counter, under two amounts.
type Variants = [Limit; 2];

fn variants(periods: &'static [&'static str]) -> impl Strategy<Value = Variants> {
    let algorithms = [
        Algorithm::TokenBucket,
        Algorithm::FixedWindow,
        Algorithm::SlidingLog,
        Algorithm::SlidingWindow,
    ];
    let amount =
        || prop_oneof![6 => 1..8_u64, 1 => 0..1000_u64, 2 => 1..=MAX_AMOUNT, 1 => Just(MAX_AMOUNT)];
    let limit = |algorithm, period, (amount, stretch): (u64, u64)| {
        let text = match algorithm {
            Algorithm::SlidingLog => format!("{}/{period}", amount % 300),
            Algorithm::TokenBucket if amount > 0 => {
                format!("{amount}/{period} burst {}", (amount * stretch / 2).clamp(1, MAX_AMOUNT))
            }
            _ => format!("{amount}/{period}"),
        };
        text.parse::<Limits>().unwrap().resolve(Some(algorithm)).unwrap()[0]
    };
    (select(algorithms.to_vec()), select(periods), [(amount(), 1..6_u64), (amount(), 1..6_u64)])
        .prop_map(move |(algorithm, period, sizes)| {
            sizes.map(|size| limit(algorithm, period, size))
        })
}

#[derive(Debug, Clone)]
enum Tick {
    Forward(Millis),
    Back(Millis),
    /// By this many 64ths of a counter's period.
    Part(usize, u64),
    /// To a millisecond before, at or after the end of a counter's window.
    Edge(usize, u64),
}

fn tick() -> impl Strategy<Value = Tick> {
    prop_oneof![
        4 => (0..700_u64).prop_map(Tick::Forward),
        1 => prop_oneof![1..3000_u64, 1..40 * DAY].prop_map(Tick::Back),
        3 => (0..3_usize, 0..80_u64).prop_map(|(counter, part)| Tick::Part(counter, part)),
        2 => (0..3_usize, 0..3_u64).prop_map(|(counter, offset)| Tick::Edge(counter, offset)),
    ]
}

/// For each counter, perhaps: the subject, which amount, the cost in 16ths (else 1), and shadow.
type Sketch = [Option<(usize, bool, Option<u64>, bool)>; 3];

fn sketch() -> impl Strategy<Value = Sketch> {
    use proptest::bool::weighted;
    use proptest::option;
    let charge = || {
        option::weighted(0.6, (0..2_usize, weighted(0.2), option::of(1..18_u64), weighted(0.15)))
    };
    [charge(), charge(), charge()]
}

fn plan(counters: &[Variants; 3], sketch: &Sketch, subjects: usize) -> Plan {
    let charges = sketch.iter().enumerate().filter_map(|(index, charge)| {
        let (subject, changed, sixteenths, shadow) = (*charge)?;
        let limit = counters[index][usize::from(changed)];
        let subject = Subject::of(&(subject % subjects).to_string(), 64);
        let cost = sixteenths.map_or(1, |part| (limit.capacity * part / 16).clamp(1, MAX_AMOUNT));
        let charge = Charge::new(subject, &Counter::one(&index.to_string(), limit), cost);
        Some(Charge { shadow, strikes: !shadow && index != 2, ..charge })
    });
    charges.collect()
}

fn moved(now: Millis, tick: &Tick, counters: &[Variants; 3]) -> Millis {
    match *tick {
        Tick::Forward(time) => now + time,
        Tick::Back(time) => now - time,
        Tick::Part(counter, part) => now + counters[counter][0].period.millis * part / 64,
        Tick::Edge(counter, offset) => {
            let window = Limit { algorithm: Algorithm::FixedWindow, ..counters[counter][0] };
            window.age(Default::default(), now).expires + offset - 1
        }
    }
}

/// An empty store that goes by this `clock`.
fn unwrapped_store(url: &str, clock: &Clock) -> Box<dyn Store> {
    let builder = Shield::builder().store(url).name(&rig::fresh_name()).clock(clock.clone());
    let builder = builder.settings([("store_timeout".into(), "10s".into())]);
    open_unwrapped(&builder.isolated(true).build().unwrap().0.host)
}

struct Stores {
    clock: Clock,
    table: Box<dyn Store>,
    batched: Box<dyn Store>,
    one_by_one: Box<dyn Store>,
}

impl Stores {
    fn new(url: &str) -> Self {
        let clock = Clock::default();
        let [table, batched, one_by_one] =
            ["memory://", url, url].map(|url| unwrapped_store(url, &clock));
        Self { clock, table, batched, one_by_one }
    }

    /// The outcomes, which must be the same on each store.
    fn decide(&self, plans: &[Plan], now: Millis) -> Result<Vec<Outcome>, TestCaseError> {
        self.clock.set(Some(now));
        let expected = ask(&*self.table, plans);
        let one_by_one: Vec<_> =
            plans.chunks(1).flat_map(|plan| ask(&*self.one_by_one, plan)).collect();
        prop_assert_eq!(&one_by_one, &expected, "Redis, one by one");
        prop_assert_eq!(&ask(&*self.batched, plans), &expected, "Redis, batched");
        Ok(expected.into_iter().map(|(outcome, _)| outcome).collect())
    }
}

/// Each plan's outcome, and the balances that it has found.
fn ask(store: &dyn Store, plans: &[Plan]) -> Vec<(Outcome, Vec<Balance>)> {
    let call = |plan: &Plan| {
        let (sender, receiver) = mpsc::channel();
        let callback: Callback = Box::new(move |query, answer| {
            let billings = query.plan.charges.iter().filter_map(Charge::billing);
            let balances = billings.map(|billing| billing.balance.clone()).collect();
            sender.send((answer.unwrap().outcome, balances)).unwrap();
        });
        ((Query::new(plan.clone(), Default::default()), callback), receiver)
    };
    let (batch, receivers): (Vec<_>, Vec<_>) = plans.iter().map(call).unzip();
    store.submit(batch);
    receivers.iter().map(|receiver| receiver.recv().unwrap()).collect()
}

fn observed(decision: &Decision) -> Expected {
    let millis = |time: std::time::Duration| time.as_millis() as Millis;
    if !decision.is_allowed() {
        return Expected::Refuse { wait: decision.retry_after.map(millis) };
    }
    let remaining_and_reset =
        decision.quota.as_ref().map(|q| (q.remaining(), millis(q.reset_after())));
    Expected::Allow { remaining_and_reset, shadow_refuses: decision.shadow_verdict.is_some() }
}

/// `PROPTEST_CASES` asks for a longer run.
fn runner(cases: u32) -> TestRunner {
    let cases = std::env::var("PROPTEST_CASES").map_or(cases, |cases| cases.parse().unwrap());
    TestRunner::new(Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })
}

fn agree_with_the_model(rig: &str, subjects: usize, cases: u32) {
    const PERIODS: &[&str] =
        &["7ms", "second", "10s", "minute", "7h", "day", "week", "month", "3 months", "year"];
    let url = rig::start(rig);
    let counters = [variants(PERIODS), variants(PERIODS), variants(PERIODS)];
    let result = runner(cases).run(
        &(counters, vec((tick(), vec(sketch(), 1..6)), 1..40)),
        |(counters, steps)| {
            let stores = Stores::new(&url);
            let mut model = Model::default();
            let mut now = START;
            for (tick, sketches) in &steps {
                now = moved(now, tick, &counters);
                // The first comes several times in a row, as a hot key does.
                let repeats = std::iter::repeat_n(&sketches[0], sketches.len() % 3 * 3);
                let plans = repeats.chain(sketches).map(|sketch| plan(&counters, sketch, subjects));
                let plans: Vec<_> = plans.filter(|plan| !plan.is_empty()).collect();
                for (plan, outcome) in plans.iter().zip(stores.decide(&plans, now)?) {
                    prop_assert_eq!(
                        observed(&Decision::new(plan, &outcome, 0)),
                        model.decide(plan, now)
                    );
                }
            }
            Ok(())
        },
    );
    result.unwrap_or_else(|failure| panic!("{failure}"));
}

#[test]
fn the_model_the_table_and_redis_agree() {
    agree_with_the_model("single", 2, 300);
}

#[test]
fn a_cluster_agrees_about_one_subject() {
    agree_with_the_model("cluster", 1, 50);
}

#[test]
fn the_table_and_redis_agree_on_strikes_and_bans() {
    const PERIODS: &[&str] = &["second", "10s", "minute"];
    let url = rig::start("single");
    let bans = std::cell::Cell::new(0);
    let counters = [variants(PERIODS), variants(PERIODS), variants(PERIODS)];
    let report = proptest::option::weighted(0.2, (0..3_usize, 0..SECOND, 1..9_u64));
    let steps = vec((0..900_u64, vec((sketch(), report), 1..8)), 1..60);
    let result = runner(100).run(&(counters, 1..4_u64, steps), |(counters, strikes, steps)| {
        let ban_policy = BanPolicy {
            strikes,
            within: 5 * SECOND,
            base: 700,
            max: 3 * SECOND,
            forget: 6 * SECOND,
        };
        let stores = Stores::new(&url);
        let client = Subject::of("0", 64);
        let mut now = START;
        for (pause, sketches) in &steps {
            now += pause;
            let checked = |(sketch, report): &(Sketch, Option<(usize, Millis, u64)>)| {
                let plan = plan(&counters, sketch, 1);
                let unreported = report.and_then(|(index, age, count)| {
                    let told = Refusal::new(plan.charges.get(index)?.counter.id, now - SECOND, 1);
                    Some(Refusal { at: told.at + age, count, ..told })
                });
                Plan {
                    ban_check: Some(BanCheck { client, address: None, ban_policy, unreported }),
                    ..plan
                }
            };
            let outcomes = stores.decide(&sketches.iter().map(checked).collect::<Vec<_>>(), now)?;
            bans.set(bans.get() + outcomes.iter().filter(|outcome| outcome.ban_is_new).count());
        }
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
    assert!(bans.get() > 100, "the cases earned only {} bans", bans.get());
}
