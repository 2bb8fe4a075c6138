//! What a request says, and who sent it: its route, its address, and any verified caller.

pub(crate) mod address_list;
pub(crate) mod caller;
pub(crate) mod client_address;
#[expect(clippy::result_large_err, reason = "an early result may be a caller, which is no error")]
pub(crate) mod credentials;
pub(crate) mod initiator;
pub(crate) mod networks;
pub(crate) mod origins;
pub(crate) mod part;
mod pattern;
pub(crate) mod platform;
pub(crate) mod preflight;
pub(crate) mod proxies;
pub(crate) mod route;
pub(crate) mod routing;
pub(crate) mod subject;

use std::borrow::Cow;
use std::time::Duration;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use smallvec::SmallVec;

use self::client_address::{Peer, ServerTrust};
use self::routing::Routing;

/// What a door knows of a request before the app sees it.
pub trait Request {
    /// The method, such as `GET`.
    fn method(&self) -> &str;
    /// The path, percent-decoded once, without the query.
    fn path(&self) -> &str;
    /// The query, as it was sent.
    fn query(&self) -> Cow<'_, [u8]> {
        Cow::Borrowed(&[])
    }

    /// The prefix under which the app is served, which `path` may or may not start with.
    fn root_path(&self) -> &str {
        ""
    }
    /// The other end of the connection.
    fn peer(&self) -> Peer;
    /// Which proxies the server trusts. It counts only if the policy lists none.
    fn server_trust(&self) -> ServerTrust {
        ServerTrust::Nobody
    }
    /// All lines of the header with this lower-case name, joined by commas.
    fn header(&self, name: &str) -> Option<HeaderValue>;
    /// Calls `visit` with the name and the value of each header line.
    fn each_header(&self, _visit: &mut dyn FnMut(&[u8], &[u8])) {}

    /// Whether the door knows that the request came over HTTPS.
    fn is_secure(&self) -> bool {
        false
    }

    /// Whether the request came over HTTPS, or a proxy says so. A client gains nothing by forging
    /// it.
    fn claims_https(&self) -> bool {
        self.is_secure()
            || self.header("x-forwarded-proto").is_some_and(|p| p.starts_with(b"https"))
    }

    /// Whether a body follows that no header announces, as it may in HTTP/2.
    fn has_body(&self) -> bool {
        false
    }

    /// How long the request has waited inside its server for a worker, if the door can measure that.
    fn queue_time(&self) -> Option<Duration> {
        None
    }

    /// Whether this header would be visible, had it been sent. A replayed log has only a few
    /// headers.
    fn records(&self, _name: &str) -> bool {
        true
    }
    /// If the path had `%2F`, the path with that still encoded. Some routers read it as part of a
    /// segment.
    fn path_with_encoded_slashes(&self) -> Option<&str> {
        None
    }
    /// Whether the app has a route for this request. It may be slow, so it is only called for
    /// likely probes and for odd spellings of a rule's path.
    fn routing(&self) -> Routing {
        Routing::Unknown
    }

    /// The path within the app: without the root path, if it starts with that.
    fn inner_path(&self) -> &str {
        let inner = self.path().strip_prefix(self.root_path());
        inner.filter(|p| p.is_empty() || p.starts_with('/')).unwrap_or(self.path())
    }
}

/// The whole path, percent-encoded as the client most likely sent it. It never starts with `//`, so
/// it can't be read as another site's URL.
pub fn encoded_path(request: &impl Request) -> String {
    const ESCAPED: &AsciiSet = &CONTROLS
        .add(b' ')
        .add(b'"')
        .add(b'#')
        .add(b'%')
        .add(b'<')
        .add(b'>')
        .add(b'?')
        .add(b'\\')
        .add(b'`')
        .add(b'{')
        .add(b'}');
    let path = [request.root_path().trim_end_matches('/'), request.inner_path()].concat();
    format!("/{}", utf8_percent_encode(path.trim_start_matches('/'), ESCAPED))
}

/// A header's value. One address fits without an allocation.
pub type HeaderValue = SmallVec<[u8; 32]>;

impl Request for &dyn Request {
    fn method(&self) -> &str {
        (**self).method()
    }

    fn path(&self) -> &str {
        (**self).path()
    }

    fn query(&self) -> Cow<'_, [u8]> {
        (**self).query()
    }

    fn root_path(&self) -> &str {
        (**self).root_path()
    }

    fn peer(&self) -> Peer {
        (**self).peer()
    }

    fn server_trust(&self) -> ServerTrust {
        (**self).server_trust()
    }

    fn header(&self, name: &str) -> Option<HeaderValue> {
        (**self).header(name)
    }

    fn each_header(&self, visit: &mut dyn FnMut(&[u8], &[u8])) {
        (**self).each_header(visit)
    }

    fn is_secure(&self) -> bool {
        (**self).is_secure()
    }

    fn has_body(&self) -> bool {
        (**self).has_body()
    }

    fn queue_time(&self) -> Option<Duration> {
        (**self).queue_time()
    }

    fn records(&self, name: &str) -> bool {
        (**self).records(name)
    }

    fn path_with_encoded_slashes(&self) -> Option<&str> {
        (**self).path_with_encoded_slashes()
    }

    fn routing(&self) -> Routing {
        (**self).routing()
    }
}
