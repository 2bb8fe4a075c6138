//! The controller against a simulated app, on a fake clock. Each scenario runs under several seeds.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::ops::Range;

use siphasher::sip::SipHasher13;
use weirlock_core::overload::{Controller, Ending, RouteKeys, Sender, ThreadLoad, Ticket};

const END: f64 = 30.0;
const FLOOD: Range<f64> = 3.0..20.0;
const UNDER_CONTROL: Range<f64> = 6.0..20.0;
const PATIENCE: f64 = 1.0;

/// Clients whose requests come at random, whether or not earlier ones are answered.
#[derive(Clone)]
struct Crowd {
    clients: u64,
    rate: f64,
    rank: usize,
    during: Range<f64>,
    /// An index into the app's routes.
    route: usize,
    /// Each request holds on for so long, without taking anything that others need.
    dawdles: fn(f64) -> f64,
}

const LIGHT: Crowd =
    Crowd { clients: 100, rate: 100.0, rank: 0, during: 0.0..END, route: 0, dawdles: |_| 0.0 };
const HEAVY: Crowd = Crowd { clients: 10, rate: 500.0, during: FLOOD, ..LIGHT };

/// So many slots, and a request's time in one, given the moment and a number from 0 to 1.
type Route = (usize, fn(f64, f64) -> f64);
const THREADS: Route = (40, |_, _| 0.2);
const CONNECTIONS: Route = (10, |_, _| 0.05);
const UNEVEN: Route = (10, |_, random| -0.05 * random.ln());
const SMALL: Route = (5, |_, _| 0.1);
const ENDLESS: usize = 100_000;

struct Random(u64, u64);

impl Random {
    fn next(&mut self) -> f64 {
        self.1 += 1;
        (hash([self.0, self.1]) >> 11) as f64 / (1_u64 << 53) as f64 + f64::MIN_POSITIVE
    }
}

fn hash(numbers: [u64; 2]) -> u64 {
    SipHasher13::new_with_keys(numbers[0], numbers[1]).hash(b"")
}

struct Request {
    crowd: usize,
    sent: f64,
    sender: Sender,
    /// `None` if it was shed.
    latency: Option<f64>,
}

struct Run(Vec<Request>);

impl Run {
    fn arrivals(crowds: &[Crowd], random: &mut Random) -> Vec<Request> {
        let mut requests = Vec::new();
        for (index, crowd) in crowds.iter().enumerate() {
            let mut sent = crowd.during.start;
            while (sent -= random.next().ln() / crowd.rate, sent < crowd.during.end).1 {
                let id = hash([index as u64, (random.next() * crowd.clients as f64) as u64]);
                requests.push(Request {
                    crowd: index,
                    sent,
                    sender: Sender { id, rank: crowd.rank },
                    latency: None,
                });
            }
        }
        requests.sort_by(|a, b| a.sent.total_cmp(&b.sent));
        requests
    }

    /// Each route has slots of its own, and a line for them.
    fn on_pools(routes: &[Route], crowds: &[Crowd], seed: u64) -> Self {
        let mut random = Random(seed, 0);
        let mut controller = Controller::default();
        let mut requests = Self::arrivals(crowds, &mut random);
        let mut slots: Vec<BinaryHeap<_>> =
            routes.iter().map(|r| vec![Reverse(0); r.0].into()).collect();
        let mut running = BTreeMap::<(u64, usize), Ticket>::new();
        for (index, request) in requests.iter_mut().enumerate() {
            let now = request.sent;
            let crowd = &crowds[request.crowd];
            while let Some(first) =
                running.first_entry().filter(|e| e.key().0 <= (now * 1e6) as u64)
            {
                let end = first.key().0 as f64 / 1e6;
                controller.leave(first.remove(), Ending::Answered(200), end);
            }
            let keys = RouteKeys::new("GET", ["/api/a/one", "/api/a/other"][crowd.route]);
            let Some(ticket) = admit(&mut controller, keys, request.sender, now) else { continue };
            let mut end = now + (crowd.dawdles)(random.next());
            if end == now {
                let start = now.max(slots[crowd.route].pop().unwrap().0 as f64 / 1e6);
                end = start + routes[crowd.route].1(start, random.next());
                slots[crowd.route].push(Reverse((end * 1e6) as u64));
            }
            request.latency = Some(end - now);
            running.insert(((end * 1e6) as u64, index), ticket);
        }
        Self(requests)
    }

