//! The clients that this process has lately refused, or found risky, for the dashboard.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use arrayvec::ArrayVec;
use siphasher::sip::SipHasher13;
use weirlock_core::abuse::top::Top;
use weirlock_core::internal::RiskInternals;
use weirlock_core::text::{one_line, split_record};
use weirlock_core::{Charge, Decision, Request, Subject, Verdict};

use super::metrics::DecisionLabel;

/// Each second's summary holds this many clients, and the first few are stored.
const SUMMARY: usize = 256;
const STORED: usize = 20;
/// In each second, this many enforced rules get their own lists, and as many shadow rules.
const MAX_RULES: usize = 16;
const MAX_AGENT_LENGTH: usize = 160;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum List {
    /// Numbers are refusals.
    Refused,
    /// The number is the latest score.
    Risky,
    /// The number is when the worker last wrote.
    Workers,
    /// As `Refused`, for the rule and mode with this hash.
    Rule(u64),
    /// The highest hashes of the clients that a shadow rule would refuse. The closer together the
    /// hashes are, the more clients there are.
    Sample(u64),
}

impl List {
    /// The empty name stands for refusals that no rule caused.
    pub(crate) fn of_rule(name: &str, shadow: bool) -> Self {
        Self::Rule(hash(name) ^ u64::from(shadow))
    }

    pub(crate) fn sample_of(rule: &str) -> Self {
        Self::Sample(hash(rule))
    }

    /// Whether a new number is added to the old one, or else replaces it.
    pub(crate) fn adds_up(self) -> bool {
        matches!(self, Self::Refused | Self::Rule(_))
    }

    /// The most entries that it keeps, which are those with the highest numbers.
    pub(crate) fn capacity(self) -> usize {
        match self {
            Self::Refused => 500,
            Self::Risky => 200,
            Self::Workers => 5000,
            Self::Rule(_) => 30,
            Self::Sample(_) => 128,
        }
    }
}

fn hash(text: &str) -> u64 {
    SipHasher13::new().hash(text.as_bytes())
}

#[derive(Debug)]
pub(crate) struct Entry {
    pub(crate) list: List,
    pub(crate) name: String,
    pub(crate) number: u64,
    pub(crate) detail: String,
}

/// What a list says of a client's latest request.
pub(crate) struct ClientDetail<'a> {
    pub(crate) label: DecisionLabel<'a>,
    pub(crate) agent: &'a str,
    /// When that was, in Unix seconds. It is 0 in shadow mode.
    pub(crate) second: u64,
}

impl<'a> ClientDetail<'a> {
    pub(crate) fn decode(text: &'a str) -> Self {
        let [_, mode, agent, rule] = split_record(text);
        let rule = Some(rule).filter(|rule| !rule.is_empty());
        let second = mode.split_once(' ').and_then(|(_, time)| time.parse().ok()).unwrap_or(0);
        Self { label: DecisionLabel { rule, ..DecisionLabel::decode(text) }, agent, second }
    }

    fn encode(&self) -> String {
        let mut start = DecisionLabel { rule: None, ..self.label }.encode();
        if !self.label.shadow {
            start += &format!(" {}", self.second);
        }
        [&start, self.agent, self.label.rule.unwrap_or_default()].join("\t")
    }
}

type Agent = ArrayVec<u8, MAX_AGENT_LENGTH>;
/// A client's latest decision, and its `User-Agent`.
type LastRequest = (Decision, Agent);

struct Lists {
    /// By client, and by a hash of the rule.
    refused: Top<(Subject, u64), LastRequest>,
    risky: Top<Subject, LastRequest>,
    /// Whom each shadow rule would have refused.
    held_back: HashMap<Arc<str>, HeldBack>,
}

struct HeldBack {
    clients: Top<Subject, (Verdict, Agent)>,
    sample: BTreeSet<u32>,
}

impl Lists {
    fn new() -> Self {
        Self { refused: Top::new(SUMMARY), risky: Top::new(SUMMARY), held_back: HashMap::new() }
    }

    fn hold_back(&mut self, rule: Arc<str>, client: Subject, latest: (Verdict, Agent)) {
        if self.held_back.len() == MAX_RULES && !self.held_back.contains_key(&rule) {
            return;
        }
        let new = || HeldBack { clients: Top::new(SUMMARY), sample: BTreeSet::new() };
        let HeldBack { clients, sample } = self.held_back.entry(rule).or_insert_with(new);
        clients.add(client, 1, latest);
        sample.insert(hash(client.as_str()) as u32);
        if sample.len() > List::Sample(0).capacity() {
            sample.pop_first();
        }
    }
}

