//! Describes each thing that can stop a subject, and how to lift it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use weirlock_core::text::quoted;
use weirlock_core::time::{DAY, describe};
use weirlock_core::{Counter, Source, Subject, SubjectKind, Usage};

use super::bans::{Ban, BanKind};
pub use super::cause::Cause;
use crate::Risk;
use crate::control::rules::RuleKind;

/// Something that would stop a subject's next request.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Blocker {
    /// What kind of blocker it is.
    pub cause: Cause,
    /// The subject that owns the ban, count or risk. It may differ from the one that you looked up:
    /// for example, it may be a pass used at that address, or that caller's group.
    pub subject: String,
    /// The rule, if one is the cause.
    pub rule: Option<String>,
    /// The problem, in words.
    pub detail: String,
    /// The time until the blocker ends. `None` if it has no end, or the end is unknown.
    #[serde(rename = "seconds_left", serialize_with = "crate::seconds::or_null")]
    pub time_left: Option<Duration>,
    /// What an operator can do to let the subject in, in words.
    pub fix: String,
    /// Whether [`Operator::unblock`](super::Operator::unblock) lifts it.
    pub can_unblock: bool,
    #[serde(skip)]
    pub(super) owner: Subject,
    #[serde(skip)]
    pub(super) counter: Option<Arc<Counter>>,
    /// Whether the owner's risk is a part of the cause.
    #[serde(skip)]
    pub(super) is_for_risk: bool,
}

/// A limit that a request would not fit.
pub(super) struct Shortfall<'a> {
    pub(super) usage: Usage,
    pub(super) run_out: Option<Source>,
    pub(super) owner: Subject,
    pub(super) counter: &'a Arc<Counter>,
    pub(super) kind: RuleKind,
    pub(super) cost: u64,
    pub(super) wait: Option<Duration>,
    pub(super) challenges: bool,
    /// What risk has shrunk the limit to, if it has.
    pub(super) tightened_to: Option<u64>,
}

/// Writes the texts of the blockers for one look-up.
pub(super) struct Wording {
    /// The subject or reference that was looked up, quoted for a shell.
    asked: String,
    /// Whom an allowance or an override would be for.
    client: String,
}

impl Wording {
    pub(super) fn new(reference: &str, client: Subject) -> Self {
        Self { asked: shell_word(reference), client: shell_word(client.as_str()) }
    }

    fn block(&self, cause: Cause, owner: Subject, detail: String) -> Blocker {
        Blocker {
            cause,
            subject: owner.to_string(),
            rule: None,
            detail,
            time_left: None,
            fix: format!("Run `weirlock unblock {}`.", self.asked),
            can_unblock: true,
            owner,
            counter: None,
            is_for_risk: false,
        }
    }

    fn allowing(&self) -> String {
        format!("`weirlock allow {} --for 1h`", self.client)
    }

    fn solving_or_allowing(&self) -> String {
        format!("A browser solves the challenge by itself. For a program, run {}.", self.allowing())
    }

    pub(super) fn denied(&self, address: Subject) -> Blocker {
        self.block(Cause::Deny, address, format!("{address} is on the policy's deny list"))
            .needing("Take it off `deny` in the policy.".into())
    }

    /// `is_own` is true if lifting the ban lets in only the subject that was looked up.
    pub(super) fn ban(&self, owner: Subject, ban: &Ban, is_own: bool) -> Blocker {
        let how = if ban.kind == BanKind::Manual { "by an operator" } else { "automatically" };
        let reason =
            if ban.reason.is_empty() { String::new() } else { format!(" ({})", ban.reason) };
        let block = self.block(Cause::Ban, owner, format!("{owner} is banned {how}{reason}"));
        let block = Blocker { time_left: ban.time_left, ..block };
        match is_own {
            true => block,
            false => block.needing(format!(
                "Run {}, or `weirlock unban {owner}` to let in everyone there.",
                self.allowing()
            )),
        }
    }

    /// `wait` is `None` if the client's headers alone cause the challenge, so waiting won't help.
    pub(super) fn risk(&self, owner: Subject, risk: &Risk, wait: Option<Duration>) -> Blocker {
        let Some(wait) = wait else {
            let detail = format!("{owner} is challenged for its headers, with a risk of {risk}");
            return self.block(Cause::Headers, owner, detail).needing(self.solving_or_allowing());
        };
        let detail = format!("{owner} is challenged for its risk of {risk}");
        Blocker {
            time_left: Some(wait),
            is_for_risk: true,
            ..self.block(Cause::Risk, owner, detail)
        }
    }

    pub(super) fn surge(&self, route: &str, time_left: Duration) -> Blocker {
        let detail = format!("{route} is under attack, so logins without a pass are challenged");
        let block = self.block(Cause::Surge, Subject::global(), detail);
        Blocker { time_left: Some(time_left), ..block.needing(self.solving_or_allowing()) }
    }

    pub(super) fn challenged(&self, owner: Subject) -> Blocker {
        let detail = format!(
            "{owner} has just been challenged, as its route or its kind of client always needs a pass"
        );
        self.block(Cause::Challenge, owner, detail).needing(self.solving_or_allowing())
    }

    pub(super) fn shed(&self, owner: Subject) -> Blocker {
        let detail = format!("{owner} has just been shed, because the app is overloaded");
        self.block(Cause::Overload, owner, detail).needing(format!(
            "Add capacity, put its tier first in [overload], or run {}.",
            self.allowing()
        ))
    }

