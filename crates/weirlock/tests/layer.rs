//! What is particular to the tower layer. All doors share the HTTP tests in `tests/gateway`.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Body;
use axum::routing::get;
use axum::{Extension, Router};
use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use tower_service::Service;
use weirlock::tower::{Rule, ShieldLayer, Visit};
use weirlock::{BadCredential, Caller, Decision, Shield};

fn shield(policy: &str) -> Shield {
    Shield::builder().store("memory://").policy(policy).build().unwrap()
}

fn request(path: &str) -> http::request::Builder {
    Request::get(path).extension(SocketAddr::from(([192, 0, 2, 1], 4711)))
}

async fn send(app: &Router, request: http::request::Builder) -> Response<Body> {
    app.clone().call(request.body(Body::empty()).unwrap()).await.unwrap()
}

async fn statuses<const N: usize>(app: &Router, paths: [&str; N]) -> [u16; N] {
    let mut statuses = [0; N];
    for (status, path) in statuses.iter_mut().zip(paths) {
        *status = send(app, request(path)).await.status().as_u16();
    }
    statuses
}

fn behind(layer: ShieldLayer) -> Router {
    Router::new().fallback(async || "hello").layer(layer)
}

#[tokio::test]
async fn a_routes_layer_adds_its_rule_and_repeats_nothing() {
    let shield = shield("limit = '10/hour'\n[[rule]]\nmatch = '/v1/other'\nlimit = '0/hour'");
    let left = async |Extension(decision): Extension<Decision>| {
        decision.quota.unwrap().remaining().to_string()
    };
    let own = shield.layer().rule(Rule::new("search").limit("1/hour")).unwrap();
    let inner = Router::new()
        .route("/search", get(left).layer(own))
        .route("/other", get(left).layer(shield.layer()));
    let alone = Router::new().nest("/v1", inner);
    assert_eq!(statuses(&alone, ["/v1/other"]).await, [429]);

    let app = alone.route("/", get(left)).layer(shield.layer());
    let first = send(&app, request("/v1/search")).await;
    assert_eq!(first.headers().get_all("x-ratelimit-limit").iter().collect::<Vec<_>>(), ["1"]);
    assert_eq!(first.into_body().collect().await.unwrap().to_bytes(), "0");
    assert_eq!(send(&app, request("/v1/search")).await.headers()["retry-after"], "3600");
    assert_eq!(send(&app, request("/")).await.headers()["x-ratelimit-remaining"], "7");
}

#[tokio::test]
async fn the_caller_comes_from_a_closure_or_an_extension() {
    let shield = shield("limit = { anonymous = '1/hour', default = '2/hour', pro = '3/hour' }");
    let app = behind(shield.layer().identify(|request| match request.headers.get("key") {
        Some(key) if key == "right" => Ok(Some(Caller::new("1").with_tier("pro"))),
        Some(_) => Err(BadCredential),
        None => Ok(None),
    }));
    let requests = [
        (request("/").header("key", "wrong"), "1"),
        (request("/").extension(Caller::new("2")), "2"),
        (request("/").header("key", "right"), "3"),
    ];
    for (request, limit) in requests {
        assert_eq!(send(&app, request).await.headers()["x-ratelimit-limit"], limit);
    }
}

#[tokio::test]
async fn a_slot_is_held_until_the_body_ends_or_is_dropped() {
    let app = behind(shield("").layer().rule(Rule::new("jobs").concurrent(1)).unwrap());
    let mut unread = send(&app, request("/")).await.into_body();
    assert_eq!(statuses(&app, ["/"]).await, [429]);
    unread.frame().await.unwrap().unwrap();
    assert_eq!(statuses(&app, ["/", "/"]).await, [200, 200]);
}

#[tokio::test]
async fn an_upgrade_holds_its_slot_while_the_visit_lives() {
    let kept = Arc::new(Mutex::new(None));
    let keeper = Arc::clone(&kept);
    let upgrade = async move |Extension(visit): Extension<Visit>| {
        *keeper.lock().unwrap() = Some(visit);
        StatusCode::SWITCHING_PROTOCOLS
    };
    let app = Router::new()
        .fallback(upgrade)
        .layer(shield("").layer().rule(Rule::new("r").concurrent(1)).unwrap());
    assert_eq!(statuses(&app, ["/", "/"]).await, [101, 429]);
    kept.lock().unwrap().take();
    assert_eq!(statuses(&app, ["/"]).await, [101]);
}

