//! A seeded model: the workers of several hosts hold and settle, and are compared with a plain ledger.
//!
//! Any call to the store may fail, be lost, run late or run twice. Any worker may be frozen or killed
//! between any two steps, and between writing down a payment and sending it.

use std::collections::{HashSet, VecDeque};
use std::sync::{Arc, Mutex, mpsc};

use proptest::collection::vec;
use proptest::prelude::*;
use weirlock_core::time::{Millis, SECOND};
use weirlock_core::{Account, Charge, Counter, HOLD_EPOCH, Hold, Limits, Plan, Subject, Usage};

use super::{START, rig, runner, unwrapped_store};
use crate::charging::open_charges::OpenCharges;
use crate::charging::{Decider, Pending};
use crate::door::BuilderSettings;
use crate::fault::{Cause, Fault};
use crate::host::Host;
use crate::runtime::clock::Clock;
use crate::store::{Answer, Callback, Query, Store, with_fallback};
use crate::telemetry::events::Events;

const HOSTS: usize = 3;
const WORKERS: usize = 2 * HOSTS;
/// The last is the group that the others share.
const SUBJECTS: [&str; 3] = ["user:ann", "user:bob", "group:org/acme"];
const GROUP: usize = 2;
const QUOTA: u64 = 8000;

/// What becomes of a call.
#[derive(Debug, Clone, Copy)]
enum Fate {
    Answered,
    Unsent,
    Lost,
    AnswerLost,
    /// It times out, and runs when the store wakes.
    Late,
    /// It is answered, and runs once more when the store wakes.
    Repeated,
}

#[derive(Debug, Clone, Copy)]
enum Act {
    Hold {
        user: usize,
        cost: u64,
    },
    /// A charge with this id, whose cost follows from the id.
    ChargeOnce {
        user: usize,
        id: u64,
    },
    Spend(u64),
    Settle(u64),
    SettleAndDie(u64),
    /// A clean exit, with requests still in progress.
    Exit,
    Kill,
    /// What the keeper does.
    Upkeep,
    /// Every worker is frozen for this long.
    Freeze(Millis),
    StoreWakes,
    /// A replica takes over from a hung primary, without the calls that this has not answered.
    Failover,
}

fn act() -> impl Strategy<Value = Act> {
    prop_oneof![
        10 => (0..GROUP, 1..900_u64).prop_map(|(user, cost)| Act::Hold { user, cost }),
        2 => (0..GROUP, 1..5_u64).prop_map(|(user, id)| Act::ChargeOnce { user, id }),
        3 => (0..40_u64).prop_map(Act::Spend),
        7 => prop_oneof![0..50_u64, 0..1000_u64].prop_map(Act::Settle),
        1 => (0..300_u64).prop_map(Act::SettleAndDie),
        1 => Just(Act::Exit),
        1 => Just(Act::Kill),
        3 => Just(Act::Upkeep),
        2 => (0..25 * SECOND).prop_map(Act::Freeze),
        1 => Just(Act::StoreWakes),
        1 => Just(Act::Failover),
    ]
}

fn fate() -> impl Strategy<Value = Fate> {
    let faults = [Fate::Unsent, Fate::Lost, Fate::AnswerLost, Fate::Late, Fate::Repeated];
    prop_oneof![Just(Fate::Answered), proptest::sample::select(faults.to_vec())]
}

struct Network {
    server: Box<dyn Store>,
    /// Those of the next calls. Any further ones are answered.
    fates: Mutex<VecDeque<Fate>>,
    late: Mutex<Vec<Query>>,
}

impl Network {
    fn run(&self, query: Query) -> (Box<Query>, Answer) {
        let (sender, receiver) = mpsc::channel();
        let callback: Callback = Box::new(move |query, answer| drop(sender.send((query, answer))));
        self.server.submit(vec![(query.into(), callback)]);
        receiver.recv().unwrap()
    }

    fn carry(&self, query: Box<Query>) -> (Box<Query>, Answer) {
        let fate = self.fates.lock().unwrap().pop_front().unwrap_or(Fate::Answered);
        if matches!(fate, Fate::Late | Fate::Repeated) {
            self.late.lock().unwrap().push(*query.clone());
        }
        let fault = Fault::new(Cause::Connection, "cut");
        match fate {
            Fate::Answered | Fate::Repeated => self.run(*query),
            Fate::Unsent => (query, Err(fault)),
            Fate::Lost | Fate::Late => (query, Err(fault.after_sending())),
            Fate::AnswerLost => {
                self.run(*query.clone()).1.unwrap();
                (query, Err(fault.after_sending()))
            }
        }
    }

