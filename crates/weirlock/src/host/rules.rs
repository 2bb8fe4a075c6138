//! The rules that this process has, in its policy and in its code, and publishing them.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::time::{Duration, Instant};

use arc_swap::{ArcSwap, ArcSwapOption};
use weirlock_core::internal::CallerInternals;
use weirlock_core::text::quoted;
use weirlock_core::time::{DAY, Millis};
use weirlock_core::{Caller, Mode, Policy, Rule};

use super::outbox::Message;
use super::{Host, lists};
use crate::control::catalog::{Line, Publication};
use crate::control::rules::{PublishedRule, RuleKind, Settings};
use crate::telemetry::health::Concern;

/// How often rules are published again, in case the store has lost them, and how many at a time.
const RENEWAL: Duration = Duration::from_secs(10);
const RENEWED_AT_ONCE: usize = 200;
/// How many different rules in the code may have one name.
const MAX_NAMESAKES: usize = 16;

/// Rules with one name, the latest first.
type Namesakes = Arc<[Arc<Rule>]>;

/// Nothing here has a lock, which a background thread could hold at a fork.
#[derive(Default)]
pub(crate) struct OwnRules {
    policy: ArcSwapOption<Policy>,
    in_code: ArcSwap<BTreeMap<Arc<str>, Namesakes>>,
    /// Rises with each change.
    version: AtomicU64,
}

impl OwnRules {
    /// The latest rule of each name in the app's code.
    pub(crate) fn in_code(&self) -> Vec<Arc<Rule>> {
        self.in_code.load().values().map(|namesakes| Arc::clone(&namesakes[0])).collect()
    }

    pub(crate) fn policy(&self) -> Option<Arc<Policy>> {
        self.policy.load_full()
    }

    /// The name of the rule that has the counter with this `id`.
    pub(crate) fn name_of_counter(&self, id: u64) -> Option<Arc<str>> {
        let rules = self.all();
        let mut counters = rules.iter().flat_map(|rule| rule.limit_tiers().counters());
        counters.find(|counter| counter.id == id).map(|counter| Arc::clone(&counter.rule))
    }

    pub(crate) fn version(&self) -> u64 {
        self.version.load(Acquire)
    }

    /// The policy's rules, and then those in the code.
    pub(crate) fn all(&self) -> Vec<Arc<Rule>> {
        let policy = self.policy.load();
        let in_code = self.in_code.load();
        let in_policy = policy.iter().flat_map(|policy| &policy.rules);
        in_policy.chain(in_code.values().flat_map(|namesakes| namesakes.iter())).cloned().collect()
    }

    /// Everything that this process publishes. A process that limits nothing publishes nothing.
    fn publications(&self) -> Vec<Publication> {
        let Some(policy) = self.policy.load_full().filter(|policy| !policy.is_off) else {
            return Vec::new();
        };
        let rules = published_rules(&policy, &self.all()).into_iter().map(Publication::Rule);
        rules.chain([Publication::Settings(Settings::of(&policy))]).collect()
    }
}

/// The `rules` as they are under `policy`, and then Weirlock's own limits.
pub(crate) fn published_rules(policy: &Policy, rules: &[Arc<Rule>]) -> Vec<PublishedRule> {
    let mut all = merged(rules, policy.mode);
    for rule in policy.built_in_rules() {
        all.extend(PublishedRule::parts_of(rule, RuleKind::BuiltIn, policy.mode));
    }
    let passes = std::slice::from_ref(&policy.challenges.passes);
    all.extend(PublishedRule::of_counters(passes, RuleKind::BuiltIn, Mode::Enforce));
    if let Some(bots) = &policy.bots {
        let guesses = &bots.bad_credentials;
        all.extend(PublishedRule::of_counters(guesses, RuleKind::BadCredentials, bots.mode));
    }
    all
}

/// Rules with the same name are published as one, because a later line replaces an earlier one.
fn merged(rules: &[Arc<Rule>], mode: Mode) -> Vec<PublishedRule> {
    let mut by_name = BTreeMap::<_, Vec<PublishedRule>>::new();
    for rule in rules {
        let known = by_name.entry(rule.name()).or_default();
        for part in PublishedRule::parts_of(rule, RuleKind::Limit, mode) {
            match known.iter_mut().find(|known| known.kind == part.kind) {
                Some(known) => known.add_counts_of(&part),
                None => known.push(part),
            }
        }
    }
    by_name.into_values().flatten().collect()
}

impl Host {
    /// Takes note of the policy that is now in force.
    pub(crate) fn learn_policy(&self, policy: &Arc<Policy>) {
        self.rules.policy.store(Some(Arc::clone(policy)));
        if !self.has_remote_store()
            && let Some(table) = self.table.path()
        {
            // Without the file, a command says that it can't see the lists.
            let _ = lists::save(table, policy);
        }
        self.publish_all();
        self.health.forget_proxies();
        policy.rules.iter().for_each(|rule| self.prepare_for(rule));
    }

