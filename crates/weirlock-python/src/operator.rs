//! The operator's calls. Results cross as JSON, the same that the command prints.

use pyo3::prelude::*;
use serde::Serialize;
use weirlock::Error;
use weirlock_core::MAX_AMOUNT;

use crate::caller::id_text;
use crate::engine::Engine;
use crate::errors::exception;
use crate::numbers::{duration, whole_number};

#[pyclass(frozen)]
pub(crate) struct Operator(Py<Engine>);

impl Operator {
    fn run<T: Send>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(weirlock::Operator) -> Result<T, Error> + Send,
    ) -> PyResult<T> {
        let engine = self.0.get();
        let result = py.detach(|| call(engine.shield.operator()));
        engine.deliver_events(py);
        result.map_err(exception)
    }
}

#[pymethods]
impl Operator {
    #[new]
    fn new(engine: Py<Engine>) -> Self {
        Self(engine)
    }

    fn ban(
        &self,
        py: Python<'_>,
        subject: &str,
        length: Option<&Bound<'_, PyAny>>,
        reason: &str,
    ) -> PyResult<()> {
        let length = length.map(duration).transpose()?;
        self.run(py, |operator| operator.ban(subject, length, reason))
    }

    fn ban_list(
        &self,
        py: Python<'_>,
        list: &[u8],
        length: Option<&Bound<'_, PyAny>>,
        reason: &str,
    ) -> PyResult<usize> {
        let length = length.map(duration).transpose()?;
        self.run(py, |operator| operator.ban_list(list, length, reason))
    }

    fn allow(&self, py: Python<'_>, subject: &str, length: &Bound<'_, PyAny>) -> PyResult<()> {
        let length = duration(length)?;
        self.run(py, |operator| operator.allow(subject, length))
    }

    fn disallow(&self, py: Python<'_>, subject: &str) -> PyResult<bool> {
        self.run(py, |operator| operator.disallow(subject))
    }

    fn allowances(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        let all = self.run(py, |operator| operator.allowances())?;
        Ok(all.iter().map(json).collect())
    }

    fn unblock(&self, py: Python<'_>, subject: &str) -> PyResult<String> {
        Ok(json(&self.run(py, |operator| operator.unblock(subject))?))
    }

    fn reset(&self, py: Python<'_>, subject: &str) -> PyResult<()> {
        self.run(py, |operator| operator.reset(subject))
    }

    fn unban(&self, py: Python<'_>, subject: &str) -> PyResult<(bool, Option<String>)> {
        let unbanned = self.run(py, |operator| operator.unban(subject))?;
        Ok((unbanned.lifted, unbanned.still_covered_by.as_ref().map(json)))
    }

    fn set_limit(
        &self,
        py: Python<'_>,
        subject: &str,
        rule: &str,
        limit: &str,
        length: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<()> {
        let length = length.map(duration).transpose()?;
        self.run(py, |operator| operator.set_limit(subject, rule, limit, length))
    }

    fn clear_limit(&self, py: Python<'_>, subject: &str, rule: &str) -> PyResult<bool> {
        self.run(py, |operator| operator.clear_limit(subject, rule))
    }

    fn grant(
        &self,
        py: Python<'_>,
        subject: &str,
        rule: &str,
        amount: &Bound<'_, PyAny>,
        id: &Bound<'_, PyAny>,
        length: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<bool> {
        let amount = whole_number(amount, "an amount", MAX_AMOUNT)?;
        let id = id_text(id, "an id")?;
        let length = length.map(duration).transpose()?;
        self.run(py, |operator| operator.grant(subject, rule, amount, &id, length))
    }

    /// Whether the report may be behind, and its rows.
    fn report(
        &self,
        py: Python<'_>,
        rule: &str,
        period: &str,
        subject: Option<&str>,
        by: Option<&str>,
    ) -> PyResult<(bool, Vec<String>)> {
        self.run(py, |operator| {
            let report =
                operator.report(rule, period.parse()?, subject, by.map(str::parse).transpose()?)?;
            let may_be_behind = report.may_be_behind();
            let rows = report.map(|row| Ok(json(&row?))).collect::<Result<_, Error>>()?;
            Ok((may_be_behind, rows))
        })
    }

    fn set_mode(
        &self,
        py: Python<'_>,
        rule: &str,
        mode: &str,
        length: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<()> {
        let length = length.map(duration).transpose()?;
        self.run(py, |operator| operator.set_mode(rule, mode.parse()?, length))
    }

    fn clear_mode(&self, py: Python<'_>, rule: &str) -> PyResult<bool> {
        self.run(py, |operator| operator.clear_mode(rule))
    }

    fn modes(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        Ok(self.run(py, |operator| operator.modes())?.iter().map(json).collect())
    }

    fn audit(&self, py: Python<'_>, subject: Option<&str>) -> PyResult<Vec<String>> {
        Ok(self.run(py, |operator| operator.audit(subject))?.iter().map(json).collect())
    }

    fn overrides(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        let all = self.run(py, |operator| operator.overrides())?;
        Ok(all.iter().map(json).collect())
    }

    fn bans(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        Ok(self.run(py, |operator| operator.bans())?.iter().map(json).collect())
    }

    fn why(&self, py: Python<'_>, subject: &str) -> PyResult<(String, String)> {
        let explanation = self.run(py, |operator| operator.why(subject))?;
        Ok((json(&explanation), explanation.to_string()))
    }
}

pub(crate) fn json(result: &impl Serialize) -> String {
    serde_json::to_string(result).expect("its keys are texts")
}