    /// One thread, whose line no door sees. A request takes `cost` at a moment, and a refusal less.
    fn on_one_thread(
        cost: fn(f64) -> f64,
        crowds: &[Crowd],
        sees_backlog: bool,
        seed: u64,
    ) -> Self {
        let mut requests = Self::arrivals(crowds, &mut Random(seed, 0));
        let mut times: VecDeque<_> = requests.iter().map(|request| request.sent).collect();
        let mut controller = Controller::default();
        let mut now = 0_f64;
        let mut busy = 0.0;
        let mut looked_at = 0.0;
        for request in &mut requests {
            now = now.max(times.pop_front().unwrap());
            if controller.wants_load(now) {
                let backlog =
                    sees_backlog.then(|| times.partition_point(|&sent| sent <= now) as u32);
                controller
                    .observe(Some(ThreadLoad { busy: busy / (now - looked_at), backlog }), now);
                (busy, looked_at) = (0.0, now);
            }
            let ticket = admit(&mut controller, RouteKeys::new("GET", "/"), request.sender, now);
            let time = if ticket.is_some() { cost(now) } else { 0.000_3 };
            (now, busy) = (now + time, busy + time);
            if let Some(ticket) = ticket {
                controller.leave(ticket, Ending::Answered(200), now);
                request.latency = Some(now - request.sent);
            }
        }
        Self(requests)
    }

    fn sent(&self, during: Range<f64>) -> impl Iterator<Item = &Request> {
        self.0.iter().filter(move |request| during.contains(&request.sent))
    }

    fn share_served(&self, crowd: usize, within: f64, during: Range<f64>) -> f64 {
        let own: Vec<_> = self.sent(during).filter(|request| request.crowd == crowd).collect();
        own.iter().filter(|r| r.latency.is_some_and(|l| l < within)).count() as f64
            / own.len() as f64
    }

    fn served_per_second(&self, during: Range<f64>) -> f64 {
        let served = self.sent(during.clone()).filter(|r| r.latency.is_some_and(|l| l < PATIENCE));
        served.count() as f64 / (during.end - during.start)
    }

    /// For how many seconds of the flood fewer than `least_rate` a second were answered in time.
    fn seconds_under(&self, least_rate: f64) -> f64 {
        let timely = |r: &Request| r.latency.filter(|&l| l < PATIENCE).map(|l| r.sent + l);
        let answers: Vec<_> = self.0.iter().filter_map(timely).collect();
        let halves = (2 * FLOOD.start as u32..2 * FLOOD.end as u32).filter(|&half| {
            let count = answers.iter().filter(|&&at| (2.0 * at) as u32 == half).count();
            2.0 * (count as f64) < least_rate
        });
        halves.count() as f64 / 2.0
    }

    fn shed(&self, during: Range<f64>) -> usize {
        self.sent(during).filter(|request| request.latency.is_none()).count()
    }

    #[track_caller]
    fn assert_controlled(&self, least_rate: f64, case: impl std::fmt::Debug) {
        let share = self.share_served(0, 0.6, UNDER_CONTROL);
        let rate = self.served_per_second(UNDER_CONTROL);
        let afterwards = self.shed(FLOOD.end + 1.0..END);
        assert!(
            share >= 0.99 && rate >= least_rate && afterwards == 0,
            "{case:?}: {share} {rate} {afterwards}"
        );
    }
}

fn admit(controller: &mut Controller, keys: RouteKeys, sender: Sender, now: f64) -> Option<Ticket> {
    let mut ticket = controller.arrive(keys, true, now);
    if !ticket.is_in_doubt || controller.admits(&mut ticket, sender, now) {
        ticket.sent_by(sender.id);
        return Some(ticket);
    }
    controller.leave(ticket, Ending::Withdrawn, now);
    None
}

fn seeds() -> Range<u64> {
    0..8
}

#[test]
fn light_clients_are_served_through_a_flood() {
    for seed in seeds() {
        for (index, route) in [THREADS, CONNECTIONS, UNEVEN].into_iter().enumerate() {
            Run::on_pools(&[route], &[LIGHT, HEAVY], seed).assert_controlled(180.0, (index, seed));
        }
        for sees in [true, false] {
            Run::on_one_thread(|_| 0.0047, &[LIGHT, HEAVY], sees, seed)
                .assert_controlled(150.0, (sees, seed));
        }
    }
}

