//! An ASGI scope, read as a request.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::time::Duration;

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use pyo3::types::{PyBytes, PyDict, PyList, PyString, PyTuple};
use weirlock_core::{HeaderValue, Peer, Request, Routing, ServerTrust};

pub(crate) struct Scope<'py> {
    all: Bound<'py, PyDict>,
    method: Option<PyBackedStr>,
    path: Option<PyBackedStr>,
    pub(crate) root_path: Option<PyBackedStr>,
    /// These are read at first use, which most steps after the first don't get to.
    connection: OnceCell<(Peer, ServerTrust)>,
    headers: OnceCell<Vec<(PyBackedBytes, PyBackedBytes)>>,
    pub(crate) has_body: bool,
    /// The app's `RouteTable`.
    pub(crate) router: Option<Bound<'py, PyAny>>,
}

impl<'py> Scope<'py> {
    pub(crate) fn read(scope: &Bound<'py, PyDict>) -> PyResult<Self> {
        let py = scope.py();
        let text = |key| -> PyResult<_> {
            let Some(value) = present(scope, key)? else { return Ok(None) };
            encodable(value.cast_into()?).map(Some)
        };
        Ok(Self {
            all: scope.clone(),
            method: text(intern!(py, "method"))?,
            path: text(intern!(py, "path"))?,
            root_path: text(intern!(py, "root_path"))?,
            connection: OnceCell::new(),
            headers: OnceCell::new(),
            has_body: false,
            router: None,
        })
    }

    /// Reads a request that has just arrived. Any part that is malformed is an error.
    pub(crate) fn read_whole(scope: &Bound<'py, PyDict>) -> PyResult<Self> {
        let connection = connection_in(scope)?.into();
        Ok(Self { connection, headers: headers_in(scope)?.into(), ..Self::read(scope)? })
    }

    fn connection(&self) -> (Peer, ServerTrust) {
        let unknown = (Peer::Unknown, ServerTrust::Nobody);
        *self.connection.get_or_init(|| connection_in(&self.all).unwrap_or(unknown))
    }

    fn headers(&self) -> &[(PyBackedBytes, PyBackedBytes)] {
        self.headers.get_or_init(|| headers_in(&self.all).unwrap_or_default())
    }
}

fn present<'py>(
    scope: &Bound<'py, PyDict>,
    key: &Bound<'py, PyString>,
) -> PyResult<Option<Bound<'py, PyAny>>> {
    Ok(scope.get_item(key)?.filter(|value| !value.is_none()))
}

fn connection_in(scope: &Bound<'_, PyDict>) -> PyResult<(Peer, ServerTrust)> {
    let py = scope.py();
    let client = || peer_in(present(scope, intern!(py, "client"))?);
    let Some(connection) = present(scope, intern!(py, "weirlock.connection"))? else {
        return Ok((client()?, ServerTrust::Nobody));
    };
    let (peer, trusts_everyone) = pair(&connection)?;
    let trust = match trusts_everyone.is_truthy()? {
        true => ServerTrust::Everyone,
        false => ServerTrust::Some(client()?),
    };
    Ok((peer_in(Some(peer).filter(|peer| !peer.is_none()))?, trust))
}

/// A line that is no pair of `bytes` is left out.
fn headers_in(scope: &Bound<'_, PyDict>) -> PyResult<Vec<(PyBackedBytes, PyBackedBytes)>> {
    let Some(lines) = present(scope, intern!(scope.py(), "headers"))? else {
        return Ok(Vec::new());
    };
    let lines = as_list(&lines)?;
    let mut headers = Vec::with_capacity(lines.len());
    for (name, value) in lines.iter().flat_map(|line| pair(&line)) {
        if let Ok(name) = name.cast_into::<PyBytes>()
            && let Ok(value) = value.cast_into::<PyBytes>()
        {
            headers.push((name.into(), value.into()));
        }
    }
    Ok(headers)
}

