//! A seeded model: several hosts with several workers each share one store, over a network that
//! delays and loses calls and answers. Hosts crash, and the store has outages.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use weirlock_core::time::{Millis, SECOND};
use weirlock_core::{Charge, Counter, Limits, Plan, Policy, Subject};
use weirlock_table::Table;

use super::blocks::Blocks;
use super::{Prefetch, admits};
use crate::fault::Fault;
use crate::host::Host;
use crate::runtime::clock::Clock;
use crate::store::{Answer, Callback, Query, Store};
use crate::telemetry::events::Events;

const START: Millis = 1_800_000_000_000;
const HOSTS: usize = 3;
const WORKERS: usize = 2;

/// The calls on their way to the store.
#[derive(Clone, Default)]
struct Network(Arc<Mutex<InTransit>>);

type InTransit = VecDeque<(Box<Query>, Callback)>;

impl Store for Network {
    fn start(&self) {}

    fn is_ready(&self) -> bool {
        true
    }

    fn decide_now(&self, _: &mut Query, _: Millis) -> Option<Answer> {
        None
    }

    fn submit(&self, batch: Vec<(Box<Query>, Callback)>) {
        self.0.lock().unwrap().extend(batch);
    }
}

#[derive(Debug, Clone, Copy)]
enum Step {
    Requests {
        worker: usize,
        count: u64,
    },
    Wait(Millis),
    /// The store gets what is on its way.
    Deliver,
    /// It carries that out, but the answers are lost.
    LoseAnswers,
    /// It is down.
    LoseCalls,
    Crash(usize),
}

struct World {
    clock: Clock,
    store: Table,
    network: Network,
    workers: Vec<Prefetch<Network>>,
    plan: Plan,
    admitted: Arc<AtomicU64>,
    calls: u64,
}

impl World {
    fn new(limits: &str) -> Self {
        let limits = limits.parse::<Limits>().unwrap().resolve(None).unwrap();
        let counters = Counter::list(&"rule".into(), "default", &limits);
        let charge =
            |counter| Charge { prefetch: true, ..Charge::new(Subject::global(), counter, 1) };
        let store = Table::in_memory(4 << 20, Duration::ZERO).unwrap();
        let mut world = Self {
            clock: Default::default(),
            store,
            network: Default::default(),
            workers: Default::default(),
            plan: counters.iter().map(charge).collect(),
            admitted: Default::default(),
            calls: 0,
        };
        world.clock.set(Some(START));
        world.workers = (0..HOSTS).flat_map(|_| world.new_host()).collect();
        world
    }

    fn new_host(&self) -> [Prefetch<Network>; WORKERS] {
        let mut storage = Policy::read(None, &[], &|_| unreachable!()).unwrap().storage;
        storage.url = weirlock_core::policy::store_url::StoreUrl::Memory;
        let host = Host::open(storage, true, self.clock.clone(), Events::new(None)).unwrap();
        [(); WORKERS].map(|()| {
            let mut blocks = Blocks::new(self.network.clone(), &host);
            blocks.has_thread = false;
            Prefetch(Arc::new(blocks))
        })
    }

    fn play(&mut self, step: Step) {
        match step {
            Step::Requests { worker, count } => (0..count).for_each(|_| self.request(worker)),
            Step::Wait(time) => {
                let before = self.clock.now();
                let after = self.clock.now() + time;
                for tick in (before / 100 + 1..=after / 100).map(|tick| tick * 100) {
                    self.clock.set(Some(tick));
                    self.workers.iter().for_each(|worker| worker.0.upkeep());
                }
                self.clock.set(Some(after));
            }
            Step::Crash(host) => {
                let fresh = self.new_host();
                self.workers.splice(host * WORKERS..(host + 1) * WORKERS, fresh);
            }
            _ => self.deliver(step),
        }
    }

    fn request(&self, worker: usize) {
        let admitted = Arc::clone(&self.admitted);
        let count = move |query: Box<Query>, answer: Answer| {
            let is_admitted = answer.is_ok_and(|found| admits(&query.plan, &found.outcome));
            admitted.fetch_add(is_admitted.into(), Relaxed);
        };
        let mut query = Query::new(self.plan.clone(), Default::default());
        match self.workers[worker].decide_now(&mut query, self.clock.now()) {
            Some(answer) => count(query, answer),
            None => self.workers[worker].submit(vec![(query, Box::new(count))]),
        }
    }

    fn deliver(&mut self, how: Step) {
        let calls = std::mem::take(&mut *self.network.0.lock().unwrap());
        for (mut query, callback) in calls {
            self.calls += 1;
            let outcome = (!matches!(how, Step::LoseCalls))
                .then(|| self.store.decide(&mut query.plan, self.clock.now()).unwrap());
            let answer = if matches!(how, Step::Deliver) { outcome.map(Into::into) } else { None };
            callback(query, answer.ok_or(Fault::timeout(Duration::ZERO)));
        }
    }