#[test]
fn a_tenfold_flood_leaves_two_slow_seconds_at_most() {
    let cases = [(SMALL, 50.0), (CONNECTIONS, 200.0), (UNEVEN, 200.0)];
    for seed in seeds() {
        for (index, (route, capacity)) in cases.into_iter().enumerate() {
            for share in [0.2, 0.5] {
                let light = Crowd { clients: 25, rate: share * capacity, ..LIGHT };
                let heavy = Crowd { rate: 10.0 * capacity, ..HEAVY };
                let run = Run::on_pools(&[route], &[light, heavy], seed);
                let slow = run.seconds_under(capacity / 2.0);
                let served = run.share_served(0, PATIENCE, FLOOD.start + 2.0..FLOOD.end);
                assert!(slow <= 2.0 && served >= 0.97, "{index} {share} {seed}: {slow} {served}");
            }
        }
    }
}

#[test]
fn earlier_clients_are_preferred_to_thousands_of_new_ones() {
    let earlier = Crowd { clients: 10, rate: 20.0, ..LIGHT };
    let crowds = [earlier, Crowd { clients: 5000, ..HEAVY }];
    for seed in seeds() {
        let on_pools = [SMALL, THREADS].map(|route| Run::on_pools(&[route], &crowds, seed));
        let on_one_thread = Run::on_one_thread(|_| 0.0047, &crowds, true, seed);
        for (index, run) in on_pools.into_iter().chain([on_one_thread]).enumerate() {
            let served = run.share_served(0, PATIENCE, UNDER_CONTROL);
            assert!(served >= 0.97, "{index} {seed}: {served}");
        }
    }
}

#[test]
fn an_earlier_client_that_floods_is_not_preferred() {
    let mut controller = Controller::default();
    let keys = RouteKeys::new("GET", "/");
    let regular = Sender { id: hash([1, 1]), rank: 0 };
    let newcomer = Sender { id: hash([2, 2]), rank: 0 };
    let mut served_newcomers = 0;
    let mut queue = VecDeque::new();
    // A tick is 2 ms, and the one slot takes 20 ms. The regular floods from the third second.
    for tick in 0..5000 {
        let now = f64::from(tick) * 0.002;
        if tick % 10 == 0
            && let Some(ticket) = queue.pop_front()
        {
            controller.leave(ticket, Ending::Answered(200), now);
        }
        if tick % 50 == 0 || tick >= 1500 {
            queue.extend(admit(&mut controller, keys, regular, now));
        }
        if tick % 100 == 0 && tick >= 4000 {
            let ticket = admit(&mut controller, keys, newcomer, now);
            served_newcomers += usize::from(ticket.is_some());
            queue.extend(ticket);
        }
    }
    assert_eq!(served_newcomers, 10);
    assert!(queue.len() < 20, "{}", queue.len());
}

#[test]
fn a_burst_or_a_surge_that_the_route_can_take_is_no_overload() {
    let light = Crowd { rate: 10.0, ..LIGHT };
    let burst = Crowd { rate: 10_000.0, during: 3.0..3.01, ..HEAVY };
    let long_polls: Route = (ENDLESS, |_, random| -2.0 * random.ln());
    for seed in seeds() {
        assert_eq!(
            Run::on_pools(&[SMALL], &[light.clone(), burst.clone()], seed).shed(0.0..END),
            0
        );
        for route in [(ENDLESS, SMALL.1), long_polls] {
            assert_eq!(Run::on_pools(&[route], &[light.clone(), HEAVY], seed).shed(0.0..END), 0);
        }
    }
}

#[test]
fn a_flood_from_the_first_moment_is_controlled() {
    let crowds = [LIGHT, Crowd { during: 0.0..FLOOD.end, ..HEAVY }];
    for seed in seeds() {
        Run::on_pools(&[THREADS], &crowds, seed).assert_controlled(180.0, seed);
        Run::on_pools(&[CONNECTIONS], &crowds, seed).assert_controlled(180.0, seed);
        Run::on_one_thread(|_| 0.0047, &crowds, true, seed).assert_controlled(150.0, seed);
    }
}

#[test]
fn a_slight_overload_is_controlled_too_if_later() {
    let crowds = [LIGHT, Crowd { rate: 140.0, ..HEAVY }];
    for seed in seeds() {
        let on_one_thread = Run::on_one_thread(|_| 0.0047, &crowds, true, seed);
        for run in [Run::on_pools(&[THREADS], &crowds, seed), on_one_thread] {
            assert!(run.share_served(0, 0.6, 9.0..END) >= 0.99, "{seed}");
            assert!(run.served_per_second(9.0..20.0) >= 170.0, "{seed}");
        }
    }
}

#[test]
fn a_high_tier_is_served_while_thousands_of_light_strangers_flood() {
    let crowds = [Crowd { clients: 3, ..LIGHT }, Crowd { clients: 5000, rank: 2, ..HEAVY }];
    for seed in seeds() {
        Run::on_pools(&[THREADS], &crowds, seed).assert_controlled(180.0, seed);
        Run::on_one_thread(|_| 0.0047, &crowds, true, seed).assert_controlled(150.0, seed);
    }
}

