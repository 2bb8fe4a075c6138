//! A charge that another program describes in data, as over the HTTP API.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weirlock_core::decision::headers::OwnHeaders;
use weirlock_core::decision::response::Problem;
use weirlock_core::internal::CallerInternals;
use weirlock_core::{Amount, Caller, Decision, Labels};

use super::held::Held;
use super::meter::granted;
use super::{Origin, Work};
use crate::visit::{Input, Reserved, Visit};
use crate::{Error, LimitUsage, Shield};

/// What is charged, and to whom. What it leaves out of the subject's profile stays as it last was.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[allow(missing_docs, reason = "they are the fields of the HTTP API")]
pub struct Order {
    pub meter: String,
    pub subject: String,
    #[serde(skip_serializing)]
    pub tier: Option<String>,
    #[serde(skip_serializing)]
    pub groups: BTreeMap<String, String>,
    #[serde(skip_serializing)]
    pub billing_anchor: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub id: Option<String>,
    /// Once it is held: the subject's profile at that time, so that a late settlement bills the same
    /// groups.
    pub profile: Option<String>,
    /// Once it is held: when. It tells apart two holds under a program's own id.
    pub held_at: u64,
}

/// A decision as JSON, with what a program needs to pass it on to its own client.
#[derive(Debug, Clone, Serialize)]
pub struct Receipt {
    allowed: bool,
    verdict: &'static str,
    rule: Option<String>,
    subject: String,
    limit: Option<u64>,
    remaining: Option<u64>,
    /// `None` if waiting won't help.
    retry_after: Option<f64>,
    reset_after: f64,
    degraded: bool,
    shadow_verdict: Option<&'static str>,
    delay: f64,
    status: u16,
    headers: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) id: Option<String>,
}

impl Order {
    /// Charges `cost`. If it `is_forced`, it is never refused.
    pub async fn charge(
        &self,
        shield: &Shield,
        cost: u64,
        is_forced: bool,
    ) -> Result<Receipt, Error> {
        let mut work = self.work(shield).await?;
        let mut amount = Amount::new(cost);
        amount.is_forced = is_forced;
        let (input, _) = self.prepare(&mut work, amount)?;
        work.pay(input).await;
        Ok(Receipt::of(&work))
    }

    /// What the subject and its groups have used of each limit.
    pub async fn usage(&self, shield: &Shield) -> Result<Vec<LimitUsage>, Error> {
        self.work(shield).await?.visit.usage().await
    }

    /// Holds `cost`, if that is allowed. The hold costs nothing unless it is settled.
    pub(super) async fn hold(
        &mut self,
        shield: &Shield,
        cost: u64,
    ) -> Result<(Receipt, Option<Held>), Error> {
        let mut work = self.work(shield).await?;
        let mut amount = Amount::new(cost);
        amount.is_reserved = true;
        self.profile = work.visit.caller().map(Caller::profile);
        self.held_at = shield.0.host.clock.now();
        let (input, reserved) = self.prepare(&mut work, amount)?;
        let next = work.begin(input);
        work.run(next).await;
        let receipt = Receipt::of(&work);
        Ok((receipt, granted(*work, reserved).ok().inspect(|held| held.spend(0))))
    }

    /// It is boxed, because each future that holds it is moved several times.
    async fn work(&self, shield: &Shield) -> Result<Box<Work<'static>>, Error> {
        if self.subject.trim().is_empty() {
            return Err(Error::Argument("the subject is blank".into()));
        }
        let (mut work, next) = {
            let (visit, next) = Visit::for_subject(&shield.0, &self.subject);
            (Box::new(Work { visit, origin: Origin(None) }), next)
        };
        work.run(next).await;
        if let Some(profile) = &self.profile {
            work.visit.use_profile(profile);
        } else if self.tier.is_some() || self.billing_anchor.is_some() || !self.groups.is_empty() {
            work.visit.amend_caller(|caller| self.amend(caller))?;
        }
        Ok(work)
    }

    fn amend(&self, mut caller: Caller) -> Result<Caller, Error> {
        if let Some(tier) = &self.tier {
            caller = caller.with_tier(tier);
        }
        for (kind, name) in &self.groups {
            // Setting it again would reorder the groups, and so change the profile each time.
            if caller.group(kind) != Some(name) {
                caller = caller.with_group(kind, name);
            }
        }
        match &self.billing_anchor {
            Some(anchor) => Ok(caller.with_billing_anchor(anchor)?),
            None => Ok(caller),
        }
    }

    fn prepare(
        &self,
        work: &mut Work<'_>,
        mut amount: Amount,
    ) -> Result<(Input, Reserved<'static>), Error> {
        if let Some(id) = &self.id {
            amount.set_id(id);
        }
        let labels: Labels = self
            .labels
            .iter()
            .map(|(name, value)| (name.as_str().into(), value.as_str().into()))
            .collect();
        work.prepare(&self.meter, amount, labels)
    }
}

impl Receipt {
    fn of(work: &Work<'_>) -> Self {
        let decision: &Decision = work.visit.decision();
        let quota = decision.quota.as_ref();
        let mut headers = BTreeMap::new();
        work.visit.headers(&OwnHeaders::default(), &mut |name, value| {
            headers.insert(name.as_str().into(), value.into());
        });
        let retry_after = match decision.is_allowed() {
            true => Some(0.0),
            false => decision.retry_after.map(|wait| wait.as_secs_f64()),
        };
        Self {
            allowed: decision.is_allowed(),
            verdict: decision.verdict.as_str(),
            rule: quota.map(|quota| quota.rule().into()),
            subject: quota.map_or(work.visit.client().as_str(), |quota| quota.subject()).into(),
            limit: quota.map(|quota| quota.limit()),
            remaining: quota.map(|quota| quota.remaining()),
            retry_after,
            reset_after: quota.map_or(0.0, |quota| quota.reset_after().as_secs_f64()),
            degraded: decision.degraded,
            shadow_verdict: decision.shadow_verdict.map(|verdict| verdict.as_str()),
            delay: decision.delay.as_secs_f64(),
            status: Problem::of(decision).map_or(200, |problem| problem.status),
            headers,
            id: None,
        }
    }
}
