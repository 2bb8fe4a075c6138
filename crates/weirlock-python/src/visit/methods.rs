//! The methods that Python calls on a visit. `_native.pyi` documents them.

use std::time::Duration;

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit, intern};
use weirlock::BadCredential;
use weirlock::door::{BodyError, Input, Next, NoRequest, Rules, Visit, Who};
use weirlock_core::abuse::risk::MAX_SCORE;
use weirlock_core::decision::headers::{Header, Name, OwnHeaders};
use weirlock_core::decision::response::Problem;
use weirlock_core::{Amount, Routing};

use super::arguments::{Labels, charge_id, reserved, rules};
use super::{AsgiVisit, Request, out_of_turn};
use crate::caller::{Caller, named_ids, text};
use crate::decision::Decision;
use crate::engine::{Engine, Rule};
use crate::errors::exception;
use crate::numbers::{any_cost, cost, whole_number};
use crate::response::{Messages, Parts, Stage, messages, parts, with_headers, with_wsgi_headers};
use crate::scope::Scope;

#[pymethods]
impl AsgiVisit {
    #[staticmethod]
    fn arrive<'py>(
        engine: &Bound<'_, Engine>,
        scope: Bound<'py, PyDict>,
        send: Py<PyAny>,
        own_rules: &Bound<'_, PyTuple>,
        router: Option<Bound<'py, PyAny>>,
        can_identify: bool,
        has_body: bool,
    ) -> PyResult<Self> {
        let mut read = Scope::read_whole(&scope)?;
        let who = if can_identify { Who::Ask } else { Who::Known };
        read.has_body = has_body;
        read.router = router;
        let mut visit = Box::new(Visit::new(engine.get().inner(), &read));
        let next = visit.advance(Input::Decide(rules(own_rules)?, who), &read);
        let request = Request { scope: scope.unbind(), root_path: read.root_path, send };
        Ok(Self::new(engine, visit, next, Some(request)))
    }

    /// One call does all that most requests need between their decision and the app.
    fn enter_at_once(this: &Bound<'_, Self>, route: Py<PyAny>) -> PyResult<bool> {
        let mut visit = this.borrow_mut();
        visit.route = Some(route);
        let may_enter = matches!(visit.step(), Some(Next::Proceed)) && !visit.inner.is_timed();
        if may_enter {
            visit.request()?.scope.bind(this.py()).set_item(&visit.engine.get().key, this)?;
        }
        Ok(may_enter)
    }

    #[staticmethod]
    fn for_payer(engine: &Bound<'_, Engine>, payer: &Bound<'_, PyAny>) -> PyResult<Self> {
        let inner = engine.get().inner();
        let (visit, next) = match payer.cast::<Caller>() {
            Ok(caller) => (Visit::for_caller(inner, caller.get().0.clone()), Next::Proceed),
            Err(_) => Visit::for_subject(inner, &text(payer.cast()?)?),
        };
        Ok(Self::new(engine, visit, next, None))
    }

    fn find_payer(&mut self, py: Python<'_>, can_ask: bool) -> PyResult<()> {
        if let Some(scope) = self.scope(py)? {
            *self.step() = Some(self.inner.find_payer(can_ask, &scope));
        }
        Ok(())
    }

    fn request_scope(&self, py: Python<'_>) -> PyResult<Py<PyDict>> {
        Ok(self.request()?.scope.clone_ref(py))
    }

    fn settling(&self, py: Python<'_>) -> Option<Self> {
        let (visit, next) = self.inner.settling()?;
        Some(self.beside(py, visit, next, None))
    }

    fn aside(&self, py: Python<'_>) -> PyResult<Self> {
        let Request { scope, root_path, .. } = self.request()?;
        let root_path = root_path.as_ref().map(|root| root.clone_ref(py));
        let request = Request { scope: scope.clone_ref(py), root_path, send: py.None() };
        Ok(self.beside(py, self.inner.aside(), Next::Proceed, Some(request)))
    }

    fn show(&mut self, aside: &Self) {
        self.inner.show(&aside.inner);
    }

    fn decide(
        this: &Bound<'_, Self>,
        rule: &Rule,
        by: bool,
        caller: Option<&Caller>,
        labels: Labels<'_, '_>,
    ) -> PyResult<()> {
        let rules = Rules::from_iter([rule.0.clone()]);
        let labels = named_ids(labels, "a label")?;
        let input = match this.borrow_mut().inner.prepare(rules, None, labels).0 {
            Input::Decide(rules, _) if by => {
                Input::Decide(rules, Who::This(caller.map(|c| c.0.clone())))
            }
            input => input,
        };
        Self::give(this, input)
    }

    #[pyo3(signature = (meter, cost, is_reserved, labels, id = None, force = false))]
    fn charge(
        this: &Bound<'_, Self>,
        meter: &str,
        cost: &Bound<'_, PyAny>,
        is_reserved: bool,
        labels: Labels<'_, '_>,
        id: Option<&Bound<'_, PyAny>>,
        force: bool,
    ) -> PyResult<u16> {
        let mut amount = Amount::new(if force { self::cost(cost)? } else { any_cost(cost)? });
        amount.is_reserved = is_reserved;
        amount.is_forced = force;
        if let Some(id) = id {
            amount.set_id(&charge_id(id)?);
        }
        let labels = named_ids(labels, "a label")?;
        let mut visit = this.borrow_mut();
        let rules = match visit.scope(this.py())? {
            Some(scope) => visit.inner.rules_of(meter, &scope),
            None => visit.inner.rules_of(meter, &NoRequest),
        };
        let (input, plan) = visit.inner.prepare(rules.map_err(exception)?, Some(amount), labels);
        drop(visit);
        Self::give(this, input).map(|()| plan)
    }

    fn usage(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        let usages = py.detach(|| self.inner.usage_blocking()).map_err(exception)?;
        Ok(usages.iter().map(crate::operator::json).collect())
    }

    fn caller(&self) -> Option<Caller> {
        self.inner.caller().cloned().map(Caller)
    }

    fn message(&self, py: Python<'_>) -> Option<Self> {
        self.inner.message().map(|(visit, next)| Self::new(self.engine.bind(py), visit, next, None))
    }

    /// `driver.py` has the names of these numbers.
    #[getter]
    fn next(&mut self) -> PyResult<u8> {
        let failed = || PyRuntimeError::new_err("Weirlock could not finish its decision");
        Ok(match self.step().as_ref().ok_or_else(failed)? {
            Next::Proceed => 0,
            Next::Refuse => 1,
            Next::Respond(_) => 2,
            Next::NeedCaller => 3,
            Next::NeedBody { .. } => 4,
            Next::AskStore(_) => 5,
            Next::Run(_) => 6,
            Next::Sleep(_) => 7,
        })
    }

    fn bounds(&mut self) -> PyResult<(usize, f64)> {
        match *self.step() {
            Some(Next::NeedBody { most, within }) => Ok((most, within.as_secs_f64())),
            Some(Next::Sleep(delay)) => Ok((0, delay.as_secs_f64())),
            _ => Err(out_of_turn()),
        }
    }

    fn give_caller(this: &Bound<'_, Self>, caller: Option<&Caller>, is_bad: bool) -> PyResult<()> {
        let identity = if is_bad { Err(BadCredential) } else { Ok(caller.map(|c| c.0.clone())) };
        Self::give(this, Input::Caller(identity))
    }

    fn give_body(this: &Bound<'_, Self>, body: Option<&[u8]>, is_late: bool) -> PyResult<()> {
        let error = if is_late { BodyError::Late } else { BodyError::Broken };
        Self::give(this, Input::Body(body.map(Vec::from).ok_or(error)))
    }

    fn slept(this: &Bound<'_, Self>) -> PyResult<()> {
        Self::give(this, Input::Slept)
    }

    /// It lets go of the visit meanwhile, which an event loop on another thread may read.
    fn block(this: &Bound<'_, Self>) -> PyResult<()> {
        let step = this.borrow_mut().step().take();
        let input = this.py().detach(|| match step? {
            Next::AskStore(question) => Some(Input::Answer(question.wait())),
            Next::Run(job) => Some(job()),
            _ => None,
        });
        this.borrow_mut().advance(this.py(), input.ok_or_else(out_of_turn)?)
    }

    /// `on_event` may read the visit.
    pub(super) fn deliver_events(this: &Bound<'_, Self>) {
        let engine = this.borrow().engine.clone_ref(this.py());
        engine.get().deliver_events(this.py());
    }

    fn reply<'py>(&mut self, py: Python<'py>) -> PyResult<Parts<'py>> {
        if let Some(Next::Respond(reply)) = self.step() {
            return Ok(parts(py, reply));
        }
        self.problem().map(|_| parts(py, &self.inner.refusal()))
    }

    /// It is one call, as a flood of refusals should cost little.
    fn end_refused<'py>(&mut self, py: Python<'py>) -> PyResult<Messages<'py>> {
        let reply = self.inner.refusal();
        self.inner.responded(reply.status, Routing::Unknown);
        messages(&self.inner, py, &reply)
    }

    /// It is native so that a response pays for no further Python frame or coroutine.
    fn send<'py>(
        this: &Bound<'py, Self>,
        message: Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let mut visit = this.borrow_mut();
        let stage = Stage::of(&message)?;
        let send = visit.request()?.send.bind(this.py()).clone();
        let message =
            if stage.has_headers() { with_headers(&mut visit.inner, message)? } else { message };
        let follows = visit.inner.follows_response();
        drop(visit);
        if follows {
            if let Some(status) = stage.status(&message)? {
                Self::responded(this, status)?;
            }
            if stage.is_last(&message)? {
                this.borrow().inner.release();
            }
        }
        send.call1((message,))
    }

    fn start_wsgi_response<'py>(
        &mut self,
        status: u16,
        headers: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyList>> {
        let headers = with_wsgi_headers(&mut self.inner, status, headers)?;
        if self.inner.follows_response() {
            self.inner.responded(status, Routing::Unknown);
        }
        Ok(headers)
    }

    #[getter]
    fn is_timed(&self) -> bool {
        self.inner.is_timed()
    }

    fn has_open_charges(&self) -> bool {
        self.inner.has_open_charges()
    }

    fn responded(this: &Bound<'_, Self>, status: u16) -> PyResult<()> {
        let py = this.py();
        if !this.borrow().inner.wants_routing() {
            this.borrow_mut().inner.responded(status, Routing::Unknown);
            return Ok(());
        }
        // A router leaves its route in the scope. Plain Starlette's older ones leave nothing.
        let scope = this.borrow().request()?.scope.bind(py).clone();
        let route = scope.get_item(intern!(py, "route"))?;
        let template = route.and_then(|route| route.getattr(intern!(py, "path")).ok());
        let routing = match template.as_ref().and_then(|path| path.cast::<PyString>().ok()) {
            Some(path) => Routing::of_route(path.to_str()?),
            None if !scope.contains("router")? || scope.contains("path_params")? => {
                Routing::Unknown
            }
            _ => Routing::Missed,
        };
        this.borrow_mut().inner.responded(status, routing);
        Ok(())
    }

    /// Removes the visit from the scope, to break a reference cycle: a server keeps the scope until
    /// the next request.
    fn finish(&mut self, py: Python<'_>) -> PyResult<Option<Self>> {
        self.inner.close();
        // A request that was cancelled early has not got that far.
        drop(self.request()?.scope.bind(py).del_item(&self.engine.get().key));
        Ok(self.settling(py))
    }

    fn decision(&self) -> Decision {
        Decision(self.inner.decision().clone(), Some(self.inner.client()))
    }

    fn decision_on(&self, charges: &Bound<'_, PyAny>) -> PyResult<Decision> {
        Ok(Decision(self.inner.decision_on(reserved(charges)?), Some(self.inner.client())))
    }

    fn end_work(&mut self, py: Python<'_>, has_failed: bool) -> Option<Self> {
        self.inner.responded(if has_failed { 500 } else { 200 }, Routing::Unknown);
        self.inner.close();
        self.settling(py)
    }

    fn problem(&self) -> PyResult<(u16, &'static str)> {
        let problem = Problem::of(self.inner.decision()).ok_or_else(out_of_turn)?;
        Ok((problem.status, problem.detail))
    }

    fn headers(&self) -> Vec<(String, String)> {
        let mut headers = Vec::new();
        self.inner.headers(&OwnHeaders::default(), &mut |name, value| {
            if name != Name::Usual(Header::ExposeHeaders) {
                headers.push((name.as_str().into(), value.into()));
            }
        });
        headers
    }

    fn note_no_login(&mut self) {
        self.inner.note_no_login();
    }

    fn add_risk(&self, points: &Bound<'_, PyAny>) -> PyResult<()> {
        self.inner.add_risk(whole_number(points, "risk", MAX_SCORE.into())? as u8);
        Ok(())
    }

    fn spend(&self, charges: &Bound<'_, PyAny>, amount: &Bound<'_, PyAny>) -> PyResult<()> {
        self.inner.check_process().map_err(exception)?;
        self.inner.spend(reserved(charges)?, cost(amount)?);
        Ok(())
    }

    fn settle(&self, charges: &Bound<'_, PyAny>, total: Option<&Bound<'_, PyAny>>) -> PyResult<()> {
        self.inner.check_process().map_err(exception)?;
        self.inner.settle(reserved(charges)?, total.map(cost).transpose()?);
        Ok(())
    }

    fn pause(&self, charges: &Bound<'_, PyAny>, seconds: f64) -> PyResult<()> {
        let length = Duration::try_from_secs_f64(seconds).map_err(|_| {
            PyValueError::new_err(format!("a pause is from 0 seconds to a day, not {seconds}"))
        })?;
        self.inner.check_process().map_err(exception)?;
        self.inner.pause(reserved(charges)?, length).map_err(exception)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.request
            .iter()
            .try_for_each(|r| visit.call(&r.send).and_then(|()| visit.call(&r.scope)))
    }
}
