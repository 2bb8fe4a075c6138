//! Reading the values that the Redis script stores.

use crate::abuse::ban::{Ban, Record, Strikes, Wait};
use crate::time::Millis;
use crate::{Algorithm, Balance, Charge, Holds, Limit, Slice, Usage, Window};

const SLICE_BYTES: usize = 11;

/// The usage at `now` of the `charge`'s count, which has these `bytes`, and this much `held`.
pub fn read_usage(bytes: &[u8], charge: &Charge, held: u64, now: Millis) -> Usage {
    let limit = charge.limit();
    if limit.algorithm != Algorithm::SlidingWindow {
        return limit.age(decode_usage(bytes, &limit).unwrap_or_default(), now);
    }
    let slices = bytes.chunks(SLICE_BYTES).filter_map(|slice| numbers(slice, [6, 5]));
    let slices = slices.map(|[latest, count]| Slice { latest, count });
    Window::new(&limit, slices, now).summary(&limit, charge.cost + held)
}

/// Decodes a usage: 24 bytes, or the 12-byte form that an algorithm writes if its numbers fit.
/// Twelve bytes are the most that Redis keeps in its smallest allocation for a string.
fn decode_usage(bytes: &[u8], limit: &Limit) -> Option<Usage> {
    let period = limit.period.millis;
    Some(match limit.algorithm {
        _ if bytes.len() != 12 => {
            let [used, extra, stamp, expires] = numbers(bytes, [6; 4])?;
            Usage::new(used, extra, stamp, expires)
        }
        Algorithm::TokenBucket => {
            let [first, second, amount] = numbers(bytes, [6, 4, 2])?;
            let used = second % 32 * 64 + first % 64;
            let extra = second / 32;
            let stamp = first / 64;
            let expires = stamp + (used * period).saturating_sub(extra).div_ceil(amount.max(1));
            Usage::new(used, extra, stamp, expires)
        }
        Algorithm::FixedWindow => {
            let [used, expires] = numbers(bytes, [6, 6])?;
            Usage { used, expires, ..Usage::default() }
        }
        Algorithm::SlidingLog | Algorithm::SlidingWindow => return None,
    })
}

/// Reads a count's holds, as `holds.lua` writes them.
pub fn read_holds(bytes: &[u8], now: Millis) -> Holds {
    let [epoch, current, previous, paused_until] = numbers(bytes, [6; 4]).unwrap_or_default();
    Holds { epoch, current, previous, paused_until }.at(now)
}

/// Reads how much of an account is paid, as `holds.lua` writes it.
pub fn read_paid(bytes: &[u8], now: Millis) -> u64 {
    let [paid, expires] = numbers(bytes, [6; 2]).unwrap_or_default();
    if now < expires { paid } else { 0 }
}

/// Reads a balance, as `balance.lua` writes it.
pub fn read_balance(bytes: &[u8]) -> Balance {
    let numbers = bytes.chunks(6).filter_map(|number| numbers(number, [6]));
    Balance::from_numbers(&Vec::from_iter(numbers.flatten()))
}

/// The bytes that [`read_balance`] reads.
pub fn pack_balance(balance: &Balance) -> Vec<u8> {
    balance.numbers().into_iter().flat_map(|n| n.to_le_bytes().into_iter().take(6)).collect()
}

/// Reads the value that `strikes.lua` writes.
pub fn decode_record(bytes: &[u8]) -> Option<Record> {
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

/// Reads little-endian numbers of these `widths`, which must be all of `bytes`.
fn numbers<const N: usize>(mut bytes: &[u8], widths: [usize; N]) -> Option<[u64; N]> {
    let mut numbers = [0; N];
    for (number, width) in numbers.iter_mut().zip(widths) {
        *number =
            bytes.split_off(..width)?.iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte));
    }
    bytes.is_empty().then_some(numbers)
}
