//! The policy's lists of addresses as text, so that a command knows them without the policy's file.

use std::hash::{Hash, Hasher};

use siphasher::sip::SipHasher13;

use super::Policy;
use crate::request::networks::Networks;

impl Policy {
    /// A number that changes with `allow`, `deny` and `trusted_proxies`. It is 0 if all are empty.
    pub fn lists_id(&self) -> u64 {
        if self.lists().iter().all(|list| list.is_empty()) {
            return 0;
        }
        let mut hasher = SipHasher13::new();
        self.lists().hash(&mut hasher);
        hasher.finish()
    }

    /// A line for each of those lists, with spaces between its ranges.
    pub fn encode_lists(&self) -> String {
        let line = |list: &Networks| list.ranges().map(|range| format!("{range} ")).collect();
        self.lists().map::<_, String>(line).join("\n")
    }

    /// Replaces the lists with those that [`Self::encode_lists`] has written.
    pub fn decode_lists(&mut self, text: &str) {
        let lists = [&mut self.allow, &mut self.deny, &mut self.proxies.trusted];
        for (list, line) in lists.into_iter().zip(text.lines()) {
            let ranges: Vec<_> = line.split_whitespace().flat_map(str::parse).collect();
            *list = Networks::new(&ranges);
        }
    }

    fn lists(&self) -> [&Networks; 3] {
        [&self.allow, &self.deny, &self.proxies.trusted]
    }
}
