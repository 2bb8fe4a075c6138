//! Reading the script's reply, and the values that it stores.
//!
//! The script gives each value as it found it, and here it is aged and scored once more. That is
//! cheaper than having Lua spell out what it made of them.

use redis::Value;
use weirlock_core::ban::{Ban, Record, Strikes, Wait};
use weirlock_core::risk::Profile;
use weirlock_core::time::Millis;
use weirlock_core::{Algorithm, Limit, Outcome, Plan, Usage};

use crate::fault::{Cause, Fault};

/// The script's reply, from which the batch's outcomes are taken in order.
pub(super) struct Reply<'a> {
    now: Millis,
    items: std::slice::Iter<'a, Value>,
    /// The outcome of the next plan, if that repeats the last.
    of_repeat: Option<Outcome>,
}

impl<'a> Reply<'a> {
    pub(super) fn new(value: &'a Value) -> Result<Self, Fault> {
        match value.as_sequence() {
            Some([Value::Int(now), items @ ..]) => {
                Ok(Self { now: *now as Millis, items: items.iter(), of_repeat: None })
            }
            _ => Err(unreadable()),
        }
    }

    /// The outcome of the next plan, which it leaves tightened.
    pub(super) fn outcome(&mut self, plan: &mut Plan, is_repeated: bool) -> Result<Outcome, Fault> {
        let outcome = self.of_repeat.take().or_else(|| self.read(plan)).ok_or_else(unreadable)?;
        if is_repeated {
            let mut next = outcome.clone();
            if plan.obstacle(&outcome, false).is_none() {
                let usages = plan
                    .with(&outcome)
                    .map(|(c, usage)| c.counter.limit.charge(usage, self.now, c.cost));
                next.usages = usages.collect();
            }
            self.of_repeat = Some(next);
        }
        Ok(outcome)
    }

    fn read(&mut self, plan: &mut Plan) -> Option<Outcome> {
        let now = self.now;
        let mut outcome = Outcome { now, ..Outcome::default() };
        if let Some(scoring) = &plan.scoring {
            let mut profile = Profile::read(bytes(self.items.next()?)?, now);
            profile.score(scoring);
            outcome.risk = profile.risk;
            plan.tighten(&outcome.risk);
        }
        for limit in plan.charges.iter().map(|charge| &charge.counter.limit) {
            let stored = decode_usage(bytes(self.items.next()?)?, limit).unwrap_or_default();
            outcome.usages.push(limit.age(stored, now));
        }
        if plan.watch.is_some()
            && let Some([record, is_new]) = self.items.next()?.as_sequence()
        {
            outcome.ban = Some(decode_record(bytes(record)?)?.ban);
            outcome.ban_is_new = *is_new == Value::Int(1);
        }
        Some(outcome)
    }
}

fn unreadable() -> Fault {
    Fault::new(Cause::Other, "the server's reply is not the script's")
}

fn bytes(value: &Value) -> Option<&[u8]> {
    if let Value::BulkString(bytes) = value { Some(bytes) } else { None }
}

/// Reads little-endian numbers of these `widths`, which must be all of `bytes`.
fn numbers<const N: usize>(mut bytes: &[u8], widths: [usize; N]) -> Option<[u64; N]> {
    let mut numbers = [0; N];
    for (number, width) in numbers.iter_mut().zip(widths) {
        *number =
            bytes.split_off(..width)?.iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte));
    }
    bytes.is_empty().then_some(numbers)
}

/// Reads a long value, or the short one that the limit's algorithm writes where it can. Twelve
/// bytes are the most that Redis keeps in its smallest allocation for a string.
fn decode_usage(bytes: &[u8], limit: &Limit) -> Option<Usage> {
    let period = limit.period.millis;
    Some(match limit.algorithm {
        _ if bytes.len() != 12 => {
            let [used, extra, stamp, expires] = numbers(bytes, [6; 4])?;
            Usage { used, extra, stamp, expires }
        }
        Algorithm::TokenBucket => {
            let [first, second, amount] = numbers(bytes, [6, 4, 2])?;
            let (used, extra, stamp) = (second % 32 * 64 + first % 64, second / 32, first / 64);
            let expires = stamp + (used * period).saturating_sub(extra).div_ceil(amount.max(1));
            Usage { used, extra, stamp, expires }
        }
        Algorithm::FixedWindow => {
            let [used, expires] = numbers(bytes, [6, 6])?;
            Usage { used, expires, ..Usage::default() }
        }
        Algorithm::SlidingWindow => {
            let [used, extra, stamp] = numbers(bytes, [3, 3, 6])?;
            Usage { used, extra, stamp, expires: stamp + 2 * period }
        }
        Algorithm::SlidingLog => return None,
    })
}

/// Reads the value that `strikes.lua` writes.
pub(super) fn decode_record(bytes: &[u8]) -> Option<Record> {
    let [
        waits_for,
        since,
        waits_until,
        refusals,
        count,
        last,
        lapse,
        number,
        counter,
        until,
        forget_at,
    ] = numbers(bytes, [6, 6, 6, 2, 2, 6, 6, 2, 6, 6, 6])?;
    Some(Record {
        wait: Wait { counter: waits_for, since, until: waits_until, refusals },
        strikes: Strikes { count, last, until: lapse },
        ban: Ban { number, counter, until, forget_at },
    })
}
