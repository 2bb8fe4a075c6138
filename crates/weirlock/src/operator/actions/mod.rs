//! Makes one change, and describes the real effect. The command and the dashboard both use this
//! module, so they show the same messages.

mod wording;

use std::time::Duration;

use serde::Serialize;
use weirlock_core::text::quoted;
use weirlock_core::{Mode, Subject, SubjectKind};

use self::wording::describe_unban;
use super::bans::describe_if_wide;
use super::changes::span;
use super::console::Console;
use super::{AuditEntry, Blocker, Explanation, Unbanned, Unblocked};
use crate::{Cause, Error};

/// How far back an action looks for its own record in the audit trail.
const MAX_CHANGES_MEANWHILE: usize = 50;

/// What an operator asks for.
#[derive(Debug, Clone, Copy)]
#[allow(missing_docs, reason = "each is the call of that name")]
pub enum Action<'a> {
    Ban {
        duration: Option<Duration>,
        reason: &'a str,
    },
    Unban,
    Allow(Duration),
    Disallow,
    Reset,
    Unblock,
    /// Without a `limit`, it ends the override.
    Limit {
        rule: &'a str,
        limit: Option<&'a str>,
        duration: Option<Duration>,
    },
    Grant {
        rule: &'a str,
        amount: u64,
        id: &'a str,
        duration: Option<Duration>,
    },
    /// Its subject is `everyone`. Without a `mode`, the policy's applies again.
    Mode {
        rule: &'a str,
        mode: Option<Mode>,
        duration: Option<Duration>,
    },
    /// Its subject is that of the change with this number.
    Undo(u64),
}

/// Why an operator should be asked before an [`Action`].
#[derive(Debug)]
pub struct Warning {
    /// What would happen or be lost, in words.
    pub text: String,
    /// Whether even a script must confirm it.
    pub is_grave: bool,
}

/// The result of an [`Action`].
#[derive(Debug)]
pub struct Effect {
    /// Whether the action made any difference.
    pub changed: bool,
    /// What the action did, in words.
    pub message: String,
    /// Whom it was for.
    pub subject: String,
    /// The subject's state after the action. `None` for a tier or everyone, and after a grant.
    pub standing: Option<Explanation>,
    /// Its record in the audit trail.
    pub recorded: Option<AuditEntry>,
    /// What the action has lifted.
    pub details: Option<Details>,
}

/// What an [`Action`] has lifted.
#[derive(Debug, Serialize)]
#[serde(untagged)]
#[allow(missing_docs, reason = "each is the result of that action")]
pub enum Details {
    Unban(Unbanned),
    Unblock(Unblocked),
}

/// Whether an action has made a difference, and that in words.
type Outcome = (bool, String);

impl Console {
    /// What the operator should know before `action` on the subject or reference in `text`.
    pub fn warning(&self, text: &str, action: Action<'_>) -> Result<Option<Warning>, Error> {
        let grave = |text| Some(Warning { text, is_grave: true });
        Ok(match action {
            Action::Ban { duration, .. } => {
                let subject = self.subject(text)?;
                match (describe_if_wide(subject), self.own_manual_ban(subject)?) {
                    (Some(wide), _) => grave(format!("{wide}, and they would all be banned")),
                    (None, Some(earlier)) => Some(Warning {
                        text: format!("this would replace the {earlier}"),
                        is_grave: earlier.time_left.is_none() && duration.is_some(),
                    }),
                    (None, None) => None,
                }
            }
            Action::Allow(_) => describe_if_wide(self.subject(text)?).and_then(|wide| {
                grave(format!("{wide}, and they would all be exempt from limits and bans"))
            }),
            Action::Limit { rule, limit: Some(limit), .. } => {
                let dropped = self.limits_dropped(self.overridden_subject(text)?, rule, limit)?;
                let lifts =
                    |dropped| format!("this would also lift {dropped}, which has another period");
                dropped.map(|dropped| Warning { text: lifts(dropped), is_grave: false })
            }
            Action::Unblock => self.shared_ban_in(text)?.map(|ban| Warning {
                text: format!("this would let in everyone at the caller's address: {ban}"),
                is_grave: false,
            }),
            Action::Reset => {
                let lost = self.long_usage(self.subject(text)?)?;
                (!lost.is_empty()).then(|| Warning {
                    text: format!("this would forget {}", lost.join(", and ")),
                    is_grave: false,
                })
            }
            _ => None,
        })
    }

