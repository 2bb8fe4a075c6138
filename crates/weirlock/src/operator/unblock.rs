//! Letting a subject back in: lifting what stops it, or refilling its quota.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use serde::Serialize;
use weirlock_core::{Counter, Subject, SubjectKind};

use super::changes::Draft;
use super::inquiry::Inquiry;
use super::{Blocker, Cause, Control, Operator};
use crate::Error;
use crate::control::audit::AuditRecord;
use crate::control::change::Action;
use crate::control::refusal::RefusalNote;
use crate::fault::Fault;
use crate::ledger::Quota;

/// What [`Operator::unblock`] did. It displays in plain words.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Unblocked {
    /// The blockers that the call lifted.
    pub lifted: Vec<Blocker>,
    /// The blockers that still stop the subject.
    pub remaining: Vec<Blocker>,
}

impl Operator {
    /// Lifts the subject's bans, any ban on a caller's address, its risk, and its used-up limits with
    /// a period of less than a day.
    ///
    /// Quotas of a day or more, and limits that other clients share, stay as they are. To refill a
    /// long quota, use [`Self::reset`].
    pub fn unblock(&self, subject: &str) -> Result<Unblocked, Error> {
        let asked = self.referenced(subject)?;
        let unblocked = self.with_control(|control| {
            let blocks = Inquiry::new(self, control, asked)?.blocks()?;
            let (mut lifted, kept): (Vec<_>, Vec<_>) =
                blocks.into_iter().partition(|b| b.can_unblock);
            lifted.iter().try_for_each(|block| self.lift(control, block))?;
            let mut remaining = Inquiry::new(self, control, asked)?.blocks()?;
            // The store has forgotten the latest headers with the risk, but the client will send them again.
            if remaining.iter().all(|block| block.cause != Cause::Headers) {
                remaining.extend(kept.into_iter().filter(|block| block.cause == Cause::Headers));
            }
            lifted.retain(|block| remaining.iter().all(|left| left.detail != block.detail));
            Ok(Unblocked { lifted, remaining })
        })?;
        self.refresh_app();
        Ok(unblocked)
    }

    /// Gives `subject` its full quota again, under every limit. This call lifts no ban, and
    /// changes no recorded usage.
    ///
    /// A range has a quota only under a rule that counts by `network`. Resetting a range that has
    /// used no such quota is an error.
    pub fn reset(&self, subject: &str) -> Result<(), Error> {
        self.refill(self.subject(subject)?).map(drop)
    }

    /// What `subject` has used of its limits of a day or more, in words.
    pub(super) fn long_usage(&self, subject: Subject) -> Result<Vec<String>, Error> {
        self.with_control(|control| {
            let mut counts =
                Inquiry::new(self, control, subject.into())?.all_counts(subject, subject)?;
            counts.dedup_by(|a, b| a.charge.is_same_as(&b.charge));
            counts.retain(|count| count.refilled().is_some_and(|usage| usage.used > 0));
            Ok(counts.iter().map(|count| count.usage().describe_use()).collect())
        })
    }

