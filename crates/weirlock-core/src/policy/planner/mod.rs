//! Making a request's plan: finding who has sent it, and which rules apply.

mod billing;
mod charges;
mod pages;
mod scoring;
mod screening;

use std::collections::HashSet;
use std::sync::Arc;

use ipnet::IpNet;
use smallvec::SmallVec;

use self::charges::Draft;
pub use self::pages::OVERDRAFT;
use crate::abuse::bots::{Signals, Site, Surge};
use crate::abuse::challenge::{GATE, is_never_challenged};
use crate::abuse::manual::Manual;
use crate::internal::DecisionInternals;
use crate::limit::counter::stable_hash;
use crate::request::networks::canonical;
use crate::request::part::Part;
use crate::request::preflight::is_preflight;
use crate::request::route::Matches;
use crate::time::Millis;
use crate::{
    BanCheck, Caller, Charge, Decision, Hold, Initiator, Labels, Mode, Plan, Policy, ProxyDoubt,
    Request, Rule, Subject, Verdict,
};

/// What planning needs to know beyond the policy.
pub struct PlanContext<'a> {
    /// The operators' bans and allowances, if there are any.
    pub manual: Option<&'a Manual>,
    /// This host's time.
    pub now: Millis,
    /// Called with a warning when a caller doesn't get the limit that was meant for them.
    pub warn: &'a dyn Fn(String),
    /// Whether a login route is under attack.
    pub is_surging: &'a dyn Fn(&Surge) -> bool,
    /// Is told what each rule gives a verified caller.
    pub record_terms: &'a dyn Fn(CallerTerms<'_>),
}

/// What a rule gives a verified caller, which the count doesn't show.
#[derive(Debug, Clone, Copy)]
pub struct CallerTerms<'a> {
    /// The caller, or their group if the count is that group's.
    pub subject: Subject,
    /// The rule.
    pub rule: &'a Rule,
    /// The caller's tier. `None` if the rule has the same limits for all.
    pub tier: Option<&'a str>,
    /// The limits in force, which may be the caller's own.
    pub counters: &'a [Arc<crate::Counter>],
}

/// What to do about a request.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "a box would cost each request an allocation")]
pub enum Planned {
    /// No store is needed.
    Decided(Decision),
    /// Ask the store.
    Ask(Plan),
}

/// An amount that the app's code charges.
#[derive(Debug, Clone, Copy, Default)]
pub struct Amount {
    /// How much.
    pub cost: u64,
    /// Whether `cost` is a reservation: a worst case, which is settled later.
    pub is_reserved: bool,
    /// Whether it has been used already, and so is never refused.
    pub is_forced: bool,
    /// A hash of the app's id for the charge, or 0.
    id: u64,
}

impl Amount {
    /// A plain charge of `cost`.
    pub fn new(cost: u64) -> Self {
        Self { cost, ..Self::default() }
    }

    /// Gives it an id, under which it counts once for each payer.
    pub fn set_id(&mut self, id: &str) {
        self.id = stable_hash(&[id.as_bytes()]).max(1);
    }
}