    /// Whether `action` on `text` only unblocks, overrides or grants, and for one customer.
    pub fn is_for_support(&self, text: &str, action: Action<'_>) -> Result<bool, Error> {
        let subject = match action {
            Action::Unblock if self.referenced(text)?.address.is_some_and(|a| self.is_range(a)) => {
                return Ok(false);
            }
            Action::Unblock | Action::Limit { .. } | Action::Grant { .. } => {
                self.overridden_subject(text)?
            }
            Action::Undo(id) => {
                let record = self.undoable(id)?;
                // Undoing another's unblock would be a way to ban.
                let is_own_unblock = record.action == "unblock" && record.who == self.who;
                match self.overridden_subject(&record.subject) {
                    Ok(subject) if is_own_unblock || record.action == "limit" => subject,
                    _ => return Ok(false),
                }
            }
            _ => return Ok(false),
        };
        Ok(!matches!(subject.kind(), SubjectKind::Each | SubjectKind::Global)
            && !self.is_range(subject))
    }

    /// Carries out `action` on the subject or reference in `text`.
    pub fn act(&self, text: &str, action: Action<'_>) -> Result<Effect, Error> {
        match action {
            Action::Undo(id) => return self.undo_in_words(id),
            Action::Grant { rule, amount, id, duration } => {
                let subject = self.subject(text)?;
                let is_unknown = self.is_unknown_customer(subject)?;
                let mut effect = self.grant_in_words(subject, (rule, amount, id), duration)?;
                if is_unknown && effect.changed {
                    effect.message += &doubt_of(subject);
                }
                return Ok(effect);
            }
            _ => {}
        }
        let subject = match action {
            Action::Limit { .. } | Action::Mode { .. } => self.overridden_subject(text)?,
            _ => self.subject(text)?,
        };
        let is_unknown =
            matches!(action, Action::Ban { .. } | Action::Allow(_) | Action::Limit { .. })
                && self.is_unknown_customer(subject)?;
        let latest_before = self.latest_changes(1)?.first().map_or(0, |change| change.id);
        let mut details = None;
        let (changed, mut message) = match action {
            Action::Ban { duration, reason } => self.ban_in_words(subject, duration, reason)?,
            Action::Unban => {
                let before = self.why(subject.as_str())?;
                let unbanned = self.unban(subject.as_str())?;
                let outcome = describe_unban(&before, &unbanned);
                details = Some(Details::Unban(unbanned));
                outcome
            }
            Action::Allow(duration) => {
                self.allow(text, duration)?;
                let span = span(Some(duration));
                (true, format!("{subject} is exempt from limits and bans {span}."))
            }
            Action::Disallow if self.disallow(text)? => {
                (true, format!("The allowance for {subject} has ended."))
            }
            Action::Disallow => {
                (false, format!("{subject} has no allowance of its own, so nothing was changed."))
            }
            Action::Reset => self.reset_in_words(subject)?,
            Action::Unblock => {
                let unblocked = self.unblock(text)?;
                let outcome = (!unblocked.lifted.is_empty(), unblocked.to_string());
                details = Some(Details::Unblock(unblocked));
                outcome
            }
            Action::Limit { rule, limit: Some(limit), duration } => {
                self.set_limit(text, rule, limit, duration)?;
                let done =
                    format!("{subject} has {limit} under {} {}.", quoted(rule), span(duration));
                (true, done + &self.side_effects_of_limit(subject, rule, limit)?)
            }
            Action::Limit { rule, .. } if self.clear_limit(text, rule)? => {
                (true, format!("{subject} has the usual limit under {} again.", quoted(rule)))
            }
            Action::Limit { rule, .. } => (
                false,
                format!(
                    "{subject} has no override under {}, so nothing was changed.",
                    quoted(rule)
                ),
            ),
            Action::Mode { rule, mode, duration } => self.mode_in_words(rule, mode, duration)?,
            Action::Grant { .. } | Action::Undo(_) => unreachable!("they have returned above"),
        };
        let recorded = self.own_change_after(latest_before)?;
        let is_a_setting = matches!(
            action,
            Action::Ban { .. } | Action::Allow(_) | Action::Limit { limit: Some(_), .. }
        );
        if is_a_setting && let Some(replaced) = recorded.as_ref().and_then(|r| r.replaced.as_ref())
        {
            message += &format!("\nThat replaces {replaced}.");
        }
        if is_unknown && changed {
            message += &doubt_of(subject);
        }
        let standing = self.standing(subject, text)?;
        if let Some(standing) = &standing {
            message += &what_remains(standing, action);
        }
        Ok(Effect { changed, message, subject: subject.to_string(), standing, recorded, details })
    }

