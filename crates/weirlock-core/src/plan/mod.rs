//! Plans and outcomes: what a store is asked to do for a request, and what it answers.

mod apply;
pub(crate) mod balance;
pub(crate) mod billing;
pub(crate) mod block;
pub(crate) mod charge;
pub mod constants;
pub(crate) mod holds;
pub mod packed;

use smallvec::SmallVec;

pub use self::apply::LockedState;
use crate::abuse::ban::{Ban, BanPolicy, Refusal};
use crate::abuse::risk::{Risk, Scoring};
use crate::time::Millis;
use crate::{Algorithm, Charge, Step, Subject, Usage};

/// The part of a plan that checks for a ban and records strikes, under a policy with `[ban]`.
#[derive(Debug, Clone, Copy)]
pub struct BanCheck {
    /// The client. Its ban refuses the request, and it gets any strikes.
    pub client: Subject,
    /// If `client` is a pass, the request's address. A ban on that address also refuses the
    /// request.
    pub address: Option<Subject>,
    /// What strikes lead to.
    pub ban_policy: BanPolicy,
    /// Earlier refusals that the store hasn't seen.
    pub unreported: Option<Refusal>,
}

/// The part of a plan that reads one text from a subject's record. Only a remote store is asked.
#[derive(Debug, Clone)]
pub struct Recall {
    /// Whose record it is.
    pub subject: Subject,
    /// The text's id.
    pub id: u64,
    /// The store puts the text here, if it has one.
    pub text: Option<String>,
}

/// A plan's charges. Most plans have one or two.
pub type Charges = SmallVec<[Charge; 2]>;

/// Everything that a store decides for one request, in one atomic step.
///
/// Scoring and refunds come first, and always happen. Then, if the checked client is banned, the
/// scored one is challenged, or any enforced charge doesn't fit, nothing is charged. Otherwise the
/// enforced charges are made, and the shadow ones too if all of those fit: so shadow rules count
/// what they would if they were enforced.
#[derive(Debug, Clone, Default)]
pub struct Plan {
    /// No two have the same subject and counter id.
    pub charges: Charges,
    /// Present where automatic bans apply.
    pub ban_check: Option<BanCheck>,
    /// Present where the client is scored.
    pub scoring: Option<Scoring>,
    /// Present in a plan that has nothing else.
    pub recall: Option<Box<Recall>>,
    /// Whether the request is challenged whatever its score. All costs are then zero.
    pub lacks_pass: bool,
}

/// What a store found when it carried out a plan.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Outcome {
    /// The store's time.
    pub now: Millis,
    /// Each charge's usage at `now`, before the charge.
    pub usages: SmallVec<[Usage; 2]>,
    /// The checked client's ban, if one is in force.
    pub ban: Option<Ban>,
    /// Whether that ban began with this plan.
    pub ban_is_new: bool,
    /// The scored client's risk, after the scoring's steps.
    pub risk: Risk,
}

impl FromIterator<Charge> for Plan {
    fn from_iter<I: IntoIterator<Item = Charge>>(charges: I) -> Self {
        Self { charges: charges.into_iter().collect(), ..Self::default() }
    }
}

impl From<Scoring> for Plan {
    fn from(scoring: Scoring) -> Self {
        Self { scoring: Some(scoring), ..Self::default() }
    }
}

impl Plan {
    /// Whether there is nothing to ask.
    pub fn is_empty(&self) -> bool {
        self.charges.is_empty()
            && self.ban_check.is_none()
            && self.scoring.is_none()
            && self.recall.is_none()
    }

    /// Makes it challenge the request, and charge nothing.
    pub(crate) fn ask_for_pass(&mut self) {
        self.lacks_pass = true;
        self.charges.iter_mut().for_each(|charge| charge.cost = 0);
    }

    /// Whom the plan is about, perhaps with repeats: the checked client first, then the scored one.
    pub fn subjects(&self) -> impl Iterator<Item = &Subject> {
        let checked = self
            .ban_check
            .iter()
            .flat_map(|ban_check| [&ban_check.client].into_iter().chain(&ban_check.address));
        let scored = self.scoring.iter().map(|scoring| &scoring.client);
        let recalled = self.recall.iter().map(|recall| &recall.subject);
        checked.chain(scored).chain(self.charges.iter().map(|c| &c.subject)).chain(recalled)
    }

    /// Lowers the charges' capacities for `risk`. Do this before reading an outcome with this plan.
    pub fn tighten(&mut self, risk: &Risk) {
        let Some(scoring) = &self.scoring else { return };
        for charge in self.charges.iter_mut().filter(|charge| charge.tightens) {
            charge.capacity =
                scoring.tighten(charge.counter.limit.capacity, charge.cost, scoring.score_of(risk));
            // A tightened limit earns no strikes: risk must never lead to a ban, and the wait is
            // only an estimate.
            charge.strikes &= charge.capacity == charge.counter.limit.capacity;
        }
    }

