//! Prometheus metrics. They live in the host's table, so any worker can report for all of them.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use siphasher::sip::SipHasher13;
use weirlock_core::internal::VerdictInternals;
use weirlock_core::text::split_record;
use weirlock_core::time::{Millis, SECOND};
use weirlock_core::{Charge, Counter, Plan, Verdict};
use weirlock_table::Table;

use super::exposition::{Metric, Sample};
use crate::fault::Cause;
use crate::runtime::clock::system_time;

/// The upper bounds of the latency histogram, in microseconds.
const BUCKETS: [u64; 10] = [100, 250, 500, 1000, 2500, 5000, 10_000, 25_000, 100_000, 1_000_000];

/// The degraded flag expires after this time, because a worker that has died can't clear it. A live
/// degraded worker sets the flag again sooner.
const DEGRADED_LAPSES: Millis = 5 * SECOND;

/// A series is stored under its family's name and its labels' values, joined by tabs.
#[derive(Debug, Clone, Copy)]
enum Family {
    Decisions = 1,
    RuleDecisions,
    Errors,
    Bans,
    Reloads,
    Latency,
    LatencySum,
    DegradedUntil,
    JournalMark,
    Started,
    Submissions,
    /// How much of a sample a worker has taken to export.
    Exported,
}

/// The counters: each one's family, name, labels and help.
const COUNTERS: [(Family, &str, &[&str], &str); 6] = [
    (Family::Decisions, "decisions", &["verdict", "mode"], "Decisions, by verdict."),
    (
        Family::RuleDecisions,
        "rule_decisions",
        &["verdict", "mode", "rule"],
        "Decisions, by rule and verdict.",
    ),
    (Family::Errors, "store_errors", &["cause"], "Decisions that the store failed to make."),
    (Family::Submissions, "submissions", &["result"], "Answers to challenges."),
    (Family::Bans, "bans", &[], "Automatic bans that began."),
    (
        Family::Reloads,
        "policy_reloads",
        &["result"],
        "Changes of the policy file, for each worker.",
    ),
];

/// What a count of decisions is about. It is stored as the verdict, the mode and any rule.
#[derive(Debug, Clone, Copy)]
#[allow(missing_docs, reason = "they are the metric's labels")]
pub struct DecisionLabel<'a> {
    pub verdict: &'a str,
    pub shadow: bool,
    pub rule: Option<&'a str>,
}

impl<'a> DecisionLabel<'a> {
    /// The label that is stored as `text`.
    pub fn decode(text: &'a str) -> Self {
        let [verdict, mode, rule] = split_record(text);
        Self { verdict, shadow: mode == "shadow", rule: Some(rule).filter(|r| !r.is_empty()) }
    }

    pub(crate) fn encode(self) -> String {
        let mode = if self.shadow { "shadow" } else { "enforce" };
        [self.verdict, mode].into_iter().chain(self.rule).collect::<Vec<_>>().join("\t")
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Metrics<'a>(pub(crate) &'a Table);

impl<'a> Metrics<'a> {
    /// Makes the series that an alert needs to see at zero before they rise.
    pub(crate) fn start(self) {
        for verdict in Verdict::ALL {
            self.add_verdict(verdict, false, 0);
        }
        self.add(Family::Bans, 0, String::new, 0);
        for result in ["passed", "wrong", "expired"] {
            self.add_submissions(result, 0);
        }
        self.add(Family::Reloads, 0, || "rejected".into(), 0);
        for cause in Cause::ALL {
            self.add(Family::Errors, cause as u64, || cause.name(), 0);
        }
        if let Some(started) = self.series(Family::Started, 0, String::new) {
            let _ = started.compare_exchange(0, system_time(), Relaxed, Relaxed);
        }
        self.journal_mark();
        self.series(Family::DegradedUntil, 0, String::new);
    }

    pub(crate) fn verdict(self, verdict: Verdict, shadow: bool) {
        self.add_verdict(verdict, shadow, 1);
    }

