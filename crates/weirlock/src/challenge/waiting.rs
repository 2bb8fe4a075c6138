//! Earning a pass by waiting, for a browser without JavaScript.
//!
//! The page refreshes to `wait?TICKET`. A ticket is signed and not stored. It holds a nonce, the
//! time from which it is valid, and the path to return to, so nobody can make it redirect to
//! another site.
//!
//! A refresh counts as the site's own request, and so does a redirect that follows it. So the ticket
//! also says whether the challenged request was the site's own. If not, the browser returns from a
//! sandboxed page, which makes the request cross-site.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use hmac::Mac;
use html_escape::encode_quoted_attribute;
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use weirlock_core::time::{Millis, SECOND};
use weirlock_core::{Charge, Policy, Request, Subject, encoded_path, is_from_own_page};

use super::keyring::Keyring;
use super::submission::{SOLUTIONS, without_port};
use super::{Gate, pass, work};
use crate::page::Page;
use crate::random::random;
use crate::reply::Reply;

const UNPRINTABLE: &AsciiSet = &CONTROLS.add(b' ');
/// Changes with the layout of a ticket, so that no version misreads the tickets of another.
const PURPOSE: &str = "ticket 2";
const TAG_BYTES: usize = 16;
const MAX_TARGET_LENGTH: usize = 2000;
/// Added to the query once the cookie is set. If such a request has no pass, the browser blocks
/// cookies.
const SENT: &str = "&sent";

pub(super) struct Ticket {
    nonce: u128,
    ready_at: Millis,
    is_own_request: bool,
    /// Empty for a form, which a redirect can't send again.
    target: String,
}

impl Ticket {
    pub(super) fn new(request: &impl Request, ready_at: Millis) -> Self {
        let path = encoded_path(request);
        let query = request.query();
        let target = match percent_encode(&query, UNPRINTABLE).to_string() {
            _ if !matches!(request.method(), "GET" | "HEAD") => String::new(),
            query if path.len() + query.len() > MAX_TARGET_LENGTH => "/".into(),
            query if query.is_empty() => path,
            query => format!("{path}?{query}"),
        };
        Self { nonce: random(), ready_at, is_own_request: is_own_request(request), target }
    }

    pub(super) fn signed(&self, keyring: &Keyring) -> String {
        let nonce = self.nonce.to_le_bytes();
        let ready_at = self.ready_at.to_le_bytes();
        let is_own_request = [u8::from(self.is_own_request)];
        let fields = [&nonce[..], &ready_at, &is_own_request, self.target.as_bytes()].concat();
        let tag = pass::signature(&keyring.signing(PURPOSE), &fields).finalize().into_bytes();
        BASE64_URL_SAFE_NO_PAD.encode([&tag[..TAG_BYTES], &fields].concat())
    }

    fn verify(keyring: &Keyring, text: &str) -> Option<Self> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(text).ok()?;
        let (tag, fields) = bytes.split_at_checked(TAG_BYTES)?;
        let has_signed =
            |key: &String| pass::signature(key, fields).verify_truncated_left(tag).is_ok();
        keyring.accepted(PURPOSE).find(has_signed)?;
        let (nonce, rest) = fields.split_first_chunk()?;
        let (ready_at, rest) = rest.split_first_chunk()?;
        let (is_own_request, target) = rest.split_first()?;
        Some(Self {
            nonce: u128::from_le_bytes(*nonce),
            ready_at: Millis::from_le_bytes(*ready_at),
            is_own_request: *is_own_request == 1,
            target: String::from_utf8(target.into()).ok()?,
        })
    }
}

