//! The `by:` subjects, which hold the values that a rule counts by.

use std::borrow::Cow;

use siphasher::sip::SipHasher13;

use super::{HIDDEN, Subject, digest, readable_start};

impl Subject {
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
}

/// A value as it stands in a key, whose values are joined by `|`.
pub(crate) fn escape_value(value: &str) -> Cow<'_, str> {
    if value.contains(['|', '%']) {
        value.replace('%', "%25").replace('|', "%7C").into()
    } else {
        value.into()
    }
}