    /// Resets the subject's counts, and returns whether it had used any quota.
    pub(super) fn refill(&self, subject: Subject) -> Result<bool, Error> {
        if let Some(ledger) = &self.ledger {
            // A row that is posted after the reset would count as included.
            let _ = ledger.catch_up();
        }
        let mut quotas = Vec::new();
        let had_used = self.with_control(|control| {
            let mut inquiry = Inquiry::new(self, control, subject.into())?;
            let blocks = inquiry.blocks()?;
            let mut owners = vec![subject];
            // An account has a count at each address that its owner uses.
            if subject.kind() == SubjectKind::Account {
                for (note, _) in &inquiry.record(subject)?.refusals {
                    if let RefusalNote::Limit { subject, .. } = note {
                        owners.push(*subject);
                    }
                }
            }
            // Any tier's counts are forgotten, and those under the subject's own limits.
            let mut counters: Vec<_> = inquiry.catalog.counters().cloned().collect();
            let mut used = Vec::new();
            let mut balances = Vec::new();
            let mut audit = AuditRecord::of("reset", subject, "");
            let mut lost = Vec::new();
            let mut seen = BTreeSet::new();
            for &owner in &owners {
                for count in inquiry.all_counts(owner, owner)? {
                    used.extend(count.used().map(|_| count.charge.counter.id));
                    if let Some(usage) = count.used().filter(|usage| usage.used > 0)
                        && seen.insert((owner, count.charge.counter.id))
                    {
                        lost.push(usage.describe_use());
                        audit.refilled.extend(count.refilled());
                    }
                    if let Some(billing) = count.charge.billing().filter(|each| each.was_stored) {
                        used.extend(count.used().map(|_| billing.bill.balance_id));
                        balances.push(((owner, billing.bill.balance_id), billing.balance.clone()));
                        quotas.extend(Quota::of(&count.charge));
                    }
                    counters.push(count.charge.counter);
                }
            }
            let had_used = !used.is_empty();
            for owner in owners {
                forget(control, owner, &counters)?;
            }
            let now = control.now()?;
            balances.iter_mut().for_each(|(_, balance)| balance.reset(now));
            control.restore(&balances)?;
            if had_used {
                audit.replaced = (!lost.is_empty()).then(|| lost.join(", "));
                self.announce_reset(control, subject, used, "reset", audit)?;
            }
            for bar in blocks.iter().filter(|block| block.cause == Cause::BadCredentials) {
                self.lift(control, bar)?;
            }
            Ok(had_used)
        })?;
        self.tell_ledger(&quotas);
        self.refresh_app();
        if !had_used && self.is_range(subject) {
            return Err(Error::Argument(format!(
                "that has no effect: {subject} is a range, and each address in it has counts of \
                 its own. Reset those one by one, or allow the range for a while"
            )));
        }
        Ok(had_used)
    }

    fn lift(&self, control: &mut dyn Control, block: &Blocker) -> Result<(), Fault> {
        let Blocker { owner, cause, ref counter, is_for_risk, .. } = *block;
        if cause == Cause::Ban {
            return self.lift_ban(control, owner, "unblock").map(drop);
        }
        if is_for_risk {
            control.forgive(owner)?;
        }
        forget(control, owner, counter.as_slice())?;
        let mut audit = AuditRecord::of("unblock", owner, "");
        audit.rule.clone_from(&block.rule);
        audit.replaced = Some(block.detail.clone());
        if let Some(counter) = counter
            && cause != Cause::BadCredentials
        {
            return self.announce_reset(control, owner, vec![counter.id], cause, audit);
        }
        let action =
            if cause == Cause::BadCredentials { Action::LiftBar(owner) } else { Action::Unban };
        self.announce(control, action, format!("unban subject={owner} cause={cause}"), audit)
    }

    fn announce_reset(
        &self,
        control: &mut dyn Control,
        subject: Subject,
        counters: Vec<u64>,
        cause: impl fmt::Display,
        audit: AuditRecord,
    ) -> Result<(), Fault> {
        let message = format!("unban subject={subject} cause={cause}");
        self.announce(control, Action::Reset { subject, counters }, message, audit)
    }

    /// A change, even of no entry, makes each host drop its cached refusals.
    pub(super) fn announce(
        &self,
        control: &mut dyn Control,
        action: Action,
        message: String,
        audit: AuditRecord,
    ) -> Result<(), Fault> {
        let now = control.now()?;
        self.commit(control, Draft { removed: Vec::new(), action, message, audit }, now)
    }
}

fn forget(
    control: &mut dyn Control,
    owner: Subject,
    counters: &[Arc<Counter>],
) -> Result<(), Fault> {
    let ids: BTreeSet<_> = counters.iter().flat_map(|counter| counter.stored_ids()).collect();
    control.forget(owner, &Vec::from_iter(ids))
}

impl fmt::Display for Unblocked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lifted = self.lifted.iter().map(|block| format!("Lifted: {}.", block.detail));
        let remaining =
            self.remaining.iter().map(|block| format!("Still in force: {block}. {}", block.fix));
        let (start, end) = match (self.lifted.is_empty(), self.remaining.is_empty()) {
            (true, true) => {
                (Some("Nothing was changed, as nothing would stop the next request."), None)
            }
            (true, false) => (Some("Nothing was changed."), None),
            (false, is_clear) => (None, is_clear.then_some("The next request would pass.")),
        };
        let lines = start.map(String::from).into_iter().chain(lifted).chain(remaining);
        f.write_str(&lines.chain(end.map(String::from)).collect::<Vec<_>>().join("\n"))
    }
}
