//! A client's risk, as a store keeps it.

use arrayvec::ArrayVec;

use super::{
    Fingerprint, HALF_LIVES, MAX_SEEN, POINT, Risk, SHORTEST_LIFE, Scoring, Tally, When, number,
};
use crate::internal::RiskInternals;
use crate::time::Millis;

/// All that a store keeps of a client's risk.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Profile {
    /// The risk at `stamp`.
    pub risk: Risk,
    /// When the store may delete the profile.
    pub expires: Millis,
    stamp: Millis,
    /// Fingerprints of what the client has asked for, the newest first.
    seen: ArrayVec<[u8; 2], MAX_SEEN>,
}

impl Profile {
    /// The most bytes in a stored profile.
    pub const MAX_BYTES: usize = 12 + Risk::BYTES + 2 * MAX_SEEN;

    /// Decodes a stored profile, and fades its risk to `now`.
    pub fn read(bytes: &[u8], now: Millis) -> Self {
        let read = || {
            let (expires, rest) = bytes.split_first_chunk::<6>()?;
            let (stamp, rest) = rest.split_first_chunk::<6>()?;
            let (risk, seen) = rest.split_first_chunk()?;
            let expires = number(expires);
            let stamp = number(stamp);
            (now < expires).then(|| Self {
                risk: Risk::decode(risk).faded(now.saturating_sub(stamp)),
                expires,
                stamp: stamp.max(now),
                seen: seen.as_chunks().0.iter().copied().take(MAX_SEEN).collect(),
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

    /// Applies the scoring's steps. Returns whether the profile has changed, and so must be stored.
    pub fn score(&mut self, scoring: &Scoring) -> bool {
        let before = self.risk;
        self.risk.mark = scoring.mark.unwrap_or(before.mark);
        scoring.take(When::Always, &mut self.risk);
        let new = scoring.fingerprint.filter(|Fingerprint(print)| !self.seen.contains(print));
        if let Some(Fingerprint(print)) = new {
            self.seen.truncate(MAX_SEEN - 1);
            self.seen.insert(0, print);
        }
        let probes = self.risk.tallies[Tally::Probe as usize];
        let has_faded = || scoring.probe_repeats_below().is_some_and(|least| probes < least);
        if new.is_some() || scoring.fingerprint.is_some() && has_faded() {
            scoring.take(When::New, &mut self.risk);
        }
        if scoring.score_of(&self.risk) >= scoring.challenge_at {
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