#[test]
fn a_small_high_tier_is_not_shed_even_as_a_flood_begins() {
    let crowds = [Crowd { clients: 2, rate: 20.0, ..LIGHT }, Crowd { rank: 2, ..HEAVY }];
    for seed in seeds() {
        for (index, route) in [THREADS, CONNECTIONS, UNEVEN].into_iter().enumerate() {
            let run = Run::on_pools(&[route], &crowds, seed);
            assert_eq!(run.share_served(0, f64::INFINITY, 0.0..END), 1.0, "{index} {seed}");
            run.assert_controlled(170.0, (index, seed));
        }
    }
}

#[test]
fn a_healthy_route_beside_a_drowning_one_sheds_nothing() {
    let crowds = [LIGHT, HEAVY, Crowd { route: 1, rank: 2, rate: 20.0, ..LIGHT }];
    for seed in seeds() {
        let run = Run::on_pools(&[THREADS, CONNECTIONS], &crowds, seed);
        run.assert_controlled(180.0, seed);
        assert_eq!(run.share_served(2, PATIENCE, 0.0..END), 1.0);
    }
}

#[test]
fn nothing_is_shed_at_seventy_percent() {
    let crowds = [Crowd { rate: 140.0, ..LIGHT }];
    for seed in seeds() {
        for route in [THREADS, CONNECTIONS, UNEVEN] {
            assert_eq!(Run::on_pools(&[route], &crowds, seed).shed(0.0..END), 0);
        }
        for sees in [true, false] {
            assert_eq!(Run::on_one_thread(|_| 0.0047, &crowds, sees, seed).shed(0.0..END), 0);
        }
    }
}

#[test]
fn slow_by_nature_is_no_overload() {
    let routes: [(&str, Route); 7] = [
        ("long polls", (ENDLESS, |_, random| -8.0 * random.ln())),
        ("long polls that time out", (ENDLESS, |_, random| (-8.0 * random.ln()).min(5.0))),
        ("even long polls", (ENDLESS, |_, random| 3.0 + 5.0 * random)),
        ("a chat that falls silent", (ENDLESS, |now, _| if now < 5.0 { 0.05 } else { 8.0 })),
        ("a broadcast", (ENDLESS, |now, _| 4.0 - now % 4.0)),
        ("a cold start", (40, |now, _| 0.2 + (2.0 - now).max(0.0))),
        ("a pause", (40, |now, _| if (5.0..7.0).contains(&now) { 7.2 - now } else { 0.2 })),
    ];
    for seed in seeds() {
        for rate in [5.0, 140.0] {
            let crowds = [Crowd { rate, ..LIGHT }];
            for (name, route) in routes {
                assert_eq!(
                    Run::on_pools(&[route], &crowds, seed).shed(0.0..END),
                    0,
                    "{name} {rate} {seed}"
                );
            }
            let pause = |now| if (5.0..5.3).contains(&now) { 2.0 } else { 0.0047 };
            assert_eq!(
                Run::on_one_thread(pause, &crowds, true, seed).shed(0.0..END),
                0,
                "{rate} {seed}"
            );
        }
    }
}

#[test]
fn a_client_that_is_slow_on_purpose_gets_nobody_shed() {
    for seed in seeds() {
        let slow = Crowd { dawdles: |random| 10.0 * random, ..HEAVY };
        for rate in [100.0, 5.0] {
            let run = Run::on_pools(&[THREADS], &[Crowd { rate, ..LIGHT }, slow.clone()], seed);
            assert_eq!(run.share_served(0, PATIENCE, 0.0..END), 1.0, "{rate} {seed}");
        }
    }
}

#[test]
fn a_route_that_gets_slower_during_a_flood_keeps_serving() {
    let route: Route = (40, |now, _| if now < 8.0 { 0.2 } else { 0.5 });
    for seed in seeds() {
        let rate = Run::on_pools(&[route], &[LIGHT, HEAVY], seed).served_per_second(14.0..20.0);
        assert!(rate > 60.0, "{seed}: {rate} of 80");
    }
}

#[test]
fn a_few_quick_answers_do_not_starve_a_route() {
    for seed in seeds() {
        let cached = Crowd { dawdles: |_| 0.001, rate: 0.5, ..LIGHT };
        Run::on_pools(&[THREADS], &[LIGHT, HEAVY, cached], seed).assert_controlled(170.0, seed);
    }
}
