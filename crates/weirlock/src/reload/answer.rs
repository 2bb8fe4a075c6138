//! A server's latest answer for a URL, and when it may be asked again.

use http::header::{self, HeaderMap, HeaderName};
use http::{Response, StatusCode};
use jiff::fmt::rfc2822::DateTimeParser;
use serde::{Deserialize, Serialize};
use weirlock_core::policy::UrlPurpose;
use weirlock_core::time::{DAY, HOUR, MINUTE, Millis, SECOND};

use super::download::{self, Contents};

pub(super) const FIRST_RETRY: Millis = 10 * SECOND;
/// The least time between fetches, whoever asks for them. Anyone can make up a key's id, and that must
/// not flood the issuer.
pub(super) const LEAST_PAUSE: Millis = 5 * SECOND;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Answer {
    pub(super) asked_at: Millis,
    /// When it was last asked out of turn.
    demanded_at: Millis,
    /// How long until it is asked again, and how long the server wants at the least.
    pause: Millis,
    least_pause: Millis,
    /// Whether a restart fetches it again, as an operator expects after changing it.
    is_for_each_start: bool,
    failures: u32,
    etag: Option<String>,
    last_modified: Option<String>,
    pub(super) error: Option<String>,
    /// The last that came, which an error leaves in place.
    #[serde(skip)]
    pub(super) body: Contents,
}

/// Why a process wants a URL fetched before it is due.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Urgency {
    None,
    /// The process is new, so the operator may have mended or changed something.
    Start,
    /// The process can't start without it.
    Need,
    /// The body can't be used, for this many answers in a row.
    Unusable(u32),
    /// A token names an unknown key, or the operator has asked for a reload.
    Demand,
}

impl Answer {
    pub(super) fn is_due(&self, urgency: Urgency, now: Millis) -> bool {
        let age = now.abs_diff(self.asked_at);
        let is_urgent = match urgency {
            Urgency::None => false,
            Urgency::Start if self.is_for_each_start && age >= LEAST_PAUSE => true,
            Urgency::Need => return age >= LEAST_PAUSE,
            Urgency::Start => self.error.is_some() && age >= FIRST_RETRY,
            Urgency::Unusable(times) => age >= retry_after_failures(times),
            Urgency::Demand => now.abs_diff(self.demanded_at) >= LEAST_PAUSE,
        };
        age >= self.least_pause && (is_urgent || age >= self.pause)
    }

    /// Asks the server again. It blocks for 30 seconds at most.
    pub(super) fn renewed(
        mut self,
        url: &str,
        purpose: UrlPurpose,
        urgency: Urgency,
        now: Millis,
    ) -> Self {
        // Whoever a directory redirects to could sign in the bot's name.
        let max_redirects = if purpose == UrlPurpose::KeyDirectory { 0 } else { 5 };
        let response = download::fetch(url, self.conditions(), max_redirects);
        self.asked_at = now;
        if urgency == Urgency::Demand {
            self.demanded_at = now;
        }
        self.least_pause = response.as_ref().map_or(0, |response| least_pause(url, response, now));
        let (usual, longest) = pauses_for(purpose);
        let max_age = response.as_ref().ok().and_then(|response| max_age(response.headers()));
        self.is_for_each_start =
            max_age.is_none() && matches!(purpose, UrlPurpose::Policy | UrlPurpose::Credentials);
        self.error = response.and_then(|response| self.take_in(response)).err();
        if self.error.is_some() {
            self.failures += 1;
            self.pause = retry_after_failures(self.failures).min(usual);
        } else {
            self.failures = 0;
            self.pause = max_age.map_or(usual, |age| age.clamp(LEAST_PAUSE, longest));
        }
        self
    }

    fn conditions(&self) -> HeaderMap {
        let known =
            [(header::IF_NONE_MATCH, &self.etag), (header::IF_MODIFIED_SINCE, &self.last_modified)];
        let line =
            |(name, value): (_, &Option<String>)| Some((name, value.as_ref()?.parse().ok()?));
        // A date has only whole seconds, so the tag is the better of the two.
        known.into_iter().filter_map(line).take(1).collect()
    }

    fn take_in(&mut self, response: Response<Contents>) -> Result<(), String> {
        match response.status() {
            StatusCode::NOT_MODIFIED if !self.body.is_empty() => Ok(()),
            // A misconfigured server must not remove everyone's keys.
            StatusCode::OK if response.body().trim_ascii().is_empty() => {
                Err("the response is empty".into())
            }
            StatusCode::OK => {
                self.etag = text(response.headers(), header::ETAG).map(String::from);
                self.last_modified =
                    text(response.headers(), header::LAST_MODIFIED).map(String::from);
                self.body = response.into_body();
                Ok(())
            }
            status => Err(format!("the server answers {status}")),
        }
    }
}

/// The time between fetches if the server names none, and the longest that it may name.
fn pauses_for(purpose: UrlPurpose) -> (Millis, Millis) {
    match purpose {
        UrlPurpose::Policy => (MINUTE, HOUR),
        UrlPurpose::Credentials | UrlPurpose::KeyDirectory => (5 * MINUTE, HOUR),
        UrlPurpose::List => (HOUR, DAY),
    }
}

fn retry_after_failures(failures: u32) -> Millis {
    FIRST_RETRY << failures.saturating_sub(1).min(16)
}

fn least_pause(url: &str, response: &Response<Contents>, now: Millis) -> Millis {
    let url: http::Uri = url.parse().unwrap_or_default();
    // It may block whoever comes more often.
    let of_spamhaus =
        if url.host().is_some_and(|host| host.ends_with("spamhaus.org")) { HOUR } else { 0 };
    retry_after(response.headers(), now).unwrap_or(0).clamp(of_spamhaus, DAY)
}

fn retry_after(headers: &HeaderMap, now: Millis) -> Option<Millis> {
    let text = text(headers, header::RETRY_AFTER)?;
    seconds(text).or_else(|| {
        let date = DateTimeParser::new().parse_timestamp(text).ok()?;
        Millis::try_from(date.as_millisecond()).ok()?.checked_sub(now)
    })
}

/// How long the response stays fresh. Many servers say 0 of everything, so that is no answer.
fn max_age(headers: &HeaderMap) -> Option<Millis> {
    let directives = text(headers, header::CACHE_CONTROL)?.to_ascii_lowercase();
    let lifetime =
        directives.split(',').find_map(|each| seconds(each.trim().strip_prefix("max-age=")?))?;
    (lifetime > 0).then_some(lifetime)
}

fn seconds(text: &str) -> Option<Millis> {
    Some(text.trim().parse::<Millis>().ok()?.saturating_mul(SECOND))
}

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}
