//! The answers to `/api/traffic` and `/api/clients`.

use serde::Serialize;
use weirlock::Risk;
use weirlock::door::{self, DecisionLabel};

#[derive(Serialize)]
pub(super) struct Traffic<'a> {
    start: u64,
    step: u64,
    series: Vec<Series<'a>>,
}

#[derive(Serialize)]
struct Series<'a> {
    #[serde(flatten)]
    label: Label<'a>,
    total: u64,
    counts: &'a [u64],
}

#[derive(Serialize)]
struct Label<'a> {
    rule: Option<&'a str>,
    verdict: &'a str,
    shadow: bool,
}

#[derive(Serialize)]
pub(super) struct Clients<'a> {
    refused: Vec<Refused<'a>>,
    risky: Vec<Client<'a>>,
    shadow_rules: Vec<ShadowRule<'a>>,
}

#[derive(Serialize)]
struct Client<'a> {
    subject: &'a str,
    #[serde(flatten)]
    risk: Risk,
    agent: Option<&'a str>,
}

#[derive(Serialize)]
struct Refused<'a> {
    #[serde(flatten)]
    client: Client<'a>,
    refused: u64,
    #[serde(flatten)]
    label: Label<'a>,
    banned: bool,
    seconds_ago: Option<u64>,
}

#[derive(Serialize)]
struct ShadowRule<'a> {
    rule: Option<&'a str>,
    clients: usize,
    exact: bool,
}

impl<'a> Traffic<'a> {
    pub(super) fn new(traffic: &'a door::Traffic) -> Self {
        let series = traffic.series.iter().map(|door::Series { label, counts }| Series {
            label: Label::new(label),
            total: counts.iter().sum(),
            counts,
        });
        Self { start: traffic.start, step: traffic.step, series: series.collect() }
    }
}

impl<'a> Clients<'a> {
    /// `banned` says of each refused client whether a ban covers it.
    pub(super) fn new(clients: &'a door::Clients, banned: Vec<bool>) -> Self {
        let refused = clients.refused.iter().zip(banned).map(|(refused, banned)| Refused {
            client: Client::new(&refused.client),
            refused: refused.count,
            label: Label::new(&refused.label),
            banned,
            seconds_ago: refused.seconds_ago,
        });
        let shadow_rules = clients.shadow_rules.iter().map(|each| ShadowRule {
            rule: each.rule.as_deref(),
            clients: each.clients,
            exact: each.is_exact,
        });
        Self {
            refused: refused.collect(),
            risky: clients.risky.iter().map(Client::new).collect(),
            shadow_rules: shadow_rules.collect(),
        }
    }
}

impl<'a> Client<'a> {
    fn new(client: &'a door::Client) -> Self {
        Self { subject: &client.subject, risk: client.risk, agent: client.agent.as_deref() }
    }
}

impl<'a> Label<'a> {
    fn new(encoded: &'a str) -> Self {
        let DecisionLabel { verdict, shadow, rule } = DecisionLabel::decode(encoded);
        Self { rule, verdict, shadow }
    }
}
