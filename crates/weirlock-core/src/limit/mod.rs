//! Limits: how much may pass in what time, and by which algorithm.

pub(crate) mod algorithm;
pub(crate) mod calendar;
pub(crate) mod counter;
pub(crate) mod former;
mod grammar;
pub(crate) mod statuses;

use std::fmt;
use std::str::FromStr;

use self::calendar::WindowEnds;
use crate::text::{Mistake, choose};
use crate::time::{DAY, MINUTE, Millis, Period, YEAR};

/// The largest amount, burst or cost.
pub const MAX_AMOUNT: u64 = 1_000_000_000_000;

/// The longest `max_wait`.
pub const MAX_WAIT: Millis = 10 * MINUTE;

/// The tier of a client that is no verified caller.
pub const ANONYMOUS: &str = "anonymous";
pub(crate) const DEFAULT: &str = "default";

/// A sliding log keeps an entry for each unit that it admits.
const MAX_LOG_AMOUNT: u64 = 10_000;

/// How usage is counted. Stored counter ids depend on these numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Algorithm {
    /// Holds a burst and refills steadily.
    TokenBucket = 1,
    /// One count per window, aligned to the epoch or the calendar.
    FixedWindow = 2,
    /// An exact count over the trailing window.
    SlidingLog = 3,
    /// A count over the trailing window, kept in tenths of the period. It never admits too much.
    SlidingWindow = 4,
}

impl Algorithm {
    const ALL: [Self; 4] =
        [Self::TokenBucket, Self::FixedWindow, Self::SlidingLog, Self::SlidingWindow];
    pub(crate) const NAMES: [&str; 4] =
        ["token-bucket", "fixed-window", "sliding-log", "sliding-window"];

    /// What people mean by a limit with this period: a rate, a cap or a quota.
    fn for_period(period: Period) -> Self {
        match period.millis {
            ..=MINUTE => Self::TokenBucket,
            DAY.. => Self::FixedWindow,
            _ => Self::SlidingWindow,
        }
    }

    /// Whether it counts what was admitted in the last period, whenever that began.
    pub fn slides(self) -> bool {
        matches!(self, Self::SlidingLog | Self::SlidingWindow)
    }
}

impl FromStr for Algorithm {
    type Err = Mistake;

    fn from_str(word: &str) -> Result<Self, Mistake> {
        if word.trim().replace('_', "-").eq_ignore_ascii_case("moving-window") {
            return Err(Mistake::new(r#"a moving window is called "sliding-log" here"#));
        }
        choose("algorithm", word, &Self::ALL.map(|each| (Self::NAMES[each as usize - 1], each)))
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::NAMES[*self as usize - 1])
    }
}

/// One limit, such as `50/second burst 200`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Limit {
    /// How much may pass in each period.
    pub amount: u64,
    /// The window's length, or the time in which a bucket refills by `amount`.
    pub period: Period,
    /// How much may pass at once: a bucket's burst, else the amount.
    pub capacity: u64,
    /// How usage is counted.
    pub algorithm: Algorithm,
    /// Whether it is a cap or a quota only because of its period.
    pub is_by_period: bool,
    /// Where the next windows end, if this is a fixed window on a calendar. It is set for each
    /// request.
    pub ends: WindowEnds,
}

impl Limit {
    /// A limit without a burst or a calendar.
    pub fn new(amount: u64, period: Period, algorithm: Algorithm) -> Self {
        let ends = WindowEnds::default();
        Self { amount, period, capacity: amount, algorithm, is_by_period: false, ends }
    }

    /// The same limit as a token bucket, unless its algorithm was named.
    pub(crate) fn or_bucket(self) -> Self {
        if self.is_by_period {
            Self::new(self.amount, self.period, Algorithm::TokenBucket)
        } else {
            self
        }
    }
}

