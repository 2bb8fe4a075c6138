//! Keeps the counts of long limits (an hour or more) correct through an outage of Redis.
//!
//! While Redis answers, the host notes each count's usage. In an outage, the fallback continues
//! from that note, and what it admits becomes a [debt](crate::host::debts).

use weirlock_core::time::HOUR;
use weirlock_core::{Charge, Companion, Outcome, Plan, Step, SubjectKind, Terms, Usage};

use crate::host::Host;

/// An address's usage is noted only once it reaches 1/20 of its limit. Otherwise every visitor
/// would take room in the table.
const ADDRESS_SHARE: u64 = 20;

fn is_long(charge: &Charge) -> bool {
    charge.counter.limit.period.millis >= HOUR
}

/// Each long charge, with what the store has taken for it and the usage that this has left.
fn long_charges<'a>(
    plan: &'a Plan,
    outcome: &'a Outcome,
) -> impl Iterator<Item = (&'a Charge, u64, Usage)> {
    plan.with(outcome).filter(|(charge, _)| is_long(charge)).map(|(charge, usage)| {
        let is_made = plan.due(outcome).any(|(due, _)| due.is_same_as(charge));
        let taken = if is_made { charge.taken(usage, outcome.now) } else { 0 };
        (charge, taken, charge.counter.limit.charge(usage, outcome.now, taken))
    })
}

/// Notes the usage that Redis has reported.
pub(super) fn note_usage(host: &Host, plan: &Plan, outcome: &Outcome) {
    for (Charge { subject, counter, .. }, _, usage) in long_charges(plan, outcome) {
        let load = counter.limit.load(usage, outcome.now);
        if load * ADDRESS_SHARE >= counter.limit.capacity || subject.kind() != SubjectKind::Address
        {
            let id = counter.id_of(Companion::LastSeen);
            let lasts = usage.expires.saturating_sub(outcome.now);
            let _ = host.table.keep_minor_note(*subject, id, load, lasts, host.clock.now());
        }
    }
}

/// Copies the balances that say more than their counts do.
pub(super) fn note_balances(host: &Host, plan: &Plan, outcome: &Outcome) {
    if plan.charges.iter().all(|charge| charge.billing().is_none()) {
        return;
    }
    for (charge, taken, usage) in long_charges(plan, outcome) {
        let Some((billing, balance)) = charge.billing().zip(charge.balance_after(taken)) else {
            continue;
        };
        let key = (charge.subject, billing.bill.balance_id);
        if balance.included() != usage.used || !balance.lots.is_empty() || balance.reset_at > 0 {
            let _ = host.table.restore_balance(key, &balance, host.clock.now());
        }
    }
}

/// Brings the fallback's counts for `plan` to the usage that was noted, once.
pub(super) fn resume(host: &Host, plan: &Plan) {
    for charge in plan.charges.iter().filter(|charge| is_long(charge)) {
        let id = charge.counter.id_of(Companion::LastSeen);
        let now = host.clock.now();
        let Ok(Some(note)) = host.table.take_note(charge.subject, id, now) else { continue };
        let load = charge.counter.limit.left_of(note.value, note.until.saturating_sub(now));
        let _ = host.table.forget(charge.subject, &[charge.counter.id]);
        let _ = host
            .table
            .decide(&mut Plan::from_iter([charge.follow_up(Terms::Regardless, load)]), now);
    }
}

/// Records what the fallback has charged to long limits as debts, or takes its refunds off them.
pub(super) fn owe(host: &Host, plan: &Plan, outcome: &Outcome) {
    let mut payments = Vec::new();
    for (charge, taken, _) in long_charges(plan, outcome) {
        let limit = charge.counter.limit;
        match charge.terms {
            Terms::Refund(at) if limit.window_end(at) == limit.window_end(outcome.now) => {
                host.forgive(charge);
            }
            _ if taken > 0 => payments.push(charge.next_step(Step::Pay, taken)),
            _ => {}
        }
    }
    host.owe(&mut payments);
}
