//! Limits that the app's code applies: `check`, `charge` and `hold`.
//!
//! Each has a builder with only the options that suit it, and each builder makes a [`Work`], which is
//! the one way that they run.

pub(crate) mod check;
pub(crate) mod held;
pub(crate) mod meter;
pub(crate) mod order;
pub(crate) mod payer;
pub(crate) mod remote_holds;

use weirlock_core::{Amount, Labels, Request, Routing};

use crate::visit::{Input, Next, NoRequest, Reserved, Visit, drive};
use crate::{Decision, Error};

/// A visit for work, and the request that it is done for.
struct Work<'a> {
    visit: Visit,
    origin: Origin<'a>,
}

/// The HTTP request that some work is done for, if any.
#[derive(Debug, Clone, Copy, Default)]
struct Origin<'a>(Option<&'a http::request::Parts>);

impl Work<'_> {
    fn begin(&mut self, input: Input) -> Next {
        self.origin.with_request(|request| self.visit.advance(input, &request))
    }

    /// Does the step `next` and all that follow. Waiting under `max_wait` needs Tokio's timer.
    async fn run(&mut self, mut next: Next) {
        // The only job is the check of a token's signature, for a request on an exempt route.
        while let Next::Run(job) = drive(next, |input| self.begin(input)).await {
            next = self.begin(job());
        }
    }

    fn run_blocking(&mut self, mut next: Next) {
        loop {
            let sleep = std::thread::sleep;
            let last = self.origin.with_request(|r| self.visit.drive_blocking(next, &r, sleep));
            let Next::Run(job) = last else { return };
            next = self.begin(job());
        }
    }

    /// The input that starts a decision on `meter`, and the charges that it will make.
    fn prepare(
        &mut self,
        meter: &str,
        amount: Amount,
        labels: Labels,
    ) -> Result<(Input, Reserved<'static>), Error> {
        let rules = self.origin.with_request(|request| self.visit.rules_of(meter, &request))?;
        let (input, plan) = self.visit.prepare(rules, Some(amount), labels);
        Ok((input, Reserved::Plan(plan)))
    }

    async fn decide(mut self, input: Input) -> Decision {
        self.pay(input).await;
        self.visit.decision().clone()
    }

    /// Makes a decision whose cost is known, and pays it.
    async fn pay(&mut self, input: Input) {
        let next = self.begin(input);
        self.run(next).await;
        self.show();
        self.visit.close();
        if let Some(settlement) = self.visit.settlement() {
            settlement.answer().await;
        }
    }

    fn decide_blocking(mut self, input: Input) -> Decision {
        let next = self.begin(input);
        self.run_blocking(next);
        self.show();
        self.visit.close();
        if let Some(settlement) = self.visit.settlement() {
            settlement.wait();
        }
        self.visit.decision().clone()
    }

    /// Gives the request's response the quota headers of this work's decision.
    fn show(&self) {
        #[cfg(feature = "tower")]
        if let Some(parts) = self.origin.0
            && let Some(visit) = parts.extensions.get::<crate::tower::Visit>()
        {
            visit.show(&self.visit);
        }
    }

    /// Lets a reservation stand as that of a request that has succeeded.
    fn grant(&mut self) {
        self.visit.responded(200, Routing::Unknown);
    }
}

impl Origin<'_> {
    fn with_request<R>(self, work: impl FnOnce(&dyn Request) -> R) -> R {
        match self.0 {
            #[cfg(feature = "tower")]
            Some(parts) => work(&crate::tower::Head::new(parts)),
            _ => work(&NoRequest),
        }
    }
}
