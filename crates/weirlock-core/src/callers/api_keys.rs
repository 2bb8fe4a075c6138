//! A file of API keys: on each line a key's SHA-256 in hex, an id, and perhaps a tier.

use std::collections::HashMap;

use sha2::{Digest, Sha256};

use super::{BadCredential, caller};
use crate::Caller;
use crate::text::{Mistake, decode};

#[derive(Debug)]
pub(crate) struct ApiKeys(HashMap<[u8; 32], Caller>);

impl ApiKeys {
    /// No message repeats a line, which may hold a key that was meant to be hashed.
    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, Mistake> {
        let (text, mut keys) = (decode(bytes).replace("\r\n", "\n"), HashMap::new());
        for (index, line) in text.split(['\n', '\r']).enumerate() {
            let fault = |why: &str| Mistake::new(format!("line {}: {why}", index + 1));
            let words = line.split(|c: char| c.is_whitespace() || c == ',' || c == ';');
            let words = words.map(|word| word.trim_matches('"')).filter(|word| !word.is_empty());
            let (digest, id, tier) =
                match words.take_while(|w| !w.starts_with('#')).collect::<Vec<_>>()[..] {
                    [] => continue,
                    [digest, id] => (digest, id, None),
                    [digest, id, tier] => (digest, id, Some(tier)),
                    _ => return Err(fault("give a key's digest, an id, and perhaps a tier")),
                };
            let digest = from_hex(digest)
                .ok_or_else(|| fault("give the 64 hex digits of the key's SHA-256, not the key"))?;
            if keys.insert(digest, caller(id, tier)).is_some() {
                return Err(fault("an earlier line has this key"));
            }
        }
        Ok(Self(keys))
    }

    pub(super) fn find(&self, key: &[u8]) -> Result<Caller, BadCredential> {
        self.0.get(&<[u8; 32]>::from(Sha256::digest(key))).cloned().ok_or(BadCredential)
    }
}

fn from_hex(text: &str) -> Option<[u8; 32]> {
    let digits: Option<Vec<_>> = text.chars().map(|c| c.to_digit(16)).collect();
    let (pairs, []) = digits.as_deref()?.as_chunks() else { return None };
    pairs.iter().map(|[high, low]| (high << 4 | low) as u8).collect::<Vec<_>>().try_into().ok()
}
