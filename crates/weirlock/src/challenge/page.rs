//! The challenge page, which a browser gets at the URL that it asked for.
//!
//! When the page's script has a pass, it repeats the request, so no return URL is needed.

use html_escape::encode_quoted_attribute;
use percent_encoding::percent_decode;
use serde_json::{Value, json};
use weirlock_core::Request;
use weirlock_core::abuse::challenge::ChallengePolicy;
use weirlock_core::time::{Millis, SECOND};

use super::waiting::cross_site_redirect;
use crate::page::Page;
use crate::reply::Reply;

const TEMPLATE: &str = include_str!("web/page.html");

/// The texts that the page's script may show.
pub(super) fn texts(page: &Page) -> Value {
    let texts = page.texts();
    texts.all().chain([("lang", texts.language)]).collect()
}

/// The same page without a challenge. Its script goes back in history, which makes the browser
/// repeat the challenged request as it first sent it.
pub(super) fn detour(page: &Page, challenges: &ChallengePolicy) -> Reply {
    let data = json!({ "is_detour": true, "texts": texts(page) });
    Reply { status: 200, ..render(page, challenges, &data.to_string(), None) }
}

/// Sends a frame to the path in the query, as a cross-site request. Only the site's own page may
/// ask, because an app that replaces the content security policy also removes the sandbox.
pub(super) fn again(page: &Page, request: &impl Request) -> Reply {
    let is_own_page = request.header("sec-fetch-site").is_some_and(|s| s[..] == *b"same-origin");
    let query = request.query();
    let path = percent_decode(&query).decode_utf8_lossy();
    if !is_own_page || !path.starts_with('/') {
        return Reply::error(400, "Only the challenge page may open this page");
    }
    // With `/.` in front, a browser can't read `//evil.test` as another site's URL.
    cross_site_redirect(page, &format!("/.{path}"))
}

/// The page, with the JSON `data` for its script, and any wait that earns a pass with its `ticket`.
pub(super) fn render(
    page: &Page,
    challenges: &ChallengePolicy,
    data: &str,
    ticket: Option<(Millis, String)>,
) -> Reply {
    // In JSON, `<` can only be inside a string, where this spelling can't end the element.
    let data = data.replace('<', r"\u003c");
    let gate = &page.gate;
    let template = challenges.template.as_deref().unwrap_or(TEMPLATE);
    let provider = challenges.captcha.as_ref().map_or("", |captcha| captcha.provider.sources);
    let text = |name| encode_quoted_attribute(page.texts().get(name).unwrap_or_default());
    let waiting =
        ticket.map(|(wait, ticket)| (wait.div_ceil(SECOND), format!("{gate}wait?{ticket}")));
    let refresh = waiting.as_ref().map_or(String::new(), |(seconds, url)| {
        format!(
            r#"<noscript><meta http-equiv="refresh" content="{seconds}; url={url}"></noscript>"#
        )
    });
    let is_first = std::cell::Cell::new(true);
    page.render(429, template, provider, |name, nonce| match (name, &waiting) {
        ("weirlock", _) if is_first.replace(false) => Some(format!(
            r#"{refresh}<script type="application/json" id="weirlock-data">{data}</script><script nonce="{nonce}" src="{gate}page.js"></script>"#
        )),
        // Some browsers follow no refresh.
        ("no_script", Some((_, url))) if page.is_form => {
            Some(format!(r#"{} <a href="{url}">{}</a>"#, text("checking"), text("try_again")))
        }
        ("no_script", Some((_, url))) => {
            Some(format!(r#"{} <a href="{url}">{}</a>"#, text("working"), text("opening")))
        }
        _ => None,
    })
}
