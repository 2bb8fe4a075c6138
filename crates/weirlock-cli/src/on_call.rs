//! The operator's commands, which read or change a store: `why`, `ban`, `unblock` and so on.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde::Serialize;
use serde_json::json;
use weirlock::door::{Action, Console, Details, Effect, span};
use weirlock::{Blocker, Error, Operator};
use weirlock_core::abuse::manual::MAX_BLOCK_LIST_SIZE;

use crate::arguments::{DEFAULT_POLICY, OnCall, Target};
use crate::report::{Failure, Report, counted};
use crate::{listings, usage};

pub(crate) fn operator(target: &Target) -> Result<Operator, Failure> {
    target.builder().operator().map_err(|error| match error {
        Error::Store(why) if target.store.is_none() && target.policy_file().is_none() => {
            Failure::new(format!(
                "{why}\nThere is no {DEFAULT_POLICY} here: give --policy FILE or --store URL."
            ))
        }
        error => error.into(),
    })
}

pub(crate) fn run(command: OnCall, target: &Target, json: bool) -> Result<Report, Failure> {
    let operator =
        Console::from(operator(target)?).warning_through(|warning| eprintln!("warning: {warning}"));
    // The ledger's commands work while the store is down.
    if !matches!(command, OnCall::Doctor | OnCall::Grant { .. } | OnCall::Usage(_))
        && let Some(warning) = operator.unused_store_warning()?
    {
        eprintln!("warning: {warning}: is --name right?");
    }
    let needs_lists = matches!(
        command,
        OnCall::Why { .. } | OnCall::Unblock { .. } | OnCall::Ban { .. } | OnCall::Allow { .. }
    );
    if needs_lists && operator.lacks_lists() {
        eprintln!(
            "warning: the app's allow and deny lists take priority, and this command can't see \
             them without --policy"
        );
    }
    let reference = |subject: String, address: Option<String>| {
        address.map_or(subject.clone(), |address| format!("{subject} {address}"))
    };
    match command {
        OnCall::Why { subject, address } => {
            let explanation = operator.why(&reference(subject, address))?;
            Ok(Report::new(explanation.to_string(), json!(explanation)))
        }
        OnCall::Unblock { subject, address } => {
            act(&operator, &reference(subject, address), Action::Unblock)
        }
        OnCall::Ban { from: Some(file), duration, reason, .. } => {
            let count =
                operator.ban_list(&read_list(&file)?, duration, &reason.unwrap_or_default());
            let count = count.map_err(about(&file, "nobody was banned"))?;
            let text = format!("Banned {} {}.", counted(count, "subject"), span(duration));
            Ok(Report::new(text, json!({ "banned": count })))
        }
        OnCall::Ban { subject, duration, reason, yes, .. } => {
            let action = Action::Ban { duration, reason: &reason.unwrap_or_default() };
            act_if_confirmed(&operator, &subject.unwrap_or_default(), action, yes)
        }
        OnCall::Unban { from: Some(file), .. } => {
            let counts = operator.unban_list(&read_list(&file)?);
            let (lifted, listed) = counts.map_err(about(&file, "nobody was unbanned"))?;
            let text = match (lifted, listed - lifted) {
                (0, _) => {
                    "Nobody in the list had a ban of their own, so nothing was changed.".into()
                }
                (_, 0) => format!("Unbanned {}.", counted(lifted, "subject")),
                (_, rest) => format!(
                    "Unbanned {}. {rest} had no ban of their own.",
                    counted(lifted, "subject")
                ),
            };
            Ok(Report::new(text, json!({ "unbanned": lifted, "listed": listed })))
        }
        OnCall::Unban { subject, .. } => {
            act(&operator, &subject.unwrap_or_default(), Action::Unban)
        }
        OnCall::Allow { subject, duration, yes } => {
            act_if_confirmed(&operator, &subject, Action::Allow(duration), yes)
        }
        OnCall::Disallow { subject } => act(&operator, &subject, Action::Disallow),
        OnCall::Reset { subject } => act(&operator, &subject, Action::Reset),
        OnCall::Limit { from: Some(file), duration, .. } => {
            let count = operator.set_limits(&read_list(&file)?, duration);
            let count = count.map_err(about(&file, "nothing was set"))?;
            let text = format!("Set {} {}.", counted(count, "limit"), span(duration));
            Ok(Report::new(text, json!({ "set": count })))
        }
        OnCall::Limit { subject, rule, limit, duration, .. } => {
            let rule = &rule.unwrap_or_default();
            let action = Action::Limit { rule, limit: limit.as_deref(), duration };
            act(&operator, &subject.unwrap_or_default(), action)
        }
        OnCall::Mode { rule: Some(rule), mode, duration, .. } => {
            act(&operator, "everyone", Action::Mode { rule: &rule, mode, duration })
        }
        OnCall::Mode { .. } => Ok(listings::modes(&operator.modes()?)),
        OnCall::Grant { subject, rule, amount, id, duration } => {
            act(&operator, &subject, Action::Grant { rule: &rule, amount, id: &id, duration })
        }
        OnCall::Audit { subject } => Ok(listings::audit(&operator.audit(subject.as_deref())?)),
        OnCall::Undo { id } => act(&operator, "", Action::Undo(id)),
        OnCall::Usage(options) => usage::run(&operator, options, json),
        OnCall::Overrides => Ok(listings::overrides(&operator.overrides()?)),
        OnCall::Allowances => Ok(listings::allowances(&operator.allowances()?)),
        OnCall::Bans => Ok(listings::bans(&operator.bans()?)),
        OnCall::Doctor => Ok(listings::doctor(&operator.doctor())),
    }
}

