//! The actions whose outcomes take more than a line to put in words.

use std::time::Duration;

use weirlock_core::text::quoted;
use weirlock_core::{Mode, Subject, SubjectKind};

use super::{Effect, Outcome};
use crate::Error;
use crate::operator::changes::span;
use crate::operator::console::Console;
use crate::operator::{Explanation, Unbanned};

impl Console {
    pub(super) fn undo_in_words(&self, id: u64) -> Result<Effect, Error> {
        let record = self.undoable(id)?;
        self.undo(id, &record)?;
        let mut message = format!("The {} for {} is undone.", record.action, record.subject);
        if let Some(replaced) = &record.replaced {
            message += &format!(" Back in force: {replaced}.");
        }
        let standing = match self.overridden_subject(&record.subject) {
            Ok(subject) => self.standing(subject, &record.subject)?,
            Err(_) => None,
        };
        let subject = record.subject;
        Ok(Effect { changed: true, message, subject, standing, recorded: None, details: None })
    }

    /// It needs no store, because the ledger keeps the grant.
    pub(super) fn grant_in_words(
        &self,
        subject: Subject,
        (rule, amount, id): (&str, u64, &str),
        duration: Option<Duration>,
    ) -> Result<Effect, Error> {
        let changed = self.grant(subject.as_str(), rule, amount, id, duration)?;
        let message = match changed {
            true => format!(
                "{subject} has {amount} more credits under {} {}.",
                quoted(rule),
                span(duration)
            ),
            false => {
                format!("{subject} already had the grant {}, so nothing was changed.", quoted(id))
            }
        };
        let subject = subject.to_string();
        Ok(Effect { changed, message, subject, standing: None, recorded: None, details: None })
    }

    pub(super) fn mode_in_words(
        &self,
        rule: &str,
        mode: Option<Mode>,
        duration: Option<Duration>,
    ) -> Result<Outcome, Error> {
        let (changed, state) = match mode {
            Some(mode) => {
                self.set_mode(rule, mode, duration)?;
                let state = if mode == Mode::Shadow { "in shadow mode" } else { "enforced" };
                (true, format!("is {state} {}", span(duration)))
            }
            None if self.clear_mode(rule)? => (true, "has the policy's mode again".into()),
            None => (false, "has the policy's mode, so nothing was changed".into()),
        };
        Ok((changed, format!("The rule {} {state}.", quoted(rule))))
    }

    pub(super) fn ban_in_words(
        &self,
        subject: Subject,
        duration: Option<Duration>,
        reason: &str,
    ) -> Result<Outcome, Error> {
        self.add_bans(&[subject], duration, reason)?;
        let banned = format!("{subject} is banned {}", span(duration));
        if let Some((_, why)) = self.passing_despite_ban(&[subject])?.first() {
            return Ok((false, format!("{banned}, but {why}. For now the ban has no effect.")));
        }
        let reach = match subject.kind() {
            SubjectKind::Id => {
                " from `check`, `charge` and `hold`. Requests that a rule merely counts by this \
                 text still pass"
            }
            _ => "",
        };
        Ok((true, format!("{banned}{reach}.")))
    }

    pub(super) fn reset_in_words(&self, subject: Subject) -> Result<Outcome, Error> {
        let had_used = self.refill(subject)?;
        let state = match (had_used, self.is_range(subject)) {
            (true, false) => "has its full quota again",
            (true, true) => "has its shared quota again. Each address keeps its own counts",
            (false, _) => "had used none of its quota, so nothing was changed",
        };
        Ok((had_used, format!("{subject} {state}.")))
    }
}

pub(super) fn describe_unban(before: &Explanation, unbanned: &Unbanned) -> Outcome {
    let had_a_record = before.strikes + before.ban_count > 0 || before.risk.score() > 0;
    let state = match (unbanned.lifted, had_a_record) {
        (true, _) => "is unbanned, and its strikes and risk are forgotten",
        (false, true) => "had no ban of its own, but its strikes and risk are forgotten",
        (false, false) => "had no ban of its own, so nothing was changed",
    };
    let mut message = format!("{} {state}.", before.subject);
    if let Some(range) = &unbanned.still_covered_by {
        message += &format!(" It is still covered by a ban on {}.", range.subject);
    }
    (unbanned.lifted || had_a_record, message)
}
