//! The engine's visit as a Python object, for the loop in `driver.py`.

mod arguments;
mod methods;

use std::sync::{Arc, Mutex};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::PyDict;
use weirlock::door::{Decided, Input, Next, NoRequest, Pending, Visit};

use crate::engine::Engine;
use crate::events::Events;
use crate::scope::Scope;

#[pyclass(name = "Visit")]
pub(crate) struct AsgiVisit {
    engine: Py<Engine>,
    /// Boxed, because a Python object is moved several times as it is made.
    pub(crate) inner: Box<Visit>,
    /// Python may share any object between threads, and a job is not `Sync`. It is never locked.
    /// `None` while a step is being done, and if that has failed.
    next: Mutex<Option<Next>>,
    /// Absent outside HTTP.
    request: Option<Request>,
    /// The middleware's note of the route's limits, for the dependencies that run later.
    #[pyo3(get)]
    route: Option<Py<PyAny>>,
}

pub(crate) struct Request {
    scope: Py<PyDict>,
    /// As it was on arrival: a mount changes the scope's.
    root_path: Option<PyBackedStr>,
    /// The server's own.
    send: Py<PyAny>,
}

impl AsgiVisit {
    pub(crate) fn new(
        engine: &Bound<'_, Engine>,
        inner: impl Into<Box<Visit>>,
        next: Next,
        request: Option<Request>,
    ) -> Self {
        engine.get().deliver_events(engine.py());
        Self {
            engine: engine.clone().unbind(),
            inner: inner.into(),
            next: Some(next).into(),
            request,
            route: None,
        }
    }

    /// Another visit on the same engine. It delivers no events, as `on_event` would find this one
    /// borrowed.
    fn beside(&self, py: Python<'_>, inner: Visit, next: Next, request: Option<Request>) -> Self {
        let engine = self.engine.clone_ref(py);
        Self { engine, inner: inner.into(), next: Some(next).into(), request, route: None }
    }

    pub(crate) fn advance(&mut self, py: Python<'_>, input: Input) -> PyResult<()> {
        *self.step() = None;
        let next = match self.scope(py)? {
            Some(scope) => self.inner.advance(input, &scope),
            None => self.inner.advance(input, &NoRequest),
        };
        *self.step() = Some(next);
        Ok(())
    }

    pub(crate) fn give_answer(this: &Bound<'_, Self>, decided: Decided) -> PyResult<()> {
        this.try_borrow_mut()?.advance(this.py(), Input::Answer(decided))
    }

    fn scope<'py>(&self, py: Python<'py>) -> PyResult<Option<Scope<'py>>> {
        let Some(request) = &self.request else { return Ok(None) };
        let mut scope = Scope::read(request.scope.bind(py))?;
        scope.root_path = request.root_path.as_ref().map(|root| root.clone_ref(py));
        Ok(Some(scope))
    }

    /// Advances, and delivers the events that this has raised.
    fn give(this: &Bound<'_, Self>, input: Input) -> PyResult<()> {
        this.borrow_mut().advance(this.py(), input)?;
        Self::deliver_events(this);
        Ok(())
    }

    pub(crate) fn is_on(&self, events: &Arc<Events>) -> bool {
        Arc::ptr_eq(&self.engine.get().events, events)
    }

    pub(crate) fn take_question(&mut self) -> PyResult<Pending> {
        let Some(Next::AskStore(question)) = self.step().take() else { return Err(out_of_turn()) };
        Ok(question)
    }

    fn step(&mut self) -> &mut Option<Next> {
        self.next.get_mut().expect("it is never locked")
    }

    fn request(&self) -> PyResult<&Request> {
        self.request.as_ref().ok_or_else(out_of_turn)
    }
}

fn out_of_turn() -> PyErr {
    PyRuntimeError::new_err("Weirlock's steps for this request ran out of order")
}