    fn add_verdict(self, verdict: Verdict, shadow: bool, count: u64) {
        self.add(Family::Decisions, code(verdict, shadow), || labels(verdict, shadow, None), count);
    }

    pub(crate) fn decision(self, counter: &Counter, verdict: Verdict, shadow: bool) {
        let labels = || labels(verdict, shadow, Some(&counter.rule));
        self.add(Family::RuleDecisions, counter.rule_id ^ code(verdict, shadow), labels, 1);
    }

    /// Counts a refusal by the rule with this `name`.
    pub(crate) fn refusal_by(self, name: &str, verdict: Verdict) {
        let key = Counter::id_of_rule(name) ^ code(verdict, false);
        self.add(Family::RuleDecisions, key, || labels(verdict, false, Some(name)), 1);
    }

    /// Counts the verdict, if any, that `verdict` gives for each rule's charges.
    pub(crate) fn rules(self, plan: &Plan, mut verdict: impl FnMut(&[Charge]) -> Option<Verdict>) {
        for charges in plan.charges.chunk_by(|a, b| a.counter.rule_id == b.counter.rule_id) {
            if let Some(verdict) = verdict(charges) {
                self.decision(&charges[0].counter, verdict, charges[0].shadow);
            }
        }
    }

    pub(crate) fn error(self, cause: Cause) {
        self.add(Family::Errors, cause as u64, || cause.name(), 1);
    }

    pub(crate) fn ban(self) {
        self.add(Family::Bans, 0, String::new, 1);
    }

    pub(crate) fn submission(self, result: &'static str) {
        self.add_submissions(result, 1);
    }

    /// A series is keyed by the result's first letter, so those letters must differ.
    fn add_submissions(self, result: &'static str, count: u64) {
        self.add(Family::Submissions, result.as_bytes()[0].into(), || result.into(), count);
    }

    /// The decisions that no worker has taken yet, by label.
    pub(crate) fn take_news(self) -> impl Iterator<Item = (String, u64)> + use<'a> {
        self.0.take_rises().filter_map(|(name, rise)| Some((label(&name)?, rise)))
    }

    /// This host's decisions so far, by label.
    pub(crate) fn decisions(self) -> impl Iterator<Item = (String, u64)> + use<'a> {
        self.0.read_series().filter_map(|(name, count)| Some((label(&name)?, count)))
    }

    pub(crate) fn reload(self, accepted: bool) {
        let label = || if accepted { "accepted" } else { "rejected" }.into();
        self.add(Family::Reloads, accepted.into(), label, 1);
    }

    pub(crate) fn round_trip(self, time: Duration) {
        let micros = time.as_micros() as u64;
        let bucket = BUCKETS.partition_point(|&bound| bound < micros);
        self.add(Family::Latency, bucket as u64, || bucket.to_string(), 1);
        self.add(Family::LatencySum, 0, String::new, micros);
    }

    pub(crate) fn set_degraded(self, degraded: bool) {
        if let Some(until) = self.series(Family::DegradedUntil, 0, String::new) {
            until.store(if degraded { system_time() + DEGRADED_LAPSES } else { 0 }, Relaxed);
        }
    }

    /// The number of the last line of the operators' journal that this host has logged.
    pub(crate) fn journal_mark(self) -> Option<&'a AtomicU64> {
        self.series(Family::JournalMark, 0, String::new)
    }

    /// When the first process on this host opened the table.
    pub(crate) fn started(self) -> Millis {
        self.series(Family::Started, 0, String::new).map_or(0, |started| started.load(Relaxed))
    }

    fn add(self, family: Family, key: u64, labels: impl FnOnce() -> String, amount: u64) {
        if let Some(series) = self.series(family, key, labels) {
            series.fetch_add(amount, Relaxed);
        }
    }

    fn series(
        self,
        family: Family,
        key: u64,
        labels: impl FnOnce() -> String,
    ) -> Option<&'a AtomicU64> {
        self.0.series(key ^ (family as u64) << 56, || format!("{}\t{}", family as u8, labels()))
    }

    /// Every metric, over all of this host's workers.
    pub(crate) fn all(self) -> Vec<Metric> {
        let mut values = BTreeMap::<_, u64>::new();
        for (name, value) in self.0.read_series() {
            let sum = values.entry(name).or_default();
            *sum = sum.wrapping_add(value);
        }
        metrics_of(&values, self.0.evictions())
    }

    /// Like [`Self::all`], but each count is only its increase since any worker last called this.
    /// So if each worker exports what it takes, the exports add up to the host's total.
    pub(crate) fn take_unexported(self) -> Vec<Metric> {
        let mut all = self.all();
        for Metric { name, samples, .. } in all.iter_mut().filter(|m| m.kind != "gauge") {
            for Sample { suffix, labels, value, .. } in samples {
                let key = SipHasher13::new().hash(format!("{name}{suffix}{labels:?}").as_bytes());
                let mark = self.series(Family::Exported, key, String::new);
                *value = mark.map_or(0, |m| value.saturating_sub(m.fetch_max(*value, Relaxed)));
            }
        }
        all
    }
}

