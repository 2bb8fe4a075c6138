//! Finding out what would stop a subject, from the store as it is now.
//!
//! An inquiry starts with the subject's own bans, risk and counts. Then it checks the counts that
//! the subject shares with its network and with everyone. It also follows the refusals in the
//! subject's record.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use weirlock_core::abuse::entry::{Effect, Key};
use weirlock_core::abuse::risk::{Risk, Scoring};
use weirlock_core::internal::{CallerInternals, DecisionInternals};
use weirlock_core::time::Millis;
use weirlock_core::{
    ANONYMOUS, Caller, Charge, Counter, Decision, Mode, Outcome, Plan, Subject, SubjectKind, Terms,
};

use super::Operator;
use super::bans::{Ban, BanKind};
use super::blocker::{Blocker, Cause, Wording};
use super::changes::{covering, live_entries, modes_among, time_left};
use super::counts::{self, Count, Overrides, bill_for, counters_for, override_among};
use crate::control::Control;
use crate::control::catalog::Catalog;
use crate::control::record::SubjectRecord;
use crate::control::refusal::RefusalNote;
use crate::control::rules::{Options, RuleKind, Settings};
use crate::fault::Fault;
use crate::limit_usage::LimitUsage;

/// Who was asked about, and any address that came with it, as a refusal page shows them.
#[derive(Debug, Clone, Copy)]
pub(super) struct Reference {
    pub(super) subject: Subject,
    pub(super) address: Option<Subject>,
}

impl From<Subject> for Reference {
    fn from(subject: Subject) -> Self {
        Self { subject, address: None }
    }
}

impl std::fmt::Display for Reference {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.address {
            Some(address) => write!(f, "{} {address}", self.subject),
            None => self.subject.fmt(f),
        }
    }
}

pub(super) struct Inquiry<'a> {
    operator: &'a Operator,
    control: &'a mut dyn Control,
    pub(super) now: Millis,
    pub(super) catalog: Catalog,
    settings: Settings,
    asked: Reference,
    wording: Wording,
    records: HashMap<Subject, Rc<SubjectRecord>>,
    blocks: Vec<Blocker>,
}

impl<'a> Inquiry<'a> {
    pub(super) fn new(
        operator: &'a Operator,
        control: &'a mut dyn Control,
        asked: Reference,
    ) -> Result<Self, Fault> {
        let now = control.now()?;
        let mut catalog = operator.catalog(control)?;
        for entry in modes_among(control, &catalog, now)? {
            let Effect::Mode { rule: name, mode } = entry.effect else { continue };
            for rule in catalog.rules.iter_mut().filter(|rule| *rule.name == name) {
                rule.options.shadow = mode == Mode::Shadow;
            }
        }
        // A pass can't be allowed, but its address can.
        let client = match (asked.subject.kind(), asked.address) {
            (SubjectKind::Pass, Some(address)) => address,
            _ => asked.subject,
        };
        Ok(Self {
            operator,
            now,
            control,
            settings: operator.settings(catalog.settings),
            catalog,
            asked,
            wording: Wording::new(&asked.to_string(), client),
            records: HashMap::new(),
            blocks: Vec::new(),
        })
    }

    /// What would stop the subject that was asked about, in the order in which a request meets it.
    pub(super) fn blocks(&mut self) -> Result<Vec<Blocker>, Fault> {
        let Reference { subject, address } = self.asked;
        let last_address =
            if address.is_none() { self.record(subject)?.last_address } else { None };
        let mut is_exempt = self.operator.app_policy().is_off;
        for subject in [subject].into_iter().chain(address) {
            self.check_deny_list(subject)?;
            is_exempt |= self.is_exempt(subject)?;
        }
        // The caller may come from elsewhere next, so its last address can stop it but not exempt it.
        if let Some(address) = last_address {
            self.check_deny_list(address)?;
        }
        if !is_exempt {
            self.check_client(subject)?;
            self.check_groups(subject)?;
            self.check_shared(subject)?;
            if let Some(address) = last_address
                && !self.is_exempt(address)?
            {
                self.check_bans(address, false)?;
            }
            if let Some(address) = address {
                self.check_bans(address, subject.kind() == SubjectKind::Pass)?;
                let bars =
                    self.counts(address, address, |kind, _| kind == RuleKind::BadCredentials)?;
                self.check_counts(bars, 1, Risk::default());
            }
        }
        let mut blocks = std::mem::take(&mut self.blocks);
        // The headers caused that challenge, so don't list the challenge as a second blocker.
        if blocks.iter().any(|block| block.cause == Cause::Headers) {
            blocks.retain(|block| block.cause != Cause::Challenge);
        }
        blocks.sort_by_key(|block| (block.cause.stage(), Reverse(block.time_left)));
        Ok(blocks)
    }