impl Gate {
    /// The work that answers a browser that has come with a ticket. It may block for the store.
    pub(super) fn redeem(
        &self,
        policy: &Arc<Policy>,
        request: &impl Request,
    ) -> Box<dyn FnOnce() -> Reply + Send> {
        let gate = self.clone();
        let page = Page::new(policy, request);
        let policy = policy.clone();
        let query = String::from_utf8_lossy(&request.query()).into_owned();
        let has_pass = self.has_valid_pass(&policy, request);
        let host =
            String::from_utf8_lossy(&request.header("host").unwrap_or_default()).into_owned();
        let is_secure = request.claims_https();
        let may_refresh = is_own_request(request);
        Box::new(move || {
            let keyring = gate.keyring(&policy);
            let now = gate.decider.host.clock.now();
            let Some(ticket) = Ticket::verify(&keyring, query.trim_end_matches(SENT)) else {
                return page.saying(400, "rejected_heading", "rejected");
            };
            let leave = |heading, text| match &*ticket.target {
                "" => page.saying(200, heading, text),
                target if ticket.is_own_request => redirect(target.into()),
                target => cross_site_redirect(&page, target),
            };
            if has_pass {
                return leave("unsent_heading", "go_back");
            } else if query.ends_with(SENT) {
                // A reload of this page starts again, because cookies may be allowed by then.
                if gate.use_up(!ticket.nonce) == Some(false) {
                    return leave("rejected_heading", "rejected");
                }
                let again = format!("{}wait?{query}", page.gate);
                return page.saying_with_link(429, "cookies_heading", "cookies", &again);
            } else if now < ticket.ready_at && !may_refresh {
                // Another site may link to a ticket that it has fetched. A refresh would turn that
                // link into the site's own request for the ticket's target.
                return page.saying(400, "rejected_heading", "rejected");
            } else if now < ticket.ready_at {
                let seconds = (ticket.ready_at - now).div_ceil(SECOND).to_string();
                return page.saying(429, "check_heading", "checking").with("refresh", seconds);
            }
            let is_fresh = now < ticket.ready_at + work::LIFETIME;
            match if is_fresh { gate.use_up(ticket.nonce) } else { Some(false) } {
                Some(true) => {}
                // The page that it came from gives it a new ticket.
                Some(false) => return leave("rejected_heading", "rejected"),
                None => return page.outage(503),
            }
            gate.decider.host.metrics().submission("passed");
            // Waiting costs a bot nothing, so it earns no quota.
            let pass = pass::issue(&keyring, now + policy.challenges.pass_lifetime, true);
            let jar = pass::CookieJar {
                host: without_port(&host),
                is_secure,
                is_framed: false,
                is_a_pages: true,
            };
            redirect(format!("{}wait?{query}{SENT}", page.gate))
                .with("set-cookie", pass::cookie(&policy, &pass, &jar))
        })
    }

    /// Whether this is the nonce's first use, if the store can say.
    fn use_up(&self, nonce: u128) -> Option<bool> {
        let charge = Charge::new(Subject::of(&format!("{nonce:x}"), 128), &SOLUTIONS, 1);
        let (plan, outcome) = self.decider.count_blocking([charge].into_iter().collect())?;
        Some(plan.obstacle(&outcome, false).is_none())
    }
}

/// Whether the site's own page or the person, by typing the URL, is known to have made `request`.
fn is_own_request(request: &impl Request) -> bool {
    match request.header("sec-fetch-site") {
        Some(site) => matches!(&site[..], b"same-origin" | b"none"),
        None => is_from_own_page(request),
    }
}

/// A page that belongs to no site, and refreshes to `target`.
pub(super) fn cross_site_redirect(page: &Page, target: &str) -> Reply {
    let url = encode_quoted_attribute(target);
    let label = encode_quoted_attribute(page.texts().get("opening").unwrap_or_default());
    // Not a `Refresh` header: Firefox sends that request as same-origin, despite the sandbox.
    let refresh = format!(r#"<meta http-equiv="refresh" content="0; url={url}">"#);
    let body = format!(r#"<!doctype html>{refresh}<a href="{url}">{label}</a>"#);
    // Browsers follow a refresh in a sandbox only with `allow-scripts`.
    let policy = "default-src 'none'; sandbox allow-scripts allow-downloads";
    Reply::new(200, "text/html; charset=utf-8", body)
        .with("content-security-policy", policy)
        .with("referrer-policy", "no-referrer")
}

fn redirect(location: String) -> Reply {
    Reply::new(303, "text/plain", "").with("location", location)
}