/// No request should wait for statistics, so an update is skipped if the lock is taken.
pub(crate) struct ClientStats(Mutex<Lists>);

impl ClientStats {
    pub(crate) fn new() -> Self {
        Self(Mutex::new(Lists::new()))
    }

    pub(crate) fn add(&self, client: Subject, decision: &Decision, request: &impl Request) {
        let latest = (decision.clone(), agent_of(request));
        let Ok(mut lists) = self.0.try_lock() else { return };
        if decision.risk.is_notable() {
            lists.risky.add(client, decision.risk.score().into(), LastRequest::clone(&latest));
        }
        if !decision.is_allowed() {
            lists.refused.add((client, refusing_rule(decision).map_or(0, hash)), 1, latest);
        }
    }

    /// Takes in a request that shadow mode has let through, with the charges that didn't fit.
    pub(crate) fn add_held_back(
        &self,
        client: Subject,
        verdict: Verdict,
        misfits: &[Charge],
        request: &impl Request,
    ) {
        let agent = agent_of(request);
        let Ok(mut lists) = self.0.try_lock() else { return };
        for charges in misfits.chunk_by(|a, b| a.counter.rule_id == b.counter.rule_id) {
            let verdict =
                if charges[0].challenges { Verdict::Challenge } else { Verdict::Throttle };
            lists.hold_back(Arc::clone(&charges[0].counter.rule), client, (verdict, agent.clone()));
        }
        if misfits.is_empty() {
            lists.hold_back(Arc::default(), client, (verdict, agent));
        }
    }

    /// The top of each list since the last call.
    pub(crate) fn take(&self, second: u64) -> Vec<Entry> {
        let taken = self.0.try_lock().map(|mut lists| std::mem::replace(&mut *lists, Lists::new()));
        let Ok(Lists { refused, risky, held_back }) = taken else { return Vec::new() };
        let mut entries = Vec::new();
        let mut of_rules = HashMap::<_, usize>::new();
        let mut add = |list, subject: &Subject, number, label, agent: &Agent| {
            let detail = ClientDetail { label, agent: &printable(agent), second }.encode();
            entries.push(Entry { list, name: subject.to_string(), number, detail });
        };
        for (place, ((client, _), count, (decision, agent))) in
            refused.highest(SUMMARY).into_iter().enumerate()
        {
            if place < STORED {
                add(List::Refused, client, count, label_of(decision), agent);
            }
            let has_room = |rule: &&str| of_rules.len() < MAX_RULES || of_rules.contains_key(rule);
            let Some(rule) = refusing_rule(decision).filter(has_room) else { continue };
            if *of_rules.entry(rule).and_modify(|earlier| *earlier += 1).or_default() < STORED {
                add(List::of_rule(rule, false), client, count, label_of(decision), agent);
            }
        }
        for (client, _, (decision, agent)) in risky.highest(STORED) {
            add(List::Risky, client, decision.risk.score().into(), label_of(decision), agent);
        }
        for (rule, HeldBack { clients, .. }) in &held_back {
            for (client, count, (verdict, agent)) in clients.highest(STORED) {
                let label =
                    DecisionLabel { verdict: verdict.as_str(), shadow: true, rule: Some(rule) };
                add(List::of_rule(rule, true), client, count, label, agent);
            }
        }
        for (rule, HeldBack { sample, .. }) in held_back {
            entries.extend(sample.into_iter().map(|hash| Entry {
                list: List::sample_of(&rule),
                name: format!("{hash:x}"),
                number: hash.into(),
                detail: String::new(),
            }));
        }
        entries
    }
}

fn agent_of(request: &impl Request) -> Agent {
    request.header("user-agent").unwrap_or_default().into_iter().take(MAX_AGENT_LENGTH).collect()
}

fn refusing_rule(decision: &Decision) -> Option<&str> {
    if decision.is_allowed() { None } else { decision.quota.as_ref().map(|quota| quota.rule()) }
}

fn label_of(decision: &Decision) -> DecisionLabel<'_> {
    DecisionLabel {
        verdict: decision.verdict.as_str(),
        shadow: false,
        rule: refusing_rule(decision),
    }
}

pub(crate) fn printable(bytes: &[u8]) -> String {
    one_line(&String::from_utf8_lossy(bytes))
}
