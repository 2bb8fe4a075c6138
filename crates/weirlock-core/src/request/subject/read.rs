//! Reading a subject from text: the app's, a person's or a store's.

use arrayvec::ArrayString;

use super::{DIGEST_DIGITS, HIDDEN, MAX_ID_LENGTH, Subject, is_plain};
use crate::request::networks::parse_network;
use crate::text::{Mistake, quoted};

impl Subject {
    /// The subject for any `text` that the app's code gives. Unlike [`Self::parse`], it never
    /// fails: unknown text becomes `id:<text>`, so `x` and `id:x` are one subject.
    pub fn of(text: &str, ipv6_prefix: u8) -> Self {
        if let Some(id) = text.strip_prefix("user:") {
            return Self::user(id);
        } else if let Some(id) = text.strip_prefix("id:") {
            return Self::named("id", id);
        }
        match text.strip_prefix("key:") {
            Some(digits) if is_digest(digits) => Self::format(format_args!("{text}")),
            Some(secret) => Self::key(secret.as_bytes()),
            None => {
                let address = text.strip_prefix("ip:").unwrap_or(text);
                // Skip parsing for texts that can't be addresses, as building the error is slow.
                let could_be = |c: char| c.is_ascii_hexdigit() || matches!(c, '.' | ':' | '/');
                if address.contains(['.', ':'])
                    && address.trim().chars().all(could_be)
                    && let Ok(subject) = Self::parse_address(address, ipv6_prefix)
                {
                    return subject;
                }
                Self::named("id", text)
            }
        }
    }

    /// The subject whose [`Self::as_str`] is exactly this `text`, which Weirlock itself has stored.
    pub fn stored(text: &str) -> Option<Self> {
        ArrayString::from(text).ok().map(Self)
    }

    /// Reads a subject as a person types it, or as Weirlock printed it.
    pub fn parse(text: &str, ipv6_prefix: u8) -> Result<Self, Mistake> {
        let text = text.trim();
        let (kind, id) = text.split_once(':').unwrap_or((text, ""));
        let id = id.trim_start();
        let digits = id.to_ascii_lowercase();
        match (kind.to_ascii_lowercase().as_str(), id) {
            ("global", "") => Ok(Self::global()),
            ("ip", "unknown") => Ok(Self::address(None, 0)),
            ("ip", address) => Self::parse_address(address, ipv6_prefix),
            (kind @ ("key" | "pass" | "account"), _) if is_digest(&digits) => {
                Ok(Self::format(format_args!("{kind}:{digits}")))
            }
            ("account", name) if !name.is_empty() => Ok(Self::account(name)),
            // What was typed may be the key itself, so it isn't repeated.
            ("key", _) => Err(Mistake::new(
                r#""key:" takes a key's digest (the first 32 hex digits of its SHA-256), not the key"#,
            )),
            ("pass", _) => Err(Mistake::new(
                r#""pass:" takes a pass's id, as the log and the dashboard show it, not the pass"#,
            )),
            ("bot", name) if !name.is_empty() && !name.contains('#') => Ok(Self::bot(name)),
            ("by", _) if ends_in_digest(id, HIDDEN) => Ok(Self::format(format_args!("by:{id}"))),
            (kind @ ("user" | "id" | "bot" | "group" | "by"), _) if ends_in_digest(id, '#') => {
                Ok(Self::format(format_args!("{kind}:{id}")))
            }
            (kind @ ("user" | "id" | "bot" | "group" | "by"), _) if !id.is_empty() => {
                Ok(Self::named(kind, id))
            }
            _ => Self::parse_address(text, ipv6_prefix).map_err(|_| {
                Mistake::new(format!(
                    "{} is not a subject: give an address, a range, or a kind and an id such as user:42 or id:TEXT",
                    quoted(text)
                ))
            }),
        }
    }

    fn parse_address(text: &str, ipv6_prefix: u8) -> Result<Self, Mistake> {
        match text.parse() {
            Ok(address) => Ok(Self::address(Some(address), ipv6_prefix)),
            Err(_) => parse_network(text).map(Self::network),
        }
    }

    /// Reads `everyone` or `tier:NAME`, which [`Self::parse`] doesn't.
    pub fn parse_each(text: &str) -> Option<Self> {
        let (kind, name) = text.split_once(':').unwrap_or((text, ""));
        match (kind.trim().to_ascii_lowercase().as_str(), name.trim()) {
            ("everyone", "") => Some(Self::everyone()),
            ("tier", name) if ends_in_digest(name, '#') => Self::stored(&format!("tier:{name}")),
            ("tier", name) if !name.is_empty() => Some(Self::tier(name)),
            _ => None,
        }
    }
}

fn ends_in_digest(id: &str, mark: char) -> bool {
    id.split_once(mark).is_some_and(|(start, digits)| {
        id.len() <= MAX_ID_LENGTH && start.chars().all(is_plain) && is_digest(digits)
    })
}

fn is_digest(text: &str) -> bool {
    text.len() == DIGEST_DIGITS && text.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
}
