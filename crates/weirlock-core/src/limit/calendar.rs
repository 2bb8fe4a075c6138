//! Calendars: where fixed windows end in a time zone, or from a caller's billing anchor.
//!
//! The host computes the next three window ends, and the store picks one by its own clock. So the
//! Redis script needs no time zones, and a count has the same id with or without a calendar.

use std::str::FromStr;
use std::sync::Arc;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ZonedDateTime};

use crate::text::{Mistake, quoted};
use crate::time::{DAY, HOUR, Millis, Period};
use crate::{Algorithm, Limit};

/// The store's clock may be this far from the host's, either way.
const SKEW: Millis = 12 * HOUR;
/// Windows of several days or months are counted from this date, as they are without a calendar.
const EPOCH: Date = Date::constant(1970, 1, 1);
const A_MONDAY: Date = Date::constant(1969, 12, 29);

/// The ends of consecutive windows. All are zero for a limit that follows no calendar.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct WindowEnds(pub [Millis; 3]);

impl WindowEnds {
    pub(crate) fn after(self, time: Millis) -> Option<Millis> {
        self.0.into_iter().find(|&end| time < end)
    }

    /// The window ends around `now`. `None` unless the `calendar` applies to `limit`.
    pub(crate) fn of(limit: &Limit, calendar: &Calendar, now: Millis) -> Option<Self> {
        if !limit.is_quota() {
            return None;
        }
        let first = calendar.end_after(limit.period, now.saturating_sub(SKEW))?;
        let second = calendar.end_after(limit.period, first)?;
        Some(Self([first, second, calendar.end_after(limit.period, second)?]))
    }
}

/// What a subject's quotas follow, in place of UTC.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Calendar {
    pub(crate) zone: Option<TimeZone>,
    pub(crate) anchor: Option<Anchor>,
    /// If the subject is billed by months: how many. Its weeks then begin again with each renewal.
    pub(crate) billed_months: u64,
}

impl Calendar {
    /// `None` if neither the anchor nor the zone applies to the `period`.
    fn end_after(&self, period: Period, time: Millis) -> Option<Millis> {
        let time = Timestamp::from_millisecond(time as i64).ok()?;
        let days = (period.millis / DAY) as i64;
        let end = match &self.anchor {
            Some(anchor) if period.months > 0 => anchor.period_around(period.months, time)?.1,
            Some(anchor) if days % 7 == 0 && self.billed_months > 0 => {
                let (renewal, next_renewal) = anchor.period_around(self.billed_months, time)?;
                days_after(&renewal, days, time)?.min(next_renewal)
            }
            Some(anchor) if days % 7 == 0 => days_after(&anchor.0, days, time)?,
            _ => end_in_zone(self.zone.as_ref()?, period, time)?,
        };
        Some(end.as_millisecond() as Millis)
    }

    /// When the window of the quota `limit` that holds `now` began.
    pub(crate) fn start_of(&self, limit: &Limit, now: Millis) -> Millis {
        let in_utc = Limit { ends: WindowEnds::default(), ..*limit };
        let end_after =
            |&time: &Millis| self.end_after(limit.period, time).or(in_utc.window_end(time));
        let long_ago = now.saturating_sub(2 * limit.period.millis);
        let ends = std::iter::successors(Some(long_ago), end_after);
        ends.take_while(|&end| end <= now).last().unwrap_or(long_ago)
    }
}

impl Limit {
    /// Whether it is a fixed window of whole days, which can follow a calendar.
    pub fn is_quota(&self) -> bool {
        self.algorithm == Algorithm::FixedWindow && self.period.millis.is_multiple_of(DAY)
    }
}

/// The first moment after `time` that is a multiple of so many `days` from `start`.
fn days_after(start: &ZonedDateTime, days: i64, time: Timestamp) -> Option<Timestamp> {
    let run =
        (time.as_millisecond() - start.timestamp().as_millisecond()).div_euclid(days * DAY as i64);
    let moment = |run: i64| start.checked_add(Span::new().try_days(run * days).ok()?).ok();
    (run..run + 3).filter_map(moment).map(|end| end.timestamp()).find(|&end| time < end)
}

