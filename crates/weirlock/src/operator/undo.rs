//! Taking a change back, from its record in the audit trail.

use std::sync::Arc;

use weirlock_core::abuse::entry::{Effect, Entry};
use weirlock_core::time::Millis;
use weirlock_core::{Balance, Charge, Plan, Subject, Terms, WindowEnds};

use super::Operator;
use super::audit::records;
use super::changes::{Draft, live_entries, stored_value};
use crate::Error;
use crate::control::Control;
use crate::control::audit::{AUDIT_LENGTH, AuditRecord, Refilled};
use crate::control::change::Action;
use crate::fault::Fault;
use crate::ledger::Quota;

impl Operator {
    /// The record of the change with this `id`, if that can be undone.
    pub(super) fn undoable(&self, id: u64) -> Result<AuditRecord, Error> {
        let mut all = self.with_control(|control| records(control, AUDIT_LENGTH))?;
        let why = match all.iter().position(|&(number, _)| number == id) {
            None => "isn't in the audit trail",
            Some(_) if all.iter().any(|(_, later)| later.undoes == Some(id)) => "is undone already",
            Some(place) if all[place].1.can_be_undone() => return Ok(all.swap_remove(place).1),
            Some(_) => "can't be undone",
        };
        Err(Error::Argument(format!("the change {id} {why}")))
    }

    /// Puts back what the change with this `id` and this `record` has replaced.
    pub(super) fn undo(&self, id: u64, record: &AuditRecord) -> Result<(), Error> {
        let decode = |(key, value): &(String, String)| Entry::decode(key, value);
        let mut before: Vec<_> = record.before.iter().filter_map(decode).collect();
        let after: Vec<_> = record.after.iter().filter_map(decode).collect();
        let keys: Vec<_> = before.iter().chain(&after).map(Entry::key).collect();
        let now = self.with_control(|control| control.now())?;
        let current = self.with_control(|control| live_entries(control, &keys, now))?;
        if keys.iter().any(|key| stored_value(&current, key) != stored_value(&after, key)) {
            let why = "has ended, or a later change has replaced it";
            return Err(Error::Argument(format!("the change {id} {why}, so nothing was changed")));
        }
        before.retain(|entry| entry.is_live(now));

        let mut audit = AuditRecord::of("undo", &record.subject, &record.action);
        audit.rule.clone_from(&record.rule);
        audit.undoes = Some(id);
        let removed =
            after.iter().map(Entry::key).filter(|key| stored_value(&before, key).is_empty());
        let draft = Draft {
            removed: removed.collect(),
            action: action_for(&before, &after),
            message: format!("undo subject={} action={} id={id}", record.subject, record.action),
            audit,
        };
        // This comes first, so that a repeat after a fault can't charge anything twice.
        self.with_control(|control| self.apply(control, draft, before, now))?;
        if let Some(subject) = Subject::stored(&record.subject) {
            for usage in record.refilled.iter().filter(|usage| now < usage.expires) {
                self.use_again(subject, usage, now)?;
            }
        }
        self.refresh_app();
        Ok(())
    }

    fn use_again(&self, subject: Subject, usage: &Refilled, now: Millis) -> Result<(), Error> {
        let Some((balance_id, credited, overage)) = usage.balance else {
            return self.with_control(|control| charge(control, subject, usage));
        };
        // A balance refuses by itself. A charge to its count would be billed a second time.
        let period_end = usage.expires;
        // The store comes first, as only it has all that was used since the reset.
        self.with_control(|control| {
            let key = (subject, balance_id);
            // Any balance that was reset is later than an empty one, so this only reads.
            let mut balance = control.restore(&[(key, Balance::default())])?.remove(0);
            balance.move_to(period_end, now);
            balance.used += usage.used;
            balance.counted += usage.used;
            balance.overage += overage;
            control.restore(&[(key, balance)]).map(drop)
        })?;
        let Some(ledger) = &self.ledger else { return Ok(()) };
        let quota = Quota::new(&usage.rule, subject, balance_id);
        let used =
            Balance { period_end, used: usage.used, credited, overage, ..Balance::default() };
        let added = ledger.add_back(&mut *(self.control)(), quota, &used);
        added.map_err(|failure| Error::Store(self.failure_in_words(ledger, failure)))
    }
}

fn charge(control: &mut dyn Control, subject: Subject, usage: &Refilled) -> Result<(), Fault> {
    let Some(mut counter) = usage.counter.read(&usage.rule.as_str().into(), "") else {
        return Ok(());
    };
    if counter.limit.is_quota() {
        Arc::make_mut(&mut counter).limit.ends = WindowEnds([usage.expires, 0, 0]);
    }
    let charge = Charge::new(subject, &counter, 0).follow_up(Terms::Regardless, usage.used);
    control.charge(&mut Plan::from_iter([charge]))
}

/// Which kind of event the hosts raise.
fn action_for(restored: &[Entry], removed: &[Entry]) -> Action {
    let effect = |entries: &[Entry]| entries.first().map(|entry| entry.effect.clone());
    match (effect(restored), effect(removed)) {
        (Some(Effect::Ban { .. }), _) => Action::Ban,
        (_, Some(Effect::Ban { .. })) => Action::Unban,
        (Some(Effect::Allow), _) | (_, Some(Effect::Allow)) => Action::Allow,
        _ => Action::Override,
    }
}
