//! The gate's replies and submissions, and solving a challenge as a client.

use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use weirlock::door::{self, Reply};

use crate::engine::Engine;
use crate::errors::exception;

type Bytes<'py> = Bound<'py, PyBytes>;
/// A response's status, headers and body.
pub(crate) type Parts<'py> = (u16, Vec<(Bytes<'py>, Bytes<'py>)>, Bytes<'py>);

pub(crate) fn parts<'py>(py: Python<'py>, reply: &Reply) -> Parts<'py> {
    let bytes = |text: &str| PyBytes::new(py, text.as_bytes());
    let length = (bytes("content-length"), bytes(&reply.body.len().to_string()));
    let headers = reply.headers.iter().map(|(name, value)| (bytes(name), bytes(value)));
    (reply.status, headers.chain([length]).collect(), bytes(&reply.body))
}

#[pyclass(frozen)]
pub(crate) struct Submission {
    pub(crate) inner: door::Submission,
    pub(crate) engine: Py<Engine>,
}

#[pymethods]
impl Submission {
    #[classattr]
    const MAX_BODY: usize = door::Submission::MAX_BODY;

    fn judge<'py>(&self, py: Python<'py>, body: &[u8]) -> Parts<'py> {
        let reply = py.detach(|| self.inner.judge(body));
        self.engine.get().deliver_events(py);
        parts(py, &reply)
    }
}

#[pyfunction]
pub(crate) fn solve(
    py: Python<'_>,
    challenge: &str,
    timeout: Duration,
) -> PyResult<Option<String>> {
    py.detach(|| door::solve(challenge, timeout)).map_err(exception)
}