    /// How much longer an operator has exempted it.
    pub(super) fn allowed_for(&mut self, subject: Subject) -> Result<Option<Duration>, Fault> {
        let allowances = covering(self.control, Key::Allow, subject, self.now)?;
        Ok(allowances.first().and_then(|entry| time_left(entry, self.now)))
    }

    /// The manual bans that cover `subject`, then its automatic ban, each with the banned subject.
    pub(super) fn bans(&mut self, subject: Subject) -> Result<Vec<(Subject, Ban)>, Fault> {
        let mut bans = Vec::new();
        for entry in covering(self.control, Key::Ban, subject, self.now)? {
            bans.extend(Ban::manual(&entry, self.now).map(|ban| (entry.subject, ban)));
        }
        let automatic = self.control.strikes(subject)?.ban;
        if self.now < automatic.until {
            bans.push((subject, Ban::automatic(subject, automatic, &self.catalog, self.now)));
        }
        Ok(bans)
    }

    pub(super) fn risk(&mut self, subject: Subject) -> Result<Risk, Fault> {
        Ok(self.control.look(&mut Scoring::of(subject).into())?.risk)
    }

    /// The limits of which it has used some.
    pub(super) fn usages(&mut self, subject: Subject) -> Result<Vec<LimitUsage>, Fault> {
        Ok(self.all_counts(subject, subject)?.iter().filter_map(Count::used).collect())
    }

    pub(super) fn record(&mut self, subject: Subject) -> Result<Rc<SubjectRecord>, Fault> {
        if let Some(known) = self.records.get(&subject) {
            return Ok(Rc::clone(known));
        }
        let unsent = |id| self.operator.app.as_ref()?.record_part(subject, id, self.now);
        let record = SubjectRecord::read(self.control, subject, &self.catalog, self.now, unsent)?;
        Ok(Rc::clone(self.records.entry(subject).or_insert(Rc::new(record))))
    }

    /// The `owner`'s counts under all limits, as they would be for this `client`.
    pub(super) fn all_counts(
        &mut self,
        owner: Subject,
        client: Subject,
    ) -> Result<Vec<Count>, Fault> {
        self.counts(owner, client, |_, _| true)
    }

    fn is_exempt(&mut self, subject: Subject) -> Result<bool, Fault> {
        Ok(self.operator.app_policy().list_of(subject) == Some("allow")
            || self.allowed_for(subject)?.is_some())
    }

    fn add(&mut self, block: Blocker) {
        // A quota that has no room for a request has none for a larger cost either.
        let identity = |b: &Blocker| {
            let detail = if b.cause == Cause::Quota { String::new() } else { b.detail.clone() };
            (b.cause, b.owner, b.counter.as_ref().map(|c| c.id), detail, b.time_left.is_some())
        };
        if self.blocks.iter().all(|known| identity(known) != identity(&block)) {
            self.blocks.push(block);
        }
    }

    /// Only a recent refusal shows that a rule denies an address or, without the policy, that the list does.
    fn check_deny_list(&mut self, address: Subject) -> Result<(), Fault> {
        let policy = self.operator.app_policy();
        let is_listed = policy.list_of(address) == Some("deny");
        let was_denied = (!self.operator.knows_policy || policy.denies_by_rule())
            && self.record(address)?.refusals.iter().any(|(note, _)| *note == RefusalNote::Denied);
        if (is_listed || was_denied) && self.settings.enforces {
            let mut blocker = self.wording.denied(address);
            if !is_listed {
                blocker.detail += ", or a rule with `deny` applies to it";
            }
            self.add(blocker);
        }
        Ok(())
    }

