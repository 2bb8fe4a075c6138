//! The part of a visit that finds out who is calling.

use weirlock_core::internal::CallerInternals;
use weirlock_core::internal::DecisionInternals;
use weirlock_core::{
    BadCredential, Caller, Decision, Identity, Mode, Request, SignatureCheck, Verdict,
    Verification, Verified,
};

use super::payer::CallerSource;
use super::{Input, Next, State, Visit};
use crate::login::{Bar, Credentials};

/// After this many recent wasted signature checks, an address gets only one check for each token.
const MAX_WASTED: u64 = 64;

impl Visit {
    /// Finds the caller, if that matters. `can_ask`: the door can ask the app.
    pub(super) fn find_caller(&mut self, can_ask: bool, request: &impl Request) -> Next {
        if !can_ask && !self.policy_identifies() {
            return self.plan_when_ready(request);
        }
        let engine = &self.engine;
        let planner = &self.planner;
        let mut is_allowed = false;
        let is_wanted = engine.with_context(|context| {
            is_allowed = planner.is_allowed(context);
            self.caller_source == CallerSource::BeingAsked
                || planner.wants_caller(!self.rules.is_empty(), context)
        });
        // After an idle period, this host's copy of the bans may be out of date. The address may be
        // unbanned or the caller allowed by now, so find the caller anyway.
        let is_wanted =
            is_wanted || planner.is_ordinary() && !is_allowed && !engine.decider.store.is_ready();
        let is_watched =
            is_wanted && !is_allowed && !self.is_off() && !planner.is_behind_unlisted_proxy();
        if is_watched && let Some(bots) = &planner.policy().bots {
            self.credentials = Credentials::of(request, planner.policy());
            self.bar = engine.login.bar(bots, planner.address(), self.credentials);
        }
        match self.bar {
            Some(bar) if !bar.may_spare => self.refuse_barred(bar, request),
            _ if !is_wanted => self.plan_when_ready(request),
            _ if can_ask => {
                self.state = State::Caller;
                Next::NeedCaller
            }
            _ => self.identify(Ok(None), request),
        }
    }

    /// Goes on once the caller is known, or known to be nobody.
    fn identified(&mut self, request: &impl Request) -> Next {
        if self.caller_source == CallerSource::Unasked {
            self.caller_source = CallerSource::Asked;
        }
        let login = &self.engine.login;
        let address = self.address();
        let shown = self.credentials;
        let is_guess = |caller: &Caller| !login.knows(address, shown, caller);
        match (self.bar, self.caller.as_deref()) {
            (Some(bar), caller) if caller.map_or(self.has_guessed, is_guess) => {
                return self.refuse_barred(bar, request);
            }
            (_, Some(caller)) => login.remember(address, shown, caller),
            (_, None) => {}
        }
        self.plan_when_ready(request)
    }

    /// The response is the same for a right guess as for a wrong one.
    fn refuse_barred(&mut self, bar: Bar, request: &impl Request) -> Next {
        // This keeps an idle worker looking for an operator's changes, one of which may lift the bar.
        self.engine.decider.store.is_ready();
        self.caller = None;
        self.caller_source = CallerSource::Asked;
        self.conclude(Decision::refusal(Verdict::Throttle, Some(bar.wait)).into(), request)
    }

    /// The policy's `[callers]` applies only to the request's first decision, unless that had no
    /// need of a caller.
    fn policy_identifies(&self) -> bool {
        let is_due = self.paid.is_empty() || self.caller_source == CallerSource::BeingAsked;
        is_due && self.policy().identifies()
    }

    /// Records the app's answer. If the app names no caller, this tries the policy's `[callers]`.
    pub(super) fn identify(&mut self, identity: Identity, request: &impl Request) -> Next {
        self.take_identity(identity);
        if self.caller.is_some() || !self.policy_identifies() {
            return self.identified(request);
        }
        match self.policy().verify(request, self.engine.host.clock.now()) {
            Verification::Done(verified) => self.take_verified(verified, request),
            Verification::Unchecked(check) => self.check_signature(check, request),
        }
    }

    /// Checks the signature at once if there is only one key to try, and the address has wasted no
    /// checks. Otherwise the check becomes a job, so that it can't block an event loop.
    fn check_signature(&mut self, check: SignatureCheck, request: &impl Request) -> Next {
        let host = self.engine.host.clone();
        let address = self.address();
        let earlier = host.wasted_checks(address);
        let run = move || {
            let (verified, wasted) = (check.run)(if earlier < MAX_WASTED { usize::MAX } else { 1 });
            if wasted > 0 && earlier < MAX_WASTED {
                host.add_wasted_checks(address, wasted as u64);
            }
            Input::Verified(verified)
        };
        self.state = State::Verification;
        if check.keys > 1 || earlier > 0 {
            Next::Run(Box::new(run))
        } else {
            self.advance(run(), request)
        }
    }

    pub(super) fn take_verified(&mut self, verified: Verified, request: &impl Request) -> Next {
        match verified {
            Verified::Caller(caller) => self.take_identity(Ok(Some(caller))),
            Verified::Wrong => self.take_identity(Err(BadCredential)),
            Verified::Ambiguous => self.is_ambiguous = self.policy().mode == Mode::Enforce,
            Verified::UnknownKey => self.ask_for_new_keys(),
            Verified::Unaccepted(warning) => self.engine.warn(warning),
            Verified::Nobody => {}
        }
        self.identified(request)
    }

    fn take_identity(&mut self, identity: Identity) {
        match identity {
            Ok(Some(named)) if named.is_blank() => {
                self.engine
                    .warn("a caller's id is blank, so the client counts as anonymous".into());
            }
            Ok(named) => self.caller = named.map(Box::new).or(self.caller.take()),
            Err(_) if self.is_off() || std::mem::replace(&mut self.has_guessed, true) => {}
            Err(_) if self.policy().bots.as_ref().is_some_and(|b| b.bad_credentials.is_empty()) => {
            }
            Err(_) => {
                self.planner.note_login(true);
                self.engine.login.forget(self.address(), self.credentials);
                if let (Some(bots), None) = (&self.policy().bots, self.bar)
                    && !self.planner.is_behind_unlisted_proxy()
                {
                    self.engine.login.count_guess(bots, self.address(), self.credentials);
                }
            }
        }
    }
}
