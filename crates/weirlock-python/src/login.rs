//! The login guard.

use pyo3::prelude::*;
use pyo3::types::PyString;
use weirlock::door;

use crate::caller;
use crate::errors::PolicyError;
use crate::visit::Visit;

#[pyclass(frozen)]
pub(crate) struct LoginGuard(door::LoginGuard);

#[pymethods]
impl LoginGuard {
    #[new]
    fn new(name: &str, per_account: &str, per_address: &str) -> PyResult<Self> {
        let guard = door::LoginGuard::new(name, per_account, per_address);
        guard.map(Self).map_err(|error| PolicyError::new_err(error.to_string()))
    }

    fn attempt(&self, visit: Bound<'_, Visit>, account: &Bound<'_, PyString>) -> PyResult<Attempt> {
        let seen = visit.borrow();
        let shield = &seen.engine.get().shield;
        let inner = self.0.attempt(shield, &seen.request()?.visit, &caller::text(account)?);
        Ok(Attempt { inner, visit: visit.clone().unbind() })
    }
}

#[pyclass(frozen)]
pub(crate) struct Attempt {
    inner: door::Attempt,
    visit: Py<Visit>,
}

#[pymethods]
impl Attempt {
    fn decide(&self, py: Python<'_>) {
        let decision = py.detach(|| self.inner.decide());
        let mut visit = self.visit.borrow_mut(py);
        visit.note_login(true);
        visit.decision.merge(decision);
    }

    fn succeeded(&self, py: Python<'_>) {
        self.inner.succeeded();
        self.visit.borrow_mut(py).note_login(false);
    }
}
