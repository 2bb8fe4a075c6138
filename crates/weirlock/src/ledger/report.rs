//! Reading a period's usage, a page of subjects at a time.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use serde::Serialize;
use weirlock_core::text::{choose, quoted};
use weirlock_core::time::{DAY, Millis};
use weirlock_core::{Split, Subject};

use super::database::{Fields, Session, values};
use super::posting::PeriodKey;
use super::{Ledger, labels};
use crate::Error;

/// Which billing period a report is on. Each subject has its own.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Period {
    /// The one that holds this moment.
    #[default]
    Current,
    /// The one before that.
    Previous,
}

/// What a report's rows are split by.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Part {
    /// The value of the label with this name.
    Label(String),
    /// The caller who has made the charges, such as a group's member.
    Caller,
    /// The day in UTC, such as `2027-01-31`.
    Day,
}

/// What a subject has used in one billing period, or one part of that.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct UsageRow {
    /// Who pays, such as `user:42` or `group:org/acme`.
    pub subject: String,
    /// When the period began.
    #[serde(serialize_with = "crate::seconds::in_utc")]
    pub period_start: SystemTime,
    /// When it ends, and the next begins.
    #[serde(serialize_with = "crate::seconds::in_utc")]
    pub period_end: SystemTime,
    /// What the row is for, if the report is split. `None` also for charges that lack the label.
    pub part: Option<String>,
    /// All that was settled. It is the sum of the next three.
    pub used: u64,
    /// What the period's amount has paid for.
    pub included: u64,
    /// What credits have paid for.
    pub credits: u64,
    /// What has gone past both.
    pub overage: u64,
}

/// The rows of a report, in the order of their subjects. They are read as you go.
///
/// A subject has two periods in it if a change of plan, or of the billing day, has made them overlap.
pub struct Report {
    ledger: Arc<Ledger>,
    question: Question,
    may_be_behind: bool,
    page: VecDeque<UsageRow>,
    /// What the next page begins after. `None` after the last page.
    after: Option<PeriodKey>,
}

pub(crate) struct Question {
    pub(crate) rule: String,
    pub(crate) period: Period,
    pub(crate) subject: Option<Subject>,
    pub(crate) by: Option<Part>,
    pub(crate) now: Millis,
}

impl Report {
    pub(crate) fn new(ledger: Arc<Ledger>, question: Question, may_be_behind: bool) -> Self {
        Self {
            ledger,
            question,
            may_be_behind,
            page: VecDeque::new(),
            after: Some(PeriodKey::default()),
        }
    }

    /// Whether some host has usage that it has not been able to write to the ledger yet.
    pub fn may_be_behind(&self) -> bool {
        self.may_be_behind
    }

    /// Reads on until there is a row, or no more. Returns whether there is one.
    pub(crate) fn fill(&mut self) -> Result<bool, Error> {
        while self.page.is_empty()
            && let Some(after) = self.after.take()
        {
            let read =
                |session: &mut Session| self.question.page(session, &self.ledger.app, &after);
            let page = self.ledger.database.read(read);
            let (rows, last) = page.map_err(|why| Error::Store(self.ledger.describe(&why)))?;
            self.page = rows.into();
            self.after = last;
        }
        Ok(!self.page.is_empty())
    }
}

impl Iterator for Report {
    type Item = Result<UsageRow, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        self.fill().map(|_| self.page.pop_front()).transpose()
    }
}

impl std::fmt::Debug for Report {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Report").field("rule", &self.question.rule).finish_non_exhaustive()
    }
}

/// When each period began, and what is used in it.
type Totals = BTreeMap<PeriodKey, (Millis, Split)>;

impl Question {
    /// The rows of the periods that follow `after`, and the last of those periods.
    fn page(
        &self,
        session: &mut Session,
        app: &str,
        after: &PeriodKey,
    ) -> Result<(Vec<UsageRow>, Option<PeriodKey>), String> {
        let totals = self.totals(session, app, after)?;
        let last = totals.last_key_value().map(|(period, _)| period.clone());
        let Some(by) = &self.by else {
            let row = |(period, (start, split))| row_of(period, start, split, None);
            return Ok((totals.into_iter().map(row).collect(), last));
        };
        let mut rows = Vec::new();
        for ((period, part), split) in self.parts(session, app, by, &totals)? {
            let (start, _) = totals[&period];
            rows.push(row_of(period, start, split, part));
        }
        Ok((rows, last))
    }

