//! The policy: everything that a user sets.

mod error;
mod fields;
mod key;
mod keys;
pub mod ledger_url;
mod lists;
pub(crate) mod planner;
mod read;
mod read_addresses;
mod read_billing;
mod read_bots;
mod read_callers;
mod read_challenge;
#[cfg(feature = "jwt")]
mod read_jwt;
mod read_networks;
mod read_overload;
mod read_pages;
mod read_rule;
mod read_selector;
mod review;
mod schema;
mod setting;
pub mod store_url;
mod url;
mod variables;

use std::collections::BTreeSet;
use std::sync::Arc;

pub use schema::schema;
pub use setting::{Setting, Value};
pub use url::{UrlPurpose, check as check_url, is_loopback_url, is_url};

use self::key::Kind;
use self::ledger_url::LedgerUrl;
use self::store_url::StoreUrl;
use crate::abuse::ban::BanPolicy;
use crate::abuse::bots::{Bots, Treatment};
use crate::abuse::challenge::{ChallengePolicy, Secret};
use crate::decision::headers::Dialects;
use crate::decision::pages::Pages;
pub use crate::error::PolicyError;
use crate::internal::PolicyErrorInternals;
use crate::overload::OverloadPolicy;
use crate::request::credentials::Callers;
use crate::request::networks::{Networks, leave_out_our_own};
use crate::request::origins::Origins;
use crate::request::proxies::Proxies;
use crate::request::route::{Matches, Routes};
use crate::text::{quoted, unknown};
use crate::time::Millis;
use crate::{Mode, OnStoreError, Peer, Request, Rule, Subject, Verification, Verified};

/// Loads a file or a URL that a policy names, or says why it can't. A URL that has not been
/// downloaded yet gives empty contents.
pub type Load<'a> = &'a dyn Fn(&str) -> Result<Vec<u8>, String>;

/// A checked policy.
#[derive(Debug, Clone)]
pub struct Policy {
    /// Where counts are kept, and how they are reached.
    pub storage: Storage,
    /// What rules do when the store fails, unless they say otherwise.
    pub on_store_error: OnStoreError,
    /// Whether rules take quota in blocks, unless they say otherwise.
    pub(crate) prefetch: bool,
    /// Whether rules are enforced or in shadow mode, unless they say otherwise.
    pub mode: Mode,
    /// Whether everything passes, uncounted, whatever mode a rule has. `mode` is then shadow.
    pub is_off: bool,
    /// The time zone in which fixed windows begin, unless their rule has its own.
    pub timezone: Option<jiff::tz::TimeZone>,
    /// Which quota headers are sent.
    pub headers: Dialects,
    /// How many leading bits of an IPv6 address make one client.
    pub ipv6_prefix: u8,
    /// Present if strikes earn bans.
    pub ban: Option<BanPolicy>,
    /// Present if clients are scored.
    pub bots: Option<Bots>,
    /// Present if requests are shed under overload.
    pub overload: Option<OverloadPolicy>,
    /// Whether anything in the policy can challenge a client.
    pub has_challenges: bool,
    /// What a challenged client has to do.
    pub challenges: ChallengePolicy,
    /// What a person in a browser is told.
    pub pages: Pages,
    /// The first secret signs challenges and passes. If the list is empty, the store's secret does.
    pub secrets: Vec<Secret>,
    /// The site-wide rule, if there is one, then the others in order.
    pub rules: Vec<Arc<Rule>>,
    /// Warnings about settings that are valid, but probably mistakes.
    pub warnings: Vec<String>,
    /// Maps a request to the indexes in `rules` of the rules that match, except those with a meter.
    pub(crate) routes: Routes,
    /// The same as `routes`, for the rules that have a meter.
    pub(crate) metered_routes: Routes,
    pub(crate) has_meters: bool,
    /// Whether any rule has a `cost_header`.
    pub has_cost_headers: bool,
    pub(crate) preflight: Rule,
    pub(crate) submissions: Rule,
    pub(crate) exempt: Routes,
    pub(crate) allow: Networks,
    pub(crate) deny: Networks,
    pub(crate) proxies: Proxies,
    pub(crate) origins: Origins,
    pub(crate) callers: Option<Callers>,
}