    fn expect(&self, fates: impl IntoIterator<Item = Fate>) {
        *self.fates.lock().unwrap() = fates.into_iter().collect();
    }

    fn wake(&self) {
        for query in std::mem::take(&mut *self.late.lock().unwrap()) {
            self.run(query).1.unwrap();
        }
    }
}

impl Store for Arc<Network> {
    fn start(&self) {}

    fn is_ready(&self) -> bool {
        true
    }

    fn decide_now(&self, _: &mut Query, _: Millis) -> Option<Answer> {
        None
    }

    fn submit(&self, batch: Vec<(Box<Query>, Callback)>) {
        for (query, callback) in batch {
            let (query, answer) = self.carry(query);
            callback(query, answer);
        }
    }
}

struct Request {
    open: Arc<OpenCharges>,
    user: usize,
    spent: u64,
}

struct Worker {
    decider: Arc<Decider>,
    /// The oldest is first.
    requests: VecDeque<Request>,
}

struct World {
    clock: Clock,
    network: Arc<Network>,
    counter: Arc<Counter>,
    workers: Vec<Worker>,
    /// What each of the subjects has settled.
    ledger: [u64; SUBJECTS.len()],
    charged_ids: HashSet<(usize, u64)>,
}

fn new_host(clock: &Clock) -> Arc<Host> {
    let builder = crate::Shield::builder().store("redis://unused").name(&rig::fresh_name());
    let policy = builder.settings([("table_size".into(), "4MB".into())]).checked().unwrap();
    Host::open(policy.storage.clone(), true, clock.clone(), Events::new(None)).unwrap()
}

impl World {
    fn new(url: &str) -> Self {
        let clock = Clock::default();
        clock.set(Some(START));
        let server = unwrapped_store(url, &clock);
        let network = Arc::new(Network { server, fates: Mutex::default(), late: Mutex::default() });
        let hosts = [(); HOSTS].map(|()| new_host(&clock));
        let worker = |host: &Arc<Host>| {
            let decider =
                Decider::new(Arc::clone(host), with_fallback(Arc::clone(&network), host), None);
            decider.do_without_a_keeper();
            Worker { decider, requests: VecDeque::new() }
        };
        let workers = hosts.iter().cycle().take(WORKERS).map(worker).collect();
        let limits = format!("{QUOTA}/month").parse::<Limits>().unwrap();
        let counter = Counter::one("tokens", limits.resolve(None).unwrap()[0]);
        Self { clock, network, counter, workers, ledger: [0; _], charged_ids: HashSet::new() }
    }

    fn charge_of(&self, subject: usize, cost: u64) -> Charge {
        Charge::new(Subject::of(SUBJECTS[subject], 64), &self.counter, cost)
    }

    /// The request's open charges, if it is allowed.
    fn hold(&self, worker: usize, user: usize, cost: u64, id: Option<u64>) -> Option<Request> {
        let held = |subject| {
            let mut charge = self.charge_of(subject, cost);
            let id = id.map(|id| id * 10 + user as u64);
            charge.make_hold(Hold::Reservation).account =
                id.map(|id| Account { id, total: cost, paid: 0, is_once: true });
            charge
        };
        let decider = &self.workers[worker].decider;
        let open = OpenCharges::new(decider);
        let plan = Plan::from_iter([user, GROUP].map(held));
        let decided = decider.decide(plan, Some(Arc::clone(&open)), self.clock.now());
        let is_allowed = decided.unwrap_or_else(Pending::wait).decision.is_allowed();
        is_allowed.then_some(Request { open, user, spent: 0 })
    }

    fn record(&mut self, user: usize, amount: u64) {
        self.ledger[user] += amount;
        self.ledger[GROUP] += amount;
    }

    fn settle(&mut self, worker: usize, total: u64) {
        if let Some(request) = self.workers[worker].requests.pop_front() {
            request.open.settle(|_, _| Some(total));
            self.record(request.user, total);
        }
    }

    fn cut_off(&self) {
        self.network.expect([Fate::Unsent; 1000]);
    }

    /// Nothing that the worker knows gets out. Another takes its place.
    fn kill(&mut self, worker: usize) {
        self.cut_off();
        let Worker { decider, requests } = &mut self.workers[worker];
        requests.drain(..).for_each(|request| request.open.settle(|_, _| Some(0)));
        decider.host.take_unsent();
    }

