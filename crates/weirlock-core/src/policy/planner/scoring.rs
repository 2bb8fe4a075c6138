//! How a request adds to its client's risk: when it arrives, and when the app has answered.

use std::net::IpAddr;

use super::charges::Draft;
use super::{PlanContext, Planner};
use crate::abuse::bots::{Bots, Crawler, Signals, Site, Surge, Treatment};
use crate::abuse::risk::{POINT, Scoring, Tally, When};
use crate::rule::facts::Facts;
use crate::time::Millis;
use crate::{Mode, Request, Routing, Subject, Verdict};

impl Planner {
    /// Records the subject of the valid pass that the client has sent.
    pub fn show_pass(&mut self, pass: Subject) {
        self.pass = Some(pass);
    }

    /// The subject of the client's valid pass, if it has sent one.
    pub fn pass(&self) -> Option<Subject> {
        self.pass
    }

    /// Whether the client has shown a valid pass.
    pub fn has_pass(&self) -> bool {
        self.pass.is_some()
    }

    /// Whether the request is risky by itself, whatever its client has done before.
    pub fn looks_risky(&self) -> bool {
        self.bots()
            .is_some_and(|(bots, signals)| bots.mode == Mode::Enforce && signals.looks_risky())
    }

    /// Keeps the score from challenging this request, unless it is a probe or a login.
    pub fn spare_challenge(&mut self) {
        self.signals.iter_mut().for_each(|signals| signals.is_spared = true);
    }

    /// Says that the request's credentials were wrong, or right, whatever its status will be.
    pub fn note_login(&mut self, failed: bool) {
        if let Some(signals) = &mut self.signals {
            signals.failed = Some(failed);
        }
    }

    /// The scoring that takes back a failed login of this request's client, if that is scored.
    pub fn forgiveness(&self) -> Option<Scoring> {
        Some(self.bots()?.0.forgiveness(self.scored?))
    }

    /// Says that the request tries no password, whatever its route and its status.
    pub fn note_no_login(&mut self) {
        self.signals.iter_mut().for_each(|signals| signals.tries_nothing = true);
    }

    /// The counts for the login route that the request is for, under a policy with `login_surge`.
    pub fn surge(&self) -> Option<&Surge> {
        let (bots, signals) = self.bots()?;
        bots.surges.get(signals.listed_login? as usize)
    }

    /// Whether the app's answer may add to anyone's risk.
    pub fn awaits_status(&self) -> bool {
        self.scored.is_some() || self.surge().is_some()
    }

    /// Whether an answer with `status` means a failed login, or a successful one.
    pub fn login_failed(&self, status: u16) -> Option<bool> {
        let (bots, signals) = self.bots()?;
        bots.login_failed(signals, status)
    }

    /// What the app's answer adds to the client's risk.
    pub fn scoring_for(&self, status: u16, routing: Routing, site: &Site) -> Option<Scoring> {
        let (bots, signals) = self.bots()?;
        bots.on_response(signals, (self.scored?, self.has_pass()), (status, routing), site)
    }

    /// The scoring that adds `points` which the app has reported, if the client is scored.
    pub fn scoring_of(&self, points: u8) -> Option<Scoring> {
        let mut scoring = Scoring::of(self.scored?);
        scoring.add(When::Always, Tally::Reported, u16::from(points) * POINT as u16);
        Some(scoring)
    }

    fn bots(&self) -> Option<(&Bots, &Signals)> {
        Some((self.policy.bots.as_ref()?, self.signals.as_ref()?))
    }

    /// The crawler that the request claims to be, and its address, if DNS has yet to say.
    pub fn unverified_crawler(&self) -> Option<(&Crawler, IpAddr)> {
        let (bots, signals) = self.bots()?;
        Some((bots.unverified_crawler(signals)?, self.addresses?.addr()))
    }

    /// Finds out whether a bot that the policy lists has signed the request.
    pub fn check_bot_signature(&mut self, request: &impl Request, now: impl FnOnce() -> Millis) {
        let signatures =
            self.bots().map(|(bots, _)| &bots.signatures).filter(|s| !s.signers.is_empty());
        if let Some(bot) = signatures.and_then(|signatures| signatures.signer(request, now())) {
            self.signals.iter_mut().for_each(Signals::note_signature);
            self.name_bot(bot);
        }
    }

    /// Records a verified bot. Such a bot runs on many machines for many people, and one machine
    /// can't be blamed for the others. So it is throttled, but earns no strikes toward a ban.
    pub(super) fn name_bot(&mut self, bot: Subject) {
        (self.bot, self.client, self.may_strike) = (Some(bot), bot, false);
    }

    /// Adds the scoring, challenges and limits of `[bots]` to the request's first plan.
    pub(super) fn score(
        &self,
        draft: &mut Draft,
        facts: &Facts<'_, impl Request>,
        context: &PlanContext<'_>,
    ) {
        let Some((bots, signals)) = self.bots() else { return };
        if facts.caller.is_some() && !bots.score_callers {
            return;
        }
        let wants_pass = &mut draft.wants_pass[usize::from(bots.mode == Mode::Shadow)];
        *wants_pass |= self.surge().is_some_and(context.is_surging);
        *wants_pass |= signals.is_for_another_host && bots.scores(signals);
        match bots.treatment(signals) {
            Treatment::Challenge => *wants_pass = true,
            Treatment::Limit(rule) => self.add(draft, rule, facts, context),
            Treatment::Score | Treatment::Allow => {}
        }
        let scored = self.pass.unwrap_or(self.client);
        let is_spared = self.is_behind_unlisted_proxy && scored == self.address;
        if bots.scores(signals) && !is_spared {
            draft.plan.scoring = Some(bots.on_request(signals, scored, self.has_pass()));
        }
    }

    /// Lets risk tighten the scored client's own limits, and challenges it if it needs a pass.
    pub(super) fn apply_risk(&mut self, draft: &mut Draft) {
        let plan = &mut draft.plan;
        if let Some(bots) = &self.policy.bots {
            for charge in &mut plan.charges {
                let has_effect = bots.mode == Mode::Enforce || charge.shadow;
                charge.tightens &= has_effect && Some(charge.subject) == self.scored;
            }
            if plan.scoring.is_none() && plan.charges.iter().any(|charge| charge.tightens) {
                plan.scoring = self.scored.map(|client| bots.reading(client));
            }
        }
        match draft.wants_pass {
            _ if self.needs_new_pass => plan.ask_for_pass(),
            _ if self.pass.is_some() => {}
            [true, _] => plan.ask_for_pass(),
            [_, true] => drop(self.shadow_verdict.get_or_insert(Verdict::Challenge)),
            _ => {}
        }
    }
}