/// The peer that a scope gives as its `client`.
fn peer_in(client: Option<Bound<'_, PyAny>>) -> PyResult<Peer> {
    let Some(client) = client else { return Ok(Peer::UnixSocket) };
    Ok(match pair(&client)?.0.cast::<PyString>().map(|host| host.to_string_lossy()) {
        // This is how Granian names the other end of a Unix socket.
        Ok(host) if host.is_empty() => Peer::UnixSocket,
        host => host.map_or(Peer::Unknown, |host| Peer::parse(&host)),
    })
}

/// Some servers keep a path's invalid bytes as lone surrogates.
fn encodable(text: Bound<'_, PyString>) -> PyResult<PyBackedStr> {
    let lossy = || PyString::new(text.py(), &text.to_string_lossy()).try_into();
    text.clone().try_into().or_else(|_| lossy())
}

/// ASGI allows any sequence where servers use a tuple.
pub(crate) fn pair<'py>(
    object: &Bound<'py, PyAny>,
) -> PyResult<(Bound<'py, PyAny>, Bound<'py, PyAny>)> {
    match object.cast::<PyTuple>() {
        Ok(tuple) => Ok((tuple.get_item(0)?, tuple.get_item(1)?)),
        Err(_) => Ok((object.get_item(0)?, object.get_item(1)?)),
    }
}

/// ASGI allows any iterable where servers use a list.
pub(crate) fn as_list<'py>(object: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyList>> {
    match object.cast::<PyList>() {
        Ok(list) => Ok(list.clone()),
        Err(_) => PyList::new(object.py(), object.try_iter()?.collect::<PyResult<Vec<_>>>()?),
    }
}

impl Request for Scope<'_> {
    /// A WebSocket's scope has none, and its handshake is a GET.
    fn method(&self) -> &str {
        self.method.as_deref().unwrap_or("GET")
    }

    fn path(&self) -> &str {
        self.path.as_deref().unwrap_or("/")
    }

    fn query(&self) -> Cow<'_, [u8]> {
        let query = self.all.get_item(intern!(self.all.py(), "query_string")).ok().flatten();
        query.map_or_else(Vec::new, |query| bytes(&query).to_vec()).into()
    }

    fn root_path(&self) -> &str {
        self.root_path.as_deref().unwrap_or("")
    }

    fn peer(&self) -> Peer {
        self.connection().0
    }

    fn server_trust(&self) -> ServerTrust {
        self.connection().1
    }

    fn is_secure(&self) -> bool {
        let scheme = self.all.get_item(intern!(self.all.py(), "scheme")).ok().flatten();
        scheme.is_some_and(|scheme| scheme.eq("https").unwrap_or(false))
    }

    fn has_body(&self) -> bool {
        self.has_body
    }

    fn queue_time(&self) -> Option<Duration> {
        let measure = self.all.get_item(intern!(self.all.py(), "weirlock.queue_time")).ok()??;
        Duration::try_from_secs_f64(measure.call0().ok()?.extract().ok()?).ok()
    }

    fn routing(&self) -> Routing {
        let Some(router) = &self.router else { return Routing::Unknown };
        let template = router.call_method1("template_for", (self.inner_path(),));
        match template.and_then(|template| template.extract::<Option<String>>()) {
            Ok(Some(template)) => Routing::of_route(&template),
            Ok(None) => Routing::Missed,
            Err(_) => Routing::Unknown,
        }
    }

    fn each_header(&self, visit: &mut dyn FnMut(&[u8], &[u8])) {
        for (name, value) in self.headers() {
            visit(name, value);
        }
    }

    fn header(&self, name: &str) -> Option<HeaderValue> {
        let mut joined: Option<HeaderValue> = None;
        for (key, value) in self.headers() {
            if key.eq_ignore_ascii_case(name.as_bytes()) {
                if let Some(earlier) = &mut joined {
                    earlier.push(b',');
                }
                joined.get_or_insert_default().extend_from_slice(value);
            }
        }
        joined
    }
}

pub(crate) fn bytes<'a>(object: &'a Bound<'_, PyAny>) -> &'a [u8] {
    object.cast::<PyBytes>().map_or(&[], PyBytesMethods::as_bytes)
}
