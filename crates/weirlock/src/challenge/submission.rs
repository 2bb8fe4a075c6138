//! Judging an answer to a challenge, and giving a pass for it.

use std::sync::{Arc, LazyLock};

use serde_json::json;
use weirlock_core::abuse::ban::Refusal;
use weirlock_core::abuse::challenge::Captcha;
use weirlock_core::time::{HOUR, Millis};
use weirlock_core::{BanCheck, Charge, Counter, Mode, Outcome, Plan, Policy, Request, Subject};

use super::work::{self, Rejection};
use super::{Gate, captcha, pass};
use crate::EventKind;
use crate::charging::report_ban;
use crate::page::gate_path;
use crate::reply::{Reply, problem};

/// Challenges get harder as an address earns passes. A solved challenge may be this many passes out
/// of date, because tabs and neighbours solve at the same time. An older one was saved up while the
/// work was easy.
const SLACK: u64 = 3;
/// No provider's token is longer, so a longer one can't be used to upset a provider.
const MAX_TOKEN_LENGTH: usize = 8192;

/// Makes each solution usable only once. A nonce is remembered for longer than its challenge lasts
/// on any host's clock.
pub(super) static SOLUTIONS: LazyLock<Arc<Counter>> =
    LazyLock::new(|| Counter::bucket("solutions", 1, 3 * work::LIFETIME, 1));

/// A POST to the gate, without its body.
pub(crate) struct Submission {
    gate: Gate,
    policy: Arc<Policy>,
    address: Subject,
    path: String,
    host: String,
    /// The host as the browser knows it, which a proxy may have changed.
    page_host: String,
    is_secure: bool,
    is_from_own_page: bool,
    /// Whether another site's page may have made a visitor's browser send it.
    is_cross_site: bool,
}

impl Submission {
    /// The most bytes in a body. A door stops reading once it has more.
    pub(crate) const MAX_BODY: usize = 16 << 10;

    pub(super) fn new(
        gate: &Gate,
        policy: &Arc<Policy>,
        address: Subject,
        request: &impl Request,
    ) -> Self {
        let text =
            |name| String::from_utf8_lossy(&request.header(name).unwrap_or_default()).into_owned();
        let host = text("host");
        let origin = text("origin");
        let site = text("sec-fetch-site");
        let origin_host = origin.split_once("://").map_or("", |(_, host)| without_port(host));
        Self {
            gate: gate.clone(),
            policy: Arc::clone(policy),
            address,
            path: gate_path(request),
            host: without_port(&host).into(),
            page_host: if origin_host.is_empty() { without_port(&host) } else { origin_host }
                .into(),
            is_cross_site: !["", "same-origin"].contains(&site.as_str())
                || !origin.is_empty() && !origin_host.eq_ignore_ascii_case(without_port(&host)),
            is_from_own_page: weirlock_core::is_from_own_page(request),
            // The browser knows, whatever proxies stand in between.
            is_secure: origin.starts_with("https://"),
        }
    }

    /// The response to a submission with this form for a `body`. It blocks this thread for up to three
    /// questions to the store, and perhaps one to a CAPTCHA provider.
    pub(crate) fn judge(&self, body: &[u8]) -> Reply {
        if body.len() > Self::MAX_BODY {
            return Reply::error(413, "A submission is 16 KB at most");
        }
        self.earn(body).unwrap_or_else(|refusal| refusal)
    }

    fn earn(&self, body: &[u8]) -> Result<Reply, Reply> {
        let challenges = &self.policy.challenges;
        let field =
            |name| form_urlencoded::parse(body).find(|(key, _)| key == name).map(|(_, v)| v);
        let one_more = Charge::new(self.address, &challenges.passes, 1);
        let (_, seen) = self.ask([Charge { cost: 0, ..one_more.clone() }])?;
        let passes = challenges.passes.limit.load(seen.usages[0], seen.now);
        let refuse = |rejection| self.refuse(rejection, seen.now);

        let token = challenges.captcha.as_ref().and_then(|c| Some((c, field(c.provider.field)?)));
        let spent = match (field("altcha"), token) {
            (Some(payload), _) => {
                let keyring = self.gate.keyring(&self.policy);
                let now = self.gate.decider.host.clock.now();
                let solved = work::verify(&keyring, &payload, now).map_err(refuse)?;
                let has_room = challenges.passes.limit.capacity > 0;
                if has_room
                    && solved.difficulty < challenges.difficulty(0, passes.saturating_sub(SLACK))
                {
                    return Err(
                        self.more_work("This address has to solve a harder challenge", passes)
                    );
                }
                Some(Charge::new(Subject::of(&solved.nonce, 128), &SOLUTIONS, 1))
            }
            (None, Some((captcha, token))) => {
                self.verify_token(captcha, &token, passes)?.map_err(refuse)?;
                None
            }
            (None, None) => return Err(refuse(Rejection::Junk)),
        };

        let is_framed = field("framed").is_some();
        let (plan, outcome) = self.ask([one_more].into_iter().chain(spent.clone()))?;
        let waits: Vec<_> =
            plan.with(&outcome).map(|(c, usage)| c.wait(usage, outcome.now)).collect();
        match waits[..] {
            [_, Some(_)] => Err(refuse(Rejection::Wrong)),
            [Some(Millis::MAX), ..] => Err(Reply::error(429, "This site gives no passes")),
            // The address has used up its passes. Give a pass that shares the address's quota, so
            // that a crowd still gets in, and a bot gains no quota.
            [Some(_), ..] if self.is_unused(spent)? => Ok(self.grant(passes, true, is_framed)),
            [Some(_), ..] => Err(refuse(Rejection::Wrong)),
            _ => Ok(self.grant(passes + 1, false, is_framed)),
        }
    }