#[tokio::test]
async fn a_handler_settles_its_reservation() {
    let layer = shield("").layer().rule(Rule::new("words").limit("100/day").reserve(40)).unwrap();
    let spend = async |Extension(visit): Extension<Visit>| visit.spend("words", 7);
    let app = Router::new().fallback(spend).layer(layer);
    assert_eq!(statuses(&app, ["/", "/"]).await, [200, 200]);
    assert_eq!(send(&app, request("/")).await.headers()["x-ratelimit-remaining"], "46");
}

#[tokio::test]
async fn a_request_waits_for_its_turn_unless_that_is_too_far_off() {
    let patient = |limit| {
        let rule = Rule::new("r").limit(limit).max_wait(Duration::from_secs(2));
        behind(shield("").layer().rule(rule).unwrap())
    };
    assert_eq!(statuses(&patient("1/minute"), ["/", "/"]).await, [200, 429]);
    let app = patient("1/second");
    let start = std::time::Instant::now();
    assert_eq!(statuses(&app, ["/", "/"]).await, [200, 200]);
    assert!(start.elapsed() > Duration::from_millis(500));
}

#[tokio::test]
async fn a_refusal_can_be_replaced_and_a_challenge_cannot() {
    let layer = shield("limit = '0/hour'\n[[rule]]\nmatch = '/join'\nchallenge = 'always'").layer();
    let app =
        behind(layer.on_refusal(|_| Response::builder().status(420).body("calm".into()).unwrap()));
    assert_eq!(statuses(&app, ["/", "/join"]).await, [420, 429]);
    assert_eq!(send(&app, request("/")).await.headers()["x-ratelimit-limit"], "0");
}

#[tokio::test]
async fn a_missing_peer_and_a_bad_rule_are_named() {
    let (log, logged) = std::sync::mpsc::channel();
    let builder = Shield::builder().store("memory://").limit("9/hour");
    let shield = builder.on_event(move |event| drop(log.send(event.clone()))).build().unwrap();
    send(&behind(shield.layer()), Request::get("/")).await;
    let warning = logged.recv_timeout(std::time::Duration::from_secs(30)).unwrap();
    assert!(warning.message.contains("into_make_service_with_connect_info"));
    let error = shield.layer().rule(Rule::new("r").limit("1/minuet")).unwrap_err();
    assert!(error.to_string().contains(r#"did you mean "minute""#), "{error}");
}

#[tokio::test]
async fn a_rule_that_always_challenges_opens_the_gate() {
    let shield = shield("");
    assert_eq!(statuses(&behind(shield.layer()), ["/.weirlock/pass"]).await, [404]);
    let app = behind(shield.layer().rule(Rule::new("signup").challenge_always()).unwrap());
    assert_eq!(statuses(&app, ["/", "/.weirlock/pass"]).await, [429, 200]);
}

const TOKENS: &str = "rule = [{ name = 'plan', meter = 'tokens', limit = '100/month' }]";

#[tokio::test]
async fn a_charge_to_a_request_gives_its_response_the_meters_headers() {
    let shield = shield(TOKENS);
    let layer = shield.layer();
    let chat = async move |parts: http::request::Parts| {
        shield.hold("tokens", &parts).cost(10).await.unwrap().settle(10);
        shield.charge("tokens", &parts).cost(30).await.unwrap();
    };
    let response = send(&Router::new().route("/", get(chat)).layer(layer), request("/")).await;
    assert_eq!(response.headers()["x-ratelimit-remaining-tokens"], "60");
}

#[test]
fn a_hold_that_a_panic_drops_costs_only_what_was_spent() {
    let shield = shield(TOKENS);
    for spent in [None, Some(7)] {
        let held = shield.hold("tokens", "user:ann").cost(50).blocking().unwrap();
        let job = std::thread::spawn(move || {
            if let Some(spent) = spent {
                held.spend(spent);
            }
            panic!("the job fails with {held:?}");
        });
        assert!(job.join().is_err());
    }
    assert_eq!(shield.usage_blocking("user:ann").unwrap()[0].remaining, 93);
}