/// The text reads back as the same limit.
impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.amount, self.period)?;
        let is_a_rate = self.algorithm == Algorithm::TokenBucket && self.period.millis <= MINUTE;
        if self.capacity != self.amount {
            write!(f, " burst {}", self.capacity)
        } else if self.is_by_period || is_a_rate {
            Ok(())
        } else {
            write!(f, " {}", self.algorithm)
        }
    }
}

/// A rule's `notify_at`.
#[derive(Debug)]
pub struct Notify {
    /// In rising order.
    pub percents: Vec<u16>,
}

/// Limits as they were written, before a rule supplies its algorithm. Empty means `unlimited`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Limits(Vec<Written>);

#[derive(Debug, Clone, PartialEq, Eq)]
struct Written {
    amount: u64,
    period: Period,
    burst: Option<u64>,
    algorithm: Option<Algorithm>,
    span: std::ops::Range<usize>,
}

impl Limits {
    /// The limits. One that names no algorithm gets `default`, or else the one for its period.
    pub fn resolve(&self, default: Option<Algorithm>) -> Result<Vec<Limit>, Mistake> {
        self.0.iter().map(|written| written.resolve(default)).collect()
    }

    /// Resolves limits that replace some of the `replaced` ones. A limit that names no algorithm
    /// takes it from the replaced limit with the same period, and so keeps that count.
    pub fn resolve_like(
        &self,
        replaced: &[Limit],
        default: Option<Algorithm>,
    ) -> Result<Vec<Limit>, Mistake> {
        let resolve = |written: &Written| {
            written
                .resolve(written.algorithm_like(replaced, default))
                .or_else(|_| written.resolve(default))
        };
        self.0.iter().map(resolve).collect()
    }

    /// An error if a limit is invalid with the algorithm that it would take from `replaced`.
    pub fn check_like(
        &self,
        replaced: &[Limit],
        default: Option<Algorithm>,
    ) -> Result<(), Mistake> {
        self.0.iter().try_for_each(|w| w.resolve(w.algorithm_like(replaced, default)).map(drop))
    }
}

impl FromStr for Limits {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        let limits = Self(grammar::parse(text)?);
        limits.resolve(None)?;
        Ok(limits)
    }
}

impl Written {
    fn algorithm_like(&self, replaced: &[Limit], default: Option<Algorithm>) -> Option<Algorithm> {
        match (replaced.iter().find(|limit| limit.period == self.period), replaced.first()) {
            (Some(same), _) if same.is_by_period => None,
            (Some(same), _) => Some(same.algorithm),
            (None, Some(first)) if first.or_bucket().algorithm != Algorithm::TokenBucket => {
                Some(first.algorithm)
            }
            (None, _) => default,
        }
    }

    fn resolve(&self, default: Option<Algorithm>) -> Result<Limit, Mistake> {
        let Self { amount, period, burst, .. } = *self;
        let chosen = self.algorithm.or(default).or(burst.map(|_| Algorithm::TokenBucket));
        let algorithm = chosen.unwrap_or(Algorithm::for_period(period));
        let capacity = burst.unwrap_or(amount);
        let refill = u128::from(capacity) * u128::from(period.millis);
        let fault = if burst.is_some() && algorithm != Algorithm::TokenBucket {
            format!("only token-bucket has a burst, and this limit is {algorithm}")
        } else if burst == Some(0) {
            "a burst of 0 admits nothing: use 1 or more".into()
        } else if refill > u128::from(amount) * u128::from(100 * YEAR) {
            "this burst would take over 100 years to refill: raise the amount".into()
        } else if algorithm == Algorithm::SlidingLog && amount > MAX_LOG_AMOUNT {
            format!("sliding-log holds up to {MAX_LOG_AMOUNT} per window: use sliding-window")
        } else {
            let is_by_period = chosen.is_none() && algorithm != Algorithm::TokenBucket;
            return Ok(Limit { capacity, is_by_period, ..Limit::new(amount, period, algorithm) });
        };
        Err(Mistake::at(self.span.clone(), fault))
    }
}
