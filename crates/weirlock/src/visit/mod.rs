//! The steps of one request, as a state machine that every door drives.

mod browsers;
mod driver;
mod identity;
mod meters;
mod new_keys;
mod pages;
mod payer;
mod redirect;
mod reporting;
mod response;
mod shedding;
mod steps;
#[cfg(test)]
mod tests;
mod usage;
mod waiting;

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;
use weirlock_core::internal::{CallerInternals, DecisionInternals};
use weirlock_core::time::Millis;
use weirlock_core::{Caller, Decision, Plan, Planned, Planner, Policy, Request, Subject, Verdict};

pub(crate) use self::driver::drive;
pub use self::meters::Reserved;
use self::payer::CallerSource;
use self::redirect::Target;
use self::response::Paid;
pub use self::steps::{BodyError, Input, Job, Next, NoRequest, Rules, Who};
use crate::challenge::{Service, Submission};
use crate::charging::open_charges::OpenCharges;
use crate::charging::waiting_hold::WaitingHold;
use crate::charging::{Decided, Pending};
use crate::engine::Engine;
use crate::login::{Bar, Credentials, Unconfirmed};
use crate::overload::InFlight;
use crate::page::{Page, stylesheet};
use crate::reply::Reply;

/// One request, from its arrival to its end. Dropping the visit ends the request.
///
/// A door passes [`Input::Decide`] to [`Self::advance`], and does what each [`Next`] asks until it
/// is told to respond, refuse or proceed. The door may start another decision, for rules that it
/// finds later. Then it adds [the headers](Self::headers) to the response, and [reports the
/// response's status](Self::responded).
pub struct Visit {
    engine: Arc<Engine>,
    planner: Planner,
    /// All decisions so far, as one.
    decision: Decision,
    caller: Option<Box<Caller>>,
    caller_source: CallerSource,
    /// Under a policy with `[bots]`: the request's credentials, and any bar on its address.
    credentials: Credentials,
    bar: Option<Bar>,
    /// If the token's key is being fetched: the planner as it was before the decision.
    before_new_key: Option<Box<Planner>>,
    attempt: Option<Box<Unconfirmed>>,
    /// The current decision's rules, and whom it counts.
    rules: Rules,
    count_as: CountAs,
    state: State,
    /// What each decision has charged.
    paid: SmallVec<[Paid; 1]>,
    open: Option<Arc<OpenCharges>>,
    /// Under a policy with `[overload]`.
    in_flight: Option<InFlight>,
    target: Target,
    /// Set when a browser's navigation is refused.
    page: Option<Box<Page>>,
    is_cross_origin: bool,
    /// Whether the request repeats a credential's header with different values.
    is_ambiguous: bool,
    has_guessed: bool,
    has_responded: bool,
}

/// What the visit waits for. It takes no other input.
enum State {
    /// A decision to begin.
    Idle,
    Caller,
    /// A job that checks a token's signature.
    Verification,
    /// The store to be ready, or to say whether a page is open, so that the plan can be made.
    Readiness,
    /// The store's answer, perhaps to a plan that has waited in line.
    Answer(Option<Box<WaitingHold>>),
    /// The end of a sleep, after which a hold looks for room again.
    Room(Box<WaitingHold>),
    /// The issuer's new keys, without which the request gets this refusal.
    NewKeys(Box<Decided>),
    /// The store's copy of this subject's profile.
    Profile(Box<Subject>),
    /// The store's answers to settlements.
    Settlement,
    /// The request's turn, under `max_wait`.
    Turn,
    Body(Box<Submission>),
    /// A job that judges a submission.
    Judgement,
    /// A job that makes any other reply.
    Reply,
}

/// Whom a decision counts.
enum CountAs {
    /// The visit's caller, or else its client.
    Visitor,
    /// For this decision only.
    Caller(Box<Caller>),
    Anonymous,
}

impl CountAs {
    fn caller<'a>(&'a self, visitor: &'a Option<Box<Caller>>) -> Option<&'a Caller> {
        match self {
            Self::Visitor => visitor.as_deref(),
            Self::Caller(caller) => Some(caller),
            Self::Anonymous => None,
        }
    }
}

impl Visit {
    /// Starts the visit for an HTTP request.
    pub fn new(engine: &Arc<Engine>, request: &impl Request) -> Self {
        let mut planner = Planner::new(engine.source.followed(&engine.host), request, &engine.site);
        planner.check_bot_signature(request, || engine.host.clock.now());
        engine.proxy_check.check(&mut planner, &engine.host);
        engine.crawler_checks.check(&planner, &engine.host);
        let mut visit = Self::of(engine, planner);
        visit.target = Target::of(request);
        visit.is_cross_origin = request.header("origin").is_some();
        visit
    }

    /// Starts a visit for work outside HTTP, which charges `cost` to `subject`. Use it with
    /// [`NoRequest`].
    pub fn outside_http(engine: &Arc<Engine>, subject: &str, cost: u64) -> Self {
        let policy = engine.source.followed(&engine.host);
        Self::of(engine, Planner::for_text(policy, subject, cost))
    }