    fn check_client(&mut self, client: Subject) -> Result<(), Fault> {
        self.check_bans(client, true)?;
        let risk = self.risk(client)?;
        let scoring = Scoring { challenge_at: self.settings.challenge_at, ..Scoring::of(client) };
        let outcome = Outcome { now: self.now, risk, ..Outcome::default() };
        let elsewhere = Scoring { ignores_logins: true, ..scoring.clone() };
        let is_for_logins = elsewhere.score_of(&risk) < elsewhere.challenge_at;
        let decision = Decision::new(&Plan::from(scoring), &outcome, 0);
        if !decision.is_allowed() {
            let mut blocker = self.wording.risk(client, &risk, decision.retry_after);
            if is_for_logins {
                blocker.detail += ", on login routes only";
            }
            self.add(blocker);
        }
        let counts = self.all_counts(client, client)?;
        self.check_counts(counts, 1, risk);
        for (note, _) in &self.record(client)?.refusals {
            self.follow(client, note, risk)?;
        }
        Ok(())
    }

    /// Checks whether what has lately refused `client` still would.
    fn follow(&mut self, client: Subject, note: &RefusalNote, risk: Risk) -> Result<(), Fault> {
        match *note {
            RefusalNote::Limit { subject, counter, cost } if !self.is_exempt(subject)? => {
                let is_meant = |_, known: &Counter| [known.id, known.former_id].contains(&counter);
                let counts = self.counts(subject, client, is_meant)?;
                self.check_counts(
                    counts,
                    cost,
                    if subject == client { risk } else { Risk::default() },
                );
            }
            RefusalNote::Shared(other) if client == self.asked.subject => {
                match (client.kind(), other.kind()) {
                    (SubjectKind::Address, SubjectKind::Pass) => self.check_client(other)?,
                    (_, SubjectKind::Pass) => self.check_bans(other, false)?,
                    (kind, SubjectKind::Address)
                        if self.asked.address.is_none() && !self.is_exempt(other)? =>
                    {
                        self.check_bans(other, kind == SubjectKind::Pass)?;
                    }
                    _ => {}
                }
            }
            RefusalNote::Shed => self.add(self.wording.shed(client)),
            RefusalNote::Challenged => self.add(self.wording.challenged(client)),
            RefusalNote::TooManyKeys => self.add(self.wording.too_many_keys(client)),
            _ => {}
        }
        Ok(())
    }

    /// The groups that `client` last had.
    pub(super) fn groups(&mut self, client: Subject) -> Result<Vec<Subject>, Fault> {
        let record = self.record(client)?;
        let groups = record.profile.iter().flat_map(Caller::groups_as_callers);
        Ok(groups.map(|group| group.as_subject()).filter(|&group| group != client).collect())
    }

    fn check_groups(&mut self, client: Subject) -> Result<(), Fault> {
        for group in self.groups(client)? {
            let counts = self.all_counts(group, client)?;
            self.check_counts(counts, 1, Risk::default());
        }
        Ok(())
    }

    /// What it shares with its network, and with everyone.
    fn check_shared(&mut self, client: Subject) -> Result<(), Fault> {
        let address = if self.operator.is_range(client) { None } else { client.addresses() };
        let mut owners = Vec::from_iter(address.map(|own| Subject::network_of(Some(own.addr()))));
        let kind = client.kind();
        if address.is_some()
            || kind.is_caller()
            || matches!(kind, SubjectKind::Pass | SubjectKind::Bot)
        {
            owners.push(Subject::global());
        }
        for owner in owners {
            let mut counts = self.all_counts(owner, client)?;
            // A limit that challenges applies only to anonymous clients without a pass.
            counts.retain(|count| address.is_some() || !count.charge.challenges);
            self.check_counts(counts, 1, Risk::default());
        }
        let is_scored = self.settings.challenge_at != Scoring::NEVER;
        if is_scored && (address.is_some() || kind == SubjectKind::Account) {
            for (note, time_left) in &self.record(Subject::global())?.refusals {
                if let RefusalNote::Surge(route) = note {
                    self.add(self.wording.surge(route, *time_left));
                }
            }
        }
        Ok(())
    }

