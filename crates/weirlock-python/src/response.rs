//! A response's ASGI messages, and adding a visit's headers to a response.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyDict, PyList, PyString};
use weirlock::door::{Reply, Visit};
use weirlock_core::decision::headers::{Header, Name, OwnHeaders};

use crate::scope::{as_list, bytes, pair};

/// Which part of a response an ASGI message is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    Start,
    Body,
    Accept,
    Close,
    Other,
}

impl Stage {
    pub(crate) fn of(message: &Bound<'_, PyAny>) -> PyResult<Self> {
        let kind = message.get_item(intern!(message.py(), "type"))?;
        Ok(match kind.cast::<PyString>()?.to_str()? {
            "http.response.start" | "websocket.http.response.start" => Self::Start,
            "http.response.body" | "websocket.http.response.body" => Self::Body,
            "websocket.accept" => Self::Accept,
            "websocket.close" => Self::Close,
            _ => Self::Other,
        })
    }

    pub(crate) fn has_headers(self) -> bool {
        matches!(self, Self::Start | Self::Accept)
    }

    pub(crate) fn status(self, message: &Bound<'_, PyAny>) -> PyResult<Option<u16>> {
        Ok(match self {
            Self::Start => Some(message.get_item(intern!(message.py(), "status"))?.extract()?),
            Self::Accept => Some(101),
            _ => None,
        })
    }

    pub(crate) fn is_last(self, message: &Bound<'_, PyAny>) -> PyResult<bool> {
        let py = message.py();
        let has_more =
            || message.call_method1(intern!(py, "get"), (intern!(py, "more_body"),))?.is_truthy();
        Ok(self == Self::Close || self == Self::Body && !has_more()?)
    }
}

type Bytes<'py> = Bound<'py, PyBytes>;

/// A response's status, headers and body.
pub(crate) type Parts<'py> = (u16, Vec<(Bytes<'py>, Bytes<'py>)>, Bytes<'py>);

pub(crate) fn parts<'py>(py: Python<'py>, reply: &Reply) -> Parts<'py> {
    let bytes = |text: &str| PyBytes::new(py, text.as_bytes());
    let length = (bytes("content-length"), bytes(&reply.body.len().to_string()));
    let headers = reply.headers.iter().map(|(name, value)| (bytes(name), bytes(value)));
    (reply.status, headers.chain([length]).collect(), bytes(&reply.body))
}

/// A response's start, and its body.
pub(crate) type Messages<'py> = (Bound<'py, PyDict>, Bound<'py, PyDict>);

/// The whole of `reply`, with the visit's headers.
pub(crate) fn messages<'py>(
    visit: &Visit,
    py: Python<'py>,
    reply: &Reply,
) -> PyResult<Messages<'py>> {
    let (status, headers, body) = parts(py, reply);
    let start = PyDict::new(py);
    let end = PyDict::new(py);
    let headers = PyList::new(py, headers)?;
    add_headers(visit, &headers)?;
    start.set_item(intern!(py, "type"), intern!(py, "http.response.start"))?;
    start.set_item(intern!(py, "status"), status)?;
    start.set_item(intern!(py, "headers"), headers)?;
    end.set_item(intern!(py, "type"), intern!(py, "http.response.body"))?;
    end.set_item(intern!(py, "body"), body)?;
    Ok((start, end))
}

