//! A shield, and the rules that routes add to it.

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyInt, PyMapping, PyString};
use weirlock::Shield;
use weirlock::door::Clock;
use weirlock_core::MAX_AMOUNT;
use weirlock_core::policy::Value;

use crate::errors::exception;
use crate::events::EventQueue;
use crate::operator::{Operator, duration};
use crate::visit::Visit;
use crate::{caller, settings};

/// One for the process, so that a test moves every shield's time at once.
static CLOCK: LazyLock<Clock> = LazyLock::new(Clock::default);

#[pyfunction]
pub(crate) fn set_time(milliseconds: Option<u64>) {
    CLOCK.set(milliseconds);
}

#[pyclass(frozen)]
pub(crate) struct Rule(pub(crate) weirlock_core::Rule);

#[pymethods]
impl Rule {
    #[new]
    fn new(settings: &Bound<'_, PyMapping>) -> PyResult<Self> {
        let table = Value::Table(settings::entries(settings, 0)?);
        weirlock_core::Rule::read(&table.into()).map(Self).map_err(exception)
    }

    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    fn renamed(&self, name: &str) -> Self {
        Self(self.0.renamed(name))
    }

    fn with_cost(&self, amount: &Bound<'_, PyAny>) -> PyResult<Self> {
        // It may be a client's number, so one that is too large is refused rather than an error.
        let is_huge = amount.is_instance_of::<PyInt>() && amount.gt(MAX_AMOUNT)?;
        Ok(Self(self.0.clone().with_cost(if is_huge { u64::MAX } else { cost(amount)? })))
    }

    fn held(&self) -> Self {
        Self(self.0.clone().held())
    }

    fn reserving(&self) -> Self {
        Self(self.0.clone().reserving())
    }
}

/// A rule's name, its limits in words, and whether it is in shadow mode.
type Description = (String, String, bool);

#[pyclass(frozen, weakref)]
pub(crate) struct Engine {
    pub(crate) shield: Shield,
    pub(crate) events: Arc<EventQueue>,
    /// Where in a scope this engine's visit is.
    #[pyo3(get)]
    pub(crate) key: Py<PyString>,
    report: Py<PyAny>,
}

#[pymethods]
impl Engine {
    #[new]
    fn new(
        settings: &Bound<'_, PyMapping>,
        file: Option<PathBuf>,
        isolated: bool,
        report: Py<PyAny>,
    ) -> PyResult<Self> {
        let events = Arc::<EventQueue>::default();
        let queue = Arc::clone(&events);
        let mut builder = Shield::builder().clock(CLOCK.clone()).isolated(isolated);
        builder = builder
            .on_event(move |event| queue.push(event))
            .settings(settings::entries(settings, 0)?);
        if let Some(file) = file {
            builder = builder.policy_file(file);
        }
        let engine = Self {
            shield: settings.py().detach(|| builder.build()).map_err(exception)?,
            key: PyString::intern(settings.py(), &format!("weirlock.{events:p}")).unbind(),
            events,
            report,
        };
        engine.deliver_events(settings.py());
        Ok(engine)
    }

    fn visit(
        this: &Bound<'_, Self>,
        scope: &Bound<'_, PyDict>,
        send: Py<PyAny>,
    ) -> PyResult<Visit> {
        Visit::of_request(this, scope, send)
    }

    fn check(
        this: &Bound<'_, Self>,
        limit: &str,
        subject: &Bound<'_, PyString>,
        cost: &Bound<'_, PyAny>,
        name: Option<&str>,
        max_wait: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Visit> {
        let subject = caller::text(subject)?;
        let check = this.get().shield.check(limit, &subject).cost(self::cost(cost)?);
        let check = check.max_wait(max_wait.map(duration).transpose()?.unwrap_or_default());
        Ok(Visit::of_progress(this, check.name(name.unwrap_or(limit)).begin().map_err(exception)?))
    }

    fn warm_up(this: &Bound<'_, Self>) -> Visit {
        Visit::of_progress(this, this.get().shield.warm_up())
    }

    fn operator(this: Bound<'_, Self>) -> Operator {
        Operator::new(this)
    }

    fn health(&self, py: Python<'_>) -> (String, Option<String>, Option<f64>) {
        let health = self.shield.health();
        self.deliver_events(py);
        (health.store, health.error, health.degraded_for.map(|time| time.as_secs_f64()))
    }

    fn metrics(&self) -> String {
        self.shield.metrics()
    }

    fn warn(&self, py: Python<'_>, message: String) {
        self.shield.warn(message);
        self.deliver_events(py);
    }

    fn quota_headers(&self) -> Vec<&'static str> {
        self.shield.policy().headers.names()
    }

    fn forwarded_header(&self) -> String {
        self.shield.policy().forwarded_header().into()
    }

    fn describe(&self, rule: &Rule) -> Description {
        self.description(&rule.0)
    }

    fn rules(&self) -> Vec<Description> {
        self.shield.policy().rules.iter().map(|rule| self.description(rule)).collect()
    }

    fn rules_for(&self, method: &str, template: &str) -> Option<Vec<(Description, bool)>> {
        let policy = self.shield.policy();
        let rules = policy.rules_for(method, template)?;
        Some(rules.into_iter().map(|(rule, wholly)| (self.description(rule), wholly)).collect())
    }

    fn expect(&self, rule: &Rule) {
        self.shield.expect(&rule.0);
    }

    fn uses_passes(&self) -> bool {
        self.shield.uses_passes()
    }

    fn switch_off(&self, off: bool) {
        self.shield.switch_off(off);
    }

    fn clear(&self, py: Python<'_>, everywhere: bool) -> PyResult<()> {
        py.detach(|| self.shield.clear(everywhere)).map_err(exception)
    }
}

impl Engine {
    pub(crate) fn deliver_events(&self, py: Python<'_>) {
        self.events.deliver(self.report.bind(py));
    }

    fn description(&self, rule: &weirlock_core::Rule) -> Description {
        (rule.name().into(), rule.to_string(), rule.is_shadow(self.shield.policy().mode))
    }
}

pub(crate) fn cost(cost: &Bound<'_, PyAny>) -> PyResult<u64> {
    whole_number(cost, "a cost", MAX_AMOUNT)
}

pub(crate) fn whole_number(number: &Bound<'_, PyAny>, what: &str, most: u64) -> PyResult<u64> {
    let message = || {
        PyResult::Ok(format!("{what} is a whole number from 0 to {most}, not {}", number.repr()?))
    };
    match number.extract::<u64>() {
        _ if number.is_instance_of::<PyBool>() => Err(PyTypeError::new_err(message()?)),
        Ok(whole) if whole <= most => Ok(whole),
        _ if number.hasattr("__index__")? => Err(PyValueError::new_err(message()?)),
        _ => Err(PyTypeError::new_err(message()?)),
    }
}
