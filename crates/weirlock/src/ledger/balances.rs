//! Writing the ledger's figures to the store, and learning of resets from there.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use weirlock_core::time::Millis;
use weirlock_core::{Balance, Bill, Charge, Counter, Lot, Subject};

use super::Ledger;
use super::database::{Session, values};
use super::grants::grants_of;
use super::row::Row;
use crate::control::{BalanceKey, Control};
use crate::fault::Fault;

const QUOTAS_AT_ONCE: usize = 1000;

/// One of a subject's quotas.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Quota {
    rule: String,
    subject: Subject,
    balance_id: u64,
}

/// What a quota has used in one period, since any reset.
pub(super) struct Count {
    pub(super) balance_id: u64,
    pub(super) balance: Balance,
}

/// Which of the two has kept the balances from being written.
pub(crate) enum Failure {
    Ledger(String),
    Store(Fault),
}

impl Quota {
    pub(crate) fn new(rule: &str, subject: Subject, balance_id: u64) -> Self {
        Self { rule: rule.into(), subject, balance_id }
    }

    /// The one that has the credits.
    pub(crate) fn main(rule: &str, subject: Subject) -> Self {
        Self { rule: rule.into(), subject, balance_id: main_id(rule) }
    }

    pub(crate) fn of(charge: &Charge) -> Option<Self> {
        let balance_id = charge.billing()?.bill.balance_id;
        Some(Self { rule: charge.counter.rule.to_string(), subject: charge.subject, balance_id })
    }

    pub(super) fn of_row(row: &Row) -> Option<Self> {
        let subject = Subject::stored(&row.subject)?;
        Some(Self { rule: row.rule.clone(), subject, balance_id: row.balance_id })
    }

    fn key(&self) -> BalanceKey {
        (self.subject, self.balance_id)
    }
}

fn main_id(rule: &str) -> u64 {
    Bill::main(Counter::id_of_rule(rule), 0).balance_id
}

impl Ledger {
    /// Gives the store the balances of these `quotas`.
    pub(crate) fn write_balances(
        &self,
        store: &mut dyn Control,
        quotas: &[Quota],
    ) -> Result<(), Failure> {
        for quotas in quotas.chunks(QUOTAS_AT_ONCE) {
            let mut resets = Vec::new();
            let balances = self.balances(quotas)?;
            let found = store.restore(&balances).map_err(Failure::Store)?;
            for ((quota, (_, ours)), stored) in quotas.iter().zip(&balances).zip(found) {
                if stored.reset_at > ours.reset_at {
                    resets.push((quota.clone(), stored.reset_at));
                }
            }
            if !resets.is_empty() {
                self.take_in_resets(store, &resets)?;
            }
        }
        Ok(())
    }

    /// Gives the store the balances of all that have credits, and the others too if `counts`.
    pub(super) fn write_all_balances(
        &self,
        store: &mut dyn Control,
        counts: bool,
    ) -> Result<(), Failure> {
        let counted = "SELECT DISTINCT rule, subject, balance_id FROM weirlock_counts \
            WHERE app = ? AND period_end > ? AND (rule, subject, balance_id) > (?, ?, ?) \
            ORDER BY rule, subject, balance_id LIMIT 1000";
        let granted = "SELECT DISTINCT rule, subject, CAST(0 AS BIGINT) FROM weirlock_grants \
            WHERE app = ? AND ends_at > ? AND remaining > 0 AND (rule, subject, 0) > (?, ?, ?) \
            ORDER BY rule, subject LIMIT 1000";
        for statement in [granted].into_iter().chain(counts.then_some(counted)) {
            let mut last = (String::new(), String::new(), 0);
            loop {
                let after = values![&*self.app, self.now(), &*last.0, &*last.1, last.2];
                let page = self.database.read(|session| session.query(statement, after));
                let page = page.map_err(Failure::Ledger)?;
                let page: Vec<_> =
                    page.map(|mut row| (row.text(), row.text(), row.number())).collect();
                let quota = |(rule, subject, id): &(String, String, u64)| {
                    let main = Quota::main(rule, Subject::stored(subject)?);
                    Some(if *id == 0 { main } else { Quota { balance_id: *id, ..main } })
                };
                self.write_balances(store, &Vec::from_iter(page.iter().filter_map(quota)))?;
                let Some(end) = page.into_iter().next_back() else { break };
                last = end;
            }
        }
        Ok(())
    }

