//! Subjects: whom a count or a ban belongs to.

use std::borrow::Cow;
use std::fmt::{self, Write};
use std::net::IpAddr;

use arrayvec::ArrayString;
use ipnet::IpNet;
use sha2::{Digest, Sha256};
use siphasher::sip::SipHasher13;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use super::networks::{canonical, parse_network};
use crate::text::{Mistake, is_invisible, quoted};

const MAX_ID_LENGTH: usize = 64;
const MAX_ACCOUNT_LENGTH: usize = 4096;
const DIGEST_DIGITS: usize = 32;
/// Comes before the digest in a key that is [hidden](Subject::hidden). No other subject holds it.
const HIDDEN: char = '~';

/// A subject in the one spelling that stores, logs and people use: `ip:203.0.113.7`,
/// `ip:2001:db8::/64`, `user:42`, `key:<digest>`, `pass:<id>`, `account:<digest>`, `id:<text>`,
/// `bot:gptbot`, `group:org/acme`, `by:<values>`, `by:~<digest>` or `global`.
///
/// It is short, and holds no space, quote, brace or wildcard, whatever a client sent.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Subject(ArrayString<{ Self::MAX_LEN }>);

/// What a [`Subject`] stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SubjectKind {
    /// `ip:`, an address or a range.
    Address,
    /// `user:`, a caller by its id.
    User,
    /// `key:`, a caller by its API key.
    Key,
    /// `pass:`, a client that has solved a challenge.
    Pass,
    /// `account:`, what someone tries to log in to.
    Account,
    /// `id:`, any other text that the app gives.
    Id,
    /// `bot:`, a verified bot.
    Bot,
    /// `group:`, callers that share a count.
    Group,
    /// `by:`, the values of a rule's `by`.
    RuleKey,
    /// `global`, everyone together.
    Global,
    /// `tier:` or `everyone`, each client by itself. Only an override is for such a subject.
    Each,
}

impl SubjectKind {
    /// Whether it is a verified caller.
    pub fn is_caller(self) -> bool {
        matches!(self, Self::User | Self::Key)
    }

    /// Whether it is a client in the tier `anonymous`.
    pub fn is_anonymous(self) -> bool {
        matches!(self, Self::Address | Self::Pass | Self::Bot)
    }
}

impl Subject {
    /// The most bytes in a subject.
    pub const MAX_LEN: usize = 72;

    /// Everyone together.
    pub fn global() -> Self {
        Self::format(format_args!("global"))
    }

    /// Each client by itself.
    pub fn everyone() -> Self {
        Self::format(format_args!("everyone"))
    }