    /// Uses up a solution. A CAPTCHA's provider has done that for its token.
    fn is_unused(&self, solution: Option<Charge>) -> Result<bool, Reply> {
        let Some(solution) = solution else { return Ok(true) };
        self.ask([solution]).map(|(plan, outcome)| plan.obstacle(&outcome, false).is_none())
    }

    fn verify_token(
        &self,
        captcha: &Captcha,
        token: &str,
        passes: u64,
    ) -> Result<Result<(), Rejection>, Reply> {
        if token.is_empty()
            || token.len() > MAX_TOKEN_LENGTH
            || !token.bytes().all(|b| b.is_ascii_graphic())
        {
            return Ok(Err(Rejection::Junk));
        }
        let warn = |warning| self.gate.decider.host.events.warn_once(warning);
        captcha::verify(captcha, token, &self.host, warn).map_err(|why| {
            captcha::mark_down(&self.gate.decider.host, captcha, &why);
            self.more_work(
                "The CAPTCHA can't be checked, so this challenge takes its place",
                passes,
            )
        })
    }

    fn ask(&self, charges: impl IntoIterator<Item = Charge>) -> Result<(Plan, Outcome), Reply> {
        let answer = self.gate.decider.count_blocking(charges.into_iter().collect());
        answer.ok_or_else(|| Reply::error(503, "Rate limiter unavailable"))
    }

    fn grant(&self, passes: u64, is_shared: bool, is_framed: bool) -> Reply {
        let decider = &self.gate.decider;
        let challenges = &self.policy.challenges;
        let counter = &challenges.passes;
        let now = decider.host.clock.now();
        decider.host.set_passes(self.address, counter, passes);
        decider.host.metrics().submission("passed");
        if is_shared && decider.host.events.recent.is_due("shared passes", now, HOUR) {
            let message = format!(
                "{} has earned all of its passes, so further ones share its quota: if many \
                 people use this address, raise passes in [challenge]",
                self.address
            );
            decider.host.events.emit(EventKind::Notice, message);
        }
        let pass = pass::issue(
            &self.gate.keyring(&self.policy),
            now + challenges.pass_lifetime,
            is_shared,
        );
        let jar = pass::CookieJar {
            host: &self.page_host,
            is_secure: self.is_secure,
            is_framed,
            is_a_pages: self.is_from_own_page,
        };
        let cookie = pass::cookie(&self.policy, &pass, &jar);
        Reply::of_json(&json!({ "pass": pass })).with("set-cookie", cookie)
    }

    fn more_work(&self, detail: &str, passes: u64) -> Reply {
        let mut body = problem(429, detail);
        body["challenge"] = self.gate.work(&self.policy, 0, passes);
        body["submit"] = format!("{}pass", self.path).into();
        Reply::of_problem(429, &body)
    }

    /// Rejects a submission. Only a wrong or reused answer from our own site earns a strike: a slow
    /// phone or a background tab can be late, and any other site can make its visitors post here.
    fn refuse(&self, rejection: Rejection, now: Millis) -> Reply {
        if rejection == Rejection::Expired {
            self.gate.decider.host.metrics().submission("expired");
            return Reply::error(400, "The challenge has expired");
        }
        self.gate.decider.host.metrics().submission("wrong");
        let is_strike = rejection == Rejection::Wrong && !self.is_cross_site;
        if let (Some(ban_policy), Mode::Enforce, true) =
            (self.policy.ban, self.policy.mode, is_strike)
        {
            let unreported = Some(Refusal::offence(SOLUTIONS.id, now));
            let ban_check =
                Some(BanCheck { client: self.address, address: None, ban_policy, unreported });
            let plan = Plan { ban_check, ..Plan::default() };
            let host = self.gate.decider.host.clone();
            self.gate.decider.count(plan, move |plan, outcome| report_ban(&host, &plan, &outcome));
        }
        Reply::error(400, "The answer is wrong, or has been used before")
    }
}

pub(super) fn without_port(host: &str) -> &str {
    host.rsplit_once(':').filter(|(_, port)| !port.contains(']')).map_or(host, |(name, _)| name)
}
