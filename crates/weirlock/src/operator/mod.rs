//! [`Operator`]: looking up, banning and unblocking subjects, and overriding their limits.

pub(crate) mod actions;
mod allowances;
mod audit;
mod bans;
mod billing;
mod blocker;
mod cause;
pub(crate) mod changes;
pub(crate) mod console;
mod counts;
pub(crate) mod customer;
pub(crate) mod fleet;
mod inquiry;
mod keys;
mod modes;
mod overrides;
mod published;
pub(crate) mod statistics;
#[cfg(test)]
mod tests;
mod unblock;
mod undo;
mod why;

use std::sync::{Arc, OnceLock};

use weirlock_core::text::one_line;
use weirlock_core::{Policy, Rule, Subject, SubjectKind};

pub use self::allowances::Allowance;
pub use self::audit::AuditEntry;
pub use self::bans::{Ban, BanKind, Unbanned};
pub use self::blocker::{Blocker, Cause};
use self::inquiry::Reference;
pub use self::modes::RuleMode;
pub use self::overrides::Override;
use self::published::Published;
pub use self::unblock::Unblocked;
pub use self::why::Explanation;
use crate::Error;
use crate::control::ControlSource;
use crate::control::catalog::Catalog;
use crate::control::{Control, Finding};
use crate::fault::Fault;
use crate::host::Host;
use crate::host::rules::published_rules;
use crate::ledger::Ledger;
use crate::runtime::clock::Clock;
use crate::store::control_source;
use crate::telemetry::events::EventKind;

const AROUND_AN_ADDRESS: [char; 8] = ['.', ',', ';', '!', '?', '"', '(', ')'];

/// Bans, unbans, explains and resets subjects, for every worker that shares the store.
///
/// A subject is an address (`203.0.113.7`), a range (`203.0.113.0/24`), `user:<id>` or
/// `key:<digest>`. You can also pass the reference at the end of a refusal page. Every call blocks
/// its thread while it talks to the store.
#[derive(Clone)]
pub struct Operator {
    control: ControlSource,
    policy: Arc<Policy>,
    /// Whether `policy` is the app's real policy. If not, it only says how to reach the store.
    knows_policy: bool,
    published: Arc<OnceLock<Published>>,
    /// The app in this process, which must see a change at once.
    app: Option<Arc<Host>>,
    ledger: Option<Arc<Ledger>>,
    /// Who the journal says has made this operator's changes.
    who: String,
    /// Takes the warnings, in place of the log.
    warn: Option<fn(&str)>,
}

impl Operator {
    pub(crate) fn in_app(
        host: &Arc<Host>,
        control: &ControlSource,
        policy: Arc<Policy>,
        ledger: Option<Arc<Ledger>>,
    ) -> Self {
        Self {
            ledger,
            control: Arc::clone(control),
            policy,
            knows_policy: true,
            published: Arc::default(),
            app: Some(Arc::clone(host)),
            warn: None,
            who: on_this_host("app"),
        }
    }

    pub(crate) fn open(
        policy: Arc<Policy>,
        knows_policy: bool,
        clock: Clock,
    ) -> Result<Self, Error> {
        Ok(Self {
            control: control_source(&policy.storage, clock.clone())?,
            ledger: Ledger::find(&policy.storage, &clock)?,
            policy,
            knows_policy,
            published: Arc::default(),
            app: None,
            warn: None,
            who: on_this_host(&std::env::var("USER").unwrap_or("operator".into())),
        })
    }

    /// Checks that the store can be reached and is set up well.
    pub fn doctor(&self) -> Vec<Finding> {
        (self.control)().examine()
    }

    /// The subject that `text` stands for. If `text` is a refusal page's reference, this also
    /// returns the address that follows the subject.
    fn referenced(&self, text: &str) -> Result<Reference, Error> {
        let reference = self.parse(text)?;
        match reference.address {
            Some(_) => Ok(reference),
            None => self.subject(text).map(Reference::from),
        }
    }

    /// A reference is often pasted from an email, with a full stop after it or without `ip:`.
    fn parse(&self, text: &str) -> Result<Reference, Error> {
        let may_be_ipv6 = text.matches(':').count() > 1;
        let prefix = if may_be_ipv6 { self.app_policy() } else { &self.policy }.ipv6_prefix;
        let parse = |text| Subject::parse(text, prefix);
        let address_in = |word: &str| {
            let address = Subject::parse(word.trim_matches(AROUND_AN_ADDRESS), prefix).ok()?;
            (address.kind() == SubjectKind::Address).then_some(address)
        };
        if let [subject, address] = text.split_whitespace().collect::<Vec<_>>()[..]
            && let Ok(subject) = parse(subject.trim_matches([',', '"', '(']))
            && let Some(address) = address_in(address)
        {
            return Ok(Reference { subject, address: Some(address) });
        }
        Ok(address_in(text.trim()).map_or_else(|| parse(text), Ok)?.into())
    }

    /// Whether the subject is a range that holds several clients.
    fn is_range(&self, subject: Subject) -> bool {
        subject.addresses().is_some_and(|range| {
            range.prefix_len()
                < if range.addr().is_ipv4() { 32 } else { self.app_policy().ipv6_prefix }
        })
    }

    /// The rules that this process has itself.
    fn own_rules(&self) -> Vec<Arc<Rule>> {
        self.app.as_ref().map_or_else(|| self.policy.rules.clone(), |app| app.rules.all())
    }

    /// Inside the app, its own rules are certain. Outside, what the app has published is more
    /// reliable than a policy file, which may have been edited since.
    fn catalog(&self, control: &mut dyn Control) -> Result<Catalog, Fault> {
        let mut lines = control.catalog()?;
        let own = || published_rules(&self.policy, &self.own_rules());
        Ok(match &self.app {
            Some(app) => {
                lines.extend(app.catalog());
                Catalog::read(own(), &lines, Vec::new())
            }
            None if self.knows_policy => Catalog::read(Vec::new(), &lines, own()),
            None => Catalog::read(Vec::new(), &lines, Vec::new()),
        })
    }

    fn warn(&self, warning: String) {
        match (self.warn, &self.app) {
            (Some(warn), _) => warn(&warning),
            (None, Some(app)) => app.events.emit(EventKind::Warning, warning),
            (None, None) => tracing::warn!(target: "weirlock", "{warning}"),
        }
    }

    /// Applies a change to the app in this process before the call returns.
    fn refresh_app(&self) {
        if let Some(app) = &self.app {
            app.entries.take_own_change(&mut *(self.control)());
        }
    }

    fn with_control<T>(
        &self,
        work: impl FnOnce(&mut dyn Control) -> Result<T, Fault>,
    ) -> Result<T, Error> {
        work(&mut *(self.control)()).map_err(|fault| Error::Store(self.store_error(&fault)))
    }

    fn store_error(&self, fault: &Fault) -> String {
        format!("can't use the store {}: {fault}", self.policy.storage.url)
    }
}

fn on_this_host(name: &str) -> String {
    one_line(&format!("{name}@{}", gethostname::gethostname().to_string_lossy()))
}

impl std::fmt::Debug for Operator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Operator").field("store", &self.policy.storage.url.to_string()).finish()
    }
}