    pub(super) fn too_many_keys(&self, owner: Subject) -> Blocker {
        let detail =
            format!("{owner} has just repeated a parameter or header too often to be counted");
        self.block(Cause::Request, owner, detail)
            .needing("The client must send fewer values.".into())
    }

    /// `is_own` is as for a ban.
    pub(super) fn limit(&self, shortfall: Shortfall<'_>, is_own: bool) -> Blocker {
        let Shortfall { owner, counter, cost, tightened_to, .. } = shortfall;
        let cause = shortfall.cause();
        let is_long = counter.limit.period.millis >= DAY;
        let block = Blocker {
            rule: Some(counter.rule.to_string()),
            // A slot may be free at any moment.
            time_left: if cause == Cause::Concurrency { None } else { shortfall.wait },
            // Forgetting the risk makes room, and a long quota stays as it is.
            counter: (tightened_to.is_none() || !is_long).then(|| Arc::clone(counter)),
            is_for_risk: tightened_to.is_some(),
            ..self.block(cause, owner, shortfall.detail())
        };
        let is_a_key = matches!(owner.kind(), SubjectKind::RuleKey | SubjectKind::Account);
        let owner = shell_word(owner.as_str());
        let raising = format!("`weirlock limit {owner} {} LIMIT`", shell_word(&counter.rule));
        let fix = match cause {
            _ if matches!(shortfall.run_out, Some(Source::Credits | Source::Overage)) => format!(
                "Add credits with `weirlock grant {owner} {} AMOUNT --id ID`, or raise the limit with {raising}.",
                shell_word(&counter.rule)
            ),
            _ if cost > counter.limit.capacity => {
                format!("That cost can never fit. Raise the limit with {raising}.")
            }
            Cause::Budget if !is_own || is_long => self.solving_or_allowing(),
            _ if !is_own && cause != Cause::Quota && is_a_key => format!(
                "Others share this limit. To lift it for all of them, run `weirlock unblock {owner}`."
            ),
            _ if !is_own => {
                let allowing = self.allowing();
                format!("Others share this limit. Raise it in the policy, or run {allowing}.")
            }
            Cause::Quota => {
                format!("Raise it with {raising}, or refill it with `weirlock reset {owner}`.")
            }
            _ => return block,
        };
        block.needing(fix)
    }
}

impl Shortfall<'_> {
    fn cause(&self) -> Cause {
        match self.kind {
            RuleKind::BadCredentials => Cause::BadCredentials,
            RuleKind::LoginGuard => Cause::LoginGuard,
            RuleKind::Concurrent => Cause::Concurrency,
            _ if self.challenges => Cause::Budget,
            _ if self.counter.limit.period.millis >= DAY && self.tightened_to.is_none() => {
                Cause::Quota
            }
            _ => Cause::Limit,
        }
    }

    fn detail(&self) -> String {
        let rule = quoted(&self.counter.rule);
        let limit = self.counter.limit;
        let whose = match (self.owner.kind(), self.kind) {
            (SubjectKind::Global, _) => "everyone together",
            (SubjectKind::Id, RuleKind::LoginGuard) => {
                "the account, at an address that its owner uses,"
            }
            _ => self.owner.as_str(),
        };
        let used = match (self.cost, self.tightened_to) {
            (_, Some(left)) => format!("has used up {limit}, which its risk has shrunk to {left},"),
            (1, _) => format!("has used up {limit}"),
            (cost, _) => format!("has no room for a cost of {cost} in {limit}"),
        };
        let used = match self.run_out {
            Some(Source::Credits) => format!("{used} and its credits"),
            Some(Source::Overage) => format!("{used} and its overage"),
            Some(Source::Amount) | None => used,
        };
        let used = match self.counter.parts_of {
            Some(_) => format!("{used} for images, styles, scripts and fonts"),
            None => used,
        };
        let held = self.usage.held;
        match self.cause() {
            _ if self.usage.paused_until > 0 => {
                format!("{whose} is paused by the app under the rule {rule}")
            }
            _ if held > 0 => {
                format!("{whose} {used} under the rule {rule}, with {held} in open reservations")
            }
            Cause::BadCredentials => {
                format!("{whose} is blocked for sending wrong credentials (over {limit})")
            }
            Cause::LoginGuard => format!("{whose} has failed too many logins for {rule} ({limit})"),
            Cause::Concurrency => {
                let slots = limit.amount;
                format!("{whose} has all {slots} of its requests in flight under the rule {rule}")
            }
            Cause::Budget => format!(
                "{whose} {used} under the rule {rule}, so requests without a pass are challenged"
            ),
            _ => format!("{whose} {used} under the rule {rule}"),
        }
    }
}

/// Quotes `text` for a shell. A client can choose its id, and an operator may paste the command
/// that contains the id.
fn shell_word(text: &str) -> String {
    match text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.@+=/:".contains(c)) {
        true => text.into(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}

impl Blocker {
    fn needing(self, fix: String) -> Self {
        Self { fix, can_unblock: false, ..self }
    }
}

/// The detail, and how long it lasts.
impl fmt::Display for Blocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.time_left {
            Some(left) => {
                write!(f, "{}, for another {}", self.detail, describe(left.as_millis() as u64))
            }
            None if self.cause == Cause::Ban => write!(f, "{}, without end", self.detail),
            None => f.write_str(&self.detail),
        }
    }
}
