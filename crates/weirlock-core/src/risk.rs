//! Risk: what a store keeps of a client's behaviour, and the score that it amounts to.
//!
//! The Redis script repeats these steps, in `risk.lua`, so all arithmetic is on whole numbers.

use arrayvec::ArrayVec;

use crate::Subject;
use crate::time::{DAY, HOUR, MINUTE, Millis};

/// The highest score.
pub const MAX_SCORE: u8 = 100;
/// Tallies count in 256ths of a point.
pub const POINT: u32 = 256;
/// A client that stops is soon clear, however long it went on.
const MOST_UNITS: u32 = 120 * POINT;
/// Many people at one address get round a large site in an hour, so this is only a suspicion.
const MOST_SLOW_UNITS: u32 = 20 * POINT;
/// Logins are weighed against each other, so they are capped only by their three stored bytes.
const MOST_LOGIN_UNITS: u32 = 0xff_ffff;
/// A record lasts this long even if it holds only what the client was seen to ask for.
const SHORTEST_LIFE: Millis = 10 * MINUTE;
const MOST_SEEN: usize = 96;
/// From `tighten_at`, limits halve with every so many points.
const HALVING_POINTS: u64 = 10;

/// A reason for risk.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Signal {
    /// The `User-Agent` is missing or junk.
    JunkAgent = 1,
    /// The `User-Agent` is a known scanner's or attack tool's.
    ScannerAgent,
    /// The headers contradict the browser that they claim.
    Contradiction,
    /// It claims to be a search crawler, from outside that crawler's ranges.
    Impostor,
    /// It spreads over many unrelated endpoints.
    Walk,
    /// It asks for many different things that aren't there, or are forbidden.
    Miss,
    /// It asks for secrets, or for other software's admin pages.
    Probe,
    /// Its logins mostly fail.
    LoginFailure,
    /// It keeps going without answering its challenge.
    Unanswered,
    /// The app said so.
    Reported,
}

impl Signal {
    pub(crate) const ALL: [Self; 10] = [
        Self::JunkAgent,
        Self::ScannerAgent,
        Self::Contradiction,
        Self::Impostor,
        Self::Walk,
        Self::Miss,
        Self::Probe,
        Self::LoginFailure,
        Self::Unanswered,
        Self::Reported,
    ];

    /// The signal's name, which is also the key of its weight in the policy.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::JunkAgent => "junk_agent",
            Self::ScannerAgent => "scanner_agent",
            Self::Contradiction => "contradiction",
            Self::Impostor => "impostor",
            Self::Walk => "walk",
            Self::Miss => "miss",
            Self::Probe => "probe",
            Self::LoginFailure => "login_failure",
            Self::Unanswered => "unanswered",
            Self::Reported => "reported",
        }
    }
}

/// A sum of points that fades. The order is stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "each is named for its signal")]
pub enum Tally {
    FastWalk,
    SlowWalk,
    Miss,
    Probe,
    Failure,
    Success,
    Unanswered,
    Reported,
}

const HALF_LIVES: [Millis; 8] = [MINUTE, HOUR, 10 * MINUTE, HOUR, HOUR, HOUR, 10 * MINUTE, HOUR];

/// What one request's headers count for.
///
/// It is not summed: many clients may share an address, and each has headers of its own.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Mark {
    /// The [`Signal`]'s number, or zero.
    pub signal: u8,
    /// Its weight.
    pub points: u8,
}

/// When a [`Step`] is taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum When {
    /// In any case.
    Always,
    /// If the scoring's `novelty` has not been seen lately.
    New,
    /// If the other steps leave the score at `challenge_at` or more. These steps come last.
    Challenged,
}

/// An addition to a tally.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Step {
    /// On what condition.
    pub when: When,
    /// To which.
    pub tally: Tally,
    /// How much, in 256ths of a point.
    pub units: u16,
}

/// A fingerprint of something that a client asked for.
///
/// Only its first byte has the high bit set, so Lua can search a run of them as plain text.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Novelty(pub [u8; 2]);

impl Novelty {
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
    /// What the request's headers count for. With `None`, the last request's mark stays.
    pub mark: Option<Mark>,
    /// What the steps for [`When::New`] are about.
    pub novelty: Option<Novelty>,
    /// What is added.
    pub steps: ArrayVec<Step, 5>,
    /// From this score, the plan's charges that allow it are tightened.
    pub tighten_at: u8,
    /// From this score, the request is challenged.
    pub challenge_at: u8,
    /// If set, a challenge is only reported.
    pub shadow: bool,
}

impl Scoring {
    /// A threshold that no score reaches.
    pub const NEVER: u8 = u8::MAX;

    /// One that only reads `client`'s risk.
    pub fn of(client: Subject) -> Self {
        Self {
            client,
            mark: None,
            novelty: None,
            steps: ArrayVec::new(),
            tighten_at: Self::NEVER,
            challenge_at: Self::NEVER,
            shadow: false,
        }
    }

