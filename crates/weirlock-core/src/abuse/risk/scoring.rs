//! What a request adds to its client's risk, and how that risk tightens limits and challenges.

use arrayvec::ArrayVec;

use super::{HALVING_POINTS, HeaderSignal, MAX_UNITS, Risk, Tally, fade};
use crate::Subject;
use crate::time::{DAY, Millis};

/// When a [`Step`] is taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum When {
    /// In any case.
    Always,
    /// If the scoring's `fingerprint` has not been seen lately, or is of a probe that has faded.
    New,
    /// If the other steps leave the score at `challenge_at` or more. These steps come last.
    Challenged,
}

/// An addition to a tally.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Step {
    /// The condition for adding.
    pub when: When,
    /// The tally to add to.
    pub tally: Tally,
    /// How much, in 256ths of a point. Less than zero takes points back.
    pub units: i32,
}

/// A fingerprint of something that a client asked for.
///
/// Only its first byte has the high bit set, so Lua can search a run of them as plain text.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Fingerprint(pub [u8; 2]);

impl Fingerprint {
    /// The fingerprint of whatever has this hash.
    pub fn new(hash: u64) -> Self {
        Self([hash as u8 | 0x80, (hash >> 8) as u8 & 0x7f])
    }
}

/// The part of a plan that reads and adds to a client's risk.
#[derive(Debug, Clone)]
pub struct Scoring {
    /// Whose risk it is.
    pub client: Subject,
    /// The signal in the request's headers. With `None`, the previous request's signal stays.
    pub mark: Option<HeaderSignal>,
    /// What the request asks for. Steps with [`When::New`] apply only if the profile lacks it.
    pub fingerprint: Option<Fingerprint>,
    /// What is added.
    pub steps: ArrayVec<Step, 5>,
    /// From this score, the plan's charges that allow it are tightened.
    pub tighten_at: u8,
    /// From this score, the request is challenged.
    pub challenge_at: u8,
    /// If set, failed logins have no effect, because the request is no login.
    pub ignores_logins: bool,
    /// If set, a challenge is only reported.
    pub shadow: bool,
}

impl Scoring {
    /// A threshold that no score reaches.
    pub const NEVER: u8 = u8::MAX;

    /// A scoring that reads `client`'s risk, and adds nothing.
    pub fn of(client: Subject) -> Self {
        Self {
            client,
            mark: None,
            fingerprint: None,
            steps: ArrayVec::new(),
            tighten_at: Self::NEVER,
            challenge_at: Self::NEVER,
            ignores_logins: false,
            shadow: false,
        }
    }

    /// The part of the score that bears on this request.
    pub fn score_of(&self, risk: &Risk) -> u8 {
        if self.ignores_logins { risk.without_logins().score() } else { risk.score() }
    }

    /// If it is for a probe: the tally below which a repeat counts again. With the usual weight, that
    /// is when the probe's challenge ends.
    pub fn probe_repeats_below(&self) -> Option<u32> {
        let is_probe = |step: &&Step| (step.when, step.tally) == (When::New, Tally::Probe);
        self.steps.iter().find(is_probe).map(|step| step.units.unsigned_abs() * 5 / 6)
    }

    /// Adds a step, unless its weight is zero.
    pub fn add(&mut self, when: When, tally: Tally, units: u16) {
        if units > 0 {
            self.steps.push(Step { when, tally, units: units.into() });
        }
    }

    /// Adds a step that undoes an earlier one.
    pub fn take_back(&mut self, tally: Tally, units: u16) {
        self.steps.push(Step { when: When::Always, tally, units: -i32::from(units) });
    }

    /// Adds a step that is taken once for each `fingerprint`, unless its weight is zero.
    pub fn add_if_new(&mut self, fingerprint: Fingerprint, tally: Tally, units: u16) {
        if units > 0 {
            self.fingerprint = Some(fingerprint);
            self.add(When::New, tally, units);
        }
    }

    /// The `capacity`, tightened for this `score`. Tightening always leaves room for one `cost`.
    pub(crate) fn tighten(&self, capacity: u64, cost: u64, score: u8) -> u64 {
        let Some(excess) = score.checked_sub(self.tighten_at) else { return capacity };
        let shrunk = fade(capacity, u64::from(excess) + 1, HALVING_POINTS);
        shrunk.max(cost.max(1)).min(capacity)
    }

    /// How long until the same request would not be challenged. `None` if waiting won't help, as
    /// when its headers alone score too high.
    pub(crate) fn clear_after(&self, risk: &Risk) -> Option<Millis> {
        self.time_until(risk, |score| score < self.challenge_at.max(2))
    }

    /// How long until risk has faded enough to leave `needed` of `capacity`. `None` if it never
    /// does.
    pub(crate) fn room_after(&self, risk: &Risk, capacity: u64, needed: u64) -> Option<Millis> {
        self.time_until(risk, |score| self.tighten(capacity, 1, score) >= needed)
    }

    /// Whether this may add many points. If so, it must reach the store even if a refusal is
    /// cached.
    pub fn is_weighty(&self) -> bool {
        self.steps.iter().any(|step| step.when == When::Always || step.tally == Tally::Probe)
    }

    fn time_until(&self, risk: &Risk, is_low: impl Fn(u8) -> bool) -> Option<Millis> {
        let is_clear = |wait| {
            let mut later = risk.faded(wait);
            self.take(When::Always, &mut later);
            // Add a point as a margin, as fading in two steps rounds differently from fading in
            // one.
            is_low(self.score_of(&later) + 1)
        };
        let mut low = 0;
        let mut high = DAY;
        while low < high {
            let middle = low.midpoint(high);
            if is_clear(middle) { high = middle } else { low = middle + 1 }
        }
        is_clear(low).then_some(low)
    }

    pub(super) fn take(&self, when: When, risk: &mut Risk) {
        for step in self.steps.iter().filter(|step| step.when == when) {
            let most = MAX_UNITS[step.tally as usize] as u32;
            let tally = &mut risk.tallies[step.tally as usize];
            *tally = tally.saturating_add_signed(step.units).min(most);
        }
    }
}
