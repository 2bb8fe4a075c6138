//! The pages that a person in a browser gets in place of JSON.

use std::borrow::Cow;
use std::sync::Arc;

use html_escape::encode_quoted_attribute;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use weirlock_core::abuse::challenge::GATE;
use weirlock_core::decision::pages::Texts;
use weirlock_core::internal::DecisionInternals;
use weirlock_core::{Decision, HeaderValue, Initiator, Policy, Request, Subject, Verdict};

use crate::random::random;
use crate::reply::Reply;

const STYLE: &str = include_str!("page.css");
const REFUSAL: &str = include_str!("refusal.html");

/// What a page needs to know of the navigation that it answers.
#[derive(Debug, Clone)]
pub struct Page {
    policy: Arc<Policy>,
    address: Subject,
    languages: HeaderValue,
    pub(crate) gate: String,
    pub(crate) is_form: bool,
}

impl Page {
    /// `None` unless a browser will show the response to `request`.
    pub(crate) fn of(policy: &Arc<Policy>, request: &impl Request) -> Option<Box<Self>> {
        (Initiator::of(request) == Initiator::Navigation).then(|| Self::new(policy, request))
    }

    pub(crate) fn new(policy: &Arc<Policy>, request: &impl Request) -> Box<Self> {
        Box::new(Self {
            policy: Arc::clone(policy),
            address: policy.address_of(request),
            languages: request.header("accept-language").unwrap_or_default(),
            gate: gate_path(request),
            is_form: !matches!(request.method(), "GET" | "HEAD"),
        })
    }