    /// Counts again what the `quota` had `used` before a reset. No recorded usage changes.
    pub(crate) fn add_back(
        &self,
        store: &mut dyn Control,
        quota: Quota,
        used: &Balance,
    ) -> Result<(), Failure> {
        let quotas = [quota];
        // The ledger may not have heard of the reset yet.
        self.write_balances(store, &quotas)?;
        let [Quota { rule, subject, balance_id }] = &quotas;
        let statement = "UPDATE weirlock_counts SET revision = ?, used = used + ?, \
            credits = credits + ?, overage = overage + ? \
            WHERE app = ? AND rule = ? AND subject = ? AND balance_id = ? AND period_end = ?";
        let add = |session: &mut Session, revision: u64| {
            let Balance { used, credited, overage, period_end, .. } = *used;
            let subject = subject.as_str();
            let values = values![
                revision,
                used,
                credited,
                overage,
                &*self.app,
                &**rule,
                subject,
                *balance_id,
                period_end
            ];
            session.execute(statement, values)
        };
        self.database.write(add).map_err(Failure::Ledger)?;
        self.write_balances(store, &quotas)
    }

    fn take_in_resets(
        &self,
        store: &mut dyn Control,
        resets: &[(Quota, Millis)],
    ) -> Result<(), Failure> {
        let statement = "UPDATE weirlock_counts SET reset_at = ?, used = 0, credits = 0, overage = 0 \
            WHERE app = ? AND rule = ? AND subject = ? AND balance_id = ? AND reset_at < ?";
        let reset = |session: &mut Session, _| {
            resets.iter().try_for_each(|(Quota { rule, subject, balance_id }, at)| {
                let which = values![*at, &*self.app, &**rule, subject.as_str(), *balance_id, *at];
                session.execute(statement, which)
            })
        };
        self.database.write(reset).map_err(Failure::Ledger)?;
        let quotas: Vec<_> = resets.iter().map(|(quota, _)| quota.clone()).collect();
        let mut balances = self.balances(&quotas)?;
        for ((_, balance), (_, at)) in balances.iter_mut().zip(resets) {
            balance.reset_at = balance.reset_at.max(*at);
        }
        store.restore(&balances).map(drop).map_err(Failure::Store)
    }

    /// In the order of the `quotas`.
    fn balances(&self, quotas: &[Quota]) -> Result<Vec<(BalanceKey, Balance)>, Failure> {
        let now = self.now();
        let mut subjects = BTreeMap::<&str, BTreeSet<&str>>::new();
        for quota in quotas {
            subjects.entry(&quota.rule).or_default().insert(quota.subject.as_str());
        }
        let read = |session: &mut Session| {
            let revision = session.begin_snapshot()?;
            let mut by_rule = HashMap::new();
            for (&rule, subjects) in &subjects {
                let counts = counts_of(session, &self.app, rule, subjects, now)?;
                by_rule.insert(rule, (counts, grants_of(session, &self.app, rule, subjects, now)?));
            }
            session.commit()?;
            Ok((revision, by_rule))
        };
        let (revision, by_rule) = self.database.read(read).map_err(Failure::Ledger)?;
        let balance_of = |quota: &Quota| {
            let (counts, grants) = &by_rule[&*quota.rule];
            let subject = quota.subject.as_str();
            let periods = counts.get(subject).into_iter().flatten();
            let latest = periods.filter(|c| c.balance_id == quota.balance_id).max_by_key(|c| {
                (c.balance.period_end > now, c.balance.revision, c.balance.period_end)
            });
            let mut balance = latest.map(|count| count.balance.clone()).unwrap_or_default();
            balance.revision = revision.max(1);
            if quota.balance_id == main_id(&quota.rule) {
                for grant in grants.get(subject).into_iter().flatten() {
                    balance.add_lot(Lot { ends: grant.ends_at, left: grant.remaining });
                }
            }
            (quota.key(), balance)
        };
        Ok(quotas.iter().map(balance_of).collect())
    }
}

/// The counts of each of the `subjects`, for the periods that end at this `time` or later.
pub(super) fn counts_of(
    session: &mut Session,
    app: &str,
    rule: &str,
    subjects: &BTreeSet<&str>,
    time: Millis,
) -> Result<HashMap<String, Vec<Count>>, String> {
    let statement = "SELECT subject, balance_id, reset_at, revision, period_end, used, credits, overage \
        FROM weirlock_counts WHERE app = ? AND rule = ? AND period_end >= ? AND subject IN (?)";
    let mut all = HashMap::<_, Vec<_>>::new();
    for mut fields in
        session.query_each(statement, values![app, rule, time], subjects.iter().copied())?
    {
        let subject = fields.text();
        let balance_id = fields.number();
        let [reset_at, revision, period_end, used, credited, overage] =
            [(); 6].map(|()| fields.number());
        let balance = Balance {
            reset_at,
            revision,
            period_end,
            used,
            credited,
            overage,
            ..Balance::default()
        };
        all.entry(subject).or_default().push(Count { balance_id, balance });
    }
    Ok(all)
}