    /// Adds a step, unless its weight is zero.
    pub fn add(&mut self, when: When, tally: Tally, units: u16) {
        if units > 0 {
            self.steps.push(Step { when, tally, units });
        }
    }

    /// What is left of `capacity` at this `score`, for requests of this `cost`.
    pub(crate) fn tighten(&self, capacity: u64, cost: u64, score: u8) -> u64 {
        let Some(excess) = score.checked_sub(self.tighten_at) else { return capacity };
        let shrunk = fade(capacity, u64::from(excess) + 1, HALVING_POINTS);
        shrunk.max(cost.max(1)).min(capacity)
    }

    /// How long until the same request would not be challenged, if its headers allow that at all.
    pub(crate) fn clear_after(&self, risk: &Risk) -> Option<Millis> {
        self.time_until(risk, |score| score < self.challenge_at.max(2))
    }

    /// How long until `capacity` is tightened no further than to `needed`, if it ever is.
    pub(crate) fn room_after(&self, risk: &Risk, capacity: u64, needed: u64) -> Option<Millis> {
        self.time_until(risk, |score| self.tighten(capacity, 1, score) >= needed)
    }

    /// Whether it may add much, so that no memory of a refusal can stand in for it.
    pub fn is_weighty(&self) -> bool {
        self.steps.iter().any(|step| step.when == When::Always || step.tally == Tally::Probe)
    }

    fn time_until(&self, risk: &Risk, is_low: impl Fn(u8) -> bool) -> Option<Millis> {
        let is_clear = |wait| {
            let mut later = risk.faded(wait);
            self.take(When::Always, &mut later);
            // A point to spare, as fading in two goes is not quite the same as in one.
            is_low(later.score() + 1)
        };
        let (mut low, mut high) = (0, DAY);
        while low < high {
            let middle = low.midpoint(high);
            if is_clear(middle) { high = middle } else { low = middle + 1 }
        }
        is_clear(low).then_some(low)
    }

    fn take(&self, when: When, risk: &mut Risk) {
        for step in self.steps.iter().filter(|step| step.when == when) {
            let most = match step.tally {
                Tally::SlowWalk => MOST_SLOW_UNITS,
                Tally::Failure | Tally::Success => MOST_LOGIN_UNITS,
                _ => MOST_UNITS,
            };
            let tally = &mut risk.tallies[step.tally as usize];
            *tally = (*tally + u32::from(step.units)).min(most);
        }
    }
}

/// How much a client looks like a bot, and why.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Risk {
    tallies: [u32; 8],
    mark: Mark,
}

impl Risk {
    #[doc(hidden)]
    pub const BYTES: usize = 26;

    /// The score, from 0 to 100.
    pub fn score(&self) -> u8 {
        points(self.units().iter().map(|&(_, units)| units).sum())
    }

    /// The signals that count for a point or more, with their points, the heaviest first.
    pub fn reasons(&self) -> Vec<(Signal, u8)> {
        let all = self.units().map(|(signal, units)| Some((signal?, points(units))));
        let mut reasons: Vec<_> = all.into_iter().flatten().filter(|&(_, p)| p > 0).collect();
        reasons.sort_by_key(|&(_, points)| std::cmp::Reverse(points));
        reasons
    }

    /// Whether it is more than an ordinary visit adds up to.
    #[doc(hidden)]
    pub fn is_notable(&self) -> bool {
        *self != Self::default() && self.score() >= 15
    }

    /// The reasons, as an object.
    #[doc(hidden)]
    pub fn to_json(&self) -> serde_json::Value {
        self.reasons().into_iter().map(|(signal, points)| (signal.as_str(), points)).collect()
    }

    fn units(&self) -> [(Option<Signal>, u64); 7] {
        let [fast, slow, miss, probe, failure, success, unanswered, reported] =
            self.tallies.map(u64::from);
        let marked = Signal::ALL.into_iter().find(|&signal| signal as u8 == self.mark.signal);
        [
            (marked, u64::from(self.mark.points) * u64::from(POINT)),
            (Some(Signal::Walk), fast.max(slow)),
            (Some(Signal::Miss), miss),
            (Some(Signal::Probe), probe),
            // Failures count by the share of logins that they are.
            (Some(Signal::LoginFailure), failure * failure / (failure + success).max(1)),
            (Some(Signal::Unanswered), unanswered),
            (Some(Signal::Reported), reported),
        ]
    }

    fn faded(&self, time: Millis) -> Self {
        let fade = |index: usize| fade(self.tallies[index].into(), time, HALF_LIVES[index]) as u32;
        Self { tallies: std::array::from_fn(fade), ..*self }
    }

