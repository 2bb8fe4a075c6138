//! One request, as a log records it.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use weirlock_core::time::Millis;
use weirlock_core::{Caller, HeaderValue, Peer, Request};

/// Why a line can't be read.
pub(crate) type Unreadable = &'static str;

/// The most bytes kept of a path or a header, since thousands of entries wait in memory for
/// sorting.
const MAX_TEXT_LENGTH: usize = 2048;
/// The most bytes kept of all of an entry's headers, counting 80 bytes of overhead for each.
const ROOM_FOR_HEADERS: usize = 12 << 10;

#[derive(Debug)]
pub(crate) struct Entry {
    /// Which of the logs it is from.
    pub(crate) log: usize,
    pub(crate) line: u64,
    pub(crate) time: Millis,
    pub(crate) status: u16,
    /// Who sent it, if the log has a field for that.
    pub(crate) caller: Option<Box<Caller>>,
    peer: Peer,
    method: String,
    path: String,
    query: Box<str>,
    /// Headers by lower-case name. `None` means that the log shows that the header wasn't sent.
    headers: Vec<(Box<str>, Option<HeaderValue>)>,
    room: usize,
    /// Whether the log records every header that was sent.
    pub(crate) has_all_headers: bool,
}

impl Entry {
    pub(crate) fn new(
        time: Millis,
        address: &str,
        (method, target): (&str, &str),
        status: &str,
    ) -> Result<Self, Unreadable> {
        let peer = match Peer::parse(address) {
            _ if address.starts_with("unix:") || address == "@" => Peer::UnixSocket,
            Peer::Unknown => return Err("it has no client address"),
            peer => peer,
        };
        let (host, path) = match target.split_once("://") {
            Some((_, rest)) if !target.starts_with('/') => {
                rest.find('/').map_or((rest, "/"), |at| rest.split_at(at))
            }
            _ => ("", target),
        };
        if !(1..=32).contains(&method.len())
            || !method.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-')
        {
            return Err("its request isn't HTTP");
        }
        let query = shortened(path.split_once('?').map_or("", |(_, query)| query)).into();
        let path = path.split(['?', '#']).next().unwrap_or_default();
        let mut entry = Self {
            log: 0,
            line: 0,
            time,
            status: match status {
                // Proxies write these where the client left before any answer.
                "-" | "-1" | "0" | "000" => 499,
                _ => status.parse().map_err(|_| "it has no status")?,
            },
            caller: None,
            peer,
            method: method.to_ascii_uppercase(),
            path: percent_decode_str(shortened(path)).decode_utf8_lossy().into(),
            query,
            headers: Vec::new(),
            room: ROOM_FOR_HEADERS,
            has_all_headers: false,
        };
        if !host.is_empty() {
            entry.record("host", host);
        }
        Ok(entry)
    }

    /// Records a header. Logs write `-`, or nothing, for a header that wasn't sent.
    pub(crate) fn record(&mut self, name: &str, value: &str) {
        // Keep the end of a long value: in `X-Forwarded-For`, the last addresses are what count.
        let tail = &value[value.ceil_char_boundary(value.len().saturating_sub(MAX_TEXT_LENGTH))..];
        let value = if name.eq_ignore_ascii_case("user-agent") { shortened(value) } else { tail };
        let Some(room) = self.room.checked_sub(name.len() + value.len() + 80) else {
            self.has_all_headers = false;
            return;
        };
        self.room = room;
        let value = Some(value).filter(|value| !matches!(*value, "" | "-"));
        self.headers.push((name.to_ascii_lowercase().into(), value.map(|v| v.as_bytes().into())));
    }
}

fn shortened(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_TEXT_LENGTH)]
}

/// The method and the target in a request line.
pub(crate) fn split_request(line: &str) -> Result<(&str, &str), Unreadable> {
    let (method, rest) = line.split_once(' ').ok_or("its request isn't HTTP")?;
    Ok((method, rest.rsplit_once(" HTTP/").map_or(rest, |(target, _)| target)))
}

impl Request for Entry {
    fn method(&self) -> &str {
        &self.method
    }

    fn path(&self) -> &str {
        &self.path
    }

    fn query(&self) -> Cow<'_, [u8]> {
        self.query.as_bytes().into()
    }

    fn peer(&self) -> Peer {
        self.peer
    }

    fn header(&self, name: &str) -> Option<HeaderValue> {
        self.headers.iter().find(|(known, _)| **known == *name)?.1.clone()
    }

    fn records(&self, name: &str) -> bool {
        self.has_all_headers || self.headers.iter().any(|(known, _)| **known == *name)
    }
}