    /// Takes note of a rule in the app's code.
    pub(crate) fn learn_rule(&self, rule: &Rule) {
        self.prepare_for(rule);
        // A route's rule has no name until its route is known.
        if rule.name().is_empty() {
            return;
        }
        let rule = Arc::new(rule.clone());
        let description = rule.to_string();
        self.rules.in_code.rcu(|known| {
            let earlier = known.get(rule.name()).into_iter().flat_map(|earlier| earlier.iter());
            let different = earlier.filter(|other| other.to_string() != description);
            let namesakes = [&rule].into_iter().chain(different).take(MAX_NAMESAKES);
            let mut known = BTreeMap::clone(known);
            known.insert(rule.name().into(), namesakes.cloned().collect());
            known
        });
        self.publish_at_once(|policy| {
            let in_policy = policy.rules.iter().filter(|other| other.name() == rule.name());
            let in_code = Arc::clone(&self.rules.in_code.load()[rule.name()]);
            let namesakes: Vec<_> = in_policy.chain(in_code.iter()).cloned().collect();
            merged(&namesakes, policy.mode).into_iter().map(Publication::Rule).collect()
        });
    }

    /// Publishes a limit that the app's code names only as it uses it, such as a `check`. That is
    /// done again while it is in use. `identity` tells it from the others.
    pub(crate) fn publish_in_use(
        &self,
        identity: impl Hash,
        rules: impl FnOnce() -> Vec<PublishedRule>,
    ) {
        let now = self.clock.now();
        if self.lately_written.is_due(identity, now, RENEWAL.as_millis() as Millis) {
            for rule in rules() {
                let line = Publication::Rule(rule).line(now);
                self.add_to_catalog(&line);
                self.outbox.send(Message::Line(line));
            }
        }
    }

    /// Warns of each limit of the caller's own that no rule will ever apply.
    pub(crate) fn check_own_limits(&self, caller: &Caller, policy: &Policy) {
        let is_known = |name: &str| {
            self.rules.in_code.load().contains_key(name)
                || policy.rules.iter().any(|rule| rule.name() == name)
        };
        for name in caller.limited_rules().filter(|name| !is_known(name)).map(quoted) {
            let warning = format!("a caller has a limit for {name}, but no rule has that name");
            self.events.warn_once(warning);
        }
    }

    /// The lines in the host's table. If the store is remote, they may not have reached it yet.
    pub(crate) fn catalog(&self) -> Vec<Line> {
        self.table.catalog(self.clock.now()).unwrap_or_default()
    }

    /// If this fails, the next renewal makes up for it.
    pub(crate) fn add_to_catalog(&self, (line, expires): &Line) {
        let _ = self.table.add_to_catalog(line, *expires, self.clock.now());
    }

    pub(super) fn publish_all(&self) {
        self.publish_at_once(|_| self.rules.publications());
    }

    /// After a change of the rules. A remote store gets them from a [`Publisher`].
    fn publish_at_once(&self, changed: impl FnOnce(&Policy) -> Vec<Publication>) {
        self.rules.version.fetch_add(1, AcqRel);
        if self.outbox.has_remote_store() {
            self.outbox.send(Message::Wake);
        } else if let Some(policy) = self.rules.policy.load_full()
            && !policy.is_off
        {
            let now = self.clock.now();
            changed(&policy).iter().for_each(|each| self.add_to_catalog(&each.line(now)));
        }
    }

    fn prepare_for(&self, rule: &Rule) {
        self.challenges_excess.fetch_or(rule.challenges_excess(), AcqRel);
        if rule.limits().any(|limit| limit.period.millis >= DAY)
            && let Some(warning) = self.health.warning(Concern::Durability)
        {
            self.events.warn_once(warning);
        }
    }
}

/// Says what a background thread must publish: everything at first and after a change, and from then
/// on a part at each renewal.
#[derive(Default)]
pub(crate) struct Publisher {
    version: u64,
    publications: Vec<Publication>,
    next_to_renew: usize,
    renewed_at: Option<Instant>,
}

impl Publisher {
    pub(crate) fn due(&mut self, host: &Host, may_renew: bool) -> Vec<Line> {
        let version = host.rules.version();
        let count = if version != self.version {
            self.version = version;
            self.publications = host.rules.publications();
            self.publications.len()
        } else if may_renew && self.renewed_at.is_none_or(|at| at.elapsed() >= RENEWAL) {
            self.publications.len().min(RENEWED_AT_ONCE)
        } else {
            return Vec::new();
        };
        self.renewed_at = Some(Instant::now());
        let now = host.clock.now();
        let due = self.publications.iter().cycle().skip(self.next_to_renew).take(count);
        let lines = due.map(|publication| publication.line(now)).collect();
        self.next_to_renew = (self.next_to_renew + count) % self.publications.len().max(1);
        lines
    }
}
