//! The signals that one request shows, and the points that they add to its client's risk.

use std::net::IpAddr;

use super::browser::is_unchosen;
use super::login::{known_failure, tries_nothing};
use super::probe::{Probe, is_bare_program};
use super::target::{Kind, Target};
use super::{Bots, Category, Crawler, Site, Treatment};
use crate::abuse::risk::{HeaderSignal, MAX_SCORE, Scoring, Signal, Tally, When};
use crate::request::route::Matches;
use crate::{Initiator, Mode, Request, Routing, Subject, is_prefix};

#[derive(Debug, Clone, Copy)]
pub(crate) struct Signals {
    target: Target,
    mark: HeaderSignal,
    category: Option<Category>,
    /// Whether its address or its signature proves which bot it is.
    is_verified_crawler: bool,
    /// The crawler that it claims to be, if DNS has yet to say.
    unverified_crawler: Option<u8>,
    /// Whether it is surely a probe, before the app has answered.
    is_probe: bool,
    /// Whether it is a probe if the app doesn't have the path.
    is_probe_if_lost: bool,
    pub(crate) is_for_another_host: bool,
    /// Whether a page chose the path and not the user, as with an `<img>` element.
    is_embedded: bool,
    /// Whether the score must not challenge this request, as the browser could not show a
    /// challenge.
    pub(crate) is_spared: bool,
    is_login: bool,
    is_post: bool,
    /// Whether it only asks an API whether something exists, as a push to a registry does.
    asks_if_there: bool,
    /// Whether the app has lately reported a login on this path.
    may_be_a_login: bool,
    /// Whether it is for a login route, but tries no credential.
    pub(crate) tries_nothing: bool,
    /// The status for a wrong password, if the route is a well-known product's.
    known_failure: Option<u16>,
    /// Which of the policy's login routes it is for.
    pub(crate) listed_login: Option<u32>,
    /// Whether a login has failed, where the app or the door knows better than the status.
    pub(crate) failed: Option<bool>,
}

impl Signals {
    pub(crate) fn note_signature(&mut self) {
        (self.is_verified_crawler, self.mark) = (true, HeaderSignal::default());
    }

    pub(crate) fn looks_risky(&self) -> bool {
        self.is_probe && !self.is_embedded || self.mark.points > 0
    }
}

impl Bots {
    /// The request's signals and, if its address proves that it is a crawler, that crawler's
    /// subject.
    pub(crate) fn signals_of(
        &self,
        request: &impl Request,
        (address, initiator): (Option<IpAddr>, Initiator),
        site: &Site,
    ) -> (Signals, Option<Subject>) {
        let method = request.method();
        let path = request.inner_path();
        let claim = self.agents.examine(request, address, site);
        let target = Target::new(method, path);
        let mut logins = Matches::new();
        self.logins.match_any_spelling(request, &mut logins);
        let mut traps = Matches::new();
        self.traps.match_request(request, &mut traps);
        let is_trap = !traps.is_empty();
        let probe = Probe::judge(request, (&target, &claim, initiator), site);
        let known_failure = if logins.is_empty() { known_failure(request) } else { None };
        let is_post = method == "POST";
        let is_listed = !logins.is_empty() || site.is_login(method, path);
        let signals = Signals {
            target,
            mark: self.mark_of(claim.signal, address),
            is_probe_if_lost: probe == Probe::IfLost,
            is_for_another_host: self.hosts.lack_that_of(request, address),
            category: claim.category,
            is_verified_crawler: claim.crawler.is_some(),
            unverified_crawler: claim.unverified,
            is_probe: is_trap || probe == Probe::Sure,
            is_embedded: initiator == Initiator::Element && matches!(method, "GET" | "HEAD")
                || is_trap && is_unchosen(request),
            // A page that was let in must get its styles and images.
            is_spared: target.kind == Kind::Asset && !is_bare_program(request, initiator, &claim),
            is_login: is_listed || known_failure.is_some(),
            is_post,
            asks_if_there: method == "HEAD" && path.split('/').nth(1).is_some_and(is_prefix),
            may_be_a_login: is_post && site.has_reported_login(&target),
            tries_nothing: is_listed && tries_nothing(request),
            known_failure,
            listed_login: logins.first().map(|&index| index as u32),
            failed: None,
        };
        (signals, claim.crawler.map(|crawler| self.agents.crawler(crawler).subject))
    }

    /// A request has one mark, so the points of its headers and of its address go under the larger.
    fn mark_of(&self, signal: Option<Signal>, address: Option<IpAddr>) -> HeaderSignal {
        let own = signal.map(|signal| self.weights.mark(signal)).unwrap_or_default();
        let lists = self.lists.iter().filter(|(list, _)| address.is_some_and(|a| list.contains(a)));
        let Some(listed) = lists.map(|&(_, points)| points).max() else { return own };
        let signal = if listed > own.points { Signal::Listed as u8 } else { own.signal };
        HeaderSignal { signal, points: (own.points + listed).min(MAX_SCORE) }
    }

    pub(crate) fn unverified_crawler(&self, signals: &Signals) -> Option<&Crawler> {
        Some(self.agents.crawler(signals.unverified_crawler?))
    }

    /// Whether the policy lists any login route.
    pub fn lists_logins(&self) -> bool {
        !self.logins.is_empty()
    }

