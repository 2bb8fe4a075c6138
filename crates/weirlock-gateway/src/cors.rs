//! Letting a page on another origin read the responses that the gateway gives in the upstream's place.
//!
//! Any page may read one if it has sent no cookies. A page that has sent cookies may only if the
//! upstream has let that origin read such responses of its own.

use std::collections::HashSet;
use std::sync::{Mutex, PoisonError};

use http::{HeaderValue, Response, header};

/// When there are more, all are forgotten, and learnt again.
const MAX_ORIGINS: usize = 1000;
const MAX_ORIGIN_LENGTH: usize = 300;

/// In the extensions of the upstream's response to a request that has an `Origin`.
#[derive(Clone, Copy)]
pub(crate) struct FromUpstream;

/// The origins that the upstream trusts with credentials.
#[derive(Default)]
pub(crate) struct Origins(Mutex<HashSet<Box<[u8]>>>);

impl Origins {
    /// Learns from the upstream's `response` to a page on this `origin`, or opens a refusal to it.
    pub(crate) fn apply<B>(&self, origin: HeaderValue, response: &mut Response<B>) {
        let mut trusted = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let is_trusted = trusted.contains(origin.as_bytes());
        if response.extensions().get::<FromUpstream>().is_some() {
            if !is_trusted
                && origin.len() <= MAX_ORIGIN_LENGTH
                && allows_credentials(response, &origin)
            {
                if trusted.len() == MAX_ORIGINS {
                    trusted.clear();
                }
                trusted.insert(origin.as_bytes().into());
            }
        } else if is_trusted && response.status().as_u16() >= 400 {
            let headers = response.headers_mut();
            headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
            headers
                .insert(header::ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
        } else {
            open_to_all(response);
        }
    }
}

/// Lets any page read a refusal, unless it has sent cookies. No cache keeps a refusal.
pub(crate) fn open_to_all<B>(response: &mut Response<B>) {
    if response.status().as_u16() >= 400 {
        let anyone = HeaderValue::from_static("*");
        response.headers_mut().insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, anyone);
    }
}

fn allows_credentials<B>(response: &Response<B>, origin: &HeaderValue) -> bool {
    let header = |name| response.headers().get(name);
    header(header::ACCESS_CONTROL_ALLOW_ORIGIN) == Some(origin)
        && header(header::ACCESS_CONTROL_ALLOW_CREDENTIALS).is_some_and(|value| value == "true")
}
