//! Switching a rule between shadow mode and enforcement, without a deploy.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Serialize, Serializer};
use weirlock_core::abuse::entry::{Effect, Entry, Key};
use weirlock_core::text::quoted;
use weirlock_core::{Mode, Subject};

use super::Operator;
use super::changes::{Draft, length_of, modes_among, seconds, span, time_left};
use super::overrides::unknown_rule;
use crate::Error;
use crate::control::audit::AuditRecord;
use crate::control::change::Action;

/// A rule whose mode an operator has set.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RuleMode {
    /// The rule's name.
    pub rule: String,
    /// Its mode for now.
    #[serde(serialize_with = "name_of")]
    pub mode: Mode,
    /// The time until the policy's mode applies again. `None` if there is no end.
    #[serde(rename = "seconds_left", serialize_with = "crate::seconds::or_null")]
    pub time_left: Option<Duration>,
}

fn name_of<S: Serializer>(mode: &Mode, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(mode.as_str())
}

impl Operator {
    /// Puts `rule` in this `mode` for `duration`, or without an end if that is `None`. The ledger goes
    /// on recording a rule that you put in shadow mode.
    pub fn set_mode(
        &self,
        rule: &str,
        mode: Mode,
        duration: Option<Duration>,
    ) -> Result<(), Error> {
        let rule = rule.trim();
        let catalog = self.with_control(|control| self.catalog(control))?;
        let rules = catalog.rules.iter().filter(|rule| rule.can_be_overridden());
        let names: BTreeSet<_> = rules.map(|rule| &*rule.name).collect();
        if !names.contains(rule) {
            return Err(Error::Argument(unknown_rule(rule, names.into_iter())));
        } else if self.app_policy().is_off {
            let why = r#"that has no effect while the policy's mode is "off""#;
            return Err(Error::Argument(why.into()));
        }
        let length = length_of(duration)?;
        let name = mode.as_str();
        let detail = format!("{name} {}", span(duration));
        let draft = Draft {
            removed: Vec::new(),
            action: Action::Override,
            message: format!("mode mode={name} seconds={} rule={}", seconds(length), quoted(rule)),
            audit: AuditRecord::of("mode", Subject::everyone(), detail).under(rule),
        };
        let effect = Effect::Mode { rule: rule.into(), mode };
        self.add_entries(vec![(Subject::everyone(), effect)], length, draft)
    }

    /// Gives `rule` the policy's mode again, and returns whether an operator had set another.
    pub fn clear_mode(&self, rule: &str) -> Result<bool, Error> {
        let rule = rule.trim();
        self.remove_entries(Draft {
            removed: vec![Key::Mode(rule.into())],
            action: Action::Override,
            message: format!("mode mode=none rule={}", quoted(rule)),
            audit: AuditRecord::of("mode", Subject::everyone(), "cleared").under(rule),
        })
    }

    /// The rules whose mode an operator has set, sorted by name.
    pub fn modes(&self) -> Result<Vec<RuleMode>, Error> {
        self.with_control(|control| {
            let now = control.now()?;
            let catalog = self.catalog(control)?;
            let listed = |entry: Entry| {
                let time_left = time_left(&entry, now);
                let Effect::Mode { rule, mode } = entry.effect else { return None };
                Some(RuleMode { rule, mode, time_left })
            };
            let entries = modes_among(control, &catalog, now)?;
            let mut modes: Vec<_> = entries.into_iter().filter_map(listed).collect();
            modes.sort_by(|a, b| a.rule.cmp(&b.rule));
            Ok(modes)
        })
    }
}
