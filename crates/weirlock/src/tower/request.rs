use std::borrow::Cow;
use std::net::SocketAddr;

use http::header::HOST;
use http::request::Parts;
use percent_encoding::percent_decode_str;
use weirlock_core::{HeaderValue, Peer, Request};

/// A request's head, as the engine reads it.
pub(crate) struct Head<'a> {
    parts: &'a Parts,
    path: Cow<'a, str>,
    with_encoded_slashes: Option<String>,
    pub(super) has_body: bool,
}

impl<'a> Head<'a> {
    pub(crate) fn new(parts: &'a Parts) -> Self {
        let uri = &parts.uri;
        // A nested axum router removes its prefix from `uri`, and rules need the full path.
        #[cfg(feature = "axum")]
        let uri = parts.extensions.get().map_or(uri, |axum::extract::OriginalUri(uri)| uri);
        let decode = |text| percent_decode_str(text).decode_utf8_lossy();
        let raw = uri.path();
        let path = decode(uri.path());
        let with_encoded_slashes = (matches!(path, Cow::Owned(_))
            && (raw.contains("%2F") || raw.contains("%2f")))
        .then(|| {
            raw.split('/')
                .map(|segment| decode(segment).replace('/', "%2F"))
                .collect::<Vec<_>>()
                .join("/")
        });
        Self { parts, path, with_encoded_slashes, has_body: false }
    }

    /// The host in the request's target, unless a `Host` header says the same. HTTP/2 sends only
    /// this one. If the two differ, an app may go by either, so both count.
    fn host_in_target(&self) -> Option<&[u8]> {
        let host = self.parts.uri.authority()?.as_str().rsplit('@').next()?.as_bytes();
        let is_repeated = self.parts.headers.get(HOST).is_some_and(|header| header == host);
        (!is_repeated).then_some(host)
    }
}

impl Request for Head<'_> {
    fn method(&self) -> &str {
        self.parts.method.as_str()
    }

    fn path(&self) -> &str {
        &self.path
    }

    fn query(&self) -> Cow<'_, [u8]> {
        self.parts.uri.query().unwrap_or_default().as_bytes().into()
    }

    fn path_with_encoded_slashes(&self) -> Option<&str> {
        self.with_encoded_slashes.as_deref()
    }

    fn peer(&self) -> Peer {
        let peer = self.parts.extensions.get::<SocketAddr>();
        #[cfg(feature = "axum")]
        let peer = peer
            .or_else(|| self.parts.extensions.get().map(|axum::extract::ConnectInfo(peer)| peer));
        peer.map_or(Peer::Unknown, |peer| Peer::Address(peer.ip()))
    }

    fn is_secure(&self) -> bool {
        self.parts.uri.scheme_str() == Some("https")
    }

    fn has_body(&self) -> bool {
        self.has_body
    }

    fn each_header(&self, visit: &mut dyn FnMut(&[u8], &[u8])) {
        if let Some(host) = self.host_in_target() {
            visit(b"host", host);
        }
        self.parts.headers.iter().for_each(|(name, value)| visit(name.as_ref(), value.as_ref()));
    }

    fn header(&self, name: &str) -> Option<HeaderValue> {
        let in_target = if name == "host" { self.host_in_target() } else { None };
        // Among a request's few headers, a search costs less than parsing and hashing `name`.
        let named =
            self.parts.headers.iter().filter(|(key, _)| key.as_str().eq_ignore_ascii_case(name));
        let lines = named.map(|(_, line)| line.as_bytes());
        let mut lines = in_target.into_iter().chain(lines);
        let first = lines.next()?;
        Some(lines.fold(first.into(), |mut joined: HeaderValue, line| {
            joined.push(b',');
            joined.extend_from_slice(line);
            joined
        }))
    }
}
