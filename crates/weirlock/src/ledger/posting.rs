//! Posting a batch: splitting each row into what is included, credits and overage, and adding it to the
//! tables. A batch takes a few statements for each rule, however many customers it has.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use weirlock_core::time::{DAY, Millis};
use weirlock_core::{Balance, Lot, Split};

use super::balances::{Count, counts_of};
use super::database::{Session, Value, values};
use super::grants::{Grant, grants_of, save_grants};
use super::labels::{self, Labels};
use super::row::Row;

pub(super) const SWEEP_PAUSE: Duration = Duration::from_secs(3600);
/// How long after its period a batch may still be posted, and be counted rightly.
const LATEST_BATCH: Millis = 400 * DAY;

const ADD_SUMS: &str = "DO UPDATE SET used = known.used + excluded.used, \
    included = known.included + excluded.included, credits = known.credits + excluded.credits, \
    overage = known.overage + excluded.overage";

/// A subject, and the end of one of its periods.
pub(super) type PeriodKey = (String, Millis);

/// One rule's part of a batch.
struct Posting {
    counts: HashMap<String, Vec<Count>>,
    grants: HashMap<String, Vec<Grant>>,
    label_sets: HashMap<PeriodKey, BTreeSet<Labels>>,
    new_label_sets: Vec<(PeriodKey, Labels)>,
    /// With each period's start, and the end of the next.
    periods: BTreeMap<PeriodKey, (Millis, Millis, Split)>,
    /// By hour, caller and labels.
    usage: BTreeMap<(PeriodKey, Millis, String, Labels), Split>,
}

/// Posts the `rows` of the batch with this `id`, unless that has been done.
pub(super) fn post(
    session: &mut Session,
    app: &str,
    id: &str,
    rows: &[Row],
    revision: u64,
) -> Result<(), String> {
    let last_end = rows.iter().map(|row| row.period_end).max().unwrap_or(0);
    if claim(session, app, [(id.into(), last_end + LATEST_BATCH)])?.is_empty() {
        return Ok(());
    }
    let id_of = |row: &Row| {
        let (id, kept_until) = row.once?;
        Some((format!("{app} {} {:x} {id:x}", row.subject, row.balance_id), kept_until))
    };
    let mut new_ids = claim(session, app, BTreeMap::from_iter(rows.iter().filter_map(id_of)))?;
    let mut by_rule = BTreeMap::<&str, Vec<&Row>>::new();
    for row in rows {
        if id_of(row).is_none_or(|(id, _)| new_ids.remove(&id)) {
            by_rule.entry(&row.rule).or_default().push(row);
        }
    }
    for (rule, rows) in by_rule {
        let mut posting = Posting::load(session, app, rule, &rows)?;
        rows.iter().for_each(|row| posting.add(row, revision));
        posting.save(session, app, rule, revision)?;
    }
    Ok(())
}

/// Records these `ids`, each until its time. Returns those that are new.
fn claim(
    session: &mut Session,
    app: &str,
    ids: impl IntoIterator<Item = (String, Millis)>,
) -> Result<HashSet<String>, String> {
    let rows = ids.into_iter().map(|(id, until)| [id.into(), app.into(), until.into()]);
    let new = session.insert("weirlock_posted", rows, "ON CONFLICT DO NOTHING RETURNING id")?;
    Ok(new.into_iter().map(|mut fields| fields.text()).collect())
}

pub(super) fn forget_batches<'a>(
    session: &mut Session,
    ids: impl Iterator<Item = &'a str>,
) -> Result<(), String> {
    session.query_each("DELETE FROM weirlock_posted WHERE id IN (?)", &[], ids).map(drop)
}

/// Deletes what only posting needs, once it has ended. Recorded usage and grants stay.
pub(super) fn sweep(session: &mut Session, app: &str, now: Millis) -> Result<(), String> {
    session.execute(
        "DELETE FROM weirlock_posted WHERE app = ? AND kept_until < ?",
        values![app, now],
    )?;
    for table in ["weirlock_counts", "weirlock_label_sets"] {
        let statement = format!("DELETE FROM {table} WHERE app = ? AND period_end < ?");
        session.execute(&statement, values![app, now.saturating_sub(LATEST_BATCH)])?;
    }
    Ok(())
}

pub(super) fn clear(session: &mut Session, app: &str) -> Result<(), String> {
    for table in ["periods", "usage", "grants", "counts", "label_sets", "posted"] {
        session.execute(&format!("DELETE FROM weirlock_{table} WHERE app = ?"), values![app])?;
    }
    Ok(())
}

impl Posting {
    fn load(session: &mut Session, app: &str, rule: &str, rows: &[&Row]) -> Result<Self, String> {
        let subjects: BTreeSet<_> = rows.iter().map(|row| &*row.subject).collect();
        let earliest = rows.iter().map(|row| row.period_start).min().unwrap_or(0);
        let credits_since = rows.iter().map(|row| row.credits_since()).min().unwrap_or(0);
        let labelled = rows.iter().filter(|row| !row.labels.is_empty()).map(|row| &*row.subject);
        let statement = "SELECT subject, period_end, labels FROM weirlock_label_sets \
                         WHERE app = ? AND rule = ? AND period_end > ? AND subject IN (?)";
        let mut label_sets = HashMap::<_, BTreeSet<_>>::new();
        let labelled = BTreeSet::from_iter(labelled);
        for mut fields in session.query_each(statement, values![app, rule, earliest], labelled)? {
            let period = (fields.text(), fields.number());
            label_sets.entry(period).or_default().insert(labels::decode(&fields.text()));
        }
        Ok(Self {
            counts: counts_of(session, app, rule, &subjects, earliest)?,
            grants: grants_of(session, app, rule, &subjects, credits_since)?,
            label_sets,
            new_label_sets: Vec::new(),
            periods: BTreeMap::new(),
            usage: BTreeMap::new(),
        })
    }