    /// Each client of the tier with this `name`.
    pub fn tier(name: &str) -> Self {
        match name.bytes().any(|byte| byte.is_ascii_uppercase()) {
            true => Self::named("tier", &name.to_ascii_lowercase()),
            false => Self::named("tier", name),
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

    /// An IPv4 address, or an IPv6 network of `ipv6_prefix` bits. No address gives `ip:unknown`.
    pub fn address(address: Option<IpAddr>, ipv6_prefix: u8) -> Self {
        match address.map(canonical) {
            Some(IpAddr::V4(address)) => Self::ipv4(address.octets()),
            Some(address) => Self::network(IpNet::new_assert(address, ipv6_prefix)),
            None => Self::format(format_args!("ip:unknown")),
        }
    }

    /// Nearly every request needs this, so it avoids the cost of `format!`.
    fn ipv4(octets: [u8; 4]) -> Self {
        let mut text = ArrayString::new();
        for (before, octet) in ["ip:", ".", ".", "."].into_iter().zip(octets) {
            text.push_str(before);
            text.push_str(itoa::Buffer::new().format(octet));
        }
        Self(text)
    }

    pub(crate) fn network(network: IpNet) -> Self {
        match network.trunc() {
            IpNet::V4(one) if one.prefix_len() == 32 => Self::address(Some(one.addr().into()), 0),
            network => Self::format(format_args!("ip:{network}")),
        }
    }

    pub(crate) fn user(id: &str) -> Self {
        Self::named("user", id)
    }

    /// A verified bot, by its name in the policy.
    pub(crate) fn bot(name: &str) -> Self {
        Self::named("bot", &name.to_ascii_lowercase())
    }

    /// The IPv4 /24 or the IPv6 /48.
    pub fn network_of(address: Option<IpAddr>) -> Self {
        let network = |ip: IpAddr| IpNet::new_assert(ip, if ip.is_ipv4() { 24 } else { 48 });
        address.map_or_else(|| Self::address(None, 0), |address| Self::network(network(address)))
    }

    pub(crate) fn group(kind: &str, name: &str) -> Self {
        Self::named("group", &format!("{kind}/{name}"))
    }

    /// The values of a rule's `by`.
    pub(crate) fn composite(values: &str) -> Self {
        Self::named("by", if values.is_empty() { "|" } else { values })
    }

    /// This `by:` subject as a digest, because its values may be credentials. If a `client` is
    /// among the values, its start stays readable.
    pub(crate) fn hidden(&self, client: Option<&str>) -> Self {
        let start = readable_start(client.unwrap_or_default());
        let digest = digest(self.0.as_bytes()) & !0xff | u128::from(self.shard());
        Self::format(format_args!("by:{start}{HIDDEN}{digest:032x}"))
    }

    /// Whether this is a [hidden](Self::hidden) key.
    pub fn is_hidden(&self) -> bool {
        self.0.contains(HIDDEN)
    }

    /// Whether this `by:` subject has `client` among its values.
    pub fn is_key_of(&self, client: &Self) -> bool {
        let values = self.0.strip_prefix("by:").unwrap_or_default();
        match values.split_once(HIDDEN) {
            Some((start, _)) => start == readable_start(client.as_str()),
            None => values.split('|').any(|value| value == client.as_str()),
        }
    }

    /// The subjects that a rule may count by, if the `values` of its key are as a person has typed
    /// them. Those that are hidden come first.
    pub fn keys_for(values: &str) -> Vec<Self> {
        let is_client = |value: &&str| Self::parse(value, 128).is_ok() && value.contains(':');
        let client = if values.contains('|') { values.split('|').find(is_client) } else { None };
        // A single value may itself hold the characters that a key escapes.
        let plain = [Self::composite(values), Self::composite(&escape_value(values))];
        let of_client = client.map(|client| plain[0].hidden(Some(client)));
        let mut keys = Vec::from_iter(of_client);
        keys.extend(plain.map(|key| key.hidden(None)).into_iter().chain(plain));
        keys.dedup();
        keys
    }

    /// One of 256 shards, by which a store may spread subjects over servers. A hidden key ends in
    /// the shard of its plain text, so that one atomic step can carry its former count over.
    pub fn shard(&self) -> u8 {
        if self.0.starts_with("by:")
            && let Some((_, digits)) = self.0.split_once(HIDDEN)
            && let Ok(digest) = u128::from_str_radix(digits, 16)
        {
            return digest as u8;
        }
        SipHasher13::new().hash(self.0.as_bytes()) as u8
    }

    /// Whether this is a `group:` or `by:` subject. Rules count by those, but they send no
    /// requests.
    pub fn is_only_a_key(&self) -> bool {
        matches!(self.kind(), SubjectKind::Group | SubjectKind::RuleKey)
    }

    pub(crate) fn key(secret: &[u8]) -> Self {
        Self::format(format_args!("key:{:032x}", digest(secret)))
    }

    /// The holder of the pass with this id.
    pub fn pass(id: u128) -> Self {
        Self::format(format_args!("pass:{id:032x}"))
    }

    /// What it stands for.
    pub fn kind(&self) -> SubjectKind {
        match self.0.as_bytes() {
            [b'i', b'p', ..] => SubjectKind::Address,
            [b'u', ..] => SubjectKind::User,
            [b'k', ..] => SubjectKind::Key,
            [b'p', ..] => SubjectKind::Pass,
            [b'a', ..] => SubjectKind::Account,
            [b'b', b'o', ..] => SubjectKind::Bot,
            [b'b', b'y', ..] => SubjectKind::RuleKey,
            [b'g', b'r', ..] => SubjectKind::Group,
            [b'g', b'l', ..] => SubjectKind::Global,
            [b't' | b'e', ..] => SubjectKind::Each,
            _ => SubjectKind::Id,
        }
    }

    /// Whether it is a pass that has no quota of its own. The id of such a pass begins with eight `f`.
    pub fn is_shared_pass(&self) -> bool {
        self.0.starts_with("pass:ffffffff")
    }

    /// An account that someone tries to log in to. Its name is normalised, so that no other
    /// spelling of it has a count of its own, and only a digest is kept.
    ///
    /// Names that are too long to be anyone's share one count, and cost no work.
    pub fn account(name: &str) -> Self {
        let name = if name.len() > MAX_ACCOUNT_LENGTH { "" } else { name };
        let is_visible = |c: &char| !c.is_whitespace() && !c.is_control() && !is_invisible(*c);
        let plain = name.nfkd().filter(|&c| !is_combining_mark(c)).filter(is_visible);
        let folded: String =
            plain.flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect();
        Self::format(format_args!("account:{:032x}", digest(folded.as_bytes())))
    }

    /// An id that is long or holds unusual characters keeps its start and gains a digest. No
    /// plain id holds `#`, so the two kinds can't collide.
    pub(crate) fn named(kind: &str, id: &str) -> Self {
        let plain = id.bytes().position(|byte| !is_plain(byte.into())).unwrap_or(id.len());
        if plain == id.len() && (1..=MAX_ID_LENGTH).contains(&plain) {
            let mut text = ArrayString::new();
            [kind, ":", id].into_iter().for_each(|part| text.push_str(part));
            return Self(text);
        }
        Self::format(format_args!("{kind}:{}#{:032x}", readable_start(id), digest(id.as_bytes())))
    }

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
                let address = Some(address)
                    .filter(|a| a.contains(['.', ':']) && a.trim().chars().all(could_be));
                let address = address.and_then(|text| Self::parse_address(text, ipv6_prefix).ok());
                address.unwrap_or_else(|| Self::named("id", text))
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

    /// The addresses that this subject stands for, if it is an address or a range.
    pub fn addresses(&self) -> Option<IpNet> {
        parse_network(self.0.strip_prefix("ip:")?).ok()
    }

    /// This subject and then, if it is an address or a range, each range that holds it.
    pub fn and_wider(self) -> impl Iterator<Item = Self> {
        let wider = std::iter::successors(self.addresses(), IpNet::supernet).skip(1);
        [self].into_iter().chain(wider.map(Self::network))
    }

    /// The subject's text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    fn format(text: fmt::Arguments<'_>) -> Self {
        let mut subject = ArrayString::new();
        subject.write_fmt(text).expect("every kind of subject is within MAX_LEN");
        Self(subject)
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl fmt::Debug for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A value as it stands in a key, whose values are joined by `|`.
pub(crate) fn escape_value(value: &str) -> Cow<'_, str> {
    if value.contains(['|', '%']) {
        value.replace('%', "%25").replace('|', "%7C").into()
    } else {
        value.into()
    }
}

/// As much of `id` as fits in a subject beside a digest.
fn readable_start(id: &str) -> &str {
    let plain = id.find(|c| !is_plain(c)).unwrap_or(id.len());
    &id[..plain.min(MAX_ID_LENGTH - DIGEST_DIGITS - 1)]
}

fn ends_in_digest(id: &str, mark: char) -> bool {
    id.split_once(mark).is_some_and(|(start, digits)| {
        id.len() <= MAX_ID_LENGTH && start.chars().all(is_plain) && is_digest(digits)
    })
}

fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.' | '@' | '+' | '=' | '/' | '|' | ':')
}

fn is_digest(text: &str) -> bool {
    text.len() == DIGEST_DIGITS && text.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
}

fn digest(bytes: &[u8]) -> u128 {
    Sha256::digest(bytes).iter().take(16).fold(0, |sum, &byte| sum << 8 | u128::from(byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_has_its_kind() {
        use SubjectKind::*;
        let digest = "0".repeat(DIGEST_DIGITS);
        let names = ["user", "key", "pass", "account", "id", "bot", "group", "by"];
        let kinds =
            names.map(|name| Subject::parse(&format!("{name}:{digest}"), 64).unwrap().kind());
        assert_eq!(kinds, [User, Key, Pass, Account, Id, Bot, Group, RuleKey]);
        assert_eq!(Subject::global().kind(), Global);
        assert_eq!(Subject::address(None, 64).kind(), Address);
    }

    #[test]
    fn addresses_have_one_spelling() {
        for (typed, subject) in [
            ("203.0.113.7", "ip:203.0.113.7"),
            (" IP:203.0.113.7/32 ", "ip:203.0.113.7"),
            ("::ffff:203.0.113.7", "ip:203.0.113.7"),
            ("203.0.113.7/24", "ip:203.0.113.0/24"),
            ("2001:DB8::1", "ip:2001:db8::/64"),
            ("ip:2001:db8::1/128", "ip:2001:db8::1/128"),
        ] {
            assert_eq!(Subject::parse(typed, 64).unwrap().as_str(), subject);
        }
    }

    #[test]
    fn awkward_ids_stay_short_plain_and_apart() {
        let long = "x".repeat(8000);
        let printed = Subject::user("a b").as_str().replace("user:", "");
        let ids =
            [&long, &(long.clone() + "y"), "a{b}", "a}b{", "a:b", "a\nb", "a b", "", &printed];
        let subjects = ids.map(Subject::user);
        for (index, subject) in subjects.iter().enumerate() {
            assert!(!subject.as_str().contains(['{', '}', '\n', ' ', '*']), "{subject}");
            assert!(!subjects[..index].contains(subject), "{subject}");
            assert_eq!(Subject::parse(subject.as_str(), 64).as_ref(), Ok(subject));
        }
        assert_eq!(Subject::parse("user:a b", 64), Ok(Subject::user("a b")));
    }

    #[test]
    fn a_key_is_never_kept_or_repeated() {
        assert_eq!(Subject::key(b"abc").as_str(), "key:ba7816bf8f01cfea414140de5dae2223");
        assert!(!Subject::parse("key:hunter2", 64).unwrap_err().message.contains("hunter2"));
        assert_eq!(Subject::of("key:hunter2", 64), Subject::key(b"hunter2"));
    }

    #[test]
    fn a_program_may_name_anything() {
        assert_eq!(Subject::of("user:42", 64), Subject::user("42"));
        assert_eq!(Subject::of("2001:db8::9", 64).as_str(), "ip:2001:db8::/64");
        assert_eq!(Subject::of("tenant:7", 64).as_str(), "id:tenant:7");
    }
}
