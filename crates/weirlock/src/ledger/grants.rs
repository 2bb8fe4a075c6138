//! Grants: the credits that customers have been given.

use std::collections::{BTreeSet, HashMap};

use weirlock_core::time::Millis;
use weirlock_core::{Lot, Subject};

use super::Ledger;
use super::database::{Session, Value, values};
use super::row::Row;

/// Credits to be given.
pub(crate) struct NewGrant<'a> {
    pub(crate) subject: Subject,
    pub(crate) rule: &'a str,
    pub(crate) id: &'a str,
    pub(crate) amount: u64,
    pub(crate) lasts: Option<Millis>,
    pub(crate) who: &'a str,
}

/// A grant that has some left.
pub(super) struct Grant {
    id: String,
    pub(super) remaining: u64,
    granted_at: Millis,
    pub(super) ends_at: Millis,
    pub(super) is_changed: bool,
}

impl Grant {
    pub(super) fn may_pay_for(&self, row: &Row) -> bool {
        self.granted_at <= row.last_at && row.credits_since() < self.ends_at
    }
}

impl Ledger {
    /// Records the `grant`, unless its id is known. Then it returns the amount that the id has.
    pub(crate) fn grant(&self, grant: &NewGrant<'_>) -> Result<Option<u64>, String> {
        // What was used before the grant must not be paid from it.
        self.catch_up()?;
        let now = self.now();
        let ends_at = grant.lasts.map_or(Lot::NO_END, |lasts| (now + lasts).min(Lot::NO_END));
        let NewGrant { subject, rule, id, amount, who, .. } = *grant;
        let row =
            values![&*self.app, rule, subject.as_str(), id, amount, amount, now, ends_at, who];
        self.database.write(|session, _| {
            let find = "SELECT amount FROM weirlock_grants \
                WHERE app = ? AND rule = ? AND subject = ? AND id = ?";
            let earlier = session.query(find, &row[..4])?.next().map(|mut fields| fields.number());
            session.insert("weirlock_grants", [row.clone()], "ON CONFLICT DO NOTHING")?;
            Ok(earlier)
        })
    }
}

/// The grants of each of the `subjects` that end after this `time`, in the order of their use.
pub(super) fn grants_of(
    session: &mut Session,
    app: &str,
    rule: &str,
    subjects: &BTreeSet<&str>,
    time: Millis,
) -> Result<HashMap<String, Vec<Grant>>, String> {
    let statement = "SELECT subject, id, remaining, granted_at, ends_at FROM weirlock_grants \
        WHERE app = ? AND rule = ? AND remaining > 0 AND ends_at > ? AND subject IN (?) \
        ORDER BY ends_at, granted_at, id";
    let mut all = HashMap::<_, Vec<_>>::new();
    for mut fields in
        session.query_each(statement, values![app, rule, time], subjects.iter().copied())?
    {
        all.entry(fields.text()).or_default().push(Grant {
            id: fields.text(),
            remaining: fields.number(),
            granted_at: fields.number(),
            ends_at: fields.number(),
            is_changed: false,
        });
    }
    Ok(all)
}

/// Writes what remains of the `grants` that have changed.
pub(super) fn save_grants(
    session: &mut Session,
    app: &str,
    rule: &str,
    grants: &HashMap<String, Vec<Grant>>,
) -> Result<(), String> {
    let mut rows: Vec<[Value; 9]> = Vec::new();
    for (subject, its_grants) in grants {
        for grant in its_grants.iter().filter(|grant| grant.is_changed) {
            // Each row is there, so only its key and `remaining` count.
            rows.push(
                values![app, rule, &**subject, &*grant.id, 0, grant.remaining, 0, 0, ""].clone(),
            );
        }
    }
    let update =
        "ON CONFLICT (app, rule, subject, id) DO UPDATE SET remaining = excluded.remaining";
    session.insert("weirlock_grants", rows, update).map(drop)
}
