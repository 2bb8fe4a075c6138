//! The values that one request has for each attribute.

use std::borrow::Cow;
use std::net::IpAddr;

use percent_encoding::percent_decode_str;

use super::attribute::{Attribute, Family};
use super::template::Template;
use crate::limit::{ANONYMOUS, DEFAULT};
use crate::request::origins::Origins;
use crate::{Caller, Request, Subject};

/// Names and values that the app's code attaches to a charge. Rules read them as `label.NAME`.
pub type Labels = Vec<(String, String)>;

/// A request, and what is known of who has sent it.
pub(crate) struct Facts<'a, R> {
    pub(crate) request: &'a R,
    pub(crate) ip: Option<IpAddr>,
    pub(crate) address: Subject,
    /// The subject that `by = "caller"` counts.
    pub(crate) client: Subject,
    pub(crate) caller: Option<&'a Caller>,
    pub(crate) labels: &'a Labels,
    pub(crate) origins: &'a Origins,
}

impl<R: Request> Facts<'_, R> {
    pub(super) fn network(&self) -> Subject {
        Subject::network_of(self.ip)
    }

    /// Calls `visit` with each value. A parameter, a header or a cookie may be repeated.
    pub(super) fn each_value(
        &self,
        attribute: &Attribute,
        routes: &[Template],
        visit: &mut impl FnMut(&str),
    ) {
        let (family, name) = match attribute {
            Attribute::Caller => return visit(self.client.as_str()),
            Attribute::Ip => return visit(self.address.as_str()),
            Attribute::Global => return visit(""),
            Attribute::Network => return visit(self.network().as_str()),
            Attribute::Tier => {
                let tier = self.caller.map_or(ANONYMOUS, |caller| caller.tier().unwrap_or(DEFAULT));
                return visit(&lower_case(tier));
            }
            Attribute::Host => return self.each_line("host", &mut |host| visit(&plain_host(host))),
            Attribute::Country => {
                return self.origins.country(self.request, self.ip).iter().for_each(|c| visit(c));
            }
            Attribute::Asn => {
                return self.origins.asn(self.request, self.ip).iter().for_each(|asn| visit(asn));
            }
            Attribute::Named(family, name) => (*family, &**name),
        };
        match family {
            Family::Group => {
                self.caller.and_then(|caller| caller.group(name)).into_iter().for_each(visit)
            }
            Family::Label => {
                self.labels.iter().filter(|(own, _)| own == name).for_each(|(_, v)| visit(v))
            }
            Family::Header => self.each_line(name, visit),
            Family::Path => {
                routes.iter().for_each(|route| {
                    route.each_value(name, self.request, &mut |v| visit(&by_value(v)))
                });
            }
            Family::Query => {
                let query = self.request.query();
                let values = form_urlencoded::parse(&query).filter(|(own, _)| own == name);
                values.for_each(|(_, value)| visit(&by_value(&value)));
            }
            Family::Cookie => self.each_line("cookie", &mut |line| {
                let cookies = line.split(';').filter_map(|cookie| cookie.split_once('='));
                for (_, value) in cookies.filter(|(own, _)| own.trim() == name) {
                    visit(&percent_decode_str(value.trim().trim_matches('"')).decode_utf8_lossy());
                }
            }),
        }
    }

    fn each_line(&self, name: &str, visit: &mut impl FnMut(&str)) {
        let Some(joined) = self.request.header(name) else { return };
        let mut lines = 0;
        if joined.contains(&b',') {
            self.request.each_header(&mut |own, line| {
                if own.eq_ignore_ascii_case(name.as_bytes()) {
                    lines += 1;
                    visit(String::from_utf8_lossy(line).trim());
                }
            });
        }
        if lines == 0 {
            visit(String::from_utf8_lossy(&joined).trim());
        }
    }
}

fn lower_case(text: &str) -> Cow<'_, str> {
    match text.bytes().any(|byte| byte.is_ascii_uppercase()) {
        true => text.to_ascii_lowercase().into(),
        false => text.into(),
    }
}

/// In lower case, without the port or a final dot.
pub(crate) fn plain_host(host: &str) -> Cow<'_, str> {
    let name = host
        .rsplit_once(':')
        .filter(|(_, port)| !port.contains(']'))
        .map_or(host, |(name, _)| name);
    lower_case(name.trim_end_matches('.'))
}

/// Normalises a number or a UUID. An app reads `070` and `+70` as `70`, so they share a count.
pub(crate) fn by_value(text: &str) -> Cow<'_, str> {
    let trimmed = text.trim();
    let is_plain_number = text.bytes().all(|b| b.is_ascii_digit()) && !text.starts_with('0');
    if is_plain_number && text.len() != 32 {
        return text.into();
    }
    as_uuid(trimmed).or_else(|| as_number(trimmed)).map_or(text.into(), Cow::from)
}

fn as_uuid(text: &str) -> Option<String> {
    let text = Some(text).filter(|text| text.len() >= 32)?.to_ascii_lowercase();
    let digits =
        text.trim_start_matches("urn:").trim_start_matches("uuid:").replace(['{', '}', '-'], "");
    let is_uuid = digits.len() == 32 && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_uuid.then(|| [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &digits[part]).join("-"))
}

fn as_number(text: &str) -> Option<String> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let are_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit() || byte == b'_');
    if !whole.starts_with(|c: char| c.is_ascii_digit())
        || !are_digits(whole)
        || !are_digits(fraction)
    {
        return None;
    }
    let [whole, fraction] = [whole, fraction].map(|part| part.replace('_', ""));
    let whole = whole.trim_start_matches('0');
    let fraction = fraction.trim_end_matches('0');
    let sign = if text.starts_with('-') && (whole, fraction) != ("", "") { "-" } else { "" };
    let point = if fraction.is_empty() { "" } else { "." };
    Some([sign, if whole.is_empty() { "0" } else { whole }, point, fraction].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_and_uuids_have_one_spelling() {
        let uuid = "3f2504e0-4f89-11d3-9a0c-0305e82c3301";
        let upper = format!("{{{}}}", uuid.to_uppercase());
        let bare = format!("urn:uuid:{}", uuid.replace('-', ""));
        for (plain, others) in [
            ("70", &["070", "+70", " 70", "7_0", "70.00"][..]),
            ("0", &["-0", "00"]),
            (uuid, &[&upper, &bare]),
        ] {
            others.iter().chain([&plain]).for_each(|other| assert_eq!(by_value(other), plain));
        }
        for text in ["", "-7", "7.5", "07a", "1.2.3", "é"] {
            assert_eq!(by_value(text), text);
        }
    }
}