    /// A line on what an override does that its operator may not expect, if it does.
    fn side_effects_of_limit(
        &self,
        subject: Subject,
        rule: &str,
        limit: &str,
    ) -> Result<String, Error> {
        if let Some(dropped) = self.limits_dropped(subject, rule, limit)? {
            return Ok(format!("\nMeanwhile {dropped} no longer applies."));
        }
        Ok(self.group_counted_for(subject, rule)?.map_or_else(String::new, |group| {
            format!(
                "\nBut the count belongs to {group}, whose other members keep their limit, and may \
                 run out. To change theirs too, set the limit for {group}."
            )
        }))
    }

    /// The ban on a caller's address that unblocking the caller in `text` would lift.
    fn shared_ban_in(&self, text: &str) -> Result<Option<Blocker>, Error> {
        let subject = self.subject(text)?;
        if !subject.kind().is_caller() {
            return Ok(None);
        }
        let is_shared_ban = |block: &Blocker| {
            block.cause == Cause::Ban && block.can_unblock && block.subject != subject.as_str()
        };
        Ok(self.why(text)?.blocked_by.into_iter().find(is_shared_ban))
    }

    fn standing(&self, subject: Subject, text: &str) -> Result<Option<Explanation>, Error> {
        if subject.kind() == SubjectKind::Each { Ok(None) } else { self.why(text).map(Some) }
    }

    /// An address may well be banned before its first request, but a caller's id is easily mistyped.
    fn is_unknown_customer(&self, subject: Subject) -> Result<bool, Error> {
        if !subject.kind().is_caller() && subject.kind() != SubjectKind::Group {
            return Ok(false);
        }
        let standing = self.why(subject.as_str())?;
        Ok(!standing.would_pass && standing.blocked_by.is_empty())
    }

    fn own_change_after(&self, number: u64) -> Result<Option<AuditEntry>, Error> {
        let mut latest = self.latest_changes(MAX_CHANGES_MEANWHILE)?;
        latest.retain(|change| change.id > number && change.who == self.who);
        // Of the several changes that an unblock may make, the first is for any ban.
        Ok(latest.pop())
    }
}

fn doubt_of(subject: Subject) -> String {
    format!("\nBut Weirlock has no recent record of {subject}: check the spelling.")
}

/// Lines on what still holds for the subject, though `action` might seem to have ended it.
fn what_remains(standing: &Explanation, action: Action<'_>) -> String {
    let is_exempt = standing.allowed_for.is_some() || standing.listed == Some("allow");
    let line = |block: &Blocker| format!("\nStill in force: {block}. {}", block.fix);
    match action {
        Action::Unban | Action::Allow(_) | Action::Reset => {
            standing.blocked_by.iter().map(line).collect()
        }
        Action::Disallow if is_exempt => {
            "\nIt is still exempt, by the policy's allow list or an allowance on its range.".into()
        }
        _ => String::new(),
    }
}
