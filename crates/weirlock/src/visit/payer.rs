//! Finding out who pays for work that the app's code charges: a caller, a request, or a subject that
//! is given as text.

use std::sync::Arc;

use weirlock_core::internal::{CallerInternals, DecisionInternals};
use weirlock_core::text::quoted;
use weirlock_core::{Caller, Planner, Request, Rule, Subject};

use super::{Next, State, Visit};
use crate::Error;
use crate::charging::Pending;
use crate::engine::Engine;

/// How a visit has come by its caller, or by having none.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum CallerSource {
    /// Nobody has looked for one, as on an exempt route.
    Unasked,
    /// The visit is looking for one, and no decision follows.
    BeingAsked,
    Asked,
    /// From text, and the profile that is on record.
    Profile,
    /// From text alone.
    BareText,
}

impl CallerSource {
    pub(super) fn is_text(self) -> bool {
        matches!(self, Self::Profile | Self::BareText)
    }
}

impl Visit {
    /// Starts a visit for a `caller`'s work outside HTTP. Use it with
    /// [`NoRequest`](super::NoRequest).
    pub fn for_caller(engine: &Arc<Engine>, caller: Caller) -> Self {
        let policy = engine.source.followed(&engine.host);
        let planner = Planner::outside_http(policy, Subject::address(None, 0), 1);
        let caller = Some(Box::new(caller));
        Self { caller, caller_source: CallerSource::Asked, ..Self::of(engine, planner) }
    }

    /// Like [`Self::for_caller`], for a subject given as text. An address is anonymous. Any other
    /// subject has the profile that it last had, once the returned step leads to `Proceed`.
    pub fn for_subject(engine: &Arc<Engine>, text: &str) -> (Self, Next) {
        let subject = Subject::of(text, engine.source.peek().ipv6_prefix);
        if subject.addresses().is_some() {
            let visit = Self::outside_http(engine, text, 1);
            return (Self { caller_source: CallerSource::BareText, ..visit }, Next::Proceed);
        }
        let mut caller = Caller::of(subject);
        let mut owner = subject;
        if let Some((kind, name)) = text.strip_prefix("group:").and_then(|g| g.split_once('/')) {
            caller = caller.with_group(kind, name);
            owner = caller.groups_as_callers().first().map_or(subject, Caller::as_subject);
        }
        let mut visit = Self::for_caller(engine, caller);
        let pending =
            if visit.is_off() { None } else { Pending::for_profile(&engine.decider, owner) };
        let next = match pending {
            Some(pending) => {
                visit.state = State::Profile(Box::new(owner));
                Next::AskStore(pending)
            }
            None => visit.take_profile(owner),
        };
        (visit, next)
    }

    /// A separate visit for work that the app does for this request. Its decisions don't refuse the
    /// request. Call [`Self::find_payer`] on it first, and [`Self::show`] once it has decided.
    pub fn aside(&self) -> Self {
        let caller = self.caller.clone();
        let caller_source = self.caller_source;
        Self { caller, caller_source, ..Self::of(&self.engine, self.planner.aside()) }
    }

    /// Has the response's quota headers describe the limits that an [`aside`](Self::aside) has met.
    pub fn show(&mut self, aside: &Self) {
        self.decision.show(&aside.decision);
    }

    /// Finds the request's caller, if no decision has needed it so far. `can_ask`: the door can ask
    /// the app.
    pub fn find_payer(&mut self, can_ask: bool, request: &impl Request) -> Next {
        if self.caller_source != CallerSource::Unasked {
            return Next::Proceed;
        }
        self.caller_source = CallerSource::BeingAsked;
        self.find_caller(can_ask, request)
    }

    /// Whether the policy might name a caller that nobody has looked for.
    #[cfg(feature = "tower")]
    pub(crate) fn has_skipped_its_caller(&self) -> bool {
        self.caller_source == CallerSource::Unasked && self.policy().identifies()
    }

    /// Changes the caller of a subject that was given as text, and records its new profile.
    pub(crate) fn amend_caller(
        &mut self,
        amend: impl FnOnce(Caller) -> Result<Caller, Error>,
    ) -> Result<(), Error> {
        let has_none =
            || Error::Argument("an address has no tier, groups or billing anchor".into());
        let caller = amend(*self.caller.take().ok_or_else(has_none)?)?;
        if !self.is_off() {
            self.engine.host.record_profile(&caller, self.policy(), self.engine.host.clock.now());
        }
        self.caller = Some(Box::new(caller));
        Ok(())
    }

    /// Gives a subject that was given as text an earlier `profile`, for this visit alone.
    pub(crate) fn use_profile(&mut self, profile: &str) {
        if let Some(caller) = &mut self.caller {
            **caller = Caller::with_profile(caller.as_subject(), profile);
        }
    }

    pub(super) fn take_profile(&mut self, owner: Subject) -> Next {
        self.caller_source = CallerSource::BareText;
        if let Some(caller) = &mut self.caller
            && let Some(profile) = self.engine.host.profile(owner)
        {
            **caller = Caller::with_profile(caller.as_subject(), &profile);
            self.caller_source = CallerSource::Profile;
        }
        Next::Proceed
    }

    /// Fails if a subject that was given as text would escape the `rules` of a meter, for want of a
    /// group.
    pub(super) fn check_groups(&self, meter: &str, rules: &[Arc<Rule>]) -> Result<(), Error> {
        let caller = self.caller();
        let lacks = |kind: &&str| caller.is_none_or(|caller| caller.group(kind).is_none());
        let missing = |rule: &Arc<Rule>| rule.group_kinds().find(lacks).map(String::from);
        let Some(kind) = rules.iter().find_map(missing) else { return Ok(()) };
        let is_unknown = self.caller_source == CallerSource::BareText
            && caller.is_some_and(|caller| caller.groups().next().is_none());
        let escapes_all =
            self.caller_source.is_text() && rules.iter().all(|r| missing(r).is_some());
        if self.is_off() || !(is_unknown || escapes_all) {
            return Ok(());
        }
        Err(Error::Argument(format!(
            "the meter {} needs the {} group of {}, which isn't known: charge a Caller that has it, \
             or give the API its groups",
            quoted(meter),
            quoted(&kind),
            caller.map_or(self.client(), Caller::as_subject)
        )))
    }
}
