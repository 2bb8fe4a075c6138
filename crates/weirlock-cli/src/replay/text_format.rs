//! The common and combined formats, with anything before or after:
//!
//! ```text
//! ADDRESS - USER [10/Oct/2026:13:55:36 +0000] "GET / HTTP/1.1" STATUS SIZE "REFERER" "AGENT"
//! ```

use std::borrow::Cow;
use std::net::IpAddr;

use jiff::civil::DateTime;
use jiff::tz::Offset;
use weirlock_core::Peer;
use weirlock_core::time::Millis;

use super::entry::{Entry, Unreadable, split_request};

const MONTHS: [&str; 12] =
    ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];

pub(super) fn parse(line: &str) -> Result<Entry, Unreadable> {
    let mut brackets = line.match_indices('[').filter_map(|(at, _)| {
        let (stamp, rest) = line[at + 1..]
            .split_at_checked(line[at + 1..].bytes().take(40).position(|b| b == b']')?)?;
        Some((&line[..at], parse_time(stamp)?, &rest[1..]))
    });
    let (before, time, mut rest) =
        brackets.next().ok_or("it is neither JSON nor in the common or combined format")?;
    // A prefix may hold the server's own address, and a user's name may hold spaces.
    let mut words = before.split_ascii_whitespace().rev().skip(2);
    let is_address = |word: &&str| Peer::parse(word) != Peer::Unknown || word.starts_with("unix:");
    let address = words.find(is_address).ok_or("it has no client address")?;

    let request = quoted(&mut rest).ok_or("it has no request")?;
    let status = rest.split_ascii_whitespace().next().unwrap_or_default();
    let mut entry = Entry::new(time, address, split_request(&request)?, status)?;
    // Other quoted fields have names, as `time="0.1"` does, or follow a number.
    let mut next = || {
        rest.split_once('"').filter(|(gap, _)| gap.ends_with(' ')).and_then(|_| quoted(&mut rest))
    };
    let (referer, agent, extra) = (next(), next(), next());
    // Traefik's format ends in a time, and has dashes for the headers that it drops.
    let is_dropped = |agent: &Cow<'_, str>| agent == "-" && line.ends_with("ms");
    if let Some(agent) = referer.and(agent).filter(|agent| !is_dropped(agent)) {
        entry.record("user-agent", &agent);
    }
    // nginx's usual format ends in this header, and some formats begin with it.
    let is_chain = |text: &&str| {
        text.rsplit([',', ' ']).next().is_some_and(|last| last.parse::<IpAddr>().is_ok())
    };
    let leading = words.next().and_then(|word| word.strip_suffix(','));
    if let Some(chain) = extra.as_deref().filter(is_chain).or(leading) {
        entry.record("x-forwarded-for", chain);
    }
    Ok(entry)
}

/// Takes the next quoted field. Servers write a quote inside one as `\"` or `\x22`.
fn quoted<'a>(rest: &mut &'a str) -> Option<Cow<'a, str>> {
    let text = rest.split_once('"')?.1;
    let mut is_escaped = false;
    let end = text.bytes().position(|byte| {
        let ends = byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        ends
    })?;
    *rest = &text[end + 1..];
    Some(unescape(&text[..end]))
}

fn unescape(text: &str) -> Cow<'_, str> {
    if !text.contains('\\') {
        return text.into();
    }
    let (mut bytes, mut rest) = (Vec::new(), text.as_bytes());
    loop {
        let hex = |digits: &[u8]| u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
        let (byte, length) = match *rest {
            [] => return String::from_utf8_lossy(&bytes).into_owned().into(),
            [b'\\', b'x', a, b, ..] => hex(&[a, b]).map_or((b'\\', 1), |byte| (byte, 4)),
            [b'\\', byte @ (b'"' | b'\\'), ..] => (byte, 2),
            [byte, ..] => (byte, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}

/// Reads `10/Oct/2026:13:55:36 +0000`, or an RFC 3339 time.
pub(super) fn parse_time(text: &str) -> Option<Millis> {
    if text.as_bytes().get(4) == Some(&b'-') {
        let without_zone = || Offset::UTC.to_timestamp(text.parse().ok()?).ok();
        let moment = text.parse::<jiff::Timestamp>().ok().or_else(without_zone)?;
        return moment.as_millisecond().try_into().ok();
    }
    let (moment, zone) = text.split_once(' ').unwrap_or((text, "+0000"));
    let (moment, fraction) = moment.split_once('.').unwrap_or((moment, "0"));
    let mut fields = moment.split(['/', ':']);
    let (day, month, year) =
        (fields.next()?.parse().ok()?, fields.next()?, fields.next()?.parse().ok()?);
    let month = MONTHS.iter().position(|name| name.eq_ignore_ascii_case(month))? as i8 + 1;
    let mut next = || fields.next()?.parse().ok();
    let local = DateTime::new(year, month, day, next()?, next()?, next()?, 0).ok()?;
    let zone: i16 = zone.trim().parse().ok()?;
    let offset = Offset::from_seconds(i32::from(zone / 100 * 60 + zone % 100) * 60).ok()?;
    let millis =
        fraction.bytes().chain(*b"00").take(3).try_fold(0, |sum, digit| {
            Some(sum * 10 + u64::from(char::from(digit).to_digit(10)?))
        })?;
    Some(Millis::try_from(offset.to_timestamp(local).ok()?.as_millisecond()).ok()? + millis)
}
