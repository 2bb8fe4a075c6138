//! URLs in the place of files.

use std::net::IpAddr;

use http::Uri;

use crate::text::Mistake;

/// What a download is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum UrlPurpose {
    /// It is the policy itself.
    Policy,
    /// It has the keys that verify callers.
    Credentials,
    /// It has the keys with which a bot signs its requests.
    KeyDirectory,
    /// Anything else, such as a list of addresses.
    List,
}

/// Whether a file's `name` is a URL.
pub fn is_url(name: &str) -> bool {
    let scheme = name.split_once("://").map_or("", |(scheme, _)| scheme);
    ["http", "https"].iter().any(|known| known.eq_ignore_ascii_case(scheme))
}

/// Requires HTTPS, or HTTP on loopback: an attacker who could alter a download could add their own
/// keys or trusted proxies, and one who could read a request might find a secret in it.
pub fn check(url: &str) -> Result<String, Mistake> {
    let url = url.trim();
    // The HTTP client reads the URL with the same parser.
    let parsed: Uri = url.parse().unwrap_or_default();
    match parsed.scheme_str() {
        Some("https") if parsed.host().is_some_and(|host| !host.is_empty()) => Ok(url.into()),
        Some("http") if is_loopback_url(url) => Ok(url.into()),
        _ => {
            Err(Mistake::new(r#"give a URL that starts with "https://", or "http://" on loopback"#))
        }
    }
}

/// Whether `url` leads to this host.
pub fn is_loopback_url(url: &str) -> bool {
    let parsed: Uri = url.parse().unwrap_or_default();
    let host = parsed.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}
