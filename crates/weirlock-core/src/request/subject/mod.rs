//! Subjects: whom a count or a ban belongs to.

mod read;
mod rule_keys;

use std::fmt::{self, Write};
use std::net::IpAddr;

use arrayvec::ArrayString;
use ipnet::IpNet;
use sha2::{Digest, Sha256};
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

pub(crate) use self::rule_keys::escape_value;
use super::networks::{canonical, parse_network};
use crate::text::is_invisible;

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

    /// An IPv4 address, or an IPv6 network of `ipv6_prefix` bits. No address gives `ip:unknown`.
    pub fn address(address: Option<IpAddr>, ipv6_prefix: u8) -> Self {
        match address.map(canonical) {
            Some(IpAddr::V4(address)) => Self::ipv4(address.octets()),
            Some(address) => Self::network(IpNet::new_assert(address, ipv6_prefix)),
            None => Self::named("ip", "unknown"),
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

    /// The addresses that this subject stands for, if it is an address or a range.
    pub fn addresses(&self) -> Option<IpNet> {
        match self.0.strip_prefix("ip:")? {
            "unknown" => None,
            text => parse_network(text).ok(),
        }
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

/// As much of `id` as fits in a subject beside a digest.
fn readable_start(id: &str) -> &str {
    let plain = id.find(|c| !is_plain(c)).unwrap_or(id.len());
    &id[..plain.min(MAX_ID_LENGTH - DIGEST_DIGITS - 1)]
}

fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.' | '@' | '+' | '=' | '/' | '|' | ':')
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
