//! A refusal's status and body.

use serde_json::Value;

use crate::{Decision, Source, Verdict};

/// The media type of a refusal's body.
pub const PROBLEM_JSON: &str = "application/problem+json";

const PROBLEM_TYPES: &str = "https://iana.org/assignments/http-problem-types#";

/// A refusal, in the terms of RFC 9457.
#[derive(Debug, Clone, Copy)]
pub struct Problem<'a> {
    /// The HTTP status.
    pub status: u16,
    /// A sentence for the client.
    pub detail: &'static str,
    title: &'static str,
    kind: Option<&'static str>,
    decision: &'a Decision,
}

impl<'a> Problem<'a> {
    /// The problem to report, unless `decision` lets the request pass.
    pub fn of(decision: &'a Decision) -> Option<Self> {
        const TOO_MANY: &str = "Too Many Requests";
        const UNAVAILABLE: &str = "Service Unavailable";
        const REDUCED: Option<&str> = Some("temporary-reduced-capacity");
        const OVERLOADED: &str = "Server is overloaded";
        const TOO_COSTLY: &str =
            "Rate limit exceeded: the request costs more than the limit can ever hold";
        let never_fits = decision.retry_after.is_none()
            && decision.quota.as_ref().is_some_and(|q| q.capacity > 0);
        let exceeded = match decision.quota.as_ref().and_then(|quota| quota.run_out) {
            Some(Source::Overage) => "Rate limit exceeded: the quota and its overage are used up",
            Some(Source::Credits) => "Rate limit exceeded: the credits are used up",
            _ if never_fits => TOO_COSTLY,
            Some(Source::Amount) => "Rate limit exceeded: the quota is used up",
            None => "Rate limit exceeded",
        };
        let (status, title, kind, detail) = match decision.verdict {
            Verdict::Allow => return None,
            Verdict::Throttle => (429, TOO_MANY, Some("quota-exceeded"), exceeded),
            Verdict::Ban => (429, TOO_MANY, Some("abnormal-usage-detected"), "Client is banned"),
            Verdict::Challenge => {
                (429, TOO_MANY, Some("abnormal-usage-detected"), "Challenge required")
            }
            Verdict::Deny => (403, "Forbidden", None, "Access denied"),
            Verdict::Unavailable => (503, UNAVAILABLE, REDUCED, "Rate limiter unavailable"),
            Verdict::Shed if decision.is_shed_as_unavailable => {
                (503, UNAVAILABLE, REDUCED, OVERLOADED)
            }
            Verdict::Shed => (429, TOO_MANY, REDUCED, OVERLOADED),
        };
        let shown = decision.quota.as_ref().and_then(|quota| quota.counter.shown.as_ref());
        let (status, title) = match shown.map(|shown| shown.status) {
            _ if decision.verdict != Verdict::Throttle => (status, title),
            Some(402) => (402, "Payment Required"),
            Some(403) => (403, "Forbidden"),
            Some(503) => (503, UNAVAILABLE),
            _ => (status, title),
        };
        Some(Self { status, detail, title, kind, decision })
    }

    /// The JSON body, with any `more` members. It is written directly, to be cheap during a flood.
    pub fn body(&self, more: &[(&str, &Value)]) -> String {
        let mut body = String::with_capacity(256);
        let mut digits = itoa::Buffer::new();
        let kind = self.kind.map_or(["about:blank", ""], |kind| [PROBLEM_TYPES, kind]);
        body.extend([r#"{"type":""#, kind[0], kind[1], r#"","title":""#, self.title]);
        body.extend([
            r#"","status":"#,
            digits.format(self.status),
            r#","detail":""#,
            self.detail,
            "\"",
        ]);
        if let Some(quota) = &self.decision.quota {
            body.extend([r#","violated-policies":["#, &Value::from(quota.rule()).to_string(), "]"]);
        }
        if let Some(seconds) = self.decision.retry_after_seconds() {
            body.extend([r#","retry_after":"#, digits.format(seconds)]);
        }
        more.iter().for_each(|(name, value)| body.extend([",\"", name, "\":", &value.to_string()]));
        body + "}"
    }
}
