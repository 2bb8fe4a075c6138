//! Making a request's plan: finding who has sent it, and which rules apply.

mod billing;
mod charges;
mod inputs;
mod pages;
mod plans;
mod scoring;
mod screening;

use std::sync::Arc;

use ipnet::IpNet;
use smallvec::SmallVec;

pub use self::inputs::{Amount, CallerTerms, PlanContext};
pub use self::pages::OVERDRAFT;
pub use self::plans::Planned;
use crate::abuse::bots::{Signals, Site};
use crate::abuse::challenge::GATE;
use crate::request::networks::parse_network;
use crate::request::part::Part;
use crate::request::preflight::is_preflight;
use crate::request::route::Matches;
use crate::{Caller, Charge, Initiator, Labels, Policy, ProxyDoubt, Request, Subject, Verdict};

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
            planner.consult_lists(|list| list.contains(address));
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
        if let Some(range) = planner.addresses {
            // The subject of an IPv6 address is its network, but a list may name the address alone.
            let range = parse_network(text.trim_start_matches("ip:")).unwrap_or(range);
            planner.consult_lists(|list| list.holds(range));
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