/// What `--json` prints after an action.
#[derive(Serialize)]
struct Changed<'a> {
    #[serde(flatten)]
    details: Option<Details>,
    subject: &'a str,
    changed: bool,
    blocked_by: &'a [Blocker],
}

fn act_if_confirmed(
    operator: &Console,
    subject: &str,
    action: Action<'_>,
    is_confirmed: bool,
) -> Result<Report, Failure> {
    match operator.warning(subject, action)? {
        Some(warning) if warning.is_grave && !is_confirmed => {
            Err(Failure::usage(format!("{}. If you mean that, add --yes", warning.text)))
        }
        _ => act(operator, subject, action),
    }
}

/// Carries out `action`. The exit status is 1 if `unblock` could lift none of the subject's
/// blockers, or if there was no allowance, override or mode to end.
fn act(operator: &Console, subject: &str, action: Action<'_>) -> Result<Report, Failure> {
    let Effect { changed, message, subject, standing, details, .. } =
        operator.act(subject, action)?;
    let blocked_by = standing.as_ref().map_or(&[][..], |standing| &standing.blocked_by);
    let json = json!(Changed { details, subject: &subject, changed, blocked_by });
    match action {
        Action::Limit { .. } | Action::Mode { .. } if !changed => Err(Failure::new(message)),
        Action::Unblock if !changed && !blocked_by.is_empty() => {
            Ok(Report { status: 1, ..Report::new(message, json) })
        }
        Action::Disallow if !changed => Ok(Report { status: 1, ..Report::new(message, json) }),
        _ => Ok(Report::new(message, json)),
    }
}

/// Adds the `file` and the `outcome`, such as "nobody was banned", to an error about its contents.
fn about(file: &Path, outcome: &str) -> impl FnOnce(Error) -> Error {
    move |error| match error {
        Error::Argument(why) => Error::Argument(format!("{}: {why}; {outcome}", file.display())),
        error => error,
    }
}

fn read_list(path: &Path) -> Result<Vec<u8>, Failure> {
    let source: io::Result<Box<dyn Read>> = if path == "-" {
        Ok(Box::new(io::stdin()))
    } else {
        File::open(path).map(|file| Box::new(file) as _)
    };
    let mut bytes = Vec::new();
    source
        .and_then(|source| source.take(MAX_BLOCK_LIST_SIZE as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| Failure::usage(format!("can't read {}: {error}", path.display())))?;
    Ok(bytes)
}
