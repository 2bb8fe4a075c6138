//! The headers that a decision adds to a response.
//!
//! `X-RateLimit-Limit` and its two siblings describe the tightest limit on requests. Each meter has
//! three of its own, with its name at the end.

use std::collections::BTreeSet;
use std::fmt::{self, Write};

use crate::internal::QuotaInternals;
use crate::time::SECOND;
use crate::{Algorithm, Decision, Quota, Shown};

/// Which families of quota headers are sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Dialects {
    pub(crate) x_ratelimit: bool,
    pub(crate) ietf: Option<IetfDraft>,
}

/// The drafts differ in the names of `RateLimit`'s parameters.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum IetfDraft {
    Ten,
    Twelve,
}

/// A header that a decision can add to a response.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "NAMES says it")]
pub enum Header {
    Limit,
    Remaining,
    Reset,
    IetfPolicy,
    IetfState,
    RetryAfter,
    CacheControl,
    ExposeHeaders,
}

const X_RATELIMIT: [Header; 3] = [Header::Limit, Header::Remaining, Header::Reset];
const IETF: [Header; 2] = [Header::IetfPolicy, Header::IetfState];

impl Header {
    /// The headers' names, in the order of the variants.
    pub const NAMES: [&str; 8] = [
        "X-RateLimit-Limit",
        "X-RateLimit-Remaining",
        "X-RateLimit-Reset",
        "RateLimit-Policy",
        "RateLimit",
        "Retry-After",
        "Cache-Control",
        "Access-Control-Expose-Headers",
    ];

    /// The header's name.
    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    fn of_meter(self, suffix: &str) -> String {
        [self.name(), "-", suffix].concat()
    }
}

/// The name of a header that a decision adds. A door may have the usual ones ready.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Name<'a> {
    /// One that any response may get.
    Usual(Header),
    /// One of a meter's.
    OfMeter(&'a str),
}

impl<'a> Name<'a> {
    /// The name as text.
    pub fn as_str(self) -> &'a str {
        match self {
            Self::Usual(header) => header.name(),
            Self::OfMeter(name) => name,
        }
    }
}

