//! Passes: signed proof that a client has solved a challenge. No store keeps them.
//!
//! A pass is 39 bytes in unpadded URL-safe base64: the version, 16 of a random id, 6 of the expiry
//! in milliseconds, and the first 16 of an HMAC-SHA-256 of all that. If the id's top 32 bits are
//! set, the pass shares the quota of the address that shows it.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use weirlock_core::time::{DAY, Millis, SECOND};
use weirlock_core::{HeaderValue, Policy, Request, Subject};

use super::keyring::Keyring;
use crate::random::random;

const VERSION: u8 = 1;
const SIGNED_BYTES: usize = 23;
const BYTES: usize = SIGNED_BYTES + 16;
const PURPOSE: &str = "pass";
const COOKIE: &str = "weirlock_pass";
/// For this long after its end, a pass still serves a page that is open.
const GRACE: Millis = DAY;

/// A pass whose signature is right.
pub(crate) struct Pass {
    pub(crate) holder: Subject,
    pub(crate) has_ended: bool,
}

pub(super) fn signature(key: &str, signed: &[u8]) -> Hmac<Sha256> {
    Hmac::new_from_slice(key.as_bytes()).expect("any length will do").chain_update(signed)
}

pub(super) fn issue(keyring: &Keyring, expires: Millis, is_shared: bool) -> String {
    let id = if is_shared { random() | u128::MAX << 96 } else { random() & !(1 << 96) };
    let signed = [&[VERSION][..], &id.to_le_bytes(), &expires.to_le_bytes()[..6]].concat();
    let tag = signature(&keyring.signing(PURPOSE), &signed).finalize().into_bytes();
    BASE64_URL_SAFE_NO_PAD.encode([&signed, &tag[..BYTES - SIGNED_BYTES]].concat())
}

pub(super) fn verify(keyring: &Keyring, pass: &[u8], now: Millis) -> Option<Pass> {
    let mut bytes = [0; BYTES];
    let length = BASE64_URL_SAFE_NO_PAD.decode_slice(pass, &mut bytes).ok()?;
    let (signed, tag) = bytes.split_at(SIGNED_BYTES);
    let (id, expires) = signed[1..].split_first_chunk()?;
    let expires = expires.iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte));
    let is_signed_with = |key: String| signature(&key, signed).verify_truncated_left(tag).is_ok();
    let is_valid = (length, signed[0]) == (BYTES, VERSION)
        && now < expires + GRACE
        && keyring.accepted(PURPOSE).any(is_signed_with);
    let holder = Subject::pass(u128::from_le_bytes(*id));
    is_valid.then_some(Pass { holder, has_ended: now >= expires })
}

/// Cookies don't tell ports apart, so each named app on a host has its own.
fn cookie_name(policy: &Policy) -> String {
    policy.storage.name.as_ref().map_or(COOKIE.into(), |name| format!("{COOKIE}_{name}"))
}

/// Where a browser is to keep a pass.
pub(super) struct CookieJar<'a> {
    pub(super) host: &'a str,
    pub(super) is_secure: bool,
    /// Whether the page is inside another site's, where ordinary cookies are dropped.
    pub(super) is_framed: bool,
    /// Whether a page has earned the pass, and so may need it for its [`GRACE`].
    pub(super) is_a_pages: bool,
}

pub(super) fn cookie(policy: &Policy, pass: &str, jar: &CookieJar<'_>) -> String {
    let name = cookie_name(policy);
    let grace = if jar.is_a_pages { GRACE } else { 0 };
    let seconds = (policy.challenges.pass_lifetime + grace).div_ceil(SECOND);
    let scope = match (jar.is_secure, jar.is_framed) {
        (true, true) => "SameSite=None; Secure; Partitioned",
        (true, false) => "SameSite=Lax; Secure",
        (false, _) => "SameSite=Lax",
    };
    // A browser drops a cookie for a domain that the page is not in.
    let host = format!(".{}", jar.host.to_ascii_lowercase());
    let domain = policy.challenges.cookie_domain.iter().find(|d| host.ends_with(&format!(".{d}")));
    let domain = domain.map(|domain| format!("; Domain={domain}")).unwrap_or_default();
    format!("{name}={pass}; Max-Age={seconds}; Path=/; HttpOnly; {scope}{domain}")
}

/// The passes that `request` shows, joined by commas: its header's, then its cookie's.
pub(super) fn shown_by(request: &impl Request, policy: &Policy) -> Option<HeaderValue> {
    let mut shown = request.header("weirlock-pass");
    for cookie in request.header("cookie").iter().flat_map(|all| all.split(|b| b";,".contains(b))) {
        let Some(rest) = cookie.trim_ascii().strip_prefix(COOKIE.as_bytes()) else { continue };
        let rest = match &policy.storage.name {
            Some(name) => {
                rest.strip_prefix(b"_").and_then(|rest| rest.strip_prefix(name.as_bytes()))
            }
            None => Some(rest),
        };
        if let Some(pass) = rest.and_then(|rest| rest.strip_prefix(b"=")) {
            shown.iter_mut().for_each(|earlier| earlier.push(b','));
            shown.get_or_insert_default().extend_from_slice(pass);
        }
    }
    shown
}