    pub(crate) fn texts(&self) -> Texts<'_> {
        self.policy.pages.texts(&self.languages)
    }

    /// Says why `client` is refused, and when to come back.
    pub(crate) fn refusal(&self, status: u16, decision: &Decision, client: Subject) -> Reply {
        let texts = self.texts();
        let wait = decision.retry_after_seconds();
        let text = |name| texts.get(name).unwrap_or_default();
        if decision.verdict == Verdict::Shed || decision.waits_for_a_slot() {
            // Nobody knows how long those last, and this text says "in a moment".
            return self.notice(status, "down_heading", &[text("down"), self.if_unsent()], client);
        }
        let is_everyones = decision.quota.as_ref().is_some_and(|q| q.subject() == "global");
        let (heading, cause) = match (decision.verdict, wait) {
            (Verdict::Throttle, Some(_)) if is_everyones => ("refused_heading", "refused"),
            (Verdict::Throttle, Some(_)) => ("refused_heading", "throttled"),
            (Verdict::Throttle, None) => ("denied_heading", "refused"),
            (Verdict::Ban, Some(_)) => ("refused_heading", "banned"),
            (Verdict::Ban | Verdict::Deny, _) => ("denied_heading", "banned"),
            _ => ("down_heading", "down"),
        };
        let advice = wait.map_or(text("no_end").into(), |seconds| texts.come_back_in(seconds));
        let message = [text(cause), self.if_unsent(), &advice];
        self.notice(status, heading, &message, client)
    }

    /// Says that the app has failed to answer. A form may or may not have reached it.
    pub fn outage(&self, status: u16) -> Reply {
        self.saying(status, "down_heading", "down")
    }

    /// A page with the texts that have these names.
    pub(crate) fn saying(&self, status: u16, heading: &str, text: &str) -> Reply {
        self.notice(status, heading, &[self.texts().get(text).unwrap_or_default()], self.address)
    }

    /// Like [`Self::saying`], with a link to `url` that offers to try again.
    pub(crate) fn saying_with_link(
        &self,
        status: u16,
        heading: &str,
        text: &str,
        url: &str,
    ) -> Reply {
        let html = |name| encode_quoted_attribute(self.texts().get(name).unwrap_or_default());
        let url = encode_quoted_attribute(url);
        let message = format!(r#"{} <a href="{url}">{}</a>"#, html(text), html("try_again"));
        self.notice_in_html(status, heading, &message, self.address)
    }

    fn notice(&self, status: u16, heading: &str, sentences: &[&str], client: Subject) -> Reply {
        let sentences: Vec<_> = sentences.iter().copied().filter(|text| !text.is_empty()).collect();
        self.notice_in_html(status, heading, &encode_quoted_attribute(&sentences.join(" ")), client)
    }

    fn notice_in_html(&self, status: u16, heading: &str, message: &str, client: Subject) -> Reply {
        let reference = match client == self.address {
            true => client.to_string(),
            false => format!("{client} {}", self.address),
        };
        let template = self.policy.pages.template.as_deref().unwrap_or(REFUSAL);
        self.render(status, template, "", |name, _| {
            let text = match name {
                "heading" => self.texts().get(heading)?,
                "message" => return Some(message.into()),
                "reference" => &reference,
                _ => return None,
            };
            Some(encode_quoted_attribute(text).into())
        })
    }

    /// Fills in each `{{name}}` in `template`. `own` gives HTML for a name and the page's nonce.
    /// `sources` are other sites whose scripts and frames it may load.
    pub(crate) fn render(
        &self,
        status: u16,
        template: &str,
        sources: &str,
        own: impl Fn(&str, &str) -> Option<String>,
    ) -> Reply {
        let nonce = format!("{:032x}", random());
        let texts = self.texts();
        let gate = &self.gate;
        let page = fill(template, |name| {
            match name {
            "nonce" => Some(nonce.as_str().into()),
            "lang" => Some(texts.language.into()),
            "dir" => Some(texts.direction().into()),
            "if_unsent" => Some(encode_quoted_attribute(self.if_unsent())),
            // Send the styles in two ways. The app's content security policy may forbid the inline
            // `<style>`, and the app's proxy may block the `<link>`.
            "style" => Some(
                format!(r#"<style nonce="{nonce}">{STYLE}</style><link rel="stylesheet" href="{gate}page.css">"#)
                    .into(),
            ),
            _ => own(name, &nonce).map(Cow::from).or_else(|| texts.get(name).map(encode_quoted_attribute)),
        }
        });
        // There is no `form-action`: browsers apply it to the reload of a page that was posted to.
        let frames = if sources.is_empty() { "'none'" } else { sources };
        let policy = format!(
            "default-src 'none'; script-src 'nonce-{nonce}' {sources}; worker-src 'self'; \
             style-src 'nonce-{nonce}' 'self' {sources}; connect-src 'self' {sources}; \
             img-src 'self' data:; font-src 'self'; frame-src {frames}; base-uri 'none'"
        );
        Reply::new(status, "text/html; charset=utf-8", page)
            .with("content-security-policy", policy.replace(" ;", ";"))
            .with("x-content-type-options", "nosniff")
    }

    fn if_unsent(&self) -> &str {
        if self.is_form { self.texts().get("unsent").unwrap_or_default() } else { "" }
    }
}

/// Replaces each `{{name}}` in one pass, so that an inserted value is never read as a placeholder.
fn fill<'a>(template: &'a str, value: impl Fn(&str) -> Option<Cow<'a, str>>) -> String {
    let mut parts = template.split("{{");
    let mut page = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        match part.split_once("}}").and_then(|(name, rest)| Some((value(name)?, rest))) {
            Some((value, rest)) => page.extend([&*value, rest]),
            None => page.extend(["{{", part]),
        }
    }
    page
}

/// The pages' stylesheet, if `request` asks for it. Even a banned client gets it, or the ban page
/// would have no styles.
pub(crate) fn stylesheet(request: &impl Request) -> Option<Reply> {
    let is_wanted = request.inner_path().strip_prefix(GATE) == Some("page.css");
    is_wanted.then(|| Reply::new(200, "text/css; charset=utf-8", STYLE))
}

/// The gate's path as the client sees it. The path is escaped, so a browser can't read it as
/// another site's URL.
pub(crate) fn gate_path(request: &impl Request) -> String {
    const ESCAPED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    let segments = request.root_path().split('/').filter(|segment| !segment.is_empty());
    segments.map(|s| format!("/{}", utf8_percent_encode(s, ESCAPED))).collect::<String>() + GATE
}
