//! Limits outside HTTP: jobs, outgoing calls, messages.

use std::future::IntoFuture;
use std::hash::{BuildHasher, RandomState};
use std::pin::Pin;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use weirlock_core::text::quoted;
use weirlock_core::{MAX_AMOUNT, Rule, Subject, Visit};

use crate::door::Progress;
use crate::{Decision, Error, Shield};

/// A charge that is about to be made: see [`Shield::check`].
#[derive(Debug, Clone, Copy)]
#[must_use = "nothing is charged until this is awaited, or `blocking` is called"]
pub struct Check<'a> {
    shield: &'a Shield,
    limit: &'a str,
    subject: &'a str,
    name: &'a str,
    cost: u64,
    max_wait: Duration,
}

impl<'a> Check<'a> {
    pub(crate) fn new(shield: &'a Shield, limit: &'a str, subject: &'a str) -> Self {
        Self { shield, limit, subject, name: limit, cost: 1, max_wait: Duration::ZERO }
    }

    /// Charges this much in place of 1. A cost of 0 only looks.
    pub fn cost(self, cost: u64) -> Self {
        Self { cost, ..self }
    }

    /// Keeps the count under this name in place of the limit's text, so that it survives a change
    /// of the amount, and is shared with a rule of that name.
    pub fn name(self, name: &'a str) -> Self {
        Self { name, ..self }
    }

    /// Lets a charge that would fit within this time take its place in line, and returns only when
    /// its turn has come. So calls from all workers are paced at a token bucket's steady rate.
    ///
    /// If it is awaited, the waiting needs Tokio's timer.
    pub fn max_wait(self, max_wait: Duration) -> Self {
        Self { max_wait, ..self }
    }

    /// Waits for the decision on this thread, for the store's deadline and `max_wait` at most.
    pub fn blocking(self) -> Result<Decision, Error> {
        let decision = self.shield.wait(self.begin()?);
        std::thread::sleep(decision.delay);
        Ok(decision)
    }

    #[doc(hidden)]
    pub fn begin(self) -> Result<Progress, Error> {
        if self.cost > MAX_AMOUNT {
            return Err(Error::Argument(format!("a cost is {MAX_AMOUNT} at most")));
        }
        let (rule, policy) = (self.rule()?, self.shield.0.source.refreshed(&self.shield.0.host));
        let subject = Subject::of(self.subject, policy.ipv6_prefix);
        let mut visit = Visit::outside_http(policy, subject, self.cost).into();
        Ok(self.shield.begin(&mut visit, None, [&*rule].into_iter()))
    }

    fn rule(self) -> Result<Arc<Rule>, Error> {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        let key = HASHER.hash_one((self.name, self.limit, self.max_wait));
        self.shield.0.checks.get_or_insert_with(&key, || {
            if self.name != self.limit
                && (self.name.is_empty() || self.name.contains(char::is_control))
            {
                return Err(Error::Argument(format!("{} can't be a name", quoted(self.name))));
            }
            let max_wait = self.max_wait.as_millis().try_into().unwrap_or(u64::MAX);
            let rule = Rule::new(self.name, self.limit).and_then(|r| r.with_max_wait(max_wait));
            rule.map(Arc::new).map_err(|mistake| Error::Argument(mistake.within(self.limit)))
        })
    }
}

impl<'a> IntoFuture for Check<'a> {
    type Output = Result<Decision, Error>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send + 'a>>;

    /// The future works on any runtime.
    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let decision = self.shield.finish(self.begin()?).await;
            if !decision.delay.is_zero() {
                tokio::time::sleep(decision.delay).await;
            }
            Ok(decision)
        })
    }
}
