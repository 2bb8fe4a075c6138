//! The login guard: attempts are charged before the password is checked, and refunded on success.

use std::sync::{Arc, LazyLock, OnceLock};

use weirlock_core::abuse::risk::Scoring;
use weirlock_core::text::Mistake;
use weirlock_core::time::DAY;
use weirlock_core::{Charge, Counter, Hold, Limits, Mode, Plan, Planner, Subject};

use crate::Error;
use crate::charging::open_charges::OpenCharges;
use crate::charging::{Decided, Decider, Pending};
use crate::control::refusal::RefusalNote;
use crate::control::rules::{PublishedRule, RuleKind};
use crate::host::Host;
use crate::host::typos::Typo;

/// Counts an account's successful logins from one address. Each is remembered for 15 days.
static SUCCESSES: LazyLock<Arc<Counter>> = LazyLock::new(|| {
    let limits = counters("known address", "1000000000/15 days sliding-window");
    limits.expect("the limit is valid").remove(0)
});

fn counters(name: &str, limits: &str) -> Result<Vec<Arc<Counter>>, Mistake> {
    let resolved = limits.parse::<Limits>().and_then(|limits| limits.resolve(None));
    let resolved = resolved.map_err(|m| Mistake { message: m.within(limits), span: None })?;
    Ok(Counter::built_in(name, "default", &resolved))
}

/// Limits on failed logins, for each account and for each address.
#[derive(Debug)]
pub struct LoginGuard {
    per_account: Vec<Arc<Counter>>,
    per_address: Vec<Arc<Counter>>,
}

/// One try at one account's password.
pub struct Attempt {
    decider: Arc<Decider>,
    open: Arc<OpenCharges>,
    plan: Plan,
    account: Subject,
    /// The account and the address together.
    pair: Subject,
    /// What takes a failed login out of the client's risk.
    forgiveness: Option<Scoring>,
    /// What the attempt is if it fails, once it is charged.
    typo: OnceLock<Typo>,
}

/// An attempt that is a typo if this is dropped before it is confirmed.
pub(crate) struct Unconfirmed {
    host: Arc<Host>,
    pair: Subject,
    typo: Option<Typo>,
}

impl Unconfirmed {
    pub(crate) fn confirm(&mut self) {
        self.typo = None;
    }
}

impl Drop for Unconfirmed {
    fn drop(&mut self) {
        if let Some(typo) = &self.typo {
            self.host.add_typo(self.pair, typo);
        }
    }
}

impl LoginGuard {
    /// A guard whose counts are kept under `name`.
    pub fn new(name: &str, per_account: &str, per_address: &str) -> Result<Self, Error> {
        Ok(Self {
            per_account: counters(&format!("{name} per account"), per_account)?,
            per_address: counters(&format!("{name} per address"), per_address)?,
        })
    }

    /// The name and the limit of each of its counts.
    pub fn rules(&self) -> Vec<(String, String)> {
        let all = self.per_account.iter().chain(&self.per_address);
        all.map(|counter| (counter.rule.to_string(), counter.limit.to_string())).collect()
    }

    /// Prepares an attempt on the account with this name, and charges nothing yet. If `is_allowed`,
    /// the address is exempt, and the attempt is never charged.
    pub(crate) fn attempt(
        &self,
        decider: &Arc<Decider>,
        planner: &Planner,
        is_allowed: bool,
        name: &str,
    ) -> Attempt {
        let policy = planner.policy();
        let address = planner.address();
        for counters in [&self.per_account, &self.per_address] {
            let limits: Vec<_> = counters.iter().map(|c| (c.id, c.limit.amount)).collect();
            let rule = || PublishedRule::of_counters(counters, RuleKind::LoginGuard, policy.mode);
            decider.host.publish_in_use(limits, || Vec::from_iter(rule()));
        }
        let account = Subject::account(name);
        let charge = |subject, counter| Charge {
            hold: Some(Hold::Refundable),
            shadow: policy.mode == Mode::Shadow,
            on_store_error: policy.on_store_error,
            ..Charge::new(subject, counter, 1)
        };
        let of_address = self.per_address.iter().map(|counter| charge(address, counter));
        let charges = of_address.chain(self.per_account.iter().map(|c| charge(account, c)));
        Attempt {
            decider: Arc::clone(decider),
            open: OpenCharges::new(decider),
            plan: if is_allowed { Plan::default() } else { charges.collect() },
            account,
            pair: Subject::of(&format!("{account} at {address}"), 128),
            forgiveness: planner.forgiveness(),
            typo: OnceLock::new(),
        }
    }
}

