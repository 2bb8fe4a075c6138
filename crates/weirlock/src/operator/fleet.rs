//! The hosts that share the store, and what is happening to them right now.

use std::collections::BTreeMap;

use weirlock_core::Subject;
use weirlock_core::time::{MINUTE, Millis, SECOND};

use super::console::Console;
use super::statistics::{history, lately};
use crate::control::Control;
use crate::control::record::LOSS;
use crate::control::refusal::{PLACES, RefusalNote};
use crate::control::stats::{HEARTBEATS, Heartbeat, STEPS};
use crate::fault::{Cause, Fault};
use crate::runtime::clock::system_time;
use crate::telemetry::metrics::DecisionLabel;
use crate::telemetry::stats::{ClientDetail, List};

/// Once a rule has challenged this many different clients, it has met a swarm.
const SWARM: usize = 10;
/// Refusals get a notice from this share of all requests, and from this number.
const MANY_PERCENT: u64 = 25;
const MANY: u64 = 20;

/// The hosts that have lately reported to the store, and what is happening to them.
#[derive(Debug, Default)]
pub struct Fleet {
    /// By name.
    pub hosts: BTreeMap<String, HostReport>,
    /// What an operator should know now.
    pub notices: Vec<Notice>,
    /// A text that changes when the store loses its data.
    pub store_identity: String,
}

/// What a host's workers have reported.
#[derive(Debug, Default)]
pub struct HostReport {
    /// How many are running.
    pub workers: u64,
    /// How many of those are idle.
    pub idle: u64,
    /// How many of those have the mode `off`.
    pub off: u64,
    /// How many of those are in shadow mode.
    pub shadow: u64,
    /// The seconds since the latest report.
    pub seen_ago: u64,
    /// The seconds since one could not use the store, if one ever couldn't.
    pub degraded_ago: Option<u64>,
}

/// Something that is happening now. Counts are of the last 10 to 15 seconds.
#[derive(Debug)]
#[allow(missing_docs, reason = "the variants' docs name the fields")]
pub enum Notice {
    /// No worker is reporting.
    NoApp,
    /// The store has lost its data within the last hour.
    Loss,
    /// The policy's mode is `off` on so many `workers`. None, if only the policy's file says so.
    Off { workers: u64 },
    /// The policy's mode is `shadow` on so many `workers`.
    Shadow { workers: u64 },
    /// This `count` of requests was refused, which is this `percent` of all.
    Refusing { count: u64, percent: u64 },
    /// These `hosts` could not use the store in the last minute.
    Degraded { hosts: Vec<String> },
    /// This login `route` is under attack.
    Surge { route: String },
    /// This `count` of requests was shed.
    Shedding { count: u64 },
    /// Many strangers have used up a `rule`, which has challenged this `count` of requests.
    Swarm { rule: String, count: u64 },
}

/// Why the store can't be used.
#[derive(Debug)]
pub struct Outage {
    /// The kind of fault.
    pub cause: Cause,
    /// The fault, in words.
    pub error: String,
}

impl Console {
    /// The hosts that have lately reported to the store, and notices for the operator.
    pub fn fleet(&self) -> Result<Fleet, Outage> {
        read_fleet(&mut *(self.control)(), self.policy.is_off, system_time())
            .map_err(|fault| Outage { cause: fault.cause, error: self.store_error(&fault) })
    }
}

