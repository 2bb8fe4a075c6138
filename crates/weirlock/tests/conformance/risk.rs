//! The risk score, and the defences against guessing.

use weirlock::door::HasEngine;
use weirlock::door::{Input, LoginGuard, Next, Visit, Who};
use weirlock::{BadCredential, Signal, Verdict};
use weirlock_core::time::{DAY, HOUR, MINUTE, SECOND};
use weirlock_core::{Caller, Subject};

use crate::app::{ADDRESS, App, Call, GET, decide};

const LOGINS: &str = "[bots]\nlogin = ['POST /login']";
const WRONG: Call<'_> = Call { method: "POST", path: "/login", status: 401, ..GET };
const RIGHT: Call<'_> = Call { status: 200, ..WRONG };

fn scan(app: &App, count: usize) -> Vec<weirlock::Decision> {
    let miss = |n| app.send(Call { path: &format!("/page{n}"), status: 404, ..GET });
    (0..count).map(miss).collect()
}

pub(crate) fn a_scanner_is_tightened_then_challenged_and_never_banned(url: &str) {
    let policy =
        "limit = '1000/minute'\n[[rule]]\nname = 'all'\nlimit = '2000/minute'\nby = 'global'";
    let app = App::new(url, &format!("{policy}\n[bots]\n[ban]"));
    let decisions = scan(&app, 14);
    let limits: Vec<_> = decisions.iter().map(|d| d.quota.as_ref().map(|q| q.limit())).collect();
    assert_eq!(
        limits[7..],
        [Some(1000), Some(813), Some(613), Some(467), Some(353), Some(267), None]
    );
    assert_eq!(decisions[13].verdict, Verdict::Challenge);

    for _ in 0..20 {
        app.advance(SECOND);
        assert_eq!(app.get().verdict, Verdict::Challenge);
    }
    let stylesheet = Call { path: "/site.css", ..GET };
    assert!(!app.send(stylesheet).is_allowed());
    assert!(app.send(Call { accept: Some("text/css"), ..stylesheet }).is_allowed());
    assert_eq!(app.send(Call { from: "192.0.2.6", ..GET }).quota.unwrap().limit(), 1000);
    let why = app.shield.operator().why(ADDRESS).unwrap();
    assert_eq!((why.strikes, why.risk.reasons()[0].0), (0, Signal::Miss));
    app.shield.operator().unban(ADDRESS).unwrap();
    assert_eq!(app.shield.operator().why(ADDRESS).unwrap().risk.score(), 0);
}

pub(crate) fn waiting_out_a_challenge_gets_in(url: &str) {
    let app = App::new(url, "[bots]");
    scan(&app, 20);
    app.advance(SECOND);
    app.advance(app.get().retry_after_seconds().unwrap() * SECOND);
    let decision = app.get();
    assert!(decision.is_allowed() && decision.risk.score() > 45, "{decision:?}");
    app.advance(DAY);
    assert_eq!(app.get().risk.score(), 0);

    let tool = app.send(Call { agent: "sqlmap/1.9", ..GET });
    assert_eq!((tool.verdict, tool.retry_after), (Verdict::Challenge, None));
    assert!(app.get().is_allowed(), "one client's headers count against its neighbour");
}

pub(crate) fn tightening_leaves_one_request(url: &str) {
    let rule = "[[rule]]\nname = 'r'\nlimit = '30/hour sliding-log'\ncost = 3";
    let app =
        App::new(url, &format!("{rule}\n[bots]\nchallenge_at = false\nweights.junk_agent = 100"));
    assert_eq!(app.admitted(5, Call { agent: "", ..GET }), 1);
}

pub(crate) fn callers_are_scored_only_on_request(url: &str) {
    let caller = Caller::new("1");
    let call = Call { agent: "Nikto/2", caller: Some(&caller), ..GET };
    assert!(App::new(url, "[bots]").send(call).is_allowed());
    assert!(!App::new(url, "[bots]\nscore_callers = true").send(call).is_allowed());
}

pub(crate) fn shadow_mode_scores_and_does_nothing(url: &str) {
    let app = App::new(url, "limit = '100/minute'\n[bots]\nmode = 'shadow'");
    let last = scan(&app, 30).pop().unwrap();
    assert_eq!((last.verdict, last.shadow_verdict), (Verdict::Allow, Some(Verdict::Challenge)));
    assert_eq!((last.risk.score(), last.quota.unwrap().limit()), (100, 100));
}

pub(crate) fn failures_count_by_their_share_of_logins(url: &str) {
    let stuffer = App::new(url, LOGINS);
    let passed =
        [WRONG, WRONG, WRONG, WRONG, RIGHT, WRONG, WRONG, WRONG].map(|c| stuffer.admitted(1, c));
    assert_eq!(passed, [1, 1, 1, 1, 1, 1, 1, 0]);

    let office = App::new(url, LOGINS);
    for number in 0..200 {
        office.advance(10 * SECOND);
        assert!(office.send(if number % 15 == 0 { WRONG } else { RIGHT }).risk.score() < 30);
    }
}

