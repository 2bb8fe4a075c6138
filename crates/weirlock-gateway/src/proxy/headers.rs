//! What a proxy must change in a message's headers.

use std::net::SocketAddr;

use http::Version;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::request::Parts;
use smallvec::SmallVec;
use weirlock::door::{IDENTITY_HEADERS, add_identity};
use weirlock_core::{Peer, Policy};

use crate::server::OverTls;

pub(crate) const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
/// How many the gateway adds to most requests.
const ADDED_HEADERS: usize = 7;

/// Prepares a request's headers for the upstream. Returns whether it opens a WebSocket.
pub(super) fn for_upstream(parts: &mut Parts, policy: &Policy, rewrites_host: bool) -> bool {
    let peer =
        parts.extensions.get::<SocketAddr>().expect("the server names it").ip().to_canonical();
    let headers = &mut parts.headers;
    // Any other protocol, such as h2c, could carry requests past the limits.
    let upgrade =
        if parts.version == Version::HTTP_11 { headers.get(header::UPGRADE) } else { None };
    let is_websocket =
        upgrade.is_some_and(|name| name.as_bytes().eq_ignore_ascii_case(b"websocket"));
    let takes_trailers =
        listed(headers, header::TE).any(|name| name.eq_ignore_ascii_case("trailers"));
    // Taken first, as `Connection` may name it: the upstream must get the host that was judged.
    let named =
        parts.uri.authority().and_then(|name| name.as_str().rsplit('@').next()?.parse().ok());
    let host: Option<HeaderValue> = named.or_else(|| headers.get(header::HOST).cloned());
    strip_hop_by_hop(headers, is_websocket);
    let is_proxys =
        |name: &str| is_forwarding(name) || policy.proxy_headers().any(|own| spells(name, own));
    let is_trusted = policy.trusts(Peer::Address(peer));
    remove_where(headers, |name| is_identity(name) || !is_trusted && is_proxys(name));
    // hyper sends only the trailers that are announced, and some servers take those for headers.
    let is_credential = |name: &str| policy.credential_headers().any(|own| spells(name, own));
    let is_judged = |name: &str| is_identity(name) || is_proxys(name) || is_credential(name);
    if listed(headers, header::TRAILER).any(|name| is_judged(&name.to_ascii_lowercase())) {
        headers.remove(header::TRAILER);
    }
    if !is_websocket && (takes_trailers || policy.has_cost_headers) {
        headers.insert(header::TE, HeaderValue::from_static("trailers"));
        headers.insert(header::CONNECTION, HeaderValue::from_static("te"));
    }

    if policy.identifies() {
        // Remove look-alikes of credential headers, such as `x_api_key` for `x-api-key`. The app
        // could read one as a credential that the limiter hasn't seen.
        let is_clients = |own: &&str| policy.proxy_headers().all(|proxys| proxys != *own);
        let is_twin = |name: &str| {
            policy
                .credential_headers()
                .filter(is_clients)
                .any(|own| name != own && spells(name, own))
        };
        remove_where(headers, is_twin);
    }
    headers.reserve(ADDED_HEADERS);
    if let Some(host) = host {
        headers.entry(FORWARDED_HOST).or_insert_with(|| host.clone());
        headers.insert(header::HOST, host);
    }
    if rewrites_host {
        headers.remove(header::HOST);
    }
    let scheme = if parts.extensions.get::<OverTls>().is_some() { "https" } else { "http" };
    headers.entry(FORWARDED_PROTO).or_insert(HeaderValue::from_static(scheme));
    let via = match parts.version {
        Version::HTTP_2 => "2 weirlock",
        Version::HTTP_11 => "1.1 weirlock",
        _ => "1.0 weirlock",
    };
    headers.append(header::VIA, HeaderValue::from_static(via));
    add_identity(parts.extensions.get().expect("the layer has seen the request"), headers);
    let peer = peer.to_string();
    join(headers, FORWARDED_FOR, b", ", Some(peer.as_bytes()));
    // HTTP/2 may split `Cookie` into several headers, but HTTP/1.1 allows only one.
    if parts.version == Version::HTTP_2 {
        join(headers, header::COOKIE, b"; ", None);
    }
    is_websocket
}

/// Removes the headers that are about one connection, and any that `Connection` names.
pub(super) fn strip_hop_by_hop(headers: &mut HeaderMap, is_websocket: bool) {
    let is_option =
        |name: &str| ["keep-alive", "close"].iter().any(|n| n.eq_ignore_ascii_case(name));
    let named = listed(headers, header::CONNECTION).filter(|name| !is_option(name));
    let named: Vec<HeaderName> = named.filter_map(|name| name.parse().ok()).collect();
    named.into_iter().for_each(|name| drop(headers.remove(name)));
    remove_where(headers, is_hop_by_hop);
    if is_websocket {
        headers.insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
        headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
    }
}

/// `Expect` is included because the gateway's own server has already answered it.
fn is_hop_by_hop(name: &str) -> bool {
    matches!(
        name,
        "connection"
            | "keep-alive"
            | "proxy-connection"
            | "proxy-authenticate"
            | "proxy-authorization"
            | "te"
            | "transfer-encoding"
            | "upgrade"
            | "expect"
    )
}

/// The items of a header that is a list.
fn listed(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let lines = headers.get_all(name).into_iter().filter_map(|line| line.to_str().ok());
    lines.flat_map(|line| line.split(',')).map(str::trim)
}

fn is_identity(name: &str) -> bool {
    name.starts_with("weirlock") && IDENTITY_HEADERS.iter().any(|own| spells(name, own.as_str()))
}

fn is_forwarding(name: &str) -> bool {
    name.get(..12).is_some_and(|start| spells(start, "x-forwarded-"))
        || name == "forwarded"
        || spells(name, "x-real-ip")
}

/// Whether two header names are equal if `_` counts as `-`, as it does in WSGI and CGI.
fn spells(name: &str, wanted: &str) -> bool {
    let plain = |byte| if byte == b'_' { b'-' } else { byte };
    name.len() == wanted.len() && name.bytes().map(plain).eq(wanted.bytes().map(plain))
}

fn remove_where(headers: &mut HeaderMap, is_unwanted: impl Fn(&str) -> bool) {
    let unwanted: Vec<_> =
        headers.keys().filter(|name| is_unwanted(name.as_str())).cloned().collect();
    unwanted.into_iter().for_each(|name| drop(headers.remove(name)));
}

/// Joins all headers with this `name` into one, and appends `more`.
fn join(headers: &mut HeaderMap, name: HeaderName, separator: &[u8], more: Option<&[u8]>) {
    let mut lines = headers.get_all(&name).into_iter().map(HeaderValue::as_bytes).chain(more);
    let Some(first) = lines.next() else { return };
    let mut joined = SmallVec::<[u8; 128]>::from_slice(first);
    for line in lines {
        joined.extend_from_slice(separator);
        joined.extend_from_slice(line);
    }
    headers.insert(name, HeaderValue::from_bytes(&joined).expect("each part was valid"));
}
