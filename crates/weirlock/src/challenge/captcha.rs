//! Asking a CAPTCHA provider about a token.

use serde_json::{Value, json};
use weirlock_core::abuse::challenge::Captcha;
use weirlock_core::text::quoted;

use super::work::Rejection;
use crate::host::Host;
use crate::telemetry::events::EventKind;

/// reCAPTCHA v3 always reports success, and gives its verdict as a score.
const LEAST_SCORE: f64 = 0.5;
/// The codes that blame the token's age, and not whoever sent it.
const STALE: [&str; 4] = [
    "timeout-or-duplicate",
    "expired-input-response",
    "already-seen-response",
    "invalid-or-already-seen-response",
];
/// The codes that blame the provider or the set-up. A client can't bring these about.
const NOT_THE_TOKEN: [&str; 4] =
    ["internal-error", "missing-input-secret", "invalid-input-secret", "sitekey-secret-mismatch"];

pub(super) fn describe(captcha: &Captcha) -> Value {
    let provider = captcha.provider;
    json!({
        "provider": provider.name, "site_key": captcha.site_key,
        "script": provider.script, "field": provider.field,
    })
}

/// Asks the provider about `token`, and blocks for the timeout at most. The outer error says why
/// the provider gave no verdict.
pub(super) fn verify(
    captcha: &Captcha,
    token: &str,
    host: &str,
    warn: impl FnOnce(String),
) -> Result<Result<(), Rejection>, String> {
    let reply = ask(captcha, token).map_err(|error| error.to_string())?;
    let codes = reply["error-codes"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let code_among = |known: &[&str]| codes.clone().find(|code| known.contains(code));
    if let Some(code) = code_among(&NOT_THE_TOKEN) {
        return Err(format!("the provider reports the error {code}"));
    }
    let earned_on = reply["hostname"].as_str().unwrap_or_default();
    let is_ours = match &captcha.hostnames[..] {
        // Their tokens have a made-up hostname.
        _ if captcha.is_for_tests() => true,
        // A busy hCaptcha gives no hostname. It has still checked that the token is for our site
        // key.
        _ if (captcha.provider.name, earned_on) == ("hcaptcha", "not-provided") => true,
        [] => host.eq_ignore_ascii_case(earned_on),
        listed => listed.iter().any(|name| name.eq_ignore_ascii_case(earned_on)),
    };
    let score =
        if captcha.provider.name.starts_with("recaptcha") { reply["score"].as_f64() } else { None };
    match reply["success"].as_bool().ok_or("the provider's reply has no `success` field")? {
        true if is_ours && score.is_none_or(|score| score >= LEAST_SCORE) => Ok(Ok(())),
        true if !is_ours => {
            let earned_on = quoted(earned_on);
            warn(format!(
                "a CAPTCHA that was solved on {earned_on} is refused: if that site is yours, list it \
                 in [challenge] hostnames"
            ));
            Ok(Err(Rejection::Junk))
        }
        false if code_among(&STALE).is_some() => Ok(Err(Rejection::Expired)),
        _ => Ok(Err(Rejection::Junk)),
    }
}

#[cfg(not(feature = "captcha"))]
fn ask(_: &Captcha, _: &str) -> Result<Value, &'static str> {
    unreachable!("a policy with a CAPTCHA is refused when it is read")
}

#[cfg(feature = "captcha")]
fn ask(captcha: &Captcha, token: &str) -> Result<Value, Box<dyn std::error::Error>> {
    const MAX_REPLY_LENGTH: u64 = 64 << 10;
    let timeout = std::time::Duration::from_millis(captcha.timeout);
    let agent = crate::http_client::agent(&captcha.verify_url, timeout, 0);
    let mut form = vec![("secret", captcha.secret_key.0.as_str()), ("response", token)];
    form.extend(
        (captcha.provider.name == "hcaptcha").then_some(("sitekey", captcha.site_key.as_str())),
    );
    let mut response = agent.post(&captcha.verify_url).send_form(form)?;
    let status = response.status();
    let body = response.body_mut().with_config().limit(MAX_REPLY_LENGTH).read_to_vec()?;
    serde_json::from_slice(&body).map_err(|_| format!("it answers {status}, without JSON").into())
}

pub(super) fn mark_down(host: &Host, captcha: &Captcha, why: &str) {
    if !host.is_captcha_down() {
        let name = captcha.provider.name;
        let message =
            format!("{name} can't be used, so proof of work stands in for a minute: {why}");
        host.events.emit(EventKind::Warning, message);
        host.mark_captcha_down();
    }
}