fn read_fleet(control: &mut dyn Control, is_off: bool, now: Millis) -> Result<Fleet, Fault> {
    let hosts = hosts(control, now)?;
    let mut notices = Vec::new();
    if control.texts(Subject::global(), &[LOSS])?.iter().any(Option::is_some) {
        notices.push(Notice::Loss);
    }
    let count = |of: fn(&HostReport) -> u64| hosts.values().map(of).sum::<u64>();
    match (count(|host| host.workers), count(|host| host.off)) {
        // A worker that starts with the mode `off` never reports.
        (0, _) if is_off => notices.push(Notice::Off { workers: 0 }),
        (0, _) => notices.push(Notice::NoApp),
        (_, 0) => {}
        (_, workers) => notices.push(Notice::Off { workers }),
    }
    if let workers @ 1.. = count(|host| host.shadow) {
        notices.push(Notice::Shadow { workers });
    }
    let was_degraded = |host: &HostReport| host.degraded_ago.is_some_and(|s| s < MINUTE / SECOND);
    let degraded = hosts.iter().filter(|(_, host)| was_degraded(host));
    let degraded: Vec<_> = degraded.map(|(name, _)| name.clone()).collect();
    if !degraded.is_empty() {
        notices.push(Notice::Degraded { hosts: degraded });
    }
    let store_time = control.now()?;
    for text in control.texts(Subject::global(), &PLACES)?.into_iter().flatten() {
        if let Some((RefusalNote::Surge(route), until)) = RefusalNote::decode(&text)
            && store_time < until
        {
            notices.push(Notice::Surge { route });
        }
    }
    notices.extend(traffic_notices(control, now)?);
    Ok(Fleet { hosts, notices, store_identity: control.identity()? })
}

fn traffic_notices(control: &mut dyn Control, now: Millis) -> Result<Vec<Notice>, Fault> {
    let mut notices = Vec::new();
    let mut all = 0;
    let mut refused = 0;
    for (label, counts) in history(control, STEPS[0].0, 3)?.1 {
        let count = counts.iter().sum();
        let label = DecisionLabel::decode(&label);
        if label.rule.is_none() && !label.shadow {
            all += count;
            refused += if label.verdict == "allow" { 0 } else { count };
        }
        match label {
            DecisionLabel { verdict: "shed", shadow: false, rule: None } => {
                notices.push(Notice::Shedding { count });
            }
            DecisionLabel { verdict: "challenge", shadow: false, rule: Some(rule) }
                if has_met_a_swarm(control, rule, now)? =>
            {
                notices.push(Notice::Swarm { rule: rule.into(), count });
            }
            _ => {}
        }
    }
    if refused >= MANY && refused * 100 >= all * MANY_PERCENT {
        notices.push(Notice::Refusing { count: refused, percent: refused * 100 / all });
    }
    Ok(notices)
}

/// A rule's list has only the clients that the rule itself has stopped.
fn has_met_a_swarm(control: &mut dyn Control, rule: &str, now: Millis) -> Result<bool, Fault> {
    let clients = control.list(List::of_rule(rule, false), now, now)?;
    let verdicts = clients.iter().map(|(.., detail)| ClientDetail::decode(detail).label.verdict);
    Ok(verdicts.filter(|&verdict| verdict == "challenge").count() >= SWARM)
}

pub(super) fn hosts(
    control: &mut dyn Control,
    now: Millis,
) -> Result<BTreeMap<String, HostReport>, Fault> {
    let seconds_since = |time: Millis| now.saturating_sub(time) / SECOND;
    let mut hosts = BTreeMap::new();
    // The latest report comes first.
    for (worker, seen_at, detail) in lately(control, List::Workers)? {
        let heartbeat = Heartbeat::decode(&detail);
        if heartbeat.has_stopped {
            continue;
        }
        let name = worker.split_once(' ').map_or("", |(_, host)| host);
        let first = HostReport { seen_ago: seconds_since(seen_at), ..HostReport::default() };
        let host = hosts.entry(name.to_owned()).or_insert(first);
        if now < seen_at + HEARTBEATS[usize::from(heartbeat.is_idle)] + 2 * HEARTBEATS[0] {
            host.workers += 1;
            host.idle += u64::from(heartbeat.is_idle);
            host.off += u64::from(heartbeat.is_off);
            host.shadow += u64::from(heartbeat.is_shadow && !heartbeat.is_off);
        }
        if heartbeat.degraded_at > 0 {
            let ago = seconds_since(heartbeat.degraded_at);
            host.degraded_ago = Some(host.degraded_ago.map_or(ago, |other| other.min(ago)));
        }
    }
    Ok(hosts)
}
