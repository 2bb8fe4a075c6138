//! Charging a meter from the app's code: at once, or for as long as some work takes.

use std::future::IntoFuture;
use std::marker::PhantomData;
use std::pin::Pin;

use weirlock_core::{Amount, Labels};

use super::Work;
use super::held::Held;
use super::payer::Payer;
use crate::visit::{Input, Reserved};
use crate::{Decision, Error, LimitUsage, Shield};

type Boxed<'a, T> = Pin<Box<dyn Future<Output = Result<T, Error>> + Send + 'a>>;

/// A charge of a meter that has not run yet. Await it, or call `blocking`.
///
/// The result is a [`Decision`] for [`Shield::charge`], and a [`Held`] for [`Shield::hold`].
#[derive(Debug, Clone)]
#[must_use = "nothing is charged until this is awaited, or `blocking` is called"]
pub struct Metering<'a, T> {
    shield: &'a Shield,
    meter: &'a str,
    payer: Payer<'a>,
    amount: Amount,
    labels: Labels,
    result: PhantomData<fn() -> T>,
}

impl Shield {
    /// Charges every rule of the policy that has this `meter`. If one rule refuses, none is
    /// charged.
    ///
    /// ```
    /// use weirlock::{Caller, Shield};
    ///
    /// let policy = "rule = [{ name = 'org', meter = 'tokens', by = 'group.org', limit = '900/day' }]";
    /// let shield = Shield::builder().store("memory://").policy(policy).build()?;
    /// let ann = Caller::new("ann").with_group("org", "acme");
    ///
    /// let held = shield.hold("tokens", &ann).cost(500).blocking()?;
    /// assert!(!shield.charge("tokens", &ann).cost(500).blocking()?.is_allowed());
    /// held.settle(120);
    /// assert!(shield.charge("tokens", &ann).cost(500).blocking()?.is_allowed());
    /// # Ok::<(), weirlock::Error>(())
    /// ```
    pub fn charge<'a>(
        &'a self,
        meter: &'a str,
        payer: impl Into<Payer<'a>>,
    ) -> Metering<'a, Decision> {
        Metering::new(self, meter, payer.into(), false)
    }

    /// Returns how much `payer` and its groups have used of each of their limits, including limits
    /// that they have not used at all. This call charges nothing.
    ///
    /// ```
    /// use weirlock::{Caller, Shield};
    ///
    /// let shield = Shield::builder().store("memory://").limit("900/month fixed-window").build()?;
    /// let ann = Caller::new("ann").with_billing_anchor("2026-01-31T09:00[Europe/Berlin]")?;
    /// shield.operator().set_limit("user:ann", "site", "5000/month", None)?;
    /// assert_eq!(shield.usage_blocking(&ann)?[0].remaining, 5000);
    /// # Ok::<(), weirlock::Error>(())
    /// ```
    pub async fn usage<'a>(&self, payer: impl Into<Payer<'a>>) -> Result<Vec<LimitUsage>, Error> {
        let work = payer.into().work(self);
        work.await?.visit.usage().await
    }

    /// Like [`Self::usage`], but blocks this thread.
    pub fn usage_blocking<'a>(
        &self,
        payer: impl Into<Payer<'a>>,
    ) -> Result<Vec<LimitUsage>, Error> {
        payer.into().work_blocking(self)?.visit.usage_blocking()
    }

    /// Like [`Self::charge`], but makes a reservation: you hold the worst case now, and
    /// [settle](Held::settle) at the true cost later. The reservation also takes a slot in each of
    /// the meter's rules that has `concurrent`.
    ///
    /// A refusal is an error here: [`Error::Refused`].
    pub fn hold<'a>(&'a self, meter: &'a str, payer: impl Into<Payer<'a>>) -> Metering<'a, Held> {
        Metering::new(self, meter, payer.into(), true)
    }
}

impl<'a, T> Metering<'a, T> {
    fn new(shield: &'a Shield, meter: &'a str, payer: Payer<'a>, is_reserved: bool) -> Self {
        let mut amount = Amount::new(1);
        amount.is_reserved = is_reserved;
        Self { shield, meter, payer, amount, labels: Labels::new(), result: PhantomData }
    }

    /// Sets the cost, which is 1 by default. A rule that has its own `cost` ignores this value.
    pub fn cost(mut self, cost: u64) -> Self {
        self.amount.cost = cost;
        self
    }

    /// Sets the attribute `label.NAME` for this charge, so that rules can test it or count by it.
    pub fn label(mut self, name: &str, value: &str) -> Self {
        self.labels.push((name.into(), value.into()));
        self
    }

    fn prepare(self, work: &mut Work<'_>) -> Result<(Input, Reserved<'static>), Error> {
        work.prepare(self.meter, self.amount, self.labels)
    }
}

impl Metering<'_, Decision> {
    /// Gives the charge an id, so that it counts once for this payer however often it is made. An id
    /// is remembered for a day, or for a quota's whole period.
    pub fn id(mut self, id: &str) -> Self {
        self.amount.set_id(id);
        self
    }

    /// Records a cost that has been used already. The charge is never refused, even if it goes over
    /// a limit.
    pub fn force(mut self) -> Self {
        self.amount.is_forced = true;
        self
    }

    /// Makes the charge, and blocks this thread for the store and for any `max_wait`.
    pub fn blocking(self) -> Result<Decision, Error> {
        let mut work = self.payer.work_blocking(self.shield)?;
        let (input, _) = self.prepare(&mut work)?;
        Ok(work.decide_blocking(input))
    }
}

impl Metering<'_, Held> {
    /// Makes the reservation, and blocks this thread for the store and for any `max_wait`.
    pub fn blocking(self) -> Result<Held, Error> {
        let mut work = self.payer.work_blocking(self.shield)?;
        let (input, reserved) = self.prepare(&mut work)?;
        let next = work.begin(input);
        work.run_blocking(next);
        granted(work, reserved)
    }
}

pub(super) fn granted(mut work: Work<'_>, reserved: Reserved<'static>) -> Result<Held, Error> {
    work.show();
    if !work.visit.decision().is_allowed() {
        return Err(Error::Refused(work.visit.decision().clone().into()));
    }
    work.grant();
    Ok(Held { visit: work.visit, reserved })
}

impl<'a> IntoFuture for Metering<'a, Decision> {
    type Output = Result<Decision, Error>;
    type IntoFuture = Boxed<'a, Decision>;

    /// Waiting under `max_wait` needs Tokio's timer.
    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let mut work = self.payer.work(self.shield).await?;
            let (input, _) = self.prepare(&mut work)?;
            Ok(work.decide(input).await)
        })
    }
}

impl<'a> IntoFuture for Metering<'a, Held> {
    type Output = Result<Held, Error>;
    type IntoFuture = Boxed<'a, Held>;

    /// Waiting under `max_wait` needs Tokio's timer.
    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let mut work = self.payer.work(self.shield).await?;
            let (input, reserved) = self.prepare(&mut work)?;
            let next = work.begin(input);
            work.run(next).await;
            granted(work, reserved)
        })
    }
}