/// An ASGI `message` that starts a response, with the visit's headers.
pub(crate) fn with_headers<'py>(
    visit: &mut Visit,
    message: Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyAny>> {
    let py = message.py();
    // Copies, because an app may send the same message and list again.
    let start = match message.cast::<PyDict>() {
        Ok(dict) => dict.copy()?,
        Err(_) => PyDict::from_sequence(&message.call_method0("items")?)?,
    };
    let headers = match start.get_item(intern!(py, "headers"))? {
        Some(own) if !own.is_none() => as_list(&own)?.get_slice(0, usize::MAX),
        _ => PyList::empty(py),
    };
    if visit.wants_content_type()
        && let Some(status) = start.get_item(intern!(py, "status"))?
    {
        let mut lines = headers.iter().flat_map(|line| pair(&line));
        let found = lines.find(|(name, _)| bytes(name).eq_ignore_ascii_case(b"content-type"));
        visit.served(status.extract()?, found.as_ref().map_or(&[], |(_, value)| bytes(value)));
    }
    if visit.has_open_charges()
        && let Some(status) = start.get_item(intern!(py, "status"))?
    {
        visit.take_costs(status.extract()?, |wanted| {
            let mut lines = headers.iter().flat_map(|line| pair(&line));
            let found = lines.find(|(name, _)| bytes(name).eq_ignore_ascii_case(wanted.as_bytes()));
            found.map(|(_, value)| bytes(&value).to_vec())
        });
    }
    if let Some(location) = add_headers(visit, &headers)?
        && let Some(status) = start.get_item(intern!(py, "status"))?
    {
        visit.redirected(status.extract()?, bytes(&location));
    }
    start.set_item(intern!(py, "headers"), headers)?;
    Ok(start.into_any())
}

/// A copy of a WSGI response's headers, with those of the visit that the app has not set itself.
pub(crate) fn with_wsgi_headers<'py>(
    visit: &mut Visit,
    status: u16,
    own: &Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyList>> {
    let headers = as_list(own)?.get_slice(0, usize::MAX);
    let mut own = OwnHeaders::default();
    let mut content_type = String::new();
    for line in &headers {
        let (name, value) = pair(&line)?;
        let name = name.cast::<PyString>()?.to_string_lossy();
        own.add(name.as_bytes());
        if name.eq_ignore_ascii_case("location") {
            visit.redirected(status, value.str()?.to_string_lossy().as_bytes());
        } else if visit.wants_content_type() && name.eq_ignore_ascii_case("content-type") {
            content_type = value.str()?.to_string_lossy().into();
        }
    }
    if visit.wants_content_type() {
        visit.served(status, content_type.as_bytes());
    }
    visit.take_costs(status, |wanted| {
        let mut lines = headers.iter().flat_map(|line| pair(&line));
        let found = lines.find(|(name, _)| name.to_string().eq_ignore_ascii_case(wanted));
        found.map(|(_, value)| value.to_string())
    });
    let mut result = Ok(());
    visit.headers(&own, &mut |name, value| {
        if result.is_ok() && is_wanted(name, &own) {
            result = headers.append((name.as_str(), value));
        }
    });
    result.map(|()| headers)
}

/// Appends the visit's headers, except for any that the app has set itself. Returns any `Location`.
fn add_headers<'py>(
    visit: &Visit,
    headers: &Bound<'py, PyList>,
) -> PyResult<Option<Bound<'py, PyAny>>> {
    let py = headers.py();
    let mut own = OwnHeaders::default();
    let mut location = None;
    for line in headers {
        let (name, value) = pair(&line)?;
        own.add(bytes(&name));
        if bytes(&name).eq_ignore_ascii_case(b"location") {
            location = Some(value);
        }
    }
    let mut result = Ok(());
    visit.headers(&own, &mut |name, value| {
        if result.is_err() || !is_wanted(name, &own) {
            return;
        }
        let name = match name {
            Name::Usual(header) => lower_case_names(py)[header as usize].bind(py).clone(),
            Name::OfMeter(name) => PyBytes::new(py, name.to_ascii_lowercase().as_bytes()),
        };
        result = headers.append((name, PyBytes::new(py, value.as_bytes())));
    });
    result.map(|()| location)
}

/// A CORS middleware that has set its own list has had our names added to it.
fn is_wanted(name: Name<'_>, own: &OwnHeaders) -> bool {
    name != Name::Usual(Header::ExposeHeaders) || !own.has(Header::ExposeHeaders)
}

fn lower_case_names(py: Python<'_>) -> &[Py<PyBytes>] {
    static NAMES: PyOnceLock<Vec<Py<PyBytes>>> = PyOnceLock::new();
    let encode = |name: &&str| PyBytes::new(py, name.to_ascii_lowercase().as_bytes()).unbind();
    NAMES.get_or_init(py, || Header::NAMES.iter().map(encode).collect())
}