    fn add(&mut self, row: &Row, revision: u64) {
        let period_start = self.start_of(row);
        let split = self.split(row, revision);
        if !row.is_main {
            return;
        }
        let period = (row.subject.clone(), row.period_end);
        let new_period = (period_start, row.next_period_end, Split::default());
        self.periods.entry(period.clone()).or_insert(new_period).2 += split;

        let known = self.label_sets.entry(period.clone()).or_default();
        let labels = labels::bounded(&row.labels, known);
        if !labels.is_empty() && known.insert(labels.clone()) {
            self.new_label_sets.push((period.clone(), labels.clone()));
        }
        *self.usage.entry((period, row.hour, row.caller.clone(), labels)).or_default() += split;
    }

    /// After a change of the billing day, a period begins where the last one ended.
    fn start_of(&self, row: &Row) -> Millis {
        let counts = self.counts.get(&row.subject).into_iter().flatten();
        let ends = counts.filter(|c| c.balance_id == row.balance_id).map(|c| c.balance.period_end);
        ends.filter(|&end| end <= row.last_at && end < row.period_end)
            .fold(row.period_start, Millis::max)
    }

    /// Pays for the row, as the store did.
    fn split(&mut self, row: &Row, revision: u64) -> Split {
        let counts = self.counts.entry(row.subject.clone()).or_default();
        let is_its =
            |c: &Count| c.balance_id == row.balance_id && c.balance.period_end == row.period_end;
        if !counts.iter().any(is_its) {
            let balance = Balance { period_end: row.period_end, ..Balance::default() };
            counts.push(Count { balance_id: row.balance_id, balance });
        }
        let balance = &mut counts.iter_mut().find(|c| is_its(c)).expect("it is there").balance;
        balance.revision = revision;
        if row.reset_at > balance.reset_at {
            balance.reset(row.reset_at);
        } else if row.reset_at < balance.reset_at && row.last_at <= balance.reset_at {
            return Split { included: row.used, ..Split::default() };
        }
        if row.reset_at == balance.reset_at {
            balance.used = balance.used.max(row.used_before);
        }

        let grants = self.grants.get_mut(&row.subject).into_iter().flatten();
        let mut usable: Vec<_> = grants.filter(|g| row.is_main && g.may_pay_for(row)).collect();
        balance.lots = usable.iter().map(|g| Lot { ends: g.ends_at, left: g.remaining }).collect();
        let split = balance.spend(row.used, row.amount.unwrap_or(u64::MAX));
        for (grant, lot) in usable.iter_mut().zip(&balance.lots) {
            grant.is_changed |= grant.remaining != lot.left;
            grant.remaining = lot.left;
        }
        split
    }

    fn save(
        self,
        session: &mut Session,
        app: &str,
        rule: &str,
        revision: u64,
    ) -> Result<(), String> {
        save_grants(session, app, rule, &self.grants)?;
        let mut counts = Vec::new();
        for (subject, its_counts) in &self.counts {
            for Count { balance_id, balance: b } in its_counts {
                if b.revision == revision {
                    let numbers = [
                        *balance_id,
                        b.period_end,
                        b.reset_at,
                        revision,
                        b.used,
                        b.credited,
                        b.overage,
                    ];
                    counts.push(row_of::<10>(app, rule, subject, numbers.map(Value::from)));
                }
            }
        }
        let replace = "ON CONFLICT (app, rule, subject, balance_id, period_end) DO UPDATE SET \
            reset_at = excluded.reset_at, revision = excluded.revision, used = excluded.used, \
            credits = excluded.credits, overage = excluded.overage";
        session.insert("weirlock_counts", counts, replace)?;

        let periods = self.periods.into_iter().map(|((subject, end), (start, next_end, split))| {
            let times = [end, start, next_end].map(Value::from);
            row_of::<10>(app, rule, &subject, times.into_iter().chain(sums(split)))
        });
        let add = format!("ON CONFLICT (app, rule, subject, period_end) {ADD_SUMS}");
        session.insert("weirlock_periods", periods, &add)?;

        let usage =
            self.usage.into_iter().map(|(((subject, end), hour, caller, labels), split)| {
                let key = [end.into(), hour.into(), caller.into(), labels::encode(&labels).into()];
                row_of::<11>(app, rule, &subject, key.into_iter().chain(sums(split)))
            });
        let add = format!(
            "ON CONFLICT (app, rule, subject, period_end, hour, caller, labels) {ADD_SUMS}"
        );
        session.insert("weirlock_usage", usage, &add)?;

        let sets = self.new_label_sets.into_iter().map(|((subject, end), labels)| {
            row_of::<5>(app, rule, &subject, [end.into(), labels::encode(&labels).into()])
        });
        session.insert("weirlock_label_sets", sets, "ON CONFLICT DO NOTHING").map(drop)
    }
}

fn sums(split: Split) -> [Value; 4] {
    [split.total(), split.included, split.credits, split.overage].map(Value::from)
}

/// A table's row: the three columns that each begins with, and the `rest`.
fn row_of<const N: usize>(
    app: &str,
    rule: &str,
    subject: &str,
    rest: impl IntoIterator<Item = Value>,
) -> [Value; N] {
    let all = [app, rule, subject].map(Value::from).into_iter().chain(rest);
    Vec::from_iter(all).try_into().expect("the table has N columns")
}