    /// An address's automatic ban doesn't apply to verified callers there.
    fn check_bans(&mut self, subject: Subject, automatic_binds: bool) -> Result<(), Fault> {
        for (owner, ban) in self.bans(subject)? {
            let (binds, is_own) = match ban.kind {
                BanKind::Manual => (self.settings.enforces, owner == subject),
                BanKind::Automatic => (automatic_binds && self.settings.has_automatic_bans, true),
            };
            if binds {
                self.add(self.wording.ban(owner, &ban, is_own));
            }
        }
        Ok(())
    }

    /// If the subject's tier is unknown, a limit is a blocker only if it would refuse in every tier
    /// that the subject may have.
    fn check_counts(&mut self, counts: Vec<Count>, cost: u64, risk: Risk) {
        for tiers in counts.chunk_by(|a, b| a.charge.is_same_as(&b.charge)) {
            let shortfalls: Option<Vec<_>> =
                tiers.iter().map(|count| count.shortfall(cost, risk, self.settings)).collect();
            let Some(shortfall) = shortfalls.and_then(|mut all| all.pop()) else { continue };
            let owner = shortfall.owner;
            let is_shared = match owner.kind() {
                SubjectKind::Global | SubjectKind::Account => true,
                // Such as a limit for each recipient of a message.
                SubjectKind::RuleKey => !owner.is_key_of(&self.asked.subject),
                _ => self.operator.is_range(owner),
            };
            self.add(self.wording.limit(shortfall, owner == self.asked.subject || !is_shared));
        }
    }

    /// The `owner`'s counts under the `wanted` limits, as they would be for this `client`.
    fn counts(
        &mut self,
        owner: Subject,
        client: Subject,
        wanted: impl Fn(RuleKind, &Counter) -> bool,
    ) -> Result<Vec<Count>, Fault> {
        let records = [self.record(client)?, self.record(owner)?];
        let tier = match records[0].profile.as_ref().and_then(Caller::tier) {
            _ if client.kind().is_anonymous() => ANONYMOUS,
            tier => tier.unwrap_or("default"),
        };
        let mut keys = Vec::new();
        for rule in self.catalog.rules.iter().filter(|rule| rule.can_be_overridden()) {
            let subjects = rule.tiers.general_subjects(tier).into_iter().chain([client, owner]);
            keys.extend(subjects.map(|subject| Key::Limit(subject, rule.name.to_string())));
        }
        let overrides = live_entries(self.control, &keys, self.now)?;
        // A caller or a verified bot that is over its own limit is throttled, never challenged.
        let may_challenge =
            owner != client || !(client.kind().is_caller() || client.kind() == SubjectKind::Bot);

        let mut charges = Vec::new();
        for rule in &self.catalog.rules {
            let terms = records.iter().find_map(|record| record.terms.get(&rule.name));
            let set_for = |subject| override_among(&overrides, subject, &rule.name);
            let set = Overrides {
                general: rule
                    .tiers
                    .general_subjects(tier)
                    .into_iter()
                    .filter_map(set_for)
                    .collect(),
                own: set_for(client).or_else(|| set_for(owner)),
            };
            let Options { shadow, challenges, max_wait, .. } = rule.options;
            let counters = counters_for(rule, client, terms, &set);
            for counter in &counters {
                if wanted(rule.kind, counter) {
                    let mut charge = Charge {
                        shadow,
                        challenges: challenges && may_challenge,
                        terms: Terms::Within(max_wait),
                        ..Charge::new(owner, counter, 0)
                    };
                    if let Some(bill) = bill_for(rule, owner, terms, counter, &counters) {
                        charge.bill(bill);
                    }
                    charges.push((charge, rule.kind));
                }
                let for_parts = counter.for_parts();
                if rule.options.counts_parts_apart && wanted(rule.kind, &for_parts) {
                    let challenges = challenges && may_challenge;
                    let charge = Charge { shadow, challenges, ..Charge::new(owner, &for_parts, 0) };
                    charges.push((charge, rule.kind));
                }
            }
        }
        counts::look_up(self.control, charges)
    }
}
