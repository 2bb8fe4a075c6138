//! Defences against guessing: of API keys, and of passwords from many addresses.
//!
//! Both must act before the store is asked about a request. So each count's latest answer is kept
//! as a note in the host's table, and a host learns of an attack from its own first part in it.

mod guard;

use weirlock_core::bots::Surge;
use weirlock_core::text::quoted;
use weirlock_core::time::{DAY, Millis};
use weirlock_core::{Charge, Limit, Mode, Outcome, Plan, Subject, Usage};
use weirlock_table::Note;

pub use self::guard::{Attempt, LoginGuard};
use crate::Shield;
use crate::events::EventKind;
use crate::visit::Visit;

/// The note that bars an address. It is about all of the `bad_credentials` limits together.
pub(crate) const BAR: u64 = 0;

impl Shield {
    /// Takes note that the request's credential is wrong. Call it before `begin`.
    #[doc(hidden)]
    pub fn bad_credential(&self, visit: &mut Visit) {
        visit.core.note_login(true);
        let (Some(bots), address) = (&visit.policy().bots, visit.address()) else { return };
        let plan: Plan = bots.bad_credentials.iter().map(|c| Charge::new(address, c, 1)).collect();
        if bots.mode == Mode::Shadow || plan.is_empty() || self.is_off() {
            return;
        }
        self.0.note_limits(&plan, self.0.host.clock.now());
        self.report(plan, move |shield, plan, outcome| {
            let waits = after(&plan, &outcome).filter_map(|(c, usage)| c.wait(usage, outcome.now));
            if let Some(wait) = waits.max() {
                shield.set_note(address, BAR, Some((0, wait.min(DAY))));
            }
        });
    }

    /// For how long the address is barred.
    pub(crate) fn bar(&self, visit: &Visit, now: Millis) -> Option<Millis> {
        visit.policy().bots.as_ref().filter(|bots| bots.mode == Mode::Enforce)?;
        Some(self.note(visit.address(), BAR)?.until.saturating_sub(now))
    }

    pub(crate) fn count_login(&self, surge: &Surge, failed: bool, has_pass: bool) {
        // A person's first try met the challenge and counted as a failure, so it is made up for.
        let costs = if failed { [1, 0, 1] } else { [0, 1 + u64::from(has_pass), 0] };
        let charges = surge.counters.iter().zip(costs);
        let plan = charges.map(|(counter, cost)| Charge::new(Subject::global(), counter, cost));
        let (plan, surge) = (plan.collect(), surge.clone());
        self.report(plan, move |shield, plan, outcome| {
            let usages: Vec<_> = after(&plan, &outcome).map(|(_, usage)| usage).collect();
            let (limit, now) = (surge.threshold, outcome.now);
            let [failures, successes, in_all] =
                [0, 1, 2].map(|index| limit.load(usages[index], now));
            // It ends only at a quarter of the rate at which it begins: attacks come in waves.
            let (calm, was_on) =
                (Limit { capacity: limit.amount / 4, ..limit }, shield.is_surging(&surge));
            let is_on =
                failures > successes && in_all > if was_on { calm.capacity } else { limit.amount };
            if is_on && !was_on {
                let route = quoted(&surge.route);
                let message =
                    format!("surge route={route} failures={failures} successes={successes}");
                shield.0.host.events.emit(EventKind::Surge, message);
            }
            let lasts = is_on.then(|| calm.wait(usages[2], now, 0)).flatten();
            shield.set_note(Subject::global(), surge.counters[0].id, lasts.map(|lasts| (0, lasts)));
        });
    }

    pub(crate) fn is_surging(&self, surge: &Surge) -> bool {
        self.note(Subject::global(), surge.counters[0].id).is_some()
    }

    pub(crate) fn note(&self, subject: Subject, id: u64) -> Option<Note> {
        self.0.host.table.note(subject, id, self.0.host.clock.now()).ok().flatten()
    }

    /// Sets a note to a value for a time. One that is lost is set again by the next answer.
    pub(crate) fn set_note(&self, subject: Subject, id: u64, note: Option<(u64, Millis)>) {
        let now = self.0.host.clock.now();
        let note = note.map(|(value, lasts)| Note { value, until: now + lasts });
        let _ = self.0.host.table.set_note(subject, id, note, now);
    }
}

/// Each charge, beside the usage that the plan has left.
fn after<'a>(plan: &'a Plan, outcome: &'a Outcome) -> impl Iterator<Item = (&'a Charge, Usage)> {
    let was_made = plan.obstacle(outcome, false).is_none();
    plan.with(outcome).map(move |(charge, usage)| {
        let cost = if was_made { charge.cost } else { 0 };
        (charge, charge.counter.limit.charge(usage, outcome.now, cost))
    })
}
