//! Defences against guessing API keys, and against guessing passwords from many addresses.
//!
//! Both defences must act before the store is asked about a request. So each host keeps the store's
//! latest answer for each count as a note in its table. A host hears of an attack only with the
//! answer to a failure that it reports, so it lets its first request of the attack through.

mod bar;
mod guard;

use std::sync::Arc;

use weirlock_core::abuse::bots::Surge;
use weirlock_core::text::quoted;
use weirlock_core::{Charge, Limit, Outcome, Plan, Subject, Usage};

pub(crate) use self::bar::{Bar, Credentials};
pub(crate) use self::guard::Unconfirmed;
pub use self::guard::{Attempt, LoginGuard};
use crate::charging::Decider;
use crate::host::Host;
use crate::host::notes::SurgeState;
use crate::telemetry::events::EventKind;

/// How many of one address's failures count towards a surge, in each period and on each host.
const FAILURES_PER_ADDRESS: u64 = 5;

pub(crate) struct LoginDefence {
    decider: Arc<Decider>,
}

/// How a request to a login route has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Login {
    Failed,
    /// The request was challenged because of a surge, so no password was tried.
    Challenged,
    Succeeded {
        has_pass: bool,
    },
}

impl LoginDefence {
    pub(crate) fn new(decider: &Arc<Decider>) -> Self {
        Self { decider: Arc::clone(decider) }
    }

    pub(crate) fn is_surging(&self, surge: &Surge) -> bool {
        self.decider.host.is_surging(surge)
    }

    pub(crate) fn count_login(&self, surge: &Surge, address: Subject, login: Login) {
        // One address must not cause a surge alone, so only a few of its failures count. Nor can it
        // keep a surge going with challenges that it never solves.
        let costs = if let Login::Succeeded { has_pass } = login {
            // A client with a pass was challenged on its first try, which counted as a failure. A
            // second success cancels that failure out.
            [0, 1 + u64::from(has_pass), 0]
        } else {
            let max = if login == Login::Failed { FAILURES_PER_ADDRESS } else { 1 };
            if !self.decider.host.count_failed_login(surge, address, max) {
                return;
            }
            [1, 0, 1]
        };
        let charges = surge.counters.iter().zip(costs);
        let plan = charges.map(|(counter, cost)| Charge::new(Subject::global(), counter, cost));
        let plan = plan.collect();
        let surge = surge.clone();
        let host = Arc::clone(&self.decider.host);
        self.decider.count(plan, move |plan, outcome| review_surge(&host, &surge, &plan, &outcome));
    }
}

/// Starts or ends a surge. Attacks come in waves, so a surge ends only when failures fall to a
/// quarter of the threshold. For a while after that, half of the threshold starts it again.
fn review_surge(host: &Host, surge: &Surge, plan: &Plan, outcome: &Outcome) {
    let usages: Vec<_> = after(plan, outcome).map(|(_, usage)| usage).collect();
    let limit = surge.threshold;
    let [failures, successes, in_all] = [0, 1, 2].map(|i| limit.load(usages[i], outcome.now));
    let calm = Limit { capacity: limit.amount / 4, ..limit };
    let state = host.surge(surge);
    let threshold = match state {
        SurgeState::Ongoing => calm.capacity,
        SurgeState::Recent => limit.amount / 2,
        SurgeState::None => limit.amount,
    };
    if failures <= successes || in_all <= threshold {
        if state == SurgeState::Ongoing {
            host.record_surge(&surge.route, None);
            host.end_surge(surge);
        }
        return;
    }
    if state != SurgeState::Ongoing {
        let route = quoted(&surge.route);
        let message = format!("surge route={route} failures={failures} successes={successes}");
        host.events.emit(EventKind::Surge, message);
    }
    let lasts = calm.wait(usages[2], outcome.now, 0);
    host.prolong_surge(surge, lasts.unwrap_or(0));
    host.record_surge(&surge.route, lasts);
}

/// Each charge, with its usage after the plan has run.
fn after<'a>(plan: &'a Plan, outcome: &'a Outcome) -> impl Iterator<Item = (&'a Charge, Usage)> {
    let was_made = plan.obstacle(outcome, false).is_none();
    plan.with(outcome).map(move |(charge, usage)| {
        let cost = if was_made { charge.cost } else { 0 };
        (charge, charge.counter.limit.charge(usage, outcome.now, cost))
    })
}
