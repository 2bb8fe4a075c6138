//! Risk: a score from 0 to 100 for how much a client behaves like a bad bot.
//!
//! The Redis script repeats these steps, in `risk.lua`, so all arithmetic is on whole numbers.

mod profile;
mod scoring;

pub use self::profile::Profile;
pub use self::scoring::{Fingerprint, Scoring, Step, When};
use crate::time::{HOUR, MINUTE, Millis};
use serde::ser::{Serialize, SerializeStruct, Serializer};

/// The highest score.
pub const MAX_SCORE: u8 = 100;
/// Tallies count in 256ths of a point.
pub const POINT: u32 = 256;

/// Something that a client has done, and that adds points to its risk score.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Signal {
    /// The `User-Agent` is missing or junk.
    JunkAgent = 1,
    /// The `User-Agent` is a known scanner's or attack tool's.
    ScannerAgent,
    /// The client claims to be a browser, but its headers are not what that browser sends.
    Contradiction,
    /// The client uses a listed crawler's name, from outside that crawler's IP ranges.
    Impostor,
    /// The client asks for many unrelated endpoints.
    Walk,
    /// The client asks for many different paths that don't exist, or are forbidden.
    Miss,
    /// The client asks for secrets such as `/.env`, or for other software's admin pages.
    Probe,
    /// The client's logins mostly fail.
    LoginFailure,
    /// The client keeps sending requests without solving its challenge.
    Unanswered,
    /// The app's own code has added points.
    Reported,
    /// The client's address is on one of the policy's lists.
    Listed,
}

impl Signal {
    pub(crate) const ALL: [Self; 11] = [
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
        Self::Listed,
    ];

    /// The signal's name, such as `junk_agent`. It is also the key in `[bots.weights]`, except that
    /// `reported` and `listed` have no weight.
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
            Self::Listed => "listed",
        }
    }
}

/// A running sum of points, which fades with time. Stored profiles depend on this order.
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

/// The cap on each tally, in the order of [`Tally`].
pub(crate) const MAX_UNITS: [u64; 8] = {
    // With a cap, the score soon falls once a client stops, however long it has misbehaved.
    let usual = 120 * POINT as u64;
    // `SlowWalk` and `Unanswered` get a low cap. Many people at one address can visit all of a
    // large site in an hour, and being refused must never keep a client refused.
    let suspicion = 20 * POINT as u64;
    // Failed and successful logins are compared, so only their three stored bytes cap them.
    let logins = 0xff_ffff;
    [usual, suspicion, usual, usual, logins, logins, suspicion, usual]
};

/// Above `tighten_at`, limits halve each time the score rises by this many points.
pub(crate) const HALVING_POINTS: u64 = 10;

/// A profile lasts at least this long, even if it has only fingerprints and no points.
pub(crate) const SHORTEST_LIFE: Millis = 10 * MINUTE;
pub(crate) const MAX_SEEN: usize = 96;

pub(crate) const HALF_LIVES: [Millis; 8] =
    [MINUTE, HOUR, 10 * MINUTE, HOUR, HOUR, HOUR, 10 * MINUTE, HOUR];

/// The signal that one request's headers show, and its points. Fields of this type are named
/// `mark`.
///
/// The points don't add up over requests: many clients may share an address, each with its own
/// headers.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct HeaderSignal {
    /// The [`Signal`]'s number, or zero.
    pub signal: u8,
    /// Its weight.
    pub points: u8,
}

/// How much a client looks like a bot, and why: a score from 0 to 100, which fades with time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Risk {
    tallies: [u32; 8],
    mark: HeaderSignal,
}

/// As `risk`, which is the score, and `reasons`, which maps each signal to its points.
impl Serialize for Risk {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let reasons = self.reasons().into_iter().map(|(signal, points)| (signal.as_str(), points));
        let mut fields = to.serialize_struct("Risk", 2)?;
        fields.serialize_field("risk", &self.score())?;
        fields.serialize_field("reasons", &serde_json::Value::from_iter(reasons))?;
        fields.end()
    }
}

impl Risk {
    /// The score, from 0 to 100.
    pub fn score(&self) -> u8 {
        points(self.units().iter().map(|&(_, units)| units).sum())
    }

    /// Each signal that adds at least one point, with its points, the highest first.
    pub fn reasons(&self) -> Vec<(Signal, u8)> {
        let all = self.units().map(|(signal, units)| Some((signal?, points(units))));
        let mut reasons: Vec<_> = all.into_iter().flatten().filter(|&(_, p)| p > 0).collect();
        reasons.sort_by_key(|&(_, points)| std::cmp::Reverse(points));
        reasons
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
            // Failures are weighted by their share of all logins: half weight if half of them fail.
            (Some(Signal::LoginFailure), failure * failure / (failure + success).max(1)),
            (Some(Signal::Unanswered), unanswered),
            (Some(Signal::Reported), reported),
        ]
    }

    fn without_logins(mut self) -> Self {
        self.tallies[Tally::Failure as usize] = 0;
        self
    }

    fn faded(&self, time: Millis) -> Self {
        let fade = |index: usize| fade(self.tallies[index].into(), time, HALF_LIVES[index]) as u32;
        Self { tallies: std::array::from_fn(fade), ..*self }
    }
}

const RISK_BYTES: usize = 26;

/// What Weirlock's own crates do with a [`Risk`].
pub trait RiskInternals: Sized {
    /// The length of a stored risk.
    const BYTES: usize;

    /// Whether the score is higher than ordinary browsing would make it.
    fn is_notable(&self) -> bool;

    /// Reads three bytes for each tally, then the mark.
    fn decode(bytes: &[u8; RISK_BYTES]) -> Self;
}

impl RiskInternals for Risk {
    const BYTES: usize = RISK_BYTES;

    fn is_notable(&self) -> bool {
        *self != Self::default() && self.score() >= 15
    }

    fn decode(bytes: &[u8; RISK_BYTES]) -> Self {
        let (tallies, _) = bytes.as_chunks::<3>();
        Self {
            tallies: std::array::from_fn(|index| number(&tallies[index]) as u32),
            mark: HeaderSignal { signal: bytes[24], points: bytes[25] },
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
    let halvings = time / half_life;
    let part = time % half_life * 4096 / half_life;
    let left = 4096 * 4096 - part * (2751 * 4096 - 703 * part) / 4096;
    (amount * (left / 4096) / 4096) >> halvings.min(63)
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte))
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