    fn act(&mut self, worker: usize, act: Act) {
        match act {
            Act::Hold { user, cost } => {
                let request = self.hold(worker, user, cost, None);
                self.workers[worker].requests.extend(request);
            }
            Act::ChargeOnce { user, id } => {
                if let Some(request) = self.hold(worker, user, id * 7, Some(id)) {
                    request.open.settle(|charge, _| Some(charge.cost));
                    if self.charged_ids.insert((user, id)) {
                        self.record(user, id * 7);
                    }
                }
            }
            Act::Spend(amount) => {
                if let Some(request) = self.workers[worker].requests.back_mut() {
                    request.open.spend(amount, |_| true);
                    request.spent += amount;
                }
            }
            Act::Settle(total) => self.settle(worker, total),
            Act::SettleAndDie(total) => {
                self.cut_off();
                self.settle(worker, total);
                self.kill(worker);
            }
            Act::Exit => {
                self.workers[worker].decider.finish();
                let spent = self.workers[worker].requests.iter().map(|r| (r.user, r.spent));
                for (user, amount) in spent.collect::<Vec<_>>() {
                    self.record(user, amount);
                }
                self.kill(worker);
            }
            Act::Kill => self.kill(worker),
            Act::Upkeep => self.workers[worker].do_upkeep(),
            Act::Freeze(time) => self.clock.set(Some(self.clock.now() + time)),
            Act::StoreWakes => self.network.wake(),
            Act::Failover => self.network.late.lock().unwrap().clear(),
        }
    }

    fn usages(&self) -> Vec<Usage> {
        let plan = (0..SUBJECTS.len()).map(|subject| self.charge_of(subject, 0)).collect();
        let (_, answer) = self.network.run(Query { plan, ..Query::default() });
        answer.unwrap().outcome.usages.to_vec()
    }

    /// Every worker is killed, and the store is back. New workers get the time that holds need to
    /// lapse.
    fn recover(&mut self) {
        (0..WORKERS).for_each(|worker| self.kill(worker));
        self.network.expect([]);
        self.workers.iter().take(HOSTS).for_each(Worker::do_upkeep);
        self.network.wake();
        self.clock.set(Some(self.clock.now() + 2 * HOLD_EPOCH));
    }
}

impl Worker {
    fn do_upkeep(&self) {
        self.requests.iter().for_each(|request| request.open.renew());
        self.decider.pay_debts();
        self.decider.send_unsent();
    }
}

fn each_unit_is_charged_once(url: &str, cases: u32) {
    let steps = vec((0..WORKERS, act(), vec(fate(), 0..4)), 1..120);
    let result = runner(cases).run(&steps, |steps| {
        let mut world = World::new(url);
        for (worker, act, fates) in steps {
            world.network.expect(fates);
            world.act(worker, act);
            for (usage, settled) in world.usages().iter().zip(world.ledger) {
                prop_assert!(usage.used <= settled, "{} charged for {settled}", usage.used);
            }
        }
        world.recover();
        let found = world.usages().into_iter().map(|usage| (usage.used, usage.held));
        prop_assert_eq!(found.collect::<Vec<_>>(), world.ledger.map(|settled| (settled, 0)));
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
}

#[test]
fn the_table_charges_each_unit_once() {
    each_unit_is_charged_once("memory://", 150);
}

#[test]
fn redis_charges_each_unit_once() {
    each_unit_is_charged_once(&rig::start("single"), 40);
}

#[test]
fn while_the_store_answers_a_hold_is_refused_exactly_when_the_ledger_has_no_room() {
    let steps = vec((0..WORKERS, 0..GROUP, 1..2000_u64, proptest::option::of(0..600_u64)), 1..80);
    let result = runner(50).run(&steps, |steps| {
        let mut world = World::new("memory://");
        let mut held = vec![VecDeque::new(); WORKERS];
        for (worker, user, cost, settled_at) in steps {
            let taken = world.ledger[GROUP] + held.iter().flatten().sum::<u64>();
            let request = world.hold(worker, user, cost, None);
            prop_assert_eq!(request.is_some(), taken + cost <= QUOTA);
            if request.is_some() {
                held[worker].push_back(cost);
            }
            world.workers[worker].requests.extend(request);
            if let Some(total) = settled_at {
                held[worker].pop_front();
                world.settle(worker, total);
            }
        }
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
}
