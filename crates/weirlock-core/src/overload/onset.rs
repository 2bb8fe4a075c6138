//! Seeing a steep flood within a few responses.
//!
//! At ten times a route's capacity, each tenth of a second adds a second to its queue, so there is
//! no time to wait for whole windows of samples. The signs of such a flood are:
//!
//! - The route was punctual, and now its answers are late.
//! - They come in order, for requests that came when the queue was a fraction of its present length.
//! - Requests still arrive several times as fast as they are answered.
//!
//! Long polls lack the first sign. A pause, a single burst and a route that has become slower lack
//! the last.

/// How many times its capacity a route must be asked for.
const STEEPNESS: u32 = 3;
/// This many late answers make a flood likely, and this many certain.
const LIKELY: u32 = 2;
const CERTAIN: u32 = 12;
/// Keeps chance out of comparisons of small counts.
const SLACK: u32 = 12;
/// The share of recent answers that must have come in time.
const PUNCTUAL: f64 = 0.6;

/// A response, as far as it can show a flood.
#[derive(Debug, Clone, Copy)]
pub(super) struct Answer {
    pub(super) is_late: bool,
    /// Whether its request was overtaken by the one that was answered before.
    pub(super) is_out_of_order: bool,
    /// How many requests were in flight when its request came, and how many are now.
    pub(super) ahead: u32,
    pub(super) in_flight: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Flood {
    Unseen,
    /// The first two signs show.
    Suspected,
    Likely,
    Certain,
}

#[derive(Debug, Default)]
pub(super) struct Onset {
    /// The share of about the last ten answers that came in time, without the `late_answers`.
    punctuality: f64,
    /// How many answers in a row have shown the first two signs, and the arrivals since the first.
    late_answers: u32,
    arrivals: u32,
    has_all_signs: bool,
}

impl Onset {
    pub(super) fn flood(&self) -> Flood {
        match self.late_answers {
            CERTAIN.. if self.has_all_signs => Flood::Certain,
            _ if self.has_all_signs => Flood::Likely,
            1.. if self.punctuality >= PUNCTUAL => Flood::Suspected,
            _ => Flood::Unseen,
        }
    }

    pub(super) fn arrive(&mut self) {
        if self.flood() == Flood::Suspected {
            self.arrivals += 1;
            self.has_all_signs = self.late_answers >= LIKELY
                && self.arrivals >= STEEPNESS * self.late_answers + SLACK;
        }
    }

    pub(super) fn answer(&mut self, answer: Answer) {
        // Once requests are shed, the queue stops growing.
        let has_grown = self.has_all_signs || answer.in_flight >= STEEPNESS * answer.ahead + SLACK;
        if answer.is_late && !answer.is_out_of_order && has_grown {
            self.late_answers = (self.late_answers + 1).min(u16::MAX.into());
        } else {
            let is_punctual = !answer.is_late && self.late_answers == 0;
            let punctuality = self.punctuality + (f64::from(is_punctual) - self.punctuality) / 10.0;
            *self = Self { punctuality, ..Self::default() };
        }
    }
}
