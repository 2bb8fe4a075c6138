//! A shield, and the rules that routes add to it.

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use pyo3::prelude::*;
use pyo3::types::{PyMapping, PyString};
use weirlock::Shield;
use weirlock::door::BuilderSettings;
use weirlock::door::HasEngine;
use weirlock::door::{self, Clock, Pending};
use weirlock_core::Mode;
use weirlock_core::policy::Value;

use crate::caller::text;
use crate::errors::exception;
use crate::events::Events;
use crate::numbers::any_cost;
use crate::{metrics, settings};

/// One for the process, so that a test moves every shield's time at once.
static CLOCK: LazyLock<Clock> = LazyLock::new(Clock::default);

#[pyfunction]
pub(crate) fn set_time(milliseconds: Option<u64>) {
    CLOCK.set(milliseconds);
}

#[pyfunction]
pub(crate) fn check_environment() -> PyResult<()> {
    Shield::builder().checked().map(drop).map_err(exception)
}

#[pyclass(frozen, weakref)]
pub(crate) struct Rule(pub(crate) Arc<weirlock_core::Rule>);

#[pymethods]
impl Rule {
    #[new]
    fn new(settings: &Bound<'_, PyMapping>) -> PyResult<Self> {
        let table = Value::Table(settings::entries(settings, 0)?);
        weirlock_core::Rule::read(&table.into()).map(|rule| Self(rule.into())).map_err(exception)
    }

    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    fn renamed(&self, name: &str) -> Self {
        Self(self.0.renamed(name).into())
    }

    fn with_cost(&self, amount: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self((*self.0).clone().with_cost(any_cost(amount)?).into()))
    }

    fn with_key(&self, key: &Bound<'_, PyString>) -> PyResult<Self> {
        Ok(Self((*self.0).clone().with_key(&text(key)?).into()))
    }

    fn on_route(&self, template: &str) -> PyResult<Self> {
        (*self.0).clone().on_route(template).map(|rule| Self(rule.into())).map_err(exception)
    }

    #[getter]
    fn label(&self) -> Option<&str> {
        self.0.label()
    }

    fn reserving(&self) -> Self {
        Self((*self.0).clone().reserving().into())
    }
}

/// A rule's name, its limits in words, and whether it is in shadow mode.
type Description = (String, String, bool);

#[pyclass(frozen, weakref)]
pub(crate) struct Engine {
    pub(crate) shield: Shield,
    pub(crate) events: Arc<Events>,
    /// Where in a scope this engine's visit is.
    pub(crate) key: Py<PyString>,
}

#[pymethods]
impl Engine {
    #[new]
    fn new(
        settings: &Bound<'_, PyMapping>,
        file: Option<PathBuf>,
        isolated: bool,
        listener: Py<PyAny>,
        key: Py<PyString>,
    ) -> PyResult<Self> {
        let events = Arc::new(Events::new(listener));
        let queue = Arc::clone(&events);
        let mut builder = Shield::builder().clock(CLOCK.clone()).isolated(isolated);
        builder = builder
            .queue_events(move |event| queue.push(event))
            .settings(settings::entries(settings, 0)?);
        if let Some(file) = file {
            builder = builder.policy_file(file);
        }
        let engine = Self {
            shield: settings.py().detach(|| builder.build()).map_err(exception)?,
            key,
            events,
        };
        engine.deliver_events(settings.py());
        Ok(engine)
    }

    fn is_ready(&self) -> bool {
        self.inner().warm_up().is_none()
    }

    fn warm_up(&self, py: Python<'_>) {
        py.detach(|| self.inner().warm_up().map(Pending::wait));
    }

    fn health(&self, py: Python<'_>) -> (bool, String, Option<String>, Option<f64>, Vec<String>) {
        let health = self.shield.health();
        self.deliver_events(py);
        let degraded_for = health.degraded_for.map(|time| time.as_secs_f64());
        (health.is_ready(), health.store, health.error, degraded_for, health.warnings)
    }

