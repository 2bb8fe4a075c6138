//! The policy's `[challenge]`: what a challenged client has to do, and what that earns it.

use std::fmt;
use std::sync::Arc;

use super::risk::MAX_SCORE;
use crate::Counter;
use crate::time::Millis;

/// The path prefix of the gate: the challenge endpoints, which every door serves.
pub const GATE: &str = "/.weirlock/";
/// Where a template gets the page's script.
pub const PLACEHOLDER: &str = "{{weirlock}}";

/// The policy's `[challenge]`, or its defaults.
#[derive(Debug, Clone)]
pub struct ChallengePolicy {
    /// The PBKDF2 iterations in each try, for a first pass at the lowest risk.
    pub difficulty: u32,
    /// The most iterations that risk and recent passes can raise `difficulty` to.
    pub max_difficulty: u32,
    /// How long a pass lasts.
    pub pass_lifetime: Millis,
    /// How many passes with a quota of their own an address may earn.
    pub passes: Arc<Counter>,
    pub(crate) no_script_wait: Option<Millis>,
    /// The domain whose subdomains share a pass, in lower case.
    pub cookie_domain: Option<String>,
    /// The user's own page.
    pub template: Option<String>,
    /// The CAPTCHA that replaces proof of work, while its provider can be reached.
    pub captcha: Option<Captcha>,
}

impl ChallengePolicy {
    /// How long a browser without JavaScript waits for a pass, if that earns one.
    pub fn waits(&self) -> Option<Millis> {
        if self.passes.limit.capacity > 0 { self.no_script_wait } else { None }
    }

    /// The difficulty for a client with this `score`, whose address has lately earned `passes`
    /// passes. The highest score goes a third of the way to `max_difficulty`. The last allowed pass
    /// goes all the way.
    pub fn difficulty(&self, score: u8, passes: u64) -> u32 {
        let span = u64::from(self.max_difficulty - self.difficulty);
        let for_risk = span * u64::from(score).pow(2) / u64::from(MAX_SCORE).pow(2) / 3;
        let for_passes = (span * passes).div_ceil(self.passes.limit.capacity.max(1));
        self.difficulty + (for_risk + for_passes).min(span) as u32
    }
}

/// A CAPTCHA service, and the user's account with it.
#[derive(Debug, Clone)]
pub struct Captcha {
    /// The service, such as Turnstile.
    pub provider: &'static Provider,
    /// The public key, which the challenge page shows.
    pub site_key: String,
    /// The secret key, with which tokens are verified.
    pub secret_key: Secret,
    /// Where tokens are verified.
    pub verify_url: String,
    /// The hosts on which a token may have been earned. If empty, only the request's own host.
    pub hostnames: Vec<String>,
    /// How long the provider may take.
    pub timeout: Millis,
}

/// What differs between CAPTCHA services.
#[derive(Debug)]
pub struct Provider {
    /// Its name in the policy.
    pub name: &'static str,
    /// The form field that holds its token.
    pub field: &'static str,
    /// The URL of its widget's script.
    pub script: &'static str,
    /// The sources that a content security policy must allow for the widget.
    pub sources: &'static str,
    pub(crate) verify_url: &'static str,
    /// The secret key that it publishes for tests, with which any token is good.
    test_secret: &'static str,
}

impl Captcha {
    /// Whether it has the provider's keys for tests.
    pub fn is_for_tests(&self) -> bool {
        self.secret_key.0 == self.provider.test_secret
    }
}

pub(crate) const PROVIDERS: &[Provider; 4] = &[
    Provider {
        name: "turnstile",
        field: "cf-turnstile-response",
        script: "https://challenges.cloudflare.com/turnstile/v0/api.js",
        sources: "https://challenges.cloudflare.com",
        verify_url: "https://challenges.cloudflare.com/turnstile/v0/siteverify",
        test_secret: "1x0000000000000000000000000000000AA",
    },
    Provider {
        name: "hcaptcha",
        field: "h-captcha-response",
        script: "https://js.hcaptcha.com/1/api.js",
        sources: "https://hcaptcha.com https://*.hcaptcha.com",
        verify_url: "https://api.hcaptcha.com/siteverify",
        test_secret: "0x0000000000000000000000000000000000000000",
    },
    RECAPTCHA,
    Provider { name: "recaptcha-v3", ..RECAPTCHA },
];

const RECAPTCHA: Provider = Provider {
    name: "recaptcha",
    field: "g-recaptcha-response",
    script: "https://www.google.com/recaptcha/api.js",
    sources: "https://www.google.com/recaptcha/ https://www.gstatic.com/recaptcha/ \
              https://recaptcha.google.com/recaptcha/",
    verify_url: "https://www.google.com/recaptcha/api/siteverify",
    test_secret: "6LeIxAcTAAAAAGG-vFI1TnRWxMZNFuojJ4WifJWe",
};

/// Text that must not reach a log.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(…)")
    }
}

/// Whether the request is for `/robots.txt`, or is ACME's check of a domain. Their clients solve nothing.
pub fn is_never_challenged(request: &impl crate::Request) -> bool {
    let is_token =
        |text: &str| text.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b));
    let path = request.inner_path();
    matches!(request.method(), "GET" | "HEAD")
        && (path == "/robots.txt"
            || path.strip_prefix("/.well-known/acme-challenge/").is_some_and(is_token))
}