/// Applies the policy to one request, and makes its plans.
///
/// The order is `deny`, `allow`, `exempt`, bans, challenge, limits.
#[derive(Debug, Clone)]
pub struct Planner {
    policy: Arc<Policy>,
    addresses: Option<IpNet>,
    address: Subject,
    /// The latest verified caller, else a verified bot, else the address.
    client: Subject,
    pass: Option<Subject>,
    /// The verified bot, if the request's address or signature proves one.
    bot: Option<Subject>,
    kind: RequestKind,
    initiator: Initiator,
    part: Option<Part>,
    is_of_open_page: bool,
    needs_new_pass: bool,
    signals: Option<Signals>,
    /// The subject that the first plan has scored.
    scored: Option<Subject>,
    /// How many plans have been made.
    plans: u16,
    messages: Vec<Charge>,
    /// The policy's rules that match and have not been planned yet.
    matches: Matches,
    /// What earlier plans for this request have charged.
    charged: SmallVec<[(u64, Subject, u64); 1]>,
    demanding_rule: Option<Arc<str>>,
    shadow_verdict: Option<Verdict>,
    proxy_doubt: Option<ProxyDoubt>,
    /// Whether the address is a proxy that nobody has listed, and so stands for many clients.
    is_behind_unlisted_proxy: bool,
    may_strike: bool,
    is_http: bool,
    /// The amount that the app's code has set for the next plan.
    amount: Option<Amount>,
    labels: Labels,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum RequestKind {
    Denied,
    Exempt,
    Allowed,
    Preflight,
    /// A request for the challenge endpoints under `/.weirlock/`, which the app never sees.
    Gate {
        is_submission: bool,
    },
    Ordinary,
}

impl Planner {
    /// Finds the request's address, checks it against the lists, and matches the policy's routes.
    pub fn new(policy: Arc<Policy>, request: &impl Request, site: &Site) -> Self {
        let method = request.method();
        let peer = request.peer();
        let forwarded = request.header(&policy.proxies.header);
        let address = policy.proxies.client(request, forwarded.as_deref());
        let subject = Subject::address(address, policy.ipv6_prefix);
        let mut planner = Self::of(policy, subject, address.map(IpNet::from));
        if let Some(address) = address {
            planner.consult_lists(address);
        }
        let policy = &planner.policy;
        planner.proxy_doubt =
            forwarded.and_then(|header| policy.proxies.doubt(peer, &header, address));

        if policy.bots.is_some() || policy.ban.is_some() {
            planner.initiator = Initiator::of(request);
        }
        let path = request.inner_path();
        let is_preflight = is_preflight(request, policy.credential_headers());
        planner.kind = if planner.kind == RequestKind::Denied {
            RequestKind::Denied
        } else if path.starts_with(GATE) && !is_preflight {
            RequestKind::Gate { is_submission: method == "POST" }
        } else if planner.kind == RequestKind::Allowed {
            RequestKind::Allowed
        } else if policy.exempt.match_plainly(method, path)
            && request.path_with_encoded_slashes().is_none()
        {
            RequestKind::Exempt
        } else if is_preflight {
            RequestKind::Preflight
        } else {
            policy.routes.match_any_spelling(request, &mut planner.matches);
            planner.part = Part::claimed_by(
                request,
                policy.credential_headers(),
                &planner.address,
                &site.parts,
            );
            let sender = (address, planner.initiator);
            if let Some(bots) = &policy.bots {
                let (signals, bot) = bots.signals_of(request, sender, site);
                planner.signals = Some(signals);
                bot.into_iter().for_each(|bot| planner.name_bot(bot));
            }
            RequestKind::Ordinary
        };
        planner
    }

    /// A planner for work outside HTTP, such as a job, that charges `cost` to `subject`.
    pub fn outside_http(policy: Arc<Policy>, subject: Subject, cost: u64) -> Self {
        // Such work gets no `Retry-After` header to ignore, so it earns no strikes.
        let amount = Some(Amount::new(cost));
        Self {
            is_http: false,
            amount,
            may_strike: false,
            ..Self::of(policy, subject, subject.addresses())
        }
    }

    /// The same for a subject that is given as `text`. The policy's lists apply to an address, as they
    /// do to a request from there.
    pub fn for_text(policy: Arc<Policy>, text: &str, cost: u64) -> Self {
        let subject = Subject::of(text, policy.ipv6_prefix);
        let mut planner = Self::outside_http(policy, subject, cost);
        // The subject of an IPv6 address is its network, but a list may name the address alone.
        if planner.addresses.is_some()
            && let Ok(address) = text.trim_start_matches("ip:").trim().parse()
        {
            planner.consult_lists(canonical(address));
        }
        planner
    }

    /// A planner for a check that the app's code makes during this request, and acts on by itself.
    pub fn aside(&self) -> Self {
        let kind =
            if self.kind == RequestKind::Allowed { self.kind } else { RequestKind::Ordinary };
        let fresh = Self::of(Arc::clone(&self.policy), self.address, self.addresses);
        let pass = self.pass;
        let bot = self.bot;
        let client = self.bot.unwrap_or(self.address);
        Self { kind, pass, bot, client, is_http: false, may_strike: false, ..fresh }
    }

    /// Sets the amount and the labels for the next plan. A rule with its own cost ignores the
    /// amount.
    pub fn prepare(&mut self, amount: Option<Amount>, labels: Labels) {
        self.amount = amount;
        self.labels = labels;
    }

    /// The number that the charges of the next plan will have.
    pub fn next_plan_number(&self) -> u16 {
        self.plans
    }

