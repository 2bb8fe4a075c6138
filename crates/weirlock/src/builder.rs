//! Setting up a shield.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use weirlock_core::Policy;
use weirlock_core::policy::{File, Setting, Value};

use crate::engine::Engine;
use crate::host::Host;
use crate::ledger::{self, Ledger};
use crate::reload::{Inputs, Source};
use crate::runtime::clock::Clock;
use crate::telemetry::events::{Event, Events, Listener};
use crate::{Error, Operator, PolicyError, Shield, store};

impl Shield {
    /// Returns a [`Builder`], which sets up a shield.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Builds a shield from a policy file. The shield reloads the file whenever the file changes.
    pub fn from_file(path: impl Into<PathBuf>) -> Result<Self, Error> {
        Self::builder().policy_file(path).build()
    }
}

/// Sets up a [`Shield`].
///
/// A value that you set here overrides the environment variables `WEIRLOCK_STORE`, `WEIRLOCK_MODE`
/// and `WEIRLOCK_SECRET`. Those variables override the policy file.
#[derive(Default)]
#[must_use]
pub struct Builder {
    file: Option<PathBuf>,
    text: Option<File>,
    texts: BTreeMap<&'static str, Setting>,
    settings: Vec<(Setting, Setting)>,
    listener: Option<Listener>,
    clock: Clock,
    isolated: bool,
    reads_once: bool,
}

impl Builder {
    /// Reads the policy from this file, and reloads it whenever the file changes.
    pub fn policy_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.file = Some(path.into());
        self
    }

    /// Reads the policy from TOML text. The text is ignored if you also set [`Self::policy_file`].
    pub fn policy(mut self, toml: &str) -> Self {
        self.text = Some(File::new("the policy", toml.as_bytes()));
        self
    }

    /// The limit for every client on every path, such as `300/minute`.
    pub fn limit(self, limit: &str) -> Self {
        self.set("limit", limit)
    }

    /// Where counts are kept: `local://` (the default), `memory://` or a Redis URL.
    pub fn store(self, url: &str) -> Self {
        self.set("store", url)
    }

    /// Where usage is recorded: a `postgres://` URL, `sqlite:///PATH`, or `sqlite://` for a file beside
    /// the table.
    pub fn ledger(mut self, url: &str) -> Self {
        self.texts.insert("ledger", Value::Table(vec![("url".into(), url.into())]).into());
        self
    }

    /// Names the app, which keeps its counts apart from other apps' on the same host or Redis.
    pub fn name(self, name: &str) -> Self {
        self.set("name", name)
    }

    /// Calls `listener` with each event, in order, on a thread of its own. So `listener` may block,
    /// and may call the shield. If more than 10,000 events wait for it, further ones are dropped,
    /// and a warning says how many.
    pub fn on_event(mut self, listener: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        self.listener = Some(Listener::App(Arc::new(listener)));
        self
    }

    /// Builds the shield.
    ///
    /// If the policy names URLs, this call waits up to five seconds to download them. Apart from
    /// that, the shield starts no thread and opens no socket until it is first used.
    pub fn build(self) -> Result<Shield, Error> {
        let mut source = self.source()?;
        source.follows &= !self.reads_once;
        let storage = source.current().storage.clone();
        store::check(&storage)?;
        let ledger = Ledger::open(&storage, self.isolated, &self.clock)?;
        let host = Host::open(storage, self.isolated, self.clock, Events::new(self.listener))?;
        let (store, control) = store::open(&host)?;
        source.start(&host);
        host.events.is_serving.store(true, Relaxed);
        let mut engine = Engine::new(source, host, store, control, ledger);
        engine.crawler_checks.is_off = self.reads_once;
        Ok(Shield(Arc::new(engine)))
    }

    /// Returns an [`Operator`] for the store of an existing app, for use outside that app, as in an
    /// admin tool. This call never creates a store.
    pub fn operator(self) -> Result<Operator, Error> {
        let knows_policy = self.file.is_some() || self.text.is_some();
        Operator::open(self.source()?.current(), knows_policy, self.clock)
    }

    fn set(mut self, key: &'static str, text: &str) -> Self {
        self.texts.insert(key, text.into());
        self
    }

    fn source(&self) -> Result<Source, PolicyError> {
        let texts = self.texts.iter().map(|(&key, text)| (key.into(), text.clone()));
        let arguments = Value::Table(texts.chain(self.settings.clone()).collect());
        Source::new(
            Inputs::new(self.file.as_deref(), self.text.clone(), arguments.into())?,
            self.isolated,
        )
    }
}

/// What a door may set on a [`Builder`].
pub trait BuilderSettings {
    /// In place of `on_event`: `queue` is called on the thread that raises each event, which may be
    /// the I/O thread. So it must not block, or call the shield.
    fn queue_events(self, queue: impl Fn(Event) + Send + Sync + 'static) -> Self;

    /// Sets any keys of the policy.
    fn settings(self, entries: impl IntoIterator<Item = (Setting, Setting)>) -> Self;

    /// Takes the time from `clock`.
    fn clock(self, clock: Clock) -> Self;

    /// Keeps in memory any table that isn't named by a path, so that tests leave no trace.
    fn isolated(self, isolated: bool) -> Self;

    /// Reads the policy's files only once, and looks up no crawler in DNS.
    fn read_once(self) -> Self;

    /// Checks the policy, and opens nothing.
    fn checked(self) -> Result<Arc<Policy>, Error>;
}

impl BuilderSettings for Builder {
    fn queue_events(mut self, queue: impl Fn(Event) + Send + Sync + 'static) -> Self {
        self.listener = Some(Listener::Door(Box::new(queue)));
        self
    }

    fn settings(mut self, entries: impl IntoIterator<Item = (Setting, Setting)>) -> Self {
        self.settings.extend(entries);
        self
    }

    fn clock(mut self, clock: Clock) -> Self {
        self.clock = clock;
        self
    }

    fn isolated(mut self, isolated: bool) -> Self {
        self.isolated = isolated;
        self
    }

    fn read_once(mut self) -> Self {
        self.reads_once = true;
        self
    }

    fn checked(self) -> Result<Arc<Policy>, Error> {
        let policy = self.source()?.current();
        store::check(&policy.storage)?;
        ledger::check(&policy.storage)?;
        Ok(policy)
    }
}