    fn totals(
        &self,
        session: &mut Session,
        app: &str,
        after: &PeriodKey,
    ) -> Result<Totals, String> {
        let when = match self.period {
            Period::Current => "period_start <= ? AND ? < period_end",
            Period::Previous => "period_end <= ? AND ? < next_period_end",
        };
        let (only, subject) = match &self.subject {
            Some(subject) => ("=", subject.as_str()),
            None => ("<>", ""),
        };
        let statement = format!(
            "SELECT subject, period_end, period_start, included, credits, overage FROM weirlock_periods \
             WHERE app = ? AND rule = ? AND (subject, period_end) > (?, ?) AND subject {only} ? AND {when} \
             ORDER BY subject, period_end LIMIT 500"
        );
        let values = values![app, &*self.rule, &*after.0, after.1, subject, self.now, self.now];
        let total =
            |mut row: Fields| ((row.text(), row.number()), (row.number(), split_in(&mut row)));
        Ok(session.query(&statement, values)?.map(total).collect())
    }

    fn parts(
        &self,
        session: &mut Session,
        app: &str,
        by: &Part,
        totals: &Totals,
    ) -> Result<BTreeMap<(PeriodKey, Option<String>), Split>, String> {
        let column = match by {
            Part::Label(_) => "labels".into(),
            Part::Caller => "caller".into(),
            Part::Day => format!("hour - hour % {DAY}"),
        };
        // Each subject has its own period, so the statement is for all that lie between them.
        let ends = || totals.keys().map(|&(_, end)| end);
        let statement = format!(
            "SELECT subject, period_end, {column}, CAST(SUM(included) AS BIGINT), \
             CAST(SUM(credits) AS BIGINT), CAST(SUM(overage) AS BIGINT) FROM weirlock_usage \
             WHERE app = ? AND rule = ? AND period_end BETWEEN ? AND ? AND subject IN (?) GROUP BY 1, 2, 3"
        );
        let range = values![app, &*self.rule, ends().min().unwrap_or(0), ends().max().unwrap_or(0)];
        let mut names = HashMap::new();
        let mut parts = BTreeMap::<_, Split>::new();
        let subjects: BTreeSet<_> = totals.keys().map(|(subject, _)| &**subject).collect();
        for mut row in session.query_each(&statement, range, subjects)? {
            let period = (row.text(), row.number());
            if totals.contains_key(&period) {
                let part = names.entry(row.text()).or_insert_with_key(|text| by.named_in(text));
                *parts.entry((period, part.clone())).or_default() += split_in(&mut row);
            }
        }
        Ok(parts)
    }
}

impl Part {
    /// The part that the `text` of its column stands for.
    fn named_in(&self, text: &str) -> Option<String> {
        match self {
            Self::Label(name) => labels::value_in(text, name),
            Self::Caller => Some(text.into()),
            Self::Day => Some(
                Timestamp::from_millisecond(text.parse().ok()?).ok()?.strftime("%F").to_string(),
            ),
        }
    }
}

fn split_in(row: &mut Fields) -> Split {
    Split { included: row.number(), credits: row.number(), overage: row.number() }
}

fn row_of(
    (subject, end): PeriodKey,
    start: Millis,
    split: Split,
    part: Option<String>,
) -> UsageRow {
    let time = |millis| SystemTime::UNIX_EPOCH + Duration::from_millis(millis);
    UsageRow {
        subject,
        period_start: time(start),
        period_end: time(end),
        part,
        used: split.total(),
        included: split.included,
        credits: split.credits,
        overage: split.overage,
    }
}

/// Reads `current` or `previous`.
impl FromStr for Period {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Ok(choose("period", text, &[("current", Self::Current), ("previous", Self::Previous)])?)
    }
}

/// Reads `label.NAME`, `caller` or `day`.
impl FromStr for Part {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        let (kind, name) = text.split_once('.').unwrap_or((text, ""));
        match (kind.to_ascii_lowercase().as_str(), name) {
            ("caller", "") => Ok(Self::Caller),
            ("day", "") => Ok(Self::Day),
            ("label", name) if !name.is_empty() => Ok(Self::Label(name.into())),
            _ => Err(Error::Argument(format!(
                r#"a report is split by "caller", "day" or a label such as "label.model", not {}"#,
                quoted(text)
            ))),
        }
    }
}