    /// Starts a visit from a planner that has already read the request.
    pub fn of(engine: &Arc<Engine>, planner: Planner) -> Self {
        Self {
            engine: Arc::clone(engine),
            planner,
            decision: Decision::default(),
            caller: None,
            caller_source: CallerSource::Unasked,
            credentials: Credentials::default(),
            bar: None,
            before_new_key: None,
            attempt: None,
            rules: Rules::new(),
            count_as: CountAs::Visitor,
            state: State::Idle,
            paid: SmallVec::new(),
            open: None,
            in_flight: None,
            target: Target::default(),
            page: None,
            is_cross_origin: false,
            is_ambiguous: false,
            has_guessed: false,
            has_responded: false,
        }
    }

    /// Takes the door's `input`, and returns what the door must do next. An input that the visit
    /// hasn't asked for ends the request with an error.
    pub fn advance(&mut self, input: Input, request: &impl Request) -> Next {
        match (std::mem::replace(&mut self.state, State::Idle), input) {
            // A door may give up on a decision, as when its task is cancelled.
            (_, Input::Decide(rules, who)) => self.begin(rules, who, request),
            (State::Idle, Input::FindCaller) => self.find_payer(false, request),
            (State::NewKeys(refusal), Input::Slept) => self.try_new_keys(*refusal, request),
            (State::Caller, Input::Caller(identity)) => self.identify(identity, request),
            (State::Verification, Input::Verified(verified)) => {
                self.take_verified(verified, request)
            }
            (State::Readiness, Input::Answer(_)) => self.plan(request),
            // A login attempt asks the store by itself.
            (State::Answer(None) | State::Idle, Input::Answer(decided)) => {
                self.take_answer(decided, None, request)
            }
            (State::Answer(hold), Input::Answer(decided)) => {
                self.take_answer(decided, hold, request)
            }
            (State::Room(hold), Input::Slept) => self.look_for_room(hold, request),
            (State::Profile(subject), Input::Answer(_)) => self.take_profile(*subject),
            (State::Turn, Input::Slept) | (State::Settlement, Input::Answer(_)) => Next::Proceed,
            (State::Body(submission), Input::Body(Ok(body))) => {
                self.state = State::Judgement;
                Next::Run(Box::new(move || Input::Reply(submission.judge(&body))))
            }
            (State::Body(_), Input::Body(Err(BodyError::Late))) => {
                Next::Respond(Reply::error(408, "The submission took too long"))
            }
            (State::Body(_), Input::Body(Err(BodyError::Broken))) => {
                Next::Respond(Reply::error(400, "The request's body broke off"))
            }
            (State::Judgement, Input::Reply(reply)) if reply.status == 200 => {
                // Only failures count towards the limit on submissions. Otherwise many people at
                // one address would use the limit up.
                self.refund_all();
                Next::Respond(reply)
            }
            // A door also gives a reply if a job has failed.
            (State::Judgement | State::Reply | State::Verification, Input::Reply(reply)) => {
                Next::Respond(reply)
            }
            _ => Next::Respond(Reply::error(503, "Rate limiter unavailable")),
        }
    }

    /// The decision on a message that has come in on this visit's WebSocket, if those are limited.
    pub fn message(&self) -> Option<(Self, Next)> {
        let charges = self.planner.messages();
        if charges.is_empty() {
            return None;
        }
        let planner = Planner::outside_http(Arc::clone(self.policy()), self.address(), 1);
        let mut visit = Self::of(&self.engine, planner);
        let now = self.engine.host.clock.now();
        let next = match self.is_off() {
            true => Next::Proceed,
            false => visit.charge(charges.iter().cloned().collect(), now, &NoRequest),
        };
        Some((visit, next))
    }

    /// Whether `[overload]` is timing the request.
    pub fn is_timed(&self) -> bool {
        self.in_flight.is_some()
    }

    /// Whether this visit belongs to `engine`.
    pub fn is_to(&self, engine: &Arc<Engine>) -> bool {
        Arc::ptr_eq(&self.engine, engine)
    }

    /// The policy that this request is judged by, from start to end.
    pub fn policy(&self) -> &Arc<Policy> {
        self.planner.policy()
    }

    /// The subject of the client's address.
    pub fn address(&self) -> Subject {
        self.planner.address()
    }

    /// All decisions so far, as one.
    pub fn decision(&self) -> &Decision {
        &self.decision
    }

    /// Whether limiting is switched off. The gate still works then, because pages load its scripts,
    /// and somebody may be solving a challenge.
    fn is_off(&self) -> bool {
        self.engine.is_off(self.policy())
    }