    pub(crate) fn treatment(&self, signals: &Signals) -> &Treatment {
        let treatment = signals.category.map(|category| &self.treatments[category as usize]);
        match treatment {
            // Anyone can claim a category, so `allow` doesn't apply on login routes.
            Some(Treatment::Allow) if signals.is_login => &Treatment::Score,
            None | Some(Treatment::Score) if signals.is_verified_crawler => &Treatment::Allow,
            _ => treatment.unwrap_or(&Treatment::Score),
        }
    }

    /// Whether the client that made this request has a score.
    pub(crate) fn scores(&self, signals: &Signals) -> bool {
        !signals.is_verified_crawler && !matches!(self.treatment(signals), Treatment::Allow)
    }

    /// The scoring that reads `client`'s risk, to tighten its limits.
    pub(crate) fn reading(&self, client: Subject) -> Scoring {
        let shadow = self.mode == Mode::Shadow;
        Scoring { tighten_at: self.tighten_at, ignores_logins: true, shadow, ..Scoring::of(client) }
    }

    /// The scoring for a request as it arrives. With a pass, suspicious headers and probes add
    /// nothing here, or the client would be challenged again for the same thing.
    pub(crate) fn on_request(&self, signals: &Signals, client: Subject, has_pass: bool) -> Scoring {
        let mut scoring = self.reading(client);
        let weights = self.weights;
        scoring.ignores_logins =
            !(signals.is_login || signals.may_be_a_login || signals.failed.is_some());
        scoring.mark = Some(if has_pass { HeaderSignal::default() } else { signals.mark });
        if signals.failed == Some(true) {
            scoring.add(When::Always, Tally::Failure, weights.units(Signal::LoginFailure));
        }
        if signals.is_probe && !has_pass && !signals.is_embedded {
            scoring.add_if_new(
                signals.target.as_probe(),
                Tally::Probe,
                weights.units(Signal::Probe),
            );
        } else if signals.is_spared && !signals.is_login {
            return scoring;
        } else {
            let endpoint = signals.target.as_walk();
            let units = weights.units(Signal::Walk);
            scoring.add_if_new(endpoint, Tally::FastWalk, units);
            scoring.add_if_new(endpoint, Tally::SlowWalk, units / 4);
        }
        // If the headers alone earn the challenge, add nothing: they stop their sender each time,
        // and others at that address must not suffer for it.
        if !scoring.shadow && scoring.mark.is_some_and(|mark| mark.points < self.challenge_at) {
            scoring.add(When::Challenged, Tally::Unanswered, weights.units(Signal::Unanswered));
        }
        Scoring { challenge_at: self.challenge_at, ..scoring }
    }

    pub(crate) fn forgiveness(&self, client: Subject) -> Scoring {
        let mut scoring = Scoring::of(client);
        scoring.take_back(Tally::Failure, self.weights.units(Signal::LoginFailure));
        scoring
    }

    /// Whether a request that was answered with `status` was a failed login or a successful one.
    pub(crate) fn login_failed(&self, signals: &Signals, status: u16) -> Option<bool> {
        // A router's redirect to the path without its final slash checks no password.
        let is_detour = signals.target.ends_in_slash && matches!(status, 307 | 308);
        let succeeded = (200..400).contains(&status) && !is_detour;
        if signals.failed.is_some() || !signals.is_login || signals.tries_nothing {
            signals.failed
        } else if self.login_failure.contains(status) || signals.known_failure == Some(status) {
            Some(true)
        } else {
            succeeded.then_some(false)
        }
    }

    /// The scoring for the app's response, if that adds anything. Also records the status in
    /// `site`.
    pub(crate) fn on_response(
        &self,
        signals: &Signals,
        (client, has_pass): (Subject, bool),
        (status, routing): (u16, Routing),
        site: &Site,
    ) -> Option<Scoring> {
        let mut scoring = Scoring::of(client);
        let weights = self.weights;
        let target = &signals.target;
        site.learn(target, status);
        if signals.is_post && signals.failed.is_some() {
            site.learn_login(target);
        }
        let is_lost = matches!(status, 400 | 403..=405)
            && routing != Routing::Reached
            && !site.has_endpoint_for(target);
        if let Some(failed) = self.login_failed(signals, status) {
            let tally = if failed { Tally::Failure } else { Tally::Success };
            scoring.add(When::Always, tally, weights.units(Signal::LoginFailure));
        } else if signals.is_embedded || target.kind == Kind::Asset {
            return None;
        } else if signals.is_probe || is_lost && signals.is_probe_if_lost && status != 403 {
            // A person who has solved a challenge for this very path must not get another.
            let units = weights.units(Signal::Probe) / if has_pass { 3 } else { 1 };
            scoring.add_if_new(target.as_probe(), Tally::Probe, units);
        } else if status == 404 && routing != Routing::Reached && site.lacks_product_of(target) {
            // Below an endpoint that exists, one such name may be an item's. Three are a search.
            scoring.add_if_new(target.as_probe(), Tally::Probe, weights.units(Signal::Probe) / 3);
        } else if is_lost && !(signals.asks_if_there && routing != Routing::Missed) {
            // 400 and 403 count half: with an expired session, every request of a page is refused.
            let units = weights.units(Signal::Miss) >> u8::from(status < 404);
            scoring.add_if_new(target.as_miss(), Tally::Miss, units);
        }
        (!scoring.steps.is_empty()).then_some(scoring)
    }
}