impl Attempt {
    /// Charges the attempt. This blocks the thread for up to two calls to the store.
    ///
    /// An allowed attempt's decision has no quota, because the numbers would tell a stranger about
    /// the account.
    pub fn decide(&self) -> Decided {
        let mut plan = self.plan.clone();
        // Attempts from an address where the owner has logged in have their own count, so that
        // strangers can't lock the owner out.
        let was_known = !plan.is_empty() && self.is_from_a_known_address();
        if was_known {
            let of_account = plan.charges.iter_mut().filter(|c| c.subject == self.account);
            of_account.for_each(|charge| charge.subject = self.pair);
        }
        if plan.is_empty() {
            return Decided::default();
        }
        let open = Some(Arc::clone(&self.open));
        let now = self.decider.host.clock.now();
        let of_pair = plan.charges.iter().filter(|charge| charge.subject == self.pair);
        let of_pair: Vec<_> = of_pair.map(|charge| charge.counter.id).collect();
        let Decided { mut decision, misfits, receipt, .. } =
            self.decider.decide(plan, open, now).unwrap_or_else(Pending::wait);
        // Leave a note, or `why` could not find the addresses that have their own count.
        if decision.quota.as_ref().is_some_and(|quota| quota.remaining() == 0) {
            for counter in of_pair {
                let note = RefusalNote::Limit { subject: self.pair, counter, cost: 1 };
                self.decider.host.record_refusal(self.account, &note, DAY);
            }
        }
        if decision.is_allowed() {
            decision.quota = None;
            if decision.shadow_verdict.is_none() {
                let scored = self.forgiveness.as_ref().map(|scoring| scoring.client);
                self.typo.get_or_init(|| Typo { at: receipt.at, was_known, scored });
            }
        }
        Decided { misfits, ..decision.into() }
    }

    /// Refunds the attempt and the typos before it, and remembers the address. This never waits for the store.
    pub fn succeeded(&self) {
        self.open.settle(|_, _| Some(0));
        if !self.plan.is_empty() {
            self.decider.count(self.successes(1), |_, _| {});
        }
        self.decider.host.take_typos(self.pair).iter().for_each(|typo| self.forgive(typo));
    }

    /// What records the attempt as a typo, if it was charged.
    pub(crate) fn unconfirmed(&self) -> Option<Box<Unconfirmed>> {
        let typo = Some(*self.typo.get()?);
        Some(Unconfirmed { host: Arc::clone(&self.decider.host), pair: self.pair, typo }.into())
    }

    fn forgive(&self, typo: &Typo) {
        let mut plan: Plan = self.plan.charges.iter().map(|c| c.refund(typo.at)).collect();
        if typo.was_known {
            let of_account = plan.charges.iter_mut().filter(|c| c.subject == self.account);
            of_account.for_each(|charge| charge.subject = self.pair);
        }
        if let Some(client) = typo.scored {
            plan.scoring = self.forgiveness.clone().map(|scoring| Scoring { client, ..scoring });
        }
        self.decider.count(plan, |_, _| {});
    }

    fn is_from_a_known_address(&self) -> bool {
        let answer = self.decider.count_blocking(self.successes(0));
        answer.is_some_and(|(_, outcome)| SUCCESSES.limit.load(outcome.usages[0], outcome.now) > 0)
    }

    fn successes(&self, cost: u64) -> Plan {
        Plan::from_iter([Charge::new(self.pair, &SUCCESSES, cost)])
    }
}
