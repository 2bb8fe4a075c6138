//! Granting credits, and reporting usage. Both need a ledger.

use std::sync::Arc;
use std::time::Duration;

use weirlock_core::text::{quoted, unknown};
use weirlock_core::{Counter, Customers, MAX_AMOUNT, Subject};

use super::Operator;
use super::changes::{length_of, seconds, span};
use crate::Error;
use crate::control::audit::AuditRecord;
use crate::control::change::Action;
use crate::control::rules::{PublishedRule, RuleKind};
use crate::ledger::grants::NewGrant;
use crate::ledger::report::{Part, Period, Question, Report};
use crate::ledger::{BEHIND, Failure, Ledger, Quota};

const MAX_ID_BYTES: usize = 255;
/// Each worker posts its journal once a second.
const TIME_FOR_WORKERS: Duration = Duration::from_secs(3);

impl Operator {
    /// Gives `subject` this `amount` of credits under `rule`, for `duration`, or without an end if that
    /// is `None`. They are used when the period's own amount is used up.
    ///
    /// The same `id` counts once for a subject and a rule, so a payment's webhook may repeat. Returns
    /// whether the id was new. The grant is safe once this has returned.
    pub fn grant(
        &self,
        subject: &str,
        rule: &str,
        amount: u64,
        id: &str,
        duration: Option<Duration>,
    ) -> Result<bool, Error> {
        let ledger = self.ledger("credits need")?;
        let subject = self.subject(subject)?;
        let rule = rule.trim();
        let id = id.trim();
        if !(1..=MAX_AMOUNT).contains(&amount) {
            return Err(Error::Argument(format!("a grant is of 1 to {MAX_AMOUNT} credits")));
        } else if !(1..=MAX_ID_BYTES).contains(&id.len()) || id.contains(char::is_control) {
            return Err(Error::Argument(format!(
                "a grant's id is 1 to {MAX_ID_BYTES} bytes of text"
            )));
        }
        check_can_spend(subject, &self.billed_rule(rule)?)?;
        let lasts = length_of(duration)?;
        let grant = NewGrant { subject, rule, id, amount, lasts, who: &self.who };
        let earlier = ledger.grant(&grant).map_err(|why| Error::Store(ledger.describe(&why)))?;
        let is_new = earlier.is_none();
        if let Some(earlier) = earlier.filter(|&earlier| earlier != amount) {
            let id = quoted(id);
            self.warn(format!(
                "{subject} gets no {amount} credits: the id {id} was used for {earlier}"
            ));
        }

        let control = &mut *(self.control)();
        if let Err(failure) = ledger.write_balances(control, &[Quota::main(rule, subject)]) {
            let why = self.failure_in_words(ledger, failure);
            self.warn(format!("the grant is recorded, but takes effect only later: {why}"));
        } else if is_new {
            let message = format!(
                "grant subject={subject} amount={amount} seconds={} id={} rule={}",
                seconds(lasts),
                quoted(id),
                quoted(rule)
            );
            let detail = format!("{amount} credits {} (id {id})", span(duration));
            let audit = AuditRecord::of("grant", subject, detail).under(rule);
            // The ledger has the grant, and who has made it, in any case.
            let _ = self.announce(control, Action::Override, message, audit);
            self.refresh_app();
        }
        Ok(is_new)
    }

    /// What each subject has used under `rule` in its own billing `period`: only one `subject` if you
    /// name one, and split `by` a part if you name one.
    ///
    /// The report has all that this host has settled. Other hosts' last second may be missing.
    pub fn report(
        &self,
        rule: &str,
        period: Period,
        subject: Option<&str>,
        by: Option<Part>,
    ) -> Result<Report, Error> {
        let ledger = self.ledger("a report needs")?;
        let subject = subject.map(|subject| self.subject(subject)).transpose()?;
        let rule = rule.trim();
        let has_caught_up = ledger.wait_for_host(TIME_FOR_WORKERS);
        let has_caught_up = has_caught_up.map_err(|why| Error::Store(ledger.describe(&why)))?;
        let may_be_behind = !has_caught_up || !self.knows_no_host_is_behind();
        if may_be_behind {
            self.warn("the report may be behind: a host may have usage that it can't write to the ledger yet".into());
        }
        let question = Question { rule: rule.into(), period, subject, by, now: ledger.now() };
        let mut report = Report::new(Arc::clone(ledger), question, may_be_behind);
        let has_rows = report.fill()?;
        match self.billed_rule(rule) {
            // A rule that has been removed still has its report.
            Err(mistake @ Error::Argument(_)) if !has_rows => return Err(mistake),
            Ok(found) if found.options.shadow => {
                self.warn(format!("the rule {} records nothing in shadow mode", quoted(rule)));
            }
            _ => {}
        }
        Ok(report)
    }

    /// Has the ledger learn of a reset of these `quotas`. It would at their next use.
    pub(super) fn tell_ledger(&self, quotas: &[Quota]) {
        if let Some(ledger) = &self.ledger {
            let _ = ledger.write_balances(&mut *(self.control)(), quotas);
        }
    }

    fn ledger(&self, what_needs: &str) -> Result<&Arc<Ledger>, Error> {
        let fix = match self.knows_policy {
            true => "add [ledger] to the policy",
            false => "name the app's with --ledger or --policy",
        };
        self.ledger.as_ref().ok_or_else(|| Error::Argument(format!("{what_needs} a ledger: {fix}")))
    }

    fn knows_no_host_is_behind(&self) -> bool {
        let texts = (self.control)().texts(Subject::global(), &Vec::from_iter(BEHIND));
        texts.is_ok_and(|texts| texts.iter().flatten().all(String::is_empty))
    }

    /// The rule with this `name`. One of this process's own needs no store.
    fn billed_rule(&self, name: &str) -> Result<PublishedRule, Error> {
        let is_it = |rule: &PublishedRule| rule.kind == RuleKind::Limit && *rule.name == *name;
        let own = self.own_rules().into_iter().find(|rule| rule.name() == name);
        if let Some(own) = own {
            return Ok(PublishedRule::parts_of(&own, RuleKind::Limit, self.policy.mode).remove(0));
        }
        let rules = self.with_control(|control| self.catalog(control))?.rules;
        let limits = rules.iter().filter(|rule| rule.kind == RuleKind::Limit);
        let names: Vec<_> = limits.map(|rule| &*rule.name).collect();
        let found = rules.iter().find(|rule| is_it(rule)).cloned();
        found.ok_or_else(|| Error::Argument(unknown("rule", name, &names)))
    }

    pub(super) fn failure_in_words(&self, ledger: &Ledger, failure: Failure) -> String {
        match failure {
            Failure::Ledger(why) => ledger.describe(&why),
            Failure::Store(fault) => self.store_error(&fault),
        }
    }
}

fn check_can_spend(subject: Subject, rule: &PublishedRule) -> Result<(), Error> {
    let why = match &rule.pricing.customers {
        _ if Counter::longest_quota(rule.tiers.counters()).is_none() => {
            r#"has no quota, such as "1000/month", for credits to follow"#.into()
        }
        _ if rule.options.shadow => "is in shadow mode, so it takes no credits".into(),
        customers if customers.include(&subject) => return Ok(()),
        Customers::Callers => format!("bills callers, such as user:42, and not {subject}"),
        Customers::Groups(kind) => {
            format!("bills groups, such as group:{kind}/acme, and not {subject}")
        }
        Customers::Nobody => "counts by neither the caller nor a group".into(),
    };
    Err(Error::Argument(format!("that has no effect: the rule {} {why}", quoted(&rule.name))))
}
