//! Looking at a client's limits, without charging them.

use tokio::sync::oneshot;
use weirlock_core::{Outcome, Plan, PlanContext};

use super::{NoRequest, Visit};
use crate::Error;
use crate::limit_usage::LimitUsage;

impl Visit {
    /// The usage of each limit of the client and its groups. It blocks this thread.
    pub fn usage_blocking(&self) -> Result<Vec<LimitUsage>, Error> {
        self.engine.warm_up().map(|ready| ready.wait());
        match self.usage_plan() {
            plan if plan.is_empty() => Ok(Vec::new()),
            plan => usages(self.engine.decider.count_blocking(plan)),
        }
    }

    pub(crate) async fn usage(self) -> Result<Vec<LimitUsage>, Error> {
        if let Some(ready) = self.engine.warm_up() {
            ready.answer().await;
        }
        let plan = self.usage_plan();
        let (sender, receiver) = oneshot::channel();
        if plan.is_empty() {
            return Ok(Vec::new());
        }
        self.engine.decider.count(plan, |plan, outcome| drop(sender.send((plan, outcome))));
        usages(receiver.await.ok())
    }

    fn usage_plan(&self) -> Plan {
        if self.is_off() {
            return Plan::default();
        }
        let rules = self.engine.host.rules.in_code();
        self.engine.with_context(|context| {
            // Looking must not replace the terms on record.
            let context = PlanContext { record_terms: &|_| {}, ..*context };
            self.planner.plan_usage(&NoRequest, self.caller(), &rules, &context)
        })
    }
}

fn usages(answer: Option<(Plan, Outcome)>) -> Result<Vec<LimitUsage>, Error> {
    let (plan, outcome) = answer.ok_or_else(|| {
        Error::Store("can't read the usage, because the store can't be used".into())
    })?;
    Ok(LimitUsage::all(&plan, &outcome).collect())
}
