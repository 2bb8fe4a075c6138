//! The gate: it gives clients challenges, and serves the endpoints that take their answers.
//!
//! | Under `/.weirlock/` | |
//! |---|---|
//! | `POST pass` | takes a solution or a CAPTCHA's token, and gives a pass |
//! | `GET pass` | says whether the request shows a valid pass |
//! | `GET back` | a page that goes back in history, so that a browser repeats another site's link |
//! | `GET again` | a sandboxed page from which a frame in another site repeats its request |
//! | `GET wait` | gives a pass to a browser without JavaScript that has waited |
//! | `GET page.js`, `GET worker.js` | the page's scripts |
//! | `GET fetch.js` | lets FastAPI's /docs pass a challenge |

mod captcha;
mod keyring;
mod page;
mod pass;
mod submission;
mod waiting;
mod work;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};
use weirlock_core::abuse::challenge::GATE;
use weirlock_core::decision::response::{PROBLEM_JSON, Problem};
use weirlock_core::time::{Millis, SECOND};
use weirlock_core::{Counter, Decision, Initiator, Policy, Request, Subject};

use self::keyring::Keyring;
use self::pass::Pass;
pub(crate) use self::submission::Submission;
use self::waiting::Ticket;
pub use self::work::solve;
use crate::charging::Decider;
use crate::page::{Page, gate_path};
use crate::reply::Reply;

/// Making a challenge costs the server one try of the proof of work, so each address has a budget
/// of challenges. Pages have a separate budget, so that a script can't use up the budget of people
/// at the same address.
static BUDGETS: LazyLock<[Arc<Counter>; 2]> = LazyLock::new(|| {
    ["challenges", "challenge pages"].map(|name| Counter::bucket(name, 10, SECOND, 300))
});

/// How the gate answers a request.
pub(crate) enum Service {
    Reply(Reply),
    /// By running a job that may block.
    Run(Box<dyn FnOnce() -> Reply + Send>),
    /// By reading and judging the request's body.
    Judge(Box<Submission>),
}

/// Issues challenges, judges their answers, and checks passes. Clones are cheap.
#[derive(Clone)]
pub(crate) struct Gate {
    decider: Arc<Decider>,
}

impl Gate {
    pub(crate) fn new(decider: &Arc<Decider>) -> Self {
        Self { decider: Arc::clone(decider) }
    }

    /// Whether anything can challenge a client.
    pub(crate) fn is_in_use(&self) -> bool {
        self.decider.host.wants_secret.load(Relaxed)
    }

    /// The best of the first few passes that `request` shows.
    pub(crate) fn pass_in(&self, policy: &Policy, request: &impl Request) -> Option<Pass> {
        let shown = self.is_in_use().then(|| pass::shown_by(request, policy))??;
        let keyring = self.keyring(policy);
        let now = self.decider.host.clock.now();
        let texts = shown.split(|&byte| byte == b',').take(3);
        let passes = texts.filter_map(|pass| pass::verify(&keyring, pass.trim_ascii(), now));
        passes.min_by_key(|pass| pass.has_ended)
    }

    fn has_valid_pass(&self, policy: &Policy, request: &impl Request) -> bool {
        self.pass_in(policy, request).is_some_and(|pass| !pass.has_ended)
    }

    /// Counts a challenge for `address`. Returns how long to wait, if the address has had too many.
    pub(crate) fn ration(&self, address: Subject, request: &impl Request) -> Option<Millis> {
        let is_page = Initiator::of(request) == Initiator::Navigation;
        self.decider.host.spend(address, &BUDGETS[usize::from(is_page)], 1)
    }

    /// The work that makes the response to a request that `decision` challenges.
    pub(crate) fn challenge(
        &self,
        (policy, address): (&Arc<Policy>, Subject),
        decision: &Decision,
        request: &impl Request,
    ) -> Box<dyn FnOnce() -> Reply + Send> {
        let gate = self.clone();
        let policy = Arc::clone(policy);
        let decision = decision.clone();
        let path = gate_path(request);
        let method = request.method().into();
        let page = Page::of(&policy, request);
        let fetch_site = request.header("sec-fetch-site").unwrap_or_default();
        let fetch_site = Value::from(String::from_utf8_lossy(&fetch_site).into_owned());
        let wait = if page.is_some() { policy.challenges.waits() } else { None };
        let ticket =
            wait.map(|wait| (wait, Ticket::new(request, self.decider.host.clock.now() + wait)));
        if Initiator::of(request) == Initiator::Download {
            self.decider.host.events.warn_once(
                "a link with the download attribute was challenged, which a browser can't show: \
                 challenge the page that has the link too, or take the attribute off"
                    .into(),
            );
        }
        Box::new(move || {
            let host = &gate.decider.host;
            let (kind, task) = match &policy.challenges.captcha {
                Some(captcha) if !host.is_captcha_down() => ("captcha", captcha::describe(captcha)),
                _ => {
                    let passes = host.passes(address, &policy.challenges.passes);
                    ("challenge", gate.work(&policy, decision.risk.score(), passes))
                }
            };
            let problem = Problem::of(&decision).expect("a challenge is a refusal");
            let submit = format!("{path}pass").into();
            let members = [(kind, &task), ("submit", &submit), ("method", &method)];
            let Some(page) = page else {
                return Reply::new(problem.status, PROBLEM_JSON, problem.body(&members[..2]));
            };
            let texts = page::texts(&page);
            let for_script = [("fetch_site", &fetch_site), ("texts", &texts)];
            let data = problem.body(&[&members[..], &for_script[..]].concat());
            let ticket = ticket.map(|(wait, ticket)| (wait, ticket.signed(&gate.keyring(&policy))));
            page::render(&page, &policy.challenges, &data, ticket)
        })
    }

    /// How a request that is for the gate is answered.
    pub(crate) fn serve(
        &self,
        (policy, address): (&Arc<Policy>, Subject),
        request: &impl Request,
    ) -> Service {
        let name = if self.is_in_use() { request.inner_path().strip_prefix(GATE) } else { None };
        Service::Reply(match (request.method(), name.unwrap_or_default()) {
            ("POST", "pass") => {
                return Service::Judge(Submission::new(self, policy, address, request).into());
            }
            ("GET", "wait") if policy.challenges.waits().is_some() => {
                return Service::Run(self.redeem(policy, request));
            }
            ("GET", "again") => page::again(&Page::new(policy, request), request),
            ("GET" | "HEAD", "back") => {
                page::detour(&Page::new(policy, request), &policy.challenges)
            }
            ("GET" | "HEAD", "pass") => {
                Reply::of_json(&json!({ "valid": self.has_valid_pass(policy, request) }))
            }
            ("GET" | "HEAD", "page.js") => Reply::of_script(include_str!("web/page.js")),
            ("GET" | "HEAD", "worker.js") => Reply::of_script(include_str!("web/worker.js")),
            ("GET" | "HEAD", "fetch.js") => Reply::of_script(include_str!("web/fetch.js")),
            _ => Reply::error(404, "Weirlock has nothing here"),
        })
    }

    fn keyring(&self, policy: &Policy) -> Keyring {
        Keyring::new(&self.decider.host, policy)
    }

    /// A new proof of work. Its difficulty depends on the client's risk `score`, and on how many
    /// `passes` its address has earned.
    fn work(&self, policy: &Policy, score: u8, passes: u64) -> Value {
        let difficulty = policy.challenges.difficulty(score, passes);
        work::issue(&self.keyring(policy), difficulty, self.decider.host.clock.now())
    }
}
