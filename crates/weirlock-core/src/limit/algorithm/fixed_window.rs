//! The fixed window: one count, `used`, for the window that ends at `expires`.
//!
//! A request that waits for its turn opens the next window early. `stamp` is then the start of
//! that window, and nothing fits before it. Otherwise `stamp` is zero.

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;

use super::Usage;
use crate::Limit;
use crate::time::{DAY, Millis};

/// How long before the Unix epoch, which is a Thursday, its week began.
const SINCE_MONDAY: Millis = 3 * DAY;

pub(super) fn age(limit: &Limit, live: Usage, now: Millis) -> Usage {
    if now < live.stamp {
        live
    } else if live.used > 0 {
        Usage { stamp: 0, ..live }
    } else {
        Usage { expires: window_end(limit, now), ..Usage::default() }
    }
}

pub(super) fn load(limit: &Limit, usage: Usage, now: Millis) -> u64 {
    if now < usage.stamp { limit.amount + usage.used.max(1) } else { usage.used }
}

pub(super) fn fits_at(limit: &Limit, usage: Usage, cost: u64) -> Millis {
    if usage.used + cost <= limit.capacity { usage.stamp } else { usage.expires }
}

pub(super) fn charge(limit: &Limit, usage: Usage, at: Millis, cost: u64) -> Usage {
    if at < usage.expires {
        return Usage { used: usage.used + cost, ..usage };
    }
    Usage::new(cost, 0, at, window_end(limit, at))
}

pub(super) fn refund(limit: &Limit, usage: Usage, cost: u64, at: Millis) -> Usage {
    let returned = if window_end(limit, at) == usage.expires { cost } else { 0 };
    Usage { used: usage.used.saturating_sub(returned), ..usage }
}

pub(super) fn window_end(limit: &Limit, time: Millis) -> Millis {
    let length = limit.period.millis;
    let on_calendar = limit.ends.after(time).or_else(|| calendar_end(limit.period.months, time));
    let offset = if length.is_multiple_of(7 * DAY) { SINCE_MONDAY } else { 0 };
    on_calendar.unwrap_or(time + length - (time + offset) % length)
}

/// The end of the UTC window of `months` months that holds `now`. Windows start from January 1970.
fn calendar_end(months: u64, now: Millis) -> Option<Millis> {
    let months = i32::try_from(months).ok().filter(|&months| months > 0)?;
    let today = Offset::UTC.to_datetime(Timestamp::from_millisecond(now.try_into().ok()?).ok()?);
    let month = (i32::from(today.year()) - 1970) * 12 + i32::from(today.month()) - 1;
    let next = month - month % months + months;
    let first = Date::new((1970 + next / 12) as i16, (next % 12 + 1) as i8, 1).ok()?;
    Offset::UTC.to_timestamp(first.into()).ok()?.as_millisecond().try_into().ok()
}