/// The metrics of a host on which nothing has happened.
pub fn empty_metrics() -> Vec<Metric> {
    metrics_of(&BTreeMap::new(), 0)
}

/// `values` are those of the table's series, by name.
fn metrics_of(values: &BTreeMap<String, u64>, evictions: u64) -> Vec<Metric> {
    let value =
        |family, labels: &str| values.get(&format!("{}\t{labels}", family as u8)).map_or(0, |v| *v);
    let counters = COUNTERS.map(|(family, name, label_names, help)| {
        let prefix = format!("{}\t", family as u8);
        let samples = values.iter().filter_map(|(name, &value)| {
            let labels = split_record::<3>(name.strip_prefix(&prefix)?);
            Some(Sample::new("", label_names.iter().copied().zip(labels), value))
        });
        Metric { name, kind: "counter", help, samples: samples.collect() }
    });
    let is_degraded = system_time() < value(Family::DegradedUntil, "");
    let bounds =
        BUCKETS.iter().map(|&micros| (micros as f64 / 1e6).to_string()).chain(["+Inf".into()]);
    let mut latency = Vec::new();
    let mut count = 0_u64;
    for (bucket, bound) in bounds.enumerate() {
        count = count.wrapping_add(value(Family::Latency, &bucket.to_string()));
        latency.push(Sample::new("_bucket", [("le", bound.as_str())], count));
    }
    latency.push(Sample::new(Sample::SUM, [], value(Family::LatencySum, "")));
    latency.push(Sample::new("_count", [], count));
    let others = [
        Metric {
            name: "evictions",
            kind: "counter",
            help: "Live counts or bans that the table dropped for room.",
            samples: vec![Sample::new("", [], evictions)],
        },
        Metric {
            name: "store_degraded",
            kind: "gauge",
            help: "1 while a worker on this host can't use the store.",
            samples: vec![Sample::new("", [], is_degraded.into())],
        },
        Metric {
            name: "store_latency_seconds",
            kind: "histogram",
            help: "Round trips to Redis, each for a batch of decisions.",
            samples: latency,
        },
    ];
    counters.into_iter().chain(others).collect()
}

/// The [`DecisionLabel`] in the name of a series that counts decisions.
fn label(name: &str) -> Option<String> {
    let [family, label] = split_record(name);
    let counts_decisions =
        [Family::Decisions as u8, Family::RuleDecisions as u8].contains(&family.parse().ok()?);
    counts_decisions.then(|| label.into())
}

fn code(verdict: Verdict, shadow: bool) -> u64 {
    (verdict as u64) << 1 | u64::from(shadow)
}

fn labels(verdict: Verdict, shadow: bool, rule: Option<&str>) -> String {
    DecisionLabel { verdict: verdict.as_str(), shadow, rule }.encode()
}