    /// A steady rate on each of these `workers`, over a network that takes 10 ms.
    fn run(&mut self, workers: &[usize], count: u64, time: Millis) {
        for _ in 0..time / 10 {
            workers.iter().for_each(|&worker| self.play(Step::Requests { worker, count }));
            [Step::Wait(10), Step::Deliver].into_iter().for_each(|step| self.play(step));
        }
    }

    /// What the store has been charged under the last limit.
    fn charged(&self) -> u64 {
        let last = self.plan.charges.last().unwrap();
        let mut look = Plan::from_iter([Charge { cost: 0, ..last.clone() }]);
        let outcome = self.store.decide(&mut look, self.clock.now()).unwrap();
        last.counter.limit.load(outcome.usages[0], outcome.now)
    }

    fn admitted(&self) -> u64 {
        self.admitted.load(Relaxed)
    }
}

fn steps(has_faults: bool) -> impl Strategy<Value = Vec<Step>> {
    let fault = |step| if has_faults { step } else { Step::Deliver };
    let step = prop_oneof![
        20 => (0..HOSTS * WORKERS, 1..60_u64).prop_map(|(worker, count)| Step::Requests { worker, count }),
        20 => Just(Step::Deliver),
        8 => (1..120_u64).prop_map(Step::Wait),
        1 => (500..2500_u64).prop_map(Step::Wait),
        1 => Just(fault(Step::LoseAnswers)),
        1 => Just(fault(Step::LoseCalls)),
        1 => (0..HOSTS).prop_map(move |host| if has_faults { Step::Crash(host) } else { Step::Deliver }),
    ];
    vec(step, 100..400)
}

fn check(has_faults: bool, test: impl Fn(Vec<Step>)) {
    let config = Config {
        cases: 24,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        max_shrink_iters: 50,
        ..Config::default()
    };
    TestRunner::new(config)
        .run(&steps(has_faults), |steps| {
            test(steps);
            Ok(())
        })
        .unwrap();
}

#[test]
fn nothing_is_admitted_that_the_store_was_not_charged() {
    check(true, |steps| {
        for limits in ["2000/day fixed-window", "900/second; 2000/day sliding-window"] {
            let mut world = World::new(limits);
            for &step in &steps {
                world.play(step);
                assert!(world.admitted() <= world.charged() && world.charged() <= 2000, "{limits}");
            }
        }
    });
}

#[test]
fn a_bucket_gives_out_no_more_than_it_has_had() {
    check(true, |steps| {
        let mut world = World::new("3000/minute burst 1000");
        for &step in &steps {
            world.play(step);
            assert!(world.admitted() <= 1000 + (world.clock.now() - START) * 50 / SECOND);
        }
    });
}

#[test]
fn a_block_is_not_spent_in_the_next_window() {
    let mut world = World::new("1000/second fixed-window");
    for _ in 0..6 {
        // The first half second is quiet, and leaves blocks that the flood would spend.
        world.run(&[0, 2, 4], 1, SECOND);
        let before = world.admitted();
        world.run(&[0, 2, 4], 20, SECOND - 10);
        assert!(
            (950..=1000).contains(&(world.admitted() - before)),
            "{}",
            world.admitted() - before
        );
        world.play(Step::Wait(10));
    }
}

#[test]
fn what_is_not_spent_goes_back() {
    check(false, |steps| {
        let mut world = World::new("50000/day fixed-window");
        steps.into_iter().for_each(|step| world.play(step));
        world.run(&[], 0, 2 * SECOND + 200);
        assert_eq!(world.charged(), world.admitted());
    });
}

#[test]
fn a_flood_gets_the_whole_limit_and_a_crash_loses_one_block_at_most() {
    let mut world = World::new("10000/day fixed-window");
    world.run(&[0, 1, 2, 4], 5, SECOND);
    world.play(Step::Crash(0));
    world.run(&[0, 1, 2, 4], 5, 7 * SECOND);
    assert!((9900..10_000).contains(&world.admitted()), "{}", world.admitted());
}

#[test]
fn a_hosts_workers_share_blocks_and_a_quiet_subject_gets_none() {
    let mut busy = World::new("1000000/day");
    busy.run(&[0, 1], 1, 20 * SECOND);
    assert_eq!((busy.admitted(), busy.calls < 45), (4000, true), "{} calls", busy.calls);

    let mut quiet = World::new("1000000/day fixed-window");
    for _ in 0..50 {
        quiet.run(&[0], 1, 10);
        assert_eq!(quiet.charged(), quiet.admitted());
        quiet.play(Step::Wait(150));
    }
}

#[test]
fn a_busy_subject_keeps_its_block_as_its_rate_rises_and_falls() {
    for start in (0..900).step_by(100) {
        let mut world = World::new("1000000/day");
        world.play(Step::Wait(start));
        world.run(&[0], 1, 200);
        for (pause, time) in [(0, SECOND), (30, 3 * SECOND), (0, SECOND), (20, 3 * SECOND)] {
            for _ in 0..time / (10 + pause) {
                let before = world.admitted();
                world.request(0);
                assert_eq!(world.admitted(), before + 1, "it waited for the store");
                world.run(&[], 0, 10 + pause);
            }
        }
    }
}
