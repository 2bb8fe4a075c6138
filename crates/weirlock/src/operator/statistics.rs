//! Reading the statistics: the decisions over time, and the clients that stand out.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use weirlock_core::Subject;
use weirlock_core::abuse::risk::{Risk, Scoring};
use weirlock_core::internal::RiskInternals;
use weirlock_core::time::{Millis, SECOND};

use super::console::Console;
use crate::Error;
use crate::control::Control;
use crate::control::stats::{STEPS, latest_windows, period};
use crate::fault::Fault;
use crate::runtime::clock::system_time;
use crate::telemetry::metrics::DecisionLabel;
use crate::telemetry::stats::{ClientDetail, List};

const SHOWN: usize = 20;
/// A client that was refused within so many seconds is still being refused.
const CURRENT: u64 = 10;

/// A name, a number and a detail.
type Row = (String, u64, String);

/// A span of time that ends now.
#[derive(Debug, Clone, Copy)]
pub enum Range {
    /// Five minutes, in steps of five seconds.
    Live,
    /// An hour, in minutes.
    Hour,
    /// A day, in quarter hours.
    Day,
}

/// The decisions in a [`Range`].
#[derive(Debug)]
pub struct Traffic {
    /// When the first step began, in Unix seconds.
    pub start: u64,
    /// The seconds in a step.
    pub step: u64,
    /// One for each verdict, in all and under each rule.
    pub series: Vec<Series>,
}

/// How often one kind of decision was made.
#[derive(Debug)]
pub struct Series {
    /// An encoded [`DecisionLabel`].
    pub label: String,
    /// The count in each step.
    pub counts: Vec<u64>,
}

/// The clients that have stood out in about the last hour.
#[derive(Debug, Default)]
pub struct Clients {
    /// Those refused most, and then those that shadow mode let through.
    pub refused: Vec<Refused>,
    /// The riskiest.
    pub risky: Vec<Client>,
    /// The shadow rules that would have refused someone.
    pub shadow_rules: Vec<ShadowRule>,
}

/// A client in one of the lists.
#[derive(Debug)]
pub struct Client {
    /// Who it is.
    pub subject: String,
    /// Its risk now.
    pub risk: Risk,
    /// Its latest `User-Agent`.
    pub agent: Option<String>,
}

/// A client that was refused.
#[derive(Debug)]
pub struct Refused {
    /// The client.
    pub client: Client,
    /// How often it was refused.
    pub count: u64,
    /// The latest refusal, as an encoded [`DecisionLabel`].
    pub label: String,
    /// The time since then, if that is known.
    pub seconds_ago: Option<u64>,
}

/// How many clients a rule in shadow mode would have refused.
#[derive(Debug)]
pub struct ShadowRule {
    /// `None` stands for refusals that no rule caused.
    pub rule: Option<String>,
    /// The number of clients.
    pub clients: usize,
    /// Whether that was counted, and not estimated.
    pub is_exact: bool,
}

impl Console {
    /// The decisions in a `range` of time, in all and by rule.
    pub fn traffic(&self, range: Range) -> Result<Traffic, Error> {
        let (step, count) = STEPS[range as usize];
        let (start, history) = self.with_control(|control| history(control, step, count))?;
        let series = history.into_iter().map(|(label, counts)| Series { label, counts }).collect();
        Ok(Traffic { start: start / SECOND, step: step / SECOND, series })
    }

    /// The clients that stand out. With a `rule`, the refused ones are only that rule's.
    pub fn clients(&self, rule: Option<&str>) -> Result<Clients, Error> {
        self.with_control(|control| {
            let mut clients = Clients { risky: riskiest(control)?, ..Clients::default() };
            let mut held_back = Vec::new();
            for name in shadow_rule_names(control)? {
                if rule.is_none_or(|rule| rule == name) {
                    held_back.extend(lately(control, List::of_rule(&name, true))?);
                }
                let sample = lately(control, List::sample_of(&name))?;
                if !sample.is_empty() {
                    clients.shadow_rules.push(count_clients(name, &sample));
                }
            }
            held_back.sort_by_key(|&(_, count, _)| Reverse(count));
            let list = rule.map_or(List::Refused, |rule| List::of_rule(rule, false));
            let mut refused = lately(control, list)?;
            let now = system_time() / SECOND;
            let seconds_ago = |detail: &str| match ClientDetail::decode(detail).second {
                0 => None,
                second => Some(now.saturating_sub(second)),
            };
            // Those who are still being refused come first.
            refused.sort_by_key(|(.., detail)| seconds_ago(detail).is_none_or(|ago| ago > CURRENT));
            for row in refused.iter().take(SHOWN).chain(held_back.iter().take(SHOWN)) {
                let (_, count, detail) = row;
                let label = ClientDetail::decode(detail).label.encode();
                clients.refused.push(Refused {
                    client: client(control, row)?,
                    count: *count,
                    label,
                    seconds_ago: seconds_ago(detail),
                });
            }
            Ok(clients)
        })
    }
}