/// The settings that a store is opened with.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Storage {
    /// Where counts are kept.
    pub url: StoreUrl,
    /// Keeps apps that share a store apart.
    pub name: Option<String>,
    /// How long a decision may wait for the store.
    pub timeout: Millis,
    /// The size of a new table, in bytes.
    pub table_size: usize,
    /// Where usage is recorded, if anywhere.
    pub ledger: Option<LedgerUrl>,
}

impl Storage {
    /// The app's name, or `default` if the policy sets none.
    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or("default")
    }
}

/// A policy file's contents.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct File {
    name: String,
    text: String,
}

impl File {
    /// A file with these `bytes`. Error messages refer to it by `name`.
    pub fn new(name: impl Into<String>, bytes: &[u8]) -> Self {
        Self { name: name.into(), text: crate::text::decode(bytes) }
    }
}

impl Policy {
    /// Whether any rule has `deny`.
    pub fn denies_by_rule(&self) -> bool {
        self.rules.iter().any(|rule| rule.denies)
    }

    /// Why `rule` can never apply under this policy, if that is so.
    pub fn flaw_of(&self, rule: &Rule) -> Option<String> {
        flaw_of(rule, &self.origins)
    }

    /// The rules that Weirlock adds, for preflights, submissions and categories of bots.
    pub fn built_in_rules(&self) -> impl Iterator<Item = &Rule> {
        let treatments = self.bots.iter().flat_map(|bots| &bots.treatments);
        let for_bots = treatments.filter_map(|treatment| match treatment {
            Treatment::Limit(rule) => Some(&**rule),
            Treatment::Score | Treatment::Allow | Treatment::Challenge => None,
        });
        [&self.preflight, &self.submissions].into_iter().chain(for_bots)
    }

    /// Reads a policy from `file`, then applies each table of `overrides`. Later values win.
    pub fn read(
        file: Option<&File>,
        overrides: &[Setting],
        load: Load<'_>,
    ) -> Result<Self, PolicyError> {
        let read = || {
            let base = file.map(|file| Setting::from_toml(&file.text)).transpose()?;
            let mut layers: Vec<_> = base.into_iter().chain(overrides.iter().cloned()).collect();
            layers.iter_mut().for_each(|layer| variables::expand(layer, Kind::Table(keys::POLICY)));
            read::policy(layers.iter(), load)
        };
        read().map_err(|error| error.render(file))
    }

    /// The rules that match a route such as `/users/{id}`, each with whether it matches all of that
    /// route's paths. `None` if the route is exempt. The method `*` means any method.
    pub fn rules_for(&self, method: &str, template: &str) -> Option<Vec<(&Rule, bool)>> {
        if self.exempt.match_plainly(method, template) {
            return None;
        }
        let mut some = Matches::new();
        let mut all = Matches::new();
        self.routes.match_template(method, template, &mut some);
        self.routes.match_any_reading(method, template, &mut all);
        some.sort_unstable();
        Some(some.iter().map(|index| (&*self.rules[*index], all.contains(index))).collect())
    }

    /// An error unless some rule has this `meter`.
    pub fn check_meter(&self, meter: &str) -> Result<(), PolicyError> {
        if self.rules.iter().any(|rule| rule.meter() == Some(meter)) {
            return Ok(());
        }
        let known: BTreeSet<_> = self.rules.iter().filter_map(|rule| rule.meter()).collect();
        Err(PolicyError::new(match known.is_empty() {
            true => format!("no rule has the meter {}: add one to the policy", quoted(meter)),
            false => unknown("meter", meter, &Vec::from_iter(known)),
        }))
    }

    /// The names of the quota headers that responses may get.
    pub fn header_names(&self) -> Vec<String> {
        self.header_names_under(self.rules.iter().map(|rule| &**rule))
    }

