//! Searching the lists of bans, allowances and overrides.

use weirlock::door::Console;
use weirlock_core::Subject;

pub(super) struct Search {
    /// In lower case.
    text: String,
    /// If the text is an address: its subject and each range that holds it, as lists spell them.
    ranges: Vec<Subject>,
}

impl Search {
    pub(super) fn new(text: &str, console: &Console) -> Self {
        let text = text.trim().to_lowercase();
        let address = text.trim_start_matches("ip:");
        let is_address = address.parse::<std::net::IpAddr>().is_ok();
        let subject = if is_address { console.subject(address).ok() } else { None };
        Self { ranges: subject.into_iter().flat_map(Subject::and_wider).collect(), text }
    }

    /// `text` is all that is searched of the row, in lower case.
    pub(super) fn finds(&self, subject: &str, text: &str) -> bool {
        text.contains(&self.text) || self.ranges.iter().any(|range| range.as_str() == subject)
    }
}