    /// Reads three bytes for each tally, then the mark.
    #[doc(hidden)]
    pub fn decode(bytes: &[u8; Self::BYTES]) -> Self {
        let (tallies, _) = bytes.as_chunks::<3>();
        Self {
            tallies: std::array::from_fn(|index| number(&tallies[index]) as u32),
            mark: Mark { signal: bytes[24], points: bytes[25] },
        }
    }
}

/// The score and its reasons: `58 (probe 50, miss 8)`.
impl std::fmt::Display for Risk {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let words = |(signal, points): (Signal, u8)| format!("{} {points}", signal.as_str());
        match self.reasons().into_iter().map(words).collect::<Vec<_>>().join(", ") {
            reasons if reasons.is_empty() => write!(f, "{}", self.score()),
            reasons => write!(f, "{} ({reasons})", self.score()),
        }
    }
}

fn points(units: u64) -> u8 {
    ((units + u64::from(POINT / 2)) / u64::from(POINT)).min(MAX_SCORE.into()) as u8
}

/// `amount / 2^(time / half_life)`, to within half a percent, for an amount below 2^40.
fn fade(amount: u64, time: u64, half_life: u64) -> u64 {
    let (halvings, part) = (time / half_life, time % half_life * 4096 / half_life);
    let left = 4096 * 4096 - part * (2751 * 4096 - 703 * part) / 4096;
    (amount * (left / 4096) / 4096) >> halvings.min(63)
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

/// All that a store keeps of a client's risk.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Profile {
    /// The risk at `stamp`.
    pub risk: Risk,
    /// When the profile can go.
    pub expires: Millis,
    stamp: Millis,
    /// What the client has asked for, the newest first.
    seen: ArrayVec<[u8; 2], MOST_SEEN>,
}

impl Profile {
    /// The most bytes in a stored profile.
    pub const MAX_BYTES: usize = 12 + Risk::BYTES + 2 * MOST_SEEN;

    /// What is left at `now` of the profile that is stored as `bytes`.
    pub fn read(bytes: &[u8], now: Millis) -> Self {
        let read = || {
            let (expires, rest) = bytes.split_first_chunk::<6>()?;
            let (stamp, rest) = rest.split_first_chunk::<6>()?;
            let (risk, seen) = rest.split_first_chunk()?;
            let (expires, stamp) = (number(expires), number(stamp));
            (now < expires).then(|| Self {
                risk: Risk::decode(risk).faded(now.saturating_sub(stamp)),
                expires,
                stamp: stamp.max(now),
                seen: seen.as_chunks().0.iter().copied().take(MOST_SEEN).collect(),
            })
        };
        read().unwrap_or_else(|| Self { stamp: now, ..Self::default() })
    }

    /// The bytes to store.
    pub fn encode(&self) -> ArrayVec<u8, { Self::MAX_BYTES }> {
        let times = [self.expires, self.stamp].into_iter();
        let times = times.flat_map(|time| time.to_le_bytes().into_iter().take(6));
        let tallies = self.risk.tallies.iter().flat_map(|t| t.to_le_bytes().into_iter().take(3));
        let mark = [self.risk.mark.signal, self.risk.mark.points];
        times.chain(tallies).chain(mark).chain(self.seen.iter().flatten().copied()).collect()
    }

    /// Takes the scoring's steps. Returns whether anything changed, so that it must be stored.
    pub fn score(&mut self, scoring: &Scoring) -> bool {
        let before = self.risk;
        self.risk.mark = scoring.mark.unwrap_or(before.mark);
        scoring.take(When::Always, &mut self.risk);
        let new = scoring.novelty.filter(|Novelty(print)| !self.seen.contains(print));
        if let Some(Novelty(print)) = new {
            self.seen.truncate(MOST_SEEN - 1);
            self.seen.insert(0, print);
            scoring.take(When::New, &mut self.risk);
        }
        if self.risk.score() >= scoring.challenge_at {
            scoring.take(When::Challenged, &mut self.risk);
        }

        let changed = new.is_some() || self.risk != before;
        if changed {
            let halvings = |units: u32| u64::from(u32::BITS - (units / POINT).leading_zeros());
            let lives = self.risk.tallies.iter().zip(HALF_LIVES).map(|(&u, h)| halvings(u) * h);
            self.expires = self.stamp + lives.fold(SHORTEST_LIFE, Millis::max);
        }
        changed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fading_follows_the_curve_and_never_rises() {
        let amount = 1_000_000_000_000;
        let faded: Vec<_> = (0..5000).map(|time| fade(amount, time, 1000)).collect();
        for (time, &left) in faded.iter().enumerate() {
            let exact = amount as f64 / (time as f64 / 1000.0).exp2();
            assert!((left as f64 / exact - 1.0).abs() < 0.005, "{left} at {time}");
        }
        assert!(faded.is_sorted_by(|earlier, later| earlier >= later));
        assert_eq!([faded[0], faded[1000]], [amount, amount / 2]);
    }
}
