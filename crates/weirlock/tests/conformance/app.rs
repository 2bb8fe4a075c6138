//! A shield with a clock of its own, behind the smallest possible door.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use tempfile::TempDir;
use weirlock::door::BuilderSettings;
use weirlock::door::HasEngine;
use weirlock::door::{Clock, Input, NoRequest, Visit, Who};
use weirlock::{Decision, Shield};
use weirlock_core::time::{Millis, SECOND};
use weirlock_core::{Caller, HeaderValue, Peer, Planner, Request, Routing, Rule, Subject};

/// 2027-01-15 00:00:00 UTC.
pub(crate) const START: Millis = 1_799_971_200_000;
pub(crate) const ALGORITHMS: [&str; 4] =
    ["token-bucket", "fixed-window", "sliding-log", "sliding-window"];
pub(crate) const ADDRESS: &str = "192.0.2.5";

pub(crate) struct App {
    pub(crate) shield: Shield,
    pub(crate) clock: Clock,
    events: Arc<Mutex<Vec<String>>>,
    folder: TempDir,
}

#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    pub(crate) method: &'a str,
    pub(crate) path: &'a str,
    pub(crate) from: &'a str,
    pub(crate) caller: Option<&'a Caller>,
    pub(crate) agent: &'a str,
    pub(crate) accept: Option<&'a str>,
    /// What the app answers.
    pub(crate) status: u16,
}

pub(crate) const GET: Call<'_> = Call {
    method: "GET",
    path: "/",
    from: ADDRESS,
    caller: None,
    agent: "curl/8",
    accept: None,
    status: 200,
};

impl Request for Call<'_> {
    fn method(&self) -> &str {
        self.method
    }

    fn path(&self) -> &str {
        self.path
    }

    fn peer(&self) -> Peer {
        Peer::parse(self.from)
    }

    /// Every OPTIONS is a preflight.
    fn header(&self, name: &str) -> Option<HeaderValue> {
        match name {
            "user-agent" => Some(self.agent.as_bytes().into()),
            "accept" => Some(self.accept?.as_bytes().into()),
            "origin" | "access-control-request-method" => Some(HeaderValue::new()),
            _ => None,
        }
    }
}

impl App {
    pub(crate) fn new(url: &str, policy: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let clock = Clock::default();
        let table = format!("local://{}", folder.path().join("table").display());
        let events = Arc::<Mutex<Vec<_>>>::default();
        let log = Arc::clone(&events);
        clock.set(Some(START));
        write_policy(&folder, policy);
        let shield = Shield::builder()
            .policy_file(folder.path().join("weirlock.toml"))
            .store(if url == "local://" { &table } else { url })
            .name(&crate::rig::fresh_name())
            .settings([("store_timeout".into(), "10s".into()), ("table_size".into(), "8MB".into())])
            .queue_events(move |event| log.lock().unwrap().push(event.message))
            .clock(clock.clone())
            .isolated(true);
        Self { shield: shield.build().unwrap(), clock, events, folder }
    }

    pub(crate) fn limited(url: &str, limit: &str) -> Self {
        Self::new(url, &format!("limit = '{limit}'"))
    }

    /// Takes a second, in which the shield notices.
    pub(crate) fn change_policy(&self, policy: &str) {
        write_policy(&self.folder, policy);
        self.advance(SECOND);
    }

    pub(crate) fn advance(&self, time: Millis) {
        self.clock.set(Some(self.clock.now() + time));
    }

    /// Starts a request, on a route with these `rules` of its own.
    pub(crate) fn open(&self, call: Call<'_>, rules: &[Rule]) -> (Visit, Decision) {
        rules.iter().for_each(|rule| self.shield.engine().expect(rule));
        let mut visit = Visit::new(self.shield.engine(), &call);
        visit.advance_blocking(decide(rules, Who::This(call.caller.cloned())), &call, |_| {});
        let decision = visit.decision().clone();
        assert!(!decision.degraded, "{:?}", self.shield.health());
        (visit, decision)
    }

    /// Counts reach each server in order, so a decision about everyone ends after one about logins.
    pub(crate) fn answer(&self, visit: &mut Visit, _: &Decision, status: u16) {
        visit.responded(status, Routing::Unknown);
        if visit.policy().bots.as_ref().is_some_and(|bots| !bots.surges.is_empty()) {
            let everyone = Planner::outside_http(visit.policy().clone(), Subject::global(), 0);
            let input = decide(&[Rule::new("sync", "1/second").unwrap()], Who::Known);
            Visit::of(self.shield.engine(), everyone).advance_blocking(input, &NoRequest, |_| {});
        }
    }

    pub(crate) fn send(&self, call: Call<'_>) -> Decision {
        let (mut visit, decision) = self.open(call, &[]);
        self.answer(&mut visit, &decision, if decision.is_allowed() { call.status } else { 429 });
        visit.close();
        decision
    }

    pub(crate) fn get(&self) -> Decision {
        self.send(GET)
    }

    /// How many of `count` calls pass.
    pub(crate) fn admitted(&self, count: usize, call: Call<'_>) -> usize {
        (0..count).filter(|_| self.send(call).is_allowed()).count()
    }

    /// Whether a request passes at each of these seconds from the start.
    pub(crate) fn at_seconds<const N: usize>(&self, seconds: [u64; N]) -> [bool; N] {
        seconds.map(|second| {
            self.clock.set(Some(START + second * SECOND));
            self.get().is_allowed()
        })
    }

    pub(crate) fn events(&self, prefix: &str) -> Vec<String> {
        self.events
            .lock()
            .unwrap()
            .iter()
            .filter(|line| line.starts_with(prefix))
            .cloned()
            .collect()
    }
}

/// Dated back, so that it doesn't look half written.
fn write_policy(folder: &TempDir, policy: &str) {
    let draft = folder.path().join("draft");
    let path = folder.path().join("weirlock.toml");
    std::fs::write(&draft, format!("{policy}\n")).unwrap();
    let earlier = SystemTime::now() - Duration::from_secs(5);
    std::fs::File::open(&draft).unwrap().set_modified(earlier).unwrap();
    std::fs::rename(draft, path).unwrap();
}

pub(crate) fn remaining(decision: &Decision) -> u64 {
    decision.quota.as_ref().unwrap().remaining()
}

pub(crate) fn decide(rules: &[Rule], who: Who) -> Input {
    Input::Decide(rules.iter().cloned().map(Arc::new).collect(), who)
}
