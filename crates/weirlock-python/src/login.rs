//! The login guard.

use pyo3::prelude::*;
use pyo3::types::PyString;
use weirlock::door;

use crate::caller;
use crate::errors::PolicyError;
use crate::visit::AsgiVisit;

#[pyclass(frozen)]
pub(crate) struct LoginGuard(door::LoginGuard);

#[pymethods]
impl LoginGuard {
    #[new]
    fn new(name: &str, per_account: &str, per_address: &str) -> PyResult<Self> {
        let guard = door::LoginGuard::new(name, per_account, per_address);
        guard.map(Self).map_err(|error| PolicyError::new_err(error.to_string()))
    }

    fn rules(&self) -> Vec<(String, String)> {
        self.0.rules()
    }

    fn attempt(
        &self,
        visit: Bound<'_, AsgiVisit>,
        account: &Bound<'_, PyString>,
    ) -> PyResult<Attempt> {
        let inner = visit.borrow().inner.login_attempt(&self.0, &caller::text(account)?);
        Ok(Attempt { inner, visit: visit.unbind() })
    }
}

#[pyclass(frozen)]
pub(crate) struct Attempt {
    inner: door::Attempt,
    visit: Py<AsgiVisit>,
}

#[pymethods]
impl Attempt {
    fn decide(&self, py: Python<'_>) -> PyResult<()> {
        let decided = py.detach(|| self.inner.decide());
        let mut visit = self.visit.borrow_mut(py);
        visit.inner.note_attempt(&self.inner);
        visit.advance(py, door::Input::Answer(decided))
    }

    fn succeeded(&self, py: Python<'_>) {
        self.inner.succeeded();
        self.visit.borrow_mut(py).inner.note_login(false);
    }
}
