//! The failed logins that one address has lately made on one account. If the next one succeeds, they were
//! the owner's own typos.
//!
//! They stay on the host, where taking them is one step. So no two logins can forgive the same typo.

use weirlock_core::Subject;
use weirlock_core::text::split_record;
use weirlock_core::time::{MINUTE, Millis};

use super::Host;

/// The id of the text, under the subject of the account and the address together.
const TYPOS: u64 = 12;
const MAX_TYPOS: usize = 10;
const MAX_AGE: Millis = 10 * MINUTE;

#[derive(Clone, Copy)]
pub(crate) struct Typo {
    /// When it was charged.
    pub(crate) at: Millis,
    /// Whether it was counted for the account at this address, and not for the whole account.
    pub(crate) was_known: bool,
    /// Whose risk it has raised.
    pub(crate) scored: Option<Subject>,
}

impl Typo {
    fn encode(&self) -> String {
        let scored = self.scored.as_ref().map_or("", Subject::as_str);
        format!("{}\t{}\t{scored}", self.at, self.was_known)
    }

    fn decode(line: &str) -> Option<Self> {
        let [at, was_known, scored] = split_record(line);
        Some(Self {
            at: at.parse().ok()?,
            was_known: was_known.parse().ok()?,
            scored: (!scored.is_empty()).then(|| Subject::of(scored, 128)),
        })
    }
}

impl Host {
    pub(crate) fn add_typo(&self, pair: Subject, typo: &Typo) {
        let now = self.clock.now();
        let add = |earlier: String| {
            let latest = typo.encode();
            let lines = [&*latest].into_iter().chain(earlier.lines());
            lines.take(MAX_TYPOS).collect::<Vec<_>>().join("\n")
        };
        let _ = self.table.edit_text((pair, TYPOS), add, now + MAX_AGE, now);
    }

    /// Removes the typos, and returns the recent ones.
    pub(crate) fn take_typos(&self, pair: Subject) -> Vec<Typo> {
        let now = self.clock.now();
        let mut typos = Vec::new();
        let take = |text: String| {
            typos.extend(text.lines().filter_map(Typo::decode));
            String::new()
        };
        let _ = self.table.edit_text((pair, TYPOS), take, now, now);
        typos.retain(|typo| now < typo.at + MAX_AGE);
        typos
    }
}
