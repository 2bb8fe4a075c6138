//! Cheap guards on what a request costs. `make bench-count` counts its instructions.

use weirlock::Shield;
use weirlock::door::{HasEngine, Input, Next, Rules, Visit, Who};
use weirlock_core::{HeaderValue, Peer, Plan, Request, Routing};

struct Get;

impl Request for Get {
    fn method(&self) -> &str {
        "GET"
    }

    fn path(&self) -> &str {
        "/items/7"
    }

    fn peer(&self) -> Peer {
        Peer::parse("192.0.2.1")
    }

    fn header(&self, name: &str) -> Option<HeaderValue> {
        (name == "user-agent").then(|| b"example/1.0"[..].into())
    }
}

fn allocations_in_100_requests(policy: &str) -> u64 {
    let shield = Shield::builder().store("memory://").policy(policy).build().unwrap();
    let request = || {
        let mut visit = Visit::new(shield.engine(), &Get);
        let next = visit.advance(Input::Decide(Rules::new(), Who::Known), &Get);
        assert!(matches!(next, Next::Proceed));
        visit.headers(&Default::default(), &mut |_, _| {});
        visit.responded(200, Routing::Unknown);
    };
    request();
    allocation_counter::measure(|| (0..100).for_each(|_| request())).count_total
}

#[test]
fn an_ordinary_request_allocates_nothing_for_one_limit_and_once_for_two() {
    assert_eq!(allocations_in_100_requests("limit = '1000/minute'"), 0);
    let with_a_route =
        "limit = '1000/day'\nban = true\nrule = [{ match = '/items/{id}', limit = '1000/hour' }]";
    assert_eq!(allocations_in_100_requests(with_a_route), 100);
}

/// Each is moved several times in a request.
#[test]
fn a_visit_and_a_plan_stay_small() {
    assert!(size_of::<Visit>() <= 1648, "{}", size_of::<Visit>());
    assert!(size_of::<Plan>() <= 712, "{}", size_of::<Plan>());
}
