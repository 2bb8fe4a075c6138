//! Caches a remote store's refusals, so that a flood of refused requests rarely reaches the store.
//!
//! An entry lasts until the refusal ends, and for one second at most, so an unban needs no
//! broadcast. An entry is for one whole plan, because another route may need a longer
//! `Retry-After`.

use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use quick_cache::sync::Cache;
use weirlock_core::abuse::ban::{MAX_COUNT, Refusal};
use weirlock_core::abuse::risk::Scoring;
use weirlock_core::time::{MINUTE, Millis, SECOND};
use weirlock_core::{Outcome, Plan, Subject};

use super::{Answer, Callback, Found, Purpose, Query, Store};
use crate::host::Host;
use crate::runtime::per_process::PerProcess;

const CAPACITY: usize = 16_384;
const MAX_PLANS_UNDER_A_BAN: u64 = 8;

pub(super) struct RefusalCache<S> {
    inner: S,
    host: Arc<Host>,
    refusals: PerProcess<Arc<Refusals>>,
}

impl<S> RefusalCache<S> {
    pub(super) fn new(inner: S, host: &Arc<Host>) -> Self {
        Self { inner, host: Arc::clone(host), refusals: PerProcess::new() }
    }

    fn with<T>(&self, work: impl FnOnce(&Arc<Refusals>) -> T) -> T {
        self.refusals.with(|| Arc::new(Refusals::new(&self.host)), work)
    }
}

impl<S: Store> Store for RefusalCache<S> {
    fn start(&self) {
        self.inner.start();
    }

    fn is_ready(&self) -> bool {
        self.inner.is_ready()
    }

    fn decide_now(&self, query: &mut Query, now: Millis) -> Option<Answer> {
        let recall = || self.with(|refusals| refusals.recall(&mut query.plan, now));
        let Some((outcome, age)) = (query.purpose == Purpose::Decide).then(recall).flatten() else {
            return self.inner.decide_now(query, now);
        };
        query.plan.tighten(&outcome.risk);
        Some(Ok(Found { age, ..outcome.into() }))
    }

    fn submit(&self, batch: Vec<(Box<Query>, Callback)>) {
        let observe = |(query, callback): (Box<Query>, Callback)| -> (Box<Query>, Callback) {
            let refusals = self.with(Arc::clone);
            let observed = move |query: Box<Query>, answer: Answer| {
                if let (Purpose::Decide, Ok(found)) = (query.purpose, &answer) {
                    refusals.learn(&query.plan, &found.outcome);
                }
                callback(query, answer);
            };
            (query, Box::new(observed))
        };
        self.inner.submit(batch.into_iter().map(observe).collect());
    }

    fn finish(&self) {
        self.inner.finish();
    }
}

struct Refusals {
    host: Arc<Host>,
    cache: Cache<u64, Arc<CachedRefusal>>,
    hasher: RandomState,
    /// While nobody has been refused lately, nothing is looked up.
    latest: AtomicU64,
}

struct CachedRefusal {
    outcome: Outcome,
    /// On this host's clock.
    learnt_at: Millis,
    lasts: Millis,
    /// How often it has been repeated, and its age the last time.
    repeats: AtomicU64,
    last_age: AtomicU64,
}

impl CachedRefusal {
    /// `None` if it has expired.
    fn age(&self, now: Millis) -> Option<Millis> {
        now.checked_sub(self.learnt_at).filter(|&age| age < self.lasts)
    }
}

impl Refusals {
    fn new(host: &Arc<Host>) -> Self {
        Self {
            host: Arc::clone(host),
            cache: Cache::new(CAPACITY),
            hasher: Default::default(),
            latest: Default::default(),
        }
    }

