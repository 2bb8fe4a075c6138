//! Attributes: what a rule's `when`, `unless` and `by` can name, such as `ip` or `query.format`.

use std::fmt;
use std::str::FromStr;

use crate::request::origins::{Origins, Source};
use crate::text::{Mistake, quoted, unknown};

const PLAIN: [(&str, Attribute); 8] = [
    ("caller", Attribute::Caller),
    ("ip", Attribute::Ip),
    ("global", Attribute::Global),
    ("network", Attribute::Network),
    ("tier", Attribute::Tier),
    ("host", Attribute::Host),
    ("country", Attribute::Country),
    ("asn", Attribute::Asn),
];
const FAMILIES: [(&str, Family); 6] = [
    ("group", Family::Group),
    ("path", Family::Path),
    ("query", Family::Query),
    ("header", Family::Header),
    ("cookie", Family::Cookie),
    ("label", Family::Label),
];

/// Something that a request has a value for, or none, or several.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Attribute {
    /// The verified caller or bot, or else the client's pass, or else its address.
    Caller,
    Ip,
    Global,
    Network,
    Tier,
    Host,
    Country,
    Asn,
    Named(Family, Box<str>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Family {
    Group,
    Path,
    Query,
    Header,
    Cookie,
    Label,
}

impl Attribute {
    pub(crate) fn names_a_customer(&self) -> bool {
        matches!(self, Self::Caller | Self::Named(Family::Group, _))
    }

    /// Its name, if it is of this `family`.
    pub(crate) fn name_in(&self, family: Family) -> Option<&str> {
        match self {
            Self::Named(own, name) if *own == family => Some(name),
            _ => None,
        }
    }

    /// Whether it is the client, or the client's address.
    pub(crate) fn names_the_sender(&self) -> bool {
        matches!(self, Self::Caller | Self::Ip)
    }

    pub(crate) fn may_be_a_credential(&self) -> bool {
        matches!(self, Self::Named(Family::Query | Family::Header | Family::Cookie, _))
    }

    /// Whether a client can give it any value, or none, and still ask for the same thing.
    pub(crate) fn is_forgeable(&self) -> bool {
        *self == Self::Host || self.may_be_a_credential()
    }

    /// Whether strangers may have no value for it.
    pub(crate) fn may_be_lacking(&self) -> bool {
        self.is_forgeable() || matches!(self, Self::Country | Self::Asn)
    }

    pub(crate) fn is_chosen_by_client(&self) -> bool {
        self.is_forgeable() || self.name_in(Family::Path).is_some()
    }

    /// If it comes from `[networks]`: its source there, if it has one.
    pub(crate) fn source_in<'a>(&self, origins: &'a Origins) -> Option<Option<&'a Source>> {
        match self {
            Self::Country => Some(origins.country.as_ref()),
            Self::Asn => Some(origins.asn.as_ref()),
            _ => None,
        }
    }

    /// The header that holds it.
    pub(crate) fn header(&self) -> Option<&str> {
        match self {
            Self::Host => Some("host"),
            Self::Named(Family::Cookie, _) => Some("cookie"),
            other => other.name_in(Family::Header),
        }
    }
}

impl FromStr for Attribute {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        let (word, name) = text.trim().split_once('.').unwrap_or((text.trim(), ""));
        let fault = |fix: String| Err(Mistake::new(format!("{}: {fix}", quoted(text))));
        if let Some((word, plain)) =
            PLAIN.iter().find(|(known, _)| known.eq_ignore_ascii_case(word))
        {
            return if name.is_empty() {
                Ok(plain.clone())
            } else {
                fault(format!("write {word:?} alone"))
            };
        }
        let Some(&(word, family)) =
            FAMILIES.iter().find(|(known, _)| known.eq_ignore_ascii_case(word))
        else {
            let words =
                [&PLAIN.map(|(word, _)| word)[..], &FAMILIES.map(|(word, _)| word)].concat();
            return match text.contains([',', '+']) {
                true => fault(r#"give several as a list, like ["caller", "host"]"#.into()),
                false => Err(Mistake::new(unknown("attribute", word, &words))),
            };
        };
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        let is_allowed = |c: char| is_plain(c) || family == Family::Query && !c.is_control();
        if !(1..=64).contains(&name.len()) || !name.chars().all(is_allowed) {
            return fault(format!(
                r#"write "{word}.NAME", with a name of letters, digits, "-" or "_""#
            ));
        }
        let name = if family == Family::Header { name.to_ascii_lowercase() } else { name.into() };
        Ok(Self::Named(family, name.into()))
    }
}

impl fmt::Display for Attribute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(family, name) => write!(f, "{}.{name}", FAMILIES[*family as usize].0),
            plain => PLAIN
                .iter()
                .filter(|(_, known)| known == plain)
                .try_for_each(|(word, _)| f.write_str(word)),
        }
    }
}