    /// Each charge, with its usage in `outcome`.
    pub fn with<'a>(&'a self, outcome: &'a Outcome) -> impl Iterator<Item = (&'a Charge, Usage)> {
        self.charges.iter().zip(outcome.usages.iter().copied())
    }

    /// Whether the score calls for a challenge: one in shadow mode if `shadow`, else an enforced
    /// one.
    pub fn challenges(&self, outcome: &Outcome, shadow: bool) -> bool {
        let is_due =
            |s: &Scoring| s.shadow == shadow && s.score_of(&outcome.risk) >= s.challenge_at;
        self.scoring.as_ref().is_some_and(is_due)
    }

    /// Whether the client is refused whatever its limits say.
    pub fn is_stopped(&self, outcome: &Outcome) -> bool {
        outcome.ban.is_some() || self.challenges(outcome, false)
    }

    /// The charge that must wait longest, and its wait. It looks at the shadow charges if `shadow`,
    /// else at the enforced ones.
    pub fn obstacle<'a>(
        &'a self,
        outcome: &'a Outcome,
        shadow: bool,
    ) -> Option<(&'a Charge, Millis)> {
        self.with(outcome)
            .filter(|(charge, _)| charge.shadow == shadow)
            .filter_map(|(charge, usage)| Some((charge, charge.wait(usage, outcome.now)?)))
            .max_by_key(|&(_, wait)| wait)
    }

    /// The refusal to put in the client's record, if this is one that can earn a strike.
    pub fn refusal(&self, outcome: &Outcome) -> Option<Refusal> {
        let (charge, wait) = self.obstacle(outcome, false)?;
        // A wait that depends on holds is only a guess.
        let is_guess = |(c, usage): (&Charge, Usage)| {
            usage.has_holds() && !c.shadow && !c.fits(usage, outcome.now)
        };
        let was_told_to_wait = charge.strikes
            && wait < Millis::MAX
            && !self.is_stopped(outcome)
            && !self.with(outcome).any(is_guess);
        was_told_to_wait.then(|| Refusal::new(charge.counter.id, outcome.now, wait))
    }

    /// The time under which a store records `charge`, which is [due](Self::due) on top of `usage`.
    /// A refund names this time.
    #[inline]
    pub fn moment(&self, charge: &Charge, usage: Usage, outcome: &Outcome) -> Millis {
        let now = outcome.now;
        let turn = match charge.counter.limit.algorithm {
            _ if !charge.is_patient() => now,
            Algorithm::TokenBucket => now,
            Algorithm::FixedWindow => charge.turn(usage, now),
            // A cap counts the request when it goes on, which another limit may put off.
            Algorithm::SlidingLog | Algorithm::SlidingWindow => {
                let enforced = self.with(outcome).filter(|(other, _)| !other.shadow);
                let turns = enforced.map(|(other, usage)| other.turn(usage, now));
                turns.fold(charge.turn(usage, now), Millis::max)
            }
        };
        turn.max(usage.stamp)
    }

    /// The charges that a store carries out when it finds `outcome`.
    pub fn admitted<'a>(
        &'a self,
        outcome: &'a Outcome,
    ) -> impl Iterator<Item = (&'a Charge, Usage)> {
        let all_fit = |shadow| {
            self.with(outcome).all(|(c, usage)| c.shadow != shadow || c.fits(usage, outcome.now))
        };
        let is_admitted = !self.is_stopped(outcome) && all_fit(false);
        let shadow_too = all_fit(true);
        self.with(outcome).filter(move |(charge, _)| is_admitted && (shadow_too || !charge.shadow))
    }

    /// Those of the [admitted](Self::admitted) charges that add to their counts.
    pub fn due<'a>(&'a self, outcome: &'a Outcome) -> impl Iterator<Item = (&'a Charge, Usage)> {
        self.admitted(outcome).filter(|&(charge, usage)| charge.taken(usage, outcome.now) > 0)
    }

    /// If the plan is refused only by holds that may still wait: how long they must wait at least,
    /// and the one that must wait longest.
    pub fn wait_for_room<'a>(&'a self, outcome: &'a Outcome) -> Option<(Millis, &'a Charge)> {
        let mut longest = None;
        for (charge, usage) in self.with(outcome) {
            if charge.shadow || charge.fits(usage, outcome.now) {
                continue;
            }
            let tracking = charge.tracking.as_ref().filter(|each| each.step == Step::Hold)?;
            let wait = charge.certain_delay(usage, outcome.now).unwrap_or(0);
            if tracking.max_wait == 0 || wait > tracking.max_wait || self.is_stopped(outcome) {
                return None;
            } else if longest.is_none_or(|(other, _)| wait > other) {
                longest = Some((wait, charge));
            }
        }
        longest
    }
}