    fn begin(&mut self, rules: Rules, who: Who, request: &impl Request) -> Next {
        if let Some(styles) = stylesheet(request) {
            return Next::Respond(styles);
        }
        let can_ask = matches!(who, Who::Ask);
        self.rules = rules;
        self.count_as = match who {
            Who::Known | Who::Ask => CountAs::Visitor,
            Who::This(Some(caller)) => CountAs::Caller(Box::new(caller)),
            Who::This(None) => CountAs::Anonymous,
        };
        if let Some(shed) = self.arrive_at_load(request) {
            return shed;
        } else if !matches!(self.count_as, CountAs::Visitor) {
            return self.plan_when_ready(request);
        }
        self.find_caller(can_ask, request)
    }

    fn plan_when_ready(&mut self, request: &impl Request) -> Next {
        if self.caller_source == CallerSource::BeingAsked {
            self.caller_source = CallerSource::Asked;
            return Next::Proceed;
        } else if let Some(shed) = self.shed_if_need_be(request) {
            return shed;
        } else if self.is_off() && !self.planner.is_for_gate() {
            return Next::Proceed;
        }
        let readiness = Pending::readiness(&self.engine.decider);
        match self.ask_for_open_page(request).or(readiness) {
            Some(pending) if !self.planner.is_settled(!self.rules.is_empty()) => {
                self.state = State::Readiness;
                Next::AskStore(pending)
            }
            _ => self.plan(request),
        }
    }

    fn plan(&mut self, request: &impl Request) -> Next {
        if self.paid.is_empty() {
            self.find_pass_and_page(request);
            if let Some(caller) = &self.caller {
                self.planner.name_caller(caller);
            }
            self.spare_browser();
        }
        let Self { engine, planner, .. } = self;
        let caller = self.count_as.caller(&self.caller);
        if let Some(caller) = caller {
            engine.host.check_own_limits(caller, planner.policy());
            if !self.caller_source.is_text() {
                let now = engine.host.clock.now();
                engine.host.record_profile(caller, planner.policy(), now);
                if planner.is_http() {
                    engine.host.record_address(caller.as_subject(), planner.address(), now);
                }
            }
        }
        let rules = self.rules.iter().map(|rule| &**rule);
        match engine
            .with_context(|context| (planner.plan(request, caller, rules, context), context.now))
        {
            (Planned::Decided(decision), _) => self.conclude(decision.into(), request),
            (Planned::Ask(plan), now) => self.charge(plan, now, request),
        }
    }

    #[inline]
    fn charge(&mut self, mut plan: Plan, now: Millis, request: &impl Request) -> Next {
        let decider = &self.engine.decider;
        decider.held_rules.apply(&mut plan);
        if plan.charges.iter().any(|charge| charge.hold.is_some()) {
            return self.charge_open(plan, now, request);
        }
        match decider.decide(plan, None, now) {
            Ok(decided) => self.conclude(decided, request),
            Err(pending) => {
                self.state = State::Answer(None);
                Next::AskStore(pending)
            }
        }
    }

    fn conclude(&mut self, decided: Decided, request: &impl Request) -> Next {
        if self.before_new_key.is_some() && !decided.decision.is_allowed() {
            return self.try_new_keys(decided, request);
        }
        self.before_new_key = None;
        let Decided { decision: mut latest, misfits, receipt, .. } = decided;
        if latest.verdict == Verdict::Challenge
            && let Some(wait) = self.engine.gate.ration(self.address(), request)
        {
            latest = Decision::refusal(Verdict::Throttle, Some(wait)).at_risk(latest.risk);
        }
        latest.shadow_verdict = self.planner.take_shadow_verdict().or(latest.shadow_verdict);
        let delay = latest.delay;
        self.record(latest, &misfits, request);
        self.keep_receipt(receipt);
        self.review_load();
        if self.decision.is_allowed() {
            self.note_if_page(request);
        }

        let client = (self.planner.policy(), self.planner.address());
        match self.decision.verdict {
            Verdict::Challenge => {
                let challenge = self.engine.gate.challenge(client, &self.decision, request);
                self.reply_with(challenge)
            }
            Verdict::Allow if self.is_ambiguous => Next::Respond(Reply::error(
                400,
                "A credential's header is repeated with another value",
            )),
            Verdict::Allow if self.planner.is_for_gate() => {
                match self.engine.gate.serve(client, request) {
                    Service::Reply(reply) => Next::Respond(reply),
                    Service::Run(work) => self.reply_with(work),
                    Service::Judge(submission) => self.read_body(submission),
                }
            }
            Verdict::Allow if delay.is_zero() => Next::Proceed,
            Verdict::Allow => {
                self.state = State::Turn;
                Next::Sleep(delay)
            }
            _ => {
                self.count_browser_refusal();
                self.page = Page::of(self.policy(), request);
                Next::Refuse
            }
        }
    }

    fn reply_with(&mut self, make: Box<dyn FnOnce() -> Reply + Send>) -> Next {
        self.state = State::Reply;
        Next::Run(Box::new(move || Input::Reply(make())))
    }

    fn read_body(&mut self, submission: Box<Submission>) -> Next {
        self.state = State::Body(submission);
        Next::NeedBody { most: Submission::MAX_BODY, within: Duration::from_secs(10) }
    }
}