fn end_in_zone(zone: &TimeZone, period: Period, time: Timestamp) -> Option<Timestamp> {
    let today = zone.to_datetime(time).date();
    let next = |count: i64, length: i64| count - count.rem_euclid(length) + length;
    let first_day = match (period.months as i64, (period.millis / DAY) as i64) {
        (0, days) => {
            let start = if days % 7 == 0 { A_MONDAY } else { EPOCH };
            let since = today.since(start).ok()?.get_days().into();
            start.checked_add(Span::new().try_days(next(since, days)).ok()?)
        }
        (months, _) => {
            EPOCH.checked_add(Span::new().try_months(next(month_of(today), months)).ok()?)
        }
    };
    Some(first_day.ok()?.to_zoned_datetime(zone.clone()).ok()?.timestamp())
}

/// Counted from January 1970.
fn month_of(date: Date) -> i64 {
    (i64::from(date.year()) - 1970) * 12 + i64::from(date.month()) - 1
}

pub(crate) fn parse_zone(name: &str) -> Result<TimeZone, Mistake> {
    let unknown = || Mistake::new(r#"give a time zone's name, like "Europe/Berlin" or "UTC""#);
    TimeZone::get(name.trim()).ok().filter(|zone| zone.iana_name().is_some()).ok_or_else(unknown)
}

/// A moment at which one of a caller's billing periods begins.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Anchor(Arc<ZonedDateTime>);

/// The text reads back as the same anchor.
impl std::fmt::Display for Anchor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl Anchor {
    /// In Unix seconds.
    pub(crate) fn moment(&self) -> i64 {
        self.0.timestamp().as_second()
    }

    /// The start and the end of the period of so many `months` that holds `time`. Each is counted from
    /// the anchor itself, so the 31st comes back after a shorter month.
    fn period_around(&self, months: u64, time: Timestamp) -> Option<(ZonedDateTime, Timestamp)> {
        let months = months as i64;
        let today = self.0.time_zone().to_datetime(time).date();
        let run = (month_of(today) - month_of(self.0.date())).div_euclid(months);
        let start = |run: i64| self.0.checked_add(Span::new().try_months(run * months).ok()?).ok();
        let in_this_month = start(run)?;
        if time < in_this_month.timestamp() {
            return Some((start(run - 1)?, in_this_month.timestamp()));
        }
        Some((in_this_month, start(run + 1)?.timestamp()))
    }
}

impl FromStr for Anchor {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        let text = text.trim();
        let with_offset = || {
            let offset = jiff::fmt::temporal::Pieces::parse(text).ok()?.to_numeric_offset()?;
            Some(text.parse::<Timestamp>().ok()?.to_zoned_datetime(TimeZone::fixed(offset)))
        };
        // A shorter number is more likely a day of the month, or a date without its dashes.
        let seconds =
            text.parse().ok().filter(|seconds| (10_i64.pow(8)..10_i64.pow(10)).contains(seconds));
        let in_utc =
            |seconds| Some(Timestamp::from_second(seconds).ok()?.to_zoned_datetime(TimeZone::UTC));
        let moment = seconds.and_then(in_utc).or_else(|| text.parse().ok()).or_else(with_offset);
        let whole = |moment: ZonedDateTime| moment.with().subsec_nanosecond(0).build().ok();
        moment.and_then(whole).map(|moment| Self(moment.into())).ok_or_else(|| {
            Mistake::new(format!(
                "{} is no billing anchor: give a time with its zone, like 2026-01-31T09:00:00Z or \
                 2026-01-31T09:00[Europe/Berlin], or Unix seconds",
                quoted(text)
            ))
        })
    }
}
