//! The operator's [entries](super::entry), arranged for decisions.

use std::collections::HashMap;

use ipnet::IpNet;
use prefix_trie::joint::JointPrefixMap;

use super::entry::{Effect, Entry};
use super::overrides::Overrides;
use crate::request::address_list;
use crate::text::Mistake;
use crate::time::Millis;
use crate::{Mode, Subject};

/// The most bytes in a block list.
pub const MAX_BLOCK_LIST_SIZE: usize = 64 << 20;

/// The entries that cover ranges too.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Ban,
    Allow,
}

/// All entries, arranged for finding those that cover a client. It keeps only when each ends.
#[derive(Debug, Default)]
pub struct Manual {
    by_range: JointPrefixMap<IpNet, Ends>,
    by_caller: HashMap<Subject, Ends>,
    allows_a_caller: bool,
    pub(crate) overrides: Overrides,
    /// By the rule's name, each with its end.
    modes: HashMap<String, (Mode, Millis)>,
}

/// The ends of a subject's ban and of its allowance. Zero means none, and `Millis::MAX` no end.
type Ends = [Millis; 2];

impl FromIterator<Entry> for Manual {
    fn from_iter<I: IntoIterator<Item = Entry>>(entries: I) -> Self {
        let mut manual = Self::default();
        for Entry { subject, effect, until } in entries {
            let end = until.unwrap_or(Millis::MAX);
            let kind = match effect {
                Effect::Ban { .. } => Kind::Ban,
                Effect::Allow => Kind::Allow,
                Effect::Limit { rule, limit } => {
                    manual.overrides.add(subject, rule, &limit, end);
                    continue;
                }
                Effect::Mode { rule, mode } => {
                    manual.modes.insert(rule, (mode, end));
                    continue;
                }
            };
            let ends = match subject.addresses() {
                Some(range) => manual.by_range.entry(range).or_default(),
                None => {
                    manual.allows_a_caller |= kind == Kind::Allow;
                    manual.by_caller.entry(subject).or_default()
                }
            };
            ends[kind as usize] = end;
        }
        manual
    }
}

impl Manual {
    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.by_range.is_empty()
            && self.by_caller.is_empty()
            && self.overrides.is_empty()
            && self.modes.is_empty()
    }

    /// The mode to which an operator has switched the rule with this `name`.
    pub(crate) fn mode_of(&self, name: &str, now: Millis) -> Option<Mode> {
        let &(mode, end) = self.modes.get(name)?;
        (now < end).then_some(mode)
    }

    /// Whether any caller has an allowance, which would beat a ban on their address.
    pub(crate) fn allows_a_caller(&self) -> bool {
        self.allows_a_caller
    }

    /// The latest end among the live entries of this `kind` that cover `addresses` or name
    /// `subject`.
    pub(crate) fn find(
        &self,
        kind: Kind,
        addresses: Option<IpNet>,
        subject: Subject,
        now: Millis,
    ) -> Option<Millis> {
        let ranges = addresses.iter().flat_map(|range| self.by_range.cover_values(range));
        let ends = ranges.chain(self.by_caller.get(&subject)).map(|ends| ends[kind as usize]);
        ends.max().filter(|&end| now < end)
    }
}

/// Reads a block list: a list of addresses that may name other subjects too.
pub fn parse_block_list(bytes: &[u8], ipv6_prefix: u8) -> Result<Vec<Subject>, Mistake> {
    if bytes.len() > MAX_BLOCK_LIST_SIZE {
        return Err(Mistake::new(format!("a list is {} MB at most", MAX_BLOCK_LIST_SIZE >> 20)));
    }
    address_list::parse(bytes, "deny", |entry| Subject::parse(entry, ipv6_prefix))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn block_lists_read_as_people_keep_them() {
        let list =
            "\u{feff}# mine\r\n\r\n 192.0.2.0/24 ; SBL1\r\n\"198.51.100.7\",#x\rUSER:a#1 # b\n";
        let subjects = parse_block_list(list.as_bytes(), 64).unwrap();
        let expected = ["192.0.2.0/24", "198.51.100.7", "user:a#1"];
        assert_eq!(subjects, expected.map(|text| Subject::parse(text, 64).unwrap()));
    }

    #[test]
    fn a_bad_line_is_named() {
        let fault = parse_block_list(b"192.0.2.1\r\n\r\n192.0.2.999\r\n", 64).unwrap_err();
        assert!(fault.message.starts_with(r#"line 3: "192.0.2.999" is not a subject"#), "{fault}");
    }
}
