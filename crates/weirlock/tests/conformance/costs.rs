//! Refunds, reservations, concurrency and waiting in line.

use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::routing::get;
use http_body_util::BodyExt;
use tower_service::Service;
use weirlock::Verdict;
use weirlock_core::time::{MINUTE, SECOND};
use weirlock_core::{Caller, LEASE, Rule};

use crate::app::{ALGORITHMS, App, Call, GET, remaining};

fn reserving(limit: &str, cost: u64) -> Rule {
    Rule::new("tokens", limit).unwrap().with_cost(cost).reserving()
}

fn left(app: &App, limit: &str) -> u64 {
    remaining(&app.open(GET, &[reserving(limit, 0)]).1)
}

pub(crate) fn a_listed_status_is_refunded(url: &str) {
    for algorithm in ALGORITHMS {
        let rule = format!("name = 'r'\nlimit = '1/minute {algorithm}'\nrefund_on = [422, '5XX']");
        let app = App::new(url, &format!("[[rule]]\n{rule}"));
        let passed = [422, 503, 200, 200].map(|status| {
            app.advance(7);
            app.send(Call { status, ..GET }).is_allowed()
        });
        assert_eq!(passed, [true, true, true, false], "{algorithm}");
    }
}

pub(crate) fn a_reservation_is_held_first_and_settled_once(url: &str) {
    for algorithm in ALGORITHMS {
        let app = App::new(url, "");
        let limit = format!("10/hour {algorithm}");
        let rules = [reserving(&limit, 6)];
        let (mut first, _) = app.open(GET, &rules);
        assert_eq!(app.open(GET, &rules).1.verdict, Verdict::Throttle);
        first.settle("tokens", Some(2));
        first.settle("tokens", Some(0));
        first.close();
        assert_eq!(left(&app, &limit), 8, "{algorithm}");
        assert!(app.open(GET, &rules).1.is_allowed());
    }
}

pub(crate) fn what_is_spent_is_settled_at_the_end(url: &str) {
    let app = App::new(url, "");
    let limit = "100/hour";
    for (status, spent, expected) in [(200, &[3, 4][..], 93), (500, &[], 93), (200, &[], 73)] {
        let (mut visit, decision) = app.open(GET, &[reserving(limit, 20)]);
        app.answer(&mut visit, &decision, status);
        spent.iter().for_each(|&amount| visit.spend("tokens", amount));
        visit.close();
        assert_eq!(left(&app, limit), expected);
    }
}

pub(crate) fn going_over_delays_later_requests(url: &str) {
    for reserved in [0, 5] {
        let app = App::new(url, "");
        let limit = "10/10s";
        app.open(GET, &[reserving(limit, reserved)]).0.settle("tokens", Some(25));
        let (_, refused) = app.open(GET, &[reserving(limit, 1)]);
        assert_eq!(refused.retry_after_seconds(), Some(16));
    }
}

pub(crate) fn a_refund_frees_nothing_in_the_next_window(url: &str) {
    for algorithm in ALGORITHMS {
        let app = App::new(url, "");
        let limit = format!("10/minute {algorithm}");
        let (early, _) = app.open(GET, &[reserving(&limit, 10)]);
        app.advance(2 * MINUTE);
        let (_late, admitted) = app.open(GET, &[reserving(&limit, 10)]);
        assert!(admitted.is_allowed());
        early.settle("tokens", Some(0));
        assert_eq!(left(&app, &limit), 0, "{algorithm}");
    }
}

pub(crate) fn slots_are_held_until_released(url: &str) {
    let app =
        App::new(url, "[[rule]]\nname = 'jobs'\nconcurrent = { default = 2, pro = 'unlimited' }");
    let [(first, _), (second, _), (_, refused)] = [(); 3].map(|()| app.open(GET, &[]));
    assert_eq!((refused.verdict, refused.retry_after_seconds()), (Verdict::Throttle, Some(1)));
    assert_eq!(app.admitted(1, Call { from: "192.0.2.6", ..GET }), 1);
    let pro = Caller::new("1").with_tier("pro");
    assert!(
        [(); 5]
            .map(|()| app.open(Call { caller: Some(&pro), ..GET }, &[]))
            .iter()
            .all(|v| v.1.is_allowed())
    );

    first.release();
    first.release();
    let (_third, admitted) = app.open(GET, &[]);
    assert!(admitted.is_allowed() && !app.get().is_allowed());
    drop(second);
    assert_eq!(app.admitted(3, GET), 3);
}

/// A serverless function is frozen as soon as it has read the whole body.
pub(crate) fn a_body_from_the_layer_ends_after_its_slot_is_free(url: &str) {
    let app = App::new(url, "[[rule]]\nname = 'jobs'\nconcurrent = 1");
    let mut router = Router::new().route("/", get(async || "done")).layer(app.shield.layer());
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let peer = SocketAddr::new(GET.from.parse().unwrap(), 1);
    for _ in 0..20 {
        let request = http::Request::get("/").extension(peer).body(Body::empty()).unwrap();
        let response = runtime.block_on(router.call(request)).unwrap();
        let body = runtime.block_on(response.into_body().collect()).unwrap();
        assert_eq!(body.to_bytes(), "done");
        let limits = app.shield.operator().why(GET.from).unwrap().limits;
        assert!(limits.iter().all(|limit| limit.used == 0), "{limits:?}");
    }
}

pub(crate) fn a_lease_is_renewed_and_else_lapses(url: &str) {
    let app = App::new(url, "[[rule]]\nname = 'jobs'\nconcurrent = 1");
    let free_in =
        || app.shield.operator().why(GET.from).unwrap().limits.first().map(|l| l.reset_after);
    let (running, _) = app.open(GET, &[]);
    app.advance(LEASE - 1);
    crate::rig::wait_until(|| free_in() == Some(Duration::from_millis(LEASE)));
    app.advance(LEASE - 1);
    assert!(!app.get().is_allowed());

    // The next renewal is seconds away, so this is what a killed worker leaves.
    app.advance(1);
    let (_next, admitted) = app.open(GET, &[]);
    assert!(admitted.is_allowed());
    drop(running);
    assert!(!app.get().is_allowed(), "a lapsed lease has freed another's slot");
}

pub(crate) fn a_refusal_holds_no_slot(url: &str) {
    let policy = "[[rule]]\nname = 'jobs'\nconcurrent = 1\n\
                  [[rule]]\nmatch = '/closed'\nlimit = '0/minute'\nby = 'global'";
    let app = App::new(url, policy);
    let (_refused, decision) = app.open(Call { path: "/closed", ..GET }, &[]);
    assert!(!decision.is_allowed() && app.get().is_allowed());
}

pub(crate) fn a_spike_waits_in_line(url: &str) {
    let app = App::new(url, "[[rule]]\nname = 'r'\nlimit = '10/second burst 1'\nmax_wait = '2s'");
    let decisions = [(); 50].map(|()| app.get());
    let admitted = decisions.iter().filter(|decision| decision.is_allowed());
    let delays: Vec<_> = admitted.map(|decision| decision.delay.as_millis()).collect();
    assert_eq!(delays, (0..=20).map(|place| place * 100).collect::<Vec<_>>());
    assert_eq!(decisions[49].retry_after, Some(Duration::from_millis(100)));
    app.advance(SECOND);
    assert_eq!(app.get().delay.as_millis(), 1100);
}
