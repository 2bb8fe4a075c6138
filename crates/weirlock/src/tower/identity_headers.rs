//! The headers that tell an upstream who is calling.

use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{CONTROLS, utf8_percent_encode};

use super::Visit;

/// The names of the headers with the caller, its tier and the client's risk.
pub const IDENTITY_HEADERS: [HeaderName; 3] = [
    HeaderName::from_static("weirlock-caller"),
    HeaderName::from_static("weirlock-tier"),
    HeaderName::from_static("weirlock-risk"),
];

/// Sets the [`IDENTITY_HEADERS`]. An anonymous client has no `Weirlock-Caller`.
pub fn add_identity(visit: &Visit, headers: &mut HeaderMap) {
    let [caller_header, tier_header, risk_header] = IDENTITY_HEADERS;
    let visit = visit.inner();
    match visit.caller() {
        Some(caller) => {
            headers.insert(caller_header, escaped(caller.subject()));
            headers.insert(tier_header, escaped(caller.tier().unwrap_or("default")));
        }
        None => drop(headers.insert(tier_header, HeaderValue::from_static("anonymous"))),
    }
    let risk = match visit.decision().risk.score() {
        0 => HeaderValue::from_static("0"),
        score => u16::from(score).into(),
    };
    headers.insert(risk_header, risk);
}

fn escaped(text: &str) -> HeaderValue {
    utf8_percent_encode(text, CONTROLS).to_string().try_into().expect("it is printable ASCII")
}
