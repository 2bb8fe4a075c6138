//! What HTTP requires of a request's head, beyond what hyper checks.

use http::uri::{Authority, Scheme};
use http::{HeaderMap, Request, Uri, Version, header};

use crate::reply::{FullResponse, problem};

pub(super) const MAX_HEAD_LENGTH: usize = 64 << 10;

/// The response to a head that can't be served.
pub(super) fn refusal<B>(request: &Request<B>) -> Option<FullResponse> {
    // hyper checks its own size limit only between reads, so a longer head can get through.
    if length(request) > MAX_HEAD_LENGTH {
        Some(problem(431, "A request's head is 64 KB at most"))
    } else if !has_one_host(request) {
        Some(problem(400, "A request needs one valid Host header"))
    } else if has_unknown_coding(request.headers()) {
        Some(problem(501, "Transfer-Encoding can only be chunked"))
    } else {
        None
    }
}

/// Whether a body has a transfer coding that hyper doesn't undo, such as `gzip`.
pub(crate) fn has_unknown_coding(headers: &HeaderMap) -> bool {
    let mut lines = headers.get_all(header::TRANSFER_ENCODING).into_iter();
    let Some(first) = lines.next() else { return false };
    !first.as_bytes().eq_ignore_ascii_case(b"chunked") || lines.next().is_some()
}

/// Gives the target the scheme `https`, as it has in HTTP/2.
pub(super) fn mark_as_secure<B>(request: &mut Request<B>) {
    let mut parts = request.uri().clone().into_parts();
    let host = || Authority::try_from(request.headers().get(header::HOST)?.as_bytes()).ok();
    parts.authority = parts.authority.or_else(host);
    parts.scheme = Some(Scheme::HTTPS);
    if let Ok(uri) = Uri::from_parts(parts) {
        *request.uri_mut() = uri;
    }
}

fn length<B>(request: &Request<B>) -> usize {
    let lines = request.headers().iter().map(|(name, value)| name.as_str().len() + value.len() + 4);
    lines.sum::<usize>() + request.uri().path_and_query().map_or(0, |target| target.as_str().len())
}

fn has_one_host<B>(request: &Request<B>) -> bool {
    let mut lines = request.headers().get_all(header::HOST).into_iter();
    match (lines.next(), request.version()) {
        (Some(host), _) => is_host(host.as_bytes()) && lines.next().is_none(),
        (None, Version::HTTP_11) => false,
        (None, Version::HTTP_2) => request.uri().authority().is_some(),
        (None, _) => true,
    }
}

/// Whether `text` is a name or an address, with an optional port.
fn is_host(text: &[u8]) -> bool {
    let (name, port) = match text.iter().rposition(|byte| !byte.is_ascii_digit()) {
        Some(colon) if text[colon] == b':' => text.split_at(colon),
        _ => (text, &[][..]),
    };
    let is_in_names = |byte: &u8| byte.is_ascii_alphanumeric() || b"-._~%!$&'()*+;=".contains(byte);
    let is_valid = match name {
        [b'[', address @ .., b']'] => address.iter().all(|byte| *byte == b':' || is_in_names(byte)),
        _ => !name.is_empty() && name.iter().all(is_in_names),
    };
    is_valid && port.len() <= ":65535".len()
}