    /// Remembers `outcome` if it is a refusal.
    fn learn(&self, plan: &Plan, outcome: &Outcome) {
        let (key, wait) = match (outcome.ban, plan.ban_check, plan.obstacle(outcome, false)) {
            (Some(ban), Some(ban_check), _) => {
                (self.ban_key(ban_check.client), ban.until - outcome.now)
            }
            _ if plan.challenges(outcome, false) => (self.key(plan), SECOND),
            // What is held may be given back at any moment.
            (_, _, Some((charge, wait))) if charge.hold.is_none() => (self.key(plan), wait),
            _ => return,
        };
        let outcome = Outcome { ban_is_new: false, ..outcome.clone() };
        let now = self.host.clock.now();
        let cached = CachedRefusal {
            outcome,
            learnt_at: now,
            lasts: wait.min(SECOND),
            repeats: Default::default(),
            last_age: Default::default(),
        };
        let is_a_ban = cached.outcome.ban.is_some();
        let cached = Arc::new(cached);
        if is_a_ban {
            self.cache.insert(self.key(plan), Arc::clone(&cached));
        }
        if !(is_a_ban && self.cache.get(&key).is_some_and(|known| known.age(now).is_some())) {
            self.cache.insert(key, cached);
        }
        self.latest.store(now, Relaxed);
    }

    /// The cached refusal for `plan`, and its age. If an entry has just expired, the plan reports
    /// to the store how many requests the entry refused. Otherwise those requests would earn no
    /// strikes.
    fn recall(&self, plan: &mut Plan, now: Millis) -> Option<(Outcome, Millis)> {
        if now.abs_diff(self.latest.load(Relaxed)) > MINUTE {
            return None;
        }
        let key = self.key(plan);
        if let Some(ban) = plan.ban_check.and_then(|w| self.cache.get(&self.ban_key(w.client)))
            && let Some(age) = ban.age(now)
        {
            return self.recall_ban(key, &ban, age, now);
        }
        if plan.scoring.as_ref().is_some_and(Scoring::is_weighty) {
            return None;
        }
        let cached = self.cache.get(&key)?;
        if let Some(age) = cached.age(now) {
            cached.repeats.fetch_add(1, Relaxed);
            cached.last_age.store(age, Relaxed);
            return Some((cached.outcome.clone(), age));
        }
        self.cache.remove(&key);
        let count = cached.repeats.swap(0, Relaxed).min(MAX_COUNT);
        if let (1.., Some(first), Some(ban_check)) =
            (count, plan.refusal(&cached.outcome), &mut plan.ban_check)
        {
            ban_check.unreported =
                Some(Refusal { at: first.at + cached.last_age.load(Relaxed), count, ..first });
        }
        None
    }

    /// A banned client is also told how long its plan's limits will refuse it. So its first few plans
    /// each reach the store, and any others get the ban alone.
    fn recall_ban(
        &self,
        plan_key: u64,
        ban: &CachedRefusal,
        age: Millis,
        now: Millis,
    ) -> Option<(Outcome, Millis)> {
        if let Some(own) = self.cache.get(&plan_key)
            && own.outcome.ban.is_some()
            && let Some(age) = own.age(now)
        {
            return Some((own.outcome.clone(), age));
        } else if ban.repeats.fetch_add(1, Relaxed) < MAX_PLANS_UNDER_A_BAN {
            return None;
        }
        Some((Outcome { usages: Default::default(), ..ban.outcome.clone() }, age))
    }

    /// Cache keys change whenever the manual entries do, because the change may have been an unban.
    fn ban_key(&self, client: Subject) -> u64 {
        self.hasher.hash_one((client, self.host.entries.version()))
    }

    fn key(&self, plan: &Plan) -> u64 {
        let mut hasher = self.hasher.build_hasher();
        self.host.entries.version().hash(&mut hasher);
        for charge in &plan.charges {
            let counter = &charge.counter;
            let numbers = [counter.id, counter.limit.amount, counter.limit.capacity, charge.cost];
            charge.is_overdraft().hash(&mut hasher);
            (charge.subject, numbers, charge.shadow, charge.terms).hash(&mut hasher);
        }
        plan.ban_check.map(|ban_check| ban_check.client).hash(&mut hasher);
        plan.scoring
            .as_ref()
            .map(|s| (s.client, s.mark, s.challenge_at, s.ignores_logins))
            .hash(&mut hasher);
        hasher.finish()
    }
}
