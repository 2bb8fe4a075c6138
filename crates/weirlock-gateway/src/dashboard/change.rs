//! The API's calls that change something, and who may make them.

use std::net::SocketAddr;

use http::request::Parts;
use serde::Serialize;
use serde_json::{Value, json};
use weirlock::door::{Action, Console};
use weirlock::{Error, Explanation};
use weirlock_core::staff::{Member, Role};
use weirlock_core::text::quoted;

use super::bans::Bans;
use crate::Log;
use crate::form::{Form, Refusal};

/// Carries out the action that the request's path names, such as `/ban`, and logs it.
pub(super) fn change(
    console: &Console,
    bans: &Bans,
    log: Log,
    request: &Parts,
    body: &[u8],
) -> Result<Value, Refusal> {
    let member = request.extensions.get::<Member>().expect("the guard names it");
    let name = request.uri.path().trim_start_matches('/');
    let is_open_to_support = ["unblock", "limit", "grant", "undo"].contains(&name);
    if member.role < if is_open_to_support { Role::Support } else { Role::Admin } {
        return Err(forbidden(member, &format!("use {name}")));
    }
    let form = Form::read(body, fields_of(name))?;
    let subject = if name == "mode" { "everyone" } else { form.text("subject")?.unwrap_or("") };
    let id = form.id("id")?;
    let action = action_in(name, &form, id.as_deref())?;
    if member.role < Role::Admin && !console.is_for_support(subject, action)? {
        return Err(forbidden(member, "do that, as it isn't for one customer"));
    }
    // The page sends `false`, and so is asked about lesser losses too.
    let confirmation = form.get("confirm").and_then(Value::as_bool);
    if confirmation != Some(true)
        && let Some(warning) = console.warning(subject, action)?
        && (warning.is_grave || confirmation == Some(false))
    {
        return Err(Refusal(409, warning.text));
    }
    let console = console.on_behalf_of(member.name.clone());
    let effect = bans.change(|| console.act(subject, action))?;

    let peer = request.extensions.get::<SocketAddr>().expect("the server names it").ip();
    let mut line = format!("change action={name} subject={} from={peer}", effect.subject);
    for field in ["rule", "limit", "mode", "duration", "reason"] {
        if let Some(text) = form.text(field)?.filter(|text| !text.trim().is_empty()) {
            line += &format!(" {field}={}", quoted(text));
        }
    }
    log.write("WARN", "change", &format!("{line} who={}", quoted(&member.name)));

    Ok(json!(Answer {
        standing: effect.standing,
        subject: effect.subject,
        changed: effect.changed,
        message: effect.message,
        undo: effect.recorded.filter(|change| change.can_undo).map(|change| change.id),
    }))
}

fn forbidden(member: &Member, what: &str) -> Refusal {
    let Member { name, role } = member;
    Refusal(403, format!("{} has the role {}, which may not {what}", quoted(name), role.as_str()))
}

fn fields_of(name: &str) -> &'static [&'static str] {
    match name {
        "limit" => &["subject", "rule", "limit", "duration", "confirm"],
        "grant" => &["subject", "rule", "amount", "id", "duration", "confirm"],
        "mode" => &["rule", "mode", "duration", "confirm"],
        "undo" => &["id", "confirm"],
        _ => &["subject", "duration", "reason", "confirm"],
    }
}

fn action_in<'a>(name: &str, form: &'a Form, id: Option<&'a str>) -> Result<Action<'a>, Refusal> {
    let duration = form.duration("duration")?;
    let rule = || form.required_text("rule");
    let id = || id.ok_or_else(|| Refusal::wrong("give an id"));
    let text_or_null = |name| match form.has(name) {
        true => form.text(name),
        false => Err(Refusal::wrong(format!("give a {name}, or null to go back to the policy's"))),
    };
    Ok(match name {
        "ban" => Action::Ban { duration, reason: form.text("reason")?.unwrap_or("") },
        "unban" => Action::Unban,
        "allow" => Action::Allow(duration.ok_or_else(|| Refusal::wrong("give a duration"))?),
        "disallow" => Action::Disallow,
        "unblock" => Action::Unblock,
        "limit" => Action::Limit { rule: rule()?, limit: text_or_null("limit")?, duration },
        "grant" => {
            Action::Grant { rule: rule()?, amount: form.number("amount")?, id: id()?, duration }
        }
        "mode" => {
            let mode = text_or_null("mode")?.map(str::parse).transpose().map_err(Error::from)?;
            Action::Mode { rule: rule()?, mode, duration }
        }
        "undo" => {
            Action::Undo(id()?.parse().map_err(|_| Refusal::wrong("id is a change's number"))?)
        }
        _ => Action::Reset,
    })
}

#[derive(Serialize)]
struct Answer {
    #[serde(flatten)]
    standing: Option<Explanation>,
    subject: String,
    changed: bool,
    message: String,
    /// The number that `/undo` takes.
    undo: Option<u64>,
}