/// Takes a header's name and its value, which is printable ASCII.
pub type Put<'a> = &'a mut dyn FnMut(Name<'_>, &str);

/// Which of our headers the app has set itself. If it has set any of a family, we add none of that
/// family, because the client would get a mixture of two limits.
#[derive(Debug, Default)]
pub struct OwnHeaders {
    usual: [bool; Header::NAMES.len()],
    /// The other names that begin as a meter's do.
    of_meters: Vec<Box<[u8]>>,
}

impl OwnHeaders {
    /// Takes in the `name` of one of the app's headers.
    #[inline]
    pub fn add(&mut self, name: &[u8]) {
        let is_named = |known: &&str| known.as_bytes().eq_ignore_ascii_case(name);
        if let Some(index) = Header::NAMES.iter().position(is_named) {
            self.usual[index] = true;
        } else if name.get(..12).is_some_and(|start| start.eq_ignore_ascii_case(b"x-ratelimit-")) {
            self.of_meters.push(name.into());
        }
    }

    /// Whether the app has set this header.
    pub fn has(&self, header: Header) -> bool {
        self.usual[header as usize]
    }

    fn has_any(&self, family: &[Header]) -> bool {
        family.iter().any(|&header| self.has(header))
    }

    fn has_named(&self, name: &str) -> bool {
        self.of_meters.iter().any(|own| own.eq_ignore_ascii_case(name.as_bytes()))
    }
}

/// The tightest limit on requests, and that of each meter, among the rules that have headers.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Figures(Vec<Quota>);

impl Figures {
    /// A limit that has refused the request is the one to describe, however much it has left.
    pub(super) fn merged(earlier: &Decision, later: &Decision) -> Box<Self> {
        let later_quotas = later.shown_quotas();
        let is_replaced = |quota: &&Quota| {
            !later.is_allowed() && later_quotas.iter().any(|q| suffix_of(q) == suffix_of(quota))
        };
        let kept = earlier.shown_quotas().iter().filter(|quota| !is_replaced(quota));
        kept.chain(later_quotas).cloned().collect()
    }
}

impl FromIterator<Quota> for Box<Figures> {
    fn from_iter<I: IntoIterator<Item = Quota>>(quotas: I) -> Self {
        let mut tightest: Vec<Quota> = Vec::new();
        for quota in quotas {
            if quota.counter.shown.as_ref().is_some_and(|shown| !shown.has_headers) {
                continue;
            }
            match tightest.iter_mut().find(|other| suffix_of(other) == suffix_of(&quota)) {
                Some(rival) => *rival = one_to_show(rival.clone(), quota),
                None => tightest.push(quota),
            }
        }
        Box::new(Figures(tightest))
    }
}

/// A meter's headers are in its units, unless none of its limits here is.
fn one_to_show(one: Quota, other: Quota) -> Quota {
    let counts_charges =
        |quota: &Quota| quota.counter.shown.as_ref().is_some_and(|shown| shown.counts_charges);
    match (counts_charges(&one), counts_charges(&other)) {
        (false, true) => one,
        (true, false) => other,
        _ => Quota::tightest([one, other].into_iter()).expect("there are two"),
    }
}

fn suffix_of(quota: &Quota) -> Option<&str> {
    quota.counter.shown.as_ref()?.suffix.as_deref()
}

impl Decision {
    pub(super) fn shown_quotas(&self) -> &[Quota] {
        self.figures.as_ref().map_or(self.quota.as_slice(), |figures| &figures.0)
    }
}

impl Dialects {
    /// The names of the quota headers, with those of any meters among the rules that are so `shown`.
    pub(crate) fn names<'a>(self, shown: impl Iterator<Item = &'a Shown>) -> Vec<String> {
        let mut names = Vec::new();
        if self.x_ratelimit {
            names.extend(X_RATELIMIT.map(|header| header.name().into()));
            let suffixes: BTreeSet<_> = shown.filter_map(|each| each.suffix.as_deref()).collect();
            for suffix in suffixes {
                names.extend(X_RATELIMIT.map(|header| header.of_meter(suffix)));
            }
        }
        if self.ietf.is_some() {
            names.extend(IETF.map(|header| header.name().into()));
        }
        names
    }

    /// Calls `put` with the header that lets a script from another origin read the others.
    pub fn expose(self, decision: &Decision, put: Put<'_>) {
        let quotas = decision.shown_quotas();
        if !quotas.is_empty() || decision.retry_after.is_some() {
            let mut names = self.names(quotas.iter().filter_map(|q| q.counter.shown.as_deref()));
            names.push(Header::RetryAfter.name().into());
            put(Name::Usual(Header::ExposeHeaders), &names.join(", "));
        }
    }

    /// Calls `put` with each header for `decision`, unless the app has its `own`.
    pub fn write(self, decision: &Decision, own: &OwnHeaders, put: Put<'_>) {
        let retry_after = decision.retry_after_seconds();
        for quota in decision.shown_quotas() {
            let has_refused = retry_after.is_some() && decision.quota.as_ref() == Some(quota);
            self.write_quota(quota, if has_refused { retry_after } else { None }, own, put);
        }
        if let Some(seconds) = retry_after
            && !own.has(Header::RetryAfter)
        {
            put(Name::Usual(Header::RetryAfter), itoa::Buffer::new().format(seconds));
        }
        if !decision.is_allowed() && !own.has(Header::CacheControl) {
            put(Name::Usual(Header::CacheControl), "no-store");
        }
    }

    #[inline]
    fn write_quota(self, quota: &Quota, retry_after: Option<u64>, own: &OwnHeaders, put: Put<'_>) {
        let mut digits = itoa::Buffer::new();
        let reset = retry_after.unwrap_or(quota.reset.div_ceil(SECOND));
        let numbers = [quota.limit(), quota.remaining, reset];
        if let Some(suffix) = suffix_of(quota) {
            let names = X_RATELIMIT.map(|header| header.of_meter(suffix));
            if self.x_ratelimit && !names.iter().any(|name| own.has_named(name)) {
                for (name, number) in names.iter().zip(numbers) {
                    put(Name::OfMeter(name), digits.format(number));
                }
            }
            return;
        }
        if self.x_ratelimit && !own.has_any(&X_RATELIMIT) {
            for (header, number) in X_RATELIMIT.into_iter().zip(numbers) {
                put(Name::Usual(header), digits.format(number));
            }
        }
        if let Some(draft) = self.ietf
            && !own.has_any(&IETF)
        {
            write_ietf(draft, quota, retry_after.unwrap_or(quota.more_after.div_ceil(SECOND)), put);
        }
    }
}

fn write_ietf(draft: IetfDraft, quota: &Quota, reset: u64, put: Put<'_>) {
    let name = StructuredName(quota);
    let limit = &quota.counter.limit;
    let window = limit.period.millis.div_ceil(SECOND);
    // The field has whole seconds only, so a shorter period's amount is scaled up.
    let is_bucket = limit.algorithm == Algorithm::TokenBucket;
    let amount = if is_bucket { limit.amount } else { quota.capacity };
    let amount = u128::from(amount) * u128::from(window * SECOND) / u128::from(limit.period.millis);
    let amount = amount.min(999_999_999_999_999);
    put(Name::Usual(Header::IetfPolicy), &format!("{name};q={amount};w={window}"));
    let state = match draft {
        IetfDraft::Ten => format!("{name};r={};t={reset}", quota.remaining),
        IetfDraft::Twelve => format!("{name};a={};w={reset}", quota.remaining),
    };
    put(Name::Usual(Header::IetfState), &state);
}

/// A rule's name as an RFC 9651 string.
struct StructuredName<'a>(&'a Quota);

impl fmt::Display for StructuredName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        for c in self.0.rule().chars() {
            match c {
                '"' | '\\' => write!(f, "\\{c}")?,
                ' '..='~' => f.write_char(c)?,
                _ => f.write_char('?')?,
            }
        }
        f.write_char('"')
    }
}