fn riskiest(control: &mut dyn Control) -> Result<Vec<Client>, Fault> {
    let mut risky = Vec::new();
    // Scores fade, so more are looked at than are shown.
    for row in lately(control, List::Risky)?.iter().take(3 * SHOWN) {
        risky.push(client(control, row)?);
    }
    risky.retain(|client| client.risk.is_notable());
    risky.sort_by_key(|client| Reverse(client.risk.score()));
    risky.truncate(SHOWN);
    Ok(risky)
}

/// When the latest `count` periods began, and the counts in them of each label that has any.
pub(super) fn history(
    control: &mut dyn Control,
    step: Millis,
    count: u64,
) -> Result<(Millis, BTreeMap<String, Vec<u64>>), Fault> {
    let start = (system_time() / step + 1 - count) * step;
    let periods: Vec<_> = (0..count).map(|index| period(step, start + index * step)).collect();
    let all = control.history(&periods)?.into_iter();
    Ok((start, all.filter(|(_, counts)| counts.iter().any(|&count| count > 0)).collect()))
}

/// The shadow rules that would recently have refused someone. The empty name stands for refusals
/// that no rule caused.
fn shadow_rule_names(control: &mut dyn Control) -> Result<BTreeSet<String>, Fault> {
    let (_, history) = history(control, STEPS[2].0, 5)?;
    let labels = history.keys().map(|label| DecisionLabel::decode(label));
    let refusals = labels.filter(|label| label.shadow && label.verdict != "allow");
    Ok(refusals.map(|label| label.rule.unwrap_or_default().to_owned()).collect())
}

/// Estimates how many clients a shadow rule would refuse. Hashes are spread evenly, so if the
/// highest k hashes cover a `share` of the hash range, there are about (k - 1) / share clients.
fn count_clients(rule: String, sample: &[Row]) -> ShadowRule {
    let k = List::sample_of(&rule).capacity();
    let share = sample.get(k - 1).map(|&(_, hash, _)| 1.0 - hash as f64 / 2_f64.powi(32));
    let clients =
        share.map_or(sample.len(), |share| sample.len().max(((k - 1) as f64 / share) as usize));
    ShadowRule { rule: (!rule.is_empty()).then_some(rule), clients, is_exact: share.is_none() }
}

/// A list's entries over the latest windows, the highest first.
pub(super) fn lately(control: &mut dyn Control, list: List) -> Result<Vec<Row>, Fault> {
    let now = system_time();
    let mut merged = HashMap::<_, (u64, String)>::new();
    for time in latest_windows(now) {
        for (name, number, detail) in control.list(list, time, now)? {
            let known = merged.entry(name).or_default();
            *known = (if list.adds_up() { known.0 + number } else { number }, detail);
        }
    }
    let mut entries: Vec<_> =
        merged.into_iter().map(|(name, (n, detail))| (name, n, detail)).collect();
    entries.sort_unstable_by(|a, b| (b.1, &a.0).cmp(&(a.1, &b.0)));
    Ok(entries)
}

fn client(control: &mut dyn Control, (subject, _, detail): &Row) -> Result<Client, Fault> {
    let risk = match Subject::parse(subject, 128) {
        Ok(subject) => control.look(&mut Scoring::of(subject).into())?.risk,
        Err(_) => Risk::default(),
    };
    let agent = ClientDetail::decode(detail).agent;
    Ok(Client { subject: subject.clone(), risk, agent: (!agent.is_empty()).then(|| agent.into()) })
}
