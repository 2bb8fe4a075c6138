//! Entries: the bans, allowances, overrides and modes that operators set by hand.
//!
//! A store keeps each as a *field*, which is a key and a value:
//!
//! | Key | Value |
//! |---|---|
//! | `ban <subject>` | `<end, or 0> <reason>` |
//! | `allow <subject>` | `<end, or 0> ` |
//! | `limit <subject> <rule>` | `<end, or 0> <limit>` |
//! | `mode <rule>` | `<end, or 0> <shadow or enforce>` |

use std::fmt;

use crate::text::one_line;
use crate::time::Millis;
use crate::{Mode, Subject};

/// The most bans and allowances in one store, and the most overrides.
pub const MAX_ENTRIES: usize = 250_000;

/// The most characters in a reason.
pub const MAX_REASON: usize = 200;

/// One ban, allowance, override or mode.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    /// Whom it is for.
    pub subject: Subject,
    /// What it does.
    pub effect: Effect,
    /// When it ends, if ever.
    pub until: Option<Millis>,
}

/// What an [`Entry`] does.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Effect {
    /// Refuses the subject.
    Ban {
        /// The operator's note.
        reason: String,
    },
    /// Lifts the subject's limits and bans.
    Allow,
    /// Gives the subject a limit of its own.
    Limit {
        /// The rule's name.
        rule: String,
        /// The limit as the operator wrote it, such as `500/hour`.
        limit: String,
    },
    /// Puts a rule in a mode. The entry's subject is `everyone`.
    Mode {
        /// The rule's name.
        rule: String,
        /// The mode.
        mode: Mode,
    },
}

/// Identifies an entry. A new entry replaces any with the same key.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Key {
    /// A subject's ban.
    Ban(Subject),
    /// A subject's allowance.
    Allow(Subject),
    /// A subject's override under the rule with this name.
    Limit(Subject, String),
    /// The mode of the rule with this name.
    Mode(String),
}

/// The key as a store keeps it.
impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ban(subject) => write!(f, "ban {subject}"),
            Self::Allow(subject) => write!(f, "allow {subject}"),
            Self::Limit(subject, rule) => write!(f, "limit {subject} {rule}"),
            Self::Mode(rule) => write!(f, "mode {rule}"),
        }
    }
}

impl Entry {
    /// The entry's key.
    pub fn key(&self) -> Key {
        match &self.effect {
            Effect::Ban { .. } => Key::Ban(self.subject),
            Effect::Allow => Key::Allow(self.subject),
            Effect::Limit { rule, .. } => Key::Limit(self.subject, rule.clone()),
            Effect::Mode { rule, .. } => Key::Mode(rule.clone()),
        }
    }

    /// The stored key and value.
    pub fn encode(&self) -> (String, String) {
        let text = match &self.effect {
            Effect::Ban { reason } => reason,
            Effect::Allow => "",
            Effect::Limit { limit, .. } => limit,
            Effect::Mode { mode, .. } => mode.as_str(),
        };
        (self.key().to_string(), format!("{} {text}", self.until.unwrap_or(0)))
    }

    /// The entry that a stored key and value hold.
    pub fn decode(key: &str, value: &str) -> Option<Self> {
        let (until, text) = split_value(value)?;
        let (subject, effect) = match key.split_once(' ')? {
            // An earlier release may have stored any characters.
            ("ban", subject) => (subject, Effect::Ban { reason: one_line(text) }),
            ("allow", subject) => (subject, Effect::Allow),
            ("limit", rest) => {
                let (subject, rule) = rest.split_once(' ')?;
                (subject, Effect::Limit { rule: rule.into(), limit: text.into() })
            }
            ("mode", rule) => {
                ("everyone", Effect::Mode { rule: rule.into(), mode: text.parse().ok()? })
            }
            _ => return None,
        };
        let subject = Subject::parse_each(subject).or_else(|| Subject::parse(subject, 128).ok())?;
        Some(Self { subject, effect, until })
    }

    /// Whether the entry is in force.
    pub fn is_live(&self, now: Millis) -> bool {
        self.until.is_none_or(|until| now < until)
    }

    /// Whether a stored `value` is that of an entry that has ended. This is faster than decoding it.
    pub fn has_ended(value: &str, now: Millis) -> bool {
        matches!(split_value(value), Some((Some(until), _)) if until <= now)
    }
}

fn split_value(value: &str) -> Option<(Option<Millis>, &str)> {
    let (until, text) = value.split_once(' ')?;
    match until.parse().ok()? {
        0 => Some((None, text)),
        until => Some((Some(until), text)),
    }
}