    fn of(policy: Arc<Policy>, address: Subject, addresses: Option<IpNet>) -> Self {
        Self {
            policy,
            addresses,
            address,
            client: address,
            pass: None,
            bot: None,
            kind: RequestKind::Ordinary,
            initiator: Initiator::Program,
            part: None,
            is_of_open_page: false,
            needs_new_pass: false,
            signals: None,
            scored: None,
            plans: 0,
            messages: Vec::new(),
            matches: Matches::new(),
            charged: SmallVec::new(),
            demanding_rule: None,
            shadow_verdict: None,
            proxy_doubt: None,
            is_behind_unlisted_proxy: false,
            may_strike: true,
            is_http: true,
            amount: None,
            labels: Labels::new(),
        }
    }

    /// The policy that this request is judged by, from start to end.
    pub fn policy(&self) -> &Arc<Policy> {
        &self.policy
    }

    /// The subject of the client's address.
    pub fn address(&self) -> Subject {
        self.address
    }

    /// The client's subject: the verified caller or bot, or else the pass, or else the address.
    pub fn client(&self) -> Subject {
        match self.pass {
            Some(pass) if self.client == self.address => pass,
            _ => self.client,
        }
    }

    /// What has made the request, such as a page's script. Found only under `[bots]` or `[ban]`.
    pub fn initiator(&self) -> Initiator {
        self.initiator
    }

    /// Records that the request comes from this verified caller.
    pub fn name_caller(&mut self, caller: &Caller) {
        self.client = caller.subject;
    }

    /// Keeps a refusal of this request from being a strike.
    pub fn spare_strikes(&mut self) {
        self.may_strike = false;
    }

    /// Whether this is a request, and not work outside HTTP.
    pub fn is_http(&self) -> bool {
        self.is_http
    }

    /// Whether the request is for the app, and neither denied, allowed nor exempt.
    pub fn is_ordinary(&self) -> bool {
        self.kind == RequestKind::Ordinary && self.is_http()
    }

    /// Whether the request is for the gate, and not for the app.
    pub fn is_for_gate(&self) -> bool {
        matches!(self.kind, RequestKind::Gate { .. })
    }

    /// What each of a WebSocket's messages is charged, under the rules that have been planned.
    pub fn messages(&self) -> &[Charge] {
        &self.messages
    }

    /// A sign in this request that `trusted_proxies` or `forwarded_header` is set wrongly.
    pub fn proxy_doubt(&self) -> Option<ProxyDoubt> {
        self.proxy_doubt
    }

    /// Records that the address is a proxy that nobody has listed. Its clients share its limits, but
    /// one of them must not get the others scored, challenged or banned.
    pub fn note_unlisted_proxy(&mut self) {
        self.is_behind_unlisted_proxy = true;
    }

    /// Whether [`Self::note_unlisted_proxy`] was called.
    pub fn is_behind_unlisted_proxy(&self) -> bool {
        self.is_behind_unlisted_proxy
    }

    /// Plans the matching rules of the policy and the route's own `rules`.
    ///
    /// Call it again for rules that can only be decided later. Nothing is charged twice.
    pub fn plan<'a>(
        &mut self,
        request: &impl Request,
        caller: Option<&Caller>,
        rules: impl ExactSizeIterator<Item = &'a Rule>,
        context: &PlanContext<'_>,
    ) -> Planned {
        // A caller stays identified in later plans, so their address's automatic ban can't hit
        // them.
        self.client = caller.map_or(self.client, |caller| caller.subject);
        let is_forced = self.amount.is_some_and(|amount| amount.is_forced);
        let planned = match self.screen(self.client, rules.len() > 0, context) {
            _ if is_forced || self.kind == RequestKind::Allowed => {
                self.plan_without_refusals(request, caller, rules, context)
            }
            Some(decision) => Planned::Decided(decision),
            None => {
                let mut draft = self.draft(request, caller, rules, context);
                match self.complete(&mut draft) {
                    Some(decision) => Planned::Decided(decision),
                    None => Planned::Ask(draft.plan),
                }
            }
        };
        self.amount = None;
        self.plans = self.plans.saturating_add(1);
        self.labels.clear();
        planned
    }

