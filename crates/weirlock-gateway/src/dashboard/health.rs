//! The answer to `/api/health`: the store, the hosts, and the notices in the page's banner.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use serde::Serialize;
use weirlock::RuleMode;
use weirlock::door::{self, FaultCause, HostReport, span};
use weirlock_core::text::quoted;

use super::current::Opened;

#[derive(Serialize)]
pub(super) struct Health {
    store: String,
    name: String,
    healthy: bool,
    error: Option<String>,
    hosts: Vec<Host>,
    notices: Vec<Notice>,
}

#[derive(Serialize)]
struct Host {
    name: String,
    workers: u64,
    idle: u64,
    seen_ago: u64,
    degraded_ago: Option<u64>,
}

#[derive(Serialize)]
struct Notice {
    kind: &'static str,
    message: String,
}

/// Notices that the store has lost its data while the dashboard ran.
#[derive(Default)]
pub(super) struct Losses(Mutex<Option<(String, Option<Instant>)>>);

impl Losses {
    /// Whether the store has had another `identity` within the last hour.
    fn is_recent(&self, identity: String) -> bool {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let lost_at = match known.take() {
            Some((earlier, _)) if earlier != identity => Some(Instant::now()),
            earlier => earlier.and_then(|(_, lost_at)| lost_at),
        };
        *known = Some((identity, lost_at));
        lost_at.is_some_and(|at| at.elapsed() < Duration::from_secs(3600))
    }
}

impl Health {
    /// This blocks while it reads the store.
    pub(super) fn read(
        Opened { console, policy_error, store_error, .. }: Opened,
        losses: &Losses,
    ) -> Self {
        let storage = console.storage();
        let mut health = Self {
            store: storage.url.to_string(),
            name: storage.name().into(),
            healthy: true,
            error: None,
            hosts: Vec::new(),
            notices: Vec::new(),
        };
        if let Some(error) = store_error {
            let message =
                "The app's table is gone, so changes made here reach nobody. Start the app again.";
            health.fail(error, message.into());
            return health;
        }
        match console.fleet() {
            Ok(mut fleet) => {
                let is_a_loss = |notice: &door::Notice| matches!(notice, door::Notice::Loss);
                if losses.is_recent(fleet.store_identity) || fleet.notices.iter().any(is_a_loss) {
                    // An idle worker reports again only with its next request.
                    fleet.notices.retain(|n| !is_a_loss(n) && !matches!(n, door::Notice::NoApp));
                    fleet.notices.insert(0, door::Notice::Loss);
                }
                health.hosts.extend(fleet.hosts.into_iter().map(host));
                health.notices.extend(fleet.notices.into_iter().map(|n| notice(n, storage.name())));
                health.notices.extend(console.modes().iter().flatten().map(switch));
            }
            Err(outage) => health.fail(outage.error, describe_outage(outage.cause)),
        }
        if let Some(error) = policy_error {
            let message = format!("The policy can't work, so the last good one is shown: {error}");
            health.notices.push(Notice { kind: "policy", message });
        }
        health
    }

    pub(super) fn warn_of_tokens(&mut self, error: &str) {
        let message = format!("New tokens and roles don't apply until this is mended: {error}");
        self.notices.push(Notice { kind: "tokens", message });
    }

    fn fail(&mut self, error: String, message: String) {
        self.healthy = false;
        self.error = Some(error);
        self.notices.push(Notice { kind: "outage", message });
    }
}

fn host((name, report): (String, HostReport)) -> Host {
    let HostReport { workers, idle, seen_ago, degraded_ago, .. } = report;
    Host { name, workers, idle, seen_ago, degraded_ago }
}

fn switch(RuleMode { rule, mode, time_left, .. }: &RuleMode) -> Notice {
    let mode = mode.as_str();
    let message = format!("An operator has set {} to {mode} {}.", quoted(rule), span(*time_left));
    Notice { kind: "switch", message }
}

fn notice(notice: door::Notice, app: &str) -> Notice {
    match notice {
        door::Notice::NoApp => Notice {
            kind: "no_app",
            message: format!(
                "No app named {} is reporting to this store, so changes made here reach nobody. \
                 Check that the app runs, that its mode isn't \"off\", and that --name and --store are the app's.",
                quoted(app)
            ),
        },
        door::Notice::Loss => Notice {
            kind: "loss",
            message: "The store has restarted empty within the last hour. Every ban, allowance, \
                      override and count from before was lost, and so was the audit trail. Set again \
                      what you need, and make Redis save its data."
                .into(),
        },
        door::Notice::Off { workers } => Notice {
            kind: "off",
            message: format!(
                "The policy's mode is \"off\"{}, so nothing is counted or refused, and bans have no effect.",
                on(workers)
            ),
        },
        door::Notice::Shadow { workers } => Notice {
            kind: "shadow",
            message: format!(
                "The policy's mode is \"shadow\"{}, so bans, lists and all rules without a mode of \
                 their own refuse nobody.",
                on(workers)
            ),
        },
        door::Notice::Refusing { count, percent } => Notice {
            kind: "refusing",
            message: format!("{percent}% of requests were refused in the last 15 seconds: {count} in all."),
        },
        door::Notice::Degraded { hosts } => Notice {
            kind: "degraded",
            message: format!(
                "In the last minute, {} could not use the store, and decided as on_store_error says.",
                hosts.join(", ")
            ),
        },
        door::Notice::Surge { route } => Notice {
            kind: "surge",
            message: format!("{route} is under attack: logins without a pass are challenged."),
        },
        door::Notice::Shedding { count } => Notice {
            kind: "shedding",
            message: format!(
                "The app is overloaded: {count} requests were shed in the last 15 seconds."
            ),
        },
        door::Notice::Swarm { rule, count } => Notice {
            kind: "swarm",
            message: format!(
                "Many strangers have used up the budget {}: {count} requests were challenged in \
                 the last 15 seconds.",
                quoted(&rule)
            ),
        },
    }
}

fn on(workers: u64) -> String {
    match workers {
        0 => String::new(),
        1 => " on 1 worker".into(),
        _ => format!(" on {workers} workers"),
    }
}

fn describe_outage(cause: FaultCause) -> String {
    let what = match cause {
        FaultCause::Connection | FaultCause::Timeout => "The store doesn't answer",
        FaultCause::Login => "The store rejects the dashboard's user or password",
        FaultCause::Permission => "The dashboard's user lacks a permission of the oncall ACL",
        FaultCause::Tls => "The dashboard can't set up TLS with the store",
        _ => "The store can't be used",
    };
    format!(
        "{what}, so nothing here is up to date. Apps that have lost it too decide as on_store_error \
         says. `weirlock doctor` tells more."
    )
}