    fn finish(&self, py: Python<'_>) {
        py.detach(|| self.inner().finish());
    }

    fn has_overdue_events(&self) -> bool {
        self.events.are_overdue()
    }

    pub(crate) fn deliver_events(&self, py: Python<'_>) {
        self.events.deliver(py);
    }

    fn metrics(&self) -> String {
        self.shield.metrics()
    }

    fn samples(&self) -> Vec<metrics::Plain> {
        metrics::plain(self.inner().metrics())
    }

    fn take_unexported_samples(&self) -> Vec<metrics::Plain> {
        metrics::plain(self.inner().take_unexported_metrics())
    }

    fn warn(&self, py: Python<'_>, message: String) {
        self.inner().warn(message);
        self.deliver_events(py);
    }

    fn find_logins(&self, py: Python<'_>, declared: Vec<String>, has_guard: bool) {
        self.inner().find_logins(&declared, has_guard);
        self.deliver_events(py);
    }

    fn quota_headers(&self) -> Vec<String> {
        self.inner().policy().header_names()
    }

    /// A route's quota headers and the statuses of its refusals, given its `own` rules and `meters`.
    fn answers_of(
        &self,
        method: &str,
        template: &str,
        own: Vec<PyRef<'_, Rule>>,
        meters: Vec<String>,
    ) -> (Vec<String>, Vec<u16>) {
        let policy = self.inner().policy();
        let matching = policy.rules_for(method, template).unwrap_or_default();
        let is_used = |meter: &str| meters.iter().any(|used| used == meter);
        let metered = policy.rules.iter().filter(|rule| rule.meter().is_some_and(is_used));
        let mut rules: Vec<&weirlock_core::Rule> = metered.map(|rule| &**rule).collect();
        rules.extend(matching.into_iter().map(|(rule, _)| rule));
        rules.extend(own.iter().map(|rule| &*rule.0));
        let statuses = rules.iter().map(|rule| rule.status()).collect();
        (policy.header_names_under(rules.into_iter()), statuses)
    }

    fn describe(&self, rule: &Rule) -> Description {
        self.description(&rule.0)
    }

    #[pyo3(signature = (meter = None))]
    fn rules(&self, meter: Option<&str>) -> Vec<Description> {
        let policy = self.inner().policy();
        let rules = policy.rules.iter().filter(|rule| rule.meter() == meter);
        rules.map(|rule| self.description(rule)).collect()
    }

    fn rules_for(&self, method: &str, template: &str) -> Option<Vec<(Description, bool)>> {
        let policy = self.inner().policy();
        let rules = policy.rules_for(method, template)?;
        Some(rules.into_iter().map(|(rule, wholly)| (self.description(rule), wholly)).collect())
    }

    fn expect(&self, py: Python<'_>, rule: &Rule) {
        self.inner().expect(&rule.0);
        self.deliver_events(py);
    }

    fn expect_check(&self, rule: &Rule) {
        self.inner().expect_check(&rule.0);
    }

    fn expect_meter(&self, meter: &str) -> PyResult<()> {
        self.inner().expect_meter(meter).map_err(exception)
    }

    fn is_shadow(&self) -> bool {
        self.inner().policy().mode == Mode::Shadow
    }

    fn has_bots(&self) -> bool {
        self.inner().policy().bots.is_some()
    }

    fn uses_passes(&self) -> bool {
        self.inner().uses_passes()
    }

    fn switch_off(&self, off: bool) {
        self.inner().switch_off(off);
    }

    fn clear(&self, py: Python<'_>, everywhere: bool) -> PyResult<()> {
        py.detach(|| self.inner().clear(everywhere)).map_err(exception)
    }
}

impl Engine {
    pub(crate) fn inner(&self) -> &Arc<door::Engine> {
        self.shield.engine()
    }

    fn description(&self, rule: &weirlock_core::Rule) -> Description {
        (rule.name().into(), rule.to_string(), rule.is_shadow(self.inner().policy().mode))
    }
}
