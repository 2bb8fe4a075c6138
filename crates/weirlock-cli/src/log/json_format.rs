//! Logs with a JSON object on each line: Caddy's, Traefik's, Envoy's and Cloudflare's, and nginx's
//! if the keys are its variables' names.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use weirlock_core::time::Millis;

use super::entry::{Entry, Unreadable, split_request};
use super::time::parse_time;

// The keys that servers use for each field. The first key that a line has is used.
const TIME: &[&str] = &[
    "StartUTC",
    "msec",
    "ts",
    "time_iso8601",
    "time_local",
    "time",
    "timestamp",
    "@timestamp",
    "EdgeStartTimestamp",
    "start_time",
];
const ADDRESS: &[&str] = &[
    "client_ip",
    "remote_ip",
    "remote_addr",
    "ClientHost",
    "ClientIP",
    "downstream_remote_address",
    "ip",
];
const METHOD: &[&str] = &["method", "request_method", "RequestMethod", "ClientRequestMethod"];
const TARGET: &[&str] = &[
    "request_uri",
    "uri",
    "RequestPath",
    "ClientRequestURI",
    "ClientRequestPath",
    "x-envoy-origin-path",
    "path",
    "url",
];
const HOST: &[&str] = &["host", "RequestHost", "ClientRequestHost", ":authority", "authority"];
const STATUS: &[&str] = &[
    "status",
    "DownstreamStatus",
    "status_code",
    "EdgeResponseStatus",
    "response_code",
    "response",
];
/// Seconds since the epoch reach this in the year 5138.
const LATEST: f64 = 1e11;

/// Reads a JSON line. If it only wraps another log line, as Docker's do, `unwrapped` reads that
/// one.
pub(super) fn parse(
    line: &str,
    unwrapped: fn(&str) -> Result<Entry, Unreadable>,
) -> Result<Entry, Unreadable> {
    let top =
        serde_json::from_str::<Object<'_>>(line).map_err(|_| "it isn't a whole JSON object")?;
    // Docker wraps each line of a container's output.
    if let Some(line) = top.text(&["log"])
        && top.get("stream").is_some()
    {
        return unwrapped(line.trim());
    }
    let inner = top.object("request");
    let request = inner.as_ref().unwrap_or(&top);
    let time = top.text(TIME).and_then(|time| moment(&time)).ok_or("it has no time")?;
    let address = request.text(ADDRESS).ok_or("it has no client address")?;
    let status = top.text(STATUS).unwrap_or_default();
    // Traefik may log the whole chain of addresses here. The last one is the peer.
    let address = address.rsplit(',').next().unwrap_or_default().trim();
    let mut entry = match (top.text(&["request"]), request.text(METHOD), request.text(TARGET)) {
        (Some(line), ..) if line.contains(' ') => {
            Entry::new(time, address, split_request(&line)?, &status)?
        }
        (line, Some(method), target) => {
            let target = target.or(line).ok_or("it has no path")?;
            Entry::new(time, address, (&method, &target), &status)?
        }
        _ => return Err("it has no request"),
    };

    // A plain `host` beside nginx's `http_host` may be the server's own name.
    if top.get("http_host").is_none()
        && let Some(host) = request.text(HOST)
    {
        entry.record("host", &host);
    }
    if let Some(headers) = request.object("headers") {
        entry.has_all_headers = true;
        for (name, lines) in headers.0 {
            if !entry.has_all_headers {
                break;
            }
            let lines: Vec<Text<'_>> = serde_json::from_str(lines.get()).unwrap_or_default();
            entry.record(&name.0, &lines.iter().map(|line| &*line.0).collect::<Vec<_>>().join(","));
        }
    }
    for (Text(key), value) in &top.0 {
        let of_nginx = key.strip_prefix("http_").map(|name| name.replace('_', "-"));
        let of_traefik =
            || key.strip_prefix("request_").filter(|n| n.starts_with(char::is_uppercase));
        let name = match &**key {
            "user_agent" | "user-agent" | "agent" | "ClientRequestUserAgent" => Some("user-agent"),
            "referer" | "referrer" | "ClientRequestReferer" => Some("referer"),
            "x_forwarded_for" | "x-forwarded-for" => Some("x-forwarded-for"),
            _ => of_nginx.as_deref().or_else(of_traefik),
        };
        if let Some((name, value)) = name.and_then(|name| Some((name, text(value)?)))
            && value != "REDACTED"
        {
            entry.record(name, &value);
        }
    }
    Ok(entry)
}

/// The member with this `name`, or at a dotted path such as `user.id`. For a list, its first item.
pub(super) fn member<'a>(json: &'a str, name: &str) -> Option<Cow<'a, str>> {
    let object = serde_json::from_str::<Object<'_>>(json).ok()?;
    let Some(value) = object.get(name) else {
        let (outer, rest) = name.split_once('.')?;
        return member(object.get(outer)?.get(), rest);
    };
    text(value).or_else(|| text(serde_json::from_str::<Vec<&RawValue>>(value.get()).ok()?.first()?))
}

/// Reads a time: text, or a Unix time in seconds, milliseconds, microseconds or nanoseconds.
fn moment(text: &str) -> Option<Millis> {
    let Ok(number) = text.parse::<f64>() else { return parse_time(text) };
    let mut seconds = [1.0, 1e3, 1e6, 1e9].into_iter().map(|scale| number / scale);
    seconds
        .find(|seconds| (0.0..LATEST).contains(seconds))
        .map(|seconds| (seconds * 1e3).round() as Millis)
}

/// A string, or a number as it is written.
fn text(value: &RawValue) -> Option<Cow<'_, str>> {
    match value.get() {
        number if number.starts_with(|c: char| c.is_ascii_digit()) => Some(number.into()),
        other => serde_json::from_str(other).ok().map(|Text(text)| text),
    }
}

#[derive(serde::Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// A JSON object whose values are parsed only on demand, since most are never needed.
struct Object<'a>(Vec<(Text<'a>, &'a RawValue)>);

impl<'a> Object<'a> {
    fn get(&self, name: &str) -> Option<&'a RawValue> {
        self.0.iter().find(|(Text(key), _)| key.eq_ignore_ascii_case(name)).map(|&(_, value)| value)
    }

    fn text(&self, names: &[&str]) -> Option<Cow<'a, str>> {
        names.iter().find_map(|name| text(self.get(name)?).filter(|text| !text.is_empty()))
    }

    fn object(&self, name: &str) -> Option<Self> {
        serde_json::from_str(Some(self.get(name)?.get()).filter(|raw| raw.starts_with('{'))?).ok()
    }
}

impl<'a> Deserialize<'a> for Object<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Object(Vec::with_capacity(32)))
    }
}

impl<'a> Visitor<'a> for Object<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