    /// A plan that reads each enforced limit of the client and its groups, and charges nothing.
    /// `rules` are further rules, which the policy doesn't have.
    pub fn plan_usage(
        &self,
        request: &impl Request,
        caller: Option<&Caller>,
        rules: &[Arc<Rule>],
        context: &PlanContext<'_>,
    ) -> Plan {
        let mut draft = Draft::default();
        let facts = self.facts(request, caller);
        // These are a request's limits, wherever the question comes from.
        let planner = Self { is_http: true, part: None, is_of_open_page: false, ..self.clone() };
        for rule in self.policy.rules.iter().chain(rules).filter(|r| !self.is_shadow(r, context)) {
            if let Some(subject) = rule.selector.own_subject(&facts) {
                planner.add_for(&subject.into(), &facts.client, &mut draft, rule, caller, context);
            }
        }
        let mut seen = HashSet::new();
        let charges = || draft.plan.charges.iter().filter(|c| c.hold != Some(Hold::Slot));
        // A customer who has a rate under a rule isn't listed as unlimited there too.
        let is_listed = |charge: &&Charge| {
            let is_limit_beside = |other: &Charge| {
                other.counter.rule_id == charge.counter.rule_id && !other.is_unlimited()
            };
            !charge.is_unlimited() || !charges().any(is_limit_beside)
        };
        let listed = charges().filter(is_listed);
        listed.filter(|c| seen.insert((c.subject, c.counter.id))).map(Charge::look).collect()
    }

    #[inline]
    fn draft<'a>(
        &self,
        request: &impl Request,
        caller: Option<&Caller>,
        rules: impl Iterator<Item = &'a Rule>,
        context: &PlanContext<'_>,
    ) -> Draft {
        let mut draft = Draft::default();
        let facts = self.facts(request, caller);
        let mut add = |rule| self.add(&mut draft, rule, &facts, context);
        match self.kind {
            RequestKind::Preflight => add(&self.policy.preflight),
            RequestKind::Gate { is_submission: true } => add(&self.policy.submissions),
            RequestKind::Gate { .. } => {}
            _ => {
                self.matches.iter().for_each(|&index| add(&self.policy.rules[index]));
                rules.for_each(|rule| self.add(&mut draft, rule, &facts, context));
            }
        }
        if self.plans == 0 {
            self.score(&mut draft, &facts, context);
        }
        if draft.wants_pass != [false; 2] && is_never_challenged(request) {
            draft.wants_pass = [false; 2];
        }
        draft
    }

    /// Finishes the plan. Returns the decision, if that needs no store.
    #[inline]
    fn complete(&mut self, draft: &mut Draft) -> Option<Decision> {
        self.matches.clear();
        self.demanding_rule = draft.demanding_rule.take();
        if draft.is_denied[1] {
            self.hold_back(Verdict::Deny);
        }
        if draft.is_denied[0] {
            return Some(Decision::refusal(Verdict::Deny, None));
        } else if draft.has_too_many_keys {
            return Some(Decision::refusal(Verdict::Throttle, None));
        } else if self.plans == 0 {
            self.scored = draft.plan.scoring.as_ref().map(|scoring| scoring.client);
            // A wrong credential has been counted now.
            self.signals.iter_mut().for_each(|signals| signals.failed = None);
        }
        self.apply_risk(draft);
        self.messages.append(&mut draft.messages);
        let plan = &mut draft.plan;
        self.charged.extend(plan.charges.iter().map(|c| (c.counter.id, c.subject, c.cost)));
        let enforced = self.policy.mode == Mode::Enforce || plan.charges.iter().any(|c| !c.shadow);
        let is_spared = |subject| self.is_behind_unlisted_proxy && subject == self.address;
        let client = self.client();
        if let Some(ban_policy) = self.policy.ban
            && enforced
            && !is_spared(client)
        {
            let address = Some(self.client).filter(|&own| own != client && !is_spared(own));
            plan.ban_check = Some(BanCheck { client, address, ban_policy, unreported: None });
        }
        plan.is_empty().then(|| match plan.lacks_pass {
            true => Decision::refusal(Verdict::Challenge, None),
            false => Decision::default(),
        })
    }

    /// The name of the rule that has refused the latest plan with this `verdict`, whatever any count
    /// says.
    pub fn rule_demanding(&self, verdict: Verdict) -> Option<&str> {
        let may_be_its_doing =
            verdict == Verdict::Deny || verdict == Verdict::Challenge && !self.has_pass();
        if may_be_its_doing { self.demanding_rule.as_deref() } else { None }
    }

    /// Records the verdict that the request would have got, had shadow mode been off.
    pub fn hold_back(&mut self, verdict: Verdict) {
        self.shadow_verdict.get_or_insert(verdict);
    }

    /// Takes the verdict that shadow mode has held back, such as one from the `deny` list.
    pub fn take_shadow_verdict(&mut self) -> Option<Verdict> {
        self.shadow_verdict.take()
    }
}