    /// The same, for a request that meets just these `rules`.
    pub fn header_names_under<'a>(&self, rules: impl Iterator<Item = &'a Rule>) -> Vec<String> {
        let shown = rules.filter_map(|rule| rule.shown.as_deref());
        self.headers.names(shown.filter(|shown| shown.has_headers))
    }

    /// Whether any rule has a meter.
    pub fn has_meters(&self) -> bool {
        self.has_meters
    }

    /// The rules that are charged when the app charges `meter` during `request`.
    pub fn metered(&self, meter: &str, request: &impl Request) -> impl Iterator<Item = &Arc<Rule>> {
        let mut found = Matches::new();
        self.metered_routes.match_any_spelling(request, &mut found);
        found.sort_unstable();
        found.retain(|index| self.rules[*index].meter() == Some(meter));
        found.into_iter().map(|index| &self.rules[index])
    }

    /// The name of the list, `deny` or `allow`, that holds `subject`.
    pub fn list_of(&self, subject: Subject) -> Option<&'static str> {
        let range = subject.addresses()?;
        let lists = [("deny", &self.deny), ("allow", &self.allow)];
        lists.into_iter().find(|(_, list)| list.holds(range)).map(|(name, _)| name)
    }

    /// Whether `allow` or `deny` holds anything.
    pub fn has_lists(&self) -> bool {
        !(self.allow.is_empty() && self.deny.is_empty())
    }

    /// Whether the policy itself can verify callers.
    pub fn identifies(&self) -> bool {
        self.callers.is_some()
    }

    /// Checks the request's credentials against the policy's `[callers]`.
    pub fn verify(&self, request: &impl Request, now: Millis) -> Verification {
        let Some(callers) = &self.callers else { return Verification::Done(Verified::Nobody) };
        callers.verify(request, self.trusts(request.peer()), now)
    }

    /// The URL of the keys that verify JWTs, if the policy has one.
    pub fn key_url(&self) -> Option<&str> {
        self.callers.as_ref()?.key_url.as_deref()
    }

    /// What the policy takes from this `url`.
    pub fn purpose_of(&self, url: &str) -> UrlPurpose {
        if self.callers.iter().any(|callers| callers.files.iter().any(|own| own == url)) {
            UrlPurpose::Credentials
        } else if self.bots.iter().any(|bots| bots.signatures.has_directory_at(url)) {
            UrlPurpose::KeyDirectory
        } else {
            UrlPurpose::List
        }
    }

    /// The headers from which `[callers]` takes a credential or an id.
    pub fn credential_headers(&self) -> impl Iterator<Item = &str> {
        self.callers.iter().flat_map(Callers::headers)
    }

    /// The headers that only a trusted proxy may set.
    pub fn proxy_headers(&self) -> impl Iterator<Item = &str> {
        let of_callers = self.callers.iter().flat_map(|callers| &callers.from_proxy);
        let of_callers = of_callers.flat_map(|headers| headers.all());
        of_callers.map(String::as_str).chain([self.forwarded_header()])
    }

    /// Removes the entries of a block list that cover loopback, a whole private network or a
    /// trusted proxy. Returns a warning if there were any.
    pub fn leave_out_our_own(&self, list: &mut Vec<Subject>) -> Option<String> {
        leave_out_our_own(list, Subject::addresses, &self.proxies.trusted)
    }

    /// The subject of the address that `request` comes from.
    pub fn address_of(&self, request: &impl Request) -> Subject {
        let forwarded = request.header(&self.proxies.header);
        Subject::address(self.proxies.client(request, forwarded.as_deref()), self.ipv6_prefix)
    }

    /// Whether `peer` is a trusted proxy.
    pub fn trusts(&self, peer: Peer) -> bool {
        self.proxies.trusts(peer)
    }

    /// The lower-case name of the header in which trusted proxies name the client.
    pub fn forwarded_header(&self) -> &str {
        &self.proxies.header
    }
}

impl Rule {
    /// Reads a rule that the app's code puts on a route. It has a rule's keys, except `match`.
    pub fn read(settings: &Setting) -> Result<Self, PolicyError> {
        let mut settings = settings.clone();
        variables::expand(&mut settings, Kind::Table(keys::RULE));
        read_rule::on_route(&settings).map_err(|error| error.render(None))
    }
}

fn flaw_of(rule: &Rule, origins: &Origins) -> Option<String> {
    let lacking =
        rule.selector.attributes().find(|each| matches!(each.source_in(origins), Some(None)))?;
    Some(format!("rule {}: {lacking} needs a source: set it in [networks]", quoted(rule.name())))
}
