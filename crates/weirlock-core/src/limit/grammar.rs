//! Parsing limits: `AMOUNT/[N]UNIT [burst B] [ALGORITHM]`, several joined by `;`, or `unlimited`.

use std::ops::Range;

use super::{MAX_AMOUNT, Written};
use crate::text::{Mistake, quoted, unknown};
use crate::time::Period;

const MAX_LIMITS: usize = 16;
const SEPARATORS: [&str; 3] = [";", ",", "|"];

pub(super) fn parse(text: &str) -> Result<Vec<Written>, Mistake> {
    let mut limits = Vec::new();
    if text.trim().eq_ignore_ascii_case("unlimited") {
        return Ok(limits);
    }
    let mut cursor = Cursor { text, at: 0 };
    loop {
        limits.push(cursor.limit()?);
        if limits.len() > MAX_LIMITS {
            return Err(Mistake::new(format!("at most {MAX_LIMITS} limits can be joined")));
        }
        let separated = SEPARATORS.iter().any(|separator| cursor.eat(separator));
        if cursor.rest().is_empty() {
            return Ok(limits);
        } else if !separated {
            return Err(cursor.expected(r#"";" before the next limit"#));
        }
    }
}

struct Cursor<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Cursor<'a> {
    fn limit(&mut self) -> Result<Written, Mistake> {
        self.rest();
        let start = self.at;
        let Some(amount) = self.number()? else {
            return Err(self.expected(r#"a limit such as "10/minute", or "unlimited""#));
        };
        if !self.eat("/") && !self.eat("per") {
            return Err(self.expected(r#""/" and a unit, as in "10/minute""#));
        }
        let period = self.period()?;
        let mut burst = None;
        let mut algorithm = None;
        let mut end = self.at;
        loop {
            if burst.is_none() && self.eat("burst") {
                let size = self.number()?;
                burst = Some(size.ok_or_else(|| self.expected("the size of the burst"))?);
            } else if let (None, Some((word, span))) = (algorithm, self.word()) {
                algorithm = Some(word.parse().map_err(|mistake: Mistake| {
                    let meant_burst = strsim::damerau_levenshtein(word, "burst") <= 2;
                    let typo = meant_burst.then(|| unknown("word", word, &["burst"]));
                    Mistake::at(span, typo.unwrap_or(mistake.message))
                })?);
            } else {
                return Ok(Written { amount, period, burst, algorithm, span: start..end });
            }
            end = self.at;
        }
    }

    fn period(&mut self) -> Result<Period, Mistake> {
        let count = self.number()?.unwrap_or(1);
        let (unit, span) =
            self.word().ok_or_else(|| self.expected(r#"a unit such as "minute""#))?;
        Period::new(count, unit).map_err(|message| Mistake::at(span, message))
    }

    fn number(&mut self) -> Result<Option<u64>, Mistake> {
        let Some((digits, span)) = self.take(|c| c.is_ascii_digit()) else { return Ok(None) };
        let number = self.marked_number(span.start)?;
        self.at += number.len() - digits.len();
        let span = span.start..span.start + number.len();
        match number.replace('_', "").parse() {
            Ok(number) if number <= MAX_AMOUNT => Ok(Some(number)),
            _ => Err(Mistake::at(span, "numbers go up to 1000000000000 (10^12)")),
        }
    }

    /// The number at `start`, which may be written as `1_000`. But `1,000/day` could be one limit or
    /// two, and `1.000` is a thousand in half of the world.
    fn marked_number(&self, start: usize) -> Result<&'a str, Mistake> {
        let rest = &self.text[start..];
        let end = rest.find(|c: char| !c.is_ascii_digit() && !",._".contains(c));
        let number = rest[..end.unwrap_or(rest.len())].trim_end_matches([',', '.', '_']);
        let is_in_thousands = number.split([',', '.', '_']).skip(1).all(|group| group.len() == 3);
        if is_in_thousands && !number.contains([',', '.']) {
            return Ok(number);
        }
        let message = if is_in_thousands {
            let plain = number.replace([',', '.', '_'], "");
            format!("{} is ambiguous: write {}, without marks", quoted(number), quoted(&plain))
        } else {
            format!(
                r#"{} is not a whole number: change the period instead, as in "1/2 seconds""#,
                quoted(number)
            )
        };
        Err(Mistake::at(start..start + number.len(), message))
    }

    fn word(&mut self) -> Option<(&'a str, Range<usize>)> {
        self.take(|c| c.is_alphabetic() || c == '-' || c == '_')
    }

    fn take(&mut self, wanted: impl Fn(char) -> bool) -> Option<(&'a str, Range<usize>)> {
        let rest = self.rest();
        let length = rest.find(|c| !wanted(c)).unwrap_or(rest.len());
        self.at += length;
        (length > 0).then(|| (&rest[..length], self.at - length..self.at))
    }

    fn eat(&mut self, token: &str) -> bool {
        let found = self.rest().get(..token.len()).is_some_and(|t| t.eq_ignore_ascii_case(token));
        self.at += if found { token.len() } else { 0 };
        found
    }

    /// Skips white space and returns what is left.
    fn rest(&mut self) -> &'a str {
        let rest = self.text[self.at..].trim_start();
        self.at = self.text.len() - rest.len();
        rest
    }

    fn expected(&mut self, what: &str) -> Mistake {
        let found = self.rest().split_whitespace().next().unwrap_or_default();
        Mistake::at(self.at..self.at + found.len(), format!("expected {what}"))
    }
}

#[cfg(test)]
mod tests {
    use crate::{Algorithm, Limits};

    fn read(text: &str) -> Result<String, String> {
        let limits: Limits = text.parse().map_err(|m: crate::text::Mistake| m.within(text))?;
        let limits = limits.resolve(None).unwrap();
        Ok(limits.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "))
    }

    #[test]
    fn every_spelling_reads_as_its_plain_form() {
        for (text, plain) in [
            ("10 per minute", "10/minute"),
            ("10perminute", "10/minute"),
            ("10/5minutes", "10/5 minutes"),
            (" 10 PER 2 Hours ", "10/2 hours"),
            ("0/second", "0/second"),
            ("1/s,2/m|3/h;4/d;", "1/second; 2/minute; 3/hour; 4/day"),
            ("5/100ms; 5/w; 5/secs; 5/hr", "5/100 milliseconds; 5/week; 5/second; 5/hour"),
            ("1/month; 1/30 days; 1/years", "1/month; 1/30 days; 1/year"),
            ("50/sec Burst 200 token-bucket", "50/second burst 200"),
            ("5/min token-bucket; 5/day token-bucket", "5/minute; 5/day token-bucket"),
            ("5/min sliding_log", "5/minute sliding-log"),
            ("1000000000000/day", "1000000000000/day"),
            ("Unlimited", ""),
        ] {
            assert_eq!(read(text).as_deref(), Ok(plain), "{text}");
            assert!(plain.is_empty() || read(plain).as_deref() == Ok(plain), "{plain}");
        }
    }

    #[test]
    fn the_period_chooses_the_algorithm() {
        for (text, algorithm) in [
            ("5/minute", Algorithm::TokenBucket),
            ("5/61 seconds", Algorithm::SlidingWindow),
            ("5/23 hours", Algorithm::SlidingWindow),
            ("5/24 hours", Algorithm::FixedWindow),
            ("5/month", Algorithm::FixedWindow),
            ("5/month burst 5", Algorithm::TokenBucket),
        ] {
            let limits = text.parse::<Limits>().unwrap().resolve(None).unwrap();
            assert_eq!(limits[0].algorithm, algorithm, "{text}");
        }
    }

    #[test]
    fn a_mistake_names_its_place_and_the_fix() {
        for (text, message) in [
            ("10/minuet", r#"unknown unit "minuet" (did you mean "minute"?), at column 4"#),
            ("1,000/day", r#""1,000" is ambiguous: write "1000""#),
            ("5/s burst 1,000", r#""1,000" is ambiguous"#),
            ("1_00/day", "not a whole number"),
            ("0.5/second", "not a whole number"),
            ("10/minute brust 5", r#"did you mean "burst"?"#),
            ("10/minute slidinglog", r#"did you mean "sliding-log"?"#),
            ("10/minute moving-window", r#"called "sliding-log""#),
            ("10/minute 5/second", r#"expected ";" before the next limit, at column 11"#),
            ("10", r#"expected "/" and a unit"#),
            ("", "expected a limit"),
            ("-1/second", "expected a limit"),
            ("1/0s", "above zero"),
            ("1000000000001/day", "10^12"),
            ("10001/day sliding-log", "use sliding-window"),
            ("5/s burst 9 fixed-window", "only token-bucket has a burst"),
            ("0/s burst 9", "to refill"),
        ] {
            let error = read(text).unwrap_err();
            assert!(error.contains(message), "{text}: {error}");
        }
    }
}
