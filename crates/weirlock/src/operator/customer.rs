//! What the dashboard shows of a customer and of the rules, beyond what `why` says.

use std::collections::BTreeMap;

use serde::Serialize;
use weirlock_core::abuse::entry::Key;
use weirlock_core::{ANONYMOUS, Caller, Counter, Customers, Subject};

use super::changes::live_entries;
use super::console::Console;
use super::counts::Count;
use super::inquiry::Inquiry;
use super::{Override, RuleMode};
use crate::control::rules::{PublishedRule, RuleKind};
use crate::fault::Fault;
use crate::{Error, LimitUsage};

/// A customer's plan, and what they have used of it.
#[derive(Debug, Serialize)]
pub struct Customer {
    subject: String,
    tier: Option<String>,
    groups: Vec<String>,
    last_address: Option<String>,
    /// Each quota of the customer and their groups, and any other limit that is in use.
    limits: Vec<LimitUsage>,
    /// Their own, their groups', their tier's and everyone's.
    overrides: Vec<Override>,
}

/// A rule that an operator can change.
#[derive(Debug, Serialize)]
pub struct RuleSummary {
    name: String,
    /// Each tier's limits.
    tiers: BTreeMap<String, String>,
    /// Whether the policy has it in shadow mode.
    shadow: bool,
    /// The mode that an operator has set.
    switched: Option<RuleMode>,
    /// Whether the ledger records it.
    billed: bool,
}

impl Console {
    /// The customer that this subject or reference stands for.
    pub fn customer(&self, text: &str) -> Result<Customer, Error> {
        let asked = self.referenced(text)?;
        let subject = asked.subject;
        self.with_control(|control| {
            let mut inquiry = Inquiry::new(self, control, asked)?;
            let record = inquiry.record(subject)?;
            let groups = inquiry.groups(subject)?;
            let owners: Vec<_> = [subject].into_iter().chain(groups.iter().copied()).collect();
            let mut limits = Vec::new();
            for &owner in &owners {
                limits.extend(limits_of(&mut inquiry, owner, subject)?);
            }
            let tier = record.profile.as_ref().and_then(Caller::tier);
            let usual_tier = if subject.kind().is_anonymous() { ANONYMOUS } else { "default" };
            let mut keys = Vec::new();
            for rule in inquiry.catalog.rules.iter().filter(|rule| rule.can_be_overridden()) {
                let general = rule.tiers.general_subjects(tier.unwrap_or(usual_tier));
                let subjects = owners.iter().copied().chain(general);
                keys.extend(subjects.map(|each| Key::Limit(each, rule.name.to_string())));
            }
            let now = inquiry.now;
            let entries = live_entries(control, &keys, now)?;
            let mut overrides: Vec<_> =
                entries.iter().filter_map(|e| Override::of(e, now)).collect();
            overrides.sort_by(|a, b| (&a.rule, &a.subject).cmp(&(&b.rule, &b.subject)));
            overrides.dedup();
            Ok(Customer {
                subject: subject.to_string(),
                tier: tier.map(String::from),
                groups: groups.iter().map(Subject::to_string).collect(),
                last_address: record.last_address.map(|address| address.to_string()),
                limits,
                overrides,
            })
        })
    }

    /// The rules that an operator can change, by name.
    pub fn rules(&self) -> Result<Vec<RuleSummary>, Error> {
        let modes = self.modes()?;
        let catalog = self.with_control(|control| self.catalog(control))?;
        let summary = |rule: &PublishedRule| {
            let has_quota = Counter::longest_quota(rule.tiers.counters()).is_some();
            let has_customers =
                rule.kind == RuleKind::Limit && rule.pricing.customers != Customers::Nobody;
            RuleSummary {
                name: rule.name.to_string(),
                tiers: rule
                    .tiers
                    .0
                    .iter()
                    .map(|(name, own)| (name.to_string(), describe(own)))
                    .collect(),
                shadow: rule.options.shadow,
                switched: modes.iter().find(|mode| mode.rule == *rule.name).cloned(),
                billed: self.ledger.is_some()
                    && has_customers
                    && (has_quota || rule.options.is_meter),
            }
        };
        let mut rules: Vec<_> =
            catalog.rules.iter().filter(|r| r.can_be_overridden()).map(summary).collect();
        rules.sort_by(|a, b| a.name.cmp(&b.name));
        rules.dedup_by(|a, b| a.name == b.name);
        Ok(rules)
    }
}

fn describe(counters: &[std::sync::Arc<Counter>]) -> String {
    let limits: Vec<_> = counters.iter().map(|counter| counter.limit.to_string()).collect();
    if limits.is_empty() { "unlimited".into() } else { limits.join("; ") }
}

fn limits_of(
    inquiry: &mut Inquiry<'_>,
    owner: Subject,
    client: Subject,
) -> Result<Vec<LimitUsage>, Fault> {
    let mut limits = Vec::new();
    for tiers in inquiry.all_counts(owner, client)?.chunk_by(|a, b| a.charge.is_same_as(&b.charge))
    {
        match tiers {
            // Only a quota that could be this customer's has a bill.
            [certain] if certain.charge.billing().is_some() => limits.push(certain.usage()),
            _ => limits.extend(tiers.iter().filter_map(Count::used)),
        }
    }
    Ok(limits)
}
