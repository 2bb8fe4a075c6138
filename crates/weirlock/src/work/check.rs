//! Limits outside HTTP: jobs, outgoing calls, messages.

use std::cell::RefCell;
use std::future::IntoFuture;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use weirlock_core::time::SECOND;
use weirlock_core::{Charge, MAX_AMOUNT, Mode, Rule, Subject, SubjectKind};

use super::{Origin, Work};
use crate::visit::{Input, Visit, Who};
use crate::{Decision, Error, Shield};

thread_local! {
    static LAST: RefCell<Option<LastCheck>> = const { RefCell::new(None) };
}

/// This thread's last check on the normal path. Another like it may take the fast path, but only in
/// the same second, because the normal path also keeps the background work going.
struct LastCheck {
    limit: String,
    rule: Arc<Rule>,
    /// Says which shield has made it.
    epoch: u64,
    second: u64,
}

/// A limit check that has not run yet. [`Shield::check`] returns it.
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

impl Shield {
    /// Charges `subject`, such as `user:42`, against `limit`, such as `10/minute`. Use it for work
    /// outside HTTP: jobs, outgoing calls or messages.
    ///
    /// Await the result, or call [`Check::blocking`] on it. A refusal is an `Ok` decision, so test
    /// [`Decision::is_allowed`].
    pub fn check<'a>(&'a self, limit: &'a str, subject: &'a str) -> Check<'a> {
        Check { shield: self, limit, subject, name: limit, cost: 1, max_wait: Duration::ZERO }
    }
}

impl<'a> Check<'a> {
    /// Sets the cost, which is 1 by default. A cost of 0 reads the limit, and charges nothing.
    pub fn cost(self, cost: u64) -> Self {
        Self { cost, ..self }
    }

    /// Sets the name under which the count is kept. The default name is the limit's text.
    ///
    /// A named count survives a change of the amount, as from `10/minute` to `20/minute`. It is
    /// also shared with a rule of the same name.
    pub fn name(self, name: &'a str) -> Self {
        Self { name, ..self }
    }

    /// Waits up to `max_wait` for the limit to have room, instead of being refused at once. The
    /// check returns when its turn has come, so calls from all workers are paced to fit the
    /// limit. The shortest limit is then a token bucket, unless it names an algorithm.
    ///
    /// If you await the check, the wait needs Tokio's timer.
    pub fn max_wait(self, max_wait: Duration) -> Self {
        Self { max_wait, ..self }
    }

    /// Runs the check, and blocks this thread for at most `store_timeout` plus `max_wait`.
    pub fn blocking(self) -> Result<Decision, Error> {
        if let Some(decision) = self.repeated() {
            return Ok(decision);
        }
        let (work, input) = self.work()?;
        Ok(work.decide_blocking(input))
    }

    fn work(self) -> Result<(Work<'static>, Input), Error> {
        let (visit, input) = self.begin()?;
        Ok((Work { visit, origin: Origin::default() }, input))
    }

    /// The decision, if the store admits the check at once, and no ban, override or other setting
    /// could change the result.
    #[inline]
    fn shortcut(self, last: &LastCheck) -> Option<Decision> {
        let engine = &*self.shield.0;
        let counter = last.rule.only_counter()?;
        let policy = engine.source.caught_up(&engine.host);
        let is_plain = ((1..=MAX_AMOUNT).contains(&self.cost) && self.max_wait.is_zero())
            && (policy.ban.is_none() && policy.mode == Mode::Enforce && policy.timezone.is_none())
            && (engine.host.entries.is_unused() && !engine.decider.is_off())
            && !engine.decider.held_rules.has(counter.rule_id);
        if !is_plain {
            return None;
        }
        let subject = Subject::of(self.subject, policy.ipv6_prefix);
        if subject.kind() == SubjectKind::Address && policy.has_lists() {
            return None;
        }
        engine.decider.admit(Charge::new(subject, counter, self.cost), last.second)
    }
}

/// For a door that waits for a [`Check`] in its own way.
pub trait CheckSteps {
    /// The fast path for a check with the same limit and name as this thread's last one, which is
    /// the common case. `None` means that the check must take the normal path.
    fn repeated(self) -> Option<Decision>;

    /// The normal path: the visit that makes the check, and its first input.
    fn begin(self) -> Result<(Visit, Input), Error>;
}

impl CheckSteps for Check<'_> {
    #[inline]
    fn repeated(self) -> Option<Decision> {
        LAST.with_borrow(|last| {
            let last = last.as_ref()?;
            let is_alike = last.limit == self.limit
                && last.rule.name() == self.name
                && last.epoch == self.shield.0.checks.epoch();
            if is_alike { self.shortcut(last) } else { None }
        })
    }

    fn begin(self) -> Result<(Visit, Input), Error> {
        if self.cost > MAX_AMOUNT {
            return Err(Error::Argument(format!("a cost is {MAX_AMOUNT} at most")));
        }
        let engine = &self.shield.0;
        let rule = engine.checks.get(self.name, self.limit, self.max_wait)?;
        engine.expect_check(&rule);
        LAST.with_borrow_mut(|last| {
            let same = last.take().filter(|last| Arc::ptr_eq(&last.rule, &rule));
            *last = Some(LastCheck {
                limit: same.map_or_else(|| self.limit.into(), |last| last.limit),
                rule: Arc::clone(&rule),
                epoch: engine.checks.epoch(),
                second: engine.host.clock.now() / SECOND,
            });
        });
        let visit = Visit::outside_http(&self.shield.0, self.subject, self.cost);
        Ok((visit, Input::Decide([rule].into_iter().collect(), Who::Known)))
    }
}

impl<'a> IntoFuture for Check<'a> {
    type Output = Result<Decision, Error>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send + 'a>>;

    /// The future works on any runtime, except that waiting under `max_wait` needs Tokio's timer.
    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            if let Some(decision) = self.repeated() {
                return Ok(decision);
            }
            let (work, input) = self.work()?;
            Ok(work.decide(input).await)
        })
    }
}
