//! The names of Redis keys: `wl1:<name>:{<tag>}:<subject>:<counter id, "record" or "risk">`.
//!
//! A counter's id is eight digits of base64. Most keys are the counters of IPv4 addresses, and those
//! have no colons, and the address in base64 too: so they fit Redis's 32-byte allocation. A
//! receipt's name is its counter's, a full stop, and its own id.
//!
//! The `1` is the version of the names and of the values. The tag spreads subjects over a cluster
//! and keeps all of one subject's state in one slot. It comes first, and nothing before it can hold
//! a brace, so no client chooses its slot.

use std::net::Ipv4Addr;
use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use weirlock_core::Subject;

/// Enough to load a few dozen primaries evenly, and few enough to leave batches on each.
pub(super) const TAGS: usize = 256;
const SLOTS: usize = 16384;

/// For each 256th of the slots, the first two characters that hash into it.
static SPELLINGS: LazyLock<[[u8; 2]; TAGS]> = LazyLock::new(|| {
    let alphabet = || (b'0'..=b'9').chain(b'a'..=b'z').chain(b'A'..=b'Z').chain(*b"+-.=_~");
    let mut spellings = [[0; 2]; TAGS];
    for text in alphabet().flat_map(|first| alphabet().map(move |second| [first, second])) {
        let spelling = &mut spellings[slot_of(text) / (SLOTS / TAGS)];
        if *spelling == [0; 2] {
            *spelling = text;
        }
    }
    spellings
});

fn slot_of(text: [u8; 2]) -> usize {
    usize::from(crc16::State::<crc16::XMODEM>::calculate(&text)) % SLOTS
}

/// One of the hash tags.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Tag(u8);

impl Tag {
    /// Holds what belongs to no subject.
    pub(super) const HOME: Self = Self(0);

    pub(super) fn of(subject: &Subject) -> Self {
        Self(subject.shard())
    }

    pub(super) fn all() -> impl Iterator<Item = Self> {
        (0..=u8::MAX).map(Self)
    }

    pub(super) fn index(self) -> usize {
        self.0.into()
    }

    pub(super) fn slot(self) -> usize {
        slot_of(SPELLINGS[self.index()])
    }
}

/// What a subject's key holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Part {
    Counter(u64),
    /// The receipt of a hold or an account, after its counter's id and its own.
    Receipt(u64, u64),
    Record,
    Profile,
}

#[derive(Debug, Clone)]
pub(super) struct Keys {
    prefix: String,
}

impl Keys {
    pub(super) fn new(name: &str) -> Self {
        Self { prefix: format!("wl1:{name}:") }
    }

    pub(super) fn of(&self, subject: &Subject, part: Part) -> Vec<u8> {
        KeyWriter::new(self).write(subject, part).to_vec()
    }

    /// A key that belongs to no subject, such as `manual` or `secret`.
    pub(super) fn home(&self, what: &str) -> Vec<u8> {
        self.under(Tag::HOME, what)
    }

    pub(super) fn under(&self, tag: Tag, what: &str) -> Vec<u8> {
        let mut key = Vec::new();
        self.write_tag(&mut key, tag);
        key.extend_from_slice(what.as_bytes());
        key
    }

    /// The pattern for `SCAN` that matches keys with this `ending`.
    pub(super) fn pattern(&self, ending: &str) -> String {
        format!("{}*{ending}", self.prefix)
    }

    pub(super) fn subject_of_record(&self, key: &[u8]) -> Option<Subject> {
        let text = str::from_utf8(key.get(self.prefix.len() + "{..}:".len()..)?).ok()?;
        Subject::parse(text.strip_suffix(":record")?, 128).ok()
    }

    fn write_tag(&self, key: &mut Vec<u8>, tag: Tag) {
        let [first, second] = SPELLINGS[tag.index()];
        key.extend_from_slice(self.prefix.as_bytes());
        key.extend_from_slice(&[b'{', first, second, b'}', b':']);
    }
}

/// Writes one key after another. A plan's keys are mostly one subject's, and so have the same start.
pub(super) struct KeyWriter<'a> {
    keys: &'a Keys,
    /// The last subject, with its tag and any IPv4 address.
    last: Option<(&'a Subject, Tag, Option<Ipv4Addr>)>,
    key: Vec<u8>,
}

impl<'a> KeyWriter<'a> {
    pub(super) fn new(keys: &'a Keys) -> Self {
        Self { keys, last: None, key: Vec::new() }
    }

    pub(super) fn write(&mut self, subject: &'a Subject, part: Part) -> &[u8] {
        let (_, tag, address) = match self.last {
            Some(last) if last.0 == subject => last,
            _ => *self.last.insert((subject, Tag::of(subject), ipv4_of(subject))),
        };
        let key = &mut self.key;
        key.clear();
        self.keys.write_tag(key, tag);
        if let (Part::Counter(id), Some(address)) = (part, address) {
            key.pop();
            put_base64(key, &address.octets());
            put_base64(key, &id.to_be_bytes()[2..]);
            return key;
        }
        key.extend_from_slice(subject.as_str().as_bytes());
        match part {
            Part::Counter(id) => {
                key.push(b':');
                put_base64(key, &id.to_be_bytes()[2..]);
            }
            Part::Receipt(counter, id) => {
                key.push(b':');
                put_base64(key, &counter.to_be_bytes()[2..]);
                key.push(b'.');
                put_base64(key, &id.to_be_bytes());
            }
            Part::Record => key.extend_from_slice(b":record"),
            Part::Profile => key.extend_from_slice(b":risk"),
        }
        key
    }
}

fn ipv4_of(subject: &Subject) -> Option<Ipv4Addr> {
    subject.as_str().strip_prefix("ip:")?.parse().ok()
}

fn put_base64(key: &mut Vec<u8>, bytes: &[u8]) {
    let mut digits = [0; 11];
    let length = BASE64_URL_SAFE_NO_PAD.encode_slice(bytes, &mut digits).expect("eight bytes fit");
    key.extend_from_slice(&digits[..length]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tags_are_spread_evenly_over_the_slots() {
        for tag in Tag::all() {
            assert_ne!(SPELLINGS[tag.index()], [0; 2], "{tag:?}");
            assert_eq!(tag.slot() / 64, tag.index());
        }
    }
}
