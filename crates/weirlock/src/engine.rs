//! Everything that one shield's requests share.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;
use weirlock_core::abuse::bots::Site;
use weirlock_core::{Counter, PlanContext, Policy, Rule};

use crate::challenge::Gate;
use crate::charging::check_rules::CheckRules;
use crate::charging::{Decider, Pending};
use crate::control::ControlSource;
use crate::control::rules::{PublishedRule, RuleKind};
use crate::crawler_checks::CrawlerChecks;
use crate::host::Host;
use crate::ledger::{Ledger, Recorder};
use crate::login::LoginDefence;
use crate::overload::Shedder;
use crate::proxy_check::ProxyCheck;
use crate::reload::Source;
use crate::store::Store;
use crate::telemetry::exposition::Metric;
use crate::{Error, EventKind};

/// The state behind a [`Shield`](crate::Shield). Doors use its methods for work that belongs to no
/// single request.
pub struct Engine {
    pub(crate) source: Source,
    pub(crate) host: Arc<Host>,
    pub(crate) decider: Arc<Decider>,
    pub(crate) control: ControlSource,
    pub(crate) gate: Gate,
    pub(crate) login: LoginDefence,
    pub(crate) shedder: Shedder,
    pub(crate) site: Arc<Site>,
    pub(crate) crawler_checks: CrawlerChecks,
    pub(crate) checks: CheckRules,
    pub(crate) proxy_check: ProxyCheck,
}

impl Engine {
    pub(crate) fn new(
        source: Source,
        host: Arc<Host>,
        store: Arc<dyn Store>,
        control: ControlSource,
        ledger: Option<Arc<Ledger>>,
    ) -> Self {
        host.wants_secret.store(source.current().has_challenges, Relaxed);
        host.learn_policy(&source.current());
        let recorder = ledger.map(|ledger| Recorder::new(ledger, &host, &control));
        let decider = Decider::new(Arc::clone(&host), store, recorder);
        let site = Arc::default();
        Self {
            gate: Gate::new(&decider),
            login: LoginDefence::new(&decider),
            shedder: Shedder::new(&host.events),
            crawler_checks: CrawlerChecks::new(&site),
            site,
            checks: CheckRules::new(),
            proxy_check: ProxyCheck::default(),
            source,
            host,
            decider,
            control,
        }
    }

    /// The policy in force.
    pub fn policy(&self) -> Arc<Policy> {
        self.source.current()
    }

    /// Connects to the store ahead of the first request. Wait for the result, if there is one.
    pub fn warm_up(&self) -> Option<Pending> {
        if self.source.caught_up(&self.host).is_off {
            return None;
        }
        self.decider.start_recorder();
        Pending::readiness(&self.decider)
    }

    /// For a process that is about to end: waits a moment for calls to the store that are under way
    /// and for their events, and saves the table to the disk.
    pub fn finish(&self) {
        self.decider.finish();
        self.host.save_table();
    }

    /// Prepares for a rule that the policy doesn't have.
    pub fn expect(&self, rule: &Rule) {
        self.host.wants_secret.fetch_or(rule.challenges(), Relaxed);
        self.host.learn_rule(rule);
        if !rule.name().is_empty()
            && let Some(flaw) = self.policy().flaw_of(rule)
        {
            self.warn(flaw);
        }
        if rule.takes_holds() {
            self.decider.held_rules.add(Counter::id_of_rule(rule.name()));
        }
    }

    /// Call this whenever a `check` uses `rule`, so that the operator's commands know the rule.
    pub fn expect_check(&self, rule: &Rule) {
        let policy = self.source.peek();
        if !self.is_off(&policy) {
            let limits = rule.limit_tiers().counters().map(|c| (c.id, c.limit.amount));
            let identity = (SmallVec::<[_; 4]>::from_iter(limits), rule.max_wait());
            let parts = || PublishedRule::parts_of(rule, RuleKind::Check, policy.mode);
            self.host.publish_in_use(identity, parts);
        }
    }

    /// Prepares for charges of this `meter`, which some rule must have.
    pub fn expect_meter(&self, meter: &str) -> Result<(), Error> {
        Ok(self.source.use_meter(meter)?)
    }

    /// Prepares for a door that never sees a response. No rule may take its cost from one.
    pub fn expect_no_responses(&self) -> Result<(), Error> {
        Ok(self.source.use_without_responses()?)
    }

    /// Treats the routes that the app has `declared` as logins, as if `[bots]` listed them. Logs a
    /// notice if the policy has `[bots]`, but the app has no login route and no login guard.
    pub fn find_logins(&self, declared: &[String], has_guard: bool) {
        self.site.declare_logins(declared);
        let is_undefended = self.policy().bots.as_ref().is_some_and(|bots| !bots.lists_logins());
        if is_undefended && !has_guard && !self.site.has_logins() {
            self.notice(
                "[bots] defends no login route: if the app checks passwords, list the route, as in \
                 login = [\"POST /login\"]"
                    .into(),
            );
        }
    }

    /// Logs a notice, once.
    fn notice(&self, message: String) {
        self.host.events.once(EventKind::Notice, message);
    }

    /// Whether anything can challenge a client.
    pub fn uses_passes(&self) -> bool {
        self.gate.is_in_use()
    }

    /// This host's decisions so far, each under its encoded `DecisionLabel`.
    pub fn decision_counts(&self) -> impl Iterator<Item = (String, u64)> {
        self.host.metrics().decisions()
    }

    /// The metrics of all of this host's workers.
    pub fn metrics(&self) -> Vec<Metric> {
        self.host.metrics().all()
    }

    /// Like [`Self::metrics`], but each count is only its increase since any worker last called
    /// this.
    pub fn take_unexported_metrics(&self) -> Vec<Metric> {
        self.host.metrics().take_unexported()
    }

    /// Logs a warning, once.
    pub fn warn(&self, message: String) {
        self.host.events.warn_once(message);
    }

    /// For tests: lets everything pass, uncounted.
    pub fn switch_off(&self, off: bool) {
        self.decider.is_off.store(off, Relaxed);
    }

    /// For tests: forgets all counts and bans. Unless `everywhere` is set, this clears only a store
    /// that no other process can see.
    pub fn clear(&self, everywhere: bool) -> Result<(), Error> {
        if !everywhere && !self.host.is_private() {
            return Ok(());
        }
        self.checks.renew_epoch();
        if let Some(Recorder { ledger, .. }) = self.decider.recorder.as_deref() {
            ledger.clear(everywhere).map_err(|why| Error::Store(ledger.describe(&why)))?;
        }
        let cleared = (self.control)().clear().and_then(|()| self.host.clear());
        cleared.map_err(|fault| Error::Store(fault.to_string()))
    }

    pub(crate) fn is_off(&self, policy: &Policy) -> bool {
        policy.is_off || self.decider.is_off()
    }

    pub(crate) fn with_context<T>(&self, work: impl FnOnce(&PlanContext<'_>) -> T) -> T {
        let host = &self.host;
        let snapshot = (!host.entries.is_unused()).then(|| host.entries.current());
        let now = host.clock.now();
        work(&PlanContext {
            manual: snapshot.as_ref().map(|snapshot| &*snapshot.entries).filter(|m| !m.is_empty()),
            now,
            record_terms: &|terms| host.record_terms(terms, now),
            warn: &|message| self.warn(message),
            is_surging: &|surge| self.login.is_surging(surge),
        })
    }
}