pub(crate) fn a_surge_gates_the_route_until_it_is_over(url: &str) {
    let app = App::new(url, &format!("{LOGINS}\nlogin_surge = '10/hour'"));
    let mut addresses = (0..).map(|number| format!("198.51.{}.{}", number / 200, number % 200));
    let mut passes = |call| app.admitted(1, Call { from: &addresses.next().unwrap(), ..call });
    assert_eq!((0..60).map(|n| passes(if n % 3 == 2 { WRONG } else { RIGHT })).sum::<usize>(), 60);
    assert_eq!((0..40).map(|_| passes(WRONG)).sum::<usize>(), 21);
    assert_eq!([passes(RIGHT), passes(GET)], [0, 1]);
    assert_eq!(app.events("surge"), [r#"surge route="POST /login" failures=41 successes=40"#]);
    app.advance(2 * HOUR);
    assert_eq!(passes(RIGHT), 1);
}

pub(crate) fn an_address_that_guesses_keys_is_barred_before_it_is_identified(url: &str) {
    let app = App::new(url, "[bots]\nbad_credentials = '3/minute'");
    let caller = Caller::new("1");
    let with_key = |is_right: bool, from| {
        let call = Call { from, ..GET };
        let mut visit = Visit::new(app.shield.engine(), &call);
        let is_asked = matches!(visit.advance(decide(&[], Who::Ask), &call), Next::NeedCaller);
        if is_asked {
            let identity = is_right.then(|| Some(caller.clone())).ok_or(BadCredential);
            visit.advance_blocking(Input::Caller(identity), &call, |_| {});
        }
        (is_asked, visit.decision().clone())
    };
    assert_eq!([(); 4].map(|()| with_key(false, ADDRESS).0), [true, true, true, false]);
    let (is_asked, refused) = with_key(true, ADDRESS);
    assert_eq!((is_asked, refused.retry_after_seconds()), (false, Some(20)));
    assert!(with_key(true, "192.0.2.6").1.is_allowed());
    assert_eq!(app.get().risk.reasons()[0], (Signal::LoginFailure, 30));
    app.advance(20 * SECOND);
    assert!(with_key(true, ADDRESS).1.is_allowed());
}

pub(crate) fn the_guard_counts_failures_and_spares_the_owner(url: &str) {
    let app = App::new(url, "");
    let guard = LoginGuard::new("login", "3/hour", "5/hour").unwrap();
    let log_in = |from, name, is_right| {
        let call = Call { from, ..GET };
        let mut visit = Visit::new(app.shield.engine(), &call);
        let attempt = visit.login_attempt(&guard, name);
        let is_allowed =
            matches!(visit.advance(Input::Answer(attempt.decide()), &call), Next::Proceed);
        if is_allowed && is_right {
            attempt.succeeded();
        }
        is_allowed
    };
    assert!((0..10).all(|_| log_in(ADDRESS, "Zoë", true)));
    let strangers = [
        ("10.0.0.1", "ZOE\u{308}"),
        ("10.0.0.2", " ｚoë"),
        ("10.0.0.3", "z\u{200b}oe"),
        ("10.0.0.4", "zoë"),
    ];
    assert_eq!(strangers.map(|(from, name)| log_in(from, name, false)), [true, true, true, false]);
    assert!(log_in(ADDRESS, "zoë", true));

    let sprayed = ["a", "b", "c", "d", "e", "f"].map(|name| log_in("10.0.0.9", name, false));
    assert_eq!(sprayed, [true, true, true, true, true, false]);
    app.advance(60 * MINUTE);
    assert!(log_in("10.0.0.4", "zoë", true));
}

pub(crate) fn one_address_neither_starts_a_surge_nor_keeps_it_going(url: &str) {
    let app =
        App::new(url, &format!("{LOGINS}\nlogin_surge = '20/10minutes'\nchallenge_at = false"));
    assert_eq!(app.admitted(100, WRONG), 100);
    (0..20).for_each(|number| drop(app.send(Call { from: &format!("10.0.0.{number}"), ..WRONG })));
    let without_a_solver = [(); 30].map(|()| {
        app.advance(MINUTE);
        app.send(Call { from: "192.0.2.9", ..RIGHT }).is_allowed()
    });
    assert_eq!([without_a_solver[0], without_a_solver[29]], [false, true]);
}

pub(crate) fn a_tightened_limit_tells_when_the_score_has_faded(url: &str) {
    let app = App::new(url, &format!("limit = '100/day fixed-window'\n[ban]\n{LOGINS}"));
    assert_eq!(app.admitted(60, GET) + app.admitted(4, WRONG), 64);
    for _ in 0..40 {
        app.advance(SECOND);
        assert_eq!(app.send(RIGHT).verdict, Verdict::Throttle);
    }
    assert!(app.get().is_allowed(), "failed logins tighten nothing else");
    let wait = app.send(RIGHT).retry_after_seconds().unwrap() * SECOND;
    assert!(wait < HOUR);
    app.advance(wait);
    assert!(app.send(RIGHT).is_allowed());
}

pub(crate) fn a_pass_earns_its_own_ban_and_lifts_none(url: &str) {
    let app = App::new(url, "limit = '1/hour'\n[ban]\nafter = '2/minute'");
    let with = |pass: Option<u128>| {
        let mut planner =
            weirlock_core::Planner::new(app.shield.engine().policy(), &GET, &Default::default());
        pass.into_iter().for_each(|id| planner.show_pass(Subject::pass(id)));
        let mut visit = Visit::of(app.shield.engine(), planner);
        visit.advance_blocking(decide(&[], Who::Known), &GET, |_| {});
        visit.decision().verdict
    };
    let hammer =
        |pass| (0..12).map(|_| (app.advance(SECOND), with(pass)).1).collect::<Vec<_>>()[11];
    assert_eq!([hammer(Some(1)), with(Some(2))], [Verdict::Ban, Verdict::Allow]);
    assert_eq!([hammer(None), with(Some(3))], [Verdict::Ban, Verdict::Ban]);
}
